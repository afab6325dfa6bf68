"""Inspect whole libraries, for `gpucaps kernels --deep`."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator

from gpucaps.hardware import Machine, probe
from gpucaps.kernels.file_range import BinaryFormatError
from gpucaps.kernels.inspection import rules
from gpucaps.kernels.inspection.demangle import demangle_names
from gpucaps.kernels.inspection.model import CodeSummary, KernelFinding, KernelRule
from gpucaps.kernels.inspection.units import (
    Unit,
    find_loaded_target,
    iter_file_units,
    iter_units,
    list_tensile_files,
)
from gpucaps.kernels.model import Library
from gpucaps.kernels.tensile import parse_file_target
from gpucaps.targets import Target, find_target, rank_donors

type _FindingKey = tuple[KernelRule, str, str]  # the rule, the target and the donor


def inspect_libraries(
    libraries: Iterable[Library], machine: Machine | None, progress: Callable[[str], None]
) -> tuple[Library, ...]:
    """Inspect `libraries` for the GPUs of `machine`, which defaults to this machine.

    If it has no AMD GPU, each library is inspected for every target that it contains.
    """
    gpu_targets = {gpu.target for gpu in (machine or probe(amd_only=True)).gpus if gpu.target}
    inspected = []
    for library in libraries:
        progress(f"inspecting {library.path}")
        inspected.append(inspect_library(library, gpu_targets or library.targets))
    return tuple(inspected)


def inspect_library(library: Library, target_names: Collection[str]) -> Library:
    """Return `library` with its findings for `target_names`, or with the reason in `unreadable`."""
    if library.unreadable:
        return library
    targets = list(filter(None, map(find_target, sorted(target_names))))
    selected = {*target_names, *(name for target in targets for name in _list_related(target))}
    names_by_key: dict[_FindingKey, set[str]] = {}
    vgpr_counts: dict[str, dict[int, int]] = {}
    try:
        for unit in iter_units(library, lambda _: selected):
            _add_vgpr_counts(vgpr_counts, unit)
            for target in targets:
                for key, names in _iter_matches(unit, target):
                    names_by_key.setdefault(key, set()).update(names)
        findings = [
            KernelFinding(*key, len(names), demangle_names(names))
            for key, names in _select_best_donors(names_by_key).items()
        ]
        findings += filter(None, (find_untuned_tensile(library, item.name) for item in targets))
    except BinaryFormatError as error:
        return library._replace(unreadable=str(error))
    summaries = tuple(
        CodeSummary(target, len(counts), max(counts.values(), default=0))
        for target, counts in sorted(vgpr_counts.items())
    )
    return library._replace(findings=tuple(findings), inspected=summaries)


def find_untuned_tensile(library: Library, target: str) -> KernelFinding | None:
    """Return a finding if `library` has only fallback kernels for `target`, unlike a donor.

    Tuned kernels are assembly, in `.co` files. The donor is the best graded one that has some.
    """
    if library.kind != "tensile" or target not in library.targets:
        return None
    paths_by_target: dict[str, list[str]] = {}
    for path in list_tensile_files(library.path):
        name = os.path.basename(path)
        if name.startswith("TensileLibrary") and name.endswith(".co") and "fallback" not in name:
            paths_by_target.setdefault(parse_file_target(path), []).append(path)
    donors = (verdict.donor for verdict in rank_donors(target) if verdict.donor in library.targets)
    donor = next((name for name in donors if name in paths_by_target), None)
    if donor is None or target in paths_by_target:
        return None
    units = iter_file_units(paths_by_target[donor], lambda sizes: sizes)
    names = {name for unit in units for code in unit.values() for name in code.kernels}
    return KernelFinding("untuned-tensile", target, donor, len(names), demangle_names(names))


def _list_related(target: Target) -> list[str]:
    """Return the targets whose code `_iter_matches` compares with that of `target`."""
    generic = find_target(target.generic or target.name) or target
    return [generic.name, *generic.members, *(item.donor for item in rank_donors(target.name))]


def _add_vgpr_counts(vgpr_counts: dict[str, dict[int, int]], unit: Unit) -> None:
    """Record each kernel of `unit` by target and by the hash of its name, which can be long."""
    for target, code in unit.items():
        counts = {hash(name): kernel.vgpr_count for name, kernel in code.kernels.items()}
        vgpr_counts.setdefault(target, {}).update(counts)


def _iter_matches(unit: Unit, target: Target) -> Iterator[tuple[_FindingKey, list[str]]]:
    donors = [verdict.donor for verdict in rank_donors(target.name) if verdict.donor in unit]
    if loaded := find_loaded_target(target, unit):
        code, generic = unit[loaded], find_target(loaded)
        members = [name for name in (generic.members if generic else ()) if name in unit]
        for donor in members if target.is_generic else donors:
            slow_names = rules.find_slow_functions(code, unit[donor], target.major)
            yield ("slow-path", loaded, donor), slow_names
            yield ("stub", loaded, donor), rules.find_stubs(code, unit[donor], target.major)
        for member in members:
            mismatches = rules.find_workgroup_mismatches(code, unit[member])
            yield ("generic-workgroup-size", loaded, member), mismatches
    for donor in donors if rules.has_launch_limits(target) else ():
        if (find_target(donor) or target).vgprs > target.vgprs:
            oversized = rules.find_oversized_kernels(unit[donor], target)
            yield ("launch-limit", target.name, donor), oversized


def _select_best_donors(names_by_key: dict[_FindingKey, set[str]]) -> dict[_FindingKey, set[str]]:
    """Keep, for each rule and target, the donor with the most matches; and every launch limit."""
    best_keys: dict[tuple[str, ...], _FindingKey] = {}
    for key, names in names_by_key.items():
        group = key if key[0] == "launch-limit" else key[:2]
        if len(names) > len(names_by_key[best_keys.setdefault(group, key)]):
            best_keys[group] = key
    return {key: names_by_key[key] for key in best_keys.values() if names_by_key[key]}
