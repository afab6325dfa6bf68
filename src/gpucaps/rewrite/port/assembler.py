"""Evaluates assembler conditions on the processor's version. Assembly is never edited."""

import operator
import re
from collections.abc import Iterator

from gpucaps.analysis.evaluator import compute_residual
from gpucaps.analysis.host.numeric_checks import list_processors
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.port.model import PortBlocker, Relatives
from gpucaps.source.expression_parser import parse_expression
from gpucaps.source.model import SourceFile
from gpucaps.targets import parse_version

SYMBOL_PREFIXES = b".amdgcn.gfx_generation_", b".option.machine_version_"
_GENERATION_LINE = compile_lazily(rb"\.(?:amdgcn\.gfx_generation|option\.machine_version)_")
_ASSEMBLER_CONDITION = compile_lazily(rb"\s*\.(?:else)?if\b")
_BLOCK_KEYWORD = compile_lazily(rb"\s*\.(if|else|endif)")
# These lines define or record the version, and select nothing.
_VERSION_DEFINITION = compile_lazily(
    rb"\s*(?:\.(?:set|ifn?def)\s+\.option\.machine_version_|amd_machine_version_|\.error\b)"
)
_GENERATION_TEST = compile_lazily(
    _GENERATION_LINE.pattern + rb"(number|major|minor|stepping)\b"
    rb"(?:\s*([=!<>]=|[<>])\s*(\d{1,3})(?=[ \t]*(?:[)\r\n]|&&|\|\||\Z)))?"
)
_COMPARISON_OPERATORS = {
    b"==": operator.eq,
    b"!=": operator.ne,
    b"<": operator.lt,
    b"<=": operator.le,
    b">": operator.gt,
    b">=": operator.ge,
}
_INDEX_BY_FIELD = {b"number": 0, b"major": 0, b"minor": 1, b"stepping": 2}


def iter_assembler_blockers(
    file: SourceFile, code: bytes, relatives: Relatives
) -> Iterator[PortBlocker]:
    """Yield a blocker for each line of `code`, the code of `file`, that separates `relatives`."""
    if not _GENERATION_LINE.search(code):
        return
    for target, relative in relatives.items():
        if {target, relative} <= set(list_processors()):
            reason = f"the assembler condition separates {target} from {relative}"
            for offset in _iter_separating_offsets(code, target, relative):
                yield PortBlocker(file, offset, reason)


def _iter_separating_offsets(code: bytes, target: str, relative: str) -> Iterator[int]:
    """Yield the offset of each reachable line that differs between `target` and `relative`."""
    is_skipped: list[bool] = []  # for each enclosing `.if`, whether both skip the current branch
    for match in re.finditer(rb"[^\n]+", code):
        line, keyword = match[0], _BLOCK_KEYWORD.match(match[0])
        if keyword and keyword[1] != b"if" and is_skipped:
            is_skipped.pop()
        results: list[object] = []
        if _GENERATION_LINE.search(line) and not _VERSION_DEFINITION.match(line):
            results = [_reduce_line(line, name) for name in (target, relative)]
            if results[0] != results[1] and not any(is_skipped):
                yield match.start()
        if keyword and keyword[1] != b"endif":
            is_skipped.append(results == [False, False])


def _reduce_line(line: bytes, processor: str) -> object:
    """Return the result of the assembler condition `line` on `processor`, or its residual text."""

    def substitute_test(match: re.Match[bytes]) -> bytes:
        field = parse_version(processor)[_INDEX_BY_FIELD[match[1]]]
        if not match[2]:
            return b"%d" % field
        return b"TRUE" if _COMPARISON_OPERATORS[match[2]](field, int(match[3])) else b"FALSE"

    text = _GENERATION_TEST.sub(substitute_test, line)
    if keyword := _ASSEMBLER_CONDITION.match(text):
        node = parse_expression(text, keyword.end(), len(text))
        result = compute_residual(node, lambda leaf: {"TRUE": True, "FALSE": False}.get(leaf.name))
        if isinstance(result, bool):
            return result
    return text
