"""Formats settings for shells and configuration files, quoted so that no text is executed."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence

from gpucaps.advice.model import Setting
from gpucaps.errors import GpucapsError
from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily

UNQUOTED_WORD = compile_lazily(r"[A-Za-z0-9_.,/:+@=-]+")
# One word with no glob. A semicolon may only separate the targets of a build variable.
_DOCKER_VALUE = compile_lazily(r"[A-Za-z0-9_.,/:+@=-]*|gfx[a-z0-9-]+(;gfx[a-z0-9-]+)+")
# Characters that end a comment, and a trailing backslash, which continues it on the next line.
_UNSAFE_IN_COMMENT = compile_lazily(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]|\\$")


class ScriptSyntax(NamedTuple):
    format_assignment: Callable[[str, str], str]  # takes the variable's name and value
    unset_template: str  # has {} for the variable's name
    header: tuple[str, ...] = ()


def _escape_characters(value: str, characters: str) -> str:
    """Insert a backslash before each of `characters` in `value`."""
    return "".join(f"\\{char}" if char in characters else char for char in value)


def _format_sh_assignment(name: str, value: str) -> str:
    return f"export {name}={shlex.quote(value)}"


def _quote_fish_string(value: str) -> str:
    return "'" + _escape_characters(value, "\\'") + "'"


def _format_fish_assignment(name: str, value: str) -> str:
    return f"set -gx {name} {_quote_fish_string(value)}"


def _quote_powershell_string(value: str) -> str:
    # PowerShell also ends a string at a typographic single quote.
    return "'" + re.sub("(['\u2018-\u201b])", r"\1\1", value) + "'"


def _format_powershell_assignment(name: str, value: str) -> str:
    return f"$env:{name} = {_quote_powershell_string(value)}"


def _format_dotenv_assignment(name: str, value: str) -> str:
    """Quote `value` only if necessary, because Docker's --env-file does not strip quotes."""
    if "${" in value or value.endswith("\\"):  # dotenv has no way to escape these
        raise GpucapsError(f"cannot write {name}={value!r} to a dotenv file; use another --format")
    if UNQUOTED_WORD.fullmatch(value):
        return f"{name}={value}"
    return f"{name}='" + _escape_characters(value, "\\'") + "'"


def _format_systemd_assignment(name: str, value: str) -> str:
    return "Environment=" + quote_systemd_string(f"{name}={value}")


def quote_systemd_string(value: str) -> str:
    escaped = _escape_characters(value, '\\"').replace("%", "%%")
    escaped = re.sub(r"[\x00-\x1f]", lambda match: f"\\x{ord(match[0]):02x}", escaped)
    return f'"{escaped}"'


def _format_cmake_assignment(name: str, value: str) -> str:
    return f"set(ENV{{{name}}} {_quote_cmake_string(value)})"


def _quote_cmake_string(value: str) -> str:
    return '"' + _escape_characters(value, '\\"$') + '"'


SYNTAXES = {
    "sh": ScriptSyntax(_format_sh_assignment, "unset {}"),
    # `set -e` fails for an absent variable, and a later `set` preserves that status.
    "fish": ScriptSyntax(_format_fish_assignment, "set -e {}; or true"),
    "powershell": ScriptSyntax(
        _format_powershell_assignment, "Remove-Item Env:{} -ErrorAction Ignore"
    ),
    "dotenv": ScriptSyntax(_format_dotenv_assignment, "# unset {} manually: dotenv has no unset"),
    "systemd": ScriptSyntax(_format_systemd_assignment, "UnsetEnvironment={}", ("[Service]",)),
    "cmake": ScriptSyntax(_format_cmake_assignment, "unset(ENV{{{}}})"),
}


def format_script(
    settings: Iterable[Setting],
    syntax_name: str,
    comments: Mapping[str | None, Sequence[str]] | None = None,
) -> list[str]:
    """Return the lines of a script that applies `settings`. `syntax_name` is a key of SYNTAXES.

    Each statement follows `comments[setting.name]`, or by default `setting.reason`.
    `comments[None]` starts the script.
    """
    comments = comments or {}
    lines = [*SYNTAXES[syntax_name].header, *map(format_comment, comments.get(None, ()))]
    for setting in settings:
        lines += map(format_comment, comments.get(setting.name) or [setting.reason])
        lines.append(format_statement(setting, syntax_name))
    return lines


def format_conditional(command: Sequence[str], lines: Sequence[str], syntax_name: str) -> list[str]:
    """Return shell lines that run `lines` only if `command` succeeds."""
    if syntax_name == "fish":
        return [f"if {' '.join(map(_quote_fish_string, command))}", *lines, "end"]
    if syntax_name == "powershell":
        arguments = " ".join(map(_quote_powershell_string, command))
        return [f"if ($(& {arguments}; $?)) {{", *lines, "}"]
    return [f"if {shlex.join(command)}; then", *lines, "fi"]


def format_statement(setting: Setting, syntax_name: str) -> str:
    syntax = SYNTAXES[syntax_name]
    if setting.value is None:
        return syntax.unset_template.format(setting.name)
    return syntax.format_assignment(setting.name, setting.value)


def format_comment(text: str) -> str:
    if not text.isprintable() or text.endswith("\\"):  # avoids importing `re`
        text = _UNSAFE_IN_COMMENT.sub("?", text)
    return f"# {text}"


def format_cmake_cache_entry(setting: Setting) -> str:
    """Format `setting` as a cache entry, which works with both `cmake -C` and include()."""
    value, reason = _quote_cmake_string(setting.value or ""), _quote_cmake_string(setting.reason)
    return f"set({setting.name} {value} CACHE STRING {reason} FORCE)"


def format_docker_arguments(
    settings: Iterable[Setting], devices: Sequence[str], option: str
) -> str:
    """Return one line of arguments: --device for each of `devices`, `option` for each setting.

    Settings that unset a variable are omitted, because a container inherits no variables.
    Nothing is quoted, because `$(...)` splits its output without removing quotes.
    """
    arguments = [argument for device in devices for argument in ("--device", device)]
    for name, value, _ in settings:
        if value is not None:
            if not _DOCKER_VALUE.fullmatch(value):
                raise GpucapsError(
                    f"cannot write {name}={value!r} as an unquoted argument; use --format dotenv"
                )
            arguments += [option, f"{name}={value}"]
    return " ".join(arguments)
