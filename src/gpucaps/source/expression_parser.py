"""Operator-precedence parsing for `#if` expressions and for conditions in host code."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator

from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily

MAX_DEPTH, MAX_TOKEN_COUNT = 60, 4000
PRECEDENCE = {
    operator: precedence
    for precedence, operators in enumerate(
        ("?", "||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"), 1
    )
    for operator in operators.split()
}
_ALTERNATIVE_TOKENS = {"and": "&&", "or": "||", "not": "!", "not_eq": "!="}
_TOKEN = compile_lazily(rb"[0-9][\w']*|[\w$]+|\|\||&&|[=!<>]=|<<|>>|\S")
_INTEGER = compile_lazily(
    r"(0[xX][0-9a-fA-F]{1,15}|0[bB][01]{1,62}|[1-9]\d{0,17}|(0[0-7]{0,20}))[uUlL]*"
)


class Node(NamedTuple):
    """A node of an `#if` expression, with its byte offsets in the file.

    `op` is a C operator, "()" for parentheses, or one of these leaves:

    - "defined" and "name": `name` is the macro.
    - "number": `value` is the integer.
    - "call": `name` is the macro, and `args` are the identifiers in its arguments.
    - "invalid": a syntax error; `args` are the identifiers in the text.

    `||` and `&&` are n-ary. A unary operator has one element in `args`.
    """

    op: str
    start: int
    end: int
    args: tuple["Node", ...] = ()
    name: str = ""
    value: int = 0

    def walk(self) -> Iterator["Node"]:
        """Yield this node and its descendants in pre-order."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += node.args[::-1]

    def get_identifiers(self) -> list[str]:
        """Return every identifier in the expression, in source order."""
        return [node.name for node in self.walk() if node.name]

    def strip_parentheses(self) -> "Node":
        """Return the node inside any enclosing parentheses."""
        return self.args[0].strip_parentheses() if self.op == "()" else self


class Operation[Operand](NamedTuple):
    """`||`, `&&` or `!` applied to operands whose type the caller chooses."""

    op: str
    args: tuple[Operand, ...]


class OperatorParser[Result](ABC):
    """A precedence-climbing parser of C's binary and conditional operators.

    A subclass defines the operands of one language, and the type of the syntax tree.
    """

    def __init__(self, symbols: list[str]) -> None:
        """Start at the first of `symbols`, in which operators have their C spelling."""
        self.symbols = [*symbols, ""]  # the empty string marks the end of input
        self.position = 0

    @abstractmethod
    def parse_operand(self, depth: int) -> Result:
        """Consume one operand with its unary operators, at nesting level `depth`."""

    @abstractmethod
    def build_operation(self, op: str, operands: tuple[Result, ...]) -> Result:
        """Build the node that applies `op` to `operands`."""

    def consume_symbol(self, expected: str | None = None) -> int:
        """Advance by one symbol and return its index.

        Raise ValueError if the symbol is not `expected`, or by default at the end of input.
        """
        index = self.position
        symbol = self.symbols[index]
        if not symbol if expected is None else symbol != expected:
            raise ValueError(f"unexpected symbol {symbol!r} at index {index}")
        self.position += 1
        return index

    def parse_operators(self, min_precedence: int = 1, depth: int = 0) -> Result:
        """Consume the longest expression whose operators have at least `min_precedence`."""
        symbols, left = self.symbols, self.parse_operand(depth)
        while (precedence := PRECEDENCE.get(op := symbols[self.position], 0)) >= min_precedence:
            depth += 1
            self.position += 1
            operands = [left, self.parse_operators(precedence + (op != "?"), depth)]
            if op == "?":
                self.consume_symbol(":")
                operands.append(self.parse_operators(precedence, depth))
            while op in ("||", "&&") and symbols[self.position] == op:
                self.position += 1
                operands.append(self.parse_operators(precedence + 1, depth))
            left = self.build_operation(op, tuple(operands))
        return left


def parse_expression(code: bytes, start: int, end: int) -> Node:
    """Parse the `#if` expression in `code[start:end]`, which must contain no comments."""
    parser = _DirectiveParser(list(_TOKEN.finditer(code, start, end)))
    try:
        node = parser.parse_operators()
        parser.consume_symbol("")
    except ValueError:
        identifiers = parser.find_identifiers(0, len(parser.symbols))
        return Node("invalid", start, end, tuple(n for n in identifiers if n.name != "defined"))
    return node


def _is_identifier(symbol: str) -> bool:
    return symbol.replace("$", "_").isidentifier()


class _DirectiveParser(OperatorParser[Node]):
    """The operands of `#if`: integers, macros, `defined`, macro calls and unary operators."""

    def __init__(self, tokens: list[re.Match[bytes]]) -> None:
        texts = (token[0].decode("latin-1") for token in tokens)
        super().__init__([_ALTERNATIVE_TOKENS.get(text, text) for text in texts])
        self._tokens = tokens

    def build_operation(self, op: str, operands: tuple[Node, ...]) -> Node:
        return Node(op, operands[0].start, operands[-1].end, operands)

    def parse_operand(self, depth: int) -> Node:
        index = self.consume_symbol()
        symbol, (start, end) = self.symbols[index], self._tokens[index].span()
        if depth > MAX_DEPTH or self.position > MAX_TOKEN_COUNT:
            raise ValueError(f"expression exceeds {MAX_DEPTH} levels or {MAX_TOKEN_COUNT} tokens")
        if symbol == "defined":
            return self._parse_defined(start)
        if symbol in ("!", "~", "-", "+"):
            operand = self.parse_operand(depth + 1)
            return Node(symbol, start, operand.end, (operand,))
        if symbol == "(":
            operand = self.parse_operators(1, depth + 1)
            return Node("()", start, self._tokens[self.consume_symbol(")")].end(), (operand,))
        if integer := _INTEGER.fullmatch(symbol.replace("'", "")):
            return Node("number", start, end, value=int(integer[1], 8 if integer[2] else 0))
        if not _is_identifier(symbol):
            raise ValueError(f"expected an operand, got {symbol!r}")
        if self.symbols[self.position] == "(":
            return self._parse_call(symbol, start)
        return Node("name", start, end, name=symbol)

    def find_identifiers(self, start_index: int, end_index: int) -> tuple[Node, ...]:
        """Return a "name" node for each identifier in `symbols[start_index:end_index]`."""
        return tuple(
            Node("name", *self._tokens[index].span(), name=self.symbols[index])
            for index in range(start_index, end_index)
            if _is_identifier(self.symbols[index])
        )

    def _parse_defined(self, start: int) -> Node:
        name_index = last_index = self.consume_symbol()
        if self.symbols[name_index] == "(":
            name_index, last_index = self.consume_symbol(), self.consume_symbol(")")
        name = self.symbols[name_index]
        if not _is_identifier(name):
            raise ValueError(f"expected a macro name after defined, got {name!r}")
        return Node("defined", start, self._tokens[last_index].end(), name=name)

    def _parse_call(self, macro: str, start: int) -> Node:
        open_index = close_index = self.consume_symbol("(")
        depth = 1
        while depth:
            close_index = self.consume_symbol()
            depth += (self.symbols[close_index] == "(") - (self.symbols[close_index] == ")")
        identifiers = self.find_identifiers(open_index, close_index)
        return Node("call", start, self._tokens[close_index].end(), identifiers, macro)
