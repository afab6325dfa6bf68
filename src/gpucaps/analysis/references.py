"""Counts how often a tree names each target. The counts select among equally close relatives."""

import re
from collections import Counter

from gpucaps.analysis.host.names import find_matching_targets
from gpucaps.analysis.tree_analysis import TreeAnalysis, is_production_path
from gpucaps.lazy_regex import compile_lazily

_MAX_NAMED_TARGET_COUNT = 4  # a pattern that matches more targets denotes a family
_MACRO_TARGET = compile_lazily(r"(?i)(gfx(?:[\d_]+generic|\d[0-9a-f]+))_*$")


def count_target_references(analysis: TreeAnalysis) -> list[Counter[str]]:
    """Return two counters of target names: one for checks and lists, and one for tables."""
    check_counts: Counter[str] = Counter()
    table_counts: Counter[str] = Counter()
    index = analysis.preprocessor.index
    for chain in analysis.preprocessor.chains:
        file = chain.source.file
        if is_production_path(file.path) and not analysis.is_excluded(file, chain.start):
            check_counts.update(
                match[1].lower().replace("_", "-")
                for branch in chain.branches
                for name in (branch.condition.get_identifiers() if branch.condition else ())
                if (match := _MACRO_TARGET.search(name)) and not index.get_defining_sources(name)
            )
    for check in analysis.production_checks:
        if analysis.is_excluded(analysis.tree.files[check.path], check.start):
            continue
        counts = table_counts if check.kind in ("table", "other") else check_counts
        for comparison in check.comparisons:
            for literal in comparison.literals:
                counts.update(find_named_targets(literal.text))
            if comparison.match_type == "number" and len(comparison.matched_targets) <= 2:
                counts.update(comparison.matched_targets)
    return [check_counts, table_counts]


def find_named_targets(text: str) -> list[str]:
    """Return the targets in `text`: a name, a delimited list, or a pattern such as gfx103[0-2]."""
    if "[" not in text and "(" not in text:
        return re.findall(r"gfx\w+(?:(?:-\d)?-generic)?", text)
    matched_targets = find_matching_targets("regex", text) or frozenset()
    return [
        name
        for name in matched_targets
        if len(matched_targets) <= _MAX_NAMED_TARGET_COUNT or name[3:] in text
    ]
