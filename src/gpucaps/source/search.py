"""Substring search with stringzilla, which is seven times as fast as `in` for short needles."""

import re
from collections.abc import Iterator

from stringzilla import contains, count, find, find_first_of, rfind

from gpucaps.lazy_regex import compile_lazily

__all__ = [
    "WORD_BYTES",
    "Buffer",
    "PrefixPattern",
    "contains",
    "count",
    "find",
    "find_first_of",
    "iter_identifier_offsets",
    "iter_line_matches",
    "rfind",
]

type Buffer = bytes | memoryview

WORD_BYTES = bytes(byte for byte in range(128) if chr(byte).isalnum()) + b"_"

_IDENTIFIER = compile_lazily(rb"\b\w+")


class PrefixPattern:
    """A regular expression whose matches all start with the literal `prefix`.

    A substring search for a rare `prefix` is several times as fast as the search of `re`.
    """

    def __init__(self, prefix: bytes, suffix_pattern: bytes) -> None:
        self._prefix = prefix
        self._pattern = compile_lazily(b"%b(?:%b)" % (re.escape(prefix), suffix_pattern))

    def iter_matches(self, data: Buffer) -> Iterator[re.Match[bytes]]:
        """Yield the non-overlapping matches in `data`, as `re.finditer` does."""
        offset = 0
        while (start := find(data, self._prefix, offset)) >= 0:
            if match := self._pattern.match(data, start):
                yield match
            offset = match.end() if match else start + 1


def iter_line_matches(
    pattern: re.Pattern[bytes], data: bytes, needle: bytes
) -> Iterator[re.Match[bytes]]:
    """Yield the matches of the single-line `pattern` in the lines of `data` that contain `needle`.

    This is for a pattern with no literal prefix, which `re` would try at every offset.
    """
    end = 0
    while (offset := find(data, needle, end)) >= 0:
        end = data.find(b"\n", offset) + 1 or len(data)
        yield from pattern.finditer(data, data.rfind(b"\n", 0, offset) + 1, end)


def iter_identifier_offsets(identifier: bytes, code: Buffer, start: int, end: int) -> Iterator[int]:
    """Yield each offset in `code[start:end]` at which `identifier` is a whole token.

    A substring search is much faster than compiling a regular expression for each identifier.
    """
    while (start := find(code, identifier, start, end)) >= 0:
        if (match := _IDENTIFIER.match(code, start)) and match[0] == identifier:
            yield start
        start += 1
