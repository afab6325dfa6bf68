"""Detect whether a stack can compile kernels at run time, where they cannot be inspected."""

import os

from gpucaps.kernels import tracked_io
from gpucaps.kernels.directory_scan import find_python_package
from gpucaps.kernels.file_range import BinaryFormatError
from gpucaps.kernels.inspection.extraction import find_sections
from gpucaps.kernels.library_catalog import parse_library_name
from gpucaps.lazy_regex import compile_lazily
from gpucaps.stack.model import Stack
from gpucaps.stack.python_environment import is_python
from gpucaps.stack.runtime import HIP

# Symbols are matched as well as the library, because older releases of HIP export hiprtc's API.
_HIPRTC_NAMES = compile_lazily(rb"libhiprtc|\0hiprtcCompileProgram\0")
_PYTHON_NAMES = compile_lazily(rb"libpython|\0PyInit_|\0Py_Initialize")
_PYTHON_ENTRIES = compile_lazily(r"pyvenv\.cfg|__init__\.py|.*\.dist-info")
_PYTHON_RISK = "a Python environment can compile kernels at run time, with Triton or hiprtc"


def find_runtime_compiler(stack: Stack) -> str | None:
    """Return a message that names the run-time compiler of `stack`, or None if it has none."""
    if _is_python_environment(stack):
        return _PYTHON_RISK
    for path in stack.binaries:
        if parse_library_name(path) in (HIP, "hiprtc"):  # these define the API
            continue
        try:
            names = _read_dynamic_strings(path)
        except BinaryFormatError as error:
            return f"{path} is unreadable: {error}"
        if _PYTHON_NAMES.search(names):
            return _PYTHON_RISK
        if _HIPRTC_NAMES.search(names):
            return f"{os.path.basename(path)} links hiprtc, which compiles kernels at run time"
    return None


def _is_python_environment(stack: Stack) -> bool:
    root, paths = stack.root or "", (*stack.binaries, *(item.path for item in stack.libraries))
    return (
        is_python(root)
        or any(map(find_python_package, paths))
        or any(map(_PYTHON_ENTRIES.fullmatch, tracked_io.list_directory(root)))
    )


def _read_dynamic_strings(path: str) -> bytes:
    with tracked_io.open_file(path) as file_range:
        sections = find_sections(file_range, [".dynstr"])
        return b"".join(section.read_up_to(0, section.size) for section in sections)
