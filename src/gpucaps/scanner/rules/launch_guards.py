"""Decides whether the host keeps a target from launching a kernel."""

import re
from functools import partial

from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.host.names import split_identifier
from gpucaps.analysis.host_masks import get_equivalent_mask
from gpucaps.analysis.stubs import find_enclosing_kernel
from gpucaps.analysis.target_masks import get_generic_mask, union_masks
from gpucaps.analysis.tree_analysis import TreeAnalysis, is_production_path
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.functions import find_function_at
from gpucaps.source.lexer import blank_non_code
from gpucaps.source.model import Chain
from gpucaps.source.search import iter_identifier_offsets

_PREDICATE_WORD = compile_lazily(
    r"\b(?:is|has|can|use|should|check|valid|support|applicab|avail|enable|require)"
)
_LAUNCH_TEMPLATE = rb"\b%(name)b\s*(?:<[^;]*?>\s*)?<<<|\bhipLaunchKernelGGL[\s(]+%(name)b\b"
_TUNING_STATEMENT = (
    rb"(?:[\w.>-]+\s*[*/+-]?=\s*(?:[2-9]|[1-9]\d+)[uU]?"
    rb"|(?:std::)?(?:f?printf|f?puts|cout|cerr)\b[^;{}]*)\s*;\s*"
)
_TUNING_BODY = rb"[\s)]*(?:\{\s*(?:%(statement)b)+\}|%(statement)b)" % {
    b"statement": _TUNING_STATEMENT
}
# An `if` whose branches only assign sizes or print messages.
_TUNING_BRANCHES = compile_lazily(
    rb"%b(?:\s*else\b%b)?+(?!\s*else\b)" % (_TUNING_BODY, _TUNING_BODY)
)


def get_host_excluded_mask(
    analysis: TreeAnalysis, chain: Chain, target_mask: int, implemented_mask: int
) -> int:
    """Return the targets in `target_mask` for which the host never launches the kernel.

    Every file that launches the kernel around `chain` must distinguish them from
    `implemented_mask`.
    """
    kernel = find_enclosing_kernel(chain) if target_mask else ""
    launchers = list(analysis.iter_launcher_checks(kernel))
    admitted_mask = union_masks(
        get_equivalent_mask(
            checks,
            target_mask,
            implemented_mask & ~get_generic_mask(),
            partial(_can_guard_launch, analysis, kernel=kernel),
        )
        for checks in launchers
    )
    return target_mask & ~admitted_mask if launchers else 0


def get_guarded_mask(analysis: TreeAnalysis, target_mask: int, implemented_mask: int) -> int:
    """Return the targets in `target_mask` that a host check may keep from a stub.

    The check may be in any file, since a dispatcher rarely launches the kernel itself. It must
    match a target in `implemented_mask`, and do more than tune.
    """
    guarded_mask = 0
    for check, matched_mask in analysis.condition_masks if target_mask else ():
        separated_mask = target_mask & ~matched_mask & ~guarded_mask
        if (
            separated_mask
            and matched_mask & implemented_mask
            and not _is_tuning_check(analysis, check)
            and not _is_tuning_predicate(analysis, check)
        ):
            guarded_mask |= separated_mask
            if guarded_mask == target_mask:
                break
    return guarded_mask


def is_launched(analysis: TreeAnalysis, chain: Chain) -> bool:
    """Return whether production code launches the kernel around `chain` by name."""
    kernel = find_enclosing_kernel(chain).encode()
    pattern = re.compile(_LAUNCH_TEMPLATE % {b"name": re.escape(kernel)})
    return bool(kernel) and any(
        file.source and is_production_path(file.path) and pattern.search(file.source.code)
        for file in analysis.tree.find_files_containing(kernel)
    )


def _is_tuning_check(analysis: TreeAnalysis, check: HostCheck) -> bool:
    """Return whether `check` only selects a size above 1, or a message."""
    data = analysis.tree.files[check.path].data
    if check.language == "c" and _TUNING_BRANCHES.match(data, check.end):
        return True
    return any(
        choice.host_check is check and all(value > 1 for value, _ in choice.values)
        for choice in analysis.host_choices
        if len(choice.values) > 1
    )


def _is_tuning_predicate(analysis: TreeAnalysis, check: HostCheck) -> bool:
    """Return whether `check` is returned by a function that only tuning checks call."""
    data = analysis.tree.files[check.path].data
    if not re.compile(rb"\breturn[\s(]*\Z").search(data, max(0, check.start - 20), check.start):
        return False
    function = find_function_at(data, check.language, check.start)
    if not function or not function.name:
        return False
    name = function.name.encode()
    is_used = False
    for file in analysis.tree.iter_files_containing(name):
        for offset in iter_identifier_offsets(name, file.data, 0, len(file.data)):
            if file.path == check.path and function.start <= offset < function.end:
                continue
            is_used = any(
                other.path == file.path
                and other.start <= offset < other.end
                and _is_tuning_check(analysis, other)
                for other in analysis.production_checks
            )
            if not is_used:
                return False
    return is_used


def _can_guard_launch(analysis: TreeAnalysis, check: HostCheck, kernel: str) -> bool:
    """Return False if `check` only selects a launch parameter, or is in an unrelated function."""
    data = analysis.tree.files[check.path].data
    function = find_function_at(data, check.language, check.start)
    if not function:
        return True
    code = blank_non_code(data, check.language)
    if list(iter_identifier_offsets(kernel.encode(), code, function.start, function.end)):
        return not _is_tuning_check(analysis, check)
    is_called = len(list(iter_identifier_offsets(function.name.encode(), code, 0, len(code)))) > 1
    return is_called or bool(_PREDICATE_WORD.search(split_identifier(function.name)))
