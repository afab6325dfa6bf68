"""Define `gpucaps info`."""

import click

from gpucaps.cli.options import complete_target, format_option
from gpucaps.cli.output import (
    apply_color,
    convert_donors_to_json,
    print_json,
    print_message,
    print_table,
)
from gpucaps.targets import Info, Target, Verdict, format_release, info

_GRADE_COLORS = {"safe": "green", "likely": "green", "risky": "yellow", "unsafe": "red"}
_JSON_FIELDS = (
    "family",
    "features",
    "wave_size",
    "wave_sizes",
    "vgprs",
    "fp8_format",
    "xnack",
    "sramecc",
    "workarounds",
    "elf_machine",
    "generic",
    "members",
    "apu",
)


@click.command()
@click.argument("target", shell_complete=complete_target)
@click.argument("donor", required=False, shell_complete=complete_target)
@format_option("text", "json")
def command(target: str, donor: str | None, output_format: str) -> None:
    """Show TARGET's properties, or whether it runs DONOR's code.

    \b
    Examples:
      gpucaps info gfx1103
      gpucaps info gfx1103 gfx1100
      gpucaps info "RX 6700 XT"
    """
    result = info(target, donor)
    if result.name not in target.lower():
        relation = "is a retired name for" if "gfx" in target.lower() else "has the target"
        print_message(f"{target} {relation} {result.name}")
    if output_format == "json":
        print_json(_build_json(result))
    elif result.verdict:
        _print_verdict(result.name, result.verdict)
    elif result.target:
        _print_properties(result.target, result.nearest)
    else:
        print(f"{result.name}: unknown; docs/extending.md shows how to add it to the database")


def _build_json(result: Info) -> dict[str, object]:
    return {
        "target": result.name,
        **{field: getattr(result.target, field, None) for field in _JSON_FIELDS},
        "first_rocm": _format_first_rocm(result.target),
        "nearest": convert_donors_to_json(result.nearest),
        "donor": result.verdict and result.verdict.donor,
        "verdict": result.verdict.grade if result.verdict else None if result.target else "unknown",
        "reasons": result.verdict.reasons if result.verdict else (),
    }


def _format_first_rocm(target: Target | None) -> str | None:
    return format_release(target.first_rocm) if target and target.first_rocm else None


def _print_verdict(name: str, verdict: Verdict) -> None:
    grade = apply_color(verdict.grade, _GRADE_COLORS.get(verdict.grade), bold=True)
    print(f"{name} running {verdict.donor} code: {grade}")
    for reason in verdict.reasons:
        print(f"  - {reason}")


def _print_properties(target: Target, donors: tuple[Verdict, ...]) -> None:
    modes = [mode for mode in ("xnack", "sramecc") if getattr(target, mode)]
    kind = {True: "APU", False: "discrete", None: "APU or discrete"}[target.apu]
    rows = [
        ("target", target.name),
        ("family", target.family),
        ("covers", " ".join(target.members)) if target.is_generic else ("kind", kind),
        ("wave size", " or ".join(map(str, target.wave_sizes))),
        ("VGPRs per SIMD", target.vgprs),
        ("instructions", " ".join(sorted(target.features)) or "no dot or matrix instructions"),
        ("fp8 format", target.fp8_format or "none"),
        ("modes", " ".join(modes) or "none"),
        ("workarounds", " ".join(sorted(target.workarounds)) or "none"),
        ("generic target", target.generic or "none"),
        ("first ROCm", _format_first_rocm(target)),
    ]
    print_table(rows, style="plain")
    if donors:
        print()
        print_table(
            [(donor.donor, donor.grade, donor.reasons[0]) for donor in donors],
            ("donor", "grade", "reason"),
        )
