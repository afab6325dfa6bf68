"""Prints the report of `gpucaps doctor` as text or as Markdown."""

import re
from collections.abc import Iterator, Sequence

from gpucaps import __version__
from gpucaps.cli.output import SEVERITY_COLORS, apply_color, escape_control_characters
from gpucaps.diagnostics.model import Diagnosis, DoctorReport
from gpucaps.lazy_regex import compile_lazily
from gpucaps.privacy import filter_variables, redact_text
from gpucaps.targets import format_release

# Fixes quote package indexes, which `redact_text` would remove.
_INDEX_OR_DOWNLOAD_URL = compile_lazily(
    r"((?<=index-url )https://\S+|(?<= )https://(?:github|ollama)\.com/\S+)"
)


def print_text_report(report: DoctorReport) -> None:
    for finding, fix_lines in _iter_findings_with_fixes(report.findings):
        severity = apply_color(finding.severity, SEVERITY_COLORS[finding.severity], bold=True)
        print(f"{severity}: {escape_control_characters(finding.message)} [{finding.rule}]")
        for line in (*finding.evidence, *fix_lines):
            print(f"  {escape_control_characters(line)}")
        print()
    print(_format_conclusion(report))


def print_markdown_report(report: DoctorReport) -> None:
    """Print `report` for an issue. Outside text is redacted, and stays inside code blocks."""
    print(f"### gpucaps {__version__} doctor\n")
    _print_code_block([redact_text(line) for line in _iter_machine_lines(report)])
    for finding, fix_lines in _iter_findings_with_fixes(report.findings):
        print(f"**{finding.severity}** `{finding.rule}`\n")
        lines = [redact_text(line) for line in (finding.message, *finding.evidence)]
        _print_code_block([*lines, *map(_redact_fix_line, fix_lines)])
    print(_format_conclusion(report))


def _iter_findings_with_fixes(
    findings: Sequence[Diagnosis],
) -> Iterator[tuple[Diagnosis, list[str]]]:
    """Yield each of `findings` with the lines of its fix, or a reference if that is a repeat."""
    first_rule_by_fix: dict[str, str] = {}
    for finding in findings:
        if finding.fix in first_rule_by_fix and "\n" in finding.fix:
            yield finding, [f"fix: same as for {first_rule_by_fix[finding.fix]}"]
            continue
        first_rule_by_fix[finding.fix] = finding.rule
        lines = [f"  {line}" for line in finding.fix.split("\n") if line]
        yield finding, ["fix:", *lines] if lines else []


def _format_conclusion(report: DoctorReport) -> str:
    is_healthy = all(
        finding.severity == "note" and finding.rule != "log-unexplained"
        for finding in report.findings
    )
    return "Found nothing wrong.\n" * is_healthy + f"Not checked: {'; '.join(report.not_checked)}."


def _iter_machine_lines(report: DoctorReport) -> Iterator[str]:
    machine, stack = report.machine, report.stack
    host = machine.host
    system = (machine.platform, host.distribution, host.distribution_version)
    kernel = re.match(r"[\d.]+", host.kernel_release or "")  # a local suffix can name a person
    yield f"System: {' '.join(filter(None, system))}" + (f", kernel {kernel[0]}" if kernel else "")
    for index, gpu in enumerate(machine.gpus):
        override = (
            gpu.reported_target not in (None, gpu.target) and f"runs as {gpu.reported_target}"
        )
        parts = (gpu.name, gpu.target, gpu.uma and "integrated", override)
        yield f"GPU {index}: {', '.join(part for part in parts if part) or gpu.vendor}"
    if stack.runtime.version:
        yield f"ROCm: {format_release(stack.runtime.version)}"
    if stack.applications:
        yield f"Application: {', '.join(sorted(stack.applications))}"
    if stack.python and stack.python.torch_version:
        yield f"PyTorch: {stack.python.torch_version}"
    for name, value in filter_variables(machine.environ).items():
        yield f"{name}={value}"


def _redact_fix_line(line: str) -> str:
    parts = _INDEX_OR_DOWNLOAD_URL.split(line)
    return "".join(part if index % 2 else redact_text(part) for index, part in enumerate(parts))


def _print_code_block(lines: Sequence[str]) -> None:
    text = "\n".join(map(escape_control_characters, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    print(f"{fence}text\n{text}\n{fence}\n")
