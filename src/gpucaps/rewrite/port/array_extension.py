"""Extends a list in C or Python, with its declared size and any parallel arrays."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpucaps.analysis.tree_analysis import is_production_path
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Edit
from gpucaps.rewrite.port.layout_uses import (
    has_length_dependency,
    is_inverted,
    is_returned_record,
    resolve_aliases,
)
from gpucaps.rewrite.port.model import GLOBAL_CONSTANT_PATTERN, PortBlocker, PortResult
from gpucaps.source.bracket_index import BracketIndex, find_enclosing_function, get_bracket_index
from gpucaps.source.model import SourceFile
from gpucaps.source.tree import Tree

SENTINEL_PATTERN = compile_lazily(rb"nullptr|NULL|0")
_DECLARATION_PATTERN = compile_lazily(
    rb"(?:\barray<[^;=]*,\s*(?P<count>\w+)\s*>\s*)?\b(?P<name>\w+)\s*"
    rb"(?:\[\s*(?P<length>\w*)\s*\]\s*)?(?::[^=\n:][^=\n]*)?(?P<equals>=)?[\s{]*\Z"
)
_EQUALITY_PREFIX_PATTERN = compile_lazily(rb"[=!]=\s*(?:[\w:]+(?:<[^;(){}]*>)?)?\Z")
_POSITIONAL_PREFIX_PATTERN = compile_lazily(
    rb"(?:\A[(\[]?[\w.]+\s*,[\w\s.,]*[)\]]?\s*=|%|\Acase|\bfor \w+,[\w\s,]*\sin\s*\[)\s*\Z"
)
_POSITIONAL_USE_TEMPLATE = (
    rb"(?m)\b%(name)b\s*\[\s*(?:static_cast\b|\(\w+\)\s*\w|(?:std::)?to_underlying\b"
    rb"|[\w.]+\.value\s*\]|:?-?[1-9]\d*[:\]])"
    rb"|\b%(name)b\.at\([1-9]|\bget<[1-9]\d*>\(%(name)b\)"
    rb"|^[ \t]*\w+,[\w ,]*= *%(name)b\s*$"
)


class ListAddition(NamedTuple):
    """A new list item for `target`."""

    item_index: int  # the existing item after which `text` is inserted
    text: bytes
    target: str


def find_declaration(brackets: BracketIndex, open_offset: int) -> re.Match[bytes] | None:
    """Match the declaration of the variable that the bracket at `open_offset` initializes."""
    match = _DECLARATION_PATTERN.search(brackets.text, max(0, open_offset - 200), open_offset)
    return match if match and (brackets.file.source or match["equals"]) else None


def extend_array(
    brackets: BracketIndex, open_offset: int, additions: Sequence[ListAddition], tree: Tree
) -> Iterator[PortResult]:
    """Insert `additions` in the list at `open_offset`, and copies in its parallel arrays.

    Yields a blocker if other code in `tree` depends on the list's length or order.
    """
    yield from _insert_items(brackets, open_offset, additions)
    if _is_read_by_position(brackets, open_offset) or is_returned_record(
        brackets, open_offset, tree
    ):
        yield _make_fixed_layout_blocker(brackets, open_offset)
    declaration_match = find_declaration(brackets, open_offset)
    if not declaration_match:
        return
    variable, item_count = declaration_match["name"], len(brackets.get_item_spans(open_offset))
    direct_scope = _get_scope_text(brackets, open_offset)
    scope = resolve_aliases(direct_scope, variable)
    is_keyed = not brackets.file.source and brackets.text[open_offset] == ord("{")
    parallel_arrays = {} if is_keyed else dict(_iter_parallel_arrays(brackets, scope, variable))
    other_texts = [
        resolve_aliases(get_bracket_index(file).text, variable)
        for file in _find_other_users(brackets, open_offset, variable, tree)
    ]
    for code in (resolve_aliases(brackets.text, variable), *other_texts):
        if has_length_dependency(code, variable, parallel_arrays):
            yield _make_fixed_layout_blocker(brackets, open_offset)
        if is_inverted(code, variable):
            reason = f"{variable.decode()} is inverted, so a copied row would replace the original"
            yield PortBlocker(brackets.file, open_offset, reason)
    if is_keyed:
        return
    if _has_positional_use(other_texts, variable):
        yield _make_fixed_layout_blocker(brackets, open_offset)
    if variable not in scope:
        return
    indices = _find_subscripts(scope, variable)
    is_array = declaration_match["length"] is not None or declaration_match["count"]
    has_constant_index = any(index.lstrip(b"-").isdigit() for index in indices)
    has_positional_use = re.search(_POSITIONAL_USE_TEMPLATE % {b"name": variable}, scope)
    if (
        has_constant_index
        or has_positional_use
        # An alias may name another list elsewhere, so its parallel arrays cannot be extended.
        or parallel_arrays != dict(_iter_parallel_arrays(brackets, direct_scope, variable))
        or (indices and is_array and not _has_computed_length(brackets, open_offset, variable))
    ):
        yield _make_fixed_layout_blocker(brackets, open_offset)
    for parallel_offset in parallel_arrays.values():
        items = brackets.get_item_spans(parallel_offset)
        if len(items) != item_count or _has_conditional_items(brackets, open_offset):
            yield _make_fixed_layout_blocker(brackets, open_offset)
            continue
        copies = [
            addition._replace(text=brackets.file.data[slice(*items[addition.item_index])])
            for addition in additions
        ]
        yield from _insert_items(brackets, parallel_offset, copies)


def _is_read_by_position(brackets: BracketIndex, open_offset: int) -> bool:
    """Return whether the list at `open_offset` is compared, unpacked, subscripted or formatted."""
    if _EQUALITY_PREFIX_PATTERN.search(brackets.get_text_before(open_offset)):
        return True
    if brackets.file.source or brackets.text[open_offset] == ord("{"):
        return False
    prefix = brackets.text[brackets.find_statement_span(open_offset).start : open_offset]
    is_subscripted = brackets.text.startswith(b"[", brackets.close_offsets[open_offset] + 1)
    return is_subscripted or bool(_POSITIONAL_PREFIX_PATTERN.search(prefix))


def _has_conditional_items(brackets: BracketIndex, open_offset: int) -> bool:
    chains = brackets.file.source.chains if brackets.file.source else ()
    return any(open_offset < chain.start < brackets.close_offsets[open_offset] for chain in chains)


def _find_other_users(
    brackets: BracketIndex, open_offset: int, variable: bytes, tree: Tree
) -> list[SourceFile]:
    """Return the other production files of `tree` that name `variable`, if it is a global list."""
    if not GLOBAL_CONSTANT_PATTERN.fullmatch(variable) or find_enclosing_function(
        brackets.file, open_offset
    ):
        return []
    return [
        file
        for file in tree.find_files_containing(variable)
        if file is not brackets.file
        and file.language == brackets.file.language
        and is_production_path(file.path)
    ]


def _has_positional_use(texts: Sequence[bytes], variable: bytes) -> bool:
    """Return whether one of `texts` uses positions in the list `variable`."""
    pattern = re.compile(
        rb"\b%(name)b\[[1-9]|\[[\w.]*\b%(name)b\.index\(|\bzip\([^()]*\b%(name)b\b"
        rb"|\b%(name)b\[(\w+)\][^\0]{0,200}?\b(?!%(name)b)(?:k[A-Z]\w*|[A-Z][A-Z\d_]+)\[\1\]"
        % {b"name": variable}
    )
    return any(map(pattern.search, texts))


def _get_scope_text(brackets: BracketIndex, open_offset: int) -> bytes:
    """Return the code after the list at `open_offset`, up to the end of the enclosing block."""
    block_offset = brackets.find_opening_bracket(
        brackets.find_statement_span(open_offset - 1).start
    )
    scope_end = None if block_offset is None else brackets.close_offsets[block_offset]
    return brackets.text[brackets.close_offsets[open_offset] : scope_end]


def _make_fixed_layout_blocker(brackets: BracketIndex, open_offset: int) -> PortBlocker:
    return PortBlocker(brackets.file, open_offset, "the list's length or order is fixed elsewhere")


def _insert_items(
    brackets: BracketIndex, open_offset: int, additions: Sequence[ListAddition]
) -> Iterator[PortResult]:
    """Insert `additions` in the list at `open_offset`, and update its declared size."""
    items = brackets.get_item_spans(open_offset)
    for item_index, text, target in additions:
        yield Edit(
            brackets.file,
            items[item_index].end,
            items[item_index].end,
            b", " + text,
            gained=(target,),
        )
    declaration_match = find_declaration(brackets, open_offset) if brackets.file.source else None
    if (
        declaration_match
        and declaration_match[size_group := "count" if declaration_match["count"] else "length"]
    ):
        if declaration_match[size_group].isdigit() and not _has_conditional_items(
            brackets, open_offset
        ):
            new_size = int(declaration_match[size_group]) + len(additions)
            yield Edit(brackets.file, *declaration_match.span(size_group), b"%d" % new_size)
        else:
            yield _make_fixed_layout_blocker(brackets, open_offset)


def _find_subscripts(scope: bytes, variable: bytes) -> set[bytes]:
    """Return the subscripts of `variable` in `scope`, except 0, whose item a port keeps."""
    return set(re.findall(rb"\b%b\s*\[\s*(-?\w+)\s*\]" % variable, scope)) - {b"0"}


def _iter_parallel_arrays(
    brackets: BracketIndex, scope: bytes, variable: bytes
) -> Iterator[tuple[bytes, int]]:
    """Yield the name and opening offset of each list in `scope` indexed in step with `variable`.

    An example is `values` in `names[i]` and `values[i]`.
    """
    position = (
        rb"(?:%(name)b\.index\(|[^;\n]{0,200}(?:- *|distance\( *)"
        rb"(?:%(name)b\.c?begin|(?:std::)?begin\(%(name)b\)))" % {b"name": variable}
    )
    indices = _find_subscripts(scope, variable) | {
        *re.findall(rb"(\w+)\s*=\s*" + position, scope),
        *re.findall(rb"for\s+(\w+)\s*,[^\n]*enumerate\(%b\)" % variable, scope),
    }
    patterns = [rb"(\w+)\s*\[\s*%b\s*\]" % index for index in indices] + [rb"(\w+)\[" + position]
    array_names = {name for pattern in patterns for name in re.findall(pattern, scope)}
    for arguments in re.findall(rb"\bzip\(([^()]*\b%b\b[^()]*)\)" % variable, scope):
        array_names.update(re.findall(rb"\w+", arguments))
    for array_name in sorted(array_names - {variable}):
        if match := re.search(
            rb"\b%b\s*(?:\[\w*\]\s*)?(?:=\s*\{?[{\[(]|\{\{?)" % array_name, brackets.text
        ):
            yield array_name, match.end() - 1


def _has_computed_length(brackets: BracketIndex, open_offset: int, variable: bytes) -> bool:
    """Return whether the length of `variable` comes from a size expression or a sentinel."""
    last_item = brackets.text[slice(*brackets.get_item_spans(open_offset)[-1])]
    length_pattern = rb"(?i:size\w*|count\w*|len\w*)[\s(]+%b\b|\b%b\.size\(" % (variable, variable)
    has_sentinel = SENTINEL_PATTERN.fullmatch(last_item.strip(b"{} ").split(b",")[0])
    return bool(has_sentinel or re.search(length_pattern, brackets.text))
