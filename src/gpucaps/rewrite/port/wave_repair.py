"""Repairs a wave size that a target test selects wrongly, in device and host code.

A constant that no target test selects may be a logical group size, and is unchanged.
"""

import re
from collections.abc import Iterator, Sequence

from gpucaps.analysis.branch_coverage import get_nested_directives
from gpucaps.analysis.constants import find_constants
from gpucaps.analysis.host import HostCheck, TargetComparison, TargetEncoding
from gpucaps.analysis.host.names import split_identifier
from gpucaps.analysis.host_masks import get_true_false_masks
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.tree_analysis import REMOVED_WAVE_MACROS, TreeAnalysis, is_production_path
from gpucaps.analysis.wave_sizes import get_other_wave_size_mask, is_wave_size_name
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Edit
from gpucaps.rewrite.port.comparison_edits import extend_comparison
from gpucaps.rewrite.port.model import PortBlocker, PortResult, Relatives
from gpucaps.source.model import Branch, Chain, SourceFile
from gpucaps.targets import get_all_targets
from gpucaps.targets.feature_macros import format_any_defined

_WAVE_SIZES = 32, 64
_WAVE_WORD = compile_lazily(rb"(?i)wave|warp|lane|mask|ballot|sub_?group|wf_")
_WAVE_PREDICATE = compile_lazily(r"(?:is|has|uses?) (?:wave ?(?:front)?|warp) ?(?:size)? ?(32|64)")


class WaveSizeRepair:
    """The chains and host checks of `analysis` that select a wave size by target."""

    def __init__(self, analysis: TreeAnalysis, encoding: TargetEncoding | None) -> None:
        self._analysis, self._encoding = analysis, encoding
        self._sizes_by_chain = {
            chain: sizes
            for chain in analysis.divergent_chains
            if is_production_path(chain.source.file.path)
            and chain.names.isdisjoint(REMOVED_WAVE_MACROS)
            and (sizes := _find_branch_sizes(chain))
        }
        self._host_sizes = dict(_iter_host_sizes(analysis))

    def is_wave_size_test(self, file: SourceFile, offset: int) -> bool:
        """Return whether `offset` of `file` is in a test that selects nothing but the wave size."""
        return any(
            chain.source.file is file
            and chain.start <= offset < chain.end
            and len(set(sizes.values())) > 1
            and all(map(_has_only_wave_settings, sizes))
            for chain, sizes in self._sizes_by_chain.items()
        ) or any((check.path, check.start) == (file.path, offset) for check in self._host_sizes)

    def iter_results(self, targets: Sequence[str], relatives: Relatives) -> Iterator[PortResult]:
        """Yield the repairs for `targets`, given that they are also ported to `relatives`."""
        members = (member for target in targets for member in get_all_targets()[target].members)
        names = list(dict.fromkeys([*targets, *members]))
        for chain, sizes in self._sizes_by_chain.items():
            for branch, size in sizes.items():
                selected_mask = self._analysis.get_branch_mask(branch)
                selected_mask &= self._analysis.preprocessor.evaluate_branch(
                    branch
                ).selected.definite
                named = [name for name in names if get_all_targets()[name].macros[0] in chain.names]
                if wrong := self._select_wrong(names, relatives, named, selected_mask, size):
                    yield from _move_targets(branch, sizes, wrong)
        processors = [name for name in names if not get_all_targets()[name].is_generic]
        for check, size_masks in self._host_sizes.items():
            texts = " ".join(item.text for test in check.comparisons for item in test.literals)
            named = [name for name in processors if name in texts]
            for size, mask in size_masks:
                if wrong := self._select_wrong(processors, relatives, named, mask, size):
                    yield self._repair_host_check(check, size, wrong)

    def _select_wrong(
        self, names: list[str], relatives: Relatives, named: list[str], mask: int, size: int
    ) -> list[str]:
        """Return those of `names` that `mask` wrongly gives `size` after the port to `relatives`.

        A target in `named` has its own test, so it does not follow its relative.
        """
        bit_by_name = get_passes().bit_by_name
        selected = [
            name
            for name in names
            if mask & bit_by_name[name if name in named else relatives.get(name, name)]
        ]
        wrong_mask = get_other_wave_size_mask(self._analysis, size) if selected else 0
        return [name for name in selected if bit_by_name[name] & wrong_mask]

    def _repair_host_check(self, check: HostCheck, size: int, targets: list[str]) -> PortResult:
        """Invert the result of `check`, which selects `size`, for `targets`."""
        file = self._analysis.tree.files[check.path]
        for comparison in check.comparisons:
            examples = [_find_example(check, comparison, target) for target in targets]
            if all(examples) and comparison.match_type != "predicate":
                added = dict(zip(targets, examples, strict=True))
                if edit := extend_comparison(file, check, comparison, added, self._encoding):
                    return edit
        return _make_blocker(file, check.start, size, targets)


def _iter_host_sizes(analysis: TreeAnalysis) -> Iterator[tuple[HostCheck, list[tuple[int, int]]]]:
    """Yield each host check that selects a wave size, with its sizes and their target masks."""
    for check, name, values in analysis.host_choices:
        if is_wave_size_name(name) and all(size in _WAVE_SIZES for size, _ in values):
            yield check, values
    for checks in analysis.runtime_checks_by_file.values():
        for check in checks:
            if match := _WAVE_PREDICATE.fullmatch(split_identifier(check.name).strip()):
                sizes = _WAVE_SIZES if match[1] == "32" else _WAVE_SIZES[::-1]
                yield check, list(zip(sizes, get_true_false_masks(check), strict=True))


def _find_example(check: HostCheck, comparison: TargetComparison, target: str) -> str:
    """Return a target with the opposite result of `check` that differs only in `comparison`."""
    if comparison.literals and target in comparison.matched_targets:
        return ""  # a name cannot be removed from a prefix or a pattern
    examples = (
        name
        for name in get_all_targets()
        if check.evaluate_target(name) != check.evaluate_target(target)
        and all(
            ((name in other.matched_targets) != (target in other.matched_targets))
            == (other == comparison)
            for other in check.comparisons
        )
    )
    return next(examples, "")


def _find_branch_sizes(chain: Chain) -> dict[Branch, int]:
    return {
        branch: constant.value
        for branch in chain.branches
        for constant in find_constants(branch)
        if constant.value in _WAVE_SIZES and is_wave_size_name(constant.name)
    }


def _has_only_wave_settings(branch: Branch) -> bool:
    """Return whether each macro and statement of `branch` is the wave size or derives from it."""
    code = bytearray(branch.body)
    names = []
    for directive in get_nested_directives(branch):
        names.append(directive.name.encode())
        start, end = (offset - branch.directive.end for offset in (directive.start, directive.end))
        code[start:end] = b" " * (end - start)
    statements = [text.partition(b"=")[0] for text in bytes(code).split(b";") if text.strip()]
    return not branch.children and all(
        _WAVE_WORD.search(text) or re.fullmatch(rb"\s*return\s+\d+\w?\s*", text)
        for text in (*names, *statements)
    )


def _move_targets(
    selected: Branch, sizes: dict[Branch, int], targets: list[str]
) -> Iterator[PortResult]:
    """Move `targets` from the branch `selected` to the branch of `sizes` with the other size."""
    chain, size = selected.chain, sizes[selected]
    candidates = [branch for branch in sizes if sizes[branch] != size]
    if not candidates or not all(map(_has_only_wave_settings, (selected, candidates[0]))):
        yield _make_blocker(chain.source.file, selected.directive.start, size, targets)
        return
    destination = candidates[0]
    test = format_any_defined(get_all_targets()[target].macros[0] for target in targets)
    for branch in chain.branches[selected.index : destination.index]:
        yield from _wrap_condition(branch, "&&", f"!({test})", targets)
    yield from _wrap_condition(destination, "||", test, targets)


def _wrap_condition(branch: Branch, operator: str, term: str, targets: list[str]) -> Iterator[Edit]:
    """Append `operator` and `term` to the condition of `branch`.

    The edits are insertions, so that they do not overlap a port of the same condition.
    """
    file, directive, node = branch.chain.source.file, branch.directive, branch.condition
    if node is None:
        return
    if keyword := re.fullmatch(r"((?:el)?if)(n?)def", directive.keyword):
        keyword_start = directive.keyword_end - len(directive.keyword)
        yield Edit(file, keyword_start, directive.keyword_end, keyword[1].encode())
        opening, closing = "!defined(" if keyword[2] else "defined(", ")"
    elif node.op in ("defined", "()") or (operator == "||" and node.op in ("name", "||")):
        opening, closing = "", ""
    else:
        opening, closing = "(", ")"
    if opening:
        yield Edit(file, node.start, node.start, opening.encode())
    text = f"{closing} {operator} {term}".encode()
    yield Edit(file, node.end, node.end, text, gained=tuple(targets))


def _make_blocker(file: SourceFile, offset: int, size: int, targets: list[str]) -> PortBlocker:
    actual_size = sum(_WAVE_SIZES) - size
    reason = f"selects a wave size of {size}, but it is {actual_size} on {', '.join(targets)}"
    return PortBlocker(file, offset, reason)
