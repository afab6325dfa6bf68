"""Part of rule 6: a host check or a list omits a target."""

import re
from collections.abc import Hashable, Iterator
from functools import cache, partial

from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.host_masks import get_matched_mask
from gpucaps.analysis.if_bodies import is_else_if
from gpucaps.analysis.messages import TARGETS
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.relatives import map_to_relatives, select_targets_with_relative
from gpucaps.analysis.target_lists import get_appended_mask, is_general_list
from gpucaps.analysis.target_masks import (
    get_bit_target,
    get_cached_mask,
    get_generic_mask,
    get_successor_mask,
    union_masks,
)
from gpucaps.analysis.tree_analysis import TreeAnalysis, is_production_path
from gpucaps.lazy_regex import compile_lazily
from gpucaps.scanner.raw_finding import RawFinding
from gpucaps.scanner.relevance import iter_rejections
from gpucaps.scanner.rules.intent import (
    get_small_register_file_mask,
    is_tuning_check,
    is_workaround,
)
from gpucaps.severity import Severity
from gpucaps.source.functions import find_function_at
from gpucaps.source.model import SourceFile
from gpucaps.targets import get_all_targets

_NOUN_AND_VERB_BY_KIND = {
    "condition": ("host check", "does not match"),
    "allow-list": ("list", "omits"),
    "deny-list": ("list", "does not exclude"),
}
_ARCH_FLAG = compile_lazily(rb"^[^#\n]*?--(?:offload-arch|amdgpu-target)=gfx[^#\n]*", re.M)


def iter_omissions(analysis: TreeAnalysis, severity: Severity) -> Iterator[RawFinding]:
    by_file: dict[str, list[HostCheck]] = {}
    for host_check in analysis.production_checks:
        if host_check.kind in _NOUN_AND_VERB_BY_KIND:
            by_file.setdefault(host_check.path, []).append(host_check)
    for host_checks in by_file.values():
        yield from _check_host_file(analysis, host_checks, severity)
    yield from _check_general_lists(analysis)
    yield from _check_failing_conditions(analysis)
    yield from _check_offload_flags(analysis, severity)
    yield from _check_lexical_orderings(analysis)


def _check_host_file(
    analysis: TreeAnalysis, host_checks: list[HostCheck], severity: Severity
) -> Iterator[RawFinding]:
    """Report the `host_checks` of one file that cover a target's relative but not the target."""
    file, reported_mask = analysis.tree.files[host_checks[0].path], 0
    # The runtime never reports a generic target; a build list needs one only on request.
    scope_mask = analysis.scope_mask & ~(
        0 if analysis.requested_mask and file.language == "cmake" else get_generic_mask()
    )
    get_handled_masks = cache(partial(_compute_handled_masks, file, host_checks))
    chain_start = 0
    for host_check in host_checks:
        # An else-if chain gets one finding.
        if not is_else_if(file.data, host_check):
            reported_mask, chain_start = 0, host_check.start
        named_mask = union_masks(
            get_cached_mask(test.matched_targets)
            for test in host_check.comparisons
            if test.literals and test.match_type != "order"
        )
        unlisted_mask = scope_mask & ~get_matched_mask(host_check) & ~reported_mask
        if host_check.kind == "allow-list":
            unlisted_mask &= ~get_appended_mask(file, host_check)
        elif host_check.kind == "condition":
            unlisted_mask &= ~get_small_register_file_mask(named_mask, file.data, host_check.start)
        target_mask = sum(
            target_bit
            for target_bit, relative_bit in map_to_relatives(unlisted_mask, named_mask).items()
            if host_check.evaluate_target(get_bit_target(target_bit).name)
            != host_check.evaluate_target(get_bit_target(relative_bit).name)
        )
        literals = (literal.text for test in host_check.comparisons for literal in test.literals)
        successor_mask = get_successor_mask(literals) & unlisted_mask
        # A condition that names only retired targets is about those chips.
        is_general = named_mask or host_check.kind != "condition"
        if (
            successor_mask
            and is_general
            and not is_workaround(file.data, host_check.start, host_check.end + 120)
        ):
            target_mask |= successor_mask
        if target_mask and not analysis.is_excluded(file, host_check.start):
            target_mask &= (
                ~get_handled_masks()[_get_decision_scope(file, host_check)]
                if len(host_checks) > 1
                else target_mask
            )
            reported_mask |= target_mask
            noun, verb = _NOUN_AND_VERB_BY_KIND[host_check.kind]
            subject = f"{noun} {host_check.name}" if host_check.name else f"this {noun}"
            template = f"{subject} {verb} {TARGETS}"
            is_tuning = target_mask and is_tuning_check(analysis, host_check, named_mask)
            yield RawFinding(
                "note" if is_tuning else severity,
                file,
                host_check.start,
                target_mask,
                template,
                reference_mask=named_mask,
                suggestion=f"add {TARGETS} to this {noun}",
                repeat_key=_build_repeat_key(file, host_check),
                group_key=(file, chain_start),
            )


def _build_repeat_key(file: SourceFile, host_check: HostCheck) -> Hashable:
    """Return a key that is equal for the variants of one list, and for copies of one condition."""
    if host_check.kind == "condition":
        return b"".join(file.data[host_check.start : host_check.end].split())
    return (file, host_check.name) if host_check.name else None


def _check_general_lists(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    """Report lists such as SUPPORTED_ARCHS that omit a requested target and all its relatives."""
    lists: dict[tuple[str, str], list[HostCheck]] = {}
    for host_check in analysis.production_checks if analysis.requested_mask else ():
        if is_general_list(host_check):
            lists.setdefault((host_check.path, host_check.name), []).append(host_check)
    mask_by_list = {
        key: union_masks(map(get_matched_mask, host_checks))
        | get_appended_mask(analysis.tree.files[key[0]], host_checks[0])
        for key, host_checks in lists.items()
    }
    for (path, name), (first, *_) in lists.items():
        file = analysis.tree.files[path]
        file_mask = union_masks(mask for key, mask in mask_by_list.items() if key[0] == path)
        target_mask = (
            analysis.requested_mask
            & ~file_mask
            & ~select_targets_with_relative(analysis.requested_mask, file_mask)
        )
        if mask_by_list[path, name].bit_count() > 1 and not analysis.is_excluded(file, first.start):
            template = f"list {name} omits {TARGETS}, and contains no relative"
            yield RawFinding(
                "note",
                file,
                first.start,
                target_mask & ~get_generic_mask(),
                template,
                suggestion=f"write and test the code for {TARGETS} before you extend this list",
            )


def _check_failing_conditions(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    """Report a condition that stops the build for a requested target and all its relatives."""
    for check, _, target_mask, _ in iter_rejections(analysis) if analysis.requested_mask else ():
        if check.kind == "condition":
            yield RawFinding(
                "note",
                analysis.tree.files[check.path],
                check.start,
                target_mask,
                f"this check stops the build for {TARGETS}, and accepts no relative",
                suggestion=f"write and test the code for {TARGETS} before you extend this check",
            )


def _check_offload_flags(analysis: TreeAnalysis, severity: Severity) -> Iterator[RawFinding]:
    """Check the `--offload-arch` flags of each build file as one allow-list."""
    for file in analysis.host_files:
        is_build = file.language in ("cmake", "make", "python") and is_production_path(file.path)
        if is_build and b"=gfx" in file.data and (lines := list(_ARCH_FLAG.finditer(file.data))):
            text = b" ".join(line[0] for line in lines).decode("latin-1")
            named_mask = get_passes().get_mask(re.findall(r"gfx[\w-]+", text))
            target_mask = select_targets_with_relative(
                analysis.scope_mask & ~named_mask & ~get_generic_mask(), named_mask
            )
            offset = file.data.index(b"=gfx", lines[0].start()) + 1
            template = f"the --offload-arch flags omit {TARGETS}"
            yield RawFinding(
                severity,
                file,
                offset,
                target_mask,
                template,
                reference_mask=named_mask,
                suggestion=f"add a flag for {TARGETS}",
            )


def _check_lexical_orderings(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    """Report a check such as `name >= "gfx90a"`, in which gfx1100 sorts before gfx90a."""
    for check in analysis.production_checks:
        # A second comparison may restrict the check to one generation.
        test, *other_tests = check.comparisons
        if test.match_type != "order" or other_tests:
            continue
        if bound := get_all_targets().get(test.literals[0].text):
            misordered_names = (
                name
                for name, target in get_all_targets().items()
                if target.major != bound.major
                and (target.major > bound.major) != (name > bound.name)
            )
            yield RawFinding(
                "warning",
                analysis.tree.files[check.path],
                test.start,
                get_passes().get_mask(misordered_names)
                & analysis.reportable_mask
                & ~get_generic_mask(),
                f"this comparison with {bound.name} is lexical, so it misorders {TARGETS}",
                suggestion="compare the major, minor and stepping numbers",
            )


def _compute_handled_masks(file: SourceFile, host_checks: list[HostCheck]) -> dict[object, int]:
    """Return, for each decision scope in `file`, the targets that `host_checks` name exactly."""
    mask_by_scope: dict[object, int] = {}
    for host_check in host_checks:
        exact_masks = (
            get_cached_mask(test.matched_targets)
            for test in host_check.comparisons
            if len(test.matched_targets) == len(test.literals)
        )
        scope = _get_decision_scope(file, host_check)
        mask_by_scope[scope] = mask_by_scope.get(scope, 0) | union_masks(exact_masks)
    return mask_by_scope


def _get_decision_scope(file: SourceFile, host_check: HostCheck) -> object:
    """Return a key that groups `host_check` with the other checks of the same decision.

    Conditions are grouped by function, and removals by the name of the list.
    """
    if host_check.kind == "condition":
        return find_function_at(file.data, host_check.language, host_check.start)
    return host_check.name if host_check.kind == "deny-list" else host_check.start
