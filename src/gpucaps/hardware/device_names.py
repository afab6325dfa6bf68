"""Parse the device names that driver APIs report."""

import re

from gpucaps.fast_typing import Any
from gpucaps.lazy_regex import compile_lazily
from gpucaps.targets import parse_version

_SOFTWARE_DEVICE_PATTERN = compile_lazily(
    r"(?i)llvmpipe|lavapipe|softpipe|swiftshader|basic render"
)
_VENDOR_PATTERNS = {
    "nvidia": "nvidia|geforce",
    "intel": "intel",
    "amd": r"\b(?:amd|advanced micro|radeon|radv|gfx[0-9])",
}
# Mesa has used each of these formats. The first match is used, so the order matters.
_MESA_NAME_PATTERNS = (
    r"(?P<name>.*) \(RADV (?P<code_name>\w+)\).*",
    r"AMD RADV(?:/\w+)? (?P<code_name>\w+).*",
    r"AMD (?P<code_name>\w+) \(DRM.*",
    r"(?P<name>.*) \(radeonsi, (?P<code_name>\w+),.*",
    r"(?P<name>.*) \((?P<code_name>\w+)(?:,| /) .*DRM .*",
    r"Microsoft Direct3D12 \((?P<name>.*)\)",
    r"Device (?:0x)?(?P<device>[0-9a-f]{4})",  # libpci's name for an unknown device id
)


def is_software_device(name: str) -> bool:
    return bool(_SOFTWARE_DEVICE_PATTERN.search(name))


def find_vendor_in_text(text: str) -> str | None:
    return next(
        (vendor for vendor, pattern in _VENDOR_PATTERNS.items() if re.search(pattern, text, re.I)),
        None,
    )


def parse_device_name(text: str) -> dict[str, Any]:
    """Parse the device name `text` into `name`, `code_name`, `pci_id` and `uma`, if present."""
    match = next(
        filter(None, (re.fullmatch(pattern, text) for pattern in _MESA_NAME_PATTERNS)), None
    )
    properties: dict[str, Any] = match.groupdict() if match else {"name": text or None}
    if "Ryzen" in text:  # libdrm names some iGPUs after their CPU
        properties["uma"] = True
    return {"pci_id": f"1002:{properties['device']}"} if "device" in properties else properties


def extract_target_name(text: str) -> str | None:
    """Return the target name at the start of `text`, or None.

    Accepted forms include `gfx906:xnack-`, `gfx906+sram-ecc` and `amdgcn-amd-amdhsa--gfx906`.
    """
    match = re.match(
        r"(?:amdgcn-amd-amdhsa-+)?(gfx(?:[6-9]|[1-9][0-9])[0-9a-f]{2})(?![0-9a-z])", text
    )
    return match and match[1]


def normalize_compute_units(count: int | None, reported_target: str | None) -> int | None:
    """Convert the `count` that HIP or AMD's OpenCL reports to compute units.

    Both count workgroup processors, of two compute units each, if `reported_target` is RDNA.
    """
    if not count or not reported_target:
        return None
    return count * 2 if parse_version(reported_target)[0] >= 10 else count
