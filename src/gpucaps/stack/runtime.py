"""Detect the features of a stack's ROCr and HIP from their string constants."""

import os
import re
from collections.abc import Sequence

from gpucaps.kernels import tracked_io
from gpucaps.kernels.code_object import TARGET_NAME
from gpucaps.kernels.file import BinaryFile, read_constants
from gpucaps.kernels.library_catalog import normalize_release
from gpucaps.kernels.model import SPIRV
from gpucaps.lazy_regex import compile_lazily
from gpucaps.stack.installed import read_install_release
from gpucaps.stack.loader import Loader
from gpucaps.stack.model import Runtime

HIP, ROCR, THUNK = "amdhip64", "hsa-runtime64", "hsakmt"
_TARGET = compile_lazily(rf"({TARGET_NAME})(?::[a-z]+[+-])*\0".encode())
_MIN_TARGET_COUNT = 10  # every release knows more targets than this


def find_runtime(stack_files: Sequence[BinaryFile], loader: Loader) -> Runtime:
    """Return the runtime among `stack_files`, or else the one that `loader` finds."""
    hip, rocr = _find_by_name(stack_files, HIP), _find_by_name(stack_files, ROCR)
    if not hip and not rocr:
        hip = loader.find_installed_library(HIP, loader.search_directories)
        rocr = hip and _find_by_name(_list_dependencies(hip, loader), ROCR)
    if not rocr:
        hip_directories = [os.path.dirname(hip.path)] if hip else []
        rocr = loader.find_installed_library(ROCR, [*hip_directories, *loader.search_directories])
    thunk = rocr and _find_by_name([*stack_files, *_list_dependencies(rocr, loader)], THUNK)
    comgr = hip and _find_by_name(_list_dependencies(hip, loader), "amd_comgr")
    paths = tuple(file.path for file in (hip, rocr, comgr) if file)
    return _read_runtime(hip, rocr, thunk)._replace(
        component_paths=paths, component_releases=tuple(map(read_install_release, paths))
    )


def _find_by_name(files: Sequence[BinaryFile], name: str) -> BinaryFile | None:
    return next((file for file in files if file.name == name), None)


def _list_dependencies(file: BinaryFile, loader: Loader) -> list[BinaryFile]:
    return [dependency.file for dependency in loader.resolve_dependencies(file.path).libraries]


def _read_runtime(
    hip: BinaryFile | None, rocr: BinaryFile | None, thunk: BinaryFile | None
) -> Runtime:
    main_file = rocr or hip
    if main_file is None:
        return Runtime()
    hip_constants, rocr_constants, thunk_constants = (
        read_constants(file.path) if file else b"" for file in (hip, rocr, thunk)
    )
    version = _detect_release([file.path for file in (rocr, hip) if file], rocr_constants)
    runtime = Runtime.of_release(version) if version else Runtime()
    runtime = runtime._replace(path=main_file.path, hip_path=hip.path if hip else None)
    if rocr_constants:
        runtime = _apply_override_rules(runtime, rocr_constants + thunk_constants)
    hip_targets, rocr_targets = (
        _parse_target_names(hip_constants),
        _parse_target_names(rocr_constants),
    )
    known_targets = (hip_targets or rocr_targets) & (rocr_targets or hip_targets)
    has_generic = any(name.endswith("generic") for name in known_targets)
    if hip_targets:
        runtime = runtime._replace(
            generic_targets=has_generic, spirv=SPIRV.encode() in hip_constants
        )
    elif (
        known_targets and not has_generic
    ):  # ROCr had the names a release before HIP would load them
        runtime = runtime._replace(generic_targets=False)
    return runtime._replace(known_targets=known_targets or None, rocr_targets=rocr_targets or None)


def _apply_override_rules(runtime: Runtime, constants: bytes) -> Runtime:
    """Return `runtime` with the override rules whose messages are in the thunk's `constants`."""
    checks_major = runtime.rejects_cross_major_override
    if b"override requested gfx" in constants:
        checks_major = True
    elif checks_major is None and b"HSA_OVERRIDE_GFX_VERSION" in constants:
        checks_major = False
    return runtime._replace(
        per_gpu_override=b"HSA_OVERRIDE_GFX_VERSION_%d" in constants,
        rejects_cross_major_override=checks_major,
        ignores_empty_override=checks_major,  # one commit added both rules
        has_wsl_thunk=b"HSA_OVERRIDE_GFX_VERSION may be needed" in constants,
    )


def _parse_target_names(constants: bytes) -> frozenset[str]:
    names = frozenset(name.decode() for name in _TARGET.findall(constants))
    return names if len(names) >= _MIN_TARGET_COUNT else frozenset()


def _detect_release(paths: list[str], rocr_constants: bytes) -> tuple[int, ...] | None:
    first_path, last_path = tracked_io.resolve_path(paths[0]), tracked_io.resolve_path(paths[-1])
    version_text = tracked_io.read_prefix(
        os.path.join(os.path.dirname(first_path), "../.info/version")
    )
    for pattern, text in (
        (rb"^(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?", version_text),
        # AMD's packages end a file's name with the release: libhsa-runtime64.so.1.14.60303.
        (rb"runtime64\.so\.1\.\d+\.(\d+)(\d\d)(\d\d)$", os.fsencode(first_path)),
        # A wheel renames the file, but keeps the build id: "1.18.0-rocm-rel-7.2-43-fc0010cf6a".
        (rb"ROCR BUILD ID[ -~]*rocm-rel-(\d{1,3})\.(\d{1,3})", rocr_constants),
    ):
        if match := re.search(pattern, text):
            return tuple(int(part) for part in match.groups() if part)
    hip_match = re.search(r"amdhip64\.so\.([0-9]+)\.([0-9]+)", last_path)
    return normalize_release(tuple(map(int, hip_match.groups()))) if hip_match else None
