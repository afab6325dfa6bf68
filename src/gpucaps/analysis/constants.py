"""Extract the integer constants that a branch sets, or that a host check selects."""

import re
from collections.abc import Iterator
from functools import lru_cache

from gpucaps.analysis.branch_coverage import BranchCoverage, get_nested_directives
from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.host_masks import get_matched_mask, get_true_false_masks, is_vendor_check
from gpucaps.analysis.if_bodies import find_if_body
from gpucaps.analysis.target_masks import union_masks
from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.functions import find_function_at
from gpucaps.source.lexer import blank_non_code
from gpucaps.source.model import Branch

_MAX_SETTER_BYTES = 300  # the integers of a longer branch are incidental to a computation
_MAX_CACHED_BRANCH_COUNT = 4096
_LOOKBEHIND_BYTES, _LOOKAHEAD_BYTES = 80, 200

_INTEGER = rb"\(?\s*(-?\s*(?:0[xX][0-9a-fA-F]{1,16}|[1-9]\d{0,18}|0))[uUlL]*\s*\)?"
_MACRO_VALUE = compile_lazily(rb"[ \t]+" + _INTEGER)
_ASSIGNMENT_OR_RETURN = compile_lazily(rb"\b(?:(\w++)\s*+=|return\b)\s*" + _INTEGER + rb"\s*;")
_BRACED_INITIALIZER = compile_lazily(
    rb"(?:\b(?:u?int\w*|unsigned|size_t)\s+(?=\w+\s*\{)|\benum\b[\s\w:]*\{\s*(?=\w+\s*=))"
    rb"(\w+)\s*[{=]\s*%b[\s,]*\}" % _INTEGER
)
_ASSIGNMENT = compile_lazily(rb"\b(\w++)\s*([-+*/|&]|<<|>>)?=(?!=)(?=([^;]{0,200}))")
_INTEGER_CHOICE = compile_lazily(rb"(?:[^?]*\?\s*N\s*:\s*)?N".replace(b"N", _INTEGER))
_TERNARY_VALUES = compile_lazily(rb"[\s)]*\?\s*N\s*:\s*(?:N\s*[;,)}])?".replace(b"N", _INTEGER))
_IF_TRUE_VALUE = compile_lazily(rb"[\s):]*(\{)?\s*(?:return|(\w+)\s*=)\s*%b\s*[;\n]" % _INTEGER)
_ELSE_RETURN = compile_lazily(rb"\s*(?:else[\s:{]*)?return\s*%b\s*[;\n]" % _INTEGER)
_ELSE_ASSIGNMENT = compile_lazily(rb"\s*else[\s:{]*(\w+)\s*=\s*%b\s*[;\n]" % _INTEGER)
_INITIALIZED_NAME = compile_lazily(rb"(\w+)(?:\s*=|\{)[\s(]*\Z")
_DEFAULT_VALUE = compile_lazily(
    rb"\s*%b[ \t]*[;\r\n](?:(?!\b(?:if|else|return)\b)[^{}])*\bif[\s(]*" % _INTEGER
)
_PYTHON_TRUE_VALUE = compile_lazily(rb"(?:(\w+)\s*=|return)\s*(\d{1,9})\s+if\s+\Z")
_PYTHON_FALSE_VALUE = compile_lazily(rb"\s+else\s+(\d{1,9})\s*$", re.MULTILINE)
_CHAINED_CONDITION = compile_lazily(rb"(?:\?|\s:|else\s+if|elif)[\s(]*\Z")


class Constant(NamedTuple):
    """An integer that a branch defines, assigns or returns."""

    name: str  # of the macro, the variable, or the function that returns the value
    value: int
    offset: int
    is_macro: bool


class HostChoice(NamedTuple):
    """Host code equivalent to `name = condition ? true_value : false_value`."""

    host_check: HostCheck
    name: str
    values: list[tuple[int, int]]  # (value, mask of the targets that get it); true value first


@lru_cache(maxsize=_MAX_CACHED_BRANCH_COUNT)
def find_constants(branch: Branch | None) -> tuple[Constant, ...]:
    """Return the constants that `branch` sets, excluding those of its nested chains."""
    return tuple(_iter_constants(branch)) if branch else ()


def _iter_constants(branch: Branch) -> Iterator[Constant]:
    source, start, end = branch.chain.source, branch.directive.end, branch.end
    for directive in get_nested_directives(branch):
        if directive.keyword == "define":
            match = _MACRO_VALUE.fullmatch(source.code, directive.name_end, directive.end)
            if match and source.find_branch_at(directive.start) is branch:
                yield Constant(directive.name, _parse_integer(match[1]), directive.start, True)
    if end - start >= _MAX_SETTER_BYTES:
        return
    for match in _ASSIGNMENT_OR_RETURN.finditer(source.code, start, end):
        if source.find_branch_at(match.start()) is branch:
            function = None if match[1] else find_function_at(source.text, "c", match.start())
            name = function.name if function else (match[1] or b"").decode()
            yield Constant(name, _parse_integer(match[2]), match.start(), False)
    if source.code.find(b"{", start, end) >= 0:
        for match in _BRACED_INITIALIZER.finditer(source.code, start, end):
            if source.find_branch_at(match.start()) is branch:
                yield Constant(match[1].decode(), _parse_integer(match[2]), match.start(1), False)


def iter_assigned_names(code: bytes) -> Iterator[str]:
    """Yield each variable that `code` assigns, once."""
    yield from dict.fromkeys(match[1].decode() for match in _ASSIGNMENT.finditer(code))


def find_assigned_values(code: bytes, name: str) -> frozenset[int]:
    """Return the integers that `code` assigns to `name`; empty if it assigns anything else too."""
    values: set[int] = set()
    for match in _ASSIGNMENT.finditer(code):
        if match[1] == name.encode():
            integers = None if match[2] else _INTEGER_CHOICE.fullmatch(match[3].strip())
            if not integers:
                return frozenset()
            values.update(map(_parse_integer, filter(None, integers.groups())))
    return frozenset(values)


def group_constants_by_name(
    coverages: list[BranchCoverage],
) -> dict[str, dict[BranchCoverage, Constant]]:
    """Group the constants of `coverages` by name, skipping branches that no target selects."""
    constants_by_name: dict[str, dict[BranchCoverage, Constant]] = {}
    for coverage in coverages:
        for constant in find_constants(coverage.branch if coverage.selected_mask else None):
            constants_by_name.setdefault(constant.name, {})[coverage] = constant
    return constants_by_name


def iter_host_choices(host_checks: list[HostCheck], data: bytes) -> Iterator[HostChoice]:
    """Yield the constants that `host_checks` select in the file whose contents are `data`.

    A target that an earlier check of the same function matches is assumed not to reach later ones,
    except those in the body of that check, which only its targets reach.
    """
    matched_masks: dict[object, int] = {}
    scopes_with_choice: set[object] = set()
    parsed_choices = [_parse_choice(check, data) for check in host_checks]
    if not any(parsed_choices):
        return
    code = blank_non_code(data, host_checks[0].language)
    guards: list[tuple[int, int, int]] = []  # start and end of an `if` body, and its excluded mask
    for check, parsed_choice in zip(host_checks, parsed_choices, strict=True):
        function = find_function_at(data, check.language, check.start)
        guards = [guard for guard in guards if guard[0] <= check.start < guard[1]]
        excluded_mask = union_masks(mask for _, _, mask in guards)
        scope = guards[-1] if guards else function or check.start
        if function and not is_vendor_check(check):
            body = find_if_body(code, check, function.end)
            guards.append((*body, get_true_false_masks(check)[1] | matched_masks.get(scope, 0)))
        context_start = max(0, check.start - _LOOKBEHIND_BYTES)
        is_chained = _CHAINED_CONDITION.search(data, context_start, check.start)
        if is_vendor_check(check) and (is_chained or not parsed_choice):
            scopes_with_choice.add(scope)  # every target reaches the checks that it encloses
            continue
        if parsed_choice and (scope in scopes_with_choice or not is_chained):
            scopes_with_choice.add(scope)
            name = parsed_choice[0] or (function.name if function else "")
            excluded_mask |= matched_masks.get(scope, 0)
            masks = [mask & ~excluded_mask for mask in get_true_false_masks(check)]
            pairs = zip(parsed_choice[1:], masks, strict=True)
            yield HostChoice(
                check, name, [(_parse_integer(text), mask) for text, mask in pairs if text]
            )
        matched_masks[scope] = matched_masks.get(scope, 0) | get_matched_mask(check)


def _parse_choice(check: HostCheck, data: bytes) -> tuple[str, bytes, bytes | None] | None:
    """Return the assigned name, the true value and the false value around `check` in `data`."""
    prefix = data[max(0, check.start - _LOOKBEHIND_BYTES) : check.start]
    suffix = data[check.end : check.end + _LOOKAHEAD_BYTES]
    false_match = _PYTHON_FALSE_VALUE.match(suffix)
    if false_match and (true_match := _PYTHON_TRUE_VALUE.search(prefix)):
        return (true_match[1] or b"").decode(), true_match[2], false_match[1]
    if match := _TERNARY_VALUES.match(suffix):
        assignment = _INITIALIZED_NAME.search(prefix)
        return assignment[1].decode() if assignment else check.name, match[1], match[2]
    if not (match := _IF_TRUE_VALUE.match(suffix + b"\n")):
        return None
    brace, variable, true_value = match.groups()
    # The false value is outside the guarded block, and is returned or assigned likewise.
    rest = (suffix + b"\n")[match.end() :]
    if brace:
        rest = rest.partition(b"}")[2] if b"{" not in rest.partition(b"}")[0] else b""
    if not variable:
        false_match = _ELSE_RETURN.match(rest)
        return check.name, true_value, false_match[1] if false_match else None
    if (false_match := _ELSE_ASSIGNMENT.match(rest)) and false_match[1] == variable:
        return variable.decode(), true_value, false_match[2]
    has_else = re.match(rb"\s*el(?:se|if)\b", rest)
    default_value = None if has_else else _find_default_value(check, data, variable)
    return variable.decode(), true_value, default_value


def _find_default_value(check: HostCheck, data: bytes, name: bytes) -> bytes | None:
    """Return the integer that `name` has before `check`, if only `check` assigns it another."""
    function = find_function_at(data, check.language, check.start)
    if not function:
        return None
    code = blank_non_code(data, check.language)
    assignments = [
        match
        for match in _ASSIGNMENT.finditer(code, function.body_start, function.end)
        if match[1] == name
    ]
    if len(assignments) != 2 or assignments[0][2] or assignments[0].end() > check.start:
        return None
    # Any other condition between the two could keep a target from reaching `check`.
    default = _DEFAULT_VALUE.fullmatch(code, assignments[0].end(), check.start)
    return default[1] if default else None


def _parse_integer(text: bytes) -> int:
    return int(b"".join(text.split()), 0)
