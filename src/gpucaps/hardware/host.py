"""Read the state of the host that affects a GPU, without root.

Snapshots record these reads, so each keeps only the words that a check needs.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from gpucaps.fast_typing import Any
from gpucaps.hardware.amdgpu import KFD_NODE_PATH
from gpucaps.hardware.model import Gpu, HostInfo, Platform
from gpucaps.hardware.system_reader import SnapshotReader, parse_integer

KERNEL_RELEASE_PATH = "/proc/sys/kernel/osrelease"
_CONTAINER_MARKERS = {"/run/.containerenv": "podman", "/.dockerenv": "docker"}
_REPOSITORY_DIRECTORIES = ("/etc/apt/sources.list.d", "/etc/yum.repos.d", "/etc/zypp/repos.d")
_SECURE_BOOT_PATH = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_BLOCKING_PARAMETER = (
    r"(?<!\S)(?:nomodeset|amdgpu\.modeset=0"
    r"|(?:modprobe\.|module_|rd\.driver\.)blacklist=(?:\S*,)?amdgpu)(?![^\s,])"
)
_BLOCKING_OPTION = (
    r"(?m)^[ \t]*(?:blacklist amdgpu|install amdgpu (?:/usr)?/bin/(?:false|true))(?!\S)"
)
_ROCM_REPOSITORY = r"(?m)^[^#\n]*?(repo\.radeon\.com/rocm/\w+/\d+(?:\.\d+)*)"


def read_host(
    reader: SnapshotReader, platform: Platform, gpus: Sequence[Gpu], environ: Mapping[str, str]
) -> HostInfo:
    """Return the state of the host. A part that cannot matter to `gpus` is left unread."""
    if platform == "windows":
        return HostInfo(
            missing_files=tuple(reader.query("msvc", _find_missing_msvc_libraries) or ())
        )
    os_release = _parse_assignments(
        reader.read_file("/etc/os-release", _select_lines("ID=", "VERSION_ID="))
    )
    memory = reader.read_file("/proc/meminfo", _select_lines("MemTotal:")).split()
    kernel_release = reader.read_file(KERNEL_RELEASE_PATH)
    host = HostInfo(
        distribution=os_release.get("ID"),
        distribution_version=os_release.get("VERSION_ID"),
        kernel_release=kernel_release or None,
        memory_size=(parse_integer("".join(memory[1:2])) or 0) * 1024 or None,
        container=next(
            (name for path, name in _CONTAINER_MARKERS.items() if reader.has_path(path)), None
        ),
        ttm_module="amdttm" if reader.has_path("/sys/module/amdttm") else "ttm",
        rocm_repositories=tuple(_iter_rocm_repositories(reader)),
        **_validate_process_state(
            reader.query("host", lambda: _query_process_state(environ)) or {}
        ),
    )
    if platform == "wsl":
        return host._replace(missing_files=tuple(_iter_missing_wsl_files(reader, environ)))
    has_unbound_gpu = any(
        gpu.vendor == "amd" and gpu.pci_address and not gpu.kernel_driver and gpu.node is None
        for gpu in gpus
    )
    if has_unbound_gpu and not reader.has_path("/sys/module/amdgpu"):
        has_dkms = reader.has_path("/var/lib/dkms/amdgpu")
        prefix = f"kernel-{kernel_release}-"
        builds = reader.list_directory("/var/lib/dkms/amdgpu", lambda name: name.startswith(prefix))
        return host._replace(
            amdgpu_blacklists=tuple(_iter_blacklists(reader)),
            dkms_built=bool(builds) if has_dkms else None,
            secure_boot=has_dkms and reader.query("secure_boot", _is_secure_boot_enabled) is True,
        )
    return host


def _select_lines(*prefixes: str) -> Callable[[str], str]:
    return lambda text: "\n".join(line for line in text.splitlines() if line.startswith(prefixes))


def _select_matches(pattern: str) -> Callable[[str], str]:
    return lambda text: "\n".join(match.strip() for match in re.findall(pattern, text))


def _parse_assignments(text: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in text.splitlines())
    return {key: value.strip("\"' ") for key, _, value in pairs}


def _query_process_state(environ: Mapping[str, str]) -> dict[str, object]:
    state: dict[str, object] = {}
    with suppress(OSError):
        status = os.statvfs("/dev/shm")
        state["shared_memory_size"] = status.f_blocks * status.f_frsize or None
    with suppress(OSError):
        state["kfd_group_id"] = os.stat(KFD_NODE_PATH).st_gid
    state["rocm_missing_from_path"] = os.path.exists("/opt/rocm/bin/rocminfo") and not any(
        os.path.exists(f"{directory}/rocminfo") for directory in os.get_exec_path(environ)
    )
    return state


def _validate_process_state(state: Mapping[str, object]) -> dict[str, Any]:
    """Return the integers of `state`, which may come from an edited or a newer snapshot."""
    names = ("shared_memory_size", "kfd_group_id", "rocm_missing_from_path")
    return {name: state[name] for name in names if isinstance(state.get(name), int)}


def _iter_rocm_repositories(reader: SnapshotReader) -> Iterator[tuple[str, str]]:
    for directory in _REPOSITORY_DIRECTORIES:
        for name in reader.list_directory(directory, _is_rocm_repository_file):
            path = f"{directory}/{name}"
            for url in reader.read_file(path, _select_matches(_ROCM_REPOSITORY)).split():
                yield path, url.rpartition("/")[2]


def _is_rocm_repository_file(name: str) -> bool:
    return name.endswith((".list", ".sources", ".repo")) and ("rocm" in name or "amdgpu" in name)


def _iter_blacklists(reader: SnapshotReader) -> Iterator[tuple[str, str]]:
    for parameter in reader.read_file(
        "/proc/cmdline", _select_matches(_BLOCKING_PARAMETER)
    ).split():
        yield "/proc/cmdline", parameter
    for directory in ("/etc/modprobe.d", "/usr/lib/modprobe.d"):
        for name in reader.list_directory(directory, lambda name: name.endswith(".conf")):
            path = f"{directory}/{name}"
            for line in reader.read_file(path, _select_matches(_BLOCKING_OPTION)).splitlines():
                yield path, line


def _is_secure_boot_enabled() -> bool:
    with suppress(OSError), open(_SECURE_BOOT_PATH, "rb") as file:
        return file.read()[4:] == b"\1"  # the value follows four bytes of attributes
    return False


def _iter_missing_wsl_files(reader: SnapshotReader, environ: Mapping[str, str]) -> Iterator[str]:
    # A container mounts DXCore in /usr/lib.
    for paths in (["/dev/dxg"], ["/usr/lib/wsl/lib/libdxcore.so", "/usr/lib/libdxcore.so"]):
        if not any(map(reader.has_path, paths)):
            yield paths[0]
    if reader.query("rocdxg", lambda: _can_load_rocdxg(environ)) is not True:
        is_installed = reader.has_path("/opt/rocm/lib/librocdxg.so")
        yield "/etc/ld.so.cache" if is_installed else "/opt/rocm/lib/librocdxg.so"


def _can_load_rocdxg(environ: Mapping[str, str]) -> bool:
    with suppress(OSError), open("/etc/ld.so.cache", "rb") as file:
        if b"librocdxg.so" in file.read():
            return True
    directories = filter(None, environ.get("LD_LIBRARY_PATH", "").split(":"))
    return any(os.path.exists(f"{directory}/librocdxg.so") for directory in directories)


def _find_missing_msvc_libraries() -> list[str]:
    directory = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")
    names = ("vcruntime140.dll", "vcruntime140_1.dll", "msvcp140.dll")
    return [name for name in names if not os.path.exists(os.path.join(directory, name))]
