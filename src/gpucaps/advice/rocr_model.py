"""A model of ROCr start-up: which GPUs it enumerates, under which targets, and when it fails.

Throughout `gpucaps.advice`, a GPU index is an index into `Machine.gpus`. The global override is
HSA_OVERRIDE_GFX_VERSION, and a per-GPU override is HSA_OVERRIDE_GFX_VERSION_<n>.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from gpucaps.fast_typing import Any
from gpucaps.hardware.model import Gpu, Machine
from gpucaps.hardware.overrides import (
    OVERRIDE_VARIABLE,
    compute_runtime_ids,
    format_override_value,
    parse_override,
)
from gpucaps.paths import load_data
from gpucaps.stack.model import Runtime
from gpucaps.targets import (
    find_target,
    format_target_name,
    load_curated_data,
    parse_release,
    parse_version,
    resolve_retired_name,
)

KFD_NODE, RENDER_DIRECTORY, WSL_NODE = "/dev/kfd", "/dev/dri", "/dev/dxg"
XNACK_VARIABLE = "HSA_XNACK"
WINDOWS_OVERRIDE_REASON = f"HIP on Windows does not support {OVERRIDE_VARIABLE}"
NO_NODES_REASON = "the report lacks the KFD node numbers that per-GPU overrides require"
_WSL_OVERRIDE_REASON = f"the WSL runtime aborts under {OVERRIDE_VARIABLE}"


@cache
def load_runtime_limits() -> Mapping[str, Any]:
    return dict(load_data("capability_db", "runtime_limits.json"))


def get_amd_gpu_indices(machine: Machine) -> list[int]:
    return [index for index, gpu in enumerate(machine.gpus) if gpu.vendor == "amd"]


def get_enumerated_gpu_indices(machine: Machine) -> list[int]:
    """Return the GPUs of `machine` that ROCR_VISIBLE_DEVICES can select, in ROCr's order."""
    amd_indices = get_amd_gpu_indices(machine)
    return [index for index in amd_indices if not get_exclusion_reason(machine, index)]


def get_exclusion_reason(machine: Machine, gpu_index: int) -> str | None:
    """Return why ROCr does not enumerate the GPU at `gpu_index`, or None if it does."""
    gpu = machine.gpus[gpu_index]
    if gpu.vendor != "amd":
        return "ROCm runs only on AMD GPUs"
    if gpu.denied in ("EPERM", "ENOENT"):
        return f"cannot open {format_render_node(gpu)} ({gpu.denied}), so the runtime skips the GPU"
    if gpu.kernel_driver not in (None, "amdgpu") and machine.platform == "linux":
        return f"ROCm requires the amdgpu driver, but this GPU is bound to {gpu.kernel_driver}"
    if gpu.node is not None or machine.platform != "linux":
        return None
    # A recording without any KFD node does not show which GPUs KFD supports.
    has_topology = (
        not machine.recorded or machine.cpu_nodes or any(other.node for other in machine.gpus)
    )
    return "the compute driver (KFD) has no node for this GPU" if has_topology else None


def find_blocking_nodes(machine: Machine) -> dict[str, str]:
    """Return the errno name of each device node of `machine` that makes ROCr fail to start."""
    errors = {KFD_NODE: machine.kfd_denied} if machine.kfd_denied else {}
    gpus = (machine.gpus[index] for index in get_enumerated_gpu_indices(machine))
    return {**errors, **{format_render_node(gpu): gpu.denied for gpu in gpus if gpu.denied}}


def format_render_node(gpu: Gpu) -> str:
    """Return the path of the render node of `gpu`, or a description if the path is unknown."""
    if gpu.render_minor:
        return f"{RENDER_DIRECTORY}/renderD{gpu.render_minor}"
    return "the GPU's render node"


def list_device_nodes(machine: Machine) -> tuple[str, ...]:
    """Return the device nodes of `machine` to pass to a container.

    The nodes of hidden GPUs are included, because omitting one would renumber the other GPUs.
    """
    if machine.platform != "linux":
        return (WSL_NODE,) if machine.platform == "wsl" else ()
    gpus = [machine.gpus[index] for index in get_enumerated_gpu_indices(machine)]
    if all(gpu.render_minor for gpu in gpus):
        return (KFD_NODE, *map(format_render_node, gpus))
    return (KFD_NODE, RENDER_DIRECTORY)


def get_per_gpu_variables(machine: Machine) -> dict[int, str]:
    """Return the per-GPU override variable, by GPU index, of each GPU whose KFD node is known."""
    nodes = {index: gpu.node for index, gpu in enumerate(machine.gpus) if gpu.node is not None}
    # In a truncated report that lacks the CPU nodes, the GPU nodes are still numbered after them.
    cpu_nodes = machine.cpu_nodes or range(min(nodes.values(), default=0))
    suffixes = compute_runtime_ids(machine.gpus, cpu_nodes)
    return {
        index: f"{OVERRIDE_VARIABLE}_{suffixes[node]}"
        for index, node in nodes.items()
        if node in suffixes
    }


def explain_override_limit(machine: Machine) -> str | None:
    """Return why no override works on the platform of `machine`, or None if overrides work."""
    return {"windows": WINDOWS_OVERRIDE_REASON, "wsl": _WSL_OVERRIDE_REASON}.get(machine.platform)


def explain_donor_limit(machine: Machine, runtime: Runtime, target: str) -> str | None:
    """Return why no GPU of `machine` with `target` can run under an override, or None."""
    if limit := explain_override_limit(machine):
        return limit
    if has_per_gpu_variables(machine):
        return None
    if not find_major_version_conflicts(machine, runtime, parse_version(target)[0]):
        return None
    return f"a global override fails beside a GPU of another major version, and {NO_NODES_REASON}"


def find_major_version_conflicts(machine: Machine, runtime: Runtime, major: int) -> list[int]:
    """Return the GPUs, masked or not, for which an override to `major` fails `hsa_init`."""
    has_rule = runtime.rejects_cross_major_override
    if has_rule is False or (has_rule is None and runtime.per_gpu_override is False):
        return []
    return [
        index
        for index in get_enumerated_gpu_indices(machine)
        if (target := machine.gpus[index].target) and parse_version(target)[0] != major
    ]


def has_per_gpu_variables(machine: Machine) -> bool:
    return get_per_gpu_variables(machine).keys() >= set(get_enumerated_gpu_indices(machine))


def explain_per_gpu_override_limit(machine: Machine, runtime: Runtime) -> str | None:
    """Return why `runtime` ignores per-GPU overrides on `machine`, or None if it reads them."""
    if machine.platform == "wsl":
        return "WSL does not support per-GPU overrides"
    if runtime.per_gpu_override is False:
        first_release = load_curated_data()["runtime"]["per_gpu_override"]["since"]
        return f"per-GPU overrides require ROCm {first_release} or later"
    return None


def find_override_variables(environ: Mapping[str, str]) -> list[str]:
    """Return the sorted names of the global and per-GPU overrides in `environ`."""
    return sorted(
        name
        for name in environ
        if name == OVERRIDE_VARIABLE
        or (
            name.startswith(OVERRIDE_VARIABLE) and re.fullmatch(f"{OVERRIDE_VARIABLE}_[0-9]+", name)
        )
    )


def parse_override_target(value: str) -> str | None:
    """Return the target that the override `value` selects; None if it is malformed or 0.0.0."""
    version = parse_override(value)
    return format_target_name(*version) if version and any(version) else None


def add_implied_overrides(machine: Machine) -> Machine:
    """Return `machine` with the overrides that its recorded report implies added to `environ`.

    A report has no environment, but a `reported_target` that differs from `target` shows that an
    override was set.
    """
    if not machine.recorded or machine.platform == "windows":
        return machine
    if find_override_variables(machine.environ):
        return machine
    gpus = {index: machine.gpus[index] for index in get_enumerated_gpu_indices(machine)}
    reported_targets = {gpu.reported_target for gpu in gpus.values()}
    per_gpu_variables = get_per_gpu_variables(machine) if len(reported_targets) > 1 else {}
    overrides = {
        per_gpu_variables.get(index, OVERRIDE_VARIABLE): format_override_value(reported)
        for index, gpu in gpus.items()
        if gpu.target and (reported := gpu.reported_target) and not reported.endswith("generic")
        if reported != gpu.driver_target and resolve_retired_name(reported) != gpu.target
    }
    return machine._replace(environ={**machine.environ, **overrides})


def is_known_target(runtime: Runtime, target: str) -> bool:
    """Return True if ROCr and HIP both support `target`. An unknown `runtime` counts as current."""
    if runtime.known_targets is not None:
        return target in runtime.known_targets
    entry = find_target(target)
    return not (entry and entry.first_rocm and is_older_than(runtime, entry.first_rocm))


def is_known_to_rocr(runtime: Runtime, target: str | None) -> bool:
    """Return True if the ROCr of `runtime` supports `target`.

    A GPU that ROCr supports and HIP does not is unusable, but has an index in HIP_VISIBLE_DEVICES.
    """
    return target in (runtime.rocr_targets or ()) or is_known_target(runtime, target or "")


def is_older_than(runtime: Runtime, release: tuple[int, ...]) -> bool:
    """Return True if `runtime` is known to predate the ROCm `release`."""
    if runtime.version is not None:
        return runtime.version < release
    per_gpu_override_release = parse_release(
        load_curated_data()["runtime"]["per_gpu_override"]["since"]
    )
    return runtime.per_gpu_override is False and per_gpu_override_release <= release


def is_in_release_range(runtime: Runtime, limit: Mapping[str, Any]) -> bool:
    """Return True if `runtime.version` is known and in [`limit["since"]`, `limit["before"]`)."""
    return (
        runtime.version is not None
        and runtime.version >= parse_release(limit.get("since", "0"))
        and ("before" not in limit or runtime.version < parse_release(limit["before"]))
    )


def can_enable_xnack(machine: Machine) -> bool:
    """Return True if KFD accepts HSA_XNACK=1 for all GPUs of `machine`, including hidden GPUs."""
    targets = (
        find_target(machine.gpus[index].target) for index in get_enumerated_gpu_indices(machine)
    )
    unsupported_majors = load_runtime_limits()["xnack_refused"]["majors"]
    return machine.platform == "linux" and all(
        target and target.major not in unsupported_majors for target in targets
    )


def is_xnack_enabled(machine: Machine) -> bool:
    return machine.environ.get(XNACK_VARIABLE) == "1" and can_enable_xnack(machine)


def is_integrated(gpu: Gpu) -> bool:
    return gpu.uma is True


def format_gpu_label(gpus: Sequence[Gpu], gpu_index: int) -> str:
    """Return the name of `gpus[gpu_index]` for messages, with the index if there are several."""
    gpu = gpus[gpu_index]
    name = gpu.target or gpu.name or gpu.vendor or "unknown"
    return name if len(gpus) == 1 else f"{name} (GPU {gpu_index})"
