"""An example of every rule of known_errors.json, and the reading of whole issue bodies."""

import pytest
from click.testing import CliRunner

from gpucaps import doctor, probe
from gpucaps.cli.doctor import command
from gpucaps.diagnostics.log_rules import load_log_data
from gpucaps.stack.model import Runtime, Stack
from tests.advice.factories import OVERRIDE, build_machine, build_stack

UNKNOWN_STACK = Stack(None, (), Runtime())
INVALID_IMAGE = "ROCm error: device kernel image is invalid"
OLLAMA_DISCOVERY = 'ollama: msg="failure during GPU discovery" error="runner crashed"'
OLLAMA_TARGET = 'msg="amdgpu is not supported (supported types:[gfx1030])" gpu_type=gfx1032'
# The rule without its prefix: a log, a part of the fix, and optionally the GPUs and the platform.
EXAMPLES = {
    "no-kernels": ("HIP error: invalid device function", "=10.3.0", "gfx1032"),
    "device-package": (f"torch 2.12.0+rocm7.14.0\n{INVALID_IMAGE}", "device-gfx1100"),
    "kpack": ("torch: kpack_load_code_object failed with error: 13", "device-gfx1100"),
    "debug-build": (f"cmake -B out -DCMAKE_BUILD_TYPE=Debug\n{INVALID_IMAGE}", "=Release"),
    "no-rocblas-index": ("rocBLAS error: Cannot read TensileLibrary.dat", "=10.3.0", "gfx1031"),
    "wrong-instructions": ("torch: HSA_STATUS_ERROR_INVALID_ISA", "device-gfx1100"),
    "tensorflow-target": ("Ignoring visible gpu device (0) with AMDGPU version", "tensorflow-rocm"),
    "unknown-target": ("clang: error: unsupported HIP gpu architecture", "rocm["),
    "malformed-override": (f"{OVERRIDE} gfx1100 is invalid", f"unset {OVERRIDE}"),
    "cross-major-override": ("override requested gfx1030 not allowed", f"unset {OVERRIDE}"),
    "override-not-applied": (f"export {OVERRIDE}=10.3.0\n{OLLAMA_TARGET}", "systemctl", "gfx1032"),
    "engine-id": (f'Assertion `"{OVERRIDE} may be needed"\' failed', f"unset {OVERRIDE}"),
    "invalid-ordinal": ("HIP error: invalid device ordinal", "unset HIP_VISIBLE_DEVICES"),
    "ray-mask": ("Please use HIP_VISIBLE_DEVICES instead of ROCR_VISIBLE_DEVICES", "unset ROCR"),
    "no-device": ("RuntimeError: No HIP GPUs are available", "usermod"),
    "out-of-resources": ("Call returned HSA_STATUS_ERROR_OUT_OF_RESOURCES", "render"),
    "kfd-access": ("open /dev/kfd: permission denied", "usermod"),
    "kfd-failure": ("Unable to open /dev/kfd read-write: Bad address", "dmesg"),
    "container-groups": ('root is not member of "nogroup" group', "keep-groups"),
    "container-device": (
        'error gathering device information while adding custom device "/dev/kfd"',
        "Docker Desktop",
    ),
    "driver-not-loaded": ("Driver not initialized (amdgpu not found in modules)", "modprobe"),
    "secure-boot": ("could not insert 'amdgpu': Key was rejected by service", "mokutil"),
    "wsl-tool": ("ERROR: amdgpu not found in modules", "librocdxg", "gfx1100", "wsl"),
    "wsl-no-device": ("No HIP GPUs are available", "libhsa-runtime64", "gfx1100", "wsl"),
    "wsl-libraries": ("librocdxg.so: cannot open shared object", "ldconfig", "gfx1100", "wsl"),
    "windows-rdna2": ("ROCm version: (7, 2)\nhipErrorNoDevice", "gfx1030", "gfx1030", "windows"),
    "rusticl": ("Name rusticl\nNumber of devices 0", "RUSTICL_ENABLE=radeonsi"),
    "clover": ("cannot open file 'gfx1100-amdgcn-mesa-mesa3d.bc'", "rusticl"),
    "pcie-atomics": ("kfd: skipped device, PCI rejects atomics", "slot"),
    "cuda-build": ("RuntimeError: Found no NVIDIA driver on your system.", "device-gfx1100"),
    "cpu-build": ("AssertionError: Torch not compiled with CUDA enabled", "device-gfx1100"),
    "torch-version": ("pytorch version: 2.9.0+cpu", "device-gfx1100"),
    "torchvision": ("RuntimeError: operator torchvision::nms does not exist", "torchvision["),
    "cuda-package": ("OSError: libcudart.so.13: cannot open shared object file", "uninstall"),
    "pypi-vllm": ("$ pip install vllm\n", "wheels.vllm.ai/rocm"),
    "dlpack": ("torch_c_dlpack_ext/core.py\nlibtorch_cuda.so: cannot open", "torch-c-dlpack-ext"),
    "vllm-platform": ("RuntimeError: Failed to infer device type", "wheels.vllm.ai/rocm"),
    "jax-plugin": ("RuntimeError: Unable to initialize backend 'rocm'", "jax"),
    "lld": ("INTERNAL: unable to find ld.lld in PATH", "LLVM_PATH"),
    "no-gpu-backend": ("Available devices:\n  (none)", "hipBLAS", "gfx1201", "windows"),
    "bitsandbytes": ("Configured ROCm binary not found at lib", "--upgrade"),
    "xformers": ("No operator found for `memory_efficient_attention_forward`", "uninstall"),
    "flash-attn": ("No module named 'flash_attn_2_cuda'", "TRITON_AMD_ENABLE=TRUE"),
    "torch-distributed": ("No module named 'torch._C._distributed_c10d'", "torchao"),
    "executable-stack": ("libhiprtc.so: cannot enable executable stack", "patchelf"),
    "missing-library": ("ImportError: librccl.so.1: cannot open shared object", "rocm_sysdeps"),
    "mixed-libraries": ("undefined symbol: hsa_amd_enable_logging", "unset LD_LIBRARY_PATH"),
    "old-system-library": ("version `GLIBC_2.38' not found", "newer distribution"),
    "not-on-path": ("bash: rocminfo: command not found", "/opt/rocm/bin"),
    "hip-sdk": ("amdhip64_6.dll was not found", "HIP SDK", "gfx1100", "windows"),
    "msvc-runtime": ("MSVCP140.dll was not found", "winget", "gfx1100", "windows"),
    "repository": ("E: Unable to locate package rocm", "sources.list.d"),
    "dkms": ("dpkg: error processing package amdgpu-dkms", "purge"),
    "no-wheel": ("ERROR: No matching distribution found for torch", "python --version"),
    "cxx-headers": ("fatal error: 'cmath' file not found", "libstdc++"),
    "device-libraries": ("error: cannot find ROCm device library", "HIP_DEVICE_LIB_PATH"),
    "development-files": ("fatal error: hip/hip_runtime.h: No such file", "CMAKE_PREFIX_PATH"),
    "miopen-database": ("Internal error while accessing SQLite database", "MIOPEN_USER_DB_PATH"),
    "convolution-search": ("Ran out of memory when regular VAE decoding", "MIOPEN_FIND_MODE"),
    "miopen-compile": ("MIOpen Error: Code object build failed", "cudnn.enabled"),
    "miopen": ("RuntimeError: miopenStatusUnknownError", "cudnn.enabled"),
    "hipblaslt": ("Attempting to use hipBLASLt on an unsupported architecture", "HIPBLASLT=0"),
    "hipblaslt-failure": ("HIPBLAS_STATUS_NOT_SUPPORTED when calling hipblasLt", "HIPBLASLT=0"),
    "blas": ("ROCm error: CUBLAS_STATUS_INTERNAL_ERROR", "=10.3.0", "gfx1032"),
    "attention-disabled": ("Flash attention on Current AMD GPU is still experimental", "AOTRITON"),
    "attention-package": ("scaled_dot_product_attention\nHIP error: invalid argument", "torch["),
    "fp8": ("torch._scaled_mm is only supported on CUDA devices", "FP16"),
    "bfloat16": ("LLVM ERROR: Cannot select: intrinsic %llvm.amdgcn.fdot2.f32.bf16", "float16"),
    "shared-memory-limit": ("OutOfResources: out of resource: shared memory", "num_stages"),
    "out-of-memory": ("HIP out of memory", "ttm.pages_limit", "gfx1151"),
    "carve-out": ("mem_info_vram_total\n68719476736\nSize: 16252928(0xf8)", "6.16.9", "gfx1151"),
    "vllm-memory": ("ValueError: No available memory for the cache blocks", "--max-model-len"),
    "shared-memory": ("DataLoader worker is killed by signal: Bus error", "--shm-size"),
    "ipc": ("hipIpcGetMemHandle failed : invalid argument", "IPC_MODE_LEGACY=0"),
    "iommu": ('Missing "iommu=pt" from kernel command line', "GRUB"),
    "rccl": ("ncclSystemError: System call failed", "NCCL_P2P_DISABLE=1"),
    "iommu-fault": ("amdgpu 0000:03:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT", "iommu=pt"),
    "gpu-fault": ("Memory access fault by GPU node-1", "linux-firmware", "gfx1151"),
    "mes-hang": ("MES failed to respond to msg=REMOVE_QUEUE", "cwsr_enable=0"),
    "device-lost": ("vk::Queue::submit: ErrorDeviceLost", "lockup_timeout"),
    "gpu-reset": ("amdgpu: GPU reset begin!", "Mesa"),
    "firmware-missing": ("amdgpu: Fatal error during GPU init", "linux-firmware"),
    "crash": ("llama-server segfaults on start", "recommend llama.cpp"),
    "wrong-output": ("llama.cpp prints corrupted output", "hip.h", "gfx1153"),
    "slow": ("Vulkan is very slow since the update", "gpucaps compare"),
    "vulkan-driver": ("ggml_vulkan: No devices found.", "RADV"),
    "opencl-platform": ("clGetPlatformIDs(-1001)", "/etc/OpenCL/vendors"),
    "driver-version": ("hipErrorInsufficientDriver", "Adrenalin", "gfx1100", "windows"),
    "ollama-target": (OLLAMA_TARGET, "=10.3.0", "gfx1032"),
    "ollama-igpu": ("dropping integrated GPU", "OLLAMA_IGPU_ENABLE=1", "gfx1103"),
    "ollama-discovery": (OLLAMA_DISCOVERY, "=10.3.0", "gfx1032"),
    "ollama-driver": (OLLAMA_DISCOVERY, "driver of ROCm 7", "gfx1201"),
    "ollama-cpu": ("$ ollama ps\nphi 5 GB    100% CPU    4096", "IGPU_ENABLE=1", "gfx1103"),
    "gpu-unused": ("ComfyUI doesn't use my GPU", "device-gfx1100"),
    "igpu-selected": ("It uses the iGPU instead of the card", "HIP_VISIBLE_DEVICES"),
    "old-release": ("PyTorch does not work with ROCm 6.2", "device-gfx1201", "gfx1201"),
    "rare-target": ("Fooocus does not start on my GPU", "device-gfx1010", "gfx1010"),
    "mmap-load": ("llama.cpp hangs while loading a model", "--no-mmap", "gfx1151"),
    "hang": ("vLLM hangs with two GPUs", "iommu=pt", "gfx1100 gfx1100"),
    "memory-limit": ("ROCm sees only 15.5 GB", "6.16.9", "gfx1151"),
    "ollama-old-driver": ('msg="AMD driver is too old."', "Adrenalin", "gfx1100", "windows"),
    "ollama-library": ('msg="potentially incompatible library detected in PATH"', "from PATH"),
    "vllm-masks": ("ValueError: Inconsistent GPU visibility env vars", "unset CUDA_VISIBLE"),
    "vllm-attention": ("ValueError: No valid attention backend found for rocm", "TRITON_ATTN"),
    "llama-old-rocm": ("At least ROCM/HIP V6.1 is required", "HIPCXX"),
    "application-control": ("An Application Control policy has blocked this file", "Smart App"),
    "memory-in-use": ("Memory critical error by agent node-0: Memory in use", "rocm[", "gfx1151"),
    "wsl-runtime": ("WSL environment detected.\nhsa api call failure at: a.cc:1", "matrix"),
    "system-library": ("ImportError: libnuma.so.1: cannot open shared object file", "package"),
    "llama-read-error": ("error loading model: read error: Bad address", "--no-mmap"),
}  # fmt: skip
ISSUE_BODY = """### Operating systems

Windows

### Hardware

Ryzen 5 7500F with an RX 7700 XT

### Relevant log output

llama-cli --list-devices
Available devices:
  (none)
"""


def get_findings(log, gpus="gfx1100", platform="linux", stack=UNKNOWN_STACK):
    machine = build_machine(gpus, platform=platform)._replace(recorded=True)
    return {finding.rule: finding for finding in doctor(machine, stack, log=log)}


@pytest.mark.parametrize("rule", [rule["rule"] for rule in load_log_data()["errors"]])
def test_example_gets_its_rule_first_with_its_fix(rule):
    log, expected_text, *machine = EXAMPLES[rule.removeprefix("log-")]
    findings = get_findings(log, *machine)
    assert next(name for name in findings if name.startswith("log-")) == rule
    assert expected_text in findings[rule].fix


def test_override_that_did_not_reach_process_is_kept():
    findings = get_findings(EXAMPLES["override-not-applied"][0], "gfx1032")
    assert not any("unset" in finding.fix for finding in findings.values())


def test_unsafe_override_is_not_called_right():
    log = f"export {OVERRIDE}=11.0.0\n{OLLAMA_TARGET}"
    assert "log-override-not-applied" not in get_findings(log, "gfx1032")


def test_debug_build_is_not_blamed_if_target_is_missing():
    findings = get_findings(EXAMPLES["debug-build"][0], "gfx1032", stack=build_stack("gfx1030"))
    assert "log-debug-build" not in findings


@pytest.mark.parametrize(
    "log",
    [
        "pip install vllm --extra-index-url https://wheels.vllm.ai/rocm/",
        "use pip install vllm[audio] for audio",
        "Command line: crashkernel=256M",
        "make used 100% CPU  for a minute",
    ],
)
def test_harmless_line_gives_only_notes(log):
    assert {finding.severity for finding in get_findings(log).values()} == {"note"}


def test_dismissed_error_does_not_hide_reported_error():
    log = "A different problem from `invalid device function`.\nSegmentation fault"
    assert list(get_findings(log)) == ["log-crash"]
    assert "log-no-kernels" in get_findings(f"{log}\nHIP error: invalid device function")


def test_nightly_version_in_log_is_checked_for_defects():
    findings = get_findings("torch 2.11.0+rocm7.14.0a20260610\nSegmentation fault", "gfx1150")
    assert next(iter(findings)) == "known-defect"


def test_unexplained_error_suggests_build_and_igpu_as_comments():
    fix = get_findings("torch\nValueError: x", "gfx1100 gfx1036")["log-unexplained"].fix
    assert "recommend pytorch" in fix
    assert "iGPU" in fix
    assert all(line.startswith("# ") for line in fix.split("\n"))


@pytest.mark.parametrize("option", ["--log", "--from"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_issue_body_gives_gpu_and_platform(tmp_path, option, encoding):
    path = tmp_path / "issue.md"
    path.write_bytes(ISSUE_BODY.replace("\n", "\r\n").encode(encoding))
    result = CliRunner().invoke(command, [option, str(path), "--format", "markdown"])
    assert result.exit_code == 1
    assert "System: windows\n" in result.stdout
    assert "device-gfx1101" in result.stdout


@pytest.mark.parametrize("line_ending", ["\r\n", "\r"])
def test_line_ending_does_not_change_evidence(line_ending):
    log = "loading\nHIP error: invalid device function\ndone\n"
    assert get_findings(log.replace("\n", line_ending), "gfx1036") == get_findings(log, "gfx1036")


def test_issue_body_with_several_products_identifies_none():
    log = ISSUE_BODY.replace("7700 XT", "7700 XT; the RX 6600 works")
    findings = {item.rule: item for item in doctor(build_machine(""), UNKNOWN_STACK, log=log)}
    assert "--assume" in findings["no-amd-gpu"].fix


def test_assumed_gpu_takes_precedence_over_prose():
    findings = doctor(probe(assume=["gfx1201"]), UNKNOWN_STACK, log=ISSUE_BODY)
    assert "device-gfx1201" in findings[0].fix


def test_gpu_field_in_nested_list_is_read():
    log = "    *   **GPU:** Radeon 780M\nFound no NVIDIA driver on your system"
    assert "device-gfx1103" in doctor(build_machine(""), UNKNOWN_STACK, log=log)[0].fix


def test_malformed_override_is_ranked_before_invalid_ordinal():
    findings = get_findings(f"export {OVERRIDE}=gfx1100\nHIP error: invalid device ordinal")
    assert next(iter(findings)) == "malformed-override"


@pytest.mark.parametrize(
    "line",
    [
        "Mar  3 10:20:18 secret-name ollama[1067]: ROCm error: invalid device function",
        "3月 03 10:20:18 secret-name kernel: amdgpu: GPU reset begin!",
        'secret-name is not member of "nogroup" group',
    ],
)
def test_markdown_evidence_has_no_host_or_user_name(line):
    arguments = ["--assume", "gfx1100", "--log", "-", "--format", "markdown"]
    output = CliRunner().invoke(command, arguments, input=line).stdout
    assert "line 1: " in output
    assert "secret-name" not in output
