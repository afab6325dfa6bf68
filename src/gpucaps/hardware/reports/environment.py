"""Extract the platform, versions and environment variables that a pasted text states."""

import re

from gpucaps.hardware.model import Platform
from gpucaps.hardware.reports.entries import iter_matches, search_group
from gpucaps.hardware.reports.prose import iter_statements
from gpucaps.lazy_regex import compile_lazily
from gpucaps.privacy import is_reportable_variable

_SYSTEM_FIELD = r"(?:OS|Operating [Ss]ystems?)(?: are you using)?\W{1,8}"
_WSL_MARKER = compile_lazily(
    r"WSL environment detected|microsoft-standard|/usr/lib/wsl/|/dev/dxg|librocdxg|libdxcore"
    rf"|{_SYSTEM_FIELD}[^\n]{{0,60}}\bWSL"
)
_WINDOWS_MARKER = (
    r"\b[A-Z]:\\|MSC v\.\d|Microsoft Windows|Windows fatal exception|\bPS>|\w\.(?:dll|exe)\b"
    rf"|WinError|DLL load failed|\$env:|{_SYSTEM_FIELD}(?:[Ww]indows|nt\b|win32)| for Windows \w+64"
    r"|\b0x[Cc]0000[0-9]{3}\b"
)
_LINUX_MARKER = (
    r"(?<![\w:])/(?:home|opt|usr|dev|root)/|\.so\b|\bamdgpu [0-9a-f]{4}:|\bradv\b|\[GCC \d"
    rf"|{_SYSTEM_FIELD}(?:Linux|Ubuntu|Debian|Fedora|Arch|posix)| for Linux \w+64"
)
_PROSE_WSL = r"(?i)(?<!not )(?<!no )\bWSL ?2?\b"
_PROSE_WINDOWS = r"\bWindows\b|(?i:\b(?:on windows|win(?:dows)? ?1[01])\b)"
_PROSE_LINUX = r"(?i)\b(?:linux|ubuntu|debian|fedora|nixos|cachyos|manjaro|bazzite|proxmox)\b"
_PROSE_RELEASE = r"(?i)\bROCm[ -]?v?((?:[4-7]|1\d)\.\d{1,2}(?:\.\d{1,2}\b)?)(?![\d+]| or | and )"
# A wheel bundles its runtime, so its release takes precedence over that of the system's tools.
_RELEASE_PATTERNS = (
    r"\d\+(?:git\w{1,40}\.)?rocm(\d{1,2}\.\d{1,2}(?:\.\d{1,2}\b)?)",
    r"ROCm version: \((\d{1,2}, \d{1,2})\)",
    r"ROCM used to build PyTorch {0,20}: (\d{1,2}\.\d{1,2})",
    r"ROCm [Vv]ersion[:*\s]{1,20}(?:(?i:rocm)[ -]?)?(\d{1,2}\.\d{1,2}(?:\.\d{1,2}\b)?)",
    r"(?m)^[*\- ]{0,4}ROCm[:*]{1,3} {1,4}(\d{1,2}\.\d{1,2}(?:\.\d{1,2}\b)?)",
    r"(?:/opt/rocm-|AMD\\{1,2}ROCm\\{1,2})(\d{1,2}\.\d{1,2}(?:\.\d{1,2}\b)?)",
)
_KERNEL_RELEASE = (
    r"(?:Linux version |Python platform {0,20}: Linux-|\bKernel: (?:Linux )?)"
    r"(\d{1,2}\.\d{1,3}\.\d{1,3}[\w.+-]{0,40}?)(?:-x86_64|\s|$)"
)
_ASSIGNMENT = r"\b([A-Z][A-Z0-9_]{4,60})(?: ?= ?|: )[\"']?([\w.,:+-]{0,200})(?![\w$%<{/])"
# Only these precede an assignment that took effect. Prose and a program's hints, such as
# "enable it with NAME=1", do not match.
_ASSIGNMENT_CONTEXT = compile_lazily(
    r"(?:^[\s>*+`-]*(?:(?:sudo|set|ENV|env) +)?|[$%>;] +(?:(?:sudo|set|env) +)?|^[^\s#]+# +|&& +"
    r"|(?:^[\s>*+`-]*|[$%>;&] +|\S# +)export +|\$[Ee]nv:|(?:-e|--env)[ =]|Environment="
    r"|msg=\"[^\"]*\" )[\"']?(?:[A-Z]\w*=\S* +)*$"
)
_MAX_CONTEXT_LENGTH = 400


def detect_platform(text: str) -> Platform | None:
    """Return the platform that the paths, banners or prose in `text` show, or None."""
    if _WSL_MARKER.search(text) or any(iter_statements(_PROSE_WSL, text)):
        return "wsl"
    windows_count, linux_count = (
        sum(1 for _ in iter_matches(marker, text)) for marker in (_WINDOWS_MARKER, _LINUX_MARKER)
    )
    if not windows_count and not linux_count:
        windows_count, linux_count = (
            len(list(iter_statements(marker, text))) for marker in (_PROSE_WINDOWS, _PROSE_LINUX)
        )
    if windows_count > linux_count:
        return "windows"
    return "linux" if linux_count else None


def find_rocm_release(text: str) -> tuple[int, ...] | None:
    for pattern in _RELEASE_PATTERNS:
        if release := search_group(pattern, text):
            return tuple(map(int, re.findall(r"\d+", release)))
    return None


def find_described_release(text: str) -> tuple[int, ...] | None:
    """Return the ROCm release that the prose of `text` names, or None if it names several."""
    matches = iter_statements(_PROSE_RELEASE, text)
    releases = [tuple(map(int, match[1].split("."))) for match in matches]
    return releases[0] if len({release[:2] for release in releases}) == 1 else None


def find_nightly_release(text: str) -> str | None:
    """Return the version of the nightly ROCm wheels that a local version label in `text` names."""
    return search_group(r"\+rocm(\d{1,2}\.\d{1,2}\.\d{1,2}a\d{8})\b", text)


def find_kernel_release(text: str) -> str | None:
    return search_group(_KERNEL_RELEASE, text)


def parse_variables(text: str) -> dict[str, str]:
    """Return the GPU variables that `text` shows as set. The last value of each is kept."""
    variables: dict[str, str | None] = {}
    # Ollama prints every variable that it knows, with an empty or default value if it is unset.
    for match in iter_matches(r'env="map\[([^\n]{1,8000}?)\]"', text):
        for name, value in re.findall(r"([A-Z][A-Z0-9_]+):(\S*)", match[1]):
            variables[name] = None if value in ("", "false") else value
    for match in re.finditer(rf"{_ASSIGNMENT}|\bunset ([A-Z][A-Z0-9_]{{4,60}})", text):
        name = match[1] or match[3]
        if not is_reportable_variable(name):
            continue
        context = text[max(0, match.start() - _MAX_CONTEXT_LENGTH) : match.start()]
        is_empty_field = match[2] == "" and "=" not in match[0]
        if not is_empty_field and _ASSIGNMENT_CONTEXT.search(context.rpartition("\n")[2]):
            variables[name] = (match[2] or "").rstrip(".,") or None
    return {
        name: value
        for name, value in variables.items()
        if value is not None and is_reportable_variable(name)
    }
