"""The macros that compilers and HIP builds define before the first line of a source file."""

from gpucaps.analysis.evaluator import ValueMasks
from gpucaps.analysis.passes import HOST, NVIDIA, get_passes
from gpucaps.fast_typing import Literal
from gpucaps.lazy_regex import compile_lazily

# "set": defined, with an unknown value. "unknown": possibly undefined.
InitialState = int | Literal["undefined", "set", "unknown"]

_PROCESSOR_MACRO = compile_lazily(
    r"__gfx(?:[6-9]|1\d)[0-9a-f]{2}__|__gfx[\d_]+_generic__|__GFX\d+__"
)
_HIP_BUILD_MACRO = compile_lazily(
    r"__HIP(?:CC)?__|__HIP_PLATFORM_(?:AMD|HCC)__|(?:\w+_)?(?:USE|WITH)_(?:HIP|HIPBLAS|ROCM)"
)
_NON_AMD_BUILD_MACRO = compile_lazily(
    r"__NVCC__|__CUDACC(?:_RTC)?__|__HIP_PLATFORM_(?:NVIDIA|NVCC)__|(?:\w+_)?USE_MUSA|__MUSACC__"
)


def find_predefined_state(
    name: str, *, strict: bool, opencl: bool
) -> dict[InitialState, int] | None:
    """Map each initial state of the macro `name` to its passes; None if it is not predefined.

    Unless `strict`, assume that the AMD passes belong to a HIP build, or an OpenCL one if `opencl`.
    """
    all_passes = get_passes()
    if name in all_passes.mask_by_macro or _PROCESSOR_MACRO.fullmatch(name):
        mask = all_passes.mask_by_macro.get(name, 0)
        return {1: mask, "undefined": all_passes.all_mask & ~mask}
    if name == "__CUDA_ARCH__":
        return {"set": NVIDIA, "undefined": all_passes.all_mask & ~NVIDIA}
    if name in ("__AMDGCN__", "__AMDGPU__"):  # defined in HIP's host pass, but not by g++
        return {1: all_passes.target_mask, "unknown": HOST, "undefined": NVIDIA}
    if name == "__HIP_DEVICE_COMPILE__":
        if strict:
            return {"undefined": HOST, "unknown": all_passes.all_mask & ~HOST}
        hip_mask = 0 if opencl else all_passes.target_mask
        return {
            1: hip_mask,
            "undefined": HOST | all_passes.target_mask & ~hip_mask,
            "unknown": NVIDIA,
        }
    if strict:
        return None
    amd_mask = all_passes.target_mask | HOST
    if name in ("true", "false"):
        return {int(name == "true"): all_passes.all_mask}
    if _HIP_BUILD_MACRO.fullmatch(name) and not opencl:
        return {1: amd_mask, "unknown": NVIDIA}
    if _NON_AMD_BUILD_MACRO.fullmatch(name):
        return {"undefined": amd_mask, "unknown": NVIDIA}
    return None


def evaluate_has_builtin(builtin: str) -> ValueMasks:
    """Evaluate `__has_builtin(builtin)` as clang 22 does; unknown unless the database lists it."""
    all_passes, feature = get_passes(), builtin.removeprefix("__builtin_amdgcn_")
    if feature == "ballot_w32":
        supported_mask = all_passes.select_targets(lambda target: target.wave_size == 32)
    else:
        supported_mask = (
            all_passes.select_targets(lambda target: feature in target) if "dot" in feature else 0
        )
    return (
        {1: supported_mask, 0: all_passes.target_mask & ~supported_mask} if supported_mask else {}
    )
