"""Evaluates host expressions over a device's name or version, once for each processor.

C and Python expressions are parsed with `ast`, and only the operations listed here are applied.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.bracket_index import BracketIndex, find_enclosing_function
from gpucaps.source.span import Span
from gpucaps.targets import parse_version

type Values = tuple[object, ...]  # one for each processor

_MAX_EXPRESSION_BYTES = 300
_MAX_SHIFT = 64
_CAPABILITY_WEIGHTS = (0, 1), (10, 1), (100, 1), (100, 10)  # of the major and minor versions
_NAMED_BOUND_PATTERN = compile_lazily(rb"(?:[=!<>]=|\s[<>])\s*(?:0x|k[A-Z]|[A-Z][A-Z\d_]{2,}\b)")
_COMPARISON_PATTERN = compile_lazily(rb"[=!<>]=|\s[<>]\s")
_VALUE_NAME = "gpucaps_value"
_OWNER_PATTERN = compile_lazily(rb"(?<!\w)(?:\w+(?:\[[^][]*\]|\([^()]*\))*(?:\.|->|::))+\Z")
_OPERAND_SEPARATOR_PATTERN = compile_lazily(
    rb"[(\[{]|&&|\|\||[?,]|(?<!:):(?!:)|(?<![=!<>])=(?!=)|!(?!=)"
    rb"|\b(?:and|or|not(?!\s+in\b)|if|elif|else|while|return|assert|constexpr)\b"
)
_MAJOR_GUARD_PATTERN = compile_lazily(
    rb"(?:[(|]|&&|\s=|\b(?:if|elif|and|or|return))\s*([\w.>[\]-]+)\s*==\s*(\d+)"
    rb"\s*(?:&&|and)\s*!?\Z"
)
_UPDATE_TEMPLATE = (
    rb"\b%(name)b\s*(?:[-+*/]?=(?!=)|\+\+|--|\.(?:erase|insert))|(?:\+\+|--)%(name)b\b"
)
_C_TRANSLATIONS = (
    (compile_lazily(r"->|::"), "."),
    (compile_lazily(r"\bstatic_cast<\s*(?:int|unsigned|long|u?int(?:32|64)_t)\s*>"), ""),
    (compile_lazily(r"\b(0[xX][\da-fA-F]+|\d+)[uUlL]+\b"), r"\1"),
    (compile_lazily(r"'(\w)'"), lambda match: str(ord(match[1]))),
    (compile_lazily(r"/"), "//"),
)
_OPERATORS: Mapping[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda number, count: number << min(count, _MAX_SHIFT),
    ast.RShift: operator.rshift,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def parse_leading_integer(text: str, radix: int = 10) -> int:
    """Parse the digits at the start of `text`, as `strtol` does."""
    digits = re.match(r"[\da-f]*" if radix == 16 else r"\d*", text)
    return int(digits[0], radix or 10) if digits and digits[0] else 0


def _parse_with_end_pointer(text: str, _end: object = None, radix: int = 10) -> int:
    return parse_leading_integer(text, radix)


def _find_separator(text: str, separator: str) -> int:
    """Return the offset of `separator` in `text`. A search for digits is a check, not parsing."""
    if any(character.isdigit() for character in separator):
        raise ValueError("separator contains a digit")
    return text.find(separator)


def _get_substring(text: str, start: int, length: int = -1) -> str:
    """Return `text.substr(start, length)`. A failed search selects a suffix such as `xnack-`."""
    return text[start:][: length if length >= 0 else None] if start >= 0 else ""


_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **dict.fromkeys(("atoi", "atol"), parse_leading_integer),
    **dict.fromkeys(("stoi", "stol", "stoul", "strtol", "strtoul"), _parse_with_end_pointer),
    **dict.fromkeys(("string", "string_view"), str.__str__),
    "int": int,
    "tuple": tuple,
}
_STRING_METHODS: Mapping[str, Callable[..., Any]] = {
    **dict.fromkeys(("c_str", "data"), str),
    **{
        name: getattr(str, name)
        for name in ("split", "partition", "removeprefix", "lstrip", "strip", "lower", "replace")
    },
    "substr": _get_substring,
    "find": _find_separator,
    "at": lambda text, index: ord(text[index]),
    "back": lambda text: ord(text[-1]),
}


def iter_enclosing_values(
    brackets: BracketIndex,
    span: Span,
    values: Values,
    processors: Sequence[str],
    constants: Mapping[str, int],
) -> Iterator[tuple[Span, Values]]:
    """Yield each expression around `span` that can be evaluated, innermost first, with its values.

    `span` is a variable, member or function that has `values` for `processors`.
    """
    text, statement = brackets.text, brackets.find_statement_span(span.start)
    owner = _OWNER_PATTERN.search(text, max(statement.start, span.start - 100), span.start)
    end = brackets.close_offsets[span.end] + 1 if text.startswith(b"(", span.end) else span.end
    span = Span(owner.start() if owner else span.start, end)
    yield span, values
    if _is_guarded_by_other_major(text, span, processors):
        yield span, (False,) * len(processors)
        return
    for operand in _iter_enclosing_operands(brackets, span, statement):
        if operand.end - operand.start > _MAX_EXPRESSION_BYTES:
            return
        parts = _inline_searches(brackets, operand, span)
        source_text = _VALUE_NAME.encode().join(parts).decode("latin-1")
        is_c = bool(brackets.file.source)
        for pattern, replacement in _C_TRANSLATIONS if is_c else ():
            source_text = pattern.sub(replacement, source_text)
        if "\\" in source_text:
            return  # the parser warns about an unknown escape sequence
        try:
            node = ast.parse(f"({source_text})", mode="eval").body
            results = tuple(
                _Evaluator(value, processor, constants, is_c=is_c).evaluate_node(node)
                for value, processor in zip(values, processors, strict=True)
            )
        except (SyntaxError, ValueError, TypeError, LookupError, ArithmeticError):
            continue
        yield operand, results


def _is_guarded_by_other_major(text: bytes, span: Span, processors: Sequence[str]) -> bool:
    """Return whether `span`, a minor version, follows `major == N &&` with another GPU's N."""
    value = text[slice(*span)]
    major = value.removesuffix(b"minor") + b"major" if value.endswith(b"minor") else value + b"[0]"
    guard = _MAJOR_GUARD_PATTERN.search(text, max(0, span.start - 200), span.start)
    if not guard or guard[1] != major:
        return False
    return all(parse_version(name)[0] != int(guard[2]) for name in processors)


def _inline_searches(brackets: BracketIndex, operand: Span, span: Span) -> list[bytes]:
    """Return the parts of `operand` around `span`, a string, and around each search in it.

    After `pos = name.find("gfx")`, the search replaces `pos`, unless either variable changes.
    """
    data, variable = brackets.file.data, re.escape(brackets.text[slice(*span)])
    before, after = data[operand.start : span.start], data[span.end : operand.end]
    if not after.startswith(b".substr("):
        return [before, after]
    if function := find_enclosing_function(brackets.file, span.start):
        pattern = re.compile(rb"\b(\w+)\s*=\s*(%b\.find\([^()]*\))\s*;" % variable)
        for search in pattern.finditer(brackets.text, function.body_start, span.start):
            update = re.compile(_UPDATE_TEMPLATE % {b"name": b"(?:%b|%b)" % (search[1], variable)})
            if not update.search(brackets.text, search.end(), span.start):
                call = data[slice(*search.span(2))]
                after = call.join(re.split(rb"(?<![\w.>])%b\b" % search[1], after))
    return [before, *re.split(rb"(?<![\w.>])%b(?=\.find\()" % variable, after)]


def has_separating_bound(brackets: BracketIndex, span: Span, processors: Sequence[str]) -> bool:
    """Return whether `span` is compared with a bound that may separate a pair of `processors`."""
    statement = brackets.find_statement_span(span.start)
    operands = (
        brackets.text[slice(*operand)]
        for operand in _iter_enclosing_operands(brackets, span, statement)
    )
    code = next(filter(_COMPARISON_PATTERN.search, operands), brackets.text[slice(*statement)])
    if _NAMED_BOUND_PATTERN.search(code):
        return True
    bounds = [int(digits) for digits in re.findall(rb"\b\d{3,4}\b", code)]
    bounds += (int(a) * 10 + int(b) for a, b in re.findall(rb"\b(\d\d)\s*[,.]\s*(\d)\b", code))
    if b"minor" in code.lower():
        bounds += map(int, re.findall(rb"\b\d\b", code))
    versions = [parse_version(name) for name in processors]
    for major_weight, minor_weight in _CAPABILITY_WEIGHTS:
        numbers = [major * major_weight + minor * minor_weight for major, minor, _ in versions]
        for low, high in map(sorted, zip(numbers[::2], numbers[1::2], strict=True)):
            if low != high and any(low <= bound <= high for bound in bounds):
                return True
    return False


def _iter_enclosing_operands(brackets: BracketIndex, span: Span, statement: Span) -> Iterator[Span]:
    """Yield the logical operand that contains `span` at each bracket depth of `statement`."""
    offset: int | None = span.start
    while offset is not None and offset >= statement.start:
        open_offset = brackets.find_opening_bracket(offset)
        start, end = statement
        if open_offset is not None and open_offset >= statement.start:
            start, end = open_offset + 1, brackets.close_offsets[open_offset]
        position = start
        while separator := _OPERAND_SEPARATOR_PATTERN.search(brackets.text, position, end):
            position = brackets.close_offsets.get(separator.start(), separator.end() - 1) + 1
            if separator.start() in brackets.close_offsets:
                continue
            if separator.start() > offset:
                end = separator.start()
            else:
                start = position
        operand = brackets.text[start:end]
        yield Span(end - len(operand.lstrip()), start + len(operand.rstrip()))
        offset = open_offset


class _Evaluator:
    """Evaluates an expression for `processor`, on which the tracked expression is `value`."""

    def __init__(
        self, value: object, processor: str, constants: Mapping[str, int], *, is_c: bool
    ) -> None:
        self._is_c, self._constants = is_c, constants
        major, minor, _ = parse_version(processor)
        self._version = {"major": major, "minor": minor}
        self._variables = {_VALUE_NAME: value, "NULL": None, "nullptr": None}

    def evaluate_node(self, node: ast.expr | None) -> Any:
        """Return the value of `node`. Raises ValueError or LookupError if it is unknown."""
        evaluate = self.evaluate_node
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self._variables:
                return self._variables[name]
            case ast.Name(name) | ast.Attribute(_, name):
                return self._version[name] if name in self._version else self._constants[name]
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                return tuple(map(evaluate, items))
            case ast.UnaryOp(ast.USub(), operand):
                return -evaluate(operand)
            case ast.Slice(lower, upper, None):
                return slice(evaluate(lower), evaluate(upper))
            case ast.Subscript(container, index):
                item = evaluate(container)[evaluate(index)]
                return ord(item) if self._is_c else item
            case ast.BinOp(left, op, right):
                return self._apply_arithmetic(op, evaluate(left), evaluate(right))
            case ast.Compare(left, [op], [right]) if not (
                self._is_c and re.search(r" [&|] ", ast.unparse(node))  # C's precedence differs
            ):
                return _OPERATORS[type(op)](evaluate(left), evaluate(right))
        return self._evaluate_call(node)

    def _evaluate_call(self, node: ast.expr) -> object:
        evaluate = self.evaluate_node
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("std"), name), arguments, []):
                return _FUNCTIONS[name](*map(evaluate, arguments))
            case ast.Call(ast.Attribute(owner, name), arguments, []):
                result = _STRING_METHODS[name](evaluate(owner), *map(evaluate, arguments))
                return tuple(result) if isinstance(result, list) else result
        raise ValueError(f"unsupported expression: {type(node).__name__}")

    def _apply_arithmetic(self, op: ast.operator, left: object, right: object) -> object:
        if isinstance(left, int) and isinstance(right, int):
            return _OPERATORS[type(op)](left, right)
        if isinstance(op, ast.Add) and isinstance(left, str) and isinstance(right, int):
            return left[right:]  # pointer arithmetic
        raise ValueError("the operands are not integers")
