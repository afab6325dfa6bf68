"""Enumerate the code objects of a library, one unit at a time to bound memory use.

A unit is the set of code objects that one source file was compiled to, by target.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack

from gpucaps.kernels import bundle, code_object, elf, kpack, tensile, tracked_io
from gpucaps.kernels.file import BUNDLE_SECTIONS, KPACK_SECTIONS
from gpucaps.kernels.file_range import BinaryFormatError, FileRange
from gpucaps.kernels.inspection import extraction
from gpucaps.kernels.inspection.reader import CodeObject, read_code_object
from gpucaps.kernels.model import SPIRV, Library
from gpucaps.targets import Target

type Unit = Mapping[str, CodeObject]
# Given the size of each target's code object in a unit, returns the targets to read.
type TargetSelector = Callable[[Mapping[str, int]], Collection[str]]


def iter_units(library: Library, select_targets: TargetSelector) -> Iterator[Unit]:
    """Yield the units of `library`, or raise BinaryFormatError. Each is valid until the next."""
    if library.kind == "binary":
        with tracked_io.open_file(library.path) as file_range:
            for section in extraction.find_sections(file_range, BUNDLE_SECTIONS):
                yield from _iter_bundle_units(section, select_targets)
    elif library.kind == "kpack":
        yield from _iter_kpack_units(library, select_targets)
    elif library.kind == "tensile":
        # The file names give the targets, so the files of other targets stay closed.
        skipped = library.targets.difference(select_targets(dict.fromkeys(library.targets, 0)))
        paths = list_tensile_files(library.path)
        selected_paths = (path for path in paths if tensile.parse_file_target(path) not in skipped)
        yield from iter_file_units(selected_paths, select_targets)
    elif library.kind == "code-objects":
        yield from iter_file_units(library.files, select_targets)


def find_loaded_target(target: Target, available: Collection[str]) -> str | None:
    """Return the target in `available` whose code HIP loads for `target`."""
    return next((name for name in (target.name, target.generic) if name in available), None)


def list_tensile_files(directory: str) -> list[str]:
    """Return the paths of the code objects in the Tensile `directory`, and its subdirectories."""
    names = filter(tensile.is_tensile_entry, tracked_io.list_directory(directory))
    paths = []
    for path in (os.path.join(directory, name) for name in names):
        paths += [path] if path.endswith((".co", ".hsaco")) else list_tensile_files(path)
    return paths


def iter_file_units(paths: Iterable[str], select_targets: TargetSelector) -> Iterator[Unit]:
    """Yield the units in `paths`. Paths that differ only in a target name form one unit."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(re.sub(code_object.TARGET_NAME, "", path), []).append(path)
    for group in groups.values():
        with ExitStack() as files:
            ranges: dict[str, FileRange] = {}
            for path in group:
                file_range = files.enter_context(tracked_io.open_file(path))
                if file_range.read_up_to(0, len(elf.MAGIC)) != elf.MAGIC:
                    yield from _iter_bundle_units(file_range, select_targets)
                    continue
                target_id = code_object.read_target_id(file_range, elf.read_elf(file_range))
                if (target := target_id.partition(":")[0]) in ranges:
                    yield _read_unit({target: file_range}, select_targets)
                else:
                    ranges[target] = file_range
            yield _read_unit(ranges, select_targets)


def _read_unit(ranges: Mapping[str, FileRange], select_targets: TargetSelector) -> Unit:
    targets = select_targets({target: item.size for target, item in ranges.items()})
    return {target: read_code_object(ranges[target]) for target in ranges if target in targets}


def _iter_bundle_units(file_range: FileRange, select_targets: TargetSelector) -> Iterator[Unit]:
    for item in bundle.iter_bundles(file_range):
        entries = {
            entry.target_id.partition(":")[0]: entry
            for entry in item.entries
            if entry.size and entry.target_id and entry.target_id != SPIRV
        }
        targets = select_targets({target: entry.size for target, entry in entries.items()})
        if selected := {target: entries[target] for target in entries if target in targets}:
            ranges = extraction.extract_bundle_entries(file_range, item, selected)
            yield {target: read_code_object(ranges.pop(target)) for target in selected}


def _iter_kpack_units(library: Library, select_targets: TargetSelector) -> Iterator[Unit]:
    binary_name = None if library.path in library.files else _read_kpack_name(library.path)
    with ExitStack() as files:
        entries_by_key: dict[str, dict[str, extraction.KpackEntry]] = {}
        for path in library.files:
            archive = files.enter_context(tracked_io.open_file(path))
            for key, target, entry in extraction.list_kpack_entries(archive):
                if binary_name in (None, key.partition("#")[0]):
                    entries_by_key.setdefault(key, {}).setdefault(target, entry)
        for entries in entries_by_key.values():
            targets = select_targets({target: entry.size for target, entry in entries.items()})
            yield {
                target: read_code_object(extraction.extract_kpack_entry(entry))
                for target, entry in entries.items()
                if target in targets
            }


def _read_kpack_name(path: str) -> str | None:
    """Return the key of the binary at `path` in its archives, or None if `path` is a directory."""
    if tracked_io.is_directory(path):
        return None
    with tracked_io.open_file(path) as file_range:
        for section in extraction.find_sections(file_range, KPACK_SECTIONS):
            return str(kpack.read_msgpack_map(section).get("kernel_name"))
    raise BinaryFormatError("the kpack reference section is missing")
