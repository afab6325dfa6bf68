"""Selects the lexer of a language, and finds string literals and the source embedded in them.

To blank text is to replace it with as many spaces, so an offset into blanked text is also an
offset into the file. Throughout this package, `data` is a file's bytes and `code` is blanked text.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source import c_lexer, cmake_lexer, python_lexer
from gpucaps.source.language import Language

BOM = b"\xef\xbb\xbf"
MAX_CACHED_FILE_COUNT = 1024

_BARE_CARRIAGE_RETURN = compile_lazily(rb"\r(?!\n)")
_ESCAPE = compile_lazily(rb"\\(?:\r\n|.)", re.DOTALL)
_UNESCAPED_TEXT = {b"\\n": b" \n", b'\\"': b' "', b"\\'": b" '", b"\\\\": b"\\ "}
_EMBEDDED_DIRECTIVE = compile_lazily(
    rb"#[ \t]*(?:if|ifn?def|elif|else|endif|define|undef)(?![a-z])"
)


class StringLiteral(NamedTuple):
    """The span of the text between the delimiters of a string literal."""

    start: int
    end: int
    has_escapes: bool  # a backslash starts an escape sequence; false for a raw string
    is_concatenated: bool  # only whitespace and comments separate it from the previous literal


@lru_cache(maxsize=MAX_CACHED_FILE_COUNT)
def blank_non_code(data: bytes, language: Language) -> bytes:
    """Blank the comments, line splices and string contents of `data`, and any byte order mark.

    Each remaining line feed ends a line of code. Any `language` but Python and CMake is lexed as C.
    """
    data = blank_bom(data)
    if language == "python":
        code = python_lexer.blank_non_code(data)
    elif language == "cmake":
        code = cmake_lexer.blank_non_code(data)
    else:
        code = c_lexer.blank_non_code(data)
    return _replace_bare_carriage_returns(code)


def blank_c_comments(data: bytes, *, strings: bool = False) -> bytes:
    """Blank the comments and line splices of C `data`; if `strings` is true, its strings too."""
    return _replace_bare_carriage_returns(c_lexer.blank_non_code(blank_bom(data), strings=strings))


def blank_bom(data: bytes) -> bytes:
    return b" " * len(BOM) + data[len(BOM) :] if data.startswith(BOM) else data


def get_token_pattern(language: Language) -> re.Pattern[bytes]:
    """Return the pattern that matches one token of `language` in blanked text."""
    if language == "python":
        return python_lexer.TOKEN
    return cmake_lexer.TOKEN if language == "cmake" else c_lexer.TOKEN


def iter_string_literals(data: bytes, language: Language) -> Iterator[StringLiteral]:
    """Yield the string literals of `data`, whose `language` is Python or a dialect of C."""
    lexer = python_lexer if language == "python" else c_lexer
    follows_literal, previous_end = False, 0
    for start, end, delimiter_length, is_raw in lexer.iter_non_code_spans(data):
        follows_literal = follows_literal and not data[previous_end:start].strip()
        previous_end = end
        if delimiter_length:
            text_start = start + delimiter_length
            text_end = max(end - delimiter_length, text_start)
            yield StringLiteral(text_start, text_end, not is_raw, follows_literal)
            follows_literal = True


def extract_embedded_source(
    data: bytes, language: Language
) -> tuple[bytes, list[list[StringLiteral]]]:
    """Return the C source in the strings of `data`, and the groups of literals that contain it.

    A group is a sequence of concatenated literals with a preprocessor directive in it. Its text is
    unescaped at its own offsets, and the rest of `data` is blanked.
    """
    groups: list[list[StringLiteral]] = []
    for literal in iter_string_literals(data, language):
        if literal.is_concatenated:
            groups[-1].append(literal)
        else:
            groups.append([literal])
    groups = [
        group for group in groups if _EMBEDDED_DIRECTIVE.search(data, group[0].start, group[-1].end)
    ]
    text = bytearray(b" " * len(data) if groups else b"")
    for group in groups:
        for start, end, has_escapes, _ in group:
            contents = data[start:end]
            text[start:end] = _ESCAPE.sub(_unescape_match, contents) if has_escapes else contents
        if group[-1].end < len(text):
            text[group[-1].end] = ord("\n")
    return bytes(text), groups


def _unescape_match(match: re.Match[bytes]) -> bytes:
    return _UNESCAPED_TEXT.get(match[0], b" " * len(match[0]))


def _replace_bare_carriage_returns(code: bytes) -> bytes:
    return _BARE_CARRIAGE_RETURN.sub(b"\n", code) if b"\r" in code else code
