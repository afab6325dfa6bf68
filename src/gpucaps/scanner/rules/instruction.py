"""Rule 3: a target compiles a builtin, instruction or operand that it lacks or reinterprets."""

from collections.abc import Iterator

from gpucaps.analysis.branch_coverage import BranchCoverage
from gpucaps.analysis.instructions import (
    InstructionUse,
    find_branch_uses,
    find_instruction_uses,
    get_supported_mask,
)
from gpucaps.analysis.messages import TARGETS, RelatedLocation
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.relatives import map_to_relatives
from gpucaps.analysis.stubs import find_build_error
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.lazy_regex import compile_lazily
from gpucaps.scanner.causes import find_divergence_causes, find_inclusion_causes
from gpucaps.scanner.raw_finding import RawFinding
from gpucaps.scanner.rules.family_predicates import iter_family_predicate_findings
from gpucaps.severity import Severity
from gpucaps.source.functions import find_function_at
from gpucaps.source.model import Branch, Source
from gpucaps.source.search import PrefixPattern, contains
from gpucaps.targets.instructions import find_reinterpretation

NAME = "wrong-instruction"
SUMMARY = "The target compiles a builtin, instruction or operand that it lacks or reinterprets."
SUGGESTION = f"exclude {TARGETS} from this code with an #if, and add a portable #else"

_TRANSLATION_UNIT_SUFFIXES = (".cu", ".hip", ".cpp", ".cc", ".cl")
_ASSEMBLY = PrefixPattern(
    b"asm", rb"[\s\w]*\([^:;]{0,200}?(?:\b|\\[nt])(?:v|s|ds|buffer|global|flat)_"
)
_COMPILED_ON_USE = compile_lazily(rb"\b(?:template|static|inline|__forceinline__)\b")
_CONSTEXPR_SWITCH = compile_lazily(rb"if\s+constexpr\s*\(\s*!?\s*(\w+)\s*(?:\)|&&)")
_TYPE_TEST = compile_lazily(rb"if\s+constexpr\s*\([^;{]{0,200}?(?:is_same|(?i:dtype))")
_STATEMENT_DELIMITER = compile_lazily(rb"([{};])((?:\s|#[^\n]*)*+else\b)?")
_SET_TO_FALSE = compile_lazily(rb"(?:bool|define)[ \t]+(\w+)[ \t=]+(?:false|0)\b")
_COMPILE_TIME_TEST = compile_lazily(
    rb"if\s+constexpr|__builtin_amdgcn_(?:processor_is|is_invocable)"
)


def iter_findings(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    files = dict.fromkeys(source.file for source in analysis.preprocessor.index.sources)
    built_tree = analysis.tree.c_subtree
    if not analysis.requested_mask:
        built_tree = built_tree.select_files(lambda f: f.path.endswith(_TRANSLATION_UNIT_SUFFIXES))
    for file in built_tree.find_files_containing(b"__builtin_amdgcn_", b"asm"):
        if contains(file.buffer, b"__builtin_amdgcn_") or any(_ASSEMBLY.iter_matches(file.data)):
            files[file] = None
    for source in (source for file in files for source in file.sources):
        reported_by_branch: dict[Branch | None, int] = {}
        for use in find_instruction_uses(source):
            branch = source.find_branch_at(use.offset)
            for unsupported_mask, template in _iter_incompatibilities(use):
                target_mask = (
                    unsupported_mask
                    & analysis.scope_mask
                    & analysis.get_branch_mask(branch)
                    & ~reported_by_branch.get(branch, 0)
                )
                if not target_mask or _is_guarded_in_function(analysis, source, use):
                    continue
                for finding in _build_findings(analysis, source, use, target_mask, template):
                    reported_by_branch[branch] = (
                        reported_by_branch.get(branch, 0) | finding.target_mask
                    )
                    yield finding._replace(
                        repeat_key=(source, finding.template),
                        is_compile_error=not target_mask & use.supported_mask,
                    )
    yield from iter_family_predicate_findings(analysis)


def _is_guarded_in_function(analysis: TreeAnalysis, source: Source, use: InstructionUse) -> bool:
    """Return whether a `target` attribute or a target-dependent `if constexpr` guards `use`."""
    if not (function := find_function_at(source.text, "c", use.offset)):
        return False
    if b'target("' in source.text[function.start : function.body_start]:
        return True
    flags = set(_CONSTEXPR_SWITCH.findall(source.code, function.body_start, use.offset))
    return bool(flags) and any(
        flags.intersection(_SET_TO_FALSE.findall(source.code, chain.start, chain.end))
        for chain in source.chains
        if chain.end < use.offset and analysis.preprocessor.index.has_target_condition(chain)
    )


def _iter_incompatibilities(use: InstructionUse) -> Iterator[tuple[int, str]]:
    """Yield (target mask, message template) for each way in which `use` fails on some targets."""
    yield (
        get_passes().target_mask & ~use.supported_mask,
        f"unsupported {use.kind} {use.name} is compiled for {TARGETS}",
    )
    if use.kind == "instruction" and (reinterpreted := find_reinterpretation(use.name)):
        template = (
            f"{use.name} assembles as the unsigned {reinterpreted.assembled_mnemonic} for {TARGETS}"
        )
        yield get_passes().get_mask(reinterpreted.targets), template


def _build_findings(
    analysis: TreeAnalysis, source: Source, use: InstructionUse, target_mask: int, template: str
) -> Iterator[RawFinding]:
    definite_mask = (
        target_mask & analysis.preprocessor.get_reachability(source, use.offset).definite
    )
    if any(use.name in branch.chain.names for branch in source.iter_enclosing_branches(use.offset)):
        target_mask = definite_mask  # `__has_builtin` guards it
    divergent = list(analysis.iter_enclosing_coverages(source, use.offset))
    if not divergent or not (inner_branch := divergent[0].branch):
        target_mask = definite_mask & _estimate_build_mask(analysis, source, use)
        yield RawFinding(
            "warning", source.file, use.offset, target_mask, f"{template}; no #if guards it"
        )
        return
    qualifier = _format_qualifier(source, use, bool(definite_mask))
    related = (RelatedLocation.from_branch(inner_branch, "this branch is selected"),)
    severity: Severity = "warning" if qualifier else "error"
    if qualifier and definite_mask and _is_selected_by_type(source, use):
        severity = "note"  # the host usually selects the data type by target
    finding = RawFinding(
        severity,
        source.file,
        use.offset,
        target_mask,
        template + qualifier,
        related,
        inner_branch.chain,
    )
    if explicit_branch := next(
        (coverage.branch for coverage in divergent if not coverage.is_default), None
    ):
        supported_mask = (
            analysis.get_branch_mask(explicit_branch) & ~target_mask & use.supported_mask
        )
        causes = find_inclusion_causes(analysis, explicit_branch, target_mask, supported_mask)
        yield finding._replace(causes=causes)
        return
    other_mask = analysis.get_branch_mask(inner_branch.chain.parent) & ~divergent[0].selected_mask
    relative_by_target = map_to_relatives(definite_mask, other_mask)
    causes = find_divergence_causes(analysis, inner_branch.chain, relative_by_target)
    yield finding._replace(
        target_mask=sum(relative_by_target), causes=causes, reference_mask=other_mask
    )
    intended_mask = analysis.reportable_mask & _get_alternative_mask(analysis, inner_branch)
    intended_mask |= (
        analysis.requested_mask
        and analysis.requested_mask & ~analysis.get_distinguished_mask(use.supported_mask)
    )
    yield finding._replace(
        severity="note" if severity == "note" else "warning",
        target_mask=definite_mask & ~sum(relative_by_target) & intended_mask,
    )


def _format_qualifier(source: Source, use: InstructionUse, is_definite: bool) -> str:
    if not is_definite:
        return " in some build configurations"
    function = find_function_at(source.text, "c", use.offset)
    has_compile_time_test = function and _COMPILE_TIME_TEST.search(
        source.code, function.body_start, use.offset
    )
    return ", unless a compile-time test excludes it" if has_compile_time_test else ""


def _is_selected_by_type(source: Source, use: InstructionUse) -> bool:
    """Return whether `use` is in an `if constexpr` on a template's data type, or in its `else`."""
    function = find_function_at(source.text, "c", use.offset)
    return function is not None and any(
        _is_one_statement(source.code, match.end(), use.offset)
        for match in _TYPE_TEST.finditer(source.code, function.body_start, use.offset)
    )


def _is_one_statement(code: bytes, start: int, end: int) -> bool:
    """Return whether the `if` statement at `start` in `code` continues to `end`."""
    depth = 0
    for match in _STATEMENT_DELIMITER.finditer(code, start, end):
        depth += (match[1] == b"{") - (match[1] == b"}")
        if depth < 0 or (depth == 0 and not match[2]):
            return False
    return True


def _get_alternative_mask(analysis: TreeAnalysis, branch: Branch) -> int:
    """Return the targets that support another branch in the chain of `branch`.

    The code is assumed not to be intended for any other target.
    """
    stubs = analysis.stubs_by_chain.get(branch.chain, ())
    mask = 0
    for coverage in analysis.get_coverages(branch.chain):
        if _is_alternative(coverage, branch) and coverage not in stubs:
            mask |= get_supported_mask(find_branch_uses(coverage.branch))
    return mask


def _is_alternative(coverage: BranchCoverage, branch: Branch) -> bool:
    return (
        bool(coverage.selected_mask)
        and coverage.branch is not branch
        and find_build_error(coverage.branch) is None
    )


def _estimate_build_mask(analysis: TreeAnalysis, source: Source, use: InstructionUse) -> int:
    """Return the targets for which the unguarded `use` in `source` is likely to be compiled."""
    is_main = source.file.path.endswith(_TRANSLATION_UNIT_SUFFIXES)
    if not (is_main or analysis.requested_mask) or _format_qualifier(source, use, True):
        return 0
    function = find_function_at(source.text, "c", use.offset)
    if (
        is_main
        and function
        and not _COMPILED_ON_USE.search(source.code, function.start, function.body_start)
    ):
        return analysis.requested_mask or analysis.build_list_mask or analysis.reportable_mask
    # The code is compiled only if used; assume no use where a host check excludes the target.
    return analysis.requested_mask and analysis.requested_mask & (
        use.supported_mask | ~analysis.get_distinguished_mask(use.supported_mask)
    )
