"""Patch a library's host code to treat the target as its donor, as an override would.

rocBLAS maps the GPU name to a number (`name.find("gfx1030")` gives 1030), and selects wave64
kernels if no name matches. The string in the donor's comparison is therefore relabeled too.
"""

import re
import struct
from collections.abc import Mapping
from typing import Any

from gpucaps.errors import Declined
from gpucaps.kernels import elf
from gpucaps.kernels.file_range import FileRange
from gpucaps.lazy_regex import compile_lazily
from gpucaps.shims.relabel import ByteEdit, TargetMapping
from gpucaps.targets import get_all_targets

# x86-64: `lea OFFSET(%rip), REGISTER`, and the first byte of `mov $NUMBER, REGISTER`.
_LEA_INSTRUCTION = compile_lazily(
    rb"(?s)(?=[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](.{4}))"
)
_LEA_SIZE, _MOV_OPCODES = 7, range(0xB8, 0xC0)
_FOURTH_ARGUMENT = b"\xb9"  # mov $NUMBER, %ecx
_CALL_SETUP_BYTES, _FUNCTION_BYTES = 24, 1024  # one call's setup; comparisons with 20 names


def build_host_edits(
    file_range: FileRange, header: elf.Elf, mapping: TargetMapping, name_test: Mapping[str, Any]
) -> list[ByteEdit]:
    """Return the edits that replace the donor's name in the comparison `name_test` describes.

    Raise Declined if the library needs the edits for correct results and none can be located.
    """
    if not all(
        has_symbol(file_range, header, name.encode() + b"\0") for name in name_test["symbols"]
    ):
        return []
    offsets = _find_compared_strings(file_range, header, mapping.donor)
    default_wave_size = name_test["unnamed_wave_size"]
    is_default_correct = get_all_targets()[mapping.target].wave_size == default_wave_size
    if not (
        offsets or is_default_correct or _find_compared_strings(file_range, header, mapping.target)
    ):
        raise Declined(
            f"the host code would treat {mapping.target} as a wave{default_wave_size} GPU "
            f"and give wrong results, and it has no recognizable comparison with {mapping.donor}"
        )
    return [(offset, mapping.target.encode()) for offset in sorted(offsets)]


def has_symbol(file_range: FileRange, header: elf.Elf, prefix: bytes) -> bool:
    """Return whether the name of a defined or imported dynamic symbol starts with `prefix`."""
    tables = (section for section in header.sections if section.name == ".dynstr")
    return any(
        b"\0" + prefix in file_range.read_up_to(section.offset, section.size) for section in tables
    )


def _find_compared_strings(file_range: FileRange, header: elf.Elf, name: str) -> set[int]:
    """Return the file offsets of the strings `name` that the host code compares.

    A match is passed to a call with its length, shortly before a `mov` of the number in `name`.
    """
    digits = name.removeprefix("gfx")
    text_section = next((section for section in header.sections if section.name == ".text"), None)
    if text_section is None or not digits.isdigit():
        return set()
    code, expected = (
        file_range.read_up_to(text_section.offset, text_section.size),
        name.encode() + b"\0",
    )
    length_instruction = _FOURTH_ARGUMENT + struct.pack(
        "<I", len(name)
    )  # absent in Tensile's name tables
    load_segments = [segment for segment in header.segments if segment.type == elf.LOAD]
    base = next(
        (
            segment.address - segment.offset
            for segment in load_segments
            if 0 <= text_section.offset - segment.offset < segment.size
        ),
        0,
    )
    addresses = {
        base
        + text_section.offset
        + lea_match.start()
        + _LEA_SIZE
        + struct.unpack("<i", lea_match[1])[0]
        for number_match in re.finditer(re.escape(struct.pack("<I", int(digits))), code)
        if code[number_match.start() - 1] in _MOV_OPCODES
        for lea_match in _LEA_INSTRUCTION.finditer(
            code, max(number_match.start() - _FUNCTION_BYTES, 0), number_match.end()
        )
        if length_instruction
        in code[
            max(lea_match.start() - _CALL_SETUP_BYTES, 0) : lea_match.start() + _CALL_SETUP_BYTES
        ]
    }
    offsets = (
        segment.offset + address - segment.address
        for address in addresses
        for segment in load_segments
        if 0 <= address - segment.address < segment.size
    )
    return {
        offset for offset in offsets if file_range.read_up_to(offset, len(expected)) == expected
    }
