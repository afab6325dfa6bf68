"""Porting of the conditions in host C and C++, Python and CMake."""

from collections.abc import Iterator, Sequence

from gpucaps.analysis.constants import iter_host_choices
from gpucaps.analysis.host import HostCheck, TargetComparison, TargetEncoding
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.port.chip_data import is_hardware_quantity, make_hardware_blocker
from gpucaps.rewrite.port.comparison_edits import extend_comparison
from gpucaps.rewrite.port.model import (
    PortBlocker,
    PortResult,
    Relatives,
    make_conflict_blocker,
    make_unsupported_blocker,
)
from gpucaps.source.bracket_index import get_bracket_index
from gpucaps.source.model import SourceFile
from gpucaps.source.snippets import strip_gpu_labels
from gpucaps.targets import get_all_targets

_IF_KEYWORD = compile_lazily(rb"(?i)if[\s(]*\Z")
_IF_BODY = {
    "c": compile_lazily(rb"[\s)]*(?:\{([^{}]*)\}|([^;{}]*;))"),
    "python": compile_lazily(rb"[ \t]*:(?:[ \t]*(\S.*)|\s*\n([ \t]+)(.*(?:\n\2.*)*))"),
    "cmake": compile_lazily(rb"(?is)\s*\)((?:(?!\bif\s*\().)*?)\b(?:else|elseif|endif)\s*\("),
}


def port_conditions(
    file: SourceFile,
    checks: Sequence[HostCheck],
    relatives: Relatives,
    encoding: TargetEncoding | None,
) -> Iterator[PortResult]:
    """Yield the edits that make each target in `relatives` evaluate `checks` as its relative does.

    `checks` are the conditions of `file`. Yield a blocker for each one that cannot be rewritten.
    """
    added_targets: dict[tuple[HostCheck, TargetComparison], dict[str, str]] = {}
    for target, relative in relatives.items():
        if get_all_targets()[target].is_generic and file.language != "cmake":
            continue  # no device reports a generic name at run time
        duplicates = _find_duplicate_checks(file, checks, target, relative)
        for check in checks:
            distinguishing = [
                comparison
                for comparison in check.comparisons
                if _is_distinguishing(comparison, target, relative)
            ]
            # The subject can have a `:xnack-` suffix or be a list, so a comparison with the
            # relative's name is never redundant.
            can_be_redundant = any(
                target in comparison.matched_targets or not comparison.literals
                for comparison in distinguishing
            )
            if any(
                _is_unmodeled_pattern(comparison, target, relative)
                for comparison in check.comparisons
            ):
                yield make_unsupported_blocker(file, check.start, relative)
            elif check in duplicates or (
                can_be_redundant and _is_equivalent(check, target, relative)
            ):
                continue
            elif any(_is_explicit_match(comparison, target) for comparison in distinguishing):
                yield make_conflict_blocker(file, check.start, target, relative)
            else:
                for comparison in distinguishing:
                    added_targets.setdefault((check, comparison), {})[target] = relative
    for (check, comparison), added in added_targets.items():
        target, relative = next(iter(added.items()))
        if quantity := _find_hardware_quantity(file, check):
            yield make_hardware_blocker(file, check.start, quantity, target, relative)
        else:
            edit = extend_comparison(file, check, comparison, added, encoding)
            yield edit or _make_blocker(file, comparison, target, relative)


def _find_hardware_quantity(file: SourceFile, check: HostCheck) -> str:
    """Return the name of the hardware quantity that `check` selects by name, or ""."""
    if check.language == "cmake" or not any(item.literals for item in check.comparisons):
        return ""
    names = (
        name
        for _, name, values in iter_host_choices([check], file.data)
        if any(value > 1 for value, _ in values)
    )
    return next(filter(is_hardware_quantity, names), "")


def _is_distinguishing(comparison: TargetComparison, target: str, relative: str) -> bool:
    """Return whether `comparison` matches exactly one of `target` and `relative`.

    A call of one of the tree's predicates does not count: its definition is ported instead.
    """
    return comparison.match_type != "predicate" and (target in comparison.matched_targets) != (
        relative in comparison.matched_targets
    )


def _is_explicit_match(comparison: TargetComparison, target: str) -> bool:
    """Return whether `comparison` handles `target` explicitly, rather than as part of a range."""
    if comparison.match_type == "number":  # only `==` and `!=` identify a single target
        other_count = sum(not candidate.is_generic for candidate in get_all_targets().values()) - 1
        return len(comparison.matched_targets) == (
            1 if target in comparison.matched_targets else other_count
        )
    return (
        comparison.match_type not in ("version", "order") and target in comparison.matched_targets
    )


def _is_unmodeled_pattern(comparison: TargetComparison, target: str, relative: str) -> bool:
    """Return whether a literal distinguishes `target` from `relative` without matching either.

    For example, `arch[:-1] == "gfx110"` equals no name, but separates gfx1100 from gfx1150.
    """
    return (
        comparison.match_type not in ("order",)
        and relative not in comparison.matched_targets
        and any(
            is_relative_only_prefix(literal.text, target, relative)
            or (relative in literal.text and target not in literal.text)
            for literal in comparison.literals
        )
    )


def is_relative_only_prefix(text: str, target: str, relative: str) -> bool:
    """Return whether `text`, less trailing wildcards, prefixes `relative` but not `target`."""
    prefix = text.rstrip("xX*?")
    return (
        len(prefix) > len("gfx") and relative.startswith(prefix) and not target.startswith(prefix)
    )


def _is_equivalent(check: HostCheck, target: str, relative: str) -> bool:
    """Return whether `check` is equal for `target` and `relative` once predicates are ported."""
    return check.evaluate_target(target, predicate_target=relative) == check.evaluate_target(
        relative
    )


def _find_duplicate_checks(
    file: SourceFile, checks: Sequence[HostCheck], target: str, relative: str
) -> set[HostCheck]:
    """Return the `if` checks for `target` and `relative` whose bodies differ at most in labels."""

    def find_branches(name: str, other: str) -> dict[HostCheck, object]:
        expected = [True, False, False]  # "" represents a target that no check names
        exclusive_checks = [
            check
            for check in checks
            if [check.evaluate_target(candidate) for candidate in (name, other, "")] == expected
        ]
        bodies = {
            check: _IF_BODY[check.language].match(file.data, check.end)
            for check in exclusive_checks
        }
        return {
            check: (
                _find_enclosing_block(file, check),
                strip_gpu_labels(b"".join(body.groups(b""))),
            )
            for check, body in bodies.items()
            if body and _IF_KEYWORD.search(file.data, max(0, check.start - 20), check.start)
        }

    target_branches = find_branches(target, relative)
    relative_branches = find_branches(relative, target) if target_branches else {}
    common_branches = set(target_branches.values()) & set(relative_branches.values())
    return {
        check
        for check, branch in (target_branches | relative_branches).items()
        if branch in common_branches
    }


def _find_enclosing_block(file: SourceFile, check: HostCheck) -> int | None:
    if check.language == "c":
        code = get_bracket_index(file)
        return code.find_opening_bracket(code.find_statement_span(check.start).start)
    return file.data.rfind(b"def ", 0, check.start)


def _make_blocker(
    file: SourceFile, comparison: TargetComparison, target: str, relative: str
) -> PortBlocker:
    if comparison.literals:
        return make_unsupported_blocker(file, comparison.start, relative)
    reason = f"distinguishes {target} from {relative} by a number that other GPUs share"
    return PortBlocker(file, comparison.start, reason)
