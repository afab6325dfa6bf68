"""Compute line-based diffs, to print a patch file or to reverse a patch around later edits."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Change

CONTEXT_LINE_COUNT = 3
_NEEDS_ESCAPE = compile_lazily(rb'[\x00-\x1f"\\\x7f]')


class _Hunk(NamedTuple):
    """A replacement of the base lines `start` to `end` (exclusive) by `lines`."""

    start: int
    end: int
    lines: list[bytes]


def format_unified_diff(changes: Iterable[Change]) -> bytes:
    """Format `changes` for `git apply` and `patch -p1`, reproducibly: without timestamps."""
    return b"".join(line for change in changes for line in _iter_diff_lines(change))


def reverse_patch(before: bytes, after: bytes, current: bytes) -> bytes | None:
    """Remove the change from `before` to `after` from `current`. Return None on a conflict."""
    added_lines = _get_distinctive_lines(after) - _get_distinctive_lines(before)
    if added_lines and added_lines.isdisjoint(_get_distinctive_lines(current)):
        return current  # the file was replaced, and contains nothing of the patch
    base_lines = _split_lines(after)
    reverse_hunks = _compute_hunks(base_lines, _split_lines(before))
    user_hunks = _compute_hunks(base_lines, _split_lines(current))
    lines: list[bytes] = []
    position = 0
    for hunk in sorted([*reverse_hunks, *(h for h in user_hunks if h not in reverse_hunks)]):
        if hunk.start < position:
            return None
        lines += base_lines[position : hunk.start] + hunk.lines
        position = hunk.end
    return b"".join(lines + base_lines[position:])


def find_original_line(before: bytes, after: bytes, line: int) -> int:
    """Return the number in `before` of line `line` of `after`, or of the line that it replaced."""
    shift = 0
    for start, end, lines in _compute_hunks(_split_lines(after), _split_lines(before)):
        if line <= start:
            break
        if line <= end:
            return start + shift + max(min(line - start, len(lines)), 1)
        shift += len(lines) - (end - start)
    return line + shift


def _get_distinctive_lines(data: bytes) -> set[bytes]:
    """Return the stripped lines of `data`, except short ones such as `#else` or a brace."""
    return {line.strip() for line in _split_lines(data) if len(line.strip()) > len("#endif")}


def _split_lines(data: bytes | None) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", data or b"")


def _compute_hunks(old_lines: list[bytes], new_lines: list[bytes]) -> list[_Hunk]:
    hunks: list[_Hunk] = []
    for (old_anchor, new_anchor), (old_end, new_end) in pairwise(
        _iter_anchors(old_lines, new_lines)
    ):
        base = old_anchor + 1
        old_segment, new_segment = old_lines[base:old_end], new_lines[new_anchor + 1 : new_end]
        if old_segment == new_segment:
            continue
        opcodes = SequenceMatcher(None, old_segment, new_segment).get_opcodes()
        for tag, start, end, new_start, new_stop in opcodes:
            if tag != "equal":
                hunks.append(_Hunk(base + start, base + end, new_segment[new_start:new_stop]))
    return hunks


def _iter_anchors(old_lines: list[bytes], new_lines: list[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the index in `old_lines` and in `new_lines` of each line that is unique in both.

    Splitting at these anchors avoids the quadratic time of difflib on many similar edits.
    """
    old_counts, new_counts = Counter(old_lines), Counter(new_lines)
    new_indices = {line: index for index, line in enumerate(new_lines)}
    yield -1, (last_new_index := -1)
    for old_index, line in enumerate(old_lines):
        if old_counts[line] == new_counts[line] == 1 and new_indices[line] > last_new_index:
            yield old_index, (last_new_index := new_indices[line])
    yield len(old_lines), len(new_lines)


def _iter_diff_lines(change: Change) -> Iterator[bytes]:
    yield b"--- %b\n" % _format_file_label("a/", change.path, change.before)
    yield b"+++ %b\n" % _format_file_label("b/", change.path, change.after)
    old_lines = _split_lines(change.before)
    groups: list[list[_Hunk]] = []
    for hunk in _compute_hunks(old_lines, _split_lines(change.after)):
        if not groups or hunk.start - groups[-1][-1].end > 2 * CONTEXT_LINE_COUNT:
            groups.append([])
        groups[-1].append(hunk)
    line_offset = 0
    for group in groups:
        position = start = max(group[0].start - CONTEXT_LINE_COUNT, 0)
        end = min(group[-1].end + CONTEXT_LINE_COUNT, len(old_lines))
        added_count = sum(len(hunk.lines) - (hunk.end - hunk.start) for hunk in group)
        new_range = _format_range(start + line_offset, end + line_offset + added_count)
        yield b"@@ -%b +%b @@\n" % (_format_range(start, end), new_range)
        for hunk in group:
            yield from _prefix_lines(b" ", old_lines[position : hunk.start])
            yield from _prefix_lines(b"-", old_lines[hunk.start : hunk.end])
            yield from _prefix_lines(b"+", hunk.lines)
            position = hunk.end
        yield from _prefix_lines(b" ", old_lines[position:end])
        line_offset += added_count


def _format_file_label(prefix: str, path: str, data: bytes | None) -> bytes:
    if data is None:
        return b"/dev/null"
    label = os.fsencode(prefix + path)
    if _NEEDS_ESCAPE.search(label):
        return b'"%b"' % _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % ord(match[0]), label)
    return label + b"\t" if b" " in label else label


def _format_range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _prefix_lines(prefix: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        suffix = b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n"
        yield prefix + line + suffix
