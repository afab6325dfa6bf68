"""Finds the names in a file's directives without lexing it, so comments can add false ones."""

import re

from gpucaps.fast_typing import Any, NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.c_lexer import LINE_SPLICE
from gpucaps.source.search import WORD_BYTES, Buffer, rfind

HEADER_NAME = compile_lazily(rb'[ \t]*[<"]([^>"\r\n]+)')
IDENTIFIER = compile_lazily(rb"[A-Za-z_]\w*")

_INCLUDE_DIRECTIVE = compile_lazily(rb"#[ \t]*include" + HEADER_NAME.pattern)
# The rest of a line, across splices and comments. In a string, a `\n` escape ends it.
_REST_OF_LINE = compile_lazily(
    rb"[^\r\n\\/]*(?:(?:%b|/\*[^#]*?\*/|/|\\(?!n))[^\r\n\\/]*)*" % LINE_SPLICE
)
_DEFINITION_OR_CONDITION = compile_lazily(
    # `(?!in)` quickly rejects `#include`, the most common directive.
    rb"#(?!in)[ \t]*(?:(?:/\*[^\n]{0,80}?\*/|\\\r?\n)[ \t]*)*"
    + rb"(?:(?:define|undef)[\s\\]+(\w+)|(?:el)?if(?:n?def)?)"
    + rb"(%b)" % _REST_OF_LINE.pattern
)
_NON_WORD_TO_SPACE = bytes(byte if byte in WORD_BYTES else ord(" ") for byte in range(256))


class MacroNames(NamedTuple):
    defined: frozenset[bytes] = frozenset()  # by `#define` or `#undef`
    referenced: frozenset[str] = frozenset()  # in conditions and replacement texts


_NO_NAMES = MacroNames()


def find_macro_names(buffer: Buffer) -> MacroNames:
    if not (matches := _search_directives(_DEFINITION_OR_CONDITION, buffer)):
        return _NO_NAMES
    macro_names, texts = zip(*matches, strict=True)
    # Removing duplicate words first is twice as fast as matching every occurrence.
    words = set(b" ".join(texts).translate(_NON_WORD_TO_SPACE).split())
    identifiers = map(bytes.decode, IDENTIFIER.findall(b" ".join(words)))
    return MacroNames(frozenset(filter(None, macro_names)), frozenset(identifiers))


def find_header_names(buffer: Buffer) -> list[bytes]:
    """Return the operand of each `#include` in `buffer`, without its delimiters."""
    return _search_directives(_INCLUDE_DIRECTIVE, buffer)


def _search_directives(pattern: re.Pattern[bytes], buffer: Buffer) -> list[Any]:
    # In many files, all directives are near the start.
    last_line = _REST_OF_LINE.match(buffer, rfind(buffer, b"#") + 1)
    return pattern.findall(buffer, 0, last_line.end() if last_line else len(buffer))
