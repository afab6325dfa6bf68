"""Splits host code into statements, and statements into nested tokens."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from functools import cache, lru_cache
from itertools import accumulate, compress, count, repeat
from operator import add, not_, sub

from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.bracket_matcher import ALL_BRACKETS, PARENTHESES, find_brackets, match_brackets
from gpucaps.source.directives import (
    blank_directives,
    find_line_directive,
    is_disabled,
)
from gpucaps.source.language import Language
from gpucaps.source.lexer import MAX_CACHED_FILE_COUNT, blank_non_code, get_token_pattern

MAX_GROUP_DEPTH = 60  # deeper brackets stay flat, which bounds the recursion of the parsers
C_STATEMENT_END = compile_lazily(rb"[;{}]")

_BRACKET_TOKENS = {bracket: bracket.encode() for bracket in "()[]{}"}
_NEWLINE_OR_OPENING_BRACKET = compile_lazily(rb"[\n(\[{]")
_MACRO_PARAMETERS = compile_lazily(rb"\([^()\n]*\)")
_NON_WHITESPACE = compile_lazily(rb"\S")


class Token(NamedTuple):
    text: str  # for a bracketed group, its opening bracket
    start: int
    end: int
    items: "list[Token] | None" = None  # for a bracketed group, the tokens in it


class Statement(NamedTuple):
    tokens: list[Token]
    start: int  # the end of the previous statement, so leading comments are included
    end: int
    macro_name: str = ""  # set if the statement is the replacement text of a `#define`


def iter_statements(data: bytes, language: Language, offsets: Iterable[int]) -> Iterator[Statement]:
    """Yield each statement of `data` that contains one of the ascending `offsets`.

    In C, a brace also ends a statement, so that a lambda body or an initializer list is parsed
    separately, and code that `#if 0` disables has no statements.
    """
    if language in ("python", "cmake"):
        return _iter_logical_lines(data, language, offsets)
    return _iter_c_statements(data, offsets)


@lru_cache(maxsize=MAX_CACHED_FILE_COUNT)
def find_logical_line_starts(code: bytes, language: Language) -> Sequence[int]:
    """Return the start of each line of Python or CMake `code` that is outside all brackets."""
    # With balanced brackets, counting them by line is ten times as fast as matching them.
    opening, closing = (b"(", b")") if language == "cmake" else (b"([{", b")]}")
    changes = map(sub, _count_by_line(code, opening), _count_by_line(code, closing))
    depths = list(accumulate(changes))
    if depths[-1] == min(depths) == 0:
        line_ends = map(add, accumulate(map(len, code.split(b"\n"))), count(1))
        return [0, *compress(line_ends, map(not_, depths[:-1]))]
    pairs = match_brackets(
        find_brackets(code, PARENTHESES if language == "cmake" else ALL_BRACKETS)
    )
    line_starts, offset = [0], 0
    while match := _NEWLINE_OR_OPENING_BRACKET.search(code, offset):
        offset = pairs.get(match.start()) or match.end()
        if match[0] == b"\n":
            line_starts.append(offset)
    return line_starts


def _count_by_line(code: bytes, characters: bytes) -> Iterator[int]:
    """Return the number of `characters` in each line of `code`."""
    other_bytes = bytes(range(256)).translate(None, characters + b"\n")
    return map(len, code.translate(None, other_bytes).split(b"\n"))


def group_tokens(tokens: list[Token]) -> list[Token]:
    """Replace each pair of brackets in `tokens`, with its contents, by one token with `items`.

    An unclosed bracket extends to the last token, and an unmatched closing bracket stays a token.
    """
    pairs = match_brackets(
        (index, _BRACKET_TOKENS[token.text])
        for index, token in enumerate(tokens)
        if token.text in _BRACKET_TOKENS
    )

    def build_groups(index: int, end_index: int, depth: int) -> list[Token]:
        grouped = []
        while index < end_index:
            token = tokens[index]
            if index in pairs and depth < MAX_GROUP_DEPTH:
                close_index = pairs[index] or len(tokens)
                items = build_groups(index + 1, close_index, depth + 1)
                index = min(close_index, len(tokens) - 1)
                token = Token(token.text, token.start, tokens[index].end, items)
            grouped.append(token)
            index += 1
        return grouped

    return build_groups(0, len(tokens), 0) if pairs else tokens


def split_tokens(tokens: list[Token], separators: AbstractSet[str]) -> list[list[Token]]:
    """Split `tokens` at each token whose text is in `separators`."""
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.text in separators:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _tokenize_span(
    data: bytes, code: bytes, language: Language, start: int, end: int
) -> list[Token]:
    """Find the token boundaries in `code[start:end]`, and take each token's text from `data`."""
    end = start + len(code[start:end].rstrip())  # a search of trailing whitespace is quadratic
    matches = _compile_token_search(language).finditer(code, start, end)
    spans = map(re.Match.span, matches, repeat(1))
    return [Token(data[left:right].decode("latin-1"), left, right) for left, right in spans]


@cache
def _compile_token_search(language: Language) -> re.Pattern[bytes]:
    """Return a pattern that skips whitespace at once, instead of trying a token at each byte."""
    return re.compile(rb"\s*+(%b)" % get_token_pattern(language).pattern)


def _iter_logical_lines(
    data: bytes, language: Language, offsets: Iterable[int]
) -> Iterator[Statement]:
    """Yield the logical line of each of `offsets`, with the blank lines that precede it."""
    code = blank_non_code(data, language)
    boundaries = [*find_logical_line_starts(code, language), len(code)]
    line_count = len(boundaries) - 1

    def is_blank_line(index: int) -> bool:
        return not code[boundaries[index] : boundaries[index + 1]].strip()

    end = 0
    for offset in offsets:
        if offset < end:
            continue
        first_index = last_index = min(bisect_right(boundaries, offset), line_count) - 1
        while last_index + 1 < line_count and is_blank_line(last_index):
            last_index += 1
        while first_index and is_blank_line(first_index - 1):
            first_index -= 1
        start, end = boundaries[first_index], boundaries[last_index + 1]
        yield Statement(_tokenize_span(data, code, language, start, end), start, end)


def _iter_c_statements(data: bytes, offsets: Iterable[int]) -> Iterator[Statement]:
    code = blank_non_code(data, "c")
    statement_code = blank_directives(code)
    end = min_offset = 0  # `end` is that of the previous statement
    for offset in offsets:
        if offset < max(end, min_offset) or is_disabled(code, offset):
            continue
        if directive := find_line_directive(code, offset):
            if directive.keyword == "define" and directive.name:
                parameters = _MACRO_PARAMETERS.match(code, directive.name_end)
                body_start = parameters.end() if parameters else directive.name_end
                end = directive.end
                tokens = _tokenize_span(data, code, "c", body_start, end)
                yield Statement(tokens, directive.start, end, directive.name)
            min_offset = _find_next_code_offset(code, directive.end)
            continue
        start = end
        for terminator in b";{}":
            start = max(start, statement_code.rfind(terminator, start, offset) + 1)
        if _find_next_code_offset(statement_code, start) > offset:
            # The offset is in a comment between two statements.
            min_offset = _find_next_code_offset(code, offset)
            continue
        match = C_STATEMENT_END.search(statement_code, offset)
        tokens_end, end = match.span() if match else (len(code), len(code))
        yield Statement(_tokenize_span(data, statement_code, "c", start, tokens_end), start, end)


def _find_next_code_offset(code: bytes, offset: int) -> int:
    match = _NON_WHITESPACE.search(code, offset)
    return match.start() if match else len(code)
