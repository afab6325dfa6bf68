"""Benchmarks scan. The peer only finds the macro names, and does not evaluate conditions.

SCAN_TREE is the path of a real tree to time as well, such as a checkout of Composable Kernel.
"""

import os
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gpucaps
from benchmarks.harness import Action, Case, get_script_path, make_cli_action, make_process_action
from benchmarks.trees import LARGE_LINE_COUNT, SMALL_LINE_COUNT, write_tree

PEER = "rg -l + ast-grep"
FIVE_TARGETS = "gfx90c,gfx1031,gfx1036,gfx1103,gfx1152"
RULE = '{id: names, language: cpp, rule: {kind: identifier, regex: "^__(gfx|GFX)"}}'


def make_peer_action(tree: Path) -> Action:
    list_files_command = ["rg", "-l0", "__gfx|__GFX", str(tree)]
    find_names_command = [
        "xargs",
        "-0r",  # with no path, ast-grep would scan the working directory
        get_script_path("ast-grep"),
        "scan",
        "--inline-rules",
        RULE,
        "--json=stream",
    ]
    return make_process_action(
        "sh", "-c", f"{shlex.join(list_files_command)} | {shlex.join(find_names_command)}"
    )


def iter_cases(temp_directory: Path) -> Iterator[Case]:
    trees = {
        f"{line_count:,} lines": write_tree(temp_directory / str(line_count), line_count)
        for line_count in (SMALL_LINE_COUNT, LARGE_LINE_COUNT, 5 * LARGE_LINE_COUNT)
    }
    if real_tree := os.environ.get("SCAN_TREE"):
        trees[Path(real_tree).name] = Path(real_tree)
    for label, tree in trees.items():
        scan = partial(make_cli_action, "scan", tree, statuses=(0, 1))
        finding = gpucaps.scan(tree).findings[0]
        yield Case("scan", label, scan(), PEER, make_peer_action(tree))
        yield Case("scan --target gfx1036", label, scan("--target", "gfx1036"))
        yield Case("scan --target, five targets", label, scan("--target", FIVE_TARGETS))
        yield Case("scan --format sarif", label, scan("--format", "sarif"))
        yield Case("scan --explain", label, scan("--explain", f"{finding.path}:{finding.line}"))
        yield Case(
            "gpucaps.scan()", label, partial(gpucaps.scan, tree), PEER, make_peer_action(tree)
        )
        yield Case(
            "gpucaps.explain()", label, partial(gpucaps.explain, tree, finding.path, finding.line)
        )
