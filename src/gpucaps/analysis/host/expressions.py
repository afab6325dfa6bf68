"""Extraction of the conditions and target lists from one statement of host code."""

from collections.abc import Callable, Iterator, Mapping

from gpucaps.analysis.host.comparisons import get_span, parse_name_comparison, split_relation
from gpucaps.analysis.host.model import (
    CheckKind,
    Formula,
    MatchType,
    TargetComparison,
    TargetLiteral,
    iter_comparisons,
)
from gpucaps.analysis.host.names import find_matching_targets, parse_literal, split_target_list
from gpucaps.analysis.host.numeric_checks import NumericContext, parse_numeric_comparison
from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.expression_parser import Operation, OperatorParser
from gpucaps.source.language import Language
from gpucaps.source.search import contains
from gpucaps.source.span import Span
from gpucaps.source.tokens import Token, split_tokens

_SEPARATORS = frozenset(
    {",", "?", ":", "=", ";", ")", "return", "if", "elif", "else", "while", "for", "assert"}
)
_LOGICAL_OPERATORS = {"||": "||", "or": "||", "OR": "||", "&&": "&&", "and": "&&", "AND": "&&"}
_ORDERINGS = frozenset({"<", "<=", ">", ">="})
_NEGATIONS = frozenset({"!", "not", "NOT"})
_NULL_TERMINATORS = ("NULL", "nullptr")
_CMAKE_CONDITION_COMMANDS = ("if", "elseif", "while")
_DENY_LIST_NAME = compile_lazily(
    r"REMOVE_ITEM|(?i:unsupported|exclu|deny|skip|black_?list|block_?list|disabl)"
)


class ParserContext(NamedTuple):
    """The tree-specific functions and constants that a host check can use."""

    helpers: Mapping[str, MatchType]  # functions that compare a name, with their match type
    numeric_context: NumericContext
    predicates: Mapping[str, frozenset[str]]  # functions such as `is_navi()`, with their targets

    def find_anchors(self, data: bytes) -> tuple[bytes, ...]:
        """Return the names in `data` that can be the subject of a check, or start its literal."""
        encoding = self.numeric_context.encoding
        names = (
            "gfx",
            "major",
            "minor",
            *(encoding.variables if encoding else ()),
            *self.predicates,
        )
        return tuple(name for name in map(str.encode, names) if contains(data, name))


class ParsedCheck(NamedTuple):
    """A host check without its file and line."""

    kind: CheckKind
    span: Span
    formula: Formula
    name: str = ""


class _ConditionParser(OperatorParser[Formula]):
    """The operands of a host condition: each is the run of tokens between two logical operators."""

    def __init__(self, tokens: list[Token], parse_tokens: Callable[[list[Token]], Formula]) -> None:
        self._parse_tokens = parse_tokens
        self.operands: list[list[Token]] = []
        self.operators: list[str] = []
        pending: list[str] = []
        for token in tokens:
            if op := _LOGICAL_OPERATORS.get(token.text):
                pending.append(op)
                continue
            if not self.operands:
                self.operands.append([])
            elif pending:  # of adjacent operators, as `#if` branches leave, the weakest counts
                self.operators.append("||" if "||" in pending else "&&")
                self.operands.append([])
            pending.clear()
            self.operands[-1].append(token)
        super().__init__(["operand", *(s for op in self.operators for s in (op, "operand"))])

    def parse_operand(self, depth: int) -> Formula:
        return self._parse_tokens(self.operands[self.consume_symbol() // 2])

    def build_operation(self, op: str, operands: tuple[Formula, ...]) -> Formula:
        return Operation(op, operands)

    def parse_cmake_operators(self) -> Formula:
        """Join adjacent operands pairwise, in rounds: CMake gives AND and OR equal precedence."""
        formulas, operators = list(map(self._parse_tokens, self.operands)), self.operators
        while operators:
            joined = [
                self.build_operation(op, tuple(formulas[2 * index : 2 * index + 2]))
                for index, op in enumerate(operators[::2])
            ]
            formulas, operators = joined + formulas[2 * len(joined) :], operators[1::2]
        return formulas[0]


class StatementParser(NamedTuple):
    """Finds the host checks in the statements of one file, whose content is `data`."""

    data: bytes
    language: Language
    context: ParserContext
    anchors: tuple[bytes, ...]  # every check contains one of these

    def iter_checks(self, tokens: list[Token], name: str) -> Iterator[ParsedCheck]:
        """Yield the checks in the statement `tokens`; a bare list initializes variable `name`."""
        if self.language != "cmake":
            yield from self._iter_sequence_checks(tokens, name, self.language == "c")
        elif len(tokens) == 2 and (arguments := tokens[1].items):
            command = tokens[0].text.lower()
            if command in _CMAKE_CONDITION_COMMANDS:
                yield from self._iter_expression_checks(arguments, "")
            elif not command.startswith(("message", "end", "else", "option")):
                yield from _iter_cmake_lists(arguments)

    def _iter_sequence_checks(
        self, tokens: list[Token], name: str, can_be_list: bool
    ) -> Iterator[ParsedCheck]:
        """Yield `tokens` as one list of strings, or else the checks in each of its expressions."""
        elements = [element for element in split_tokens(tokens, {","}) if element]
        if len(elements) > 1 and elements[-1][0].text in _NULL_TERMINATORS:
            elements.pop()
        if can_be_list and all(map(_is_string, elements)):
            literals = [parse_literal(element, self.language) for element in elements]
            if targets := [
                entry for literal in literals if literal for entry in split_target_list(literal)
            ]:
                is_key_value_pair = len(elements) == 2 and not all(literals) and not name
                yield _build_list(targets, name, "table" if is_key_value_pair else None)
                return
        is_table = can_be_list and len(elements) > 1
        expression: list[Token] = []
        for token in [*tokens, Token(",", 0, 0)]:
            if token.text not in _SEPARATORS:
                expression.append(token)
                continue
            if expression:
                is_row = is_table or token.text == ":"
                yield from self._iter_expression_checks(expression, name, is_row)
            if token.text == "=" and expression:
                is_annotated = self.language == "python" and tokens[1].text == ":"
                name = tokens[0].text if is_annotated else _get_assigned_name(expression)
            elif token.text != ":":
                name = ""
            expression = []

    def _iter_expression_checks(
        self, tokens: list[Token], name: str, is_row: bool = False
    ) -> Iterator[ParsedCheck]:
        if not self._has_anchor(tokens):
            return
        if literal := parse_literal(tokens, self.language):
            targets = split_target_list(literal)
            if len(targets) > 1:
                yield _build_list(list(targets), name)
            else:
                yield _build_list([literal], name, "table" if is_row else "other")
            return
        opaque_operands: list[list[Token]] = []
        formula = self._parse_formula(tokens, opaque_operands)
        if next(iter_comparisons(formula), None):
            yield ParsedCheck("condition", get_span(tokens), formula, name)
        for operand in opaque_operands:
            yield from self._iter_nested_checks(operand, name if operand is tokens else "")

    def _iter_nested_checks(self, operand: list[Token], name: str) -> Iterator[ParsedCheck]:
        for index, token in enumerate(operand):
            if not self._has_anchor([token]):
                continue
            if token.items:
                is_call = index > 0 and token.text != "{" and operand[index - 1].text != "in"
                is_list = self.language == "python" and not is_call
                yield from self._iter_sequence_checks(token.items, name if is_list else "", is_list)
            elif literal := parse_literal([token], self.language):
                yield _build_list([literal], "", "other")

    def _has_anchor(self, tokens: list[Token]) -> bool:
        """Return whether `tokens` can contain a check; most of a long statement cannot."""
        return any(map(self.data[tokens[0].start : tokens[-1].end].__contains__, self.anchors))

    def _parse_formula(self, tokens: list[Token], opaque_operands: list[list[Token]]) -> Formula:
        """Parse `tokens`, and append each operand that is no comparison to `opaque_operands`."""
        if any(token.text in _LOGICAL_OPERATORS for token in tokens):
            parser = _ConditionParser(tokens, lambda run: self._parse_operand(run, opaque_operands))
            if self.language == "cmake" and len(set(parser.operators)) > 1:
                return parser.parse_cmake_operators()
            if parser.operators:
                return parser.parse_operators()
        return self._parse_operand(tokens, opaque_operands)

    def _parse_operand(self, tokens: list[Token], opaque_operands: list[list[Token]]) -> Formula:
        negation_count = next((i for i, t in enumerate(tokens) if t.text not in _NEGATIONS), 0)
        # `!` has higher precedence than a relational operator; `not` and `NOT` have lower.
        if negation_count and (tokens[0].text != "!" or not split_relation(tokens).operator):
            operand = self._parse_operand(tokens[negation_count:], opaque_operands)
            return Operation("!", (operand,)) if negation_count % 2 else operand
        items = tokens[0].items if len(tokens) == 1 and tokens[0].text == "(" else None
        if items and not any(token.text in _SEPARATORS for token in items):
            return self._parse_formula(items, opaque_operands)
        indices = [index for index, token in enumerate(tokens) if token.text in _ORDERINGS]
        if self.language == "python" and len(indices) == 2:  # `low <= name < high`
            pair = (tokens[: indices[1]], tokens[indices[0] + 1 :])
            if all(comparisons := [self._parse_comparison(part) for part in pair]):
                return Operation("&&", tuple(filter(None, comparisons)))
        if comparison := self._parse_comparison(tokens):
            return comparison
        opaque_operands.append(tokens)
        return " ".join(self.data[slice(*get_span(tokens))].decode("latin-1").split())

    def _parse_comparison(self, tokens: list[Token]) -> TargetComparison | None:
        if len(tokens) < 2 or not self._has_anchor(tokens):
            return None
        helpers, numeric_context, predicates = self.context
        callee = tokens[-2].text
        if tokens[-1].text == "(" and callee in predicates:
            is_call = len(tokens) == 2 or tokens[-3].text in ("::", ".", "->")
            if is_call and not split_relation(tokens).operator:
                return TargetComparison(
                    "predicate", *get_span(tokens), predicates[callee], callee=callee
                )
        comparison = parse_name_comparison(tokens, self.language, helpers)
        return comparison or parse_numeric_comparison(tokens, numeric_context)


def _iter_cmake_lists(arguments: list[Token]) -> Iterator[ParsedCheck]:
    texts = [argument.text for argument in arguments]
    values = arguments[: texts.index("CACHE")] if "CACHE" in texts else arguments
    literals = [literal for value in values if (literal := parse_literal([value], "cmake"))]
    if targets := [entry for literal in literals for entry in split_target_list(literal)]:
        has_subcommand = texts[0] in ("APPEND", "PREPEND", "REMOVE_ITEM")
        kind: CheckKind | None = "deny-list" if _DENY_LIST_NAME.search(texts[0]) else None
        yield _build_list(targets, texts[has_subcommand], kind)
    yield from (
        _build_list([literal], "", "other")
        for literal in literals
        if not split_target_list(literal)
    )


def _build_list(
    literals: list[TargetLiteral], name: str, kind: CheckKind | None = None
) -> ParsedCheck:
    """Build the check for a list of `literals`. By default the variable `name` decides `kind`."""
    span = Span(literals[0].start, literals[-1].end)
    matched = frozenset(
        target
        for literal in literals
        for target in find_matching_targets("exact", literal.text) or ()
    )
    kind = kind or ("deny-list" if _DENY_LIST_NAME.search(name) else "allow-list")
    return ParsedCheck(
        kind, span, TargetComparison("exact", *span, matched, literals=tuple(literals)), name
    )


def _get_assigned_name(left_side: list[Token]) -> str:
    return next((token.text for token in reversed(left_side) if token.items is None), "")


def _is_string(tokens: list[Token]) -> bool:
    return tokens[-1].text[-1] in "\"'" and len(tokens) == 1
