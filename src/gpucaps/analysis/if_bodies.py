"""Finds the code that a host check guards."""

import re

from gpucaps.analysis.host import HostCheck
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.bracket_matcher import BRACES, find_brackets, match_brackets

_IF_BODY_START = compile_lazily(rb"\s*\)?\s*(\{)?")
_ELSE_IF_START = compile_lazily(rb"(?:else\s*if|elif)[\s(]*\Z")
_IF_START = compile_lazily(rb"\bif\s*\(?\s*\Z")


def is_else_if(data: bytes, check: HostCheck) -> bool:
    """Return whether `check` is the condition of an `else if` or `elif` in the file `data`."""
    return bool(_ELSE_IF_START.search(data, max(0, check.start - 40), check.start))


def find_if_body(code: bytes, check: HostCheck, max_offset: int) -> tuple[int, int]:
    """Return the span of the statement that `check` guards; empty if it is no `if` condition."""
    match = _IF_BODY_START.match(code, check.end)
    if not match or not _IF_START.search(code, max(0, check.start - 20), check.start):
        return 0, 0
    if check.language == "python":
        line = code[code.rfind(b"\n", 0, check.start) + 1 : check.start]
        dedent = re.compile(rb"\n[ \t]{0,%d}\S" % (len(line) - len(line.lstrip())))
        end = dedent.search(code, check.end, max_offset)
        return check.end, end.start() if end else max_offset
    if not match[1]:
        return match.end(), code.find(b";", match.end(), max_offset) + 1 or max_offset
    start = match.start(1)
    length = match_brackets(find_brackets(code[start:max_offset], BRACES))[0]
    return start, start + length if length else max_offset
