"""Converts a GPU selection into override, device mask and shim settings."""

from collections.abc import Mapping

from gpucaps.advice.applications import find_application_title, find_global_override_application
from gpucaps.advice.candidates import PlanRequest
from gpucaps.advice.model import Setting
from gpucaps.advice.overrides import explain_override_fault, explain_start_failure
from gpucaps.advice.rocr_model import (
    find_major_version_conflicts,
    find_override_variables,
    format_gpu_label,
    get_enumerated_gpu_indices,
    get_per_gpu_variables,
    is_known_to_rocr,
)
from gpucaps.advice.routes import RouteCandidate
from gpucaps.advice.selection import GpuSelection, needs_per_gpu_overrides, select_gpus
from gpucaps.advice.shim_state import ReadyShim, ShimState
from gpucaps.advice.visible_devices import (
    HIP_VARIABLE,
    ROCR_VARIABLE,
    align_cuda_mask,
    get_allowed_gpu_indices,
    get_device_masks,
    narrow_device_masks,
    parse_hip_mask,
    parse_rocr_mask,
)
from gpucaps.hardware.model import Machine
from gpucaps.hardware.overrides import OVERRIDE_VARIABLE, format_override_value
from gpucaps.stack.model import Stack
from gpucaps.targets import parse_version


def assign_override_variables(
    machine: Machine, stack: Stack, routes: Mapping[int, RouteCandidate]
) -> dict[int, str]:
    """Return the override variable, by GPU index, of each entry of `routes` that needs one."""
    is_per_gpu = needs_per_gpu_overrides(routes) or (
        _find_global_override_conflicts(machine, stack, routes)
        and not find_global_override_application(stack)
    )
    per_gpu_variables = get_per_gpu_variables(machine) if is_per_gpu else {}
    return {
        index: per_gpu_variables.get(index, OVERRIDE_VARIABLE)
        for index, candidate in routes.items()
        if candidate.donor_verdict
    }


def _find_global_override_conflicts(
    machine: Machine, stack: Stack, routes: Mapping[int, RouteCandidate]
) -> list[int]:
    """Return the GPUs that would stop the runtime under the first override of `routes`."""
    donor = next((item.runtime_target for item in routes.values() if item.donor_verdict), None)
    if donor is None:
        return []
    return find_major_version_conflicts(machine, stack.runtime, parse_version(donor)[0])


def build_override_settings(
    machine: Machine, stack: Stack, routes: Mapping[int, RouteCandidate]
) -> list[Setting]:
    """Set the overrides that `routes` need, and unset every other override in `machine.environ`.

    If `routes` is empty, nothing replaces an override, so only the faulty ones are unset.
    """
    variables = assign_override_variables(machine, stack, routes)
    settings: dict[str, Setting] = {}
    for index, variable in variables.items():
        target, donor_verdict = routes[index].runtime_target, routes[index].donor_verdict
        assert donor_verdict
        gpu_indices = (other for other in variables if variables[other] == variable)
        gpu_labels = ", ".join(format_gpu_label(machine.gpus, other) for other in gpu_indices)
        reason = f"{gpu_labels} runs the stack's {target} code ({donor_verdict.grade})"
        settings.setdefault(variable, Setting(variable, format_override_value(target), reason))
        for name, value in donor_verdict.variables:
            settings[name] = Setting(name, value, f"required by {gpu_labels} under an override")
    if OVERRIDE_VARIABLE in settings:
        per_gpu_variables = get_per_gpu_variables(machine)
        for index in _find_global_override_conflicts(machine, stack, routes):
            if name := per_gpu_variables.get(index, ""):
                gpu, gpu_label = machine.gpus[index], format_gpu_label(machine.gpus, index)
                reason = f"exempts {gpu_label}: the runtime rejects another major version for it"
                settings[name] = Setting(name, format_override_value(gpu.target or ""), reason)
    removals = [
        Setting(variable, None, reason)
        for variable in find_override_variables(machine.environ)
        if variable not in settings
        if (reason := _explain_override_removal(machine, stack, variable, bool(routes)))
    ]
    return [*removals, *settings.values()]


def _explain_override_removal(
    machine: Machine, stack: Stack, variable: str, is_replaced: bool
) -> str:
    """Return why the override `variable` is unset, or "" if it stays."""
    reason = explain_override_fault(machine, stack, variable)
    if reason or not is_replaced:
        return reason or ""
    return explain_start_failure(machine, stack.runtime, variable) or (
        f"the value {machine.environ[variable]!a} is wrong or unnecessary "
        "for these GPUs and kernels"
    )


def build_mask_settings(request: PlanRequest, selection: GpuSelection) -> list[Setting]:
    """Return the device mask settings that make HIP list exactly `selection.routes`, in order."""
    machine, runtime = request.machine, request.stack.runtime
    selected_indices = list(selection.routes)
    if not selected_indices:
        return []
    # Under the major-version rule, a global override does not apply to the other majors.
    variables = assign_override_variables(machine, request.stack, selection.routes)
    exempt_indices = _find_global_override_conflicts(machine, request.stack, selection.routes)
    enumerated_indices = get_enumerated_gpu_indices(machine)
    # An override gives a GPU a target that ROCr knows, and therefore an index in HIP's mask.
    known_indices = {
        index
        for index in enumerated_indices
        if (OVERRIDE_VARIABLE in variables.values() and index not in exempt_indices)
        or index in selected_indices
        or is_known_to_rocr(runtime, machine.gpus[index].target)
    }
    rocr_indices = [index for index in parse_rocr_mask(machine).entries if index in known_indices]
    visible_indices = list(parse_hip_mask(machine, rocr_indices).entries)
    is_unchanged = visible_indices == selected_indices == get_allowed_gpu_indices(machine, runtime)
    if is_unchanged and not _is_planned_mask_set(request, selected_indices):
        return []
    hidden_labels = [
        format_gpu_label(machine.gpus, index)
        for index in enumerated_indices
        if index not in selected_indices
    ]
    if hidden_labels:
        reason = f"hides {', '.join(hidden_labels)}"
    else:
        reason = "lists the discrete GPU first, because most programs use device 0"
    hip_only = find_application_title(request.stack, "requires_hip_mask") is not None
    settings = narrow_device_masks(
        machine, selected_indices, known_indices, reason, hip_only=hip_only
    )
    name, value, _ = settings[0]
    title = find_application_title(request.stack, "requires_equal_masks")
    if title and name == HIP_VARIABLE and value:
        reason = f"{title} rejects a value that differs from {HIP_VARIABLE}"
        settings += align_cuda_mask(machine, value, reason)
    return settings


def _is_planned_mask_set(request: PlanRequest, selected_indices: list[int]) -> bool:
    """Return True if the only device mask in the environment is the one that the plan would set.

    That is the state after `eval "$(gpucaps env)"`. A second plan must then repeat the setting.
    """
    machine = request.machine
    variable = HIP_VARIABLE if machine.platform == "windows" else ROCR_VARIABLE
    if list(get_device_masks(machine.environ)) != [variable]:
        return False
    if selected_indices == get_enumerated_gpu_indices(machine):
        return False
    planned_names = {variable, *find_override_variables(machine.environ)}
    environ = {name: value for name, value in machine.environ.items() if name not in planned_names}
    unmasked_request = request._replace(machine=machine._replace(environ=environ))
    return list(select_gpus(unmasked_request).routes) == selected_indices


def build_shim_settings(shims: ShimState, active_shim: ReadyShim | None) -> list[Setting]:
    """Return the settings that apply `shims.reset` and then activate `active_shim`."""
    settings = {
        name: Setting(
            name, value, "deactivates a shim that is stale or was built for another stack"
        )
        for name, value in shims.reset.items()
    }
    if active_shim:
        reason = f"selects {active_shim.donor} kernels relabeled for {active_shim.target}"
        for name, value in active_shim.variables.items():
            settings[name] = Setting(name, value, reason)
    return list(settings.values())
