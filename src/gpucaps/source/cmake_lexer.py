"""The lexer for CMake: comments, quoted arguments, bracket arguments and escape sequences."""

import re

from gpucaps.lazy_regex import compile_lazily

_NON_CODE = compile_lazily(
    rb"#\[(=*)\[.*?\]\1\]|#[^\r\n]*"
    rb'|\[(?<![^\s()"]\[)(=*)\[.*?\]\2\]|"[^"\\]*(?:\\.[^"\\]*)*"'
    rb'|\\[\\"#()]',
    re.DOTALL,
)

# Matches one token of the output of `blank_non_code`.
TOKEN = compile_lazily(rb'" *"|[()]|[^\s()"]+')


def blank_non_code(data: bytes) -> bytes:
    """Replace the comments of `data` with spaces, and its quoted and bracket arguments with `" "`.

    An escape sequence becomes `__`, so that it stays a part of its unquoted argument.
    """
    return _NON_CODE.sub(_blank_match, data)


def _blank_match(match: re.Match[bytes]) -> bytes:
    text = match[0]
    if text.startswith(b"#"):
        return b" " * len(text)
    return b"__" if text.startswith(b"\\") else b'"%b"' % (b" " * (len(text) - 2))
