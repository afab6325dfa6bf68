"""Finds the checks in parsed files that no parser recognized. Each one blocks a port."""

import re
from collections.abc import Collection, Iterator

from gpucaps.analysis.tree_analysis import TreeAnalysis, is_production_path
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.port.model import PortBlocker, make_unsupported_blocker
from gpucaps.source.directives import is_disabled
from gpucaps.source.lexer import blank_non_code, iter_string_literals
from gpucaps.source.model import SourceFile
from gpucaps.targets import get_all_targets

_CASE_INSENSITIVE_COMPARISON = compile_lazily(r"(?i)case_?cmp|icmp|iequal|upper|icase|ignorecase")


def iter_unparsed_check_blockers(
    analysis: TreeAnalysis, relatives: Collection[str]
) -> Iterator[PortBlocker]:
    """Yield a blocker for each check of one of `relatives` that `analysis` did not parse."""
    parsed_locations = {
        (check.path, literal.start)
        for check in analysis.host_checks
        for comparison in check.comparisons
        for literal in comparison.literals
    }
    for file in analysis.tree.find_files_containing(b"gfx", b'"GFX'):
        if file.language in ("cmake", "make") or not is_production_path(file.path):
            continue
        for relative in sorted(relatives):
            # Lexing is needed only if the file has an occurrence outside the parsed checks.
            matches = re.finditer(relative.encode(), file.data)
            if b'"%b"' % relative.upper().encode() not in file.data and all(
                (file.path, match.start()) in parsed_locations for match in matches
            ):
                continue
            for offset in _iter_candidate_offsets(file, relative):
                if not (
                    (file.path, offset) in parsed_locations
                    or (file.source and is_disabled(file.source.code, offset))
                ):
                    yield make_unsupported_blocker(file, offset, relative)


def _iter_candidate_offsets(file: SourceFile, relative: str) -> Iterator[int]:
    """Yield the offset of each string literal or keyword argument that may check `relative`.

    Such a literal is the name itself, a fragment of a directive, or a format string that compares
    the name in a replacement field.
    """
    name, macro = relative.encode(), get_all_targets()[relative].macros[0].encode()
    directive_fragment = re.compile(rb"[\s(!|&]*defined[\s(]*%b" % macro)
    field_comparison = re.compile(rb"""\{[^{}]*(?:[=!]=|\bin|with)[\s(]*["']%b""" % name)
    is_python = file.language == "python"
    for start, end, has_escapes, _ in iter_string_literals(file.data, file.language):
        text = file.data[start:end]
        if name not in text.lower():
            continue
        is_fragment = directive_fragment.match(text) and not (
            file.embedded_source and macro in file.embedded_source.code[start:end]
        )
        # A brace in a C++ raw string is quoted text, and starts no replacement field.
        has_comparison = (is_python or has_escapes) and field_comparison.search(text)
        is_length_operand = file.data.endswith((b'len("', b'sizeof("'), 0, start)
        line = file.get_line_text(file.get_line_number(start)) if text.isupper() else ""
        is_name = (text.lower() if _CASE_INSENSITIVE_COMPARISON.search(line) else text) == name
        if is_fragment or has_comparison or (is_name and not is_length_operand):
            yield start
    if is_python:  # as in dict(gfx1030=32)
        matches = re.finditer(rb"[(,]\s*%b=" % name, blank_non_code(file.data, "python"))
        yield from (match.end() - 1 for match in matches)
