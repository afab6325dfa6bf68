"""Lay out a Tensile directory in which the donor's files are renamed for the target."""

import os
import zlib
from collections.abc import Collection, Iterator, Mapping

from gpucaps.errors import Declined
from gpucaps.kernels import tracked_io
from gpucaps.kernels.file_range import BinaryFormatError
from gpucaps.kernels.tensile import is_index, parse_file_target
from gpucaps.shims.layout import ShimLayout
from gpucaps.shims.relabel import TargetMapping
from gpucaps.shims.relabel_plan import RelabelStep, load_shim_data
from gpucaps.shims.tensile_index import merge_indexes, relabel_data_file, replace_donor_name
from gpucaps.shims.writer import has_donor_code, prefix_errors_with_path
from gpucaps.stack.shim_environment import DISPLACED_SUFFIX

_CODE_SUFFIXES, _DATA_SUFFIXES = (".co", ".hsaco"), (".dat", ".dat.zlib")


def add_tensile_directory(
    layout: ShimLayout, step: RelabelStep, others: Collection[str], variable_value: str | None
) -> None:
    """Add the Tensile directory of `step` to `layout`, retaining the targets in `others`.

    `variable_value` is the user's current value of the variable that will select the copy.
    """
    library, mapping = step.library, TargetMapping(step.donor, layout.target)
    for other in layout.libraries:
        if (other.name, other.kind) == (library.name, library.kind):
            raise Declined(f"one variable cannot select both {other.source} and {library.path}")
    used_targets = [mapping.donor, *sorted(library.targets.intersection(others))]
    directory = layout.allocate_directory(f"{library.name}-tensile")
    layout.track_original(library.path)
    originals = {
        os.path.join(directory, replace_donor_name(path, mapping)): os.path.join(library.path, path)
        for path in _iter_source_files(library.path, used_targets, mapping.target)
    }
    indexes = _select_indexes(originals, used_targets)
    for original in originals.values():
        if parse_file_target(original) in ("", *used_targets):
            layout.track_original(original)
    _add_indexes(layout, indexes, originals, mapping)
    for path, original in originals.items():
        if parse_file_target(original) in ("", mapping.donor) and path not in layout:
            _add_donor_file(layout, original, path, mapping)
        layout.add_symlink(original, path)
    _add_donor_name_symlinks(layout, originals, directory)
    _add_logic_symlinks(layout, originals, {os.path.dirname(path) for path in indexes.values()})
    if library.name not in load_shim_data()["tensile"]["adds_target_folder"]:
        directory = os.path.dirname(indexes[mapping.donor])
        if any(os.path.dirname(path) != directory for path in indexes.values()):
            raise Declined(f"one variable cannot select two subdirectories of {library.path}")
    if variable_value:
        layout.add_symlink(variable_value, directory + DISPLACED_SUFFIX)
    layout.record_library(step, directory)


def _iter_source_files(directory: str, used_targets: Collection[str], target: str) -> Iterator[str]:
    """Yield the relative paths to mirror from `directory`.

    Files already named for `target` are skipped: they have no index, or a renamed donor index.
    """
    for name in tracked_io.list_directory(directory):
        file_target = parse_file_target(name)
        if file_target in used_targets and tracked_io.is_directory(os.path.join(directory, name)):
            child_names = tracked_io.list_directory(os.path.join(directory, name))
            yield from (
                os.path.join(name, file)
                for file in child_names
                if parse_file_target(file) != target
            )
        elif file_target != target:
            yield name


def _select_indexes(originals: Mapping[str, str], used_targets: Collection[str]) -> dict[str, str]:
    """Return the index that rocBLAS loads for each of `used_targets`.

    It prefers one in a subdirectory, then a lazy one, then a per-target one.
    """

    def get_priority(path: str) -> tuple[object, ...]:
        return (
            path.count("/"),
            "_lazy_" in path,
            bool(parse_file_target(path)),
            path.endswith(_DATA_SUFFIXES),
        )

    index_files = {
        path: file for path, file in originals.items() if is_index(os.path.basename(file))
    }
    indexes = {}
    for name in used_targets:
        candidates = [
            path
            for path, original in index_files.items()
            if parse_file_target(original) in ("", name)
        ]
        if not candidates or not max(candidates, key=get_priority).endswith(_DATA_SUFFIXES):
            raise Declined(f"gpucaps rewrites only a MessagePack index, and {name} has none")
        indexes[name] = max(candidates, key=get_priority)
    return indexes


def _add_indexes(
    layout: ShimLayout,
    indexes: Mapping[str, str],
    originals: Mapping[str, str],
    mapping: TargetMapping,
) -> None:
    data = {path: _read_data_file(originals[path]) for path in set(indexes.values())}
    with prefix_errors_with_path(originals[indexes[mapping.donor]]):
        files = {name: data[path] for name, path in indexes.items()}
        merged = merge_indexes(files, mapping, load_shim_data()["tensile"]["known_processors"])
    layout.files |= {path: _encode_data_file(merged, path) for path in data}


def _add_donor_file(layout: ShimLayout, original: str, path: str, mapping: TargetMapping) -> None:
    if original.endswith(_CODE_SUFFIXES):
        if parse_file_target(original) or has_donor_code(original, mapping):
            layout.add_copy(original, path, mapping.donor)
    elif original.endswith(_DATA_SUFFIXES) and mapping.donor.encode() in (
        data := _read_data_file(original)
    ):
        with prefix_errors_with_path(original):
            layout.files[path] = _encode_data_file(relabel_data_file(data, mapping), path)


def _add_donor_name_symlinks(
    layout: ShimLayout, originals: Mapping[str, str], directory: str
) -> None:
    """Add a symlink from each donor file name to its renamed file.

    Some distributions patch rocBLAS to open the donor's files on compatible targets. If they are
    missing, Debian 13's build launches nothing and reports success.
    """
    for path, original in originals.items():
        while path != directory:
            (path, name), (original, old_name) = os.path.split(path), os.path.split(original)
            if name != old_name:
                layout.add_symlink(name, os.path.join(path, old_name))


def _add_logic_symlinks(
    layout: ShimLayout, paths: Collection[str], directories: Collection[str]
) -> None:
    """Symlink each logic file into all `directories`; Tensile searches next to the loaded index."""
    for path in paths:
        parent, name = os.path.split(path)
        if parent in directories and name.endswith(_DATA_SUFFIXES) and not is_index(name):
            for directory in directories:
                layout.add_symlink(os.path.relpath(path, directory), os.path.join(directory, name))


def _read_data_file(path: str) -> bytes:
    with prefix_errors_with_path(path), tracked_io.open_file(path) as file_range:
        data = file_range.read_up_to(0, file_range.size)
        try:
            return zlib.decompress(data) if path.endswith(".zlib") else data
        except zlib.error as error:
            raise BinaryFormatError(f"corrupt: {error}") from None


def _encode_data_file(data: bytes, path: str) -> bytes:
    return zlib.compress(data) if path.endswith(".zlib") else data
