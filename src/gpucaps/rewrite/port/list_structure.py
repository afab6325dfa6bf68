"""Finds the list or the table row that contains a target literal."""

import re
from functools import lru_cache
from typing import Literal

from gpucaps.analysis.host import TargetLiteral
from gpucaps.analysis.host.names import split_target_list
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.port.array_extension import (
    SENTINEL_PATTERN,
    find_declaration,
)
from gpucaps.source.bracket_index import BracketIndex, find_enclosing_function, get_bracket_index
from gpucaps.source.directives import ELSE_KEYWORDS, IF_KEYWORDS
from gpucaps.source.model import SourceFile
from gpucaps.source.span import Span

_FIELD_LABEL_PATTERN = compile_lazily(rb"""(?:(?:\.?\w+\s*=|["'] *["']\s*:)\s*)?""")
ARCH_LITERAL_PATTERN = compile_lazily(rb"""["'](?:gfx\d|sm_\d|native|all)""")
_RECORD_TYPE_PATTERN = compile_lazily(rb"(?:\A|\n)[^<\n]*\b(?:pair|tuple)\b[^\n]*\Z")
_STRING_DECLARATION_PATTERN = compile_lazily(
    rb"(?:\bstring(?:_view)?|\bStringRef|\bchar\s*(?:const\s*)?\*)\s*(?:const\s+)?\w+\s*=?\Z"
)
_DECLARED_TYPE_PATTERN = compile_lazily(
    rb"(?<![\w:.])(?!(?:return|else|const|auto)\b)(?P<type>\w[\w:]*(?:<[^;=]*>)?)"
    rb"(?:(?:\s+const)?[\s&]+\w[\w:]*\s*=?)?\Z"
)
_CONTAINER_TYPE = rb"(?i:vec|set|list|array|span|deque|queue|seq|container|collection)"
_NESTED_CONTAINER_PATTERN = compile_lazily(
    rb"%b\w*<\s*[\w:]*%b" % (_CONTAINER_TYPE, _CONTAINER_TYPE)
)
_MAP_TYPE_PATTERN = compile_lazily(rb"(?i)map|pair|dict")
_OPEN_LAMBDA_PATTERN = compile_lazily(rb"\blambda\b[^:]*\Z")
_PCI_ID_PATTERN = compile_lazily(rb"\b0[xX][\da-fA-F]{4}\b")


def build_list_index(file: SourceFile) -> BracketIndex:
    """Return the bracket index of `file` without its conditional directives.

    The items of a list then exclude the `#if` and `#endif` lines between them.
    """
    brackets = get_bracket_index(file)
    if not file.source or not file.source.chains:
        return brackets
    text = bytearray(brackets.text)
    for directive in file.source.directives:
        if directive.keyword in (*IF_KEYWORDS, *ELSE_KEYWORDS, "endif"):
            text[directive.start : directive.end] = b" " * (directive.end - directive.start)
    return _ListIndex(file, bytes(text))


class _ListIndex(BracketIndex):
    """The bracket index of `file`, with `text` as its code."""

    def __init__(self, file: SourceFile, text: bytes) -> None:
        super().__init__(file)
        self.text = text


def find_enclosing_list(brackets: BracketIndex, literal_span: Span) -> int | None:
    """Return the opening offset of the flat target list that has `literal_span` as an item."""
    open_offset = brackets.find_opening_bracket(literal_span.start)
    if (
        open_offset is None
        or not is_collection(brackets, open_offset)
        or find_enclosing_row(brackets, literal_span)
        or _classify_target_pair(brackets, open_offset) == "unknown"
    ):
        return None
    items = brackets.get_item_spans(open_offset)
    texts = [brackets.file.data[start:end] for start, end in items]
    strings = [text for text in texts if text.endswith((b'"', b"'", b'"s', b'"sv'))]
    arch_literals = [text for text in strings if ARCH_LITERAL_PATTERN.search(text)]
    if brackets.file.source:
        prefix = brackets.get_text_before(open_offset).rpartition(b";")[2]
        has_sentinel = b"[" in prefix and SENTINEL_PATTERN.fullmatch(texts[-1])
        is_flat_list = len(strings) + bool(has_sentinel) == len(items) and not (
            _RECORD_TYPE_PATTERN.search(prefix)
            or _STRING_DECLARATION_PATTERN.search(prefix)
            or _has_record_type(brackets, open_offset)
        )
    elif brackets.text[open_offset] == ord("("):
        is_flat_list = len(strings) == len(items) and brackets.get_text_after(
            items[0].end
        ).startswith(b",")
    else:
        is_flat_list = True
    # One target literal among other strings is a record or a command line, not a target list.
    is_flat_list = is_flat_list and (len(arch_literals) > 1 or arch_literals == strings)
    return open_offset if is_flat_list and literal_span in items else None


def _has_record_type(brackets: BracketIndex, open_offset: int) -> bool:
    """Return whether the C++ initializer at `open_offset` has a type that is not a container."""
    prefix = brackets.text[brackets.find_statement_span(open_offset - 1).start : open_offset]
    prefix = re.sub(rb"(?m)^\s*#.*", b"", prefix).strip()[-200:]
    if prefix.endswith(b"return") and (
        function := find_enclosing_function(brackets.file, open_offset)
    ):
        signature = brackets.text[function.start : function.body_start]
        type_name = signature.replace(function.name.encode(), b"").partition(b"(")[0]
        type_name += signature.partition(b"->")[2]
    elif match := _DECLARED_TYPE_PATTERN.search(prefix):
        type_name = match["type"]
        is_declarator = prefix[: match.start()].rstrip().endswith((b"auto", b",", b":"))
        if is_declarator and match.end("type") == match.end():
            return False  # a variable or a member, whose type is not stated here
    else:
        return False
    aliases = (
        alias[0]
        for word in re.findall(rb"\w+", type_name)[-1:]
        for alias in re.finditer(
            rb"\busing\s+%b\s*=[^;]*|\btypedef[^;{]*\b%b;" % (word, word), brackets.text
        )
    )
    return not any(
        re.search(_CONTAINER_TYPE + rb"|\bauto\b", text) for text in (type_name, *aliases)
    )


def _classify_target_pair(
    brackets: BracketIndex, open_offset: int
) -> Literal["row", "group", "unknown"] | None:
    """Classify the two target literals at `open_offset`, an item of an outer list.

    They are a row of a map, or a group of targets. Returns None for any other bracket.
    """
    items = brackets.get_item_spans(open_offset)
    table_offset = brackets.find_opening_bracket(open_offset)
    if (
        table_offset is None
        or len(items) != 2
        or not all(ARCH_LITERAL_PATTERN.match(brackets.file.data, *item) for item in items)
    ):
        return None
    rows = _get_rows_by_end(brackets, table_offset).values()
    if not any(row.start == open_offset for row in rows):
        return None
    prefix = brackets.text[brackets.find_statement_span(table_offset - 1).start : table_offset]
    if brackets.file.source:
        is_group, is_map = (
            _NESTED_CONTAINER_PATTERN.search(prefix),
            _MAP_TYPE_PATTERN.search(prefix),
        )
    else:
        declaration_match = find_declaration(brackets, table_offset)
        is_group = re.match(rb"\{", brackets.text[open_offset : open_offset + 1])
        is_map = re.search(rb"[dD]ict\(\s*\Z", prefix) or (
            declaration_match
            and re.search(rb"[dD]ict\(%b\)" % declaration_match["name"], brackets.text)
        )
    if is_group or any(len(brackets.get_item_spans(row.start)) != 2 for row in rows):
        return "group"
    return "row" if is_map else "unknown" if len(rows) > 1 else None


def is_collection(brackets: BracketIndex, open_offset: int) -> bool:
    """Return whether the bracket at `open_offset` opens a collection, not a block or a call."""
    if brackets.file.source:
        return (
            brackets.text[open_offset] == ord("{")
            and b";" not in brackets.text[open_offset : brackets.close_offsets[open_offset]]
        )
    previous_byte = brackets.text[max(0, open_offset - 1) : open_offset]
    return (
        not (previous_byte.isalnum() or previous_byte in (b"_", b")", b"]"))
        or brackets.find_callee(open_offset) == b"in"
    )


def find_enclosing_row(brackets: BracketIndex, literal_span: Span) -> Span | None:
    """Return the table row that contains `literal_span`: `key: value`, or `{key, value, ...}`."""
    open_offset = brackets.find_opening_bracket(literal_span.start)
    if open_offset is None:
        return None
    items = brackets.get_item_spans(open_offset)
    if not brackets.file.source and brackets.get_text_after(literal_span.end).startswith(b":"):
        row_items = [item for item in items if item.start >= literal_span.start]
        if not row_items or row_items[0].start != literal_span.start:
            return None
        # The commas between a lambda's parameters do not end the row.
        start = literal_span.start
        ends = (
            end
            for _, end in row_items
            if not _OPEN_LAMBDA_PATTERN.search(brackets.text, start, end)
        )
        return Span(start, next(ends, row_items[-1].end))
    table_offset = brackets.find_opening_bracket(open_offset)
    arch_items = [item for item in items if ARCH_LITERAL_PATTERN.search(brackets.file.data, *item)]
    if table_offset is not None and arch_items == [literal_span] and len(items) > 1:
        for entry in () if brackets.file.source else brackets.get_item_spans(table_offset):
            after_key = brackets.get_text_after(brackets.close_offsets[open_offset] + 1)
            if entry.start == open_offset and after_key.startswith(b":"):
                return entry  # a composite key, as in `("gfx1030", "fp16"): 32`
    row = (
        _get_rows_by_end(brackets, table_offset).get(brackets.close_offsets[open_offset] + 1)
        if table_offset is not None
        else None
    )
    if (
        _find_field(brackets, open_offset, literal_span) is None
        or table_offset is None
        or row is None
    ):
        return None
    if row.start < open_offset:  # a constructor
        return row
    if pair_kind := _classify_target_pair(brackets, open_offset):
        return row if pair_kind == "row" else None
    is_pair = len(items) == 2 and (
        len(_get_rows_by_end(brackets, table_offset)) > 1
        or b"map" in brackets.get_text_before(table_offset)[-80:]
    )
    return row if is_pair or len(arch_items) == 1 < len(items) else None


def _find_field(brackets: BracketIndex, open_offset: int, literal_span: Span) -> Span | None:
    """Return the item at `open_offset` that is `literal_span`, with any label such as `.arch =`."""
    candidates = (
        item for item in brackets.get_item_spans(open_offset) if item.end == literal_span.end
    )
    return next(
        (
            item
            for item in candidates
            if _FIELD_LABEL_PATTERN.fullmatch(brackets.text, item.start, literal_span.start)
        ),
        None,
    )


@lru_cache(maxsize=8)
def _get_rows_by_end(brackets: BracketIndex, open_offset: int) -> dict[int, Span]:
    """Return the rows of the table at `open_offset` by end offset, or {} if it is not a table.

    In a table every item is bracketed, or every item calls the same constructor.
    """
    items = brackets.get_item_spans(open_offset)
    constructors = {re.split(rb"[{(\[]", brackets.text[start:end])[0] for start, end in items}
    is_table = len(constructors) == 1 and all(brackets.text[end - 1] in b"})]" for _, end in items)
    is_single_call = len(items) == 1 and (
        constructors != {b""} or brackets.text[open_offset] == ord("(")
    )
    # A copy of `"key": [...]` or `[KEY] = {...}` would replace the original.
    has_keys = any(prefix.rstrip().endswith(b":") for prefix in constructors) or any(
        brackets.file.source and brackets.text.startswith(b"[", start) for start, _ in items
    )
    is_table = is_table and not is_single_call and not has_keys
    return (
        {row.end: row for row in items} if is_table and is_collection(brackets, open_offset) else {}
    )


def is_delimited_list(brackets: BracketIndex, literal_span: Span) -> bool:
    """Return whether the string at `literal_span` is a list such as "gfx906;gfx1030"."""
    text = brackets.file.data[literal_span.start : literal_span.end].decode("latin-1")
    return len(split_target_list(TargetLiteral(text.lstrip("rbu").strip("\"'"), 0, 0))) > 1


def is_mapped_value(brackets: BracketIndex, row: Span, literal_span: Span) -> bool:
    """Return whether `literal_span` is the value of `row`, as in `{"Navi 21", "gfx1030"}`."""
    if _PCI_ID_PATTERN.search(brackets.text, row.start, literal_span.start):
        return True
    if not brackets.file.source and brackets.text[row.start] == ord("("):
        key_end = brackets.close_offsets[row.start] + 1
        if literal_span.end < key_end < row.end:
            return False
    open_offset = brackets.find_opening_bracket(literal_span.start)
    items = brackets.get_item_spans(open_offset) if open_offset is not None else []
    preceding_quote = re.search(rb"[\"']", brackets.text[row.start : literal_span.start])
    return bool(preceding_quote) and len(items) == 2 and literal_span in items
