"""Reads and writes GPUCAPS_APPLIED, the record of the variables that an applied plan changed.

The value is JSON: {"format": 1, "variables": {NAME: [previous value, applied value]}}, where null
stands for unset.
"""

import json
from collections.abc import Mapping

from gpucaps.advice.model import Setting
from gpucaps.advice.visible_devices import MASK_VARIABLES
from gpucaps.lazy_regex import compile_lazily

APPLIED_VARIABLE = "GPUCAPS_APPLIED"
_FORMAT_VERSION = 1
_VARIABLE_NAME = compile_lazily("[A-Z][A-Z0-9_]*")
# A job inherits the record, and its scheduler may assign a mask equal to the recorded one.
_JOB_VARIABLES = (
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "PBS_JOBID",
    "LSB_JOBID",
    "FLUX_JOB_ID",
    "JOB_ID",
)
_MASK_CONTEXT_VARIABLES = (*MASK_VARIABLES, *_JOB_VARIABLES)

type _Record = dict[str, tuple[str | None, str | None]]


def restore_environ(environ: Mapping[str, str]) -> dict[str, str]:
    """Return `environ` as it was before the recorded plan, keeping every later change.

    One mask indexes the result of another, so the masks are restored together or not at all.
    """
    record = _parse_record(environ.get(APPLIED_VARIABLE, ""))
    are_masks_unchanged = all(
        environ.get(name) == record.get(name, (None, None))[1] for name in _MASK_CONTEXT_VARIABLES
    )
    previous_values = {
        name: previous
        for name, (previous, applied) in record.items()
        if environ.get(name) == applied and (are_masks_unchanged or name not in MASK_VARIABLES)
    }
    restored = {**environ, **previous_values, APPLIED_VARIABLE: None}
    return {name: value for name, value in restored.items() if value is not None}


def build_record_setting(
    environ: Mapping[str, str], changes: Mapping[str, str | None]
) -> Setting | None:
    """Return the setting that records `changes` to `environ`, or None if there is no record."""
    original, current = restore_environ(environ), {**environ, **changes}
    names = {*changes, *_parse_record(environ.get(APPLIED_VARIABLE, ""))}
    names = {name for name in names if original.get(name) != current.get(name)}
    if not names:
        reason = "no variable differs from your own settings"
        return Setting(APPLIED_VARIABLE, None, reason) if APPLIED_VARIABLE in environ else None
    if not names.isdisjoint(MASK_VARIABLES):
        names |= {name for name in _MASK_CONTEXT_VARIABLES if current.get(name) is not None}
    variables = {name: (original.get(name), current.get(name)) for name in sorted(names)}
    value = json.dumps({"format": _FORMAT_VERSION, "variables": variables}, separators=(",", ":"))
    return Setting(APPLIED_VARIABLE, value, "lets the next plan tell these settings from yours")


def _is_variable_value(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _parse_record(text: str) -> _Record:
    """Parse `text`. An invalid or newer record is empty, so every variable counts as the user's."""
    if not text:
        return {}
    try:
        document = json.loads(text)
        record = {name: (old, new) for name, (old, new) in document["variables"].items()}
        is_valid = document["format"] == _FORMAT_VERSION and all(
            _VARIABLE_NAME.fullmatch(name) and (old is None or _is_variable_value(old))
            for name, (old, _) in record.items()
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return {}
    return record if is_valid else {}
