"""Interprets the allow-lists of a tree, and what is appended to them."""

import re

from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.host.names import split_identifier
from gpucaps.analysis.passes import get_passes
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.lexer import blank_non_code
from gpucaps.source.model import SourceFile
from gpucaps.source.search import iter_identifier_offsets

_GENERAL_LIST_TOKEN = compile_lazily(
    r"supported|allowed|valid|known|default|all|k|(?:amd)?(?:gpu)?s?|hip|rocm|cmake|gfx"
    r"|arch(?:s|es|itectures)?|targets"
)
# Matches after the name of a list, in blanked code.
_APPENDED_VALUES = compile_lazily(
    rb"\s*(?:\.\s*(?:append|extend|add|update|insert|push_back|emplace(?:_back)?)\s*\([^)]*"
    rb"|[+|]=?\s*[^\])};]*)"
)
_CMAKE_APPEND = compile_lazily(rb"(?:(?:AP|PRE)PEND\s+|\$\{)\Z")
_CMAKE_ARGUMENTS = compile_lazily(rb"[^)]*")


def is_general_list(check: HostCheck) -> bool:
    """Return whether `check` is an allow-list whose name, like SUPPORTED_ARCHS, has no feature."""
    words = split_identifier(check.name).split()
    return (
        check.kind == "allow-list"
        and bool(words)
        and all(map(_GENERAL_LIST_TOKEN.fullmatch, words))
    )


def get_appended_mask(file: SourceFile, check: HostCheck) -> int:
    """Return the targets that statements of `file` append to the list of `check`."""
    if not check.name:
        return 0
    name, code = check.name.encode("latin-1"), blank_non_code(file.data, check.language)
    mask = 0
    for offset in iter_identifier_offsets(name, code, 0, len(code)):
        if check.language != "cmake":
            match = _APPENDED_VALUES.match(code, offset + len(name))
        else:
            is_append = _CMAKE_APPEND.search(code, max(0, offset - 40), offset)
            match = _CMAKE_ARGUMENTS.match(code, offset) if is_append else None
        if match:
            text = file.data[match.start() : match.end()].decode("latin-1")
            mask |= get_passes().get_mask(re.findall(r"gfx[\w-]+", text))
    return mask
