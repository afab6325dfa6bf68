"""Resolves a call in C, C++ or Python, by name, to the parameter that receives an argument."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.bracket_index import BracketIndex, get_bracket_index, iter_parameter_scopes
from gpucaps.source.model import SourceFile
from gpucaps.source.span import Span

MAX_DEFINITION_COUNT = 8  # a function with more is resolved only in the file that calls it

_LAMBDA_TEMPLATE = (
    rb"\b(%b)\s*=\s*\[[^][]*\]\s*(\()[^()]*\)\s*(?:mutable\s*|noexcept\s*|->[\w\s:]+)*\{"
)
_LAMBDA_HEAD_PATTERN = compile_lazily(_LAMBDA_TEMPLATE % rb"\w+" + rb"\Z")
_KEYWORD_ARGUMENT_PATTERN = compile_lazily(rb"(\w+)\s*=(?!=)")
_STANDARD_OWNER_PATTERN = compile_lazily(rb"(?<![\w.])(?:std::|os\.(?:path\.)?)\Z")
_MAX_LAMBDA_HEAD_BYTES = 300


class Argument(NamedTuple):
    """One argument of a call of `callee` in `file`."""

    file: SourceFile
    callee: bytes
    position: int
    keyword: bytes  # empty for a positional argument
    min_parameter_count: int  # of an overload that accepts the call
    is_qualified: bool  # the call names an object, a module or a namespace
    is_standard: bool  # the callee is in the standard library


class Parameter(NamedTuple):
    """The parameter `name` of a function whose body is the span `body` of `file`."""

    file: SourceFile
    name: bytes
    body: Span


class Lambda(NamedTuple):
    """A C++ lambda that is assigned to the variable `name`, which is visible in `scope`."""

    name: bytes
    scope: Span


def parse_argument(brackets: BracketIndex, open_offset: int, position: int) -> Argument:
    """Return the argument at `position` of the call whose bracket is at `open_offset`."""
    callee = brackets.find_callee(open_offset)
    arguments = brackets.get_item_spans(open_offset)
    start = arguments[position].start
    # A comma in template arguments separates no arguments.
    is_counted = brackets.file.source and b"<" not in brackets.text[open_offset : arguments[-1].end]
    keyword = not brackets.file.source and _KEYWORD_ARGUMENT_PATTERN.match(brackets.text, start)
    owner = brackets.get_text_before(open_offset).rpartition(callee)[0].rstrip()
    is_qualified = owner.endswith((b".", b"->", b"::"))
    return Argument(
        brackets.file,
        callee,
        position,
        keyword[1] if keyword else b"",
        len(arguments) if is_counted else 0,
        is_qualified,
        bool(_STANDARD_OWNER_PATTERN.search(owner)),
    )


def find_parameters(argument: Argument, files: Sequence[SourceFile]) -> list[Parameter] | None:
    """Return the parameters in `files` that may receive `argument`; None if there is no callee."""
    if argument.is_standard:
        return None
    local_parameters = list(_iter_parameters(argument.file, argument))
    if local_parameters and not argument.is_qualified:
        # The local definition hides those of other modules, but a header can overload it.
        files = [file for file in files if file.source and not file.is_translation_unit]
    other_parameters = (
        parameter
        for file in files
        if file is not argument.file
        for parameter in _iter_parameters(file, argument)
    )
    parameters = [*local_parameters, *islice(other_parameters, MAX_DEFINITION_COUNT + 1)]
    return local_parameters if len(parameters) > MAX_DEFINITION_COUNT else parameters or None


def _iter_parameters(file: SourceFile, argument: Argument) -> Iterator[Parameter]:
    position = 0 if argument.keyword else argument.position
    for name, body in iter_parameter_scopes(file, argument.callee, position):
        brackets = get_bracket_index(file)
        signature = brackets.text[brackets.find_opening_bracket(body.start) : body.start + 1]
        if argument.keyword:
            pattern = rb"[(,]\s*(%b)\s*[:=,)]|\*\*(\w+)" % argument.keyword
            if match := re.search(pattern, signature):
                yield Parameter(file, match[1] or match[2], body)
        elif b"..." in signature or signature.count(b",") + 1 >= argument.min_parameter_count:
            yield Parameter(file, name, body)
    if file is argument.file and file.source and not argument.is_qualified:
        yield from _iter_lambda_parameters(get_bracket_index(file), argument)


def _iter_lambda_parameters(brackets: BracketIndex, argument: Argument) -> Iterator[Parameter]:
    for match in re.finditer(_LAMBDA_TEMPLATE % argument.callee, brackets.text):
        body = Span(match.end(), brackets.close_offsets.get(match.end() - 1, match.end()))
        for span in brackets.get_item_spans(match.start(2))[argument.position :][:1]:
            declarator = brackets.text[slice(*span)].partition(b"=")[0]
            for name in re.findall(rb"\w+", declarator)[-1:]:
                yield Parameter(brackets.file, name, body)


def find_enclosing_lambda(brackets: BracketIndex, offset: int) -> Lambda | None:
    """Return the innermost named lambda whose body contains `offset`."""
    open_offset = brackets.find_opening_bracket(offset) if brackets.file.source else None
    while open_offset is not None:
        start = max(0, open_offset - _MAX_LAMBDA_HEAD_BYTES)
        head = _LAMBDA_HEAD_PATTERN.search(brackets.text, start, open_offset + 1)
        outer_offset = brackets.find_opening_bracket(open_offset)
        if head:
            end = (
                len(brackets.text) if outer_offset is None else brackets.close_offsets[outer_offset]
            )
            return Lambda(head[1], Span(brackets.close_offsets[open_offset], end))
        open_offset = outer_offset
    return None
