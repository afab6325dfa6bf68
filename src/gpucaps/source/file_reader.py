"""Reads the source files of a tree into a few large buffers.

Most files are only searched. Sharing huge pages makes reading them 40% faster than allocating
bytes for each, since it avoids a page fault for every 4 KiB.
"""

import mmap
import os
import sys
from contextlib import suppress
from io import FileIO

from gpucaps.errors import GpucapsError
from gpucaps.source.search import find

MAX_FILE_BYTES = 8 << 20

_BUFFER_BYTES = 64 << 20  # a page that no file uses takes no memory
_BINARY_TEST_BYTES = 512
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)

if sys.version_info >= (3, 14):
    from os import readinto as _read_into
else:

    def _read_into(descriptor: int, buffer: memoryview, /) -> int:
        return FileIO(descriptor, closefd=False).readinto(buffer) or 0


class FileReader:
    """Reads each file into the unused part of its current buffer."""

    def __init__(self) -> None:
        self._unused = memoryview(bytearray())

    def read_file(self, path: str) -> memoryview:
        """Return the contents of the file at `path`; raise ValueError if it is not source text."""
        if len(self._unused) <= MAX_FILE_BYTES:
            self._unused = _allocate_buffer()
        size = 0
        descriptor = os.open(path, _OPEN_FLAGS)  # twice as fast as open() on small files
        try:
            while count := _read_into(descriptor, self._unused[size : MAX_FILE_BYTES + 1]):
                size += count
        finally:
            os.close(descriptor)
        if size > MAX_FILE_BYTES:
            raise ValueError(
                f"the file is over {MAX_FILE_BYTES >> 20} MiB and is assumed to be generated"
            )
        contents = self._unused[:size]
        if find(contents, b"\0", 0, _BINARY_TEST_BYTES) >= 0:
            raise ValueError("the file is UTF-16 or binary, which clang rejects; save it as UTF-8")
        self._unused = self._unused[size:]
        return contents


def _allocate_buffer() -> memoryview:
    try:
        buffer = mmap.mmap(-1, _BUFFER_BYTES, access=mmap.ACCESS_COPY)
    except OSError as error:  # fatal, or every remaining file would be skipped as unreadable
        message = f"cannot allocate {_BUFFER_BYTES >> 20} MiB for source files: {error.strerror}"
        raise GpucapsError(message) from error
    with suppress(AttributeError, OSError):  # only Linux has transparent huge pages
        buffer.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(buffer)
