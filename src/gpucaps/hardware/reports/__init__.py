"""Parse saved or pasted tool output, with one module per tool."""

from collections.abc import Iterator, Mapping, Sequence

from gpucaps.errors import GpucapsError
from gpucaps.hardware.chips import get_names_without_override
from gpucaps.hardware.device_names import extract_target_name
from gpucaps.hardware.merge import merge_records
from gpucaps.hardware.model import DeviceRecord, Gpu, HostInfo, Machine, Platform, Problem
from gpucaps.hardware.overrides import OVERRIDE_VARIABLE, format_override_value, parse_override
from gpucaps.hardware.problems import iter_unknown_target_problems
from gpucaps.hardware.reports import (
    applications,
    clinfo,
    environment,
    hipinfo,
    issue_forms,
    listings,
    rocminfo,
    vulkaninfo,
)
from gpucaps.hardware.reports.entries import build_records
from gpucaps.hardware.reports.text import Report, normalize_lines, strip_formatting
from gpucaps.lazy_regex import compile_lazily
from gpucaps.targets import find_target, format_target_name, resolve_retired_name

_MAX_DEVICE_COUNT = 512
# Sources that use the runtime's GPU order come first; the Vulkan loader has its own order.
_SOURCE_ORDER = (
    *("rocminfo", "hipinfo", "llama.cpp", "opencl", "rocm-smi", "amd-smi", "kernel log", "lspci"),
    *("ollama", "pytorch", "comfyui", "vulkan", "ggml vulkan", "error message", "issue form"),
)
_UNMASKED_SOURCES = ("rocm-smi", "amd-smi", "kernel log", "lspci")
_LOG_PARSERS = (
    ("lspci", listings.iter_lspci_entries),
    ("amd-smi", listings.iter_amd_smi_table_entries),
    ("amd-smi", listings.iter_amd_smi_static_entries),
    ("rocm-smi", listings.iter_rocm_smi_entries),
    ("kernel log", listings.iter_kernel_log_entries),
    ("llama.cpp", applications.iter_llama_entries),
    ("ggml vulkan", applications.iter_ggml_vulkan_entries),
    ("ollama", applications.iter_ollama_entries),
    ("pytorch", applications.iter_pytorch_entries),
    ("pytorch", applications.iter_collect_env_entries),
    ("comfyui", applications.iter_comfyui_entries),
    ("error message", applications.iter_error_entries),
)
_PARSERS = {"rocminfo": rocminfo, "clinfo": clinfo, "vulkaninfo": vulkaninfo, "hipinfo": hipinfo}
_TOOL_MARKER = compile_lazily(
    "|".join(f"(?P<{name}>{tool.MARKER_PATTERN})" for name, tool in _PARSERS.items())
)
# A second run of the same tool lists the same GPUs again.
_RUN_START = compile_lazily(
    r"ROCk module|WSL environment|Number of platforms|VULKANINFO|\$schema|device# 0$"
)
# A text without GPUs counts as a report only if it has one of these headings.
_HEADING = compile_lazily(
    rf"{_RUN_START.pattern}|HSA Agents|Number of devices|Unable to open /dev/kfd"
    r"|(?:\[\S+\] )?CL_PLATFORM_NAME|Platform #\d|hsa api call failure|GPU\d+:$"
)


def parse_device_records(text: str) -> list[DeviceRecord]:
    return _collect_records(_parse_reports(normalize_lines(text)), strip_formatting(text))


def _parse_reports(lines: Sequence[str]) -> list[Report]:
    """Parse `lines`, which may contain the output of several tools and several runs."""
    return [
        _PARSERS[tool].parse_report(part, index)
        for index, (tool, part) in enumerate(_split_by_tool(lines))
    ]


def _collect_records(reports: Sequence[Report], text: str) -> list[DeviceRecord]:
    """Return the records of `reports`, and of the device lines in `text`."""
    records = [record for report in reports for record in report.records]
    for source, iter_entries in _LOG_PARSERS:
        records += build_records(source, iter_entries(text))
    # A person's description is less reliable than any program's output.
    if all(record.source == "error message" for record in records):
        records += build_records("issue form", issue_forms.iter_issue_form_entries(text))
    return sorted(records, key=lambda record: _SOURCE_ORDER.index(record.source))


def _select_applicable_variables(
    variables: Mapping[str, str], records: Sequence[DeviceRecord]
) -> dict[str, str]:
    """Return `variables` without the device masks that have already filtered `records`."""
    sources = {record.source for record in records}
    if sources.isdisjoint(("rocminfo", *_UNMASKED_SOURCES)):
        return {name: value for name, value in variables.items() if "_VISIBLE_" not in name}
    rocminfo_count = sum(record.source == "rocminfo" for record in records)
    return {
        name: value
        for name, value in variables.items()
        if name != "ROCR_VISIBLE_DEVICES" or len(value.split(",")) != rocminfo_count
    }


def parse_reported_machine(text: str) -> Machine | None:
    """Return the machine that `text` describes, or None if `text` is not a report."""
    lines = normalize_lines(text)
    reports = _parse_reports(lines)
    text = strip_formatting(text)
    records = _collect_records(reports, text)
    variables = _select_applicable_variables(environment.parse_variables(text), records)
    if any("_VISIBLE_" in name for name in variables):  # a mask indexes the unfiltered list
        records.sort(key=lambda record: record.source not in ("rocminfo", *_UNMASKED_SOURCES))
    if not any(record.properties["vendor"] for record in records) and not any(
        map(_is_heading, lines)
    ):
        return None
    if len(records) > _MAX_DEVICE_COUNT:
        raise GpucapsError(
            f"the report lists {len(records)} devices; the limit is {_MAX_DEVICE_COUNT} devices"
        )
    records = [
        record.merge_properties(is_overridden=True)
        if _reports_override_target(record, variables)
        else record
        for record in records
    ]
    gpus = merge_records(records)
    if conflicting_gpu := next(filter(_has_conflicting_chips, gpus), None):
        raise GpucapsError(
            f"the report lists different GPUs at {conflicting_gpu.pci_address}, "
            "so it covers several machines; save each machine's report in a separate file"
        )
    environ = _infer_overrides(gpus)
    if OVERRIDE_VARIABLE in environ:  # a global override also applies to unidentified GPUs
        gpus = merge_records([record.merge_properties(is_overridden=True) for record in records])
    platform = _infer_platform(reports, text, has_override=bool(environ))
    environ = variables | environ
    problems = tuple(dict.fromkeys(_iter_problems(reports, gpus, platform)))
    nodes = {gpu.node for gpu in gpus if gpu.node is not None}
    # rocminfo's node numbers equal the per-GPU override indexes, even if it omits nodes.
    cpu_nodes = tuple(node for node in range(max(nodes, default=0)) if node not in nodes)
    kfd_denied = next((report.kfd_denied for report in reports if report.kfd_denied), None)
    host = HostInfo(kernel_release=environment.find_kernel_release(text))
    return Machine(
        gpus, problems, platform, cpu_nodes, environ, kfd_denied, recorded=True, host=host
    )


def _reports_override_target(record: DeviceRecord, variables: Mapping[str, str]) -> bool:
    """Return whether the override in `variables` selects the target that `record` reports."""
    version = parse_override(variables.get(OVERRIDE_VARIABLE, ""))
    return bool(
        version and record.properties.get("reported_target") == format_target_name(*version)
    )


def _has_conflicting_chips(gpu: Gpu) -> bool:
    """Return whether `gpu` merges the records of different chips.

    hipInfo prints no chip id, so its wave sizes are compared instead.
    """
    wave_sizes = {
        claim.value
        for claim in gpu.claims
        if claim.fact == "wave_size" and claim.source == "hipinfo"
    }
    return "pci_id" in gpu.disputed or len(wave_sizes) > 1


def _infer_platform(reports: Sequence[Report], text: str, *, has_override: bool) -> Platform:
    stated_platform = environment.detect_platform(text)
    platforms = {report.platform for report in reports} - {None} or {stated_platform}
    if "wsl" in (*platforms, stated_platform):
        return "wsl"
    return "windows" if platforms == {"windows"} and not has_override else "linux"


def _iter_problems(
    reports: Sequence[Report], gpus: Sequence[Gpu], platform: Platform
) -> Iterator[Problem]:
    yield from (report.failure for report in reports if report.failure)
    if reports and not any(report.is_complete or report.failure for report in reports):
        message = "the report is truncated, so GPUs may be missing"
        yield Problem("report", message, "provide the tool's full output")
    yield from iter_unknown_target_problems(gpus)
    for index, gpu in enumerate(gpus if platform != "windows" else ()):  # Windows has no override
        if reports and gpu.family and ("target", gpu.target, "runtime's name") in gpu.claims:
            message = (
                f"GPU {index} is identified as {gpu.target} only by the runtime's reported target, "
                "which an override changes"
            )
            yield Problem("report", message, f"rerun the tool with {OVERRIDE_VARIABLE} unset")


def _is_heading(line: str) -> bool:
    return bool(_HEADING.match(line) and _TOOL_MARKER.match(line))


def _split_by_tool(lines: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Split `lines` into runs, and yield each with its tool's name.

    A line that several tools print stays in the current run.
    """
    tool, start = "", 0
    for index, line in enumerate(lines):
        if marker := _TOOL_MARKER.match(line):
            if tool and (marker.lastgroup != tool or _RUN_START.match(line)):
                yield tool, lines[start:index]
                start = index
            tool = str(marker.lastgroup)
    if tool or any(line.startswith("Name: ") and extract_target_name(line[6:]) for line in lines):
        yield tool or "rocminfo", lines[start:]


def _infer_overrides(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Return the override variables that explain the reported targets of `gpus`."""
    override_values = {
        gpu: format_override_value(str(gpu.reported_target)) for gpu in gpus if _is_overridden(gpu)
    }
    names = {gpu.reported_target for gpu in gpus if gpu.reported_target}
    if len(names) == 1:
        return (
            dict.fromkeys([OVERRIDE_VARIABLE], next(iter(override_values.values())))
            if override_values
            else {}
        )
    return {
        f"{OVERRIDE_VARIABLE}_{gpu.node}": value
        for gpu, value in override_values.items()
        if gpu.node is not None
    }


def _is_overridden(gpu: Gpu) -> bool:
    name = resolve_retired_name(gpu.reported_target or "")
    return bool(find_target(name)) and name not in get_names_without_override(gpu)
