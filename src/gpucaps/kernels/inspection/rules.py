"""Compare the code objects that two targets have for one source file. Names are mangled."""

from collections.abc import Iterator, Mapping
from functools import cache
from math import ceil
from typing import Any

from gpucaps.kernels.inspection.decoder import can_decode, count_instructions
from gpucaps.kernels.inspection.reader import CodeObject
from gpucaps.lazy_regex import compile_lazily
from gpucaps.paths import load_data
from gpucaps.targets import Target

_MIN_SLOW_SIZE_RATIO = 1.1
_MAX_SLOW_DOT_RATIO = 0.5
# A larger function is decoded as a possible stub only if it is at most half as long as the donor's.
_SMALL_FUNCTION_BYTES = 256
_NUMBER = compile_lazily(r"[0-9]+")


def find_slow_functions(code: CodeObject, donor_code: CodeObject, major: int) -> list[str]:
    """Return the functions that are longer than in `donor_code`, with far fewer dot instructions.

    Device functions count too, because a kernel's inner loop may not be inlined.
    """

    def is_slow(name: str) -> bool:
        donor_count = count_instructions(donor_code.read_code(name), major).dot
        return donor_count > 0 and (
            count_instructions(code.read_code(name), major).dot <= donor_count * _MAX_SLOW_DOT_RATIO
        )

    return [
        name
        for name, size, donor_size in _iter_common_functions(code, donor_code, major)
        if size >= donor_size * _MIN_SLOW_SIZE_RATIO and is_slow(name)
    ]


def find_stubs(code: CodeObject, donor_code: CodeObject, major: int) -> list[str]:
    """Return the kernels that are stubs in `code` and have a body in `donor_code`.

    A library may instantiate a kernel once for each target, with a body only in the matching
    instance. Then an instance whose name differs only in numbers has a body only in `code`.
    """
    if not (stubs := _find_missing_bodies(code, donor_code, major)):
        return []
    per_target = {_NUMBER.sub("", name) for name in _find_missing_bodies(donor_code, code, major)}
    return [name for name in stubs if _NUMBER.sub("", name) not in per_target]


def find_workgroup_mismatches(code: CodeObject, member_code: CodeObject) -> list[str]:
    """Return the kernels of the generic `code` whose workgroup size differs in `member_code`."""
    return [
        name
        for name, kernel in code.kernels.items()
        if member_code.kernels.get(name, kernel).workgroup_size != kernel.workgroup_size
    ]


def has_launch_limits(target: Target) -> bool:
    """Return whether `find_oversized_kernels` has the limits of `target`."""
    return target.major in _load_limits()["majors"] and target.vgprs in _get_granules()


def find_oversized_kernels(donor_code: CodeObject, target: Target) -> list[str]:
    """Return the kernels whose largest workgroup needs more VGPRs than `target` has.

    All waves of a workgroup are resident at once, on one compute unit or, in WGP mode, on two.
    """
    oversized = []
    for name, kernel in donor_code.kernels.items():
        descriptor = donor_code.read_descriptor(name)
        lane_factor = descriptor.wave_size // 32
        granule = _get_granules()[target.vgprs] // lane_factor
        vgpr_count = ceil(max(descriptor.vgpr_count, kernel.vgpr_count) / granule) * granule
        simd_count = _load_limits()["simds_per_compute_unit"] * (2 if descriptor.wgp_mode else 1)
        waves_per_simd = ceil(kernel.workgroup_size / (descriptor.wave_size * simd_count))
        if waves_per_simd * vgpr_count > target.vgprs // lane_factor:
            oversized.append(name)
    return oversized


def _iter_common_functions(
    code: CodeObject, donor_code: CodeObject, major: int
) -> Iterator[tuple[str, int, int]]:
    """Yield the name and both sizes of each decodable function that both code objects define."""
    if can_decode(major):
        for name, (_, size) in code.functions.items():
            _, donor_size = donor_code.functions.get(name, (0, 0))
            if donor_size:
                yield name, size, donor_size


def _find_missing_bodies(code: CodeObject, other_code: CodeObject, major: int) -> list[str]:
    return [
        name
        for name, size, other_size in _iter_common_functions(code, other_code, major)
        if size < other_size and (size <= _SMALL_FUNCTION_BYTES or size * 2 <= other_size)
        if name in code.kernels
        if _is_stub(code.read_code(name), major) and not _is_stub(other_code.read_code(name), major)
    ]


def _is_stub(instructions: bytes, major: int) -> bool:
    """Return whether a kernel always traps, or returns without a way to store a result."""
    counts = count_instructions(instructions, major)
    return not counts.end or not (counts.memory or counts.call)


@cache
def _load_limits() -> Mapping[str, Any]:
    return dict(load_data("capability_db", "kernel_limits.json"))


@cache
def _get_granules() -> Mapping[int, int]:
    return {item["vgprs"]: item["allocation_granule"] for item in _load_limits()["register_files"]}
