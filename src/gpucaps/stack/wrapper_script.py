"""Read how a shell script changes the environment of its program, without running it."""

import os
import re
from collections.abc import Iterator, Mapping

from gpucaps.lazy_regex import compile_lazily
from gpucaps.stack.shim_environment import LIBRARY_PATH

# These two exist only in the environment of stack discovery.
WRAPPER_PATH_VARIABLE = "GPUCAPS_WRAPPER_PATH"  # the directories added to LD_LIBRARY_PATH
WRAPPER_SETTINGS_VARIABLE = "GPUCAPS_WRAPPER_SETTINGS"  # the names of the overrides and masks set
UNKNOWN_DIRECTORY = "?"

_ASSIGNMENT = compile_lazily(r"(?m)(?:^|;)[ \t]*(?:export[ \t]+)?(\w+)=(.*?)(?=;|[ \t]+#|$)")
_SOURCE_COMMAND = compile_lazily(r"(?m)(?:^|;|&&|\bthen)[ \t]*(?:\.|source|module|eval)[ \t]")
_SELF_REFERENCE = compile_lazily(
    rf"\$\{{{LIBRARY_PATH}(?:[^{{}}]|\{{\w+\}})*\}}|\${LIBRARY_PATH}\b"
)
_REFERENCE = compile_lazily(r"\$(?:(\w+)|\{(\w+)\})")
_GPU_VARIABLE = compile_lazily(r"HSA_OVERRIDE_GFX_VERSION\w*|(?:ROCR|HIP)_VISIBLE_DEVICES")
_MAX_VALUE_LENGTH = 1 << 16  # each assignment can double the length of a value


def add_wrapper_variables(script: str, environ: Mapping[str, str]) -> Mapping[str, str]:
    """Return `environ` with the variables that describe `script` to stack discovery."""
    directories = [*_parse_library_path(script, environ), *get_wrapper_path(environ)]
    names = [name for name, _ in _ASSIGNMENT.findall(script) if _GPU_VARIABLE.fullmatch(name)]
    names += environ.get(WRAPPER_SETTINGS_VARIABLE, "").split()
    return {
        **environ,
        WRAPPER_PATH_VARIABLE: ":".join(directories),
        WRAPPER_SETTINGS_VARIABLE: " ".join(dict.fromkeys(names)),
    }


def iter_wrapper_notes(environ: Mapping[str, str]) -> Iterator[str]:
    for name in environ.get(WRAPPER_SETTINGS_VARIABLE, "").split():
        yield f"the wrapper script sets {name}; that value is not checked, and replaces the plan's"


def get_wrapper_path(environ: Mapping[str, str]) -> list[str]:
    return list(filter(None, environ.get(WRAPPER_PATH_VARIABLE, "").split(":")))


def _parse_library_path(script: str, environ: Mapping[str, str]) -> list[str]:
    """Return the directories that `script` adds under `environ`, those of later lines first.

    UNKNOWN_DIRECTORY stands for the result of a command substitution or of a sourced file.
    """
    variables = dict(environ)
    directories = [UNKNOWN_DIRECTORY] if _SOURCE_COMMAND.search(script) else []
    for name, text in _ASSIGNMENT.findall(script):
        unquoted = re.sub("[\"']", "", _SELF_REFERENCE.sub("", text)).strip()
        value = _expand_variables(unquoted, variables)
        if name == LIBRARY_PATH:
            directories[:0] = map(_parse_directory, filter(None, value.split(":")))
        else:
            variables[name] = value
    return list(dict.fromkeys(directories))


def _expand_variables(text: str, variables: Mapping[str, str]) -> str:
    value = _REFERENCE.sub(lambda match: variables.get(match[1] or match[2], match[0]), text)
    return value if len(value) <= _MAX_VALUE_LENGTH else UNKNOWN_DIRECTORY


def _parse_directory(entry: str) -> str:
    return entry if os.path.isabs(entry) and not re.search("[$`]", entry) else UNKNOWN_DIRECTORY
