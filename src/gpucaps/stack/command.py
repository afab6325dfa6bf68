"""Resolve a command to the program it executes, through launchers, `#!` lines and wrappers."""

import os
from collections.abc import Mapping, Sequence

from gpucaps.fast_typing import NamedTuple
from gpucaps.kernels import tracked_io
from gpucaps.kernels.library_catalog import load_catalog
from gpucaps.lazy_regex import compile_lazily
from gpucaps.stack.python_environment import find_venv, is_python, is_venv

_MAX_DEPTH = 8  # a wrapper can execute itself
_QUERY_TIMEOUT_SECONDS = 10
_EXEC = compile_lazily(r"""(?m)^[ \t]*exec[ \t]+(?:-a[ \t]+\S+[ \t]+)?["']?([^\s"']+)""")


class Program(NamedTuple):
    path: str
    environ: Mapping[str, str]  # includes the assignments of an `env` launcher


def find_executable(name: str, environ: Mapping[str, str]) -> str | None:
    """Find the executable `name` on the PATH of `environ`; shutil.which is slow to import."""
    directories = [""] if os.path.dirname(name) else os.get_exec_path(environ)
    suffixes = ("", ".exe") if os.name == "nt" else ("",)
    paths = (
        os.path.join(directory, name) + suffix for directory in directories for suffix in suffixes
    )
    executable = next(
        (path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None
    )
    return executable and tracked_io.make_absolute(executable)


def resolve_program(
    program: Program,
    arguments: Sequence[str] = (),
    *,
    query_manager: bool = False,
    remaining_depth: int = _MAX_DEPTH,
) -> Program:
    """Return the program that `program` finally executes when run with `arguments`.

    If `query_manager` is true, run a version manager's Python to learn which interpreter it
    selects.
    """
    path, environ = program
    if not remaining_depth or (is_python(path) and find_venv(path)):
        return program
    if os.path.basename(path) in ("uv", "uv.exe"):
        return _resolve_uv_run(program, arguments, remaining_depth - 1)
    if os.path.basename(path) in load_catalog()["launchers"]["names"]:
        for index, argument in enumerate(arguments, 1):
            name, separator, value = argument.partition("=")
            if separator and name.isidentifier():
                environ = {**environ, name: value}
            elif executable := find_executable(argument, environ):
                return resolve_program(
                    Program(executable, environ),
                    arguments[index:],
                    query_manager=query_manager,
                    remaining_depth=remaining_depth - 1,
                )
        return program
    if is_version_manager_proxy(path):
        return Program((query_manager and _query_version_manager(path, environ)) or path, environ)
    script = os.fsdecode(tracked_io.read_prefix(path, 1 << 16))
    shebang = script[2:].partition("\n")[0].split() if script.startswith("#!") else []
    if shebang and (executable := find_executable(shebang[0], environ)):
        interpreter = resolve_program(
            Program(executable, environ),
            [*shebang[1:], path] if "uv" in map(os.path.basename, shebang) else shebang[1:],
            query_manager=query_manager,
            remaining_depth=remaining_depth - 1,
        )
        if is_python(interpreter.path) or is_venv(interpreter.path):
            return interpreter
        # A bare name would depend on what the script has done to PATH.
        wrapped = _EXEC.findall(script)
        if len(wrapped) == 1 and os.path.isabs(wrapped[0]) and find_executable(wrapped[0], environ):
            from gpucaps.stack.wrapper_script import add_wrapper_variables

            return resolve_program(
                Program(wrapped[0], add_wrapper_variables(script, environ)),
                query_manager=query_manager,
                remaining_depth=remaining_depth - 1,
            )
    return program


def _resolve_uv_run(uv: Program, arguments: Sequence[str], remaining_depth: int) -> Program:
    from gpucaps.stack.uv_project import parse_uv_run

    if (parsed := parse_uv_run(arguments, uv.environ)) is None:
        return uv
    venv, command = parsed
    scripts = os.path.join(venv, "Scripts" if os.name == "nt" else "bin")
    search_path = os.pathsep.join([scripts, *os.get_exec_path(uv.environ)])
    environ = {**uv.environ, "VIRTUAL_ENV": venv, "PATH": search_path}
    if command and (executable := find_executable(command[0], environ)):
        program = Program(executable, environ)
        return resolve_program(program, command[1:], remaining_depth=remaining_depth)
    return Program(venv, environ)


def is_version_manager_proxy(path: str) -> bool:
    """Return whether `path` is in a `shims` directory, as of pyenv, asdf, mise or rye."""
    return os.path.basename(os.path.dirname(path)) == "shims"


def _query_version_manager(path: str, environ: Mapping[str, str]) -> str | None:
    import subprocess

    directory, name = os.path.split(path)
    python = path if is_python(path) else os.path.join(directory, "python3")
    try:
        output = subprocess.check_output(
            [python, "-I", "-c", "import sys; print(sys.executable)"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environ,
            timeout=_QUERY_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    interpreter = os.fsdecode(output).strip()
    return find_executable(
        interpreter if python == path else os.path.join(os.path.dirname(interpreter), name), environ
    )
