"""Parse clang offload bundles, which contain one code object per target and may be compressed."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpucaps.kernels import compression
from gpucaps.kernels.code_object import ARCHITECTURE, TARGET_ID
from gpucaps.kernels.file_range import BinaryFormatError, FileRange
from gpucaps.kernels.model import SPIRV
from gpucaps.lazy_regex import compile_lazily

UNCOMPRESSED_MAGIC, COMPRESSED_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
# Fields: magic, version, method, total size (absent in version 1), uncompressed size, hash.
HEADER_FORMATS = {1: "<4sHHI8s", 2: "<4sHHII8s", 3: "<4sHHQQ8s"}
_MAX_INDEX_BYTES = 32 << 10  # enough for about 400 targets
_ENTRY = struct.Struct("<QQQ")
_ENTRY_ID = compile_lazily(
    rf"[a-z0-9]+-(?:{ARCHITECTURE}-[\w.-]*?-({TARGET_ID})|(?!{ARCHITECTURE}-)[ -~]*)".encode()
)


class BundleEntry(NamedTuple):
    """Describe one entry of a bundle. Offsets are relative to the uncompressed bundle."""

    target_id: str | None  # None for the host, and for other vendors' GPUs
    id_offset: int
    id_size: int
    offset: int
    size: int


class Bundle(NamedTuple):
    offset: int  # relative to the enclosing FileRange
    size: int  # as stored, with its header and without padding
    entries: tuple[BundleEntry, ...]
    uncompressed_size: int
    version: int = 0  # compressed format version; 0 if uncompressed
    method: int | None = None  # compression.ZLIB or compression.ZSTD

    @property
    def target_ids(self) -> frozenset[str]:
        return frozenset(
            entry.target_id for entry in self.entries if entry.target_id and entry.size
        )


def iter_bundles(file_range: FileRange) -> Iterator[Bundle]:
    """Yield each bundle in `file_range`.

    Advance by the declared sizes, because code and compressed data can contain a magic string.
    """
    offset = _skip_padding(file_range, 0)
    if offset == file_range.size:
        raise BinaryFormatError("corrupt: the GPU code section is empty")
    while offset < file_range.size:
        bundle = _read_bundle(file_range.get_tail(offset))._replace(offset=offset)
        yield bundle
        offset = _skip_padding(file_range, offset + bundle.size)


def read_uncompressed_bundle(file_range: FileRange, bundle: Bundle) -> bytes:
    """Read all of `bundle` from `file_range`, and decompress it if necessary."""
    bundle_range = file_range.get_subrange(bundle.offset, bundle.size, "a bundle")
    if bundle.method is None:
        return bundle_range.read_up_to(0, bundle_range.size)
    payload = bundle_range.get_tail(struct.calcsize(HEADER_FORMATS[bundle.version]))
    return compression.decompress_prefix(payload, bundle.method, bundle.uncompressed_size)


def _skip_padding(file_range: FileRange, offset: int) -> int:
    while chunk := file_range.read_up_to(offset, 4096):
        if rest := chunk.lstrip(b"\0"):
            return offset + len(chunk) - len(rest)
        offset += len(chunk)
    return file_range.size


def _read_bundle(file_range: FileRange) -> Bundle:
    if file_range.read_up_to(0, len(COMPRESSED_MAGIC)) == COMPRESSED_MAGIC:
        return _read_compressed_bundle(file_range)
    entries, size = _parse_index(file_range.read_up_to(0, _MAX_INDEX_BYTES), file_range.size)
    return Bundle(0, size, entries, size)


def _read_compressed_bundle(file_range: FileRange) -> Bundle:
    (version,) = file_range.unpack("<H", len(COMPRESSED_MAGIC), "the bundle header")
    if version not in HEADER_FORMATS:
        raise BinaryFormatError(
            f"corrupt, or newer than gpucaps: compressed bundle version {version}"
        )
    _, _, method, *total_size, uncompressed_size, _ = file_range.unpack(
        HEADER_FORMATS[version], 0, "the bundle header"
    )
    header_size = struct.calcsize(HEADER_FORMATS[version])
    size = (
        total_size[0]
        if total_size
        else header_size
        + compression.measure_stream(file_range.get_tail(header_size), method, uncompressed_size)
    )
    payload = file_range.get_subrange(header_size, size - header_size, "a compressed bundle")
    index = compression.decompress_prefix(payload, method, min(uncompressed_size, _MAX_INDEX_BYTES))
    return Bundle(
        0, size, _parse_index(index, uncompressed_size)[0], uncompressed_size, version, method
    )


def _parse_index(head: bytes, capacity: int) -> tuple[tuple[BundleEntry, ...], int]:
    """Return the entries and the size of the uncompressed bundle that starts with `head`.

    Raise BinaryFormatError if the bundle is larger than `capacity` bytes.
    """
    if not head.startswith(UNCOMPRESSED_MAGIC):
        raise BinaryFormatError("truncated or corrupt: the offload bundle magic is missing")
    entries: list[BundleEntry] = []
    end = position = len(UNCOMPRESSED_MAGIC) + 8
    entry_count = int.from_bytes(head[len(UNCOMPRESSED_MAGIC) : position], "little")
    while len(entries) < entry_count and position + _ENTRY.size <= len(head):
        offset, size, id_size = _ENTRY.unpack_from(head, position)
        id_offset = position + _ENTRY.size
        position = id_offset + id_size
        entries.append(
            BundleEntry(
                _parse_target_id(head[id_offset:position]), id_offset, id_size, offset, size
            )
        )
        end = max(end, position, offset + size)
    if not entry_count or len(entries) < entry_count or position > len(head):
        raise BinaryFormatError(
            f"truncated or corrupt: incomplete bundle index ({entry_count} entries declared)"
        )
    if end > capacity:
        raise BinaryFormatError(
            f"truncated or corrupt: a bundle needs {end} bytes but has {capacity}"
        )
    return tuple(entries), end


@lru_cache(maxsize=256)  # a library repeats a few ids in thousands of bundles
def _parse_target_id(entry_id: bytes) -> str | None:
    if entry_id.endswith(SPIRV.encode()):
        return SPIRV
    match = _ENTRY_ID.fullmatch(entry_id[:256])
    if not match:
        raise BinaryFormatError(f"truncated or corrupt: invalid bundle entry id {entry_id[:64]!r}")
    return match[1].decode() if match[1] else None
