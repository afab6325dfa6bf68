"""Formats the steps of a log rule's fix for the machine on which the log was written."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpucaps.advice.formats import format_comment
from gpucaps.advice.model import Setting
from gpucaps.advice.packages import format_install_command
from gpucaps.advice.plan import make_plan
from gpucaps.advice.rocr_model import is_integrated
from gpucaps.advice.visible_devices import (
    CUDA_VARIABLE,
    HIP_VARIABLE,
    ROCR_VARIABLE,
    narrow_device_masks,
)
from gpucaps.diagnostics.context import DoctorContext, format_shell_commands, iter_fix_lines
from gpucaps.diagnostics.log_rules import LogContext, Rule, is_condition_met, load_log_data
from gpucaps.diagnostics.log_text import LogText
from gpucaps.hardware.overrides import OVERRIDE_VARIABLE
from gpucaps.hardware.reports.environment import parse_variables
from gpucaps.kernels.model import Library
from gpucaps.lazy_regex import compile_lazily

_DEFAULT_FIX = (
    "gpucaps doctor --for PATH\n# run this on the machine that failed; PATH is the program"
)
_MASK_ASSIGNMENT = compile_lazily(
    r"(?m)^(?:export |\$env:)(?:ROCR|HIP)_VISIBLE_DEVICES ?= ?'?(\d+(?:,\d+)*)'?$"
)
_KERNEL_PARAMETER_HINT = "on the kernel command line (GRUB_CMDLINE_LINUX_DEFAULT), then reboot"


def format_rule_fix(context: LogContext, rule: Rule) -> str:
    """Return the applicable steps of `rule["fix"]` as shell commands and comments."""
    lines: list[str] = []
    for step in rule["fix"]:
        if is_condition_met(context, step):
            lines += filter(None, _iter_step_lines(context, step))
    fix = "\n".join(dict.fromkeys("\n".join(lines).split("\n"))) or _DEFAULT_FIX
    application = next(iter(context.applications), "APPLICATION")
    return fix.replace("recommend APPLICATION", f"recommend {application}")


def renumber_masks(context: DoctorContext, log: LogText, fix: str) -> str:
    """Return `fix` with its device indices mapped through a mask that filtered the log's GPUs."""
    machine = context.machine
    if not _MASK_ASSIGNMENT.search(fix):
        return fix
    masks = {
        name: value.split(",")
        for name, value in parse_variables(log.sample).items()
        if name in (ROCR_VARIABLE, HIP_VARIABLE, CUDA_VARIABLE) and name not in machine.environ
    }
    # HIP reads the first of its two variables that is set, and applies it after ROCr's.
    name = next(filter(masks.__contains__, (HIP_VARIABLE, CUDA_VARIABLE, ROCR_VARIABLE)), None)
    if name is None or len(masks[name]) != len(context.runtime_targets):
        return fix

    def renumber(match: re.Match[str]) -> str:
        value = ",".join(masks[name][int(index)] for index in match[1].split(","))
        return format_shell_commands(machine, Setting(name, value, ""))

    return _MASK_ASSIGNMENT.sub(renumber, fix)


def _iter_step_lines(context: LogContext, step: Mapping[str, Any]) -> Iterator[str]:
    """Yield the commands of `step` and then its comment, unless the step changes nothing."""
    machine = context.doctor.machine
    if "set" in step:
        settings = [
            Setting(name, value, "")
            for name, value in step["set"].items()
            if machine.environ.get(name) != value
        ]
        if not settings:
            return
        yield format_shell_commands(machine, *settings)
    if "unset" in step:
        yield context.doctor.format_unset_commands(*step["unset"])
    if "kernel_parameter" in step:
        if machine.platform != "linux" or step["kernel_parameter"] in context.log.sample:
            return
        yield format_comment(
            f"{step['comment']}: {step['kernel_parameter']} {_KERNEL_PARAMETER_HINT}"
        )
        return
    if "install" in step:
        yield _format_install(context, step["install"], step.get("default"))
    if "action" in step:
        yield from _ACTIONS[step["action"]](context)
    yield step.get("command", "")
    if "comment" in step:
        yield format_comment(step["comment"])


def _format_install(context: LogContext, application: str, default: str | None = None) -> str:
    """Return the commands that install `application`; "detected" is the log's, or `default`."""
    if application == "detected":
        application = next(iter(context.applications), default or "")
        if not application:
            return format_comment("`gpucaps recommend APPLICATION` gives a build for this GPU")
    gpus = [gpu for gpu in context.gpus if not is_integrated(gpu)] or context.gpus
    targets = [gpu.target for gpu in gpus if gpu.target] or ["all"]
    platform, python = context.doctor.machine.platform, context.doctor.stack.python
    return format_install_command(application, targets, platform, python) or format_comment(
        f"`gpucaps recommend {application}` lists the builds for this GPU"
    )


def _iter_plan_lines(context: LogContext) -> Iterator[str]:
    """Yield what the plan changes, or the commands that hide an iGPU if the kernels are unknown."""
    doctor = context.doctor
    machine = doctor.machine
    if doctor.stack.libraries:
        plan = doctor.plan
        settings = [item for item in plan.settings if machine.environ.get(item.name) != item.value]
        yield from iter_fix_lines(machine, doctor.stack, plan._replace(settings=tuple(settings)))
        return
    indices = doctor.visible_indices
    discrete_indices = [index for index in indices if not is_integrated(machine.gpus[index])]
    has_discrete_failure = not context.failed_targets.isdisjoint(
        doctor.runtime_targets[index] for index in discrete_indices
    )
    if discrete_indices and discrete_indices != indices and not has_discrete_failure:
        settings = narrow_device_masks(machine, discrete_indices, doctor.runtime_targets, "")
        yield format_shell_commands(machine, *settings)
        yield format_comment("this hides the iGPU, for which most builds have no kernels")


def _iter_missing_code_lines(context: LogContext) -> Iterator[str]:
    """Yield the plan or, without one, a native build and the override that most builds allow."""
    if lines := list(filter(None, _iter_plan_lines(context))):
        yield from lines
        if context.applications and OVERRIDE_VARIABLE in context.doctor.plan.set:
            yield format_comment("or, instead of an override, a build with this GPU's own code:")
            for line in _format_install(context, "detected").split("\n"):
                yield format_comment(line.removeprefix("# "))
        return
    machine = context.doctor.machine
    if not context.gpus:
        yield format_comment("run `gpucaps doctor --for PATH` on the machine that failed")
    elif OVERRIDE_VARIABLE in machine.environ:
        yield context.doctor.format_unset_commands(OVERRIDE_VARIABLE)
    yield _format_install(context, "detected")
    yield from _iter_common_override_lines(context)


def _iter_common_override_lines(context: LogContext) -> Iterator[str]:
    """Yield the override that serves the GPU if the unknown build has the usual targets."""
    machine, stack = context.doctor.machine, context.doctor.stack
    if stack.libraries or OVERRIDE_VARIABLE in machine.environ:
        return
    library = Library("", "stated", "stated", frozenset(load_log_data()["common_targets"]))
    plan = make_plan(machine, stack._replace(libraries=(library,)))
    if donor := next((gpu.kernel_target for gpu in plan.gpus if gpu.route == "override"), None):
        commands = format_shell_commands(machine, *plan.settings)
        if context.applications:  # an override would break the native build above
            yield format_comment(f"or keep this build, if it has {donor} code, as most do:")
            yield from map(format_comment, commands.split("\n"))
        else:
            yield format_comment(f"or keep this build, and run its {donor} code, which most have:")
            yield commands


_ACTIONS = {
    "plan": _iter_plan_lines,
    "missing-code": _iter_missing_code_lines,
    "common-override": _iter_common_override_lines,
}
