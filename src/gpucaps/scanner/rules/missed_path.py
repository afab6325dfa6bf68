"""Rule 6: a target misses a fast path or a list entry that its relative has."""

from collections.abc import Iterator

from gpucaps.analysis.branch_coverage import BranchCoverage
from gpucaps.analysis.instructions import InstructionUse, find_branch_uses, get_supported_mask
from gpucaps.analysis.messages import TARGETS, RelatedLocation
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.preprocessor import Preprocessor
from gpucaps.analysis.relatives import map_to_relatives
from gpucaps.analysis.stubs import find_build_error
from gpucaps.analysis.suppression import MISSED_PATH_RULE
from gpucaps.analysis.target_masks import (
    get_family_mask,
    get_generic_mask,
    iter_bits,
)
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Edit
from gpucaps.rewrite.feature_patch import FeaturePatcher
from gpucaps.scanner.causes import find_divergence_causes, find_divergent_branch
from gpucaps.scanner.raw_finding import RawFinding
from gpucaps.scanner.rules.intent import (
    get_small_register_file_mask,
    is_tuning_branch,
    is_workaround,
)
from gpucaps.scanner.rules.missed_features import iter_missed_features
from gpucaps.scanner.rules.omissions import iter_omissions
from gpucaps.severity import Severity
from gpucaps.source.model import Chain

NAME = MISSED_PATH_RULE
SUMMARY = "The target misses a fast path that its relative takes, or a list omits it."
SUGGESTION = f"add {TARGETS} to this condition"

_DEFINES = compile_lazily(rb"\s*#\s*define\s+(\w+)")
_FLAG = compile_lazily(rb"\s*#\s*define\s+(\w+)(?:\s+1)?\s*")


def iter_findings(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    severity: Severity = "warning" if analysis.requested_mask else "note"
    chains = [
        chain
        for chain in analysis.divergent_chains
        if not analysis.is_excluded(chain.source.file, chain.start)
    ]
    edits = _compute_feature_edits(analysis) if chains else {}
    findings = [
        finding
        for chain in chains
        for finding in _check_chain(analysis, chain, edits[chain], severity)
    ]
    findings = [_demote_patched_alias(analysis, finding, edits) for finding in findings]
    alias_mask_by_chain: dict[Chain | None, int] = {}  # report each alias only once
    for cause, mask in (item for finding in findings for item in finding.causes.items()):
        alias_mask_by_chain[cause.branch.chain] = (
            alias_mask_by_chain.get(cause.branch.chain, 0) | mask
        )
    yield from (
        finding._replace(
            target_mask=finding.target_mask & ~alias_mask_by_chain.get(finding.chain, 0)
        )
        for finding in findings
    )
    yield from iter_missed_features(analysis, severity, findings)
    yield from iter_omissions(analysis, severity)


def _compute_feature_edits(analysis: TreeAnalysis) -> dict[Chain, list[Edit]]:
    """Return the edits that `gpucaps patch` makes to each chain without `--port`."""
    patcher = FeaturePatcher(Preprocessor(analysis.preprocessor.index), analysis.pack_settings)
    return {chain: patcher.build_edits(chain) for chain in analysis.preprocessor.chains}


def _demote_patched_alias(
    analysis: TreeAnalysis, finding: RawFinding, edits: dict[Chain, list[Edit]]
) -> RawFinding:
    """Make `finding` a note if it is at a flag whose every test a plain patch opens instead."""
    if finding.severity == "note" or finding.fixed_by or not finding.chain:
        return finding
    pending, visited, is_patched = [finding.chain], {finding.chain}, False
    while pending:
        chain = pending.pop()
        gained = (name for edit in edits.get(chain, ()) for name in edit.gained)
        if not finding.target_mask & ~get_passes().get_mask(gained):
            is_patched = True
        elif len(chain.branches) == 1 and (flag := _FLAG.fullmatch(chain.branches[0].body)):
            users = {other for other in edits if flag[1].decode() in other.names} - visited
            visited |= users
            pending += users
        else:
            return finding
    return finding._replace(severity="note") if is_patched else finding


def _check_chain(
    analysis: TreeAnalysis, chain: Chain, edits: list[Edit], severity: Severity
) -> Iterator[RawFinding]:
    """Report the targets that miss a branch of `chain`, including those that `edits` would add."""
    coverages = analysis.get_coverages(chain)
    unlisted_mask = (
        sum(
            coverage.selected_mask
            for coverage in coverages
            if coverage.is_default and coverage.is_definite
        )
        & analysis.scope_mask
    )
    for edit in edits:  # instruction support suffices here; no relative is needed
        branch = next(b for b in reversed(chain.branches) if b.directive.start <= edit.start)
        uses = [use for later in chain.branches[branch.index :] for use in find_branch_uses(later)]
        gained_mask = get_passes().get_mask(edit.gained)
        unlisted_mask &= ~gained_mask
        builtin = uses[0].name if uses else "the builtin"
        template = f"{builtin} is available, but a slower branch is selected for {TARGETS}"
        finding = RawFinding.from_branch(
            branch,
            severity,
            gained_mask,
            template,
            _locate_selected_branches(coverages, gained_mask),
        )
        yield finding._replace(fixed_by="patch")
    for coverage in coverages:
        if not coverage.is_default and map_to_relatives(
            unlisted_mask & ~coverage.selected_mask, coverage.selected_mask
        ):
            yield from _check_branch(
                analysis, chain, coverage, unlisted_mask & ~coverage.selected_mask, severity
            )


def _check_branch(
    analysis: TreeAnalysis,
    chain: Chain,
    coverage: BranchCoverage,
    unlisted_mask: int,
    severity: Severity,
) -> Iterator[RawFinding]:
    """Report the targets in `unlisted_mask` whose relative takes the branch of `coverage`."""
    if find_build_error(coverage.branch) is not None or coverage in analysis.stubs_by_chain[chain]:
        return
    uses = [
        use
        for use in find_branch_uses(coverage.branch)
        if use.supported_mask != get_passes().target_mask
    ]
    target_mask = unlisted_mask & (
        get_supported_mask(uses) if uses else ~_get_intentional_mask(analysis, chain, coverage)
    )
    relative_by_target = map_to_relatives(target_mask, coverage.selected_mask)
    causes = find_divergence_causes(analysis, chain, relative_by_target)
    if not uses:  # the alias is reported at its definition
        caused_mask = sum(causes.values())
        relative_by_target, causes = (
            {
                target_bit: relative_bit
                for target_bit, relative_bit in relative_by_target.items()
                if not target_bit & caused_mask
            },
            {},
        )
    if relative_by_target:
        branch = find_divergent_branch(analysis, chain, *next(iter(relative_by_target.items())))
        template = f"{_describe_branch(coverage, uses)} is not selected for {TARGETS}"
        related = _locate_selected_branches(analysis.get_coverages(chain), sum(relative_by_target))
        yield RawFinding.from_branch(
            branch,
            "note" if not uses and is_tuning_branch(analysis, chain, coverage) else severity,
            sum(relative_by_target),
            template,
            related,
            causes,
            coverage.selected_mask,
        )


def _describe_branch(coverage: BranchCoverage, uses: list[InstructionUse]) -> str:
    if uses:
        return f"the branch with {uses[0].name}"
    defined = _DEFINES.match(coverage.branch.body) if coverage.branch else None
    return f"the branch that defines {defined[1].decode()}" if defined else "this branch"


def _locate_selected_branches(
    coverages: list[BranchCoverage], target_mask: int
) -> tuple[RelatedLocation, ...]:
    branches = [
        coverage.branch
        for coverage in coverages
        if coverage.branch and coverage.selected_mask & target_mask
    ]
    return tuple(
        RelatedLocation.from_branch(branch, "this branch is selected instead")
        for branch in branches
    )


def _get_intentional_mask(analysis: TreeAnalysis, chain: Chain, coverage: BranchCoverage) -> int:
    """Return the targets that the branch of `coverage` appears to omit intentionally."""
    branch_masks = [
        other.selected_mask
        for other in analysis.get_coverages(chain)
        if other.selected_mask and not other.is_default
    ]
    is_dispatch_table = len(branch_masks) > 1 and all(
        mask.bit_count() == 1 for mask in branch_masks
    )
    end = coverage.branch.end if coverage.branch else chain.end
    if is_dispatch_table or is_workaround(chain.source.text, chain.start, end):
        return get_passes().target_mask
    mask = 0 if analysis.requested_mask else get_generic_mask()
    for target_bit in iter_bits(analysis.named_mask_by_source[chain.source]):
        if not get_family_mask(target_bit) & coverage.selected_mask:
            mask |= get_family_mask(target_bit)  # the file handles that family separately
    return mask | get_small_register_file_mask(
        coverage.selected_mask, chain.source.text, chain.start
    )
