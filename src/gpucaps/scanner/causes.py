"""Traces aliases back to the condition that decides which branch a target takes."""

from collections.abc import Callable, Iterator
from functools import cache

from gpucaps.analysis.target_masks import iter_bits
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.scanner.raw_finding import Cause
from gpucaps.source.model import Branch, Chain

_MAX_ALIAS_DEPTH = 20  # aliases can refer to each other


def find_divergent_branch(
    analysis: TreeAnalysis, chain: Chain, target_bit: int, relative_bit: int
) -> Branch:
    """Return the first branch of `chain` that distinguishes `target_bit` from `relative_bit`."""
    for row in analysis.preprocessor.evaluate_chain(chain):
        if any(bool(mask & target_bit) != bool(mask & relative_bit) for mask in row.condition):
            return row.branch
    return chain.branches[0]


def find_divergence_causes(
    analysis: TreeAnalysis, chain: Chain, relative_by_target: dict[int, int]
) -> dict[Cause, int]:
    """Return the aliases that make targets diverge from their relatives at `chain`.

    `relative_by_target` maps target bits to relative bits. Each alias maps to the mask of the
    targets that it affects.
    """
    get_definitions = cache(lambda branch: list(_iter_alias_definitions(analysis, branch)))

    def iter_direct_causes(target_bit: int, branch: Branch) -> Iterator[Cause]:
        bits = target_bit, relative_by_target[target_bit]
        for alias, mask, defining_branch in get_definitions(branch):
            if bool(mask & target_bit) != bool(mask & relative_by_target[target_bit]):
                divergent_branch = find_divergent_branch(analysis, defining_branch.chain, *bits)
                yield Cause(divergent_branch, alias, bool(mask & target_bit))

    branch_by_target = {
        target_bit: find_divergent_branch(analysis, chain, target_bit, relative_bit)
        for target_bit, relative_bit in relative_by_target.items()
    }
    return _find_root_causes(branch_by_target, iter_direct_causes)


def find_inclusion_causes(
    analysis: TreeAnalysis, branch: Branch, unsupported_mask: int, supported_mask: int
) -> dict[Cause, int]:
    """Return the aliases through which the targets in `unsupported_mask` enter `branch`.

    An alias counts only if it also covers a target in `supported_mask`, so that it is too wide.
    """

    def iter_direct_causes(target_bit: int, tested_branch: Branch) -> Iterator[Cause]:
        for alias, mask, defining_branch in _iter_alias_definitions(analysis, tested_branch):
            if mask & target_bit and mask & supported_mask:
                yield Cause(defining_branch, alias, True)

    return _find_root_causes(dict.fromkeys(iter_bits(unsupported_mask), branch), iter_direct_causes)


def _find_root_causes(
    branch_by_target: dict[int, Branch],
    iter_direct_causes: Callable[[int, Branch], Iterator[Cause]],
) -> dict[Cause, int]:
    """Follow each target's first direct cause until none is left; map the last to its targets."""
    causes: dict[Cause, int] = {}
    for target_bit, branch in branch_by_target.items():
        cause = None
        for _ in range(_MAX_ALIAS_DEPTH):
            if not (direct_cause := next(iter_direct_causes(target_bit, branch), None)):
                break
            cause, branch = direct_cause, direct_cause.branch
        if cause:
            causes[cause] = causes.get(cause, 0) | target_bit
    return causes


def _iter_alias_definitions(
    analysis: TreeAnalysis, branch: Branch
) -> Iterator[tuple[str, int, Branch]]:
    """Yield (name, target mask, enclosing branch) for each alias definition that `branch` tests."""
    source, offset = branch.chain.source, branch.directive.start
    for name in branch.condition.get_identifiers() if branch.condition else ():
        if name in analysis.preprocessor.index.aliases:
            for define, mask in analysis.preprocessor.find_definitions(
                name, source, offset
            ).items():
                start = define.directive.start
                coverage = next(analysis.iter_enclosing_coverages(define.source, start), None)
                mask &= coverage.selected_mask if coverage else 0
                if (
                    coverage
                    and coverage.branch
                    and not define.source.file.is_in_generated_block(start)
                ):
                    yield name, mask, coverage.branch
