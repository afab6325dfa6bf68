"""Result types and text helpers that the stages of a port share."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Edit
from gpucaps.source.model import SourceFile

OFFLOAD_ARCH_FLAG = "--offload-arch="
GLOBAL_CONSTANT_PATTERN = compile_lazily(rb"k[A-Z]\w*|_?[A-Z][A-Z\d_]+")

type Relatives = Mapping[str, str]  # target -> the relative whose branches it takes


class PortBlocker(NamedTuple):
    """Code at offset `start` of `file` that cannot be ported, which declines the whole port."""

    file: SourceFile
    start: int
    reason: str
    pack_key: Literal["leave", "followed", "ignore"] = "leave"  # the rule pack entry to suggest
    is_conflict: bool = False  # a condition names the target, and separates it from its relative


class UnportedLiteral(NamedTuple):
    """A relative's name used as a value, not in a check. The port reports it and keeps it."""

    file: SourceFile
    start: int


PortResult = Edit | PortBlocker | UnportedLiteral


def make_conflict_blocker(file: SourceFile, start: int, target: str, relative: str) -> PortBlocker:
    """Return a blocker for a condition that deliberately separates `target` from `relative`."""
    reason = f"the condition selects different branches for {target} and {relative}"
    return PortBlocker(file, start, reason, is_conflict=True)


def make_list_conflict_blocker(
    file: SourceFile, start: int, target: str, relative: str
) -> PortBlocker:
    """Return a blocker for a list or table that deliberately separates `target` from `relative`."""
    return PortBlocker(
        file, start, f"the list or table treats {target} differently from {relative}"
    )


def make_unsupported_blocker(file: SourceFile, start: int, relative: str) -> PortBlocker:
    """Return a blocker for a check for `relative` whose syntax the port does not support."""
    return PortBlocker(file, start, f"the check for {relative} has a form that cannot be rewritten")


def replace_target_name(text: bytes, relative: str, target: str) -> bytes:
    """Return `text` with `relative` replaced by `target`, in lowercase and in uppercase."""
    old, new = relative.encode(), target.encode()
    return text.replace(old, new).replace(old.upper(), new.upper())


def build_regex_alternative(pattern: str, target: str) -> bytes:
    """Return the suffix that makes the regex `pattern` match `target`, with the same anchors."""
    suffix = re.search(r"(?:\.\*|\(:\.\*\)\?)?\$?\Z", pattern)
    return f"|{'^' * pattern.startswith('^')}{target}{suffix[0] if suffix else ''}".encode()
