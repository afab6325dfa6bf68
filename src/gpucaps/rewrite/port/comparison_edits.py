"""Rewrites one comparison in host code so that it matches further targets."""

import re
from functools import cache

from gpucaps.analysis.host import HostCheck, TargetComparison, TargetEncoding, TargetLiteral
from gpucaps.lazy_regex import compile_lazily
from gpucaps.paths import get_data_path
from gpucaps.rewrite.edits import Edit
from gpucaps.rewrite.port.model import (
    Relatives,
    build_regex_alternative,
)
from gpucaps.source.bracket_index import BracketIndex, get_bracket_index
from gpucaps.source.model import SourceFile
from gpucaps.source.snippets import join_operands
from gpucaps.targets import parse_version
from gpucaps.targets.feature_macros import Macro

_HELPER_FUNCTION = "gpucaps_in_family"
_CPP_PATH = compile_lazily(r"\.(?:cc|cpp|cxx|cu|hip|hh|hpp|hxx|cuh)(?:\.in)?\Z")
_OPERATORS = {"c": (b"||", b"&&"), "python": (b"or", b"and"), "cmake": (b"OR", b"AND")}
_SIDE_EFFECT = compile_lazily(
    rb"\+\+|--|(?<![=!<>])=(?!=)|\b(?:next|pop\w*|read\w*|strsep)\s*\("
    rb"|\bstrtok\w*\s*\(\s*(?:NULL|nullptr|0)"
)
_NON_OPERAND_START = compile_lazily(rb"(?:co_return|co_yield|throw|do|case)\b|[\w:]+\s*>\s*[(:]")


def extend_comparison(
    file: SourceFile,
    check: HostCheck,
    comparison: TargetComparison,
    added: Relatives,
    encoding: TargetEncoding | None,
) -> Edit | None:
    """Build the edit that extends `comparison` to the `added` targets; None if there is none."""
    if comparison.match_type in ("version", "order") or _has_invalid_start(file, comparison):
        return None
    if comparison.match_type == "number":
        text = _adjust_range(file, comparison, added, encoding)
    elif comparison.match_type == "regex":
        text = _extend_regex(file, comparison, added)
    else:
        text = _extend_list(file, comparison, added) or _convert_to_membership(
            file, comparison, added
        )
        text = text or _duplicate_comparison(file, check, comparison, added)
    if text is None:
        return None
    macros = (_load_helper_macro(),) if _HELPER_FUNCTION.encode() in text else ()
    return Edit(file, comparison.start, comparison.end, text, macros, tuple(added))


def _has_invalid_start(file: SourceFile, comparison: TargetComparison) -> bool:
    """Return whether `comparison` starts at a keyword, an `if (...)` or a template argument."""
    if not file.source:
        return False
    code = get_bracket_index(file)
    follows_keyword = re.search(
        rb"\b(?:if|while|for|constexpr)\Z", code.get_text_before(comparison.start)
    )
    return bool(follows_keyword or _NON_OPERAND_START.match(code.text, comparison.start))


@cache
def _load_helper_macro() -> Macro:
    with open(get_data_path("rewriters", "port", "in_family.h"), encoding="ascii") as template:
        return Macro(_HELPER_FUNCTION.upper(), tuple(template.read().splitlines()))


def _find_relative_literal(comparison: TargetComparison, relative: str) -> TargetLiteral:
    """Return the literal of `comparison` that matches `relative`."""
    complete_literals = (
        literal for literal in comparison.literals if literal.text.startswith(relative)
    )
    return next(complete_literals, None) or next(
        (literal for literal in comparison.literals if literal.text in relative),
        comparison.literals[0],
    )


def _format_target(literal: TargetLiteral, target: str) -> bytes:
    """Return the name `target` with the feature suffix of `literal`, such as `:xnack-`."""
    return (target + "".join(literal.text.partition(":")[1:])).encode()


def _insert_text(file: SourceFile, comparison: TargetComparison, offset: int, text: bytes) -> bytes:
    return file.data[comparison.start : offset] + text + file.data[offset : comparison.end]


def _quote_text(file: SourceFile, literal: TargetLiteral, text: bytes) -> bytes:
    start, end = get_bracket_index(file).find_literal_span(literal.start)
    return file.data[start : literal.start] + text + file.data[literal.end : end]


def _extend_list(file: SourceFile, comparison: TargetComparison, added: Relatives) -> bytes | None:
    """Append the `added` targets if the literals of `comparison` already form a list."""
    last_literal = comparison.literals[-1]
    if file.language == "python":
        code = get_bracket_index(file)
        open_offset = code.find_opening_bracket(last_literal.start)
        is_list = (
            open_offset is not None
            and open_offset > comparison.start
            and code.find_callee(open_offset) in (b"", b"in")
        )
    else:
        is_list = comparison.callee == _HELPER_FUNCTION and file.data.endswith(
            b")", 0, comparison.end
        )
    if not is_list:
        return None
    new_entries = [
        b", " + _quote_text(file, literal, _format_target(literal, target))
        for target, relative in added.items()
        for literal in [
            candidate for candidate in comparison.literals if candidate.text.startswith(relative)
        ]
        or [_find_relative_literal(comparison, relative)]
    ]
    end = (
        get_bracket_index(file).find_literal_span(last_literal.start).end
        if file.language == "python"
        else comparison.end - 1
    )
    return _insert_text(file, comparison, end, b"".join(new_entries))


def _convert_to_membership(
    file: SourceFile, comparison: TargetComparison, added: Relatives
) -> bytes | None:
    """Rewrite `==` or `!=` as a membership test, which still evaluates the subject once."""
    if (
        comparison.match_type != "exact"
        or comparison.callee
        or not comparison.subject
        or file.language == "cmake"
    ):
        return None
    data, literal, subject = file.data, comparison.literals[0], comparison.subject
    remainder = (
        data[comparison.start : subject.start] + data[subject.end : comparison.end]
    ).strip()
    operand_match = re.fullmatch(rb"[=!]=\s*(.*)|(.*?)\s*[=!]=", remainder, re.DOTALL)
    if not operand_match:
        return None
    original_text = operand_match[1] or operand_match[2]
    names = b", ".join(
        [
            original_text,
            *(
                original_text.replace(literal.text.encode(), _format_target(literal, target))
                for target in added
            ),
        ]
    )
    subject_text = data[subject.start : subject.end]
    if file.language == "python":
        return b"%b %b (%b)" % (subject_text, b"not in" if comparison.negated else b"in", names)
    if _CPP_PATH.search(file.path):
        return b"%b%b(%b, %b)" % (
            b"!" * comparison.negated,
            _HELPER_FUNCTION.encode(),
            subject_text,
            names,
        )
    return None


def _duplicate_comparison(
    file: SourceFile, check: HostCheck, comparison: TargetComparison, added: Relatives
) -> bytes | None:
    """Repeat `comparison` for each `added` target. This works for any side-effect-free callee."""
    original_text = file.data[comparison.start : comparison.end]
    if file.language != "cmake":
        code = get_bracket_index(file)
        if _has_non_boolean_use(code, comparison) or _SIDE_EFFECT.search(
            code.text, comparison.start, comparison.end
        ):
            return None
    terms = [original_text]
    for target, relative in added.items():
        literal = _find_relative_literal(comparison, relative)
        copy = re.sub(
            re.escape(literal.text.encode()) + rb"(?!\w)",
            _format_target(literal, target),
            original_text,
        )
        if comparison.match_type == "prefix" and len(comparison.matched_targets) > len(
            comparison.literals
        ):
            length = rb"(?<=[,:])(\s*)[4-%d](?=\s*[]),])" % min(len(literal.text), 9)
            copy = re.sub(length, rb"\g<1>%d" % len(target), copy)  # strncmp(n, "gfx110", 6)
        terms.append(copy)
    return _join_terms(file, check.language, comparison, terms, conjoin=comparison.negated)


def _has_non_boolean_use(code: BracketIndex, comparison: TargetComparison) -> bool:
    """Return whether `code` stores the pointer from `strstr`, or uses the sign of `strcmp`."""
    assignment = re.search(
        rb"((?:\*|\bauto)\s*(?:const\s+)?)?\b(\w+)\s*=\Z", code.get_text_before(comparison.start)
    )
    if not assignment or not code.text.endswith(b")", 0, comparison.end):
        return False
    is_ordered = re.search(
        rb"\b%b\s*[<>]=?\s*0" % assignment[2], code.get_text_after(comparison.end)
    )
    return bool(assignment[1] if comparison.callee == "strstr" else is_ordered)


def _join_terms(
    file: SourceFile,
    language: str,
    comparison: TargetComparison,
    terms: list[bytes],
    *,
    conjoin: bool,
) -> bytes:
    before = file.data[max(0, comparison.start - 40) : comparison.start]
    after = file.data[comparison.end : comparison.end + 40]
    ends_macro = language == "c" and not after.partition(b"\n")[0].strip()
    is_alone = before.rstrip().endswith(b"(") and after.lstrip().startswith(b")")
    # AND and OR have equal precedence in CMake, so a term next to others needs parentheses.
    if ends_macro or (language == "cmake" and not is_alone):
        before = b""
    return join_operands(terms, _OPERATORS[language][conjoin], before, after)


def _extend_regex(file: SourceFile, comparison: TargetComparison, added: Relatives) -> bytes | None:
    literal = comparison.literals[0]
    following_text = file.data[comparison.end : comparison.end + 400]
    if "(" in literal.text and re.search(
        rb"CMAKE_MATCH_[1-9]|\.groups?\(|\[[1-9]\]", following_text
    ):
        return None  # the new alternative would leave the groups empty
    return _insert_text(
        file,
        comparison,
        literal.end,
        b"".join(build_regex_alternative(literal.text, target) for target in added),
    )


def _adjust_range(
    file: SourceFile,
    comparison: TargetComparison,
    added: Relatives,
    encoding: TargetEncoding | None,
) -> bytes | None:
    """Exclude each `added` target from the numeric range of `comparison`, or include it."""
    if not encoding or not encoding.has_stepping or not comparison.subject:
        return None
    if any(parse_version(target)[2] >= encoding.radix for target in added):
        return None
    subject = file.data[comparison.subject.start : comparison.subject.end]
    text = file.data[comparison.start : comparison.end]
    for target in added:
        number = (b"0x%x" if encoding.radix == 16 else b"%d") % encoding.encode_target(target)
        template = (
            b"(%b && %b != %b)" if target in comparison.matched_targets else b"(%b || %b == %b)"
        )
        text = template % (text, subject, number)
    return text
