"""Compute every file and symlink of a shim before anything is written."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count

from gpucaps.errors import Declined
from gpucaps.kernels import elf, tracked_io
from gpucaps.kernels.file import BinaryFile
from gpucaps.kernels.file_range import BinaryFormatError
from gpucaps.kernels.library_catalog import parse_library_name
from gpucaps.lazy_regex import compile_lazily
from gpucaps.shims.alias import build_alias_library
from gpucaps.shims.host_code import build_host_edits, has_symbol
from gpucaps.shims.manifest import RelabeledLibrary
from gpucaps.shims.relabel import ByteEdit, TargetMapping
from gpucaps.shims.relabel_plan import RelabelStep, load_shim_data
from gpucaps.shims.tensile_index import replace_donor_name
from gpucaps.shims.writer import FileCopy, has_donor_code, prefix_errors_with_path
from gpucaps.stack.loader import Loader
from gpucaps.stack.model import Stack

_SHARED_LIBRARY = compile_lazily(r".*\.so(\.[0-9].*)?")
_SYSTEM_DIRECTORY = compile_lazily(r"(/usr)?/lib(64|/[^/]*-linux-[^/]*)?")
_FROM_ORIGIN = compile_lazily(r"\$(?:ORIGIN|\{ORIGIN\})/*(.*)")


class ShimLayout:
    """Collect the entries of a shim, by path relative to its content directory."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.libraries: list[RelabeledLibrary] = []
        self.copies: dict[str, FileCopy] = {}
        self.files: dict[str, bytes] = {}
        self.symlinks: dict[str, str] = {}
        self.originals: dict[str, tracked_io.StatSignature] = {}

    def __contains__(self, path: str) -> bool:
        return path in self.copies or path in self.files or path in self.symlinks

    def track_original(self, original: str) -> None:
        """Record the stat signature of `original`; a change to it makes the shim stale."""
        if signature := tracked_io.get_stat_signature(original):
            self.originals.setdefault(original, signature)

    def add_copy(
        self, original: str, path: str, donor: str, edits: Sequence[ByteEdit] = ()
    ) -> None:
        self.track_original(original)
        self.copies[path] = FileCopy(original, path, TargetMapping(donor, self.target), edits)

    def add_symlink(self, destination: str, path: str) -> None:
        if path not in self:
            self.symlinks[path] = destination

    def record_library(self, step: RelabelStep, path: str) -> None:
        library, donor = step
        self.libraries.append(
            RelabeledLibrary(library.name, library.kind, donor, library.path, path)
        )

    def allocate_directory(self, name: str) -> str:
        used_names = {library.copy.partition("/")[0] for library in self.libraries}
        names = (f"{name}-{number}" if number > 1 else name for number in count(1))
        return next(name for name in names if name not in used_names)

    def get_file_sizes(self) -> dict[str, int]:
        copied = {path: os.path.getsize(copy.source) for path, copy in self.copies.items()}
        return copied | {path: len(data) for path, data in self.files.items()}


def add_code_objects(layout: ShimLayout, step: RelabelStep) -> None:
    """Add the code objects of `step`, with a target-named symlink for each donor-named copy."""
    directory, mapping = (
        layout.allocate_directory("code-objects"),
        TargetMapping(step.donor, layout.target),
    )
    common_directory = os.path.commonpath([os.path.dirname(file) for file in step.library.files])
    paths = {
        os.path.join(directory, os.path.relpath(file, common_directory)): file
        for file in step.library.files
    }
    for path, file in paths.items():
        if has_donor_code(file, mapping):
            layout.add_copy(file, path, step.donor)
        else:
            layout.add_symlink(file, path)
    for path in paths.keys() & layout.copies.keys():
        alias = replace_donor_name(path, mapping)
        layout.add_symlink(os.path.relpath(path, os.path.dirname(alias)), alias)
    layout.record_library(step, directory)


def add_binaries(layout: ShimLayout, steps: Sequence[RelabelStep]) -> None:
    """Add copies of the libraries in `steps`, and symlinks to what they find from `$ORIGIN`.

    All the libraries must be in one directory.
    """
    origin = os.path.realpath(os.path.dirname(steps[0].library.path))
    adjacent_paths = [os.path.join(origin, name) for name in tracked_io.list_directory(origin)]
    libraries = {path for path in adjacent_paths if _SHARED_LIBRARY.fullmatch(path)}
    # The directory may be put on LD_LIBRARY_PATH, so omit libraries that the copies do not need.
    uses_origin = any(any(_iter_origin_directories(step.library.path, origin)) for step in steps)
    if uses_origin and not _SYSTEM_DIRECTORY.fullmatch(origin):
        library_paths = libraries | {step.library.path for step in steps}
        search_directories = {
            directory
            for path in library_paths
            for directory in _iter_origin_directories(path, origin)
        }
        symlink_targets = list(adjacent_paths)
    else:
        search_directories, symlink_targets = (
            set(),
            [path for path in adjacent_paths if path not in libraries],
        )
    search_directories.add(os.path.join(os.path.dirname(origin), "share"))
    symlink_targets += _iter_external_paths(
        origin, filter(tracked_io.is_directory, search_directories)
    )
    common_root = os.path.commonpath([origin, *map(os.path.dirname, symlink_targets)])
    directory = layout.allocate_directory("libraries")

    def get_mirror_path(path: str) -> str:
        return os.path.normpath(os.path.join(directory, os.path.relpath(path, common_root)))

    for step in steps:
        _add_binary(layout, step, get_mirror_path(origin), adjacent_paths)
    for path in symlink_targets:
        layout.add_symlink(path, get_mirror_path(path))


def add_dependencies(layout: ShimLayout, stack: Stack, environ: Mapping[str, str]) -> None:
    """Record the dependencies of each copy that only the search paths of `stack` resolve.

    They must be preloaded with the copy, or every program in that environment fails to start.
    """
    loader = Loader(environ)
    paths = [library.path for library in stack.libraries] + [stack.runtime.path or ""]
    root_dependencies = (
        loader.resolve_dependencies(stack.root).libraries
        if stack.root and tracked_io.is_file(stack.root)
        else ()
    )
    paths += [dependency.file.path for dependency in root_dependencies]
    requested_names = {
        name
        for dependency in root_dependencies
        if dependency.file.dynamic_info
        for name in dependency.file.dynamic_info.needed
    }
    requested_names |= {library.path for library in stack.libraries if library.loading == "dlopen"}
    directories = list(dict.fromkeys(os.path.dirname(path) for path in paths if path))
    for index, library in enumerate(layout.libraries):
        if library.kind == "binary":
            closure = loader.resolve_dependencies(library.source, directories)
            files = [dependency.file for dependency in closure.libraries]
            unresolved_names = {
                parse_library_name(name)
                for file in files
                for name in loader.resolve_dependencies(file.path).missing
            }
            needs = [file.path for file in files[1:] if file.name in unresolved_names]
            for path in needs:
                layout.track_original(path)
            needs += _add_aliases(layout, library.copy, files[0], requested_names)
            layout.libraries[index] = library._replace(needs=needs, missing=closure.missing)


def _add_aliases(
    layout: ShimLayout, copy: str, original: BinaryFile, requested_names: Iterable[str]
) -> list[str]:
    """Add an alias library for each of `requested_names` that is `original` but not its SONAME."""
    assert original.dynamic_info and original.machine
    (directory, copy_name), original_directory = os.path.split(copy), os.path.dirname(original.path)
    file_id, soname = tracked_io.get_file_id(original.path), original.dynamic_info.soname
    candidates = (
        *requested_names,
        *(() if soname else tracked_io.list_directory(original_directory)),
    )
    names = {
        name
        for name in candidates
        if tracked_io.get_file_id(f"{original_directory}/{os.path.basename(name)}") == file_id
    }
    aliases = {
        f"{directory}/.{copy_name}.alias-{number}": build_alias_library(
            name, copy_name, original.machine
        )
        for number, name in enumerate(sorted(names - {soname}), 1)
    }
    layout.files |= aliases
    return list(aliases)


def _add_binary(
    layout: ShimLayout, step: RelabelStep, directory: str, adjacent_paths: Iterable[str]
) -> None:
    original = step.library.path
    with prefix_errors_with_path(original), tracked_io.open_file(original) as file_range:
        header = (
            elf.read_elf(file_range)
            if file_range.read_up_to(0, len(elf.MAGIC)) == elf.MAGIC
            else None
        )
        if not (header and header.segments):
            raise Declined("not a Linux library, so no variable selects a copy of it")
        dynamic_info = elf.read_dynamic_info(file_range, header)
        if has_symbol(file_range, header, b"PyInit_"):
            raise Declined("Python imports it by its path, so no variable selects a copy of it")
        name_test = load_shim_data()["libraries"].get(step.library.name, {}).get("name_test")
        edits = (
            build_host_edits(
                file_range, header, TargetMapping(step.donor, layout.target), name_test
            )
            if name_test
            else []
        )
    name = os.path.basename(dynamic_info.soname or original)
    path = os.path.join(directory, name)
    for other in layout.libraries:
        if other.kind == "binary" and os.path.basename(other.copy) == name:
            raise Declined(f"{other.source} and {original} are both {name}; select one with --for")
    layout.add_copy(original, path, step.donor, edits)
    layout.record_library(step, path)
    file_id = tracked_io.get_file_id(original)
    for alias in adjacent_paths:
        if tracked_io.get_file_id(alias) == file_id:
            layout.add_symlink(name, os.path.join(directory, os.path.basename(alias)))


def _iter_origin_directories(path: str, origin: str) -> Iterator[str]:
    try:
        with tracked_io.open_file(path) as file_range:
            dynamic_info = elf.read_dynamic_info(file_range, elf.read_elf(file_range))
    except BinaryFormatError:  # a linker script, or a broken link
        return
    for entry in (dynamic_info.runpath or dynamic_info.rpath or "").split(":"):
        if match := _FROM_ORIGIN.fullmatch(entry):
            yield os.path.normpath(os.path.join(origin, match[1]))


def _iter_external_paths(origin: str, directories: Iterable[str]) -> Iterator[str]:
    """Yield the paths to symlink, other than ancestors of `origin`, to reach `directories`."""
    for directory in directories:
        common_ancestor = os.path.commonpath([origin, directory])
        if common_ancestor != origin:
            names = (
                [os.path.relpath(directory, common_ancestor)]
                if directory != common_ancestor
                else tracked_io.list_directory(common_ancestor)
            )
            paths = (os.path.join(common_ancestor, name.partition("/")[0]) for name in names)
            yield from (path for path in paths if os.path.commonpath([origin, path]) != path)
