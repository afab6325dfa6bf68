"""An expression that derives from the device's name or version, and its occurrences."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.port.device_values import (
    Values,
    parse_leading_integer,
)
from gpucaps.source.bracket_index import (
    BracketIndex,
    find_enclosing_function,
)
from gpucaps.source.model import SourceFile
from gpucaps.source.span import Span

_SCAN_FORMAT_PATTERN = compile_lazily(rb'"gfx%l?([dux])"')
_PLAIN_STORE_PATTERN = compile_lazily(rb"(?:(?<![-+*/%|&^<>=!])=|\breturn)\s*\Z")
_VERSION_UNPACKING_PATTERN = compile_lazily(rb"\(?\w+\s*,\s*\w+\)?\s*=")
_MEMBER_ACCESS_PATTERN = compile_lazily(rb"\s*(?:\.|->)\s*(\w+)")
_SLICE_ARGUMENT_PATTERN = compile_lazily(rb"\[\s*-?[1-9]|\[\s*:\s*-|\(\s*[1-9]")
_SLICING_METHOD_PATTERN = compile_lazily(rb"substr|at|back|removeprefix|lstrip|replace")


class TrackedValue(NamedTuple):
    """An expression in `file` whose value derives from the device's name or version."""

    file: SourceFile
    start: int
    end: int
    is_full_name: bool  # the complete target name, whose comparisons the host analysis finds
    values: Values | None = None  # for each target and relative in turn; None if unknown


def is_factor(brackets: BracketIndex, value: TrackedValue) -> bool:
    """Return whether `value` is a variable that is multiplied, so is not a tuple's name field."""
    is_variable = re.fullmatch(rb"\w+", brackets.text[value.start : value.end])
    follows_operator = re.search(rb"[\w)] \*\Z", brackets.get_text_before(value.start))
    return bool(is_variable and (follows_operator or brackets.text.startswith(b" * ", value.end)))


def scan_number(brackets: BracketIndex, arguments: TrackedValue) -> TrackedValue:
    """Return the value that a call of `sscanf` with `arguments` stores."""
    scan_format = _SCAN_FORMAT_PATTERN.search(brackets.file.data, arguments.start, arguments.end)
    numbers = None
    if scan_format and arguments.is_full_name and arguments.values:
        radix = 16 if scan_format[1] == b"x" else 10
        numbers = tuple(parse_leading_integer(str(name)[3:], radix) for name in arguments.values)
    return arguments._replace(is_full_name=False, values=numbers)


def get_stored_values(value: TrackedValue, prefix: bytes, statement: Span) -> Values | None:
    """Return what `statement` assigns or returns, if that is `value` alone, after `prefix`."""
    if not value.values or value.end != statement.end or not _PLAIN_STORE_PATTERN.search(prefix):
        return None
    if not value.file.source and _VERSION_UNPACKING_PATTERN.match(prefix):  # major, minor = ...
        return tuple(item[-1] if isinstance(item, tuple) else item for item in value.values)
    return value.values


def iter_variable_reads(
    brackets: BracketIndex, value: TrackedValue, identifier: bytes, scope: Span
) -> Iterator[TrackedValue]:
    """Yield the reads in `scope` of the variable `identifier`, which holds `value`."""
    update_pattern = rb"\b%b\s*(?:(?:[-+*/%%|&^]|<<|>>)=|\+\+|--|\.(?:erase|pop_back|resize)\b)"
    if value.values and re.compile(update_pattern % identifier).search(brackets.text, *scope):
        value = value._replace(values=None)
    return iter_occurrences(brackets, value, rb"(?<![\w.>])%b\b(?!\s*=(?!=))" % identifier, scope)


def extend_over_postfix(brackets: BracketIndex, value: TrackedValue) -> TrackedValue:
    """Return `value` extended over the calls, member accesses and subscripts that follow it."""
    end, is_full_name, member = value.end, value.is_full_name, b""
    while True:
        if match := _MEMBER_ACCESS_PATTERN.match(brackets.text, end):
            end, member = match.end(), match[1]
            is_full_name = is_full_name and member not in (b"back", b"removeprefix")
        elif end in brackets.close_offsets:
            can_slice = brackets.text[end] == ord("[") or _SLICING_METHOD_PATTERN.fullmatch(member)
            has_slice_argument = _SLICE_ARGUMENT_PATTERN.match(
                brackets.text, end
            ) or brackets.file.data.startswith(b"gfx", end + 2)
            is_full_name = is_full_name and not (can_slice and has_slice_argument)
            end = brackets.close_offsets[end] + 1
        else:
            is_full_name = is_full_name and not re.match(
                rb"\+\s*(?:\d|strlen|sizeof)", brackets.get_text_after(end)
            )
            values = (
                value.values if (end, is_full_name) == (value.end, value.is_full_name) else None
            )
            return TrackedValue(value.file, value.start, end, is_full_name, values)


def iter_occurrences(
    brackets: BracketIndex, template: TrackedValue, pattern: bytes, scope: Span
) -> Iterator[TrackedValue]:
    """Yield a value like `template` for each match of `pattern` in `scope`, f-strings included."""
    for match in re.compile(pattern).finditer(brackets.text, *scope):
        yield TrackedValue(brackets.file, *match.span(), template.is_full_name, template.values)
    for match in (
        ()
        if brackets.file.source
        else re.compile(pattern).finditer(brackets.replacement_fields, *scope)
    ):
        yield TrackedValue(
            brackets.file, *brackets.find_literal_span(match.start()), template.is_full_name
        )


def is_definition(value: TrackedValue) -> bool:
    function = find_enclosing_function(value.file, value.start)
    return bool(function and value.start < function.body_start)
