"""Ports a target literal in C, C++ or Python that is in no list and in no parsed check."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpucaps.analysis.host import TargetLiteral
from gpucaps.analysis.tree_analysis import is_production_path
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Edit
from gpucaps.rewrite.port.model import (
    GLOBAL_CONSTANT_PATTERN,
    PortResult,
    UnportedLiteral,
    make_unsupported_blocker,
    replace_target_name,
)
from gpucaps.source.bracket_index import BracketIndex, find_enclosing_function, get_bracket_index
from gpucaps.source.model import SourceFile
from gpucaps.source.span import Span
from gpucaps.source.tree import Tree

_CONSTANT_DEFINITION_PATTERN = compile_lazily(
    rb"(?:define\s+(\w+)|\b(\w+)\s*(?:\[\])?(?::\s*\w+\s*)?\s*[={])\s*\Z"
)
_UNBRACKETED_LIST_PATTERN = compile_lazily(
    rb"""(?m)[ \t]*(?:#\s*define\s+\w+|\w+\s*=)(?:\s*["']gfx[\w:+-]+["']\s*,)+"""
    rb"""\s*["']gfx[\w:+-]+["'],?[ \t]*(?:\r?$|#|/[/*])"""
)
_CONSTRUCTED_CONSTANT_PATTERN = compile_lazily(
    rb"\bstring(?:_view)?\s+(\w+)\s*\(\Z|\b(\w+)\s*(?:=\s*(?:std::)?string(?:_view)?\s*[({]|=?\s*\{)\Z"
)
_CONSTANT_QUALIFIER_PATTERN = compile_lazily(rb"\b(?:const|constexpr|define|Final)\b")
_KEY_PREFIX_PATTERN = compile_lazily(rb"(?:\bcase|\|)\s*(?:\w+(?:\.|::))*\Z")
_BRANCHING_PATTERN = compile_lazily(
    rb"(?<!#)\b(?:if|elif|while|bool|not|and|or)\b|[=!]=|&&|\|\||\?"
    rb"|\b\w*(?:find|cmp|compare|index|match|search|regex|compile)\w*\s*\( *[r\"']"
    rb"|\b(?:regex|str\w*cmp|strstr)\b"
)
_LOGGING_OR_DEFAULT_PATTERN = compile_lazily(
    rb"print|cout|cerr|[Ll]og|LOG|warn|getenv|environ|help|default|throw|raise"
)
_INSERTION_PATTERN = compile_lazily(
    rb"""[\w.>:-]+(?:\[" *"\]\s*=(?!=)|\[' *'\]\s*=(?!=)"""
    rb"""|(?:\.|->)(?:emplace\w*|insert|push_back|append|add)\(["'] *["'])"""
)
_UPDATE_CALL_PATTERN = compile_lazily(
    rb"(?:[.>](?:insert\w*|\w*emplace\w*|push_back|setdefault|remove|erase|discard|Case)"
    rb"|(?i:register)\w*)\(\s*(?:\{|(?:std::)?make_pair\()?\Z"
)
_UPDATED_ENTRY_PATTERN = compile_lazily(rb"(?:del\s+)?[\w.>:-]+\[")


class ParsedCheckSpans(NamedTuple):
    """The spans of the comparisons in `tree` that the host analysis parsed."""

    tree: Tree
    spans: Mapping[SourceFile, Sequence[Span]]

    def contains(self, file: SourceFile, offset: int) -> bool:
        return any(start <= offset < end for start, end in self.spans.get(file, ()))


def replace_key(
    file: SourceFile, span: Span, literal_span: Span, target: str, relative: str
) -> bytes:
    """Return the text of `span`, with `relative` replaced by `target` inside `literal_span`."""
    key = replace_target_name(file.data[literal_span.start : literal_span.end], relative, target)
    return file.data[span.start : literal_span.start] + key + file.data[literal_span.end : span.end]


def port_standalone_literal(
    brackets: BracketIndex,
    name: TargetLiteral,
    literal_span: Span,
    target: str,
    relative: str,
    parsed_checks: ParsedCheckSpans,
) -> Iterator[PortResult]:
    """Port `name`, a literal of `relative` or of a prefix of it, or report why it is not ported."""
    file, statement = brackets.file, brackets.find_statement_span(literal_span.start)
    text = brackets.text[statement.start : statement.end]
    label = re.search(rb"\bcase\b[^:]*\Z", brackets.text[statement.start : literal_span.start])
    is_full_name = name.text.startswith(relative)
    if is_full_name and (label or _INSERTION_PATTERN.match(text)):
        start = statement.start + (label.start() if label else 0)
        yield from _duplicate_statement(
            brackets, Span(start, statement.end), literal_span, target, relative
        )
    elif is_full_name and (line := _match_unbracketed_list(brackets, literal_span)):
        if target.encode() not in line[0]:
            copy = replace_key(file, literal_span, literal_span, target, relative)
            yield Edit(file, literal_span.end, literal_span.end, b", " + copy, gained=(target,))
    elif is_compared(brackets, literal_span, parsed_checks) or (
        _is_updated_key(brackets, literal_span) and target.encode() not in file.data
    ):
        yield make_unsupported_blocker(file, name.start, relative)
    elif is_full_name:
        yield UnportedLiteral(file, name.start)


def _is_updated_key(brackets: BracketIndex, literal_span: Span) -> bool:
    """Return whether `literal_span` is a key that the code registers, modifies or removes."""
    start = brackets.find_statement_span(literal_span.start).start
    return bool(
        _UPDATE_CALL_PATTERN.search(brackets.get_text_before(literal_span.start))
        or _UPDATED_ENTRY_PATTERN.fullmatch(brackets.text, start, literal_span.start)
    )


def _match_unbracketed_list(brackets: BracketIndex, literal_span: Span) -> re.Match[bytes] | None:
    """Match the line of `literal_span` if it is like `ALL = "gfx906", "gfx1030"`, or a macro."""
    start = brackets.text.rfind(b"\n", 0, literal_span.start) + 1
    return _UNBRACKETED_LIST_PATTERN.match(brackets.file.data, start)


def _duplicate_statement(
    brackets: BracketIndex, statement: Span, literal_span: Span, target: str, relative: str
) -> Iterator[PortResult]:
    """Duplicate `statement`, a `case` label or a table insertion for `relative`, for `target`."""
    file, (start, end) = brackets.file, statement
    key = replace_target_name(file.data[literal_span.start : literal_span.end], relative, target)
    prefix = file.data[start : literal_span.start]
    is_label = prefix.startswith(b"case")
    if is_label and not file.source:
        line = file.data[start:end]
        if not re.search(rb"\bcase\b.*" + re.escape(key), file.data):
            yield Edit(file, literal_span.end, literal_span.end, b" | " + key, gained=(target,))
        elif key not in line:
            yield UnportedLiteral(file, literal_span.start)
    elif prefix + key not in file.data:
        if is_label:
            end = brackets.text.find(b":", literal_span.end)
        elif file.source and brackets.text[end : end + 1] != b";":
            yield make_unsupported_blocker(file, literal_span.start, relative)
            return
        copy = replace_key(file, Span(start, end), literal_span, target, relative)
        yield Edit(file, end, end, (b": " if is_label else b"; ") + copy, gained=(target,))


def is_compared(
    brackets: BracketIndex, literal_span: Span, parsed_checks: ParsedCheckSpans
) -> bool:
    """Return whether `literal_span` is compared outside `parsed_checks`, even via a constant."""
    statement = brackets.find_statement_span(literal_span.start)
    before = brackets.text[statement.start : literal_span.start]
    open_offset = brackets.find_opening_bracket(literal_span.start)
    if (
        brackets.file.source
        and open_offset is not None
        and brackets.get_item_spans(open_offset) == [literal_span]
        and (
            constant := _CONSTRUCTED_CONSTANT_PATTERN.search(
                brackets.get_text_before(open_offset + 1)
            )
        )
    ):
        return _is_constant_compared(
            brackets, open_offset, constant[1] or constant[2], parsed_checks
        )
    if open_offset is not None and open_offset >= statement.start:
        is_logging_or_default = _LOGGING_OR_DEFAULT_PATTERN.search(
            brackets.get_text_before(open_offset)[-16:]
        )
        if is_logging_or_default or _BRANCHING_PATTERN.search(brackets.text, *statement):
            return not is_logging_or_default
    elif constant := _CONSTANT_DEFINITION_PATTERN.search(before[-200:]):
        return _is_constant_compared(
            brackets, literal_span.start, constant[1] or constant[2], parsed_checks
        )
    return bool(re.search(rb"(?:[<>]=?|[=!]=)\Z", before.rstrip().removesuffix(b"<<")))


def _is_constant_compared(
    brackets: BracketIndex, offset: int, identifier: bytes, parsed_checks: ParsedCheckSpans
) -> bool:
    """Return whether `identifier`, defined at `offset`, is compared outside `parsed_checks`."""
    defining_file, statement = brackets.file, brackets.find_statement_span(offset)
    is_local = bool(find_enclosing_function(defining_file, offset))
    is_constant = GLOBAL_CONSTANT_PATTERN.fullmatch(identifier) or (
        _CONSTANT_QUALIFIER_PATTERN.search(brackets.text, statement.start, offset)
    )
    is_global = is_constant and not is_local
    prefix_pattern = (
        rb"(?:[=!]=\s*|(?:cmp|find|[wW]ith|strstr|compare)\s*\([^;\n]*|\bin\s*[(\[{][^\n]*)"
    )
    suffix_pattern = rb"(?=\s*[=!]=|\s+(?:not\s+)?in\s)"
    use_pattern = re.compile(
        rb"%b(?:\w+(?:\.|::))*\b%b\b|\b%b%b"
        % (prefix_pattern, identifier, identifier, suffix_pattern)
    )
    files = parsed_checks.tree.find_files_containing(identifier) if is_global else [defining_file]
    for file in files:
        if file.language != defining_file.language or not (
            file is defining_file or is_production_path(file.path)
        ):
            continue
        index = get_bracket_index(file)
        offsets = [match.end() - 1 for match in use_pattern.finditer(index.text)]
        if is_constant:
            uses = re.finditer(rb"\b%b\b" % identifier, index.text)
            offsets += (use.start() for use in uses if _is_key_use(index, Span(*use.span())))
        if not all(parsed_checks.contains(file, use_offset) for use_offset in offsets):
            return True
    return False


def _is_key_use(brackets: BracketIndex, use: Span) -> bool:
    """Return whether `use` is a list item, a key, a `case` label or an argument in a condition."""
    if _KEY_PREFIX_PATTERN.search(brackets.get_text_before(use.start)[-60:]):
        return True
    open_offset = brackets.find_opening_bracket(use.start)
    statement = brackets.find_statement_span(use.start)
    if open_offset is None or re.match(rb"import\b|from\b", brackets.text[slice(*statement)]):
        return False
    callee = brackets.find_callee(open_offset)
    contents = brackets.text[open_offset : brackets.close_offsets[open_offset]]
    if _LOGGING_OR_DEFAULT_PATTERN.search(brackets.get_text_before(open_offset)[-16:]):
        return False
    if contents.startswith(b"("):
        is_tuple = (
            not brackets.file.source and not brackets.text[open_offset - 1 : open_offset].isalnum()
        )
        return (is_tuple and b"," in contents) or bool(
            re.fullmatch(
                rb"(?i)(?:is|has|check|match)\w*|append|add|insert|push_back|emplace\w*", callee
            )
            or re.match(rb"(?:else\s+|el)?if\b", brackets.text[slice(*statement)])
        )
    return b";" not in contents
