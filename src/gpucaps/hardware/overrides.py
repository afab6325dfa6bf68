"""Compute the target that the runtime reports for each GPU under HSA_OVERRIDE_GFX_VERSION."""

from collections.abc import Iterable, Mapping

from gpucaps.hardware.model import Claim, Gpu, Machine
from gpucaps.targets import format_target_name, parse_version

OVERRIDE_VARIABLE = "HSA_OVERRIDE_GFX_VERSION"
_MAX_VERSION = (63, 255, 255)


def parse_override(value: str) -> tuple[int, ...] | None:
    """Parse `value` as (major, minor, stepping); return None if the runtime rejects it."""
    parts = [part.lstrip().removeprefix("+") for part in value.split(".")]
    if len(parts) != 3 or not all(
        part.isascii() and part.isdecimal() and len(part) < 99 for part in parts
    ):
        return None
    version = tuple(map(int, parts))
    is_in_range = all(part <= limit for part, limit in zip(version, _MAX_VERSION, strict=True))
    return version if is_in_range else None


def format_override_value(target: str) -> str:
    """Return the override value that selects `target`, such as "10.3.0" for "gfx1030"."""
    return ".".join(map(str, parse_version(target)))


def compute_runtime_ids(gpus: Iterable[Gpu], cpu_nodes: Iterable[int]) -> dict[int, int]:
    """Map each KFD node of `gpus` and `cpu_nodes` to the n in `HSA_OVERRIDE_GFX_VERSION_<n>`.

    The runtime does not count a node that is denied with EPERM or ENOENT.
    """
    usable_nodes = [
        gpu.node for gpu in gpus if gpu.node is not None and gpu.denied in (None, "EACCES")
    ]
    return {node: index for index, node in enumerate(sorted({*cpu_nodes, *usable_nodes}))}


def _apply_override(value: str, driver_target: str | None) -> str | None:
    """Return the target reported under the override `value`, or None if `value` is invalid.

    `0.0.0` leaves `driver_target` unchanged.
    """
    version = parse_override(value)
    if version is None:
        return None
    return format_target_name(*version) if any(version) else driver_target


def add_reported_targets(machine: Machine) -> Machine:
    """Fill in each missing `reported_target` of `machine`, as ROCm 6.3 or later reports it."""
    ids = compute_runtime_ids(machine.gpus, machine.cpu_nodes)
    gpus = [
        _add_reported_target(gpu, ids[gpu.node], machine.environ)
        if gpu.node in ids and not gpu.reported_target
        else gpu
        for gpu in machine.gpus
    ]
    return machine._replace(gpus=tuple(gpus))


def _add_reported_target(gpu: Gpu, runtime_id: int, environ: Mapping[str, str]) -> Gpu:
    name, source = gpu.driver_target, "no override"
    candidates = (f"{OVERRIDE_VARIABLE}_{runtime_id}", OVERRIDE_VARIABLE)
    if variable := next(filter(environ.__contains__, candidates), None):
        name, source = _apply_override(environ[variable], name), variable
    claims = (*gpu.claims, Claim("reported_target", name, source)) if name else gpu.claims
    return gpu._replace(reported_target=name, claims=claims)
