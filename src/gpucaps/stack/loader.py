"""Resolve a binary's libraries by the rules of ld.so(8), without running the binary."""

import os
import re
import struct
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from gpucaps.kernels import tracked_io
from gpucaps.kernels.elf import DynamicInfo
from gpucaps.kernels.file import WINDOWS_MACHINE, BinaryFile, get_kind_from_suffix, read_binary_file
from gpucaps.kernels.library_catalog import get_known_library_names, parse_library_name
from gpucaps.kernels.model import LoadMethod
from gpucaps.lazy_regex import compile_lazily
from gpucaps.stack.wrapper_script import get_wrapper_path

_CACHE_FILE = "/etc/ld.so.cache"
_DEFAULT_DIRECTORIES = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_DEFAULT_PREFIX = "/opt/rocm"
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_LIB_DIRECTORIES = ("lib", "lib64", "lib/x86_64-linux-gnu")
_PREFIX_DIRECTORIES = (*_LIB_DIRECTORIES, "bin")
_DYNAMIC_STRING_TOKEN = compile_lazily(r"\$((?:ORIGIN|LIB)\b|\{(?:ORIGIN|LIB)\})")


class ResolvedLibrary(NamedTuple):
    file: BinaryFile
    loading: LoadMethod
    needed_by: BinaryFile | None  # None for the root binary


class DependencyClosure(NamedTuple):
    libraries: tuple[ResolvedLibrary, ...]  # in load order, the binary itself first
    missing: tuple[str, ...]


class Loader:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self._files: dict[object, BinaryFile] = {}
        self._listings: dict[str, list[str]] = {}

    def read_file(self, path: str) -> BinaryFile:
        """Read `path`, at most once for each inode."""
        key = tracked_io.get_file_id(path) or path
        if key not in self._files:
            self._files[key] = read_binary_file(path, self.environ)
        return self._files[key]

    def resolve_dependencies(self, path: str, bundled: Sequence[str] = ()) -> DependencyClosure:
        """Return the binary at `path` and its transitive dependencies.

        `bundled` lists the directories that the application puts first in the search path.
        """
        root = self.read_file(path)
        libraries = {
            root.path: ResolvedLibrary(
                root, "program" if _get_dynamic_info(root).is_program else "dlopen", None
            )
        }
        preloads = self.environ.get("LD_PRELOAD", "").replace(":", " ").split()
        pending: deque[tuple[str, tuple[BinaryFile, ...]]] = deque(
            (name, (root,)) for name in preloads
        )
        pending.extend((name, (root,)) for name in _get_dynamic_info(root).needed)
        resolved_names, missing = {_get_dynamic_info(root).soname}, []
        while pending:
            name, chain = pending.popleft()
            if name in resolved_names:
                continue
            resolved_names.add(name)
            dependency = self._resolve_library(name, chain, bundled)
            if dependency is None:
                missing += [] if name in preloads else [name]
            elif dependency.file.path not in libraries:
                loading = "preload" if name in preloads else dependency.loading
                libraries[dependency.file.path] = dependency._replace(loading=loading)
                resolved_names.add(_get_dynamic_info(dependency.file).soname)
                pending.extend(
                    (needed, (dependency.file, *chain))
                    for needed in _get_dynamic_info(dependency.file).needed
                )
        return DependencyClosure(tuple(libraries.values()), tuple(missing))

    @cached_property
    def search_directories(self) -> list[str]:
        """Return the directories to search for ROCm libraries if no program is known, in order."""
        prefixes = filter(
            None, [*map(self.environ.get, ("ROCM_PATH", "HIP_PATH")), _DEFAULT_PREFIX]
        )
        cached = (
            path
            for name, paths in self._ld_cache.items()
            if _is_known_library(name)
            for path in paths
        )
        directories = [
            *self._library_path,
            *(
                os.path.join(prefix, directory)
                for prefix in prefixes
                for directory in _PREFIX_DIRECTORIES
            ),
            *map(os.path.dirname, cached),
            *_DEFAULT_DIRECTORIES,
        ]
        return list(
            dict.fromkeys(
                tracked_io.make_absolute(directory)
                for directory in directories
                if tracked_io.is_directory(directory)
            )
        )

    def find_installed_library(self, name: str, directories: Iterable[str]) -> BinaryFile | None:
        """Return the newest version of library `name` in the first of `directories` with one."""
        for directory in directories:
            names = [
                entry
                for entry in self._list_known_files(directory)
                if parse_library_name(entry) == name
            ]
            for path in (
                os.path.join(directory, entry) for entry in sorted(names, key=_get_version_sort_key)
            ):
                if tracked_io.is_file(path) and self.read_file(path).dynamic_info:
                    return self.read_file(path)
        return None

    def _list_known_files(self, directory: str) -> list[str]:
        if directory not in self._listings:
            self._listings[directory] = list(
                filter(_is_known_library, tracked_io.list_directory(directory))
            )
        return self._listings[directory]

    def _resolve_library(
        self, name: str, chain: tuple[BinaryFile, ...], bundled: Sequence[str]
    ) -> ResolvedLibrary | None:
        """Resolve `name` for `chain[0]`. Each later file in `chain` loaded the one before it."""
        for path, loading in self._iter_candidates(name, chain, bundled):
            if tracked_io.is_file(path):
                file = self.read_file(tracked_io.make_absolute(path))
                if file.dynamic_info and file.machine in (chain[0].machine, None):
                    return ResolvedLibrary(file, loading, chain[0])
        return None

    def _iter_candidates(
        self, name: str, chain: tuple[BinaryFile, ...], bundled: Sequence[str]
    ) -> Iterator[tuple[str, LoadMethod]]:
        dependent = chain[0]
        if dependent.machine == WINDOWS_MACHINE:
            path_directories = self.environ.get("PATH", "").split(os.pathsep)
            for directory in (_get_origin(chain[-1]), *bundled, *path_directories):
                matches = (
                    entry
                    for entry in tracked_io.list_directory(directory)
                    if entry.lower() == name.lower()
                )
                yield from ((os.path.join(directory, entry), "dlopen") for entry in matches)
            return
        if "/" in name:
            yield from ((path, "dlopen") for path in _expand_search_path(name, dependent))
            return
        # RUNPATH switches off the binary's RPATH, and that of the binaries that led to it.
        for file in () if _get_dynamic_info(dependent).runpath else chain:
            rpath = None if _get_dynamic_info(file).runpath else _get_dynamic_info(file).rpath
            yield from (
                (f"{directory}/{name}", "rpath") for directory in _expand_search_path(rpath, file)
            )
        # Like an RPATH, a wrapper's directories precede those that a shim adds to LD_LIBRARY_PATH.
        yield from ((f"{directory}/{name}", "rpath") for directory in self._wrapper_path)
        origin_directories = [
            directory for directory in bundled if directory == _get_origin(dependent)
        ]
        runpath = _expand_search_path(_get_dynamic_info(dependent).runpath, dependent)
        for directory in (*origin_directories, *bundled, *self._library_path, *runpath):
            yield f"{directory}/{name}", "search"
        yield from ((path, "search") for path in self._ld_cache.get(name, ()))
        yield from ((f"{directory}/{name}", "search") for directory in _DEFAULT_DIRECTORIES)

    @cached_property
    def _wrapper_path(self) -> list[str]:
        return list(filter(os.path.isabs, get_wrapper_path(self.environ)))

    @cached_property
    def _library_path(self) -> list[str]:
        value = self.environ.get("LD_LIBRARY_PATH")
        return [directory or os.curdir for directory in re.split("[:;]", value)] if value else []

    @cached_property
    def _ld_cache(self) -> Mapping[str, list[str]]:
        """Parse ld.so.cache, which has a 48-byte header and 24 bytes for each library."""
        data = tracked_io.read_prefix(_CACHE_FILE, 1 << 22)
        data = data[max(data.find(_CACHE_MAGIC), 0) :]  # an older table may come first
        size = 24 * int.from_bytes(data[20:24], "little")
        paths: dict[str, list[str]] = {}
        if data.startswith(_CACHE_MAGIC) and 48 + size <= len(data):
            for (start,) in struct.iter_unpack("<8xI12x", data[48 : 48 + size]):
                path = os.fsdecode(data[start : data.find(b"\0", start)])
                paths.setdefault(path.rpartition("/")[2], []).append(path)
        return paths


def _get_dynamic_info(file: BinaryFile) -> DynamicInfo:
    return file.dynamic_info or DynamicInfo()


def _is_known_library(file_name: str) -> bool:
    return (
        parse_library_name(file_name) in get_known_library_names()
        and get_kind_from_suffix(file_name) == "binary"
    )


def _get_version_sort_key(file_name: str) -> tuple[int, int]:
    """Sort `file_name` by descending major version, then by length, which prefers the SONAME."""
    major = re.search(r"\.so\.([0-9]+)|_([0-9]+)\.dll", file_name)
    return -int(major[1] or major[2]) if major else 0, len(file_name)


def _get_origin(file: BinaryFile) -> str:
    return os.path.dirname(
        tracked_io.resolve_path(file.path) if _get_dynamic_info(file).is_program else file.path
    )


def _expand_search_path(search_path: str | None, file: BinaryFile) -> Iterator[str]:
    for entry in search_path.split(":") if search_path else ():
        # The value of $LIB depends on the distribution, so try each one.
        for lib_directory in _LIB_DIRECTORIES if "LIB" in entry else [""]:
            substitutions = {"ORIGIN": _get_origin(file), "LIB": lib_directory}
            parts = _DYNAMIC_STRING_TOKEN.split(entry)
            parts[1::2] = [substitutions[token.strip("{}")] for token in parts[1::2]]
            yield "".join(parts) or os.curdir
