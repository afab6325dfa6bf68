"""Checks of HSA_OVERRIDE_GFX_VERSION and HSA_OVERRIDE_GFX_VERSION_<n>."""

from collections.abc import Iterator

from gpucaps.advice.applications import find_global_override_application
from gpucaps.advice.candidates import PlanRequest, find_current_routes
from gpucaps.advice.explain import iter_alternatives
from gpucaps.advice.formats import format_comment
from gpucaps.advice.inspection import explain_slow_path
from gpucaps.advice.overrides import explain_start_failure, grade_override, ignores_empty_override
from gpucaps.advice.plan import is_system_stack
from gpucaps.advice.rocr_model import (
    WINDOWS_OVERRIDE_REASON,
    explain_per_gpu_override_limit,
    find_override_variables,
    get_enumerated_gpu_indices,
    get_per_gpu_variables,
    is_xnack_enabled,
    parse_override_target,
)
from gpucaps.advice.routes import (
    find_routes,
    get_required_libraries,
    has_retired_name,
    iter_donor_verdicts,
)
from gpucaps.diagnostics.context import DoctorContext
from gpucaps.diagnostics.model import Diagnosis
from gpucaps.hardware.overrides import OVERRIDE_VARIABLE, format_override_value, parse_override
from gpucaps.severity import Severity


def check_overrides(context: DoctorContext) -> Iterator[Diagnosis]:
    """Report overrides that are malformed, ignored, unknown, unsafe or unnecessary."""
    machine, runtime = context.machine, context.stack.runtime
    for variable in find_override_variables(machine.environ):
        gpu_indices = [
            index for index, name in context.override_variables.items() if name == variable
        ]
        ignored_reason = None if gpu_indices else _explain_ignored_override(context, variable)
        if not machine.environ[variable] and ignores_empty_override(machine, runtime):
            message = f"{variable} is empty, and this runtime ignores it"
            yield _make_diagnosis(context, "ignored-override", "note", message, variable)
        elif parse_override(machine.environ[variable]) is None:
            yield _diagnose_malformed_override(context, variable, ignored_reason)
        elif ignored_reason:
            message = f"{variable} has no effect: {ignored_reason}"
            yield _make_diagnosis(context, "ignored-override", "warning", message, variable)
        elif failure := explain_start_failure(machine, runtime, variable):
            message = f"the runtime fails to start under {variable}, so no GPU is usable"
            yield _make_diagnosis(context, "rejected-override", "error", message, variable, failure)
            yield from _check_gpu_overrides(context, variable, gpu_indices)
        elif context.rejected_indices.intersection(gpu_indices):
            yield _diagnose_unknown_override(context, variable)
        else:
            yield from _check_gpu_overrides(context, variable, gpu_indices)


def _check_gpu_overrides(
    context: DoctorContext, variable: str, gpu_indices: list[int]
) -> Iterator[Diagnosis]:
    """Check `variable` once for each target among the visible GPUs of `gpu_indices`."""
    index_by_target = {
        context.machine.gpus[index].target: index
        for index in gpu_indices
        if index in context.checked_indices
    }
    for index in index_by_target.values():
        yield from _check_gpu_override(context, variable, index)


def _make_diagnosis(
    context: DoctorContext,
    rule: str,
    severity: Severity,
    message: str,
    variable: str,
    *evidence: str,
) -> Diagnosis:
    """Return a finding whose evidence starts with `variable`, and whose fix corrects `variable`."""
    evidence = (*context.format_evidence(variable), *evidence)
    return Diagnosis(rule, severity, message, evidence, context.format_fix(variable))


def _format_kept_override_fix(context: DoctorContext, gpu_index: int) -> str:
    """Return comments only: the application needs its override until it is replaced."""
    alternatives = iter_alternatives(
        context.machine, context.machine.gpus[gpu_index], context.stack
    )
    lines = ["no better route runs this application; keep the override, or use:", *alternatives]
    return "\n".join(map(format_comment, lines))


def _is_override_kept(context: DoctorContext, variable: str, gpu_index: int) -> bool:
    """Return True if `variable` loads the stack on the GPU, and the plan does not replace it."""
    is_planned = any(setting.name == variable for setting in context.plan.settings)
    request = PlanRequest(context.machine, context.stack, xnack=is_xnack_enabled(context.machine))
    has_libraries = bool(get_required_libraries(context.stack))
    return has_libraries and not is_planned and gpu_index in find_current_routes(request)


def _explain_ignored_override(context: DoctorContext, variable: str) -> str | None:
    """Return why `variable` applies to no GPU, or None if that cannot be determined."""
    machine = context.machine
    if machine.platform == "windows":
        return WINDOWS_OVERRIDE_REASON
    if not get_enumerated_gpu_indices(machine):
        return None
    if variable == OVERRIDE_VARIABLE:
        return "every GPU has a per-GPU override"
    if limit := explain_per_gpu_override_limit(machine, context.stack.runtime):
        return limit
    if not (per_gpu_variables := get_per_gpu_variables(machine)):
        return None
    valid_suffixes = ", ".join(
        f"{name.removeprefix(OVERRIDE_VARIABLE)} is {context.format_label(index)}"
        for index, name in per_gpu_variables.items()
    )
    cpu_variables = [f"{OVERRIDE_VARIABLE}_{suffix}" for suffix in range(len(machine.cpu_nodes))]
    node = "a CPU node" if variable in cpu_variables else "no GPU"
    return f"the suffix selects {node}; it indexes KFD nodes, CPUs included, so {valid_suffixes}"


def _diagnose_malformed_override(
    context: DoctorContext, variable: str, ignored_reason: str | None
) -> Diagnosis:
    effect = f"but {ignored_reason}" if ignored_reason else "so the runtime finds no GPU"
    message = f"{variable} is malformed (expected three decimal numbers, such as 10.3.0), {effect}"
    severity: Severity = "warning" if ignored_reason else "error"
    return _make_diagnosis(context, "malformed-override", severity, message, variable)


def _diagnose_unknown_override(context: DoctorContext, variable: str) -> Diagnosis:
    target = parse_override_target(context.machine.environ[variable])
    effect = "HIP does not list that GPU" if context.visible_indices else "HIP lists no GPU"
    message = f"{variable} selects {target}, which the runtime does not support, so {effect}"
    severity: Severity = "warning" if context.visible_indices else "error"
    return _make_diagnosis(context, "unknown-override", severity, message, variable)


def _check_gpu_override(
    context: DoctorContext, variable: str, gpu_index: int
) -> Iterator[Diagnosis]:
    """Check the valid override `variable` against the GPU at `gpu_index`."""
    gpu, donor = context.machine.gpus[gpu_index], context.runtime_targets[gpu_index]
    if gpu.target is None or donor is None:
        return
    if donor == gpu.target:
        yield from _check_identity_override(context, variable, gpu_index)
        return
    gpu_label = context.format_label(gpu_index)
    donor_verdict = grade_override(gpu.target, donor, context.stack)
    grade, reasons = donor_verdict.grade, donor_verdict.reasons
    if grade in ("unsafe", "risky"):
        message = f"{variable} makes {gpu_label} run {donor} code, which is {grade}"
        severity: Severity = "error" if grade == "unsafe" else "warning"
        finding = _make_diagnosis(
            context, f"{grade}-override", severity, message, variable, reasons[0]
        )
        finding = _add_best_donor_hint(context, finding, variable, gpu.target)
    elif grade == "unknown":
        message = f"{variable} makes {gpu_label} run {donor} code, which cannot be graded"
        finding = _make_diagnosis(
            context, "unproven-override", "warning", message, variable, *reasons
        )
    if grade not in ("safe", "likely"):
        if _is_override_kept(context, variable, gpu_index):
            finding = finding._replace(fix=_format_kept_override_fix(context, gpu_index))
        yield finding
    if grade != "unsafe":
        yield from _check_unnecessary_override(context, variable, gpu_index)
    for name, value in donor_verdict.variables:
        if context.machine.environ.get(name) != value:
            message = f"{gpu_label} requires {name}={value} under an override"
            yield _make_diagnosis(context, "incomplete-override", "warning", message, variable)
    if variable != OVERRIDE_VARIABLE and (title := find_global_override_application(context.stack)):
        message = f"{title} ignores {variable}, and reads only {OVERRIDE_VARIABLE}"
        yield _make_diagnosis(context, "ignored-override", "warning", message, variable)


def _check_identity_override(
    context: DoctorContext, variable: str, gpu_index: int
) -> Iterator[Diagnosis]:
    """Report `variable`, which selects the real target of the GPU, unless it has another effect."""
    machine, gpu = context.machine, context.machine.gpus[gpu_index]
    supersedes_global_override = (
        variable != OVERRIDE_VARIABLE and OVERRIDE_VARIABLE in machine.environ
    )
    changes_another_gpu = any(
        machine.gpus[index].target != gpu.target
        for index in context.checked_indices
        if context.override_variables.get(index) == variable
    )
    if not (
        supersedes_global_override
        or changes_another_gpu
        or has_retired_name(gpu, context.stack.runtime)
    ):
        gpu_label = context.format_label(gpu_index)
        message = f"{variable} is unnecessary: it selects the real target of {gpu_label}"
        yield _make_diagnosis(context, "needless-override", "note", message, variable)


def _add_best_donor_hint(
    context: DoctorContext, finding: Diagnosis, variable: str, target: str
) -> Diagnosis:
    """Add the best donor of `target` to `finding.fix` if no stack shows whether one is needed."""
    best = next(iter_donor_verdicts(target, context.stack.runtime), None)
    if context.stack.libraries or not best or best.grade not in ("safe", "likely"):
        return finding
    assignment = f"{variable}={format_override_value(best.donor)}"
    hint = f"or {assignment} ({best.grade}), if the kernels lack {target} and have {best.donor}"
    return finding._replace(fix=f"{finding.fix}\n{format_comment(hint)}")


def _check_unnecessary_override(
    context: DoctorContext, variable: str, gpu_index: int
) -> Iterator[Diagnosis]:
    machine, stack = context.machine, context.stack
    libraries, xnack = get_required_libraries(stack), is_xnack_enabled(machine)
    candidates = find_routes(machine.gpus[gpu_index], libraries, stack.runtime, xnack)
    gpu_plan, donor = context.plan.gpus[gpu_index], context.runtime_targets[gpu_index] or ""
    is_planned = gpu_plan.route == "override" and gpu_plan.kernel_target == donor
    if not candidates or candidates[0].route == "override":
        return
    gpu_label = context.format_label(gpu_index)
    evidence = f"the stack contains {candidates[0].kernel_target} code"
    if is_planned and is_system_stack(stack) and variable not in context.plan.set:
        message = f"{variable} may be unnecessary: {gpu_label} runs the system's ROCm without it"
        fix = format_comment("another program may need it; check one with --for PATH")
        yield Diagnosis("needless-override", "note", message, (evidence,), fix)
    elif not is_planned and not explain_slow_path(gpu_plan.gpu.target, donor, stack.inspections):
        message = f"{variable} is unnecessary: {gpu_label} runs this stack without an override"
        yield _make_diagnosis(context, "needless-override", "warning", message, variable, evidence)
