"""Read Tensile directories, which contain the matrix kernels of rocBLAS and hipBLASLt.

A target is supported only if it has an index file: one per target or, in old releases, one for all
targets. The index is in the directory itself, or in a subdirectory named after the target.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from gpucaps.kernels import tracked_io
from gpucaps.kernels.code_object import TARGET_NAME
from gpucaps.kernels.file import read_constants
from gpucaps.kernels.library_catalog import get_known_library_names, get_library_attribute
from gpucaps.kernels.model import Library
from gpucaps.lazy_regex import compile_lazily

_TARGET = compile_lazily(rf"(?<![0-9a-z])({TARGET_NAME})(?![0-9a-z])(?:-xnack([+-]))?")
_INDEX = compile_lazily(
    rf"TensileLibrary(?:(?:_lazy)?_({TARGET_NAME})[-+a-z]*)?\.(?:dat|yaml)(?:\.zlib)?"
)
_INDEX_PREFIX_BYTES = 64 << 10
_FIXMAP = range(0x80, 0x90)  # the first byte of a MessagePack map of up to 15 keys
_PREFIXES = ("TensileLibrary", "Kernels.so-")
_HIPBLASLT_FILES = ("hipblaslt", "extop_", "TensileLite")
# The search order of rocBLAS, relative to the directory of the library.
_SEARCH_PATHS = (
    "../../Tensile/library",
    "library",
    "../{}/library",
    "../Tensile/library",
    "{}/library",
)


def parse_file_target_id(name: str) -> str | None:
    """Return the target id in the file `name`: gfx90a:xnack- for `...-gfx90a-xnack-.hsaco`."""
    match = _TARGET.search(name)
    return match and match[1] + (f":xnack{match[2]}" if match[2] else "")


def is_tensile_directory(directory: str, names: Iterable[str]) -> bool:
    """Return whether `directory`, with the entries `names`, is a valid ROCBLAS_TENSILE_LIBPATH."""
    return any(
        name.startswith(_PREFIXES)
        or (_TARGET.match(name) and any(map(is_index, _list_subdirectory(directory, name))))
        for name in names
        if name.startswith((*_PREFIXES, "gfx"))
    )


def is_index(name: str) -> bool:
    return _INDEX.fullmatch(name) is not None


def find_owner_library(directory: str) -> str:
    """Return the library that `directory` belongs to, from its path or else its file names."""
    for part in reversed(os.path.abspath(directory).lower().split(os.sep)[-3:]):
        if part in get_known_library_names():
            return part
    names = tracked_io.list_directory(directory)
    names += [
        child
        for entry in filter(_TARGET.match, names)
        for child in _list_subdirectory(directory, entry)
    ]
    return "hipblaslt" if any(name.startswith(_HIPBLASLT_FILES) for name in names) else "rocblas"


def is_tensile_entry(name: str) -> bool:
    """Return whether the entry `name` of a Tensile directory is part of its kernel set."""
    return name.endswith((".co", ".hsaco")) or _TARGET.match(name) is not None


def read_from_variable(name: str, environ: Mapping[str, str]) -> Library | None:
    """Read the directory that the Tensile variable of the library `name` selects in `environ`.

    Return None if the variable is unset. An empty value counts as set.
    """
    variable = get_library_attribute(name, "tensile_variable")
    if variable is None or variable not in environ:
        return None
    library = read_tensile_directory(
        environ[variable] and tracked_io.make_absolute(environ[variable]), name
    )
    if library.unreadable:
        reason = f"{variable} does not name a directory with a TensileLibrary index"
        return library._replace(path=library.path or f"${variable}", unreadable=reason)
    return library


def find_tensile_directory(binary: str, name: str) -> str | None:
    """Return the directory that `binary`, the library `name`, uses if its variable is unset."""
    origin = os.path.dirname(binary)
    # Debian compiles a directory name that contains the release number into the library.
    versioned = [
        f"{name}/{child}/library"
        for child in _list_subdirectory(origin, name)
        if child[:1].isdigit()
    ]
    if len(versioned) > 1:
        constants = read_constants(binary)
        versioned = [
            relative_path for relative_path in versioned if os.fsencode(relative_path) in constants
        ]
    for relative_path in (
        *versioned,
        *(relative_path.format(name) for relative_path in _SEARCH_PATHS),
    ):
        directory = os.path.join(origin, relative_path)
        if is_tensile_directory(directory, tracked_io.list_directory(directory)):
            return tracked_io.make_absolute(directory)
    return None


def read_tensile_directory(directory: str, name: str) -> Library:
    names = tracked_io.list_directory(directory)
    indexed = list(_iter_indexed_targets(directory, names))
    for entry in filter(_TARGET.match, names):
        directory_target_id = parse_file_target_id(entry) or ""
        for target_id, is_original in _iter_indexed_targets(
            os.path.join(directory, entry), _list_subdirectory(directory, entry)
        ):
            if _strip_modes(target_id) == _strip_modes(directory_target_id):
                indexed.append(
                    (directory_target_id if ":" in directory_target_id else target_id, is_original)
                )
    target_ids = frozenset(target_id for target_id, is_original in indexed if is_original)
    aliases = {_strip_modes(target_id) for target_id, _ in indexed} - set(
        map(_strip_modes, target_ids)
    )
    unreadable = None if indexed else "the directory contains no TensileLibrary index"
    return Library(
        directory, name, "tensile", target_ids, unreadable=unreadable, aliases=frozenset(aliases)
    )


def iter_index_faults(directory: str) -> Iterator[tuple[str, str]]:
    """Yield the path and fault of each unusable index in `directory` and its subdirectories."""
    names = tracked_io.list_directory(directory)
    for entry in filter(_TARGET.match, tuple(names)):
        names = [*names, *(f"{entry}/{child}" for child in _list_subdirectory(directory, entry))]
    code_names = "\n".join(name for name in names if name.endswith((".co", ".hsaco")))
    for name in names:
        if match := _INDEX.fullmatch(name.rpartition("/")[2]):
            path, target = os.path.join(directory, name), match[1] or ""
            if _is_truncated_index(path):
                yield path, "is truncated"
            elif target not in code_names and _needs_code_objects(path, target):
                yield path, "has none of its code objects (*.co, *.hsaco)"


def _needs_code_objects(path: str, target: str) -> bool:
    """Return False if the index at `path` is a donor's, or is known to have no solution table."""
    prefix = tracked_io.read_prefix(path, _INDEX_PREFIX_BYTES)
    is_complete = len(prefix) < _INDEX_PREFIX_BYTES and not path.endswith(".zlib")
    return (not is_complete or b"solutions" in prefix) and _is_original_index(path, target)


def _is_truncated_index(path: str) -> bool:
    """Return whether the index at `path` is empty, or ends inside its MessagePack map.

    An index of _INDEX_PREFIX_BYTES or more is not parsed.
    """
    prefix = tracked_io.read_prefix(path, _INDEX_PREFIX_BYTES)
    if path.endswith(".dat") and 0 < len(prefix) < _INDEX_PREFIX_BYTES and prefix[0] in _FIXMAP:
        import msgpack

        unpacker = msgpack.Unpacker()
        unpacker.feed(prefix)
        try:
            unpacker.skip()
        except (msgpack.OutOfData, ValueError):
            return True
    return not prefix and tracked_io.is_file(path)


def _list_subdirectory(directory: str, subdirectory: str) -> list[str]:
    return tracked_io.list_directory(os.path.join(directory, subdirectory))


def _strip_modes(target_id: str) -> str:
    return target_id.partition(":")[0]


def _iter_indexed_targets(directory: str, names: list[str]) -> Iterator[tuple[str, bool]]:
    """Yield each target id indexed in `directory`, and whether the index was built for it."""
    indexes = [
        (match[1], os.path.join(directory, name))
        for name in names
        if (match := _INDEX.fullmatch(name)) and tracked_io.is_file(os.path.join(directory, name))
    ]
    target_files = [(target, path) for target, path in indexes if target]
    if indexes and not target_files:  # one index serves every target that has kernels
        code_paths = (
            os.path.join(directory, name) for name in names if name.endswith((".co", ".hsaco"))
        )
        target_files = [
            (parse_file_target(path), path) for path in code_paths if parse_file_target(path)
        ]
    helper_ids = [
        parse_file_target_id(name) or "" for name in names if name.startswith("Kernels.so-")
    ]
    for target, path in target_files:
        is_original = _is_original_index(path, target)
        # Only the helper kernels are built once for each xnack mode.
        for target_id in [
            helper_id for helper_id in helper_ids if _strip_modes(helper_id) == target
        ] or [target]:
            yield target_id, is_original


def parse_file_target(path: str) -> str:
    """Return the target in the name of the Tensile file at `path`, or "" if it has none."""
    return _strip_modes(parse_file_target_id(os.path.basename(path)) or "")


def _is_original_index(path: str, target: str) -> bool:
    """Return whether the index at `path` was built for `target`.

    Users link or copy a donor's index to the name of their GPU; its contents still name the donor.
    """
    if os.path.islink(path) and parse_file_target(tracked_io.resolve_path(path)) not in (
        target,
        "",
    ):
        return False
    is_uncompressed = path.endswith((".dat", ".yaml"))
    prefix = tracked_io.read_prefix(path, _INDEX_PREFIX_BYTES) if is_uncompressed else b""
    return target.encode() in prefix or not re.search(TARGET_NAME.encode(), prefix)
