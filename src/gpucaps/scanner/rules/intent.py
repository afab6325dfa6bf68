"""Recognizes checks that omit a target on purpose: workarounds, and tuning for one chip."""

from gpucaps.analysis.branch_coverage import BranchCoverage
from gpucaps.analysis.constants import group_constants_by_name
from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.target_masks import (
    get_bit_target,
    get_family_mask,
    iter_bits,
)
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.functions import find_function_at
from gpucaps.source.model import Chain

_REGISTERS = compile_lazily(rb"(?i)vgpr|register")
_WORKAROUND = compile_lazily(rb"(?i)work[ _-]?around")
_TUNING_TERM = compile_lazily(
    rb"(?i)(?<![a-z])(?:(?:auto)?tun(?:e|ed|ing)|block_?(?:[mnk]|size)|tile|num_(?:warps|stages|cus?)"
    rb"|waves_per_eu|unroll|occupancy|heuristic)s?(?![a-z])"
)
_INTEGER_CONSEQUENT = compile_lazily(
    rb"[\s)]*(?:\?|else|[:{]?\s*(?:return|[\w.]+\s*=))\s*(?:[2-9]|[1-9]\d+)\b"
)
_MAX_TUNING_BRANCH_BYTES = 300


def is_workaround(text: bytes, start: int, end: int) -> bool:
    """Return whether `text[start:end]`, or a comment just before it, mentions a workaround."""
    return bool(_WORKAROUND.search(text, max(0, start - 120), end))


def is_tuning_branch(analysis: TreeAnalysis, chain: Chain, coverage: BranchCoverage) -> bool:
    """Return whether `coverage` only gives one chip its own values of the default's parameters."""
    branch = coverage.branch
    if not branch or coverage.selected_mask.bit_count() > 1:
        return False
    settings = [
        constants
        for constants in group_constants_by_name(analysis.get_coverages(chain)).values()
        if coverage in constants and any(other.is_default for other in constants)
    ]
    return (
        len(branch.body) < _MAX_TUNING_BRANCH_BYTES
        and bool(_TUNING_TERM.search(chain.source.text, max(0, chain.start - 120), branch.end))
        and len(settings) == branch.body.count(b";") + branch.body.count(b"#") > 0
        and all(constant.value > 0 for constants in settings for constant in constants.values())
    )


def is_tuning_check(analysis: TreeAnalysis, host_check: HostCheck, named_mask: int) -> bool:
    """Return whether `host_check`, which names `named_mask`, selects parameters for one chip.

    A predicate that is named after the chip counts, unless that chip also has its own device code.
    """
    if host_check.kind != "condition" or named_mask.bit_count() != 1:
        return False
    data = analysis.tree.files[host_check.path].data
    line_start = data.rfind(b"\n", 0, host_check.start) + 1
    if _INTEGER_CONSEQUENT.match(data, host_check.end) or _TUNING_TERM.search(
        data, max(0, line_start - 160), host_check.end + 160
    ):
        return True
    function = find_function_at(data, host_check.language, host_check.start)
    name = host_check.name or (function.name if function else "")
    return get_bit_target(named_mask).name in name.lower() and not any(
        coverage.selected_mask == named_mask
        for chain in analysis.divergent_chains
        for coverage in analysis.get_coverages(chain)
    )


def get_small_register_file_mask(listed_mask: int, text: bytes, offset: int) -> int:
    """Return the targets with fewer VGPRs than `listed_mask`, if its targets have equal counts.

    Within one family equal counts can be a coincidence, so `text` must then mention registers near
    `offset`.
    """
    vgpr_counts = {get_bit_target(bit).vgprs for bit in iter_bits(listed_mask)}
    is_one_family = len({get_family_mask(bit) for bit in iter_bits(listed_mask)}) == 1
    if len(vgpr_counts) != 1 or (
        is_one_family and not _REGISTERS.search(text, offset - 200, offset + 200)
    ):
        return 0
    return get_passes().select_targets(lambda target: target.vgprs < min(vgpr_counts))
