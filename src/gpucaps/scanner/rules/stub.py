"""Rule 2: a target compiles an `#error`, an empty kernel, or a sentinel for a constant."""

import re
from collections.abc import Iterator

from gpucaps.analysis.branch_coverage import BranchCoverage
from gpucaps.analysis.constants import Constant, group_constants_by_name
from gpucaps.analysis.messages import TARGETS, RelatedLocation
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.relatives import map_to_relatives, select_targets_with_relative
from gpucaps.analysis.stubs import find_build_error, find_enclosing_kernel, is_skipped_epilogue
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.scanner.causes import find_divergence_causes, find_divergent_branch
from gpucaps.scanner.raw_finding import RawFinding
from gpucaps.scanner.rules.launch_guards import (
    get_guarded_mask,
    get_host_excluded_mask,
    is_launched,
)
from gpucaps.scanner.rules.macro_uses import find_using_mask, has_sentinel_test, is_defined_by_build
from gpucaps.severity import Severity
from gpucaps.source.functions import find_function_at
from gpucaps.source.model import Chain

NAME = "stub"
SUMMARY = "The target compiles a stub, a sentinel or an #error."
SUGGESTION = f"add {TARGETS} to a branch that suits the hardware, or write one"

_ANONYMOUS_CHAIN = "this #if chain"
_MAX_QUOTE_BYTES = 60
_SENTINELS = (-1, 0xFFFFFFFF)
_FLAG_DEFINITION = compile_lazily(rb"define[ \t]+\w+[ \t]*\n")
_OPTION_TEST = compile_lazily(rb"\s*#\s*if(?:def\s|\s+defined[\s(]|\s)\s*(\w+)[\s)]*")
_DISABLED_OPTION = rb'(?i)\boption\s*\(\s*%b\s+"[^"]*"\s*(?:OFF|FALSE|0)?\s*\)'
_SIZE_NAME = compile_lazily(r"(?i)size|bytes|capacity")
_MIN_MAGIC_VALUE = 0x10000  # next to a constant this large, 0 is a sentinel


class _StubBranch(NamedTuple):
    """Describes a branch that gives the targets in `target_mask` no implementation."""

    coverage: BranchCoverage
    target_mask: int
    template: str
    location: RelatedLocation
    unpaired_mask: int  # the targets to report even if none of their relatives is implemented
    severity: Severity = "error"
    unpaired_severity: Severity = "warning"


def iter_findings(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    for chain in analysis.divergent_chains:
        stubs = [
            *_iter_error_branches(analysis, chain),
            *_iter_empty_branches(analysis, chain),
            *_iter_sentinel_branches(analysis, chain),
        ]
        stub_mask = sum({stub.coverage.selected_mask for stub in stubs if stub.target_mask})
        implemented_mask = analysis.get_branch_mask(chain.parent) & ~stub_mask
        for stub in stubs:
            yield from _build_findings(analysis, chain, stub, implemented_mask)


def _build_findings(
    analysis: TreeAnalysis, chain: Chain, stub: _StubBranch, implemented_mask: int
) -> Iterator[RawFinding]:
    # A branch that rejects a target by name is intentional; report it only under --target.
    target_mask = stub.target_mask & (
        analysis.scope_mask if stub.coverage.is_default else analysis.requested_mask
    )
    # Under --target, the targets with a relative keep a finding of their own, which a port can fix.
    group_key = None if analysis.requested_mask else (chain, stub.template)
    if relative_by_target := map_to_relatives(target_mask, implemented_mask):
        branch = find_divergent_branch(analysis, chain, *next(iter(relative_by_target.items())))
        causes = find_divergence_causes(analysis, chain, relative_by_target)
        yield RawFinding.from_branch(
            branch,
            stub.severity,
            sum(relative_by_target),
            stub.template,
            (stub.location,),
            causes,
            implemented_mask,
        )._replace(group_key=group_key)
    if remaining_mask := target_mask & ~sum(relative_by_target) & stub.unpaired_mask:
        severity: Severity = "note" if stub.severity == "note" else stub.unpaired_severity
        yield RawFinding.from_branch(
            chain.branches[0], severity, remaining_mask, stub.template, (stub.location,)
        )._replace(group_key=group_key)


def _iter_error_branches(analysis: TreeAnalysis, chain: Chain) -> Iterator[_StubBranch]:
    for coverage in analysis.get_coverages(chain):
        if (offset := find_build_error(coverage.branch)) is not None:
            location = RelatedLocation(chain.source.file, offset, "compilation stops here")
            template = f"compilation for {TARGETS} stops at {_quote_line(chain, offset)}"
            # A `static_assert` for unrelated hardware fails only if its template is instantiated.
            text = chain.source.text
            is_deferred = text[offset] != ord("#") and find_function_at(text, "c", offset)
            # The project rejects unrelated hardware if its build lists omit that hardware too.
            is_rejection = analysis.build_list_mask and not (
                analysis.build_list_mask & coverage.selected_mask & analysis.scope_mask
            )
            is_optional = _depends_on_disabled_option(analysis, chain)
            yield _StubBranch(
                coverage,
                coverage.selected_mask,
                template + (" in some build configurations" if is_optional else ""),
                location,
                analysis.reportable_mask,
                "warning" if is_optional else "error",
                "note" if is_deferred or is_rejection else "warning",
            )


def _depends_on_disabled_option(analysis: TreeAnalysis, chain: Chain) -> bool:
    """Return whether `chain` is in an `#ifdef X`, where X is a CMake option that is OFF."""
    for branch in chain.source.iter_enclosing_branches(chain.start):
        condition = chain.source.code[branch.directive.start : branch.directive.end]
        match = _OPTION_TEST.fullmatch(condition)
        if match and not analysis.preprocessor.evaluate_branch(branch).selected.definite:
            declaration = re.compile(_DISABLED_OPTION % match[1])
            if any(
                file.language == "cmake" and declaration.search(file.data)
                for file in analysis.tree.find_files_containing(match[1])
            ):
                return True
    return False


def _iter_empty_branches(analysis: TreeAnalysis, chain: Chain) -> Iterator[_StubBranch]:
    """Yield the branches of `chain` that do no work.

    A stub for unrelated hardware is not reported if a host check may keep that hardware from it.
    """
    for coverage in analysis.stubs_by_chain[chain]:
        implemented_mask = analysis.get_branch_mask(chain.parent) & ~coverage.selected_mask
        unpaired_mask = (
            analysis.requested_mask or analysis.build_list_mask
        ) & coverage.selected_mask
        unpaired_mask &= ~get_guarded_mask(analysis, unpaired_mask, implemented_mask)
        location = _locate_selected_branch(chain, coverage, "is a stub")
        paired_mask = select_targets_with_relative(coverage.selected_mask, implemented_mask)
        # Naming the function parses the whole file, so skip it when nothing can be reported.
        can_report = (paired_mask | unpaired_mask) & analysis.scope_mask
        subject = _describe_enclosing_function(chain) if can_report else _ANONYMOUS_CHAIN
        template = f"{subject} compiles to a stub for {TARGETS}"
        excluded_mask = get_host_excluded_mask(analysis, chain, paired_mask, implemented_mask)
        if excluded_mask:
            warning = f"{template}; only a host-side check prevents its launch"
            yield _StubBranch(coverage, excluded_mask, warning, location, 0, "warning")
        is_reached = unpaired_mask & analysis.requested_mask and is_launched(analysis, chain)
        is_epilogue = can_report and is_skipped_epilogue(chain, coverage.branch)
        yield _StubBranch(
            coverage,
            coverage.selected_mask & ~excluded_mask,
            f"{subject} skips its final statements for {TARGETS}" if is_epilogue else template,
            location,
            unpaired_mask,
            "warning" if is_epilogue else "error",
            "error" if is_reached and not is_epilogue else "warning",
        )


def _describe_enclosing_function(chain: Chain) -> str:
    """Return "kernel NAME" or "function NAME" for the function that contains `chain`."""
    if kernel := find_enclosing_kernel(chain):
        return f"kernel {kernel}"
    function = find_function_at(chain.source.text, "c", chain.start)
    return f"function {function.name}" if function and function.name else _ANONYMOUS_CHAIN


def _quote_line(chain: Chain, offset: int) -> str:
    """Return the source of `chain` from `offset` to the end of that line, in backquotes."""
    line = chain.source.text[offset : offset + _MAX_QUOTE_BYTES + 1].splitlines()[0]
    text = " ".join(line[:_MAX_QUOTE_BYTES].decode(errors="replace").split())
    return f"`{text}...`" if len(line) > _MAX_QUOTE_BYTES else f"`{text}`"


def _iter_sentinel_branches(analysis: TreeAnalysis, chain: Chain) -> Iterator[_StubBranch]:
    """Yield the branches of `chain` that set a constant to a sentinel, or leave it undefined."""
    coverages = [
        coverage
        for coverage in analysis.get_coverages(chain)
        if coverage.selected_mask and find_build_error(coverage.branch) is None
    ]
    for name, constant_by_branch in group_constants_by_name(coverages).items():
        valid_constants = [
            constant
            for constant in constant_by_branch.values()
            if constant.value not in (0, *_SENTINELS)
        ]
        is_magic = any(constant.value >= _MIN_MAGIC_VALUE for constant in valid_constants)
        for coverage in coverages if valid_constants else ():
            branch_constant = constant_by_branch.get(coverage)
            if branch_constant and _is_sentinel(branch_constant, is_magic):
                target_mask, is_used = find_using_mask(
                    analysis, branch_constant, coverage.selected_mask
                )
                location = RelatedLocation(
                    chain.source.file, branch_constant.offset, f"{name} is set here"
                )
                template = f"{name} is the sentinel {branch_constant.value} for {TARGETS}"
                is_guarded = _has_guard_flag(chain, coverage) or (
                    target_mask and has_sentinel_test(analysis, name)
                )
                # A size of 0 may say that the hardware has none, as for a cache.
                is_empty_size = branch_constant.value == 0 and _SIZE_NAME.search(name)
                severity: Severity = "warning" if is_guarded or is_empty_size else "error"
                yield _StubBranch(
                    coverage,
                    target_mask,
                    template,
                    location,
                    analysis.reportable_mask,
                    severity if is_used else "note",
                )
            elif (
                not branch_constant
                and valid_constants[0].is_macro
                and _is_required_constant(analysis, valid_constants)
            ):
                target_mask, is_used = find_using_mask(
                    analysis,
                    valid_constants[0],
                    coverage.selected_mask & _get_undefined_mask(analysis, name),
                )
                if target_mask and is_defined_by_build(analysis, name):
                    continue
                location = _locate_selected_branch(chain, coverage, f"does not define {name}")
                template = f"macro {name} is undefined for {TARGETS}"
                yield _StubBranch(
                    coverage,
                    target_mask,
                    template,
                    location,
                    analysis.reportable_mask,
                    "error" if is_used else "note",
                )


def _is_sentinel(constant: Constant, is_magic: bool) -> bool:
    """Return whether `constant` has no usable value; `is_magic` if others get a large one."""
    if constant.value == 0:
        return is_magic
    return constant.value in _SENTINELS and "mask" not in constant.name.lower()


def _has_guard_flag(chain: Chain, coverage: BranchCoverage) -> bool:
    """Return whether a branch other than `coverage` defines a flag that can guard the sentinel."""
    return any(
        _FLAG_DEFINITION.search(branch.body)
        for branch in chain.branches
        if branch is not coverage.branch
    )


def _is_required_constant(analysis: TreeAnalysis, valid_constants: list[Constant]) -> bool:
    """Return False if `valid_constants` define a flag (always 1) or a macro that an #if tests."""
    is_flag = {constant.value for constant in valid_constants} == {1}
    return not is_flag and valid_constants[0].name not in analysis.tested_macros


def _get_undefined_mask(analysis: TreeAnalysis, name: str) -> int:
    mask = get_passes().target_mask
    for source in analysis.preprocessor.index.get_defining_sources(name):
        for directive in source.definitions[name]:
            if directive.keyword == "define":
                mask &= ~analysis.preprocessor.get_reachability(source, directive.start).possible
    return mask


def _locate_selected_branch(
    chain: Chain, coverage: BranchCoverage, description: str
) -> RelatedLocation:
    if coverage.branch:
        return RelatedLocation.from_branch(coverage.branch, f"the selected branch {description}")
    return RelatedLocation(
        chain.source.file, chain.end - 1, "no branch is selected, and there is no #else"
    )
