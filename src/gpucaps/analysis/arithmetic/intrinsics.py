"""Models of the integer dot products, and of the instructions that emulate them in assembly.

The semantics are those of LLVM's IntrinsicsAMDGPU.td and of AMD's Vega ISA manual.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache

from gpucaps.analysis.arithmetic.model import UnsupportedCodeError, extract_bits
from gpucaps.lazy_regex import compile_lazily

DOT_BUILTIN = compile_lazily(r"__builtin_amdgcn_(s|u|su)dot([248])")

_OPERAND = compile_lazily(r"(sext\()?%(\d+)(?(1)\))|(0|[1-9]\d*|0x[\da-f]+)")
_SELECTOR = compile_lazily(r"src([01])_sel:(?:(BYTE)_([0-3])|WORD_([01])|DWORD)")
_DEFAULT_MODIFIERS = ("dst_sel:DWORD", "dst_unused:UNUSED_PAD")

# An operand index or None, a literal, a bit offset, a bit width, and whether to sign-extend.
type _Source = tuple[int | None, int, int, int, bool]
type _Instruction = tuple[Callable[..., int], int, list[_Source]]


def compute_dot_product(kind: str, element_count: int, arguments: Sequence[int]) -> int:
    """Return the 32 result bits of the builtin `kind` ("s", "u" or "su") for `arguments`."""
    if len(arguments) != (6 if kind == "su" else 4):
        raise UnsupportedCodeError("a dot product with the wrong argument count")
    if kind == "su":
        is_a_signed, a, is_b_signed, b, accumulator, is_clamped = arguments
        if is_clamped and not (is_a_signed or is_b_signed):
            raise UnsupportedCodeError("clamping of sudot with two unsigned operands")
    else:
        a, b, accumulator, is_clamped = arguments
        is_a_signed = is_b_signed = kind == "s"
    width = 32 // element_count
    total = extract_bits(accumulator, 0, 32, is_signed=kind != "u") + sum(
        extract_bits(a, offset, width, is_signed=bool(is_a_signed))
        * extract_bits(b, offset, width, is_signed=bool(is_b_signed))
        for offset in range(0, 32, width)
    )
    if is_clamped:
        minimum = 0 if kind == "u" else -(2**31)
        total = max(minimum, min(total, minimum + 2**32 - 1))
    return total % 2**32


def multiply_24(a: int, b: int, *, is_signed: bool) -> int:
    """Return the product of the low 24 bits of `a` and `b`."""
    return extract_bits(a, 0, 24, is_signed=is_signed) * extract_bits(b, 0, 24, is_signed=is_signed)


def _extract_field(value: int, offset: int, width: int, *, is_signed: bool) -> int:
    if not 0 < width < 32 or offset + width > 32:
        raise UnsupportedCodeError("a bit field outside its register")
    return extract_bits(value, offset, width, is_signed=is_signed)


# The source operand count and the result of each mnemonic.
_OPERATIONS: dict[str, tuple[int, Callable[..., int]]] = {
    "v_mov_b32": (1, lambda a: a),
    "v_add_u32": (2, lambda a, b: a + b),
    "v_add_nc_u32": (2, lambda a, b: a + b),
    "v_add3_u32": (3, lambda a, b, c: a + b + c),
    "v_mul_lo_u32": (2, lambda a, b: a * b),
    "v_mul_i32_i24": (2, lambda a, b: multiply_24(a, b, is_signed=True)),
    "v_mul_u32_u24": (2, lambda a, b: multiply_24(a, b, is_signed=False)),
    "v_mad_i32_i24": (3, lambda a, b, c: multiply_24(a, b, is_signed=True) + c),
    "v_mad_u32_u24": (3, lambda a, b, c: multiply_24(a, b, is_signed=False) + c),
    "v_bfe_i32": (3, lambda a, b, c: _extract_field(a, b, c, is_signed=True)),
    "v_bfe_u32": (3, lambda a, b, c: _extract_field(a, b, c, is_signed=False)),
}


def run_assembly(template: str, constraints: Sequence[str], registers: dict[int, int]) -> None:
    """Run `template`. `registers` maps the index of each operand that has a value to 32 bits."""
    are_inputs_clobbered = False
    for operation, destination, sources in _parse_assembly(template):
        values = []
        for index, literal, offset, width, is_signed in sources:
            if index is not None and (
                index not in registers or (are_inputs_clobbered and constraints[index] == "v")
            ):
                raise UnsupportedCodeError(f"assembly that reads the undefined operand %{index}")
            value = literal if index is None else registers[index]
            values.append(extract_bits(value, offset, width, is_signed=is_signed))
        if destination >= len(constraints) or constraints[destination][0] not in "=+":
            raise UnsupportedCodeError(f"assembly that writes the input operand %{destination}")
        # Without `&`, the compiler may give an output the register of an input.
        are_inputs_clobbered |= constraints[destination] == "=v"
        registers[destination] = operation(*values) % 2**32


@cache
def _parse_assembly(template: str) -> list[_Instruction]:
    text = re.sub(r"\\\r?\n", "", template).replace("\\t", " ")
    return [_parse_instruction(line) for line in text.split("\\n") if line.strip()]


def _parse_instruction(line: str) -> _Instruction:
    error = UnsupportedCodeError(f"the instruction `{line.strip()}`")
    mnemonic, *fields = line.replace(",", " ").split()
    source_count, operation = _OPERATIONS.get(re.sub("_(sdwa|e32|e64)$", "", mnemonic), (0, int))
    operands = [match for field in fields if (match := _OPERAND.fullmatch(field))]
    if not source_count or len(operands) != source_count + 1 or not operands[0][2]:
        raise error
    selections = {}
    for modifier in fields[len(operands) :]:
        if selector := _SELECTOR.fullmatch(modifier):
            width = 8 if selector[2] else 16 if selector[4] else 32
            selections[int(selector[1])] = int(selector[3] or selector[4] or 0) * width, width
        elif modifier not in _DEFAULT_MODIFIERS:
            raise error
    sources: list[_Source] = [
        (
            int(operand[2]) if operand[2] else None,
            int(operand[3] or "0", 0),
            *selections.get(position, (0, 32)),
            bool(operand[1]),
        )
        for position, operand in enumerate(operands[1:])
    ]
    return operation, int(operands[0][2]), sources
