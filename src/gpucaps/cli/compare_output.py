"""Prints a comparison as a table, Markdown or JSON.

Private data is redacted from every format. An export line refers to the home directory and to an
inherited search path by variable, so that a shell can still apply it.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from gpucaps import __version__
from gpucaps.advice.formats import format_comment, format_statement
from gpucaps.advice.model import Setting
from gpucaps.cli.output import print_json, print_table
from gpucaps.hardware import Gpu
from gpucaps.measure.compare import Comparison
from gpucaps.measure.ranking import Ranking, VariantResult
from gpucaps.measure.variants import Variant, expand_placeholders
from gpucaps.privacy import REMOVED, redact_text, redact_variable
from gpucaps.stack.model import Stack
from gpucaps.targets import format_release

_GPU_KEYS = ("vendor", "name", "target", "reported_target", "uma", "pci_address", "memory")
_UNSET = "(unset)"

type Rows = list[Sequence[str]]


def print_comparison(result: Comparison, output_format: str) -> None:
    if output_format == "json":
        print_json(_build_document(result))
    elif output_format == "markdown":
        _print_report(result, _print_markdown_table)
        lines = "\n".join(_iter_conclusion_lines(result))
        fence = "`" + max(re.findall("``+", f"``\n{lines}"), key=len)  # longer than any inside
        print(f"{fence}sh", lines, fence, sep="\n")
    else:
        _print_report(result, lambda rows: print_table(rows[1:], rows[0]))
        print(*_iter_conclusion_lines(result, keep_paths=True), sep="\n")


def _print_report(result: Comparison, print_rows: Callable[[Rows], None]) -> None:
    for rows in (
        _build_setup_rows(result),
        _build_variant_rows(result),
        _build_setting_rows(result),
    ):
        if rows[1:]:
            print_rows(rows)
            print()


def _print_markdown_table(rows: Rows) -> None:
    cells = [
        [re.sub(r"[\\`*<\[|~&$@#]|(?<![A-Za-z0-9])_", r"\\\g<0>", cell) for cell in row]
        for row in rows
    ]
    print_table(cells[1:], cells[0], style="github")


def _build_setup_rows(result: Comparison) -> Rows:
    metric = f"the number in {result.pattern}" if result.pattern is not None else "wall time (s)"
    direction = "lower" if result.lower_is_better else "higher"
    first_settings = result.variants[0].variant.settings
    return [
        ("setup", ""),
        ("command", shlex.join(_redact_command(result.command))),
        ("measure", f"{metric}; {direction} is better"),
        ("runs", f"{result.runs} of each variant, interleaved, after {result.warmup} to warm up"),
        *(("GPU", text) for text in list(map(_format_gpu, result.gpus)) or ["none"]),
        *(("runtime", _format_runtime(stack)) for stack in result.stacks),
        ("system", f"{result.system}, gpucaps {__version__}"),
        *(("inherited", f"{name}={value}") for name, value in result.environment.items()),
        *(
            ("every variant", _format_setting(name, value))
            for name, value in first_settings.items()
            if name not in _find_differing_names(result.variants)
        ),
    ]


def _format_gpu(gpu: Gpu) -> str:
    return ", ".join(filter(None, (gpu.name or gpu.vendor, gpu.target, gpu.pci_address)))


def _format_runtime(stack: Stack) -> str:
    if not (stack.libraries or stack.runtime.path):
        return "no ROCm was found"
    release = f"ROCm {_get_rocm_release(stack) or 'of unknown release'}"
    return ", ".join(filter(None, (release, _redact_optional(stack.runtime.path or stack.root))))


def _redact_optional(text: str | None) -> str | None:
    return text and redact_text(text)


def _redact_command(command: Sequence[str]) -> list[str]:
    """Redact each argument of `command`, and the value of an option such as `--api-key`."""
    return [
        REMOVED if redact_text(f"{previous} x").endswith(f" {REMOVED}") else redact_text(argument)
        for previous, argument in zip(("", *command), command, strict=False)
    ]


def _format_setting(name: str, value: str | None) -> str:
    return f"{name}={_redact_value(name, value) if value else _UNSET}"


def _redact_value(name: str, value: str) -> str:
    """Redact `value`. The inherited part of a search path becomes a reference to `name`."""
    prefix = _strip_inherited_path(name, value)
    return redact_variable(name, prefix) + ("" if prefix == value else f":${name}")


def _strip_inherited_path(name: str, value: str) -> str:
    inherited = os.environ.get(name, "")
    return value.removesuffix(f":{inherited}") if "/" in inherited else value


def _redact_settings(variant: Variant) -> dict[str, str]:
    return {name: _redact_value(name, value) for name, value in variant.plan.set.items()}


def _redact_variant_command(result: Comparison, variant: Variant) -> list[str]:
    settings = {**variant.settings, **_redact_settings(variant)}
    is_expanded = variant.command != result.command
    return _redact_command(expand_placeholders(result.command, settings if is_expanded else {}))


def _redact_failure(entry: VariantResult) -> str | None:
    """Redact the failure of `entry`, which can quote the value of a secret variable."""
    failure = entry.failure
    for name, value in entry.variant.plan.set.items():
        if failure and redact_variable(name, value) == REMOVED:
            failure = failure.replace(value, REMOVED)
    return _redact_optional(failure)


def _get_rocm_release(stack: Stack) -> str | None:
    return format_release(stack.runtime.version or ()) or None


def _find_differing_names(entries: Sequence[VariantResult]) -> list[str]:
    settings = [entry.variant.settings for entry in entries]
    names = dict.fromkeys(name for variant_settings in settings for name in variant_settings)
    return [
        name
        for name in names
        if len({variant_settings.get(name) for variant_settings in settings}) > 1
    ]


def _build_variant_rows(result: Comparison) -> Rows:
    names, ranking = _find_differing_names(result.variants), result.ranking
    rows: Rows = [("variant", *names, "median", "min to max", "result")]
    for number, entry in enumerate(result.variants, 1):
        values, settings = entry.values, entry.variant.settings
        range_text = (
            f"{_format_number(min(values))} to {_format_number(max(values))}" if values else ""
        )
        setting_cells = (
            _format_setting(name, settings.get(name)).partition("=")[2] for name in names
        )
        rows.append(
            (
                str(number),
                *setting_cells,
                _format_number(entry.median),
                range_text,
                _format_outcome(entry, ranking),
            )
        )
    return rows


def _format_outcome(entry: VariantResult, ranking: Ranking) -> str:
    if entry.failure:
        return f"failed: {_redact_failure(entry)}"
    if entry == ranking.winner:
        return "winner"
    if entry in ranking.leaders:
        return "within the noise" if ranking.leaders[1:] else ""
    entry_median, best_median = entry.median or 0, ranking.leaders[0].median or 0
    return (
        f"{max(entry_median, best_median) / min(entry_median, best_median):.2f}x worse"
        if min(entry_median, best_median) > 0
        else "worse"
    )


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def _build_setting_rows(result: Comparison) -> Rows:
    rows: Rows = [("with", "winner")]
    for name, value, ranking in result.slices:
        if ranking.winner:
            peers = [entry for entry in result.variants if entry.variant.settings[name] == value]
            variant_settings = ranking.winner.variant.settings
            winner_text = " ".join(
                _format_setting(key, variant_settings.get(key))
                for key in _find_differing_names(peers)
            )
        else:
            winner_text = f"none: {ranking.verdict}"
        rows.append((_format_setting(name, value), winner_text))
    return rows


def _iter_conclusion_lines(result: Comparison, *, keep_paths: bool = False) -> Iterator[str]:
    """Yield shell lines that apply the winner of `result`, or list the leaders' common settings."""
    leaders, winner, verdict = result.ranking
    if winner:
        yield format_comment(f"winner: variant {result.variants.index(winner) + 1}; {verdict}")
        if winner.variant.command != result.command:
            yield format_comment(shlex.join(_redact_variant_command(result, winner.variant)))
        yield from _format_exports(winner, keep_paths)
        return
    yield format_comment(f"no winner: {verdict}")
    differing_names = _find_differing_names(leaders)
    if leaders[1:] and (
        agreed_names := [
            name for name in _find_differing_names(result.variants) if name not in differing_names
        ]
    ):
        variant_settings = leaders[0].variant.settings
        yield format_comment(
            "settings common to them: "
            + " ".join(_format_setting(name, variant_settings.get(name)) for name in agreed_names)
        )


def _format_exports(entry: VariantResult, keep_paths: bool = False) -> list[str]:
    return [_format_export(setting, keep_paths) for setting in entry.variant.plan.settings]


def _format_export(setting: Setting, keep_paths: bool = False) -> str:
    """Return the sh statement of `setting`, or a comment if its value would reveal private data.

    With `keep_paths`, a user name in a path does not count as private.
    """
    name, value, _ = setting
    if not value:
        return format_statement(setting, "sh")
    prefix = _strip_inherited_path(name, value)
    parts = re.split(rf"(?<![^:]){re.escape(os.path.expanduser('~'))}(?=/)", prefix)
    text = "~".join(parts)
    redacted = redact_variable(name, text)
    if redacted != text and (REMOVED in redacted or not keep_paths):
        return format_comment(f"also set {_format_setting(name, value)}")
    quoted = '"$HOME"'.join(part and shlex.quote(part) for part in parts)
    return f"export {name}={quoted}" + ("" if prefix == value else f':"${name}"')


def _build_document(result: Comparison) -> dict[str, object]:
    winner = result.ranking.winner
    return {
        "command": _redact_command(result.command),
        "measure": "seconds" if result.pattern is None else "pattern",
        "pattern": result.pattern,
        "lower_is_better": result.lower_is_better,
        "runs": result.runs,
        "warmup": result.warmup,
        "variants": [_build_variant_json(result, entry) for entry in result.variants],
        **_build_ranking_json(result.ranking),
        "export": _format_exports(winner) if winner else [],
        "by_setting": [
            {
                "name": name,
                "value": _redact_value(name, value or ""),
                **_build_ranking_json(ranking),
            }
            for name, value, ranking in result.slices
        ],
        "gpus": [{key: getattr(gpu, key) for key in _GPU_KEYS} for gpu in result.gpus],
        "runtimes": [
            {
                "rocm": _get_rocm_release(stack),
                "path": _redact_optional(stack.runtime.path),
                "stack": _redact_optional(stack.root),
            }
            for stack in result.stacks
        ],
        "system": result.system,
        "gpucaps": __version__,
        "environment": result.environment,
        "notes": list(map(redact_text, result.notes)),
    }


def _build_ranking_json(ranking: Ranking) -> dict[str, object]:
    winner = _redact_settings(ranking.winner.variant) if ranking.winner else None
    return {"winner": winner, "verdict": ranking.verdict}


def _build_variant_json(result: Comparison, entry: VariantResult) -> dict[str, object]:
    return {
        "settings": _redact_settings(entry.variant),
        "unset": entry.variant.plan.unset,
        "command": _redact_variant_command(result, entry.variant),
        "values": entry.values,
        "median": entry.median,
        "min": min(entry.values, default=None),
        "max": max(entry.values, default=None),
        "failure": _redact_failure(entry),
        "leading": entry in result.ranking.leaders,
    }
