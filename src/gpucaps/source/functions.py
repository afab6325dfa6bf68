"""Finds the function definitions of a C or Python file."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache

from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.bracket_matcher import (
    BRACES,
    PARENTHESES,
    find_brackets,
    find_conditionals,
    iter_outermost_pairs,
    match_brackets,
)
from gpucaps.source.directives import blank_directives
from gpucaps.source.language import Language
from gpucaps.source.lexer import MAX_CACHED_FILE_COUNT, blank_non_code
from gpucaps.source.search import WORD_BYTES, find_first_of
from gpucaps.source.tokens import find_logical_line_starts

_SPECIFIER_PREFIXES = (b"__", b"decltype", b"noexcept", b"alignas", b"requires")
_SCOPE_KEYWORD = compile_lazily(rb"\b(?:namespace|struct|class|enum|union)\b")
_AFTER_INITIALIZER = compile_lazily(rb"\s*[,){]")
_PYTHON_LINE_START = compile_lazily(rb"([ \t\f]*)(?:(@)|(?:async\s+)?def\s+([\w\x80-\xff]+)|\S)")


class Function(NamedTuple):
    name: str
    start: int  # includes specifiers such as `__global__`, and Python decorators
    body_start: int  # the offset after the opening brace in C, and after the name in Python
    end: int
    decorators_end: int = 0
    nested_functions: "tuple[Function, ...]" = ()  # Python only


def find_function_at(data: bytes, language: Language, offset: int) -> Function | None:
    """Return the outermost function of `data` that contains `offset`."""
    return next(iter_enclosing_functions(data, language, offset), None)


def iter_enclosing_functions(data: bytes, language: Language, offset: int) -> Iterator[Function]:
    """Yield the functions of `data` that contain `offset`, outermost first. Lambdas are omitted."""
    functions: Sequence[Function] = ()
    if language == "python":
        functions = find_python_functions(blank_non_code(data, "python"))
    elif language in ("c", "opencl"):
        functions = find_c_functions(blank_non_code(data, "c"))
    while count := bisect_right(functions, offset, key=lambda function: function.start):
        function = functions[count - 1]
        if offset >= function.end:
            return
        yield function
        functions = function.nested_functions


@lru_cache(maxsize=MAX_CACHED_FILE_COUNT)
def find_c_functions(code: bytes) -> Sequence[Function]:
    """Return the functions of blanked C `code`, including those in classes and namespaces."""
    conditionals = find_conditionals(code)
    code = blank_directives(code)
    pairs = match_brackets(sorted(find_brackets(code, BRACES) + conditionals))
    functions = []
    start = offset = 0
    while (end := find_first_of(code, b";{}", offset)) >= 0:
        offset = end + 1
        if code.startswith(b"{", end) and (name := _parse_function_name(code[start:end])):
            body_start, close_offset = offset, pairs[end]
            offset = len(code) if close_offset is None else close_offset + 1
            if _AFTER_INITIALIZER.match(code, offset) and code.find(b";", body_start, offset) < 0:
                continue  # the braces are a default argument or a member initializer
            functions.append(Function(name, start, body_start, offset))
        start = offset
    return functions


@lru_cache(maxsize=MAX_CACHED_FILE_COUNT)
def find_python_functions(code: bytes) -> Sequence[Function]:
    """Return the functions and methods of blanked Python `code` that are in no other function."""
    # The functions found at each nesting level, and the indentation of each open function.
    levels: list[list[Function]] = [[]]
    indent_widths: list[int] = []

    def close_functions(indent_width: int, end: int) -> None:
        while indent_widths and indent_widths[-1] >= indent_width:
            indent_widths.pop()
            nested_functions = tuple(levels.pop())
            levels[-1][-1] = levels[-1][-1]._replace(end=end, nested_functions=nested_functions)

    decorators_start = None
    for line_start in find_logical_line_starts(code, "python"):
        if not (match := _PYTHON_LINE_START.match(code, line_start)):
            continue
        indent, at_sign, name = match.groups()
        indent_width = len(indent.expandtabs())
        close_functions(indent_width, line_start)
        start = line_start if decorators_start is None else decorators_start
        decorators_start = start if at_sign else None
        if name:
            name = name.decode(errors="replace")
            levels[-1].append(Function(name, start, match.end(), len(code), line_start))
            levels.append([])
            indent_widths.append(indent_width)
    close_functions(0, len(code))
    return levels[0]


def _parse_function_name(header: bytes) -> str:
    """Return the function that `header`, the code before a `{`, declares; "" if there is none."""
    if b"(" not in header or _SCOPE_KEYWORD.search(header, max(map(header.rfind, b"()"))):
        return ""
    # An uppercase name before the function's name is a macro that expands to attributes.
    if (name := _find_name_before(header, header.index(b"("))) and not name.isupper():
        return name  # the common case needs no bracket matching
    pairs = iter_outermost_pairs(match_brackets(find_brackets(header, PARENTHESES)), len(header))
    names = [name for offset, _ in pairs if (name := _find_name_before(header, offset))]
    return next((name for name in names if not name.isupper()), names[0] if names else "")


def _find_name_before(header: bytes, offset: int) -> str:
    """Return the identifier that precedes `offset` in `header`; "" for a specifier or none."""
    text = header[:offset].rstrip()
    name = text[len(text.rstrip(WORD_BYTES)) :]
    return "" if name.startswith(_SPECIFIER_PREFIXES) else name.decode()
