"""Formats a systemd drop-in that plans at each start, and the environment file that it loads."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpucaps.advice.applied import restore_environ
from gpucaps.advice.formats import (
    UNQUOTED_WORD,
    format_comment,
    format_script,
    quote_systemd_string,
)
from gpucaps.advice.model import Plan, Setting
from gpucaps.advice.rocr_model import (
    find_override_variables,
    get_per_gpu_variables,
)
from gpucaps.advice.visible_devices import CUDA_VARIABLE, HIP_VARIABLE
from gpucaps.hardware.model import Machine
from gpucaps.hardware.overrides import OVERRIDE_VARIABLE, format_override_value
from gpucaps.stack.shim_environment import strip_shims

_RUNTIME_DIRECTORY = "gpucaps-%N"
_ENVIRONMENT_FILE = f"%t/{_RUNTIME_DIRECTORY}/environment"
_PLAN_TIMEOUT_SECONDS = 60  # below systemd's default TimeoutStartSec, which would fail the service
# $0 is the environment file, $1 the saved plan, and the other arguments are the command.
_START_SCRIPT = (
    f'saved=$1; shift; timeout {_PLAN_TIMEOUT_SECONDS} "$@" "$0" || printf %s "$saved" > "$0"'
)


def format_drop_in(plan: Plan, command: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    """Return the lines of a drop-in that runs `command` with the environment file's path.

    If `command` fails, the service starts under `plan`, without its shim. No planned value is in
    an Environment= line, because an environment file could not unset it. `environ` is the
    environment for which `plan` was made.
    """
    plan = plan.fallback or plan
    saved_plan = format_environment_file(plan.settings)
    arguments = (
        _format_argument(_START_SCRIPT),
        _ENVIRONMENT_FILE,
        *map(_format_argument, (saved_plan, *command)),
    )
    # Only the user's current value is unset, because a later plan may need the variable.
    user_environ = restore_environ(strip_shims(environ))
    removals = (
        quote_systemd_string(f"{name}={user_environ[name]}") if name in environ else name
        for name in plan.unset
        if name in user_environ or name not in environ
    )
    return [
        *format_script(plan.inherited, "systemd"),
        *(f"UnsetEnvironment={removal}" for removal in removals),
        format_comment(
            "plans at each start; if gpucaps fails, applies the plan that is saved here"
        ),
        f"RuntimeDirectory={_RUNTIME_DIRECTORY}",
        f"ExecStartPre=-/bin/sh -c {' '.join(arguments)}",
        f"EnvironmentFile=-{_ENVIRONMENT_FILE}",
    ]


def iter_neutral_settings(plan: Plan, machine: Machine) -> Iterator[Setting]:
    """Yield assignments with the effect of unsetting the overrides and masks in `plan.unset`."""
    reason = "an environment file cannot unset a variable"
    if find_override_variables(dict.fromkeys(plan.unset, "")):
        targets = [
            item.kernel_target if item.route == "override" else item.gpu.target
            for item in plan.gpus
        ]
        # The global override is read only if the runtime has no per-GPU overrides.
        used_indices = [index for index, item in enumerate(plan.gpus) if item.used]
        variables = [(index, OVERRIDE_VARIABLE) for index in used_indices[:1]]
        for index, name in [*variables, *get_per_gpu_variables(machine).items()]:
            if target := targets[index]:
                yield Setting(name, format_override_value(target), reason)
    if {HIP_VARIABLE, CUDA_VARIABLE}.intersection(plan.unset):
        ordinals = range(sum(item.used for item in plan.gpus))
        yield Setting(HIP_VARIABLE, ",".join(map(str, ordinals)), reason)


def format_environment_file(settings: Iterable[Setting]) -> str:
    """Format the assignments of `settings` for EnvironmentFile=, which has no unset."""
    return "".join(
        f"{name}={_quote_value(value)}\n" for name, value, _ in settings if value is not None
    )


def _quote_value(value: str) -> str:
    if UNQUOTED_WORD.fullmatch(value):
        return value
    return '"' + re.sub(r'["\\$`]', r"\\\g<0>", value) + '"'


def _format_argument(text: str) -> str:
    return text if UNQUOTED_WORD.fullmatch(text) else quote_systemd_string(text.replace("$", "$$"))
