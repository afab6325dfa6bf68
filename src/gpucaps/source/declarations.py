"""Finds declarations, assignments and calls in blanked C++ code by pattern, without parsing it."""

import re
from bisect import bisect_right

from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.bracket_matcher import (
    BRACES,
    PARENTHESES,
    find_brackets,
    iter_outermost_pairs,
    match_brackets,
)
from gpucaps.source.functions import Function, find_c_functions

_KEYWORDS = frozenset(
    b"auto bool char const constexpr define do double else false float for if inline int long "
    b"return short signed sizeof static struct template true typedef typename unsigned using void "
    b"volatile while __attribute__ __device__ __forceinline__ __global__ __host__".split()
)

IDENTIFIER = compile_lazily(rb"\b[A-Za-z_]\w*")
_DIRECTIVE = compile_lazily(rb"#[^\n]*")
_DECLARATOR = compile_lazily(
    rb"(?:\b(?!return\b|else\b)\w+[\s*&]|[>,}])[\s*&]*(\w+)\s*(?=[=;,(){\[]|__a)"
)
_ASSIGNMENT = compile_lazily(
    rb"\b(\w+)(?:\[[^\]]*\]|\.\w+|->\w+){0,8}\s*(?:[-+*/|&^]?=(?!=)|<<=|>>=|\+\+)"
)
_ASSIGNED_OR_RETURNED_VALUE = compile_lazily(rb"\b(\w+)\s*(?:=|(?<=return))([^;,{}=]{1,80})[;,}]")
_TYPE_DEFINITION = compile_lazily(rb"\b(?:typedef|using|struct|enum)\b[^;]{0,400};")
_MACRO_DEFINITION = compile_lazily(rb"#\s*(?:define|undef)\s+(\w+)")
_CALL = compile_lazily(rb"\b(\w+)\s*(?:<[^;(){}]{0,200}>\s*)?\(")


class FunctionIndex:
    """The functions of one source, by name and by offset."""

    def __init__(self, code: bytes) -> None:
        self._functions = find_c_functions(code)
        self.by_name: dict[bytes, list[Function]] = {}
        for function in self._functions:
            self.by_name.setdefault(function.name.encode(), []).append(function)

    def find_function_with_body_at(self, offset: int) -> Function | None:
        """Return the function whose body contains `offset`."""
        count = bisect_right(self._functions, offset, key=lambda function: function.body_start)
        function = self._functions[count - 1] if count else None
        return function if function and offset < function.end else None


def find_local_names(code: bytes, function: Function, offset: int) -> set[bytes]:
    """Return the parameters of `function`, and the names its top block declares before `offset`."""
    signature = _DIRECTIVE.sub(b"", code[function.start : function.body_start])
    parameters = _DECLARATOR.findall(b" ".join(signature.partition(b"(")[2].split()))
    return {*parameters, *find_declared_names(code[function.body_start : offset])}


def find_identifiers(code: bytes) -> set[bytes]:
    """Return the identifiers of `code`, without common keywords."""
    return set(IDENTIFIER.findall(code)) - _KEYWORDS


def count_occurrences(code: bytes, identifier: bytes) -> int:
    """Count the occurrences of `identifier` in `code`."""
    return IDENTIFIER.findall(code).count(identifier)


def count_unclosed_braces(code: bytes) -> int:
    """Count the braces that `code` opens, less those that it closes."""
    return code.count(b"{") - code.count(b"}")


def find_called_names(code: bytes) -> set[bytes]:
    """Return the functions and macros that `code` calls."""
    return set(_CALL.findall(code)) - _KEYWORDS


def find_declared_names(code: bytes) -> set[bytes]:
    """Return the names that `code` declares outside all braces and parentheses."""
    code = _DIRECTIVE.sub(b";", code)
    pairs = match_brackets(find_brackets(code, BRACES + PARENTHESES))
    chunks, start = [], 0
    for open_offset, close_offset in iter_outermost_pairs(pairs, len(code)):
        chunks.append(code[start : open_offset + 1])
        start = close_offset
    top_level = re.sub(rb"=[^;]*|template\s*<[^<>]*>", b";", b"".join(chunks) + code[start:])
    return find_identifiers(b" ".join(_DECLARATOR.findall(b" ".join(top_level.split()))))


def find_written_names(code: bytes) -> set[bytes]:
    """Return the names that `code` declares, defines as macros or assigns."""
    return find_declared_names(code) | find_defined_macros(code) | set(_ASSIGNMENT.findall(code))


def find_defined_macros(code: bytes) -> set[bytes]:
    """Return the macros that `code` defines or undefines."""
    return set(_MACRO_DEFINITION.findall(code))


def find_type_definitions(code: bytes) -> dict[bytes, list[bytes]]:
    """Map each top-level type of `code` to its definition, split at whitespace."""
    definitions = {
        name: text.split()
        for text in _TYPE_DEFINITION.findall(code)
        for name in find_declared_names(text)
    }
    return {name: definitions[name] for name in find_declared_names(code) & definitions.keys()}


def find_nonzero_constants(code: bytes) -> dict[bytes, bytes]:
    """Map each name that `code` sets to a nonzero number to that number.

    A returned number has the key `return`.
    """
    matches = _ASSIGNED_OR_RETURNED_VALUE.findall(code)
    values = ((name, b"".join(value.split())) for name, value in matches)
    return {
        name: value for name, value in values if value.strip(b"0") and not find_identifiers(value)
    }
