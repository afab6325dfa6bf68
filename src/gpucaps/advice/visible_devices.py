"""Parses the device masks (*_VISIBLE_DEVICES) as ROCr and HIP do, and narrows them.

A GPU index is an index into `Machine.gpus`. An ordinal is a number in a mask: an index into the
list of GPUs that this mask filters.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from gpucaps.advice.model import Setting
from gpucaps.advice.rocr_model import get_enumerated_gpu_indices, is_known_to_rocr
from gpucaps.fast_typing import NamedTuple
from gpucaps.hardware.model import Machine
from gpucaps.lazy_regex import compile_lazily
from gpucaps.stack.model import Runtime

ROCR_VARIABLE = "ROCR_VISIBLE_DEVICES"
HIP_VARIABLE = "HIP_VISIBLE_DEVICES"
CUDA_VARIABLE = "CUDA_VISIBLE_DEVICES"
OPENCL_VARIABLE = "GPU_DEVICE_ORDINAL"
MASK_VARIABLES = (ROCR_VARIABLE, HIP_VARIABLE, CUDA_VARIABLE, OPENCL_VARIABLE)
# Reported for a GPU without a UUID. HIP matches it to the first such GPU; ROCr never matches it.
_PLACEHOLDER_UUID = "GPU-XX"
_C_INTEGER = compile_lazily(r"([+-]?)(?:0X([0-9A-F]+)|(0[0-7]*)|([1-9][0-9]{0,9}))")


class ParsedDeviceMask(NamedTuple):
    variable: str | None  # None if no mask is set
    entries: dict[int, str]  # the ordinal or UUID text of each visible GPU, by GPU index, in order
    invalid_entry: str | None = None  # the entry at which the runtime stopped parsing


def parse_rocr_mask(machine: Machine) -> ParsedDeviceMask:
    """Apply ROCR_VISIBLE_DEVICES, the first filter. Ordinals include GPUs unknown to ROCr."""
    gpu_indices = get_enumerated_gpu_indices(machine)
    if ROCR_VARIABLE not in machine.environ or machine.platform == "windows":
        return _build_default_mask(gpu_indices)
    return _parse_mask(machine, ROCR_VARIABLE, gpu_indices, _parse_rocr_entry)


def parse_hip_mask(machine: Machine, gpu_indices: Sequence[int]) -> ParsedDeviceMask:
    """Apply HIP's mask, the second filter, to `gpu_indices`, the GPUs that ROCr passes to HIP.

    HIP reads CUDA_VISIBLE_DEVICES only if HIP_VISIBLE_DEVICES is unset.
    """
    variables = (name for name in (HIP_VARIABLE, CUDA_VARIABLE) if name in machine.environ)
    if (variable := next(variables, None)) is None:
        return _build_default_mask(gpu_indices)
    mask = _parse_mask(machine, variable, gpu_indices, _parse_hip_entry)
    if machine.platform == "windows":  # the mask filters GPUs but does not reorder them
        return ParsedDeviceMask(variable, dict(sorted(mask.entries.items())), mask.invalid_entry)
    return mask


def get_allowed_gpu_indices(machine: Machine, runtime: Runtime) -> list[int]:
    """Return the GPUs that the masks in `machine.environ` select, in order, ignoring overrides."""
    rocr_indices = list(parse_rocr_mask(machine).entries)
    known_indices = [
        index for index in rocr_indices if is_known_to_rocr(runtime, machine.gpus[index].target)
    ]
    mask = parse_hip_mask(machine, known_indices)
    # An ordinal beyond the GPUs that `runtime` knows refers to a GPU that an override enables.
    if mask.variable is None or mask.invalid_entry is not None:
        mask = parse_hip_mask(machine, rocr_indices)
    return list(mask.entries)


def narrow_device_masks(
    machine: Machine,
    selected_indices: Sequence[int],
    known_indices: Collection[int],
    reason: str,
    *,
    hip_only: bool = False,
) -> list[Setting]:
    """Return the settings under which HIP lists exactly `selected_indices`, in that order.

    `known_indices` are the GPUs whose target ROCr knows. The first setting carries `reason`.
    With `hip_only`, ROCR_VISIBLE_DEVICES is left unchanged.
    """
    rocr_entries = parse_rocr_mask(machine).entries
    rocr_indices = [index for index in rocr_entries if index in known_indices]
    if hip_only or machine.platform == "windows" or _has_nvidia_mask(machine):
        value = ",".join(str(rocr_indices.index(index)) for index in selected_indices)
        return [Setting(HIP_VARIABLE, value, reason)]
    value = ",".join(rocr_entries[index] for index in selected_indices)
    settings = [Setting(ROCR_VARIABLE, value, reason)]
    settings += [
        Setting(name, None, f"merged into {ROCR_VARIABLE}; the runtime would apply both masks")
        for name in (HIP_VARIABLE, CUDA_VARIABLE)
        if name in machine.environ
    ]
    if OPENCL_VARIABLE in machine.environ:
        settings.append(_renumber_opencl_mask(machine, rocr_indices, selected_indices))
    return settings


def align_cuda_mask(machine: Machine, hip_mask: str, reason: str) -> list[Setting]:
    """Return the settings that stop CUDA_VISIBLE_DEVICES from differing from `hip_mask`.

    They never expose an NVIDIA GPU that the current value hides.
    """
    cuda_mask = machine.environ.get(CUDA_VARIABLE, hip_mask)
    if cuda_mask == hip_mask:
        return []
    if {*hip_mask.split(",")} <= {*cuda_mask.split(",")}:
        return [Setting(CUDA_VARIABLE, hip_mask, reason)]
    return [] if _has_nvidia_mask(machine) else [Setting(CUDA_VARIABLE, None, reason)]


def get_device_masks(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in MASK_VARIABLES if name in environ}


def _has_nvidia_mask(machine: Machine) -> bool:
    """Return True if unsetting CUDA_VISIBLE_DEVICES could expose an NVIDIA GPU of `machine`."""
    return CUDA_VARIABLE in machine.environ and any(gpu.vendor == "nvidia" for gpu in machine.gpus)


def _renumber_opencl_mask(
    machine: Machine, rocr_indices: Sequence[int], selected_indices: Sequence[int]
) -> Setting:
    """Convert the ordinals of GPU_DEVICE_ORDINAL from `rocr_indices` to `selected_indices`."""
    entries = _parse_mask(machine, OPENCL_VARIABLE, rocr_indices, _parse_hip_entry).entries
    ordinals = [str(ordinal) for ordinal, index in enumerate(selected_indices) if index in entries]
    if len(ordinals) == len(selected_indices):
        return Setting(OPENCL_VARIABLE, None, f"merged into {ROCR_VARIABLE}")
    reason = f"selects the same GPUs, renumbered for the new {ROCR_VARIABLE}"
    return Setting(OPENCL_VARIABLE, ",".join(ordinals) or "-1", reason)


def _build_default_mask(gpu_indices: Sequence[int]) -> ParsedDeviceMask:
    return ParsedDeviceMask(
        None, {index: str(ordinal) for ordinal, index in enumerate(gpu_indices)}
    )


def _parse_mask(
    machine: Machine,
    variable: str,
    gpu_indices: Sequence[int],
    parse_entry: Callable[[str, list[str]], int],
) -> ParsedDeviceMask:
    """Filter `gpu_indices` by `variable`. `parse_entry` returns an ordinal, or -1 if invalid."""
    unique_ids = (machine.gpus[index].unique_id for index in gpu_indices)
    uuids = [
        f"GPU-{unique_id:016x}" if unique_id else _PLACEHOLDER_UUID for unique_id in unique_ids
    ]
    is_rocr = variable == ROCR_VARIABLE
    entries: dict[int, str] = {}
    for entry in machine.environ[variable].removesuffix(",").split(","):
        ordinal = parse_entry(entry, uuids)
        if not 0 <= ordinal < len(gpu_indices) or (is_rocr and gpu_indices[ordinal] in entries):
            # ROCr fails to start on an empty entry, unless every GPU is already listed.
            is_fatal = is_rocr and not entry.strip() and len(entries) < len(gpu_indices)
            return ParsedDeviceMask(variable, {} if is_fatal else entries, entry)
        entries.setdefault(gpu_indices[ordinal], entry.strip())
    return ParsedDeviceMask(variable, entries)


def _parse_rocr_entry(entry: str, uuids: list[str]) -> int:
    """Parse `entry` as a unique prefix of one of `uuids`, or as a C integer literal."""
    entry = entry.strip().upper()
    if entry.startswith("GPU-") and not _PLACEHOLDER_UUID.startswith(entry):
        ordinals = [ordinal for ordinal, uuid in enumerate(uuids) if uuid.upper().startswith(entry)]
        return ordinals[0] if len(ordinals) == 1 else -1
    if not (match := _C_INTEGER.fullmatch(entry)):
        return -1
    sign, *digit_groups = match.groups()
    groups_with_bases = zip(digit_groups, (16, 8, 10), strict=True)
    return next(int(sign + digits, base) for digits, base in groups_with_bases if digits)


def _parse_hip_entry(entry: str, uuids: list[str]) -> int:
    """Parse `entry` as a substring of one of `uuids`, or as a decimal number."""
    if "GPU-" in entry:
        return next((ordinal for ordinal, uuid in enumerate(uuids) if entry in uuid), -1)
    return int(entry) if re.fullmatch("0|[1-9][0-9]{0,8}", entry) else -1
