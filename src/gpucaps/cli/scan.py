"""gpucaps scan"""

import re

import click

from gpucaps.cli.options import format_option, target_list_option
from gpucaps.cli.output import print_json
from gpucaps.cli.scan_options import pack_option
from gpucaps.cli.scan_output import print_scan


@click.command()
@click.argument("tree", type=click.Path(readable=False), default=".")
@target_list_option(
    "--target", "targets", help="Report only these targets; a missed fast path is then a warning."
)
@click.option(
    "--explain", metavar="FILE:LINE", help="Print the branch table of the check at that line."
)
@pack_option
@format_option("text", "json", "sarif")
def command(
    tree: str,
    targets: tuple[str, ...],
    explain: str | None,
    packs: tuple[str, ...],
    output_format: str,
) -> None:
    """Find incorrect GPU architecture checks in a source tree.

    The exit status is 1 if any finding is an error.

    \b
    Examples:
      gpucaps scan llama.cpp
      gpucaps scan . --target gfx1036,gfx1103
      gpucaps scan . --explain src/common.cuh:706
      gpucaps scan . --format sarif > gpucaps.sarif
    """
    if explain is None:
        print_scan(tree, output_format, targets, packs)
    else:
        _print_branch_table(tree, explain, targets, packs, output_format)


def _print_branch_table(
    tree: str, location: str, targets: tuple[str, ...], packs: tuple[str, ...], output_format: str
) -> None:
    from gpucaps.cli import scan_text
    from gpucaps.scanner.explain import explain

    match = re.fullmatch(r"(.+?):([0-9]{1,9})(?::[0-9]+)?:?", location)
    if not match:
        raise click.BadParameter(
            f"expected FILE:LINE, such as src/a.hip:12, not {location!r}", param_hint="--explain"
        )
    if output_format == "sarif":
        raise click.BadParameter("sarif cannot be combined with --explain", param_hint="--format")
    explanation = explain(tree, match[1], int(match[2]), targets, packs=packs)
    if output_format == "json":
        print_json(explanation._asdict())
    else:
        scan_text.print_explanation(explanation, tree)
