"""Apply byte-range edits to a file, and generate the block that defines the macros they use."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.c_lexer import LINE_SPLICE
from gpucaps.source.lexer import BOM
from gpucaps.source.model import BLOCK_BEGIN, BLOCK_END, Source, SourceFile
from gpucaps.targets.feature_macros import Macro

_BLOCK_HEADER = BLOCK_BEGIN + b": written by gpucaps patch, and removed by its --revert */"
_INCLUDE_OR_SPLICE = compile_lazily(rb"#[ \t]*include|" + LINE_SPLICE)
_MODULE_DECLARATION = compile_lazily(rb"\s*(?:export\s+)?module\b[\w\s.:\[\]]*;[^\n]*\n")
_PRECOMPILED_HEADER = compile_lazily(rb'[ \t]*"[^"\n]*(?:pch|stdafx)\.h', re.IGNORECASE)


class Edit(NamedTuple):
    """A replacement of the original bytes `start` to `end` of `file` by `text`."""

    file: SourceFile
    start: int
    end: int
    text: bytes
    macros: tuple[Macro, ...] = ()  # defined before the edit; in the same string if it is in one
    gained: tuple[str, ...] = ()  # the targets that it enables; empty for an auxiliary edit


class Change(NamedTuple):
    """The contents of one file before and after a run. None means that it does not exist."""

    path: str
    before: bytes | None
    after: bytes | None


def build_changes(edits: Iterable[Edit], created_files: Mapping[str, bytes] = {}) -> list[Change]:
    """Return one change for each file in `edits` or `created_files`, sorted by path."""
    edits_by_file: dict[SourceFile, list[Edit]] = {}
    for edit in edits:
        edits_by_file.setdefault(edit.file, []).append(edit)
    changes = [
        Change(file.path, file.data, apply_edits(file, file_edits))
        for file, file_edits in edits_by_file.items()
    ]
    changes += (Change(path, None, data) for path, data in created_files.items())
    changes = [change for change in changes if change.before != change.after]
    return sorted(changes, key=lambda change: change.path)


def apply_edits(file: SourceFile, edits: Sequence[Edit]) -> bytes:
    """Return the contents of `file` with `edits` applied and their macros defined."""
    macros_by_location: dict[tuple[Source, int], dict[str, Macro]] = {}
    for edit in edits:
        if edit.macros:
            macros = macros_by_location.setdefault(_find_block_location(edit), {})
            macros.update((macro.name, macro) for macro in edit.macros)
    block_edits = [
        _build_block_edit(*location, sorted(macros.values()))
        for location, macros in macros_by_location.items()
    ]
    ordered_edits = sorted([*block_edits, *edits], key=lambda edit: (edit.start, edit.end))
    chunks = [file.data[: ordered_edits[0].start]]
    for edit, next_edit in pairwise([*ordered_edits, Edit(file, len(file.data), 0, b"")]):
        if next_edit.start < edit.end:
            raise ValueError(f"two edits overlap at {file.path}:{file.get_line_number(edit.start)}")
        chunks += (edit.text, file.data[edit.end : next_edit.start])
    return b"".join(chunks)


def _find_block_location(edit: Edit) -> tuple[Source, int]:
    """Return the source that contains `edit`, and the offset for its macro block."""
    file, offset = edit.file, edit.start
    embedded = file.embedded_source
    if (
        embedded
        and (literals := embedded.find_literal_group_at(offset))[0].start
        <= offset
        <= literals[-1].end
    ):
        chain_starts = (
            chain.start
            for chain in embedded.chains
            if literals[0].start <= chain.start <= offset < chain.end
        )
        line_start = max(embedded.code.rfind(b"\n", 0, offset) + 1, literals[0].start)
        return embedded, next(chain_starts, _skip_whitespace(embedded, line_start))
    if file.source is None:
        raise ValueError(f"cannot define macros at {file.path}:{file.get_line_number(offset)}")
    return file.source, 0


def _skip_whitespace(source: Source, offset: int) -> int:
    token = re.compile(rb"\S").search(source.code, offset)
    return token.start() if token else offset


def _build_block_edit(source: Source, offset: int, macros: list[Macro]) -> Edit:
    """Return the edit that defines `macros` in a new block, or in an existing one."""
    file = source.file
    newline = _get_embedded_newline(source, offset) if source.literal_groups else file.newline
    # A tool that embeds a file in a string may mishandle backslashes. A file with an `#include` is
    # not embedded, and one with a line continuation shows that backslashes work.
    can_wrap = not source.literal_groups and bool(_INCLUDE_OR_SPLICE.search(file.data))
    sections = {
        macro.name: newline.join(map(str.encode, macro.format_section(wrap=can_wrap)))
        for macro in macros
    }
    for start, end in file.generated_blocks:
        if source.literal_groups and start < offset and not source.code[end:offset].strip():
            return _merge_block(file, start, end, sections, newline)
        if not source.literal_groups and source.code[start:end].count(b"#"):
            return _merge_block(file, start, end, sections, newline)
    footer = BLOCK_END
    if not source.literal_groups:
        offset = _find_preamble_end(source)
        # Preserve line numbers, so that __LINE__ and assert() expand to the same values.
        footer = b"#line %d %b" % (file.get_line_number(offset), BLOCK_END)
    block = newline.join([_BLOCK_HEADER, *sections.values(), footer, b""])
    return Edit(file, offset, offset, block)


def _merge_block(
    file: SourceFile, start: int, end: int, sections: dict[str, bytes], newline: bytes
) -> Edit:
    """Replace or append `sections`, keyed by macro name, in the block from `start` to `end`."""
    block = file.data[start:end]
    for name, section in sections.items():
        pattern = rb"#ifndef %b\b.*?#endif /\* %b \*/" % (name.encode(), name.encode())
        if old_section := re.search(pattern, block, re.DOTALL):
            block = block[: old_section.start()] + section + block[old_section.end() :]
        else:
            body, _, footer = block.rpartition(newline)
            block = newline.join([body, section, footer])
    return Edit(file, start, end, block)


def _find_preamble_end(source: Source) -> int:
    """Return the offset of the first line after the license and the include guard of `source`."""
    end = len(BOM) if source.file.data.startswith(BOM) else 0
    if declaration := _MODULE_DECLARATION.match(source.code, end):
        return declaration.end()  # no directive may precede it
    guard_names = source.include_guard.names if source.include_guard else frozenset()
    for index, directive in enumerate(source.directives):
        if source.code[end : directive.start].strip() or not (
            (directive.keyword, directive.name) == ("pragma", "once")
            or (source.include_guard and directive.start == source.include_guard.start)
            or (directive.keyword == "define" and directive.name in guard_names and index < 3)
            # MSVC ignores everything before a precompiled header.
            or _PRECOMPILED_HEADER.match(source.text, directive.keyword_end)
        ):
            break
        end = source.code.find(b"\n", directive.end) + 1
    if end > len(BOM):
        return end
    return max(source.code.rfind(b"\n", 0, _skip_whitespace(source, 0)) + 1, end)


def _get_embedded_newline(source: Source, offset: int) -> bytes:
    """Return the line break and indentation of the string literal that contains `offset`."""
    data = source.file.data
    line_end = source.code.find(b"\n", offset)
    if data[line_end - 1 : line_end + 1] == b"\\n":
        return b"\\n"
    indent = data[data.rfind(b"\n", 0, offset) + 1 : offset]
    literal = next(
        literal for literal in source.find_literal_group_at(offset) if offset <= literal.end
    )
    if literal.has_escapes and data[line_end : line_end + 1] not in (b"\r", b"\n"):
        return b"\\n"
    return source.file.newline + (b"" if indent.strip() else indent)
