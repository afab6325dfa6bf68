"""Find the AMDGPU builtins, inline assembly instructions and named operands in a source."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.target_masks import get_cached_mask
from gpucaps.fast_typing import Literal, NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.model import Branch, Source
from gpucaps.source.search import PrefixPattern
from gpucaps.targets import instructions

_BUILTIN = PrefixPattern(b"__builtin_amdgcn_", rb"\w+")
_ASM_STATEMENT = PrefixPattern(
    b"asm", rb"(?<![0-9A-Za-z]asm)(?:__)?(?:\s+(?:__)?(?:volatile|inline)_*)*\s*\([^:;]*"
)
_STRING_LITERAL = compile_lazily(rb'"[^"]*"')
_ASM_TOKEN = compile_lazily(rb"(?:;|//).*?(?:\\n|\n|$)|%\[\w*\]|\\.|([A-Za-z]\w+)", re.DOTALL)
_AVAILABILITY_QUERY = compile_lazily(rb"(?:has_builtin|is_invocable)\s*\(\s*\Z")


class InstructionUse(NamedTuple):
    """One use of a builtin, instruction or operand, with the mask of targets that support it."""

    offset: int
    kind: Literal["builtin", "instruction", "operand"]
    name: str
    supported_mask: int


_use_cache: WeakKeyDictionary[Source, list[InstructionUse]] = WeakKeyDictionary()


def find_instruction_uses(source: Source) -> list[InstructionUse]:
    """Return the uses in `source`, by offset. Names that LLVM does not define are omitted."""
    if source not in _use_cache:
        _use_cache[source] = sorted([*_iter_builtin_uses(source), *_iter_assembly_uses(source)])
    return _use_cache[source]


def find_branch_uses(branch: Branch | None) -> list[InstructionUse]:
    """Return the uses in the body of `branch`, including its nested chains."""
    if branch is None:
        return []
    uses = find_instruction_uses(branch.chain.source)
    return uses[bisect_left(uses, (branch.directive.end,)) : bisect_left(uses, (branch.end,))]


def get_supported_mask(uses: list[InstructionUse]) -> int:
    """Return the mask of the targets that support all of `uses`."""
    mask = get_passes().target_mask
    for use in uses:
        mask &= use.supported_mask
    return mask


def _iter_builtin_uses(source: Source) -> Iterator[InstructionUse]:
    for match in _BUILTIN.iter_matches(source.code):
        name, start = match[0].decode(), match.start()
        targets = instructions.find_targets_with_builtin(name)
        if targets is None or _AVAILABILITY_QUERY.search(source.code, max(0, start - 24), start):
            continue
        yield InstructionUse(start, "builtin", name, get_cached_mask(targets))


def _iter_assembly_uses(source: Source) -> Iterator[InstructionUse]:
    for statement in _ASM_STATEMENT.iter_matches(source.code):
        if b".if" in source.text[slice(*statement.span())]:
            continue  # assembler conditionals are not evaluated
        is_amdgpu_assembly = False
        for literal in _STRING_LITERAL.finditer(source.code, *statement.span()):
            for match in _ASM_TOKEN.finditer(source.text, *literal.span()):
                name = (match[1] or b"").decode()
                if "_" in name and (targets := instructions.find_targets_with_mnemonic(name)):
                    is_amdgpu_assembly = True
                    yield InstructionUse(
                        match.start(), "instruction", name, get_cached_mask(targets)
                    )
                elif is_amdgpu_assembly and (
                    targets := instructions.find_targets_with_operand(name)
                ):
                    yield InstructionUse(match.start(), "operand", name, get_cached_mask(targets))
