"""Target names and patterns in string literals, and the targets that they match."""

import re
from functools import cache

from gpucaps.analysis.host.model import MatchType, TargetLiteral
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.language import Language
from gpucaps.source.tokens import Token, split_tokens
from gpucaps.targets import get_all_targets

_QUOTED = compile_lazily(
    r"""[rRbBuU]{0,2}(?P<quote>["'])(?P<quoted>.*)(?P=quote)|\[=*\[(?P<bracketed>.*)\]=*\]""", re.S
)
_TARGET_NAME = r"gfx(?:\d{1,2}[0-9a-f]{2}|\d{1,2}(?:-\d)?-generic)\b(?::[a-z]+[+-])*"
_TARGET_PATTERN_START = compile_lazily(r"gfx(?:\d|[(\[\\])")
_STRING_CONSTRUCTOR = compile_lazily(r"(?:\w+(?:::|\.))?(?:string|string_view|regex|compile)")
_WORD_START = compile_lazily(r"_|(?<=[a-z0-9])(?=[A-Z][a-z]|[A-Z]{3})")
_MAX_REGEX_LENGTH = 200


def split_identifier(identifier: str) -> str:
    """Split `identifier` into lowercase words: `isNavi3` and `IS_NAVI3` both give "is navi3"."""
    return _WORD_START.sub(" ", identifier).lower()


def parse_literal(tokens: list[Token], language: Language) -> TargetLiteral | None:
    """Parse `tokens` as one string, or `std::string("...")`, that contains a target name."""
    if 1 < len(tokens) <= 4 and _STRING_CONSTRUCTOR.fullmatch(
        "".join(token.text for token in tokens[:-1])
    ):
        tokens = tokens[-1].items or []
    if len(tokens) == 2 and tokens[1].text in ("s", "sv"):
        tokens = tokens[:1]
    if len(tokens) != 1 or not _TARGET_PATTERN_START.search(tokens[0].text):
        return None
    text, start, end, _ = tokens[0]
    if quoted := _QUOTED.fullmatch(text):
        group = "quoted" if quoted["quote"] else "bracketed"
        literal = TargetLiteral(
            quoted[group], start + quoted.start(group), start + quoted.end(group)
        )
        is_prose = len(literal.text.split()) > 1 and not split_target_list(literal)
        return None if is_prose else literal
    return TargetLiteral(text, start, end) if language == "cmake" else None


def parse_literals(tokens: list[Token], language: Language) -> tuple[TargetLiteral, ...]:
    """Parse `tokens` as one target literal, or as a bracketed collection of them."""
    if len(tokens) == 1 and tokens[0].items is not None:
        literals = [
            parse_literal(element, language) for element in split_tokens(tokens[0].items, {","})
        ]
    else:
        literals = [parse_literal(tokens, language)]
    return tuple(literal for literal in literals if literal)


def split_target_list(literal: TargetLiteral) -> tuple[TargetLiteral, ...]:
    """Split a `literal` such as `gfx908;gfx90a:xnack+`; empty if it contains any other text."""
    if re.sub(_TARGET_NAME + r"|\$\{\w+\}", "", literal.text).strip(";, \t\r\n\\"):
        return ()
    return tuple(
        TargetLiteral(match[0], literal.start + match.start(), literal.start + match.end())
        for match in re.finditer(_TARGET_NAME, literal.text)
    )


@cache
def find_matching_targets(match_type: MatchType, text: str) -> frozenset[str] | None:
    """Return the targets that `text` matches by `match_type`; None for an unusable regex."""
    targets = get_all_targets()
    if match_type == "regex":
        try:
            pattern = (
                re.compile(text.replace("\\\\", "\\")) if len(text) < _MAX_REGEX_LENGTH else None
            )
        except re.error:
            return None
        return pattern and frozenset(name for name in targets if pattern.search(name))
    if match_type == "exact" or ":" in text:
        return frozenset({text.partition(":")[0]} & targets.keys())
    if match_type == "prefix":
        return frozenset(name for name in targets if name.startswith(text))
    return frozenset(name for name in targets if text in name)
