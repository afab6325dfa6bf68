"""The lexer for Python: comments, string literals and line continuations.

The standard library's `tokenize` is five times slower, and raises on input that source trees
contain: templates, undeclared encodings and syntax of another Python version. The tests compare
this lexer with it.
"""

import re
from collections.abc import Iterator

from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.search import find_first_of

_STRINGS = b"|".join(
    rb"Q{3}(?:[^Q\\]+|\\.|Q(?!QQ))*(?:Q{3})?|Q(?:[^Q\\\r\n]+|\\\r\n|\\.)*Q?".replace(b"Q", quote)
    for quote in (b'"', b"'")
)
_NON_CODE = compile_lazily(rb"#[^\r\n]*|\\(?:\r\n?|\n)|" + _STRINGS, re.DOTALL)
_FIRST_BYTES = b"#'\"\\"
_RAW_PREFIX = compile_lazily(rb"\b[bft]?r[bft]?\Z", re.IGNORECASE)
_FORMAT_PREFIX = compile_lazily(rb"\br?[ft]r?\Z", re.IGNORECASE)
_QUOTES = b"\"'"

# The parts of an f-string, besides its literal text, which is identified by its quote.
_FIELD, _BRACKETS, _FORMAT_SPEC = b"{", b"(", b":"
_EXPRESSION_TOKEN = compile_lazily(rb"#[^\r\n]*|[][(){}:]|" + _STRINGS, re.DOTALL)
_FORMAT_SPEC_TOKEN = compile_lazily(rb"[{}]")
_TEXT_TOKEN = compile_lazily(rb"""\\\r\n|\\[^{]|\{\{?|["'\r\n]""")
_MAX_FSTRING_LOOKAHEAD = 4000  # bounds the time spent on an unclosed replacement field

# Matches one token of the output of `blank_non_code`.
TOKEN = compile_lazily(
    rb"[rRbBuUfFtT]{0,2}(?:\"{3} *(?:\"{3})?|'{3} *(?:'{3})?|\" *\"?|' *'?)"
    rb"|\w+|[=!<>]=|&&|\|\||::|->|<<|>>|\S"
)


def blank_non_code(data: bytes) -> bytes:
    """Replace the comments, line continuations and string contents of `data` with spaces."""
    code = bytearray(data)
    for start, end, quote_length, _ in iter_non_code_spans(data):
        if quote_length:
            is_closed = data.endswith(data[start : start + quote_length], start + quote_length, end)
            start, end = start + quote_length, end - quote_length * is_closed
        code[start:end] = b" " * (end - start)
    return bytes(code)


def iter_non_code_spans(data: bytes) -> Iterator[tuple[int, int, int, bool]]:
    """Yield (start, end, quote length, is raw) for each comment, string and line continuation.

    The quote length is 0 for anything but a string. An f-string or t-string is one span, which
    includes its replacement fields and excludes its prefix.
    """
    # A search for the first byte is several times as fast as a search for `_NON_CODE`.
    end = 0
    while (start := find_first_of(data, _FIRST_BYTES, end)) >= 0:
        if not (match := _NON_CODE.match(data, start)):
            end = start + 1
            continue
        end = match.end()
        if data[start] not in _QUOTES:
            yield start, end, 0, False
            continue
        is_raw = False
        if data[start - 1 : start].isalpha():
            is_raw = bool(_RAW_PREFIX.search(data, max(start - 2, 0), start))
            if b"{" in match[0] and has_format_prefix(data, start):
                end = _find_fstring_end(data, start, end + _MAX_FSTRING_LOOKAHEAD) or end
        yield start, end, len(_get_quote(data, start)), is_raw


def has_format_prefix(data: bytes, quote_offset: int) -> bool:
    """Return whether the quote at `quote_offset` opens an f-string or a t-string."""
    return bool(_FORMAT_PREFIX.search(data, max(quote_offset - 2, 0), quote_offset))


def _get_quote(data: bytes, offset: int) -> bytes:
    quote = data[offset : offset + 1]
    return quote * 3 if data.startswith(quote * 3, offset) else quote


def _find_fstring_end(data: bytes, start: int, max_offset: int) -> int | None:
    """Return the end of the f-string whose quote is at `start`, or None if it is malformed.

    A replacement field may contain strings with the same quote, comments and newlines (PEP 701).
    """
    open_parts = [_get_quote(data, start)]
    offset = start + len(open_parts[0])
    while open_parts:
        part = open_parts[-1]
        is_expression = part in (_FIELD, _BRACKETS)
        pattern = _FORMAT_SPEC_TOKEN if part == _FORMAT_SPEC else _TEXT_TOKEN
        match = (_EXPRESSION_TOKEN if is_expression else pattern).search(data, offset, max_offset)
        if not match:
            return None
        token, offset = match[0], match.end()
        if is_expression:
            if token in (b"(", b"[", b"{"):
                open_parts.append(_BRACKETS)
            elif token in (b")", b"]", b"}"):
                open_parts.pop()
            elif token == b":" and part == _FIELD:
                open_parts[-1] = _FORMAT_SPEC
            elif token[0] in _QUOTES and has_format_prefix(data, match.start()):
                open_parts.append(_get_quote(data, match.start()))
                offset = match.start() + len(open_parts[-1])
        elif token == b"{":
            open_parts.append(_FIELD)
        elif token == b"}":
            open_parts.pop()
        elif data.startswith(part, match.start()):
            open_parts.pop()
            offset = match.start() + len(part)
        elif token in (b"\r", b"\n") and len(part) == 1:
            return None
    return offset
