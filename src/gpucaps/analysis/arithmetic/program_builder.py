"""Builds programs from a tree, resolving the types, functions and variables that they name."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from gpucaps.analysis.arithmetic.expansion import Expander, split_tokens
from gpucaps.analysis.arithmetic.model import (
    VOID,
    CType,
    Node,
    Program,
    Routine,
    UnsupportedCodeError,
    Variable,
    find_standard_type,
)
from gpucaps.analysis.arithmetic.parser import Parser
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.directives import blank_directives
from gpucaps.source.functions import Function, find_c_functions
from gpucaps.source.model import Source
from gpucaps.source.search import iter_identifier_offsets

TYPE_DEFINITION = compile_lazily(
    rb"\btypedef\b[^;{}]*(?:\{[^{}]*\}[^;{}]*)?;|\busing\s+(\w+)\s*=[^;]*;"
    rb"|\b(?:struct|union|class|enum)\s+(\w+)\s*(?:\{[^{}]*\}\s*;|[{:])"
)
_TYPEDEF_NAME = compile_lazily(rb"(\w+)\s*(?:\[[^;]*|__attribute__[^;]*)?;\Z")
_STATEMENT_KEYWORDS = ("return", "else", "case", "sizeof", "do")
_BOUNDARIES = ("", "(", ",", ";", "{", "}", "::")


def find_function(source: Source, offset: int) -> Function | None:
    """Return the function whose body contains `offset`."""
    return next((f for f in find_c_functions(source.code) if f.body_start <= offset < f.end), None)


class ProgramBuilder:
    """The builder of one program, and the resolver of its file-scope names."""

    def __init__(self, expander: Expander, source: Source) -> None:
        self._expander, self._source = expander, source
        self._types: dict[str, CType | None] = {}
        self._routines: dict[tuple[str, int], Routine | None] = {}
        self._definitions: dict[str, None] = {}  # preprocessed, in dependency order

    def build_function(self, name: str, function: Function | None = None) -> Program:
        """Build a program of `function`, or else of a definition of `name`."""
        source = self._source
        if not function:
            if not (options := self._find_functions(name)):
                raise UnsupportedCodeError(f"`{name}`, which one branch does not define")
            source, function = self._expander.choices.select_option(name, options)
        tokens = self._expand_function(source, function)
        routine = Parser(tokens, self).parse_routine()
        inputs = {str(index): variable for index, variable in enumerate(routine.parameters)}
        body, body_tokens = routine.body, tokens[tokens.index("{") :]
        if routine.return_type == VOID:
            body, body_tokens = (
                ("block", [body, ("jump", "return", None)]),
                [*body_tokens, "return;"],
            )
        private_inputs = frozenset(key for key in inputs if not inputs[key].is_reference)
        texts = "\n".join(self._definitions), " ".join(body_tokens)
        return Program(body, inputs, private_inputs, [], routine.return_type, *texts)

    def build_fragment(self, tokens: list[str], prefix: list[str], suffix: list[str]) -> Program:
        """Build a program of the statements `tokens`.

        `prefix` and `suffix` are the rest of their function. Each variable of `prefix` is an input.
        """
        scope = _FunctionScope(self, prefix)
        parser = Parser(tokens, scope)
        body = parser.parse_statements()
        outputs = [item for name, item in parser.scopes[0].items() if name and name in suffix]
        variables = [item for item in outputs if isinstance(item, Variable)]
        if len(variables) < len(outputs):
            raise UnsupportedCodeError("a type that later code uses")
        # After a `return` in a lambda, the variables that it captures are still live.
        has_lambda = bool(re.search(r"\] [({]", " ".join(prefix)))
        return_type = None
        if not has_lambda and "(" in prefix:
            with suppress(UnsupportedCodeError):
                parser = Parser(prefix[prefix[0] == "static" :], self)
                return_type = parser.parse_declarator(parser.parse_specifiers()).ctype
        private_inputs = frozenset(
            name
            for name, variable in scope.inputs.items()
            if not (has_lambda or variable.is_reference or "static" in prefix[1:])
        )
        texts = "\n".join(self._definitions), " ".join([*scope.constants.values(), *tokens])
        return Program(body, scope.inputs, private_inputs, variables, return_type, *texts)

    def _iter_sources(self, name: str) -> Iterator[Source]:
        """Yield the included sources that contain the identifier `name`."""
        files = self._expander.preprocessor.index.get_include_closure(self._source.file)
        for file in [] if self._source.literal_groups else sorted(files, key=lambda f: f.path):
            offsets = iter_identifier_offsets(name.encode(), file.buffer, 0, len(file.buffer))
            if next(offsets, None) is not None and file.source:
                yield file.source
        if self._source.literal_groups:
            yield self._source

    def find_type(self, name: str) -> CType | None:
        if name not in self._types:
            self._types[name] = find_standard_type(name)  # also ends a recursive definition
            self._types[name] = self._parse_type(name) or self._types[name]
        return self._types[name]

    def _parse_type(self, name: str) -> CType | None:
        options = [
            (source, span)
            for source in self._iter_sources(name)
            for span in _index_type_definitions(source.code).get(name.encode(), ())
            if self._expander.is_visible(source, span[0])
        ]
        if (options or self._types[name]) and re.search(
            rb"\b(?:typename|class)\s+%b\s*[,>=]" % name.encode(), self._source.code
        ):
            raise UnsupportedCodeError(f"the template parameter `{name}`")
        if not options:
            return None
        source, span = self._expander.choices.select_option(("type", name), options)
        parser = Parser(self._expander.expand_range(source, *span), self)
        parser.parse_statement()
        ctype = parser.scopes[0].get(name)
        if ctype is None or isinstance(ctype, Variable):
            raise UnsupportedCodeError(f"the type `{name}`")
        self._definitions[" ".join(parser.tokens)] = None
        return ctype

    def _find_functions(self, name: str) -> list[tuple[Source, Function]]:
        return [
            (source, function)
            for source in self._iter_sources(name)
            for function in find_c_functions(source.code)
            if function.name == name and self._expander.is_visible(source, function.body_start)
        ]

    def _expand_function(self, source: Source, function: Function) -> list[str]:
        # `function.start` precedes the directives between it and the previous definition.
        header = blank_directives(source.code)[function.start : function.body_start]
        start = function.body_start - len(header.lstrip())
        tokens = self._expander.expand_range(source, start, function.end)
        header_length = tokens.index("{") if "{" in tokens else 0
        header_tokens = [token for token in tokens[:header_length] if token != "static"]
        return header_tokens + tokens[header_length:]

    def find_routine(self, name: str, argument_count: int) -> Routine | None:
        key = name, argument_count
        if key not in self._routines:
            self._routines[key] = None  # a recursive call is then an unknown intrinsic
            if options := [] if name.startswith("__builtin") else self._find_functions(name):
                # Overloads are not resolved, so each one must give the same result.
                option = self._expander.choices.select_option(name, options)
                parser = Parser(self._expand_function(*option), self)
                self._routines[key] = routine = parser.parse_routine()
                if len(routine.parameters) != argument_count:
                    raise UnsupportedCodeError(f"the argument count of `{name}`")
                self._definitions[" ".join(parser.tokens)] = None
        return self._routines[key]

    def resolve_variable(self, name: str) -> Node:
        """Return the value of the file-scope constant `name`."""
        pattern = re.compile(rb"\bconst(?:expr)?\s[\w\s]{1,80}\b%b\s*=[^;{}]*;" % name.encode())
        options = [
            (source, match.span())
            for source in self._iter_sources(name)
            for match in pattern.finditer(source.code)
            if self._expander.is_visible(source, match.start())
            and not find_function(source, match.start())
        ]
        if not options or re.search(
            rb"\btemplate\s*<[^>]*\b%b\b" % name.encode(), self._source.code
        ):
            raise UnsupportedCodeError(f"`{name}`, whose declaration is not an integer constant")
        source, span = self._expander.choices.select_option(("constant", name), options)
        tokens = self._expander.expand_range(source, *span)
        node = _parse_constant(tokens, self)
        self._definitions[" ".join(tokens)] = None
        return node


class _FunctionScope:
    """The resolver of the names that the tokens `prefix` of a function declare."""

    def __init__(self, builder: ProgramBuilder, prefix: list[str]) -> None:
        self.find_type, self.find_routine = builder.find_type, builder.find_routine
        self.inputs: dict[str, Variable] = {}
        self.constants: dict[str, str] = {}
        self._builder, self._prefix = builder, ["", *prefix]

    def resolve_variable(self, name: str) -> Node:
        if name in self.inputs:
            return "variable", self.inputs[name]
        tokens = self._prefix
        declarations = [
            declaration
            for index, token in enumerate(tokens)
            if token == name and (declaration := self._parse_declaration(index))
        ]
        if not declarations:
            if name in tokens:
                raise UnsupportedCodeError(f"the declaration of `{name}`")
            return self._builder.resolve_variable(name)
        if len({(variable.ctype, variable.is_reference) for variable, _ in declarations}) > 1:
            raise UnsupportedCodeError(f"`{name}`, which is declared with several types")
        variable, statement = declarations[0]
        if len(declarations) == 1 and re.fullmatch(
            r"const(expr)? [\w ]+ = (true|false|\d\w*) ;", " ".join(statement)
        ):
            self.constants[name] = " ".join(statement)
            return _parse_constant(statement, self._builder)
        self.inputs[name] = variable
        return "variable", variable

    def _parse_declaration(self, index: int) -> tuple[Variable, list[str]] | None:
        """Return the variable that token `index` declares, if any, and its statement."""
        tokens = self._prefix
        start = index
        while tokens[start - 1] in ("*", "&", "const"):
            start -= 1
        declarator_start, previous = start, tokens[start - 1]
        if previous == ",":  # a later declarator, as in `int a = 0, b`
            start = _find_statement_start(tokens, start)
            if not (start and tokens[start].isidentifier() and tokens[start + 1] not in "=(["):
                return None
        elif previous in _STATEMENT_KEYWORDS or not (previous.isidentifier() or previous == ">"):
            return None
        else:
            while tokens[start - 1].isidentifier():
                start -= 1
            if (
                index > declarator_start
                and previous != ">"
                and tokens[start - 1] not in _BOUNDARIES
            ):
                return None  # a product or a conjunction, as in `x = y * a`
        parser = Parser(tokens, self._builder)
        parser.position = start + (tokens[start] == "static")
        if tokens[start - 1] == "::":
            raise UnsupportedCodeError(f"the qualified type of `{tokens[index]}`")
        base = parser.parse_specifiers()
        if previous == ",":
            parser.position = declarator_start
        variable = parser.parse_declarator(base)
        is_array_parameter = tokens[index + 1 : index + 2] == ["["] and "{" not in tokens[:index]
        if is_array_parameter:
            parser.position = start
            variable = parser.parse_parameter()
        if variable.name != tokens[index]:
            raise UnsupportedCodeError(f"the declaration of `{tokens[index]}`")
        return variable, tokens[start : index + 4]


def _find_statement_start(tokens: list[str], index: int) -> int:
    """Return the start of the statement around `index`; 0 if `index` is in an argument list."""
    depth = 0
    while tokens[index - 1] not in ("", ";", "{", "}"):
        index -= 1
        depth += (tokens[index] == ")") - (tokens[index] == "(")
        if depth < 0:
            return index + 1 if tokens[index - 1] == "for" else 0
    return index


def _parse_constant(tokens: list[str], builder: ProgramBuilder) -> Node:
    _, [(_, variable, initializer), *_] = Parser(tokens, builder).parse_statement()
    node: Node = ("cast", variable.ctype, initializer) if variable.ctype else initializer
    return node


@lru_cache(maxsize=256)
def _index_type_definitions(code: bytes) -> dict[bytes, list[tuple[int, int]]]:
    spans: dict[bytes, list[tuple[int, int]]] = {}
    for match in TYPE_DEFINITION.finditer(code):
        if name := match[1] or match[2] or ((n := _TYPEDEF_NAME.search(match[0])) and n[1]):
            spans.setdefault(name, []).append(match.span())
    return spans


def split_context(source: Source, start: int, end: int) -> list[str]:
    """Return the tokens from `start` to `end` of all branches, without directives."""
    tokens = []
    for directive in source.directives:
        if start <= directive.start < end:
            tokens += split_tokens(source, start, directive.start)
            start = directive.end
    return tokens + split_tokens(source, start, end)
