"""Finds the host checks of a tree: the conditions and lists in host code that name targets."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from gpucaps.analysis.host.expressions import ParserContext, StatementParser
from gpucaps.analysis.host.model import HostCheck, MatchType, evaluate_check
from gpucaps.analysis.host.numeric_checks import (
    NumericContext,
    TargetEncoding,
    build_numeric_context,
)
from gpucaps.analysis.passes import get_passes
from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.language import Language
from gpucaps.source.lexer import MAX_CACHED_FILE_COUNT, blank_bom, blank_non_code
from gpucaps.source.search import Buffer, PrefixPattern, contains, count
from gpucaps.source.tokens import Token, group_tokens, iter_statements, split_tokens

_BASE_PATTERNS = (
    PrefixPattern(b"gfx", rb"(?<![\w:]gfx)[0-9(\[\\]"),
    PrefixPattern(b"major", rb"(?<=[.>]major) *[<>=!]"),
    PrefixPattern(b"minor", rb"(?<=[.>]minor) *[<>=!]"),
)
_MAX_PREDICATE_DEPTH = 4  # of predicates that call other predicates
_LOOKBEHIND_BYTES = 300  # the search range for the name of a function or a list
_C_FUNCTION_START = compile_lazily(
    rb"\b(\w+)\s*\([^(){};]*\)[\w\s]*\{(?:(?:(?!\breturn\b)[^{};])*;){0,4}\Z"
)
_C_LIST_START = compile_lazily(rb"\b(\w+)\s*(?:\[\w*\]\s*)?(?:=\s*)?[({]*\{\Z")
_PYTHON_FUNCTION_START = compile_lazily(
    rb'def (\w+)\([^()]*\)[^:\n]*:\s*(?:""" *"""\s*)?(?:\w+ = [^\n]*\n\s*){0,4}\Z'
)
_RETURN_TRUE_ELSE_FALSE = compile_lazily(
    rb"[\s:{]*return\s+(?:[tT]rue|1)\b[\s;}]*(?:else[\s:{]*)?return\s+(?:[fF]alse|0)\b"
)
_CONTROL_KEYWORDS = (b"if", b"for", b"while", b"switch", b"constexpr", b"catch")


class HostFile(NamedTuple):
    path: str
    language: Language
    data: Buffer


class _ParsedStatement(NamedTuple):
    checks: list[HostCheck]
    predicate_name: str  # the function or macro whose whole result is one of `checks`


class _ContextKey(NamedTuple):
    """A hashable form of `ParserContext`."""

    helpers: frozenset[tuple[str, MatchType]]
    encoding: TargetEncoding | None
    constants: frozenset[tuple[str, int]]
    properties: frozenset[str]
    predicates: frozenset[tuple[str, frozenset[str]]]


def find_host_checks(
    files: Iterable[HostFile],
    helpers: Mapping[str, MatchType],
    numbers: NumericContext | None = None,
) -> tuple[HostCheck, ...]:
    """Return the host checks of `files`, sorted by path and offset, except those under `#if 0`.

    `helpers` are the tree's string comparison functions, and `numbers` has its numbering of
    targets. A call of a predicate that `files` define, such as `is_navi()`, is also a check.
    """
    files = list(files)
    numbers = numbers or build_numeric_context((f.data for f in files if f.language == "c"), None)
    predicates: dict[str, frozenset[str]] = {}
    parsed_statements: dict[tuple[str, int], _ParsedStatement] = {}
    patterns = [*_BASE_PATTERNS, *_compile_name_patterns(numbers.target_constant_names)]
    for name in map(str.encode, numbers.encoding.variables if numbers.encoding else ()):
        patterns.append(PrefixPattern(name, rb"(?<!\w%b) *(?:[<>]|[=!]=)" % re.escape(name)))
    for _ in range(_MAX_PREDICATE_DEPTH):
        for file in files:
            offsets = [
                match.start() for pattern in patterns for match in pattern.iter_matches(file.data)
            ]
            if offsets:
                offsets.sort()
                copy = file._replace(data=bytes(file.data))  # hashable, unlike a view
                key = _build_context_key(file.data, ParserContext(helpers, numbers, predicates))
                parsed_statements.update(_parse_cached_statements(copy, tuple(offsets), key))
        new_predicates = {
            name: targets
            for name, targets in _find_predicates(parsed_statements.values()).items()
            if name not in predicates
        }
        predicates.update(new_predicates)
        if not (patterns := _compile_name_patterns(new_predicates)):
            break
    checks = (check for key in sorted(parsed_statements) for check in parsed_statements[key].checks)
    return tuple(sorted(checks, key=lambda check: (check.path, check.start)))


def _normalize_text(data: bytes) -> bytes:
    """Blank the byte order mark of `data`, and convert CR line endings, preserving offsets."""
    data = blank_bom(data)
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _compile_name_patterns(names: Iterable[str]) -> list[PrefixPattern]:
    """Return one pattern for each group of `names` with a common prefix."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(name[:3], []).append(name)
    patterns = []
    for group in groups.values():
        prefix = group[0]
        while not all(name.startswith(prefix) for name in group):
            prefix = prefix[:-1]
        suffixes = "|".join(name.removeprefix(prefix) for name in group)
        patterns.append(PrefixPattern(prefix.encode(), rb"(?:%b)\b" % suffixes.encode()))
    return patterns


def _build_context_key(data: Buffer, context: ParserContext) -> _ContextKey:
    """Return the part of `context` that can affect the file with contents `data`."""
    helpers, numbers, predicates = context
    return _ContextKey(
        frozenset(item for item in helpers.items() if contains(data, item[0].encode())),
        numbers.encoding,
        frozenset(numbers.constants.items()),
        frozenset(name for name in numbers.properties if contains(data, name.encode())),
        frozenset(item for item in predicates.items() if contains(data, item[0].encode())),
    )


@lru_cache(maxsize=MAX_CACHED_FILE_COUNT)
def _parse_cached_statements(
    file: HostFile, offsets: tuple[int, ...], key: _ContextKey
) -> dict[tuple[str, int], _ParsedStatement]:
    """Cache `_parse_statements`, since a port analyzes a tree again after it edits a few files."""
    numbers = NumericContext(key.encoding, dict(key.constants), key.properties)
    context = ParserContext(dict(key.helpers), numbers, dict(key.predicates))
    return dict(_parse_statements(file, offsets, context))


def _parse_statements(
    file: HostFile, offsets: Iterable[int], context: ParserContext
) -> Iterator[tuple[tuple[str, int], _ParsedStatement]]:
    """Parse the statements of `file` at `offsets`. Each is keyed by its path and end offset."""
    path, language, data = file.path, file.language, _normalize_text(bytes(file.data))
    code = blank_non_code(data, language)
    parser = StatementParser(data, language, context, context.find_anchors(data))
    line_number, line_offset = 1, 0
    for statement in iter_statements(data, language, offsets):
        if not (tokens := group_tokens(statement.tokens)):
            continue
        line_number += count(data, b"\n", line_offset, tokens[0].start)
        line_offset = tokens[0].start
        prefix = code[max(0, statement.start - _LOOKBEHIND_BYTES) : statement.start]
        result = tokens if statement.macro_name else _find_returned_tokens(tokens, code, language)
        function_name = statement.macro_name or (
            _find_function_name(prefix, language) if result else ""
        )
        is_list = tokens[0].text[0] == '"' and prefix.endswith(b"{")
        list_match = _C_LIST_START.search(prefix) if is_list else None
        list_name = list_match[1].decode() if list_match else ""
        is_row = is_list and len(tokens) == 3 and prefix[:-1].rstrip().endswith((b"{", b","))
        checks, predicate_name = [], ""
        for kind, (start, end), formula, name in parser.iter_checks(tokens, list_name):
            if function_name and (start, end) == (result[0].start, result[-1].end):
                name = function_name
                predicate_name = function_name if kind == "condition" else ""
            kind = "table" if is_row and kind == "allow-list" else kind
            first_line = line_number + data.count(b"\n", line_offset, start)
            checks.append(HostCheck(path, first_line, start, end, language, kind, formula, name))
        yield (path, statement.end), _ParsedStatement(checks, predicate_name)


def _find_returned_tokens(tokens: list[Token], code: bytes, language: Language) -> list[Token]:
    """Return X if `tokens` are `return X`, or start `if (X) return true; return false`."""
    if tokens[0].text != "if":
        return tokens[1:] if tokens[0].text == "return" else []
    condition = tokens[1:2] if language == "c" else split_tokens(tokens[1:], {":"})[0]
    return condition if condition and _RETURN_TRUE_ELSE_FALSE.match(code, condition[-1].end) else []


def _find_function_name(prefix: bytes, language: Language) -> str:
    """Return the function whose signature ends `prefix`, up to four simple statements aside."""
    match = (_C_FUNCTION_START if language == "c" else _PYTHON_FUNCTION_START).search(prefix)
    return match[1].decode() if match and match[1] not in _CONTROL_KEYWORDS else ""


def _find_predicates(parsed_statements: Iterable[_ParsedStatement]) -> dict[str, frozenset[str]]:
    """Map each predicate of `parsed_statements` to the targets that it accepts.

    Omit a predicate that depends on more than the target, or whose definitions disagree.
    """
    definitions: dict[str, set[frozenset[str] | None]] = {}
    for checks, predicate_name in parsed_statements:
        for check in checks:
            if predicate_name and check.name == predicate_name:
                definite_mask, possible_mask = evaluate_check(check)
                is_decided = not (definite_mask ^ possible_mask) & get_passes().target_mask
                accepted = frozenset(
                    get_passes().get_names(definite_mask & get_passes().target_mask)
                )
                definitions.setdefault(predicate_name, set()).add(accepted if is_decided else None)
    unique = {name: variants.pop() for name, variants in definitions.items() if len(variants) == 1}
    return {name: accepted for name, accepted in unique.items() if accepted is not None}
