"""Infers the semantics of a tree's comparison helpers, such as `check_arch(device, "gfx1030")`."""

import keyword
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpucaps.analysis.host import HostCheck, HostFile, MatchType, TargetLiteral, find_host_checks
from gpucaps.analysis.packs import get_host_language
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.bracket_index import get_bracket_index, iter_parameter_scopes
from gpucaps.source.model import SourceFile
from gpucaps.source.tree import Tree
from gpucaps.targets import get_all_targets

_TRUTHY_RETURN_PATTERN = compile_lazily(rb"(?m)\breturn\b(?!\s*(?:[fF]alse|0)\s*(?:;|$))")
# \0 is a placeholder: for the check in the first pattern, for the target name in the second.
_RETURNS_CHECK_PATTERN = compile_lazily(
    rb"(?m)\breturn\s*\0\s*(?:;|$)|\bif[\s(]*\0[\s):{]*return\s+([tT]rue|1)\b"
)
_RETURNS_ORDERING_PATTERN = compile_lazily(rb"\breturn\b[^;\n]*(?:\0\)*\s*[<>]|\s[<>]=?[\w\s(]*\0)")


class _Helper(NamedTuple):
    """A function or macro that is called with a target literal."""

    callee: bytes
    argument_index: int  # of the target name
    language: str


class _HelperSemantics(NamedTuple):
    """How one definition of a helper compares names. `match` is None if that is unknown."""

    match: MatchType | None = None
    is_misleading: bool = False  # it negates or orders, so it is true for other targets


def add_inferred_helpers(analysis: TreeAnalysis) -> TreeAnalysis:
    """Return `analysis` with the inferred helpers added to its settings, if there are any.

    Calls of those helpers then count as checks. A helper declared in a rule pack takes precedence.
    """
    unclassified = [check for check in analysis.host_checks if check.kind != "condition"]
    inferred: dict[str, MatchType] = {}
    for helper, calls in _group_calls(analysis.tree, unclassified).items():
        match_kinds = {
            semantics.match
            for semantics in _iter_semantics(analysis.tree, helper, calls[0][1].text)
        }
        if len(match_kinds) == 1 and (match := match_kinds.pop()):
            inferred[helper.callee.decode()] = match
    if not inferred:
        return analysis
    extended = analysis.copy_with_all_files()
    extended.pack_settings = analysis.pack_settings._replace(
        helpers={**inferred, **analysis.pack_settings.helpers}
    )
    return extended


def iter_misleading_calls(analysis: TreeAnalysis) -> Iterator[tuple[SourceFile, TargetLiteral]]:
    """Yield the calls that `analysis` treats as name checks, but whose callee negates or orders."""
    conditions = [check for check in analysis.host_checks if check.kind == "condition"]
    for helper, calls in _group_calls(analysis.tree, conditions).items():
        is_declared = helper.callee.decode() in analysis.pack_settings.helpers
        all_semantics = _iter_semantics(analysis.tree, helper, calls[0][1].text)
        if not is_declared and any(semantics.is_misleading for semantics in all_semantics):
            yield from calls


def _group_calls(
    tree: Tree, checks: Sequence[HostCheck]
) -> dict[_Helper, list[tuple[SourceFile, TargetLiteral]]]:
    """Group the target literals in `checks` by the helper to which they are an argument."""
    calls: dict[_Helper, list[tuple[SourceFile, TargetLiteral]]] = {}
    for check in checks:
        for name in (name for comparison in check.comparisons for name in comparison.literals):
            if check.language == "cmake" or name.text not in get_all_targets():
                continue
            brackets = get_bracket_index(tree.files[check.path])
            open_offset, literal = (
                brackets.find_opening_bracket(name.start),
                brackets.find_literal_span(name.start),
            )
            if (
                open_offset is not None
                and literal in brackets.get_item_spans(open_offset)
                and brackets.text[open_offset] == ord("(")
                and not keyword.iskeyword(callee := brackets.find_callee(open_offset).decode())
                and callee
            ):
                argument_index = brackets.get_item_spans(open_offset).index(literal)
                helper = _Helper(
                    brackets.find_callee(open_offset), argument_index, brackets.file.language
                )
                calls.setdefault(helper, []).append((brackets.file, name))
    return calls


def _iter_semantics(tree: Tree, helper: _Helper, target: str) -> Iterator[_HelperSemantics]:
    """Yield the semantics of each definition of `helper` in `tree`, called with `target`."""
    prefix = b"def " if helper.language == "python" else b""
    for file in tree.find_files_containing(prefix + helper.callee):
        if file.language == helper.language and not file.is_in_generated_block(
            file.data.find(helper.callee)
        ):
            for parameter, body in _iter_definitions(file, helper):
                parameter_pattern = re.compile(rb"(?<![\w.>])%b\b(?:\.c_str\(\))?" % parameter)
                text = parameter_pattern.sub(b'"%b"' % target.encode(), body)
                semantics = _infer_semantics(SourceFile("", file.language, text), target)
                is_ordering = not semantics.match and _RETURNS_ORDERING_PATTERN.search(
                    parameter_pattern.sub(b"\0", body)
                )
                yield _HelperSemantics(is_misleading=True) if is_ordering else semantics


def _infer_semantics(body: SourceFile, target: str) -> _HelperSemantics:
    """Classify `body`, in which the literal `target` replaces the parameter.

    The result has a `match` only if one known comparison decides the only truthy return.
    """
    code = get_bracket_index(body).text
    checks = find_host_checks([HostFile("", get_host_language(body), body.data)], {})
    conditions = [
        check for check in checks if check.kind == "condition" and check.comparisons[0].literals
    ]
    if len(conditions) != 1 or len(_TRUTHY_RETURN_PATTERN.findall(code)) != 1:
        return _HelperSemantics()
    (check,) = conditions
    if not _RETURNS_CHECK_PATTERN.search(code[: check.start] + b"\0" + code[check.end :]):
        return _HelperSemantics()
    is_name_check = (
        check.evaluate_target(target) is not False and check.evaluate_target("") is False
    )
    return _HelperSemantics(
        check.comparisons[0].match_type if is_name_check else None,
        check.evaluate_target(target) is False,
    )


def _iter_definitions(file: SourceFile, helper: _Helper) -> Iterator[tuple[bytes, bytes]]:
    """Yield the parameter name and body of each function or macro `helper` in `file`."""
    for parameter, body in iter_parameter_scopes(file, helper.callee, helper.argument_index):
        yield parameter, file.data[body.start + 1 : body.end]
    define_pattern = re.compile(rb"define\s+%b\(([\w\s,]*)\)(.*)" % helper.callee)
    if not define_pattern.search(file.data):  # avoids lexing a file that only calls `helper`
        return
    for macro in define_pattern.finditer(get_bracket_index(file).text):
        for parameter in macro[1].split(b",")[helper.argument_index :][:1]:
            yield parameter.strip(), b"return %b;" % file.data[slice(*macro.span(2))]
