"""Finds the preprocessor directives of blanked C code, and the regions that `#if 0` disables."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache

from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.lexer import MAX_CACHED_FILE_COUNT
from gpucaps.source.search import PrefixPattern

IF_KEYWORDS = ("if", "ifdef", "ifndef")
ELSE_KEYWORDS = ("elif", "elifdef", "elifndef", "else")

_DIRECTIVE = compile_lazily(rb"[^\S\n]*(#)[ \t]*(\w*)[ \t]*([\w$]*)[^\n]*")
_FALSE_CONDITION = compile_lazily(rb"[\s(]*(?:0|false)[\s)]*|\s*(?:0|false)\s*&&[^|?]*")
_TRUE_CONDITION = compile_lazily(rb"[\s(]*(?:1|true)[\s)]*|\s*(?:1|true)\s*\|\|[^?]*")
_CONSTANT_CONDITION_START = PrefixPattern(b"#", rb"[ \t]*(?:el)?if[ \t(]+(?:[01]|false|true)\b")
_BLANK_EXCEPT_NEWLINES = bytes(byte if byte in b"\r\n" else ord(" ") for byte in range(256))


class Directive(NamedTuple):
    keyword: str  # "if", "define", ...
    name: str  # the identifier after the keyword: the macro of a `#define`, `#undef` or `#ifdef`
    start: int  # the offset of the `#`
    keyword_end: int
    name_end: int
    end: int  # the end of its last token


@lru_cache(maxsize=MAX_CACHED_FILE_COUNT)
def find_directives(code: bytes) -> list[Directive]:
    """Return the directives of `code` in source order."""
    directives = (find_line_directive(code, start) for start, _ in _iter_hash_spans(code))
    return list(filter(None, directives))


def find_line_directive(code: bytes, offset: int) -> Directive | None:
    """Return the directive on the logical line of `code` that contains `offset`."""
    if not (match := _DIRECTIVE.match(code, code.rfind(b"\n", 0, offset) + 1)):
        return None
    end = match.start() + len(match[0].rstrip())
    keyword, name = match[2].decode(), match[3].decode()
    return Directive(keyword, name, match.start(1), match.end(2), match.end(3), end)


def _iter_hash_spans(code: bytes) -> Iterator[tuple[int, int]]:
    """Yield the span from the first `#` of each line of `code` to the end of that line."""
    end = 0
    while (start := code.find(b"#", end)) >= 0:
        end = (code.find(b"\n", start) + 1 or len(code) + 1) - 1
        yield start, end


@lru_cache(maxsize=MAX_CACHED_FILE_COUNT)
def find_disabled_spans(code: bytes) -> Sequence[tuple[int, int]]:
    """Return the outermost spans of `code` that a constant condition excludes from every build.

    These are the branches of `#if 0` and `#elif 0`, and the branches that follow `#if 1`. A span
    includes the `#elif` or `#else` of its branch, but no `#if`, so the remaining chain is valid.
    """
    if not any(_CONSTANT_CONDITION_START.iter_matches(code)):
        return ()
    spans = []
    has_true_branch: list[bool] = []  # for each open chain
    disabled_start = disabled_depth = 0  # a depth of 0 means that the current branch is enabled
    for keyword, _, start, keyword_end, _, end in find_directives(code):
        if keyword in IF_KEYWORDS:
            has_true_branch.append(False)
        elif not has_true_branch or keyword not in (*ELSE_KEYWORDS, "endif"):
            continue
        elif disabled_depth == len(has_true_branch):
            spans.append((disabled_start, start))
            disabled_depth = 0
        if keyword == "endif":
            has_true_branch.pop()
        elif not disabled_depth:
            condition = code[keyword_end:end] if keyword in ("if", "elif") else b""
            if has_true_branch[-1] or _FALSE_CONDITION.fullmatch(condition):
                disabled_start = end if keyword == "if" else start
                disabled_depth = len(has_true_branch)
            elif _TRUE_CONDITION.fullmatch(condition):
                has_true_branch[-1] = True
    return spans


def is_disabled(code: bytes, offset: int) -> bool:
    """Return whether a constant condition such as `#if 0` disables `offset` of `code`."""
    spans = find_disabled_spans(code)
    count = bisect_right(spans, offset, key=lambda span: span[0])
    return count > 0 and offset < spans[count - 1][1]


def blank_disabled_code(code: bytes) -> bytes:
    if not (spans := find_disabled_spans(code)):
        return code
    blanked = bytearray(code)
    for start, end in spans:
        blanked[start:end] = code[start:end].translate(_BLANK_EXCEPT_NEWLINES)
    return bytes(blanked)


@lru_cache(maxsize=MAX_CACHED_FILE_COUNT)
def blank_directives(code: bytes) -> bytes:
    """Blank the directives of `code`, and the regions that they disable."""
    blanked = bytearray(code := blank_disabled_code(code))
    # Outside comments and literals, `#` occurs only in directives.
    for start, end in _iter_hash_spans(code):
        blanked[start:end] = b" " * (end - start)
    return bytes(blanked)
