"""The lexer for C, C++, HIP, CUDA and OpenCL: comments, literals and line splices."""

import re
from collections.abc import Iterator

from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.search import find_first_of

LINE_SPLICE = rb"\\[ \t]*(?:\r\n?|\n)"

_ESCAPE = rb"(?:%b|\\(?:%b)*.)" % (LINE_SPLICE, LINE_SPLICE)
_LINE_COMMENT = rb"/[^\r\n\\]*(?:(?:%b|\\)[^\r\n\\]*)*" % LINE_SPLICE
_BLOCK_COMMENT = rb"\*[^*]*(?:\*(?!(?:%b)*/)[^*]*)*(?:\*(?:%b)*/)?" % (LINE_SPLICE, LINE_SPLICE)
_RAW_STRING = (
    rb'"(?<=R")(?:(?<=\bR")|(?<=\b[uUL]R")|(?<=\bu8R"))'
    rb'(?P<delimiter>[^()\\\s]{0,16})\((?:.*?\)(?P=delimiter)"|.*)'
)
_STRING = rb'"[^"\\\r\n]*(?:%b[^"\\\r\n]*)*"?' % _ESCAPE
# The length limit keeps two apostrophes in the text of an `#error` from forming a literal.
_CHARACTER = rb"'(?:[^'\\\r\n]|%b){1,12}'" % _ESCAPE
_COMMENT = rb"/(?:%b)*(?:%b|%b)" % (LINE_SPLICE, _LINE_COMMENT, _BLOCK_COMMENT)
_NON_CODE = compile_lazily(
    b"|".join((_COMMENT, _RAW_STRING, _STRING, _CHARACTER, LINE_SPLICE)), re.DOTALL
)
_FIRST_BYTES = b"/'\"\\"
_TRAILING_NUMBER = compile_lazily(rb"\b\d[\w.']*\Z")
_MAX_NUMBER_LENGTH = 100
_APOSTROPHE, _QUOTES = ord("'"), b"\"'"

# Matches one token of the output of `blank_non_code`.
TOKEN = compile_lazily(rb"""\d[\w']*|\w+|" *"|' +'|[=!<>]=|&&|\|\||::|->|<<|>>|\S""")


def blank_non_code(data: bytes, *, strings: bool = True) -> bytes:
    """Replace the comments and line splices of `data` with spaces.

    If `strings` is true, also replace the text between the outer quotes of each literal.
    """
    code = bytearray(data)
    for match in _iter_non_code(data):
        start, end = match.span()
        if data[start] not in _QUOTES:
            code[start:end] = b" " * (end - start)
        elif strings and end - start > 1:
            code[start + 1 : end] = b" " * (end - start - 2) + data[start : start + 1]
    return bytes(code).replace(b"\r\n", b" \n") if b"\r" in data else bytes(code)


def iter_non_code_spans(data: bytes) -> Iterator[tuple[int, int, int, bool]]:
    """Yield (start, end, delimiter length, is raw) for each comment, literal and line splice.

    The delimiter length is 0 for anything but a string literal.
    """
    for match in _iter_non_code(data):
        start, end = match.span()
        if (delimiter := match["delimiter"]) is not None:
            yield start, end, len(delimiter) + 2, True
        else:
            yield start, end, int(data.startswith(b'"', start)), False


def _iter_non_code(data: bytes) -> Iterator[re.Match[bytes]]:
    # A search for the first byte is several times as fast as `finditer` over the other code.
    offset = match_end = 0
    while (start := find_first_of(data, _FIRST_BYTES, offset)) >= 0:
        offset = start + 1
        if data[start] == _APOSTROPHE and _is_digit_separator(data, start, match_end):
            continue
        if match := _NON_CODE.match(data, start):
            offset = match_end = match.end()
            yield match


def _is_digit_separator(data: bytes, offset: int, min_offset: int) -> bool:
    """Return whether the apostrophe at `offset` is in a number that follows `min_offset`."""
    if not (data[offset - 1 : offset].isalnum() and data[offset + 1 : offset + 2].isalnum()):
        return False
    return bool(_TRAILING_NUMBER.search(data, max(min_offset, offset - _MAX_NUMBER_LENGTH), offset))
