"""Find the binaries and kernel sets in a directory tree."""

import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gpucaps.errors import GpucapsError
from gpucaps.kernels import tensile, tracked_io, tuning
from gpucaps.kernels.file import BinaryFile
from gpucaps.kernels.library_catalog import load_catalog
from gpucaps.kernels.model import SHIM_CONTENT_DIRECTORY, Library
from gpucaps.lazy_regex import compile_lazily

MAX_DIRECTORY_COUNT = 100_000
_SKIPPED_DIRECTORIES = frozenset([".git", "__pycache__", "CMakeFiles", "include", "node_modules"])
_VIRTUAL_FILESYSTEMS = ("/dev", "/proc", "/sys")
# A file is opened only if its name has one of these suffixes, a version number, or no suffix.
_SUFFIXES = "bin|bundle|co|code|dll|elf|exe|fatbin|hipfb|hsaco|kpack|out|pyd|so"
_CANDIDATE_FILE_NAME = compile_lazily(
    rf"[^.]*|.*\.(?:{_SUFFIXES}|[0-9][^.]*)", re.IGNORECASE | re.DOTALL
)
_PACKAGE = compile_lazily(r".*[/\\](?:site|dist)-packages[/\\][^/\\]+(?=[/\\])")


class DirectoryContents(NamedTuple):
    binaries: tuple[BinaryFile, ...] = ()  # programs and shared libraries, with GPU code or without
    kernel_sets: tuple[Library, ...] = ()  # every other kind


def scan_directory(
    root: str, read_binary: Callable[[str], BinaryFile], members: Iterable[str] | None = None
) -> DirectoryContents:
    """Scan all of `root`, or only the paths in `members`, calling `read_binary` for each file."""
    binaries, standalone, directory_sets = [], [], []
    for item in _walk_tree(root, [root] if members is None else list(members)):
        if isinstance(item, Library):
            directory_sets.append(item)
        elif (file := read_binary(item)).dynamic_info:
            binaries.append(file)
        elif file.library:
            standalone.append(file.library)
    referenced = {
        tracked_io.get_file_id(path)
        for file in binaries
        if file.library
        for path in file.library.files
    }
    unreferenced = [
        library for library in standalone if tracked_io.get_file_id(library.path) not in referenced
    ]
    return DirectoryContents(
        tuple(binaries), (*directory_sets, *_group_standalone_files(unreferenced, root))
    )


def find_python_package(path: str) -> str | None:
    """Return the directory of the installed Python package that contains `path`, or None."""
    match = _PACKAGE.match(path)
    return match[0] if match else None


def _walk_tree(root: str, members: list[str]) -> Iterator[str | Library]:
    """Yield each candidate file path under `members`, and a Library for each kernel directory.

    Symlinks are visited last, so that a file is reported under its real name.
    """
    pending, visited, directory_count = deque(sorted(members, reverse=True)), set(), 0
    while pending:
        path = pending.pop()
        stat_result = tracked_io.stat_path(path)
        if stat_result is None or (identity := (stat_result.st_dev, stat_result.st_ino)) in visited:
            continue
        visited.add(identity)
        if stat.S_ISREG(stat_result.st_mode):
            yield path
            continue
        if not stat.S_ISDIR(stat_result.st_mode) or (path != root and _is_linked_package(path)):
            continue
        if (directory_count := directory_count + 1) > MAX_DIRECTORY_COUNT:
            raise GpucapsError(
                f"{root} contains over {MAX_DIRECTORY_COUNT:,} directories; specify a subdirectory"
            )
        entries = _list_entries(path, strict=path == root)
        if kernel_set := _read_kernel_set(path, entries):
            yield kernel_set
            entries = [entry for entry in entries if not tensile.is_tensile_entry(entry.name)]
        candidates = [entry for entry in entries if _is_candidate(entry, root)]
        for entry in sorted(candidates, key=lambda entry: entry.name, reverse=True):
            (pending.appendleft if entry.is_symlink() else pending.append)(entry.path)


def _is_linked_package(directory: str) -> bool:
    """Return whether `directory` holds hard links into an adjacent package, which is loaded."""
    parent, name = os.path.split(directory)
    entry = load_catalog()["linked_packages"].get(name)
    return entry is not None and tracked_io.is_directory(os.path.join(parent, entry["original"]))


def _list_entries(directory: str, strict: bool) -> list[os.DirEntry[str]]:
    try:
        # Most files in a Python environment are source, so filter those out before any stat call.
        return [
            entry
            for entry in tracked_io.read_entries(directory)
            if not entry.name.endswith(".py") or entry.is_dir()
        ]
    except OSError:
        if strict:
            raise
        return []


def _is_candidate(entry: os.DirEntry[str], root: str) -> bool:
    name, is_link = entry.name, entry.is_symlink()
    if not (tracked_io.is_directory(entry.path) if is_link else entry.is_dir()):
        return _CANDIDATE_FILE_NAME.fullmatch(name) is not None
    if entry.path in _VIRTUAL_FILESYSTEMS:
        return False
    if name == SHIM_CONTENT_DIRECTORY:
        return os.path.dirname(entry.path) == root
    if is_link and tracked_io.resolve_path(root).startswith(
        os.path.join(tracked_io.resolve_path(entry.path), "")
    ):
        return False  # a symlink to an ancestor would include files outside `root`
    return name not in _SKIPPED_DIRECTORIES and not name.endswith(".dist-info")


def _read_kernel_set(directory: str, entries: list[os.DirEntry[str]]) -> Library | None:
    if tuning.is_tuning_directory(directory):
        return tuning.read_tuning_directory(directory)
    if entries and tensile.is_tensile_directory(directory, [entry.name for entry in entries]):
        return tensile.read_tensile_directory(directory, tensile.find_owner_library(directory))
    return None


def _group_standalone_files(standalone: list[Library], root: str) -> Iterator[Library]:
    """Merge the `standalone` code objects or kpack archives under `root` into one Library a group.

    A program loads one file of a group, so the group supports the union of their targets.
    """
    groups: dict[Library, list[Library]] = {}
    for library in standalone:
        if library.unreadable:
            yield library
            continue
        if library.kind == "kpack":
            directory, name = os.path.dirname(library.path), library.name
        else:
            package = (
                None if find_python_package(root + os.sep) else find_python_package(library.path)
            )
            directory, name = package or root, "code objects"
        groups.setdefault(Library(directory, name, library.kind, frozenset()), []).append(library)
    for group, members in groups.items():
        yield group._replace(
            target_ids=frozenset[str]().union(*(member.target_ids for member in members)),
            bundle_version=max(member.bundle_version for member in members),
            files=tuple(member.path for member in members),
        )
