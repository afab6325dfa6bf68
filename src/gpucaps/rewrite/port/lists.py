"""Ports the lists and tables of target literals in C, C++ and Python."""

import re
from collections.abc import Iterator, Sequence

from gpucaps.analysis.host import HostCheck, TargetLiteral
from gpucaps.analysis.host.names import find_matching_targets, split_target_list
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Edit
from gpucaps.rewrite.port.array_extension import (
    ListAddition,
    extend_array,
    find_declaration,
)
from gpucaps.rewrite.port.chip_data import (
    find_hardware_field,
    has_binary_file_name,
    is_hardware_quantity,
    is_prebuilt_list,
    make_hardware_blocker,
)
from gpucaps.rewrite.port.conditions import is_relative_only_prefix
from gpucaps.rewrite.port.list_structure import (
    ARCH_LITERAL_PATTERN,
    build_list_index,
    find_enclosing_list,
    find_enclosing_row,
    is_collection,
    is_delimited_list,
    is_mapped_value,
)
from gpucaps.rewrite.port.model import (
    OFFLOAD_ARCH_FLAG,
    PortBlocker,
    PortResult,
    Relatives,
    UnportedLiteral,
    make_conflict_blocker,
    make_list_conflict_blocker,
    make_unsupported_blocker,
    replace_target_name,
)
from gpucaps.rewrite.port.standalone_literals import (
    ParsedCheckSpans,
    is_compared,
    port_standalone_literal,
    replace_key,
)
from gpucaps.source.bracket_index import BracketIndex
from gpucaps.source.model import Branch, Chain, SourceFile
from gpucaps.source.snippets import detect_list_separator, strip_gpu_labels
from gpucaps.source.span import Span

_TUNING_TABLE_PATTERN = compile_lazily(
    rb"(?i)til(?:e|ing)|block|kernel|config|tun(?:e|ing)|wave|warp|launch|param"
)
_PROPERTY_TABLE_PATTERN = compile_lazily(
    rb"(?i:name|info|spec|core|vers|mem|clock|flops|bandwidth|pci|enum|units|simd)"
    rb"|(?<![a-zA-Z])(?i:ids?|cus?)(?![a-zA-Z])|(?:Id|ID|Cu|CU)s?(?![a-z])"
)
_PRODUCT_NAME_PATTERN = compile_lazily(rb"""["'][A-Z]\w*[a-z ]""")
_NAME_TABLE_PATTERN = compile_lazily(r"(?i)names?\b|name_|product|marketing|descr")
_REGEX_SYNTAX_PATTERN = compile_lazily(r"[|^\[]|\.\*|\$\Z")


def port_lists(
    file: SourceFile,
    checks: Sequence[HostCheck],
    parsed_checks: ParsedCheckSpans,
    relatives: Relatives,
) -> Iterator[PortResult]:
    """Port the target literals of `checks`, which are the non-conditions of `file`."""
    brackets = build_list_index(file)
    additions_by_list: dict[int, list[ListAddition]] = {}
    literals = (
        name for check in checks for comparison in check.comparisons for name in comparison.literals
    )
    for name in (
        entry for literal in literals for entry in split_target_list(literal) or [literal]
    ):
        for target, relative in relatives.items():
            base_name = name.text.partition(":")[0]
            if base_name == target:
                yield from _check_target_literal(brackets, name, target, relative, parsed_checks)
            elif base_name == relative or is_relative_only_prefix(name.text, target, relative):
                yield from _port_relative_literal(
                    brackets, name, target, relative, parsed_checks, additions_by_list
                )
            elif _REGEX_SYNTAX_PATTERN.search(name.text):
                matched_targets = find_matching_targets("regex", name.text) or frozenset()
                if (relative in matched_targets) != (target in matched_targets):
                    yield make_unsupported_blocker(file, name.start, relative)
            elif name.text.startswith(OFFLOAD_ARCH_FLAG + relative) and file.language == "python":
                yield from _port_flag(brackets, name, target, relative)
            elif relative in name.text:
                yield UnportedLiteral(file, name.start)
    for open_offset, additions in additions_by_list.items():
        yield from extend_array(brackets, open_offset, additions, parsed_checks.tree)


def _has_target_item(brackets: BracketIndex, open_offset: int, offset: int, target: str) -> bool:
    """Return whether the list at `open_offset` has `target`, on a path through `offset`."""
    file = brackets.file

    def get_branches(position: int) -> dict[Chain, Branch]:
        branches = file.source.iter_enclosing_branches(position) if file.source else ()
        return {branch.chain: branch for branch in branches}

    return any(
        _has_target(file.data[start:end], target)
        and all(
            get_branches(offset).get(chain, branch) is branch
            for chain, branch in get_branches(start).items()
        )
        for start, end in brackets.get_item_spans(open_offset)
    )


def _port_flag(
    brackets: BracketIndex, name: TargetLiteral, target: str, relative: str
) -> Iterator[PortResult]:
    """Add an `--offload-arch` flag for `target` after `name`, if `name` is in a Python list."""
    literal_span, open_offset = (
        brackets.find_literal_span(name.start),
        brackets.find_opening_bracket(name.start),
    )
    if (
        open_offset is None
        or brackets.text[open_offset] != ord("[")
        or literal_span not in brackets.get_item_spans(open_offset)
    ):
        yield UnportedLiteral(brackets.file, name.start)
    elif not _has_target(
        brackets.file.data[open_offset : brackets.close_offsets[open_offset]], target
    ):
        copy = replace_key(brackets.file, literal_span, literal_span, target, relative)
        yield Edit(
            brackets.file, literal_span.end, literal_span.end, b", " + copy, gained=(target,)
        )


def _has_target(text: bytes, target: str) -> bool:
    return bool(re.search(rb"%b(?![\w-])" % target.encode(), text))


def _check_target_literal(
    brackets: BracketIndex,
    name: TargetLiteral,
    target: str,
    relative: str,
    parsed_checks: ParsedCheckSpans,
) -> Iterator[PortBlocker]:
    """Yield a blocker if the `target` literal `name` is listed or compared without `relative`."""
    literal_span = brackets.find_literal_span(name.start)
    open_offset = find_enclosing_list(brackets, literal_span)
    statement = brackets.find_statement_span(literal_span.start)
    if open_offset is not None:
        context = Span(open_offset, brackets.close_offsets[open_offset])
    elif is_delimited_list(brackets, literal_span):
        context = literal_span
    elif row := find_enclosing_row(brackets, literal_span):
        if not _has_different_tuning(brackets, row, target, relative):
            return
        context = literal_span
    elif is_compared(brackets, literal_span, parsed_checks):
        if not _has_target(brackets.file.data[statement.start : statement.end], relative):
            yield make_conflict_blocker(brackets.file, name.start, target, relative)
        return
    else:
        return
    if not _has_target(brackets.file.data[context.start : context.end], relative):
        yield make_list_conflict_blocker(brackets.file, name.start, target, relative)


def _port_relative_literal(
    brackets: BracketIndex,
    name: TargetLiteral,
    target: str,
    relative: str,
    parsed_checks: ParsedCheckSpans,
    additions_by_list: dict[int, list[ListAddition]],
) -> Iterator[PortResult]:
    """Port `name`, a literal of `relative`. A new list item is recorded in `additions_by_list`."""
    file, literal_span = brackets.file, brackets.find_literal_span(name.start)
    text = file.data[literal_span.start : literal_span.end]
    row = find_enclosing_row(brackets, literal_span)
    item = row or (
        literal_span if find_enclosing_list(brackets, literal_span) is not None else None
    )
    open_offset = brackets.find_opening_bracket(item.start) if item else None
    if is_delimited_list(brackets, literal_span):
        if not _has_target(text, target):
            new_entry = detect_list_separator(text) + replace_target_name(
                name.text.encode(), relative, target
            )
            yield Edit(file, name.end, name.end, new_entry, gained=(target,))
    elif item and open_offset is not None:
        if _has_target_item(brackets, open_offset, item.start, target):
            return
        declaration_match = find_declaration(brackets, open_offset)
        variable = declaration_match["name"].decode() if declaration_match else ""
        row_text = file.data[row.start : row.end] if row else b""
        quantity = (
            variable if row and is_hardware_quantity(variable) else find_hardware_field(row_text)
        )
        list_end, other_paths = brackets.close_offsets[open_offset], parsed_checks.tree.other_paths
        if not name.text.startswith(relative):
            yield make_unsupported_blocker(file, name.start, relative)
        elif (
            (row and is_mapped_value(brackets, row, literal_span))
            or (_NAME_TABLE_PATTERN.search(variable) and _PRODUCT_NAME_PATTERN.search(row_text))
            or (quantity and b"%b.get(" % variable.encode() in file.data)  # it has a default
            or (not row and is_prebuilt_list(file, variable, list_end, relative, other_paths))
        ):
            yield UnportedLiteral(file, name.start)
        elif quantity:
            yield make_hardware_blocker(file, name.start, quantity, target, relative)
        elif has_binary_file_name(row_text):
            reason = f"the row selects a file built for {relative}; add one for {target}"
            yield PortBlocker(file, name.start, reason)
        else:
            copy = replace_key(file, item, literal_span, target, relative)
            item_ends = [end for _, end in brackets.get_item_spans(open_offset)]
            addition = ListAddition(item_ends.index(item.end), copy, target)
            additions_by_list.setdefault(open_offset, []).append(addition)
    elif _is_in_irregular_list(brackets, literal_span, target):
        yield make_unsupported_blocker(file, name.start, relative)
    else:
        yield from port_standalone_literal(
            brackets, name, literal_span, target, relative, parsed_checks
        )


def _is_in_irregular_list(brackets: BracketIndex, literal_span: Span, target: str) -> bool:
    """Return whether `literal_span` is among other target literals in a list without `target`."""
    open_offset = brackets.find_opening_bracket(literal_span.start)
    if open_offset is None or not is_collection(brackets, open_offset):
        return False
    items = [brackets.file.data[start:end] for start, end in brackets.get_item_spans(open_offset)]
    literal_count = sum(
        len(ARCH_LITERAL_PATTERN.findall(item))
        for item in items
        if ARCH_LITERAL_PATTERN.match(item) and b":" not in item
    )
    return literal_count > 1 and not _has_target(b" ".join(items), target)


def _has_different_tuning(brackets: BracketIndex, row: Span, target: str, relative: str) -> bool:
    """Return whether the table of `row` tunes kernels differently for `target` and `relative`."""
    table_offset = brackets.find_opening_bracket(row.start)
    declaration_match = (
        find_declaration(brackets, table_offset) if table_offset is not None else None
    )
    if table_offset is None or not declaration_match:
        return False
    target_rows, relative_rows = (
        [
            span
            for span in brackets.get_item_spans(table_offset)
            if _has_target(brackets.file.data[slice(*span)], name)
        ]
        for name in (target, relative)
    )
    if _TUNING_TABLE_PATTERN.search(declaration_match["name"]):
        target_tokens, relative_tokens = (
            {strip_gpu_labels(brackets.file.data[start:end]) for start, end in rows}
            for rows in (target_rows, relative_rows)
        )
        return target_tokens != relative_tokens
    if _PROPERTY_TABLE_PATTERN.search(declaration_match["name"]) or not relative_rows:
        return False
    if _PRODUCT_NAME_PATTERN.search(brackets.file.data, *relative_rows[0]):
        return False
    target_settings = _extract_settings(brackets, target_rows, target)
    return target_settings != _extract_settings(brackets, relative_rows, relative)


def _extract_settings(brackets: BracketIndex, rows: list[Span], target: str) -> list[bytes]:
    """Return the numbers and Booleans in `rows`, or [] if they only encode `target`'s version."""
    code = b" ".join(brackets.text[start:end] for start, end in rows)
    values = re.findall(rb"\b(?:\d+|[tT]rue|[fF]alse)\b", code)
    is_version = b"".join(values).replace(b"0", b"") == target[3:].encode().replace(b"0", b"")
    return [] if is_version else values
