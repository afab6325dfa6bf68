"""Removes the steps of a fix that are already in effect, or that belong to another platform."""

from gpucaps.advice.model import Setting
from gpucaps.diagnostics.context import format_shell_commands
from gpucaps.diagnostics.model import Diagnosis
from gpucaps.hardware.model import Machine
from gpucaps.lazy_regex import compile_lazily

# Windows and WSL have no amdgpu module, no KFD and no render nodes.
_NATIVE_LINUX_STEP = compile_lazily(
    r"\b(?:usermod|modprobe|dmesg)\b|/dev/(?:kfd|dri)\b|^# then log in again"
)
_NO_STEP_LEFT = "# `gpucaps recommend APPLICATION` gives a build for this GPU and platform"


def remove_inapplicable_steps(machine: Machine, finding: Diagnosis) -> Diagnosis:
    """Return `finding` without the lines of its fix that change nothing on `machine`."""
    applied_lines = {
        format_shell_commands(machine, Setting(name, value, ""))
        for name, value in machine.environ.items()
        if name in finding.fix
    }
    lines = [
        line
        for line in finding.fix.split("\n")
        if line not in applied_lines
        if machine.platform == "linux" or not _NATIVE_LINUX_STEP.search(line)
    ]
    return finding._replace(fix="\n".join(lines) if lines else _NO_STEP_LEFT)
