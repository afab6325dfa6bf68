"""Finds the user's clang, and the flags with which it compiles a file of their tree."""

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache
from glob import escape, glob
from typing import NamedTuple

from gpucaps.errors import GpucapsError
from gpucaps.lazy_regex import compile_lazily

CLANG_TIMEOUT_SECONDS = 600  # for one clang process

# The allow-list for flags from a compilation database. Others can write files or load code.
_FLAGS_WITH_VALUE = ("-I", "-D", "-U", "-isystem", "-iquote", "-idirafter", "-include", "-isysroot")
_STANDALONE_FLAG_PATTERN = compile_lazily(
    r"-(?:[IDU]|isystem|iquote).+|-std=.+|-O\w*|-m(?:no-)?(?:wavefrontsize64|cumode)"
    r"|-no(?:gpu|std|cuda)[\w+]+|--(?:rocm-path|hip-path|sysroot|gcc-toolchain)=.+"
)
_NO_HIP_HEADERS_FLAGS = [
    "-nogpuinc",
    *(
        f"-D__{argument}__=__attribute__(({argument}))"
        for argument in ("host", "device", "global", "shared")
    ),
    "-D__constant__=__attribute__((constant))",
    "-D__forceinline__=inline",
]


class CompileCommand(NamedTuple):
    """The working directory and the allowed flags of one compilation database entry."""

    directory: str
    flags: tuple[str, ...]


def find_clang() -> str:
    """Return the path of clang: HIPCXX, or else ROCm's clang, or else the one on PATH."""
    if hipcxx := os.environ.get("HIPCXX"):
        if path := shutil.which(hipcxx):
            return path
        raise GpucapsError(f"HIPCXX is set to {hipcxx}, which is not an executable")
    rocm_clang = os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "llvm", "bin", "clang")
    versioned_names = (f"clang-{major}" for major in range(40, 12, -1))
    for name in ("amdclang", rocm_clang, "clang", "clang++", *versioned_names):
        if path := shutil.which(name):
            return path
    raise GpucapsError("--verify requires clang; add it to PATH, or set HIPCXX to its path")


def run_clang(
    clang: str, flags: Sequence[str], directory: str
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            [clang, "-w", "-fno-color-diagnostics", *flags],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=CLANG_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise GpucapsError(f"{clang} did not finish within {CLANG_TIMEOUT_SECONDS} s") from error


def build_pass_flags(clang: str, pass_name: str, *, opencl: bool) -> list[str]:
    """Return the flags that select `pass_name`: "host", "nvidia" or a target."""
    if opencl:
        triple = {"host": "spir64", "nvidia": "nvptx64"}.get(pass_name, "amdgcn-amd-amdhsa")
        device_flags = (
            [] if pass_name in ("host", "nvidia") else [f"-mcpu={pass_name}", "-nogpulib"]
        )
        return ["-x", "cl", f"--target={triple}", *device_flags]
    if pass_name == "nvidia":
        return [
            "-x",
            "cuda",
            "--cuda-device-only",
            "--offload-arch=sm_75",
            "-nogpulib",
            *_NO_HIP_HEADERS_FLAGS,
        ]
    side_flags = ["--cuda-host-only"]
    if pass_name != "host":
        side_flags = ["--cuda-device-only", f"--offload-arch={pass_name}"]
    return [
        "-x",
        "hip",
        *side_flags,
        "-nogpulib",
        *([] if _has_hip_headers(clang) else _NO_HIP_HEADERS_FLAGS),
    ]


@cache
def _has_hip_headers(clang: str) -> bool:
    flags = ["-x", "hip", "--cuda-host-only", "-nogpulib", "-E", "-include", "hip/hip_runtime.h"]
    return run_clang(clang, [*flags, os.devnull], os.curdir).returncode == 0


def read_compile_commands(root: str) -> dict[str, CompileCommand]:
    """Read compile_commands.json in `root` or a direct subdirectory, keyed by relative path."""
    name = "compile_commands.json"
    database_paths = glob(f"{escape(root)}/{name}") or sorted(glob(f"{escape(root)}/*/{name}"))
    if not database_paths:
        return {}
    commands = {}
    try:
        with open(database_paths[0], "rb") as file:
            for entry in json.load(file):
                directory = os.path.join(os.path.dirname(database_paths[0]), entry["directory"])
                path = os.path.relpath(
                    os.path.realpath(os.path.join(directory, entry["file"])), root
                )
                arguments = entry.get("arguments") or shlex.split(entry["command"])
                if os.path.isdir(directory):
                    commands[path.replace(os.sep, "/")] = CompileCommand(
                        directory, tuple(_filter_flags(arguments[1:]))
                    )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise GpucapsError(
            f"{database_paths[0]} is not a compilation database: {error!r}"
        ) from error
    return commands


def _filter_flags(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the compiler `arguments` that are on the allow-list."""
    remaining = iter(arguments)
    for argument in remaining:
        if argument in _FLAGS_WITH_VALUE:
            yield from (argument, next(remaining, ""))
        elif argument in ("-Xclang", "-mllvm", "-o"):
            next(remaining, None)
        elif _STANDALONE_FLAG_PATTERN.fullmatch(argument):
            yield argument
