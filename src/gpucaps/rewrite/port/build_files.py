"""Ports checks in CMake generator expressions, in variable names and in makefiles."""

import re
from collections.abc import Iterator

from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Edit
from gpucaps.rewrite.port.model import (
    PortResult,
    Relatives,
    UnportedLiteral,
    make_conflict_blocker,
    make_unsupported_blocker,
    replace_target_name,
)
from gpucaps.source.model import SourceFile

GENERATOR_COMPARISON_PATTERN = compile_lazily(
    rb"\$<(?:STREQUAL|IN_LIST):(?:[^<>\n]|\$<[^<>\n]*>)*>"
)
_DISJUNCTION_PATTERN = compile_lazily(
    rb"\$<OR:(%b(?:,%b)*)>|%b" % ((GENERATOR_COMPARISON_PATTERN.pattern,) * 3)
)
_ASSIGNMENT_TEMPLATE = rb"(?m)^[ \t]*(?:(?i:set)\(\s*)?(\w*)%b(\w*)\b"
_MAKE_CONDITION_PATTERN = compile_lazily(
    rb"(?m)^[^#\n]*(?:\bifn?eq\b|\$\((?:findstring|filter))[^#\n]*"
)


def port_build_file(file: SourceFile, relatives: Relatives) -> Iterator[PortResult]:
    """Yield the results of porting `file`, a CMake file or a makefile, for `relatives`."""
    if file.language == "cmake":
        yield from _port_generator_expressions(file, relatives)
    for target, relative in relatives.items():
        if file.language == "make":
            yield from _check_makefile(file, target, relative)
        yield from _check_per_target_variables(file, target, relative)


def _port_generator_expressions(file: SourceFile, relatives: Relatives) -> Iterator[PortResult]:
    """Wrap each comparison with a relative in `$<OR:...>`, with a copy for its target."""
    for disjunction in _DISJUNCTION_PATTERN.finditer(file.data):
        if file.get_line_text(file.get_line_number(disjunction.start())).lstrip().startswith("#"):
            continue
        comparisons = GENERATOR_COMPARISON_PATTERN.findall(disjunction[0])
        copies: dict[bytes, str] = {}
        for target, relative in relatives.items():
            relative_comparisons = (
                comparison for comparison in comparisons if relative.encode() in comparison
            )
            if target.encode() not in disjunction[0]:
                copies |= {
                    replace_target_name(comparison, relative, target): target
                    for comparison in relative_comparisons
                }
            elif relative.encode() not in disjunction[0]:
                yield make_conflict_blocker(file, disjunction.start(), target, relative)
        if copies:
            text = b"$<OR:%b>" % b",".join([*comparisons, *copies])
            yield Edit(
                file, *disjunction.span(), text, gained=tuple(dict.fromkeys(copies.values()))
            )


def _check_makefile(file: SourceFile, target: str, relative: str) -> Iterator[PortResult]:
    """Report the uses of `target` and `relative` in `file`. A makefile is never edited."""
    for comparison in _MAKE_CONDITION_PATTERN.finditer(file.data):
        has_target = target.encode() in comparison[0]
        has_relative = relative.encode() in comparison[0]
        if has_target and not has_relative:
            yield make_conflict_blocker(file, comparison.start(), target, relative)
        elif has_relative and not has_target:
            yield make_unsupported_blocker(file, comparison.start(), relative)
    if target.encode() not in file.data:
        lines = re.finditer(rb"(?m)^[^#\n]*%b" % relative.encode(), file.data)
        yield from (UnportedLiteral(file, line.start()) for line in lines)


def _check_per_target_variables(
    file: SourceFile, target: str, relative: str
) -> Iterator[PortResult]:
    """Yield a blocker for each variable that `file` defines for `relative` but not `target`.

    An example is `set(TILE_gfx1030 32)` when it is read as `${TILE_${ARCH}}`.
    """
    for assignment in re.finditer(_ASSIGNMENT_TEMPLATE % relative.encode(), file.data):
        is_read = re.search(rb"\$[{(]%b\$[{(]\w+[})]%b[})]" % assignment.groups(), file.data)
        if (
            is_read
            and replace_target_name(assignment[0].strip(), relative, target) not in file.data
        ):
            yield make_unsupported_blocker(file, assignment.start(1), relative)
