"""Numeric comparisons of a target: `cc >= CC_RDNA2 && cc < CC_RDNA3`, or `prop.major == 11`."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from gpucaps.analysis.host.comparisons import COMPARISON_OPERATORS, get_span, split_relation
from gpucaps.analysis.host.model import MatchType, TargetComparison
from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.search import Buffer, PrefixPattern, contains, rfind
from gpucaps.source.tokens import Token, split_tokens
from gpucaps.targets import get_all_targets, parse_version

# `re` skips ahead quickly only if each alternative of a pattern starts with a literal, not a set.
_SUM = rb"\(?(\w+(?:[ \t]*\+[ \t]*\w+)?)\)?[ \t]*(?=[;,}\r\n]|/[/*]|\Z)"
_CONSTANTS = (
    compile_lazily(rb"define[ \t]+(\w+)[ \t]+" + _SUM),
    compile_lazily(rb"(?:int|_t|auto|unsigned|\{|,|\n)[ \t]+(\w+)[ \t]*=[ \t]*" + _SUM),
)
_NUMBERED_FAMILIES = [
    PrefixPattern(stem, rb"\w*[^\n;/]{0,80}?\b(?:0x[0-9a-fA-F]{3}|\d{3})")
    for stem in (b"DNA", b"dna", b"NAVI")
]
_FAMILY_WORD = compile_lazily(r"[CR]DNA|GCN|GFX|VEGA|NAVI", re.I)
_FAMILY_COMPARISON = compile_lazily(
    rb"(?:CDNA|RDNA|cdna|rdna)\w*[ \t]*\([^;#]{0,200}?[<>=]=? *(0x\w+)"
)
_HEX_BOUND = PrefixPattern(b"0x", rb"(?:(?<=[<>=] 0x)|(?<=[<>=]0x))(?:9|1[0-2])[0-9a-fA-F]{2}\b")
_ARCH_VARIABLE = compile_lazily(rb"(?i)(?:gfx|arch|\bcc)\w*\)? *[<>=]=? ?\Z")
_PROPERTIES_DECLARATION = PrefixPattern(b"DeviceProp", rb"(?:_t)?[\s&*]+(?:const\s+)?(\w+)")
_ARITHMETIC = frozenset({*"+-*/%&|^", "<<", ">>"})
_LAST_IDENTIFIER = compile_lazily(rb"\b(\w+)\)? *\Z")
_NUMBER_PARSER = compile_lazily(
    rb"\b(?:sto[ilu]\w*|strtou?l+|sscanf|atoi|from_chars|istringstream)\b"
)
_MAJOR_USE = PrefixPattern(b"major", rb"(?<=[.>]major)\b")
_FORMULA = compile_lazily(rb"(?:\b(\w+)\s*=(?!=)|\breturn\b)([^;=]*\*[^;=]*);")
_SAMPLE_TARGET = "gfx1100"  # its minor version is 0, which a tree may add in a second statement
_PROPERTIES_NAME = compile_lazily(r"prop|dev|gpu|info|cap", re.I)


class TargetEncoding(NamedTuple):
    """A project's integer encoding of targets: gfx1030 is `offset` + 0x1030, or `offset` + 1030."""

    radix: int
    offset: int
    variables: frozenset[str]  # the variables that contain an encoded target
    has_stepping: bool = True  # False if the number is computed from `major` and `minor` only

    def encode_target(self, target: str) -> int:
        """Return the integer that encodes `target`."""
        major, minor, stepping = parse_version(target)
        family = int(str(major), self.radix) * self.radix + minor
        return self.offset + family * self.radix + stepping * self.has_stepping


class NumericContext(NamedTuple):
    """The target encoding, integer constants and device property variables of a tree."""

    encoding: TargetEncoding | None
    constants: Mapping[str, int]
    properties: frozenset[str] = frozenset()  # the variables that hold a `hipDeviceProp_t`
    conflicting_formula: bytes = b""  # the code that disproves an encoding; `encoding` is then None

    @property
    def target_constant_names(self) -> list[str]:
        """The constants that encode a target. A statement that uses one may be a check."""
        numbers = (
            set(map(self.encoding.encode_target, list_processors())) if self.encoding else set()
        )
        return [name for name, value in self.constants.items() if value in numbers]


def list_processors() -> list[str]:
    """Return the names of the non-generic targets."""
    return [name for name, target in get_all_targets().items() if not target.is_generic]


def build_numeric_context(
    texts: Iterable[Buffer], declared_encoding: TargetEncoding | None
) -> NumericContext:
    """Collect the constants in `texts`, and infer an encoding unless `declared_encoding` is set.

    An encoding is rejected if `texts` compute the number in another way.
    """
    texts = list(texts)
    context = _infer_numeric_context(texts, declared_encoding)
    return _validate_encoding(context, texts)


def _validate_encoding(context: NumericContext, texts: list[Buffer]) -> NumericContext:
    """Compare `context.encoding` with the formulas in `texts` that compute a number from `major`.

    If the tree parses the device name, a formula may be a fallback or be for another vendor.
    """
    encoding = context.encoding
    if not encoding or any(
        contains(text, b"gcnArchName") and _NUMBER_PARSER.search(text) for text in texts
    ):
        return context
    values: dict[bytes, int] = {}
    for text in texts:
        for match in _MAJOR_USE.iter_matches(text):
            start = max(
                rfind(text, end, max(0, match.start() - 200), match.start()) for end in (b";", b"{")
            )
            formula = _FORMULA.search(text, max(start, match.start() - 200), match.end() + 200)
            if not formula or not formula.start() < match.start() < formula.end():
                continue
            value = _evaluate_formula(formula[2], context.constants)
            # A returned value with no offset is usually a CUDA compute capability.
            is_number = (
                formula[1].decode() in encoding.variables if formula[1] else (value or 0) > 0xFFFF
            )
            if value is not None and is_number:
                values[formula[0]] = value
    if not values:
        return context
    if encoding.encode_target(_SAMPLE_TARGET) in values.values():
        return context._replace(encoding=encoding._replace(has_stepping=False))
    return context._replace(encoding=None, conflicting_formula=next(iter(values)))


def _evaluate_formula(formula: bytes, constants: Mapping[str, int]) -> int | None:
    """Evaluate a sum of products of constants, `major` and `minor` for `_SAMPLE_TARGET`."""
    text = re.sub(r"[\w.>\[\]-]*[.>](m(?:ajo|ino)r)\b", r"\1", formula.decode("latin-1"))
    values = {**constants, "major": parse_version(_SAMPLE_TARGET)[0], "minor": 0}
    total = 0
    for term in text.split("+"):
        factors = [_parse_integer(factor.strip(), values) for factor in term.split("*")]
        if None in factors:
            return None
        total += math.prod(factor or 0 for factor in factors)
    return total


def _infer_numeric_context(
    texts: list[Buffer], declared_encoding: TargetEncoding | None
) -> NumericContext:
    """Select the encoding that maps the most family-named constants in `texts` to targets."""
    properties = frozenset(
        match[1].decode() for text in texts for match in _PROPERTIES_DECLARATION.iter_matches(text)
    )
    text = b"\n".join(text for text in texts if _has_target_numbers(text, declared_encoding))
    constants: dict[str, int] = {}
    for name, value in (match for pattern in _CONSTANTS for match in pattern.findall(text)):
        terms = [_parse_integer(term.strip(), constants) for term in value.decode().split("+")]
        if None not in terms:
            constants.setdefault(name.decode(), sum(filter(None, terms)))
    family_constants = {
        name: value for name, value in constants.items() if _FAMILY_WORD.search(name)
    }
    for identifier in (*_FAMILY_COMPARISON.findall(text), *_find_hex_bounds(text)):
        family_constants[identifier.decode()] = _parse_integer(identifier.decode(), {}) or 0
    votes: Counter[tuple[int, int]] = Counter()
    for radix in (16, 10):
        numbers = set(map(TargetEncoding(radix, 0, frozenset()).encode_target, list_processors()))
        matching_values = [
            value for value in family_constants.values() if value % radix**4 in numbers
        ]
        votes.update((radix, value - value % radix**4) for value in matching_values)
    if declared_encoding or not votes:
        return NumericContext(declared_encoding, constants | family_constants, properties)
    comparison_pattern = re.compile(
        rb"(?:<=?|>=?|==|!=) *(?:%b)\b" % "|".join(family_constants).encode()
    )
    preceding_texts = (
        text[max(0, match.start() - 40) : match.start()]
        for match in comparison_pattern.finditer(text)
    )
    variables = frozenset(
        identifier.decode()
        for preceding_text in preceding_texts
        for identifier in _LAST_IDENTIFIER.findall(preceding_text)
    )
    radix, offset = votes.most_common(1)[0][0]
    has_stepping = radix == 16 or any(
        value % 10 for value in family_constants.values() if value - value % 10**4 == offset
    )
    return NumericContext(
        TargetEncoding(radix, offset, variables, has_stepping),
        constants | family_constants,
        properties,
    )


def _has_target_numbers(text: Buffer, declared_encoding: TargetEncoding | None) -> bool:
    if declared_encoding:
        return any(contains(text, variable.encode()) for variable in declared_encoding.variables)
    has_family = any(any(pattern.iter_matches(text)) for pattern in _NUMBERED_FAMILIES)
    return has_family or bool(_find_hex_bounds(text))


def _find_hex_bounds(text: Buffer) -> list[bytes]:
    """Return the hexadecimal bounds in `text`, such as the 0x908 of `arch >= 0x908`."""
    bounds = _HEX_BOUND.iter_matches(text)
    return [
        bound[0]
        for bound in bounds
        if _ARCH_VARIABLE.search(text, bound.start() - 40, bound.start())
    ]


def parse_numeric_comparison(
    tokens: list[Token], context: NumericContext
) -> TargetComparison | None:
    """Parse `tokens` as a comparison of a target number or version with a constant."""
    left, op, right = split_relation(tokens)
    if op not in COMPARISON_OPERATORS:
        return None
    for subject, other, step in ((left, right, 1), (right, left, -1)):
        bound = _evaluate_sum(other, context.constants)
        if bound is not None and (classification := _classify_subject(subject, context)):
            match_type, get_number = classification
            compare = COMPARISON_OPERATORS[op]
            matched = (
                name for name in list_processors() if compare(*(get_number(name), bound)[::step])
            )
            return TargetComparison(
                match_type, *get_span(tokens), frozenset(matched), subject=get_span(subject)
            )
    return None


def _classify_subject(
    subject: list[Token], context: NumericContext
) -> tuple[MatchType, Callable[[str], int]] | None:
    """Return the match type of `subject`, and a function that gives its value for a target."""
    while len(subject) == 1 and subject[0].items:
        subject = subject[0].items
    if any(token.text in _ARITHMETIC for token in subject[1:]):
        return None  # `major * 10 + minor` must not be parsed as `minor`
    identifier, encoding = subject[-1].text, context.encoding
    if encoding and identifier in encoding.variables:
        return "number", encoding.encode_target
    is_properties = (
        token.text in context.properties or _PROPERTIES_NAME.search(token.text) for token in subject
    )
    if identifier in ("major", "minor") and any(is_properties):
        return "version", lambda name: parse_version(name)[identifier == "minor"]
    return None


def _evaluate_sum(tokens: list[Token], constants: Mapping[str, int]) -> int | None:
    while len(tokens) == 1 and tokens[0].items:
        tokens = tokens[0].items
    terms = [
        _parse_integer(term[-1].text, constants)
        if len(term) == 1 or (term[-2:][:1] and term[-2].text == "::")
        else None
        for term in split_tokens(tokens, {"+"})
    ]
    return None if None in terms else sum(filter(None, terms))


def _parse_integer(identifier: str, constants: Mapping[str, int]) -> int | None:
    if digits := re.fullmatch(r"(0[xX][0-9a-fA-F]{1,16}|0|[1-9]\d{0,19})[uUlL]*", identifier):
        return int(digits[1], 0)
    return constants.get(identifier)
