"""Parse AMD's clinfo output, and the distributions' (default, --list, --raw and --json)."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from gpucaps.hardware import opencl
from gpucaps.hardware.identity import format_pci_address
from gpucaps.hardware.reports.text import Report, iter_labeled_values, parse_leading_integer
from gpucaps.lazy_regex import compile_lazily

MARKER_PATTERN = (
    r"Number of (?:platforms|devices)|Platform (?:Name|#\d)|Device (?:Name|Vendor ID|Topology)\b"
    r"|Device Type: CL_|Board name:|Max compute units|Platform ID:|(?:\[\S+\] )?CL_(?:DEVICE|PLAT)"
)
# Map each device key to the labels that the two clinfo programs print for it.
_INTEGER_LABELS = {
    "VENDOR_ID": ("Device Vendor ID", "Vendor ID"),
    "PCIE_ID_AMD": ("Device PCI-e ID (AMD)",),
    "MAX_COMPUTE_UNITS": ("Max compute units",),
    "MAX_CLOCK_FREQUENCY": ("Max clock frequency",),
    "GLOBAL_MEM_SIZE": ("Global memory size",),
    "WAVEFRONT_WIDTH_AMD": ("Wavefront width (AMD)",),
    "WARP_SIZE_NV": ("Warp size (NV)",),
}
_STRING_LABELS = {
    "NAME": ("Device Name", "Name"),
    "TYPE": ("Device Type",),
    "BOARD_NAME_AMD": ("Device Board Name (AMD)", "Board name"),
    "DRIVER_VERSION": ("Driver Version", "Driver version", "CL_DRIVER_VERSION"),
    "EXTENSIONS": ("Device Extensions", "Extensions"),
    "HOST_UNIFIED_MEMORY": ("Unified memory for Host and Device",),
    "PCI_ADDRESS": ("Device PCI bus info (KHR)", "CL_DEVICE_PCI_BUS_INFO_KHR"),
    "TOPOLOGY_AMD": ("Device Topology (AMD)", "Device Topology"),
    "TOPOLOGY_NV": ("Device Topology (NV)", "CL_DEVICE_PCI_BUS_ID_NV"),
    "PLATFORM": ("Platform Name", "CL_PLATFORM_NAME", "online"),
}
_KEYS_BY_LABEL = {
    label: name
    for name, labels in (_INTEGER_LABELS | _STRING_LABELS).items()
    for label in (*labels, f"CL_DEVICE_{name}")
}
_BOOLEAN_VALUES = {"1": True, "Yes": True, "true": True, "CL_TRUE": True}
_BOOLEAN_VALUES |= {"0": False, "No": False, "false": False, "CL_FALSE": False}
# A device without a type may be a CPU, unless its name matches this pattern.
_GPU_NAME = compile_lazily(r"gfx\d.*|[A-Z][a-z]+|(?:AMD )?Radeon.*|NVIDIA .*|.*\bDRM\b.*")


def parse_report(lines: Sequence[str], report_index: int) -> Report:
    text, devices = "\n".join(lines), _split_devices(lines)
    gpus = [
        _parse_device(device)
        for device in devices
        if "TYPE" in device or _GPU_NAME.fullmatch(device.get("NAME", ""))
    ]
    records = list(filter(None, (opencl.build_record(gpu, report_index) for gpu in gpus)))
    # PAL ran on Linux too, but with no Direct3D extensions.
    is_windows = "cl_khr_d3d1" in text or ("(PAL" in text and "cl_khr_" not in text)
    return Report(records, _is_complete(text, devices), "windows" if is_windows else None)


def _is_complete(text: str, devices: Sequence[dict[str, Any]]) -> bool:
    complete_device_count = sum("NAME" in device and "TYPE" in device for device in devices)
    platform_match = re.search(r"Number of platforms:? (\d{1,4})", text)
    if not platform_match:
        # The raw and JSON formats have no platform count.
        return "CL_PLATFORM_VERSION" in text and complete_device_count > 0
    counts = [int(count) for count in re.findall(r"Number of devices:? (\d{1,4})", text)]
    return len(counts) >= int(platform_match[1]) and complete_device_count >= sum(counts)


def _split_devices(lines: Sequence[str]) -> list[dict[str, Any]]:
    devices: list[dict[str, Any]] = [{}]
    platform: dict[str, Any] = {"PLATFORM_INDEX": 0}
    for label, value in iter_labeled_values(_iter_device_lines(lines), _KEYS_BY_LABEL):
        name = _KEYS_BY_LABEL[label]
        if name == "PLATFORM":
            platform = {"PLATFORM": value, "PLATFORM_INDEX": platform["PLATFORM_INDEX"] + 1}
            continue
        # AMD's clinfo starts a device with its type; the distributions' starts with its name.
        is_amd_start = label == "Device Type" and value.startswith("CL_")
        is_repeated = name in ("NAME", "BOARD_NAME_AMD") and name in devices[-1]  # after grep
        if is_amd_start or is_repeated or label in ("Device Name", "CL_DEVICE_NAME"):
            devices.append(dict(platform))
        devices[-1].setdefault(name, value)
    # In grep output, the trailing summary repeats device names, so drop name-only duplicates.
    first_by_name = {device.get("NAME"): device for device in reversed(devices)}
    return [
        device
        for device in devices
        if device.keys() - {"NAME", *platform} or first_by_name[device.get("NAME")] is device
    ]


def _iter_device_lines(lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        if line.startswith(("NULL platform behavior", "clCreateContext")):
            return  # the remaining lines repeat the same devices
        if json_match := re.match(r'(?:type: \[ ?")?(CL_DEVICE_TYPE_\w+)', line):  # JSON's form
            yield f"CL_DEVICE_TYPE {json_match[1]}"
        elif list_match := re.match(r"\W*(Platform|Device) #\d+: (.*)", line):  # --list
            yield f"{list_match[1]} Name {list_match[2]}"
            if list_match[1] == "Device" and _GPU_NAME.fullmatch(list_match[2]):
                yield "Device Type GPU"
        elif not line.startswith("CL_DEVICE_TYPE: {"):
            yield re.sub(r"^\[\S+\] ", "", line)  # the raw form's `[AMD/0]`


def _parse_device(raw_values: dict[str, Any]) -> dict[str, Any]:
    device = {
        **raw_values,
        **{name: parse_leading_integer(raw_values.get(name)) for name in _INTEGER_LABELS},
    }
    device["HOST_UNIFIED_MEMORY"] = _BOOLEAN_VALUES.get(raw_values.get("HOST_UNIFIED_MEMORY", ""))
    device["PCI_ADDRESS"] = (
        _parse_address(
            raw_values.get("PCI_ADDRESS") or raw_values.get("TOPOLOGY_NV", ""), has_domain=True
        )
        # The domain in AMD's topology is always 0000.
        or _parse_address(raw_values.get("TOPOLOGY_AMD", ""), has_domain=False)
    )
    return {name: value for name, value in device.items() if value is not None}


def _parse_address(text: str, *, has_domain: bool) -> str | None:
    if match := re.search(r"B#(-?\d{1,10}), D#(\d{1,3}), F#(\d)", text):
        return format_pci_address(None, *map(int, match.groups()))
    if match := re.search(r"(?:([0-9a-f]{4}):)?([0-9a-f]{2,8}):([0-9a-f]{2})\.(\d)", text):
        domain = int(match[1], 16) if match[1] and has_domain else None
        return format_pci_address(domain, *(int(part, 16) for part in match.groups()[1:]))
    return None
