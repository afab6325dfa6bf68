"""Parses preprocessed tokens of the C subset. Anything else raises UnsupportedCodeError."""

from collections.abc import Callable
from typing import Protocol

from gpucaps.analysis.arithmetic import model
from gpucaps.analysis.arithmetic.interpreter import evaluate_constant
from gpucaps.analysis.arithmetic.model import (
    Array,
    CType,
    Integer,
    Node,
    Pointer,
    Routine,
    UnsupportedCodeError,
    Variable,
)
from gpucaps.lazy_regex import compile_lazily

MAX_ARRAY_BYTES = 4096

_BINARY_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCES = {op: level for level, ops in enumerate(_BINARY_LEVELS) for op in ops.split()}
_ASSIGNMENTS = {f"{op}=" for op in ("", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>")}
_QUALIFIERS = ("const", "constexpr", "register")
_INTEGER_KEYWORDS = ("signed", "unsigned", *model.INTEGER_SIZES)
_TYPE_KEYWORDS = (*_QUALIFIERS, *_INTEGER_KEYWORDS, "auto", "struct", "union")
_LITERAL = compile_lazily(r"(0x[\da-f]+|0b[01]+|0[0-7]*|[1-9]\d*)(u?l{0,2}|l{1,2}u)")


class Resolver(Protocol):
    """The source of the names that the parsed tokens do not declare."""

    def find_type(self, name: str) -> CType | None: ...

    def find_routine(self, name: str, argument_count: int) -> Routine | None: ...

    def resolve_variable(self, name: str) -> Node: ...


class Parser:
    def __init__(self, tokens: list[str], resolver: Resolver) -> None:
        self.tokens, self.position, self._resolver = tokens, 0, resolver
        self.scopes: list[dict[str, Variable | CType]] = [{}]

    def peek(self, distance: int = 0) -> str:
        index = self.position + distance
        return self.tokens[index] if index < len(self.tokens) else ""

    def accept(self, *tokens: str) -> str:
        """Consume and return the next token if it is one of `tokens`; otherwise return ""."""
        return self._take() if self.peek() in tokens else ""

    def _take(self) -> str:
        if not (token := self.peek()):
            raise UnsupportedCodeError("an incomplete statement")
        self.position += 1
        return token

    def _expect(self, token: str) -> None:
        if not self.accept(token):
            raise UnsupportedCodeError(f"`{self.peek()}` where `{token}` is expected")

    def _parse_list[T](self, parse_item: Callable[[], T], terminator: str) -> list[T]:
        items: list[T] = []
        while not self.accept(terminator):
            if items:
                self._expect(",")
            items.append(parse_item())
        return items

    def _find_local(self, name: str) -> Variable | CType | None:
        return next((scope[name] for scope in reversed(self.scopes) if name in scope), None)

    def _find_type(self, name: str) -> CType | None:
        if local := self._find_local(name):
            return None if isinstance(local, Variable) else local
        return self._resolver.find_type(name) if name.isidentifier() else None

    def is_at_type(self, distance: int = 0) -> bool:
        token = self.peek(distance)
        return token in _TYPE_KEYWORDS or self._find_type(token) is not None

    def parse_specifiers(self) -> CType | None:
        """Parse the type before a declarator; return None for `auto`."""
        keywords = []
        ctype: CType | None = None
        while keyword := self.accept(*_QUALIFIERS, *_INTEGER_KEYWORDS):
            keywords += [keyword] * (keyword not in _QUALIFIERS)
        if keywords:
            sizes = (size for name, size in model.INTEGER_SIZES.items() if name in keywords)
            ctype = Integer(8 if "long" in keywords else next(sizes, 4), "unsigned" not in keywords)
        elif keyword := self.accept("struct", "union"):
            ctype = self._parse_record(is_union=keyword == "union")
        elif not self.accept("auto") and not (ctype := self._find_type(name := self._take())):
            raise UnsupportedCodeError(f"the type `{name}`")
        self.accept(*_QUALIFIERS)
        return self._parse_vector_attribute(ctype)

    def _parse_record(self, *, is_union: bool) -> CType:
        tag = self._take() if self.peek() != "{" else ""
        if not self.accept("{"):
            return _require_type(self._find_type(tag))
        members = []
        while not self.accept("}"):
            base = self.parse_specifiers()
            for member in self._parse_list(lambda: self.parse_declarator(base), ";"):  # noqa: B023
                if member.is_reference:
                    raise UnsupportedCodeError("a reference member")
                members.append((member.name, _require_type(member.ctype)))
            if self.tokens[self.position - 2] == "}":
                raise UnsupportedCodeError("an anonymous member")
        self.scopes[-1][tag] = record = model.build_record(members, is_union=is_union)
        return record

    def _parse_vector_attribute(self, ctype: CType | None) -> CType | None:
        if not self.accept("__attribute__"):
            return ctype
        self._expect("(")
        self._expect("(")
        name, element = self._take().strip("_"), _require_type(ctype)
        size = evaluate_constant(self._parse_unary()) * (element.size if "ext" in name else 1)
        self._expect(")")
        self._expect(")")
        if name not in ("ext_vector_type", "vector_size") or size not in (2, 4, 8, 16, 32, 64):
            raise UnsupportedCodeError(f"the attribute `{name}`")
        return Array(element, size, True)

    def parse_declarator(self, ctype: CType | None) -> Variable:
        while self.accept("*"):
            ctype = ctype and Pointer(ctype)
            self.accept("const")
        is_reference = bool(self.accept("&"))
        if ctype == model.VOID and "[" in (self.peek(), self.peek(1)):
            raise UnsupportedCodeError("an array of void")
        name = self._take() if self.peek().isidentifier() else ""
        if (self.peek(), self.peek(1)) == ("[", "]"):
            self.position += 2
            ctype = Array(_require_type(ctype), 0, False)  # an initializer can supply the size
        elif self.accept("["):
            element = _require_type(ctype)
            ctype = Array(element, element.size * evaluate_constant(self.parse_expression()), False)
            self._expect("]")
            if not 0 < ctype.size <= MAX_ARRAY_BYTES or self.peek() == "[":
                raise UnsupportedCodeError(f"the dimensions of `{name}`")
        return Variable(name, self._parse_vector_attribute(ctype), is_reference=is_reference)

    def _parse_type_name(self) -> Variable:
        return self.parse_declarator(self.parse_specifiers())

    def parse_parameter(self) -> Variable:
        parameter = self._parse_type_name()
        if isinstance(ctype := parameter.ctype, Array) and not ctype.is_vector:
            parameter.ctype = Pointer(ctype.element)
        self.scopes[-1][parameter.name] = parameter
        return parameter

    def parse_routine(self) -> Routine:
        head = self._parse_type_name()
        if head.is_reference:
            raise UnsupportedCodeError(f"the reference that `{head.name}` returns")
        self._expect("(")
        parameters = self._parse_list(self.parse_parameter, ")")
        return Routine(_require_type(head.ctype), parameters, self.parse_statement())

    def parse_statements(self, terminator: str = "") -> Node:
        statements = []
        while self.peek() != terminator:
            statements.append(self.parse_statement())
        return "block", statements

    def parse_statement(self) -> Node:
        if self.peek() in ("{", "for", "while", "if"):
            self.scopes.append({})
            node = self._parse_compound_statement(self._take())
            self.scopes.pop()
            return node
        if self.accept("typedef"):
            alias = self._parse_type_name()
            self.scopes[-1][alias.name], node = _require_type(alias.ctype), ("block", [])
        elif self.accept("using"):
            name = self._take()
            self._expect("=")
            self.scopes[-1][name] = _require_type(self._parse_type_name().ctype)
            node = "block", []
        elif keyword := self.accept("return", "break", "continue"):
            node = "jump", keyword, None if self.peek() == ";" else self.parse_expression()
        elif self.accept("asm", "__asm", "__asm__"):
            node = self._parse_assembly()
        elif self.peek(1) not in (*_ASSIGNMENTS, "[", "(", ".") and self.is_at_type():
            base = self.parse_specifiers()
            return "block", self._parse_list(lambda: self._parse_definition(base), ";")
        else:
            node = ("block", []) if self.peek() == ";" else ("discard", self.parse_expression())
        self._expect(";")
        return node

    def _parse_compound_statement(self, keyword: str) -> Node:
        if keyword == "{":
            node = self.parse_statements("}")
            self._expect("}")
            return node
        self._expect("(")
        initializer = self.parse_statement() if keyword == "for" else ("block", [])
        condition, step = ("test", self.parse_expression()), None
        if keyword == "for":
            self._expect(";")
            step = None if self.peek() == ")" else self.parse_expression()
        self._expect(")")
        body = self.parse_statement()
        if keyword != "if":
            return "block", [initializer, ("loop", condition, step, body)]
        return "if", condition, body, self.parse_statement() if self.accept("else") else None

    def _parse_definition(self, base: CType | None) -> Node:
        variable = self.parse_declarator(base)
        self.scopes[-1][variable.name] = variable
        has_initializer = self.accept("=") or self.peek() == "{"
        initializer = self._parse_initializer() if has_initializer else None
        ctype = variable.ctype
        if isinstance(ctype, Array) and not ctype.size and initializer and initializer[0] == "list":
            variable.ctype = ctype._replace(size=ctype.element.size * len(initializer[1]))
        return "declare", variable, initializer

    def _parse_initializer(self) -> Node:
        if self.accept("{"):
            return "list", self._parse_list(self._parse_initializer, "}")
        return self._parse_assignment()

    def _parse_assembly(self) -> Node:
        self.accept("volatile", "__volatile__")
        self._expect("(")
        template, operands = "", []
        while self.peek().startswith('"'):
            template += self._take()[1:-1]
        while self.accept(":", ","):
            if (constraint := self._take()[1:-1]) not in ("v", "=v", "+v", "=&v", "+&v"):
                raise UnsupportedCodeError(f"the assembly constraint `{constraint}`")
            operands.append((constraint, self._parse_primary()))
        self._expect(")")
        return "assembly", template, operands

    def parse_expression(self) -> Node:
        node = self._parse_assignment()
        while self.accept(","):
            node = "sequence", node, self._parse_assignment()
        return node

    def _parse_assignment(self) -> Node:
        node = self._parse_binary(0)
        if self.accept("?"):
            consequent = self.parse_expression()
            self._expect(":")
            return "select", ("test", node), consequent, self._parse_assignment()
        if self.peek() in _ASSIGNMENTS:
            return "assign", self._take()[:-1], node, self._parse_assignment(), False
        return node

    def _parse_binary(self, min_precedence: int) -> Node:
        node = self._parse_unary()
        while (precedence := _PRECEDENCES.get(self.peek(), -1)) >= min_precedence:
            op, right = self._take(), self._parse_binary(precedence + 1)
            if op in ("&&", "||"):
                node = "test", ("logical", op == "||", ("test", node), ("test", right))
            elif op in ("==", "!=", "<", ">", "<=", ">="):
                node = "test", ("binary", op, node, right)
            else:
                node = "binary", op, node, right
        return node

    def _parse_unary(self) -> Node:
        if op := self.accept("++", "--"):
            return "assign", op[0], self._parse_unary(), _build_literal(1), False
        if op := self.accept("+", "-"):
            return "binary", op, _build_literal(0), self._parse_unary()
        if self.accept("~"):
            return "binary", "-", _build_literal(-1), self._parse_unary()
        if self.accept("!"):
            return "test", ("binary", "==", _build_literal(0), self._parse_unary())
        if op := self.accept("*", "&"):
            return "dereference" if op == "*" else "address", self._parse_unary()
        is_sizeof = self.accept("sizeof")
        if self.peek() == "(" and self.is_at_type(1) and self.peek(2) != "(":
            self._take()
            target = self._parse_type_name()
            self._expect(")")
            if is_sizeof:
                return "literal", (model.ULONG, _require_type(target.ctype).size)
            return _build_cast(target, self._parse_unary())
        return ("sizeof", self._parse_unary()) if is_sizeof else self._parse_postfix()

    def _parse_postfix(self) -> Node:
        node = self._parse_primary()
        while op := self.accept("[", ".", "->", "++", "--"):
            if op == "[":
                node = "index", node, self.parse_expression()
                self._expect("]")
            elif op in ("++", "--"):
                node = "assign", op[0], node, _build_literal(1), True
            else:
                node = "member", node if op == "." else ("dereference", node), self._take()
        return node

    def _parse_primary(self) -> Node:
        token = self._take()
        if token == "(":
            node = self.parse_expression()
            self._expect(")")
            return node
        if token in ("true", "false"):
            return "literal", (model.BOOL, int(token == "true"))
        if not token.isidentifier():
            return _parse_literal(token)
        if token in ("static_cast", "reinterpret_cast", "bit_cast"):
            self._expect("<")
            target = self._parse_type_name()
            self._expect(">")
            if token != "bit_cast":
                return _build_cast(target, self._parse_primary())
            return "bit_cast", _require_type(target.ctype), self._parse_primary()
        if self.accept("("):
            return self._parse_call(token)
        local = self._find_local(token)
        if isinstance(local, Variable):
            return "variable", local
        return self._resolver.resolve_variable(token)

    def _parse_call(self, name: str) -> Node:
        if name == "__builtin_bit_cast":
            target = _require_type(self._parse_type_name().ctype)
            self._expect(",")
            node = "bit_cast", target, self._parse_assignment()
            self._expect(")")
            return node
        arguments = self._parse_list(self._parse_assignment, ")")
        if self._find_local(name) is None and (
            routine := self._resolver.find_routine(name, len(arguments))
        ):
            return "call", routine, arguments
        prefix, _, suffix = name.partition("_")
        if prefix == "make" and (ctype := model.find_standard_type(suffix)):
            return "cast", ctype, ("list", arguments)
        if len(arguments) == 1:
            if prefix == "as" and (ctype := model.find_standard_type(suffix)):
                return "bit_cast", ctype, arguments[0]
            if ctype := self._find_type(name):
                return "cast", ctype, arguments[0]
        return "intrinsic", name, arguments


def _require_type(ctype: CType | None) -> CType:
    if ctype is None:
        raise UnsupportedCodeError("a type that is deduced or unknown")
    return ctype


def _build_cast(target: Variable, operand: Node) -> Node:
    return "view" if target.is_reference else "cast", _require_type(target.ctype), operand


def _build_literal(value: int) -> Node:
    return "literal", (model.INT, value)


def _parse_literal(token: str) -> Node:
    if match := _LITERAL.fullmatch(token.lower().replace("'", "")):
        digits, suffix = match.groups()
        value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        for ctype in (model.INT, model.UINT, model.LONG, model.ULONG)[2 * ("l" in suffix) :]:
            is_allowed = "u" not in suffix if ctype.is_signed else "u" in suffix or digits[0] == "0"
            if is_allowed and model.wrap_integer(value, ctype) == value:
                return "literal", (ctype, value)
    raise UnsupportedCodeError(f"the token `{token}`")
