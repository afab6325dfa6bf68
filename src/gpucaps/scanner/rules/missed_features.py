"""Part of rule 6: a target has every instruction of a fast branch, though no relative takes it."""

from collections.abc import Iterator

from gpucaps.analysis.branch_coverage import BranchCoverage
from gpucaps.analysis.instructions import InstructionUse, find_branch_uses, get_supported_mask
from gpucaps.analysis.messages import TARGETS, RelatedLocation
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.stubs import StubClassifier
from gpucaps.analysis.target_masks import (
    get_bit_target,
    get_generic_mask,
    get_successor_mask,
    iter_bits,
    union_masks,
)
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.lazy_regex import compile_lazily
from gpucaps.scanner.raw_finding import RawFinding
from gpucaps.scanner.rules.intent import is_workaround
from gpucaps.severity import Severity
from gpucaps.source.model import Branch
from gpucaps.targets.instructions import find_reinterpretation

_MAX_BRANCH_BYTES = 3000  # a longer branch depends on more than its instructions
_FAST_INSTRUCTION = compile_lazily(
    r"dpp|row_|quad_perm|permlane|atomic|fp8|bf8|mfma|wmma|smfmac|dot\d"
)
_WAVE_DEPENDENT_INSTRUCTION = compile_lazily(r"dpp|row_|permlane|mfma|wmma|smfmac")
_FINAL_RETURN = compile_lazily(rb"\breturn\b[^;]*;\s*\Z")
_FP8_INSTRUCTION = compile_lazily(r"fp8|bf8")
# The control is the second operand of `mov_dpp`, and the third of `update_dpp`.
_DPP_CONTROL = compile_lazily(
    rb"\w+?_(?:mov_dpp\s*\(|update_dpp\s*\([^,()]*,)[^,()]*,"
    rb"\s*(0[xX][0-9a-fA-F]{1,4}|[1-9]\d{0,3})[uU]?\s*,"
)
# LLVM's DppCtrl: quad_perm, row_shl, row_shr and row_ror, then row_mirror and row_half_mirror.
_ROW_CONTROLS = frozenset({*range(0x130), 0x140, 0x141})
_LANE_DEPENDENCE = compile_lazily(rb"(?i)wave|warp|lane|threadIdx|\b(?:31|32|63|64)\b")


def iter_missed_features(
    analysis: TreeAnalysis, severity: Severity, reported_findings: list[RawFinding]
) -> Iterator[RawFinding]:
    """Yield a finding for each such branch, except for the targets of `reported_findings` there."""
    classifier = StubClassifier(analysis.pack_settings.stubs)
    scope_mask = analysis.requested_mask or analysis.reportable_mask & ~get_generic_mask()
    for chain in analysis.preprocessor.chains:
        *coverages, default = analysis.get_coverages(chain)
        candidate_mask = default.selected_mask & scope_mask
        if not (candidate_mask and default.is_default and default.is_definite):
            continue
        for coverage in coverages:
            branch = coverage.branch
            if not branch or len(branch.body) > _MAX_BRANCH_BYTES:
                continue
            use = _find_fast_use(branch)
            target_mask = (
                candidate_mask & _get_capable_mask(analysis, branch, coverage) if use else 0
            )
            if use and target_mask and _is_missed(analysis, classifier, branch, default.branch):
                candidate_mask &= ~target_mask
                target_mask &= ~union_masks(
                    f.target_mask for f in reported_findings if f.chain is chain
                )
                offset = default.branch.directive.start if default.branch else chain.end - 1
                related = RelatedLocation(chain.source.file, offset, "the fallback starts here")
                template = f"{use.name} is available, but the fallback is selected for {TARGETS}"
                finding = RawFinding.from_branch(
                    branch, severity, target_mask, template, (related,)
                )
                yield finding._replace(
                    suggestion=f"add {TARGETS} to this condition, and compare results and speed",
                    repeat_key=(chain.source, chain.names),
                )


def _find_fast_use(branch: Branch | None) -> InstructionUse | None:
    return next(
        (use for use in find_branch_uses(branch) if _FAST_INSTRUCTION.search(use.name)), None
    )


def _is_missed(
    analysis: TreeAnalysis, classifier: StubClassifier, branch: Branch, fallback: Branch | None
) -> bool:
    """Return whether the alternative to `branch` is working, portable code, selected by omission.

    Without an `#else`, `fallback` is None, and `branch` must return before the code that follows.
    """
    chain = branch.chain
    if fallback:
        code = fallback.body
    elif _FINAL_RETURN.search(branch.body):
        code = chain.source.code[chain.end : chain.end + _MAX_BRANCH_BYTES].partition(b"}")[0]
    else:
        return False
    return not (
        classifier.classify_code(code) in ("stub", "no-op")
        or classifier.can_fail(code)
        or _find_fast_use(fallback)
        or (not fallback and b"#" in code)
        or is_workaround(chain.source.text, chain.start, chain.end)
        or analysis.is_excluded(chain.source.file, chain.start)
    )


def _get_capable_mask(analysis: TreeAnalysis, branch: Branch, coverage: BranchCoverage) -> int:
    """Return the targets on which the instructions of `branch` mean what they do for `coverage`."""
    listed_mask = coverage.selected_mask | get_successor_mask(_iter_tested_names(analysis, branch))
    uses = find_branch_uses(branch)
    mask = get_supported_mask(uses)
    listed_targets = [get_bit_target(bit) for bit in iter_bits(listed_mask & mask)]
    if not listed_targets:
        return 0
    for use in uses:
        if use.kind == "instruction" and (reinterpreted := find_reinterpretation(use.name)):
            mask &= ~get_passes().get_mask(reinterpreted.targets)
    select_targets = get_passes().select_targets
    dpp_uses = [use for use in uses if use.kind == "builtin" and use.name.endswith("_dpp")]
    row_uses = [use for use in dpp_uses if _has_row_control(branch, use)]
    if any(_FP8_INSTRUCTION.search(use.name) for use in uses):
        formats = {target.fp8_format for target in listed_targets}
        mask &= select_targets(lambda target: target.fp8_format in formats)
    wave_uses = [use for use in uses if _WAVE_DEPENDENT_INSTRUCTION.search(use.name)]
    if wave_uses and (wave_uses != row_uses or _LANE_DEPENDENCE.search(branch.body)):
        sizes = {target.wave_size for target in listed_targets}
        mask &= select_targets(lambda target: target.wave_size in sizes)
    if dpp_uses != row_uses:
        # The other controls exist only from a certain target on, or only up to gfx9.
        oldest_bit = listed_mask & -listed_mask
        has_legacy_controls = {target.major < 10 for target in listed_targets}
        mask &= -oldest_bit & select_targets(
            lambda target: (target.major < 10) in has_legacy_controls
        )
    return mask


def _iter_tested_names(analysis: TreeAnalysis, branch: Branch) -> Iterator[str]:
    """Yield the names, such as gfx940, that `branch` tests directly or through one alias."""
    for macro in branch.condition.get_identifiers() if branch.condition else ():
        yield macro.strip("_")
        for source in analysis.preprocessor.index.get_defining_sources(macro):
            for directive in source.definitions[macro]:
                if (guard := source.find_branch_at(directive.start)) and guard.condition:
                    yield from (name.strip("_") for name in guard.condition.get_identifiers())


def _has_row_control(branch: Branch, use: InstructionUse) -> bool:
    """Return whether the DPP builtin `use` has a literal control that every DPP target accepts."""
    match = _DPP_CONTROL.match(branch.chain.source.code, use.offset)
    return bool(match and int(match[1], 0) in _ROW_CONTROLS)
