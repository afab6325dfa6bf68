"""Decides whether two branches of a chain compute the same thing, by running both."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from gpucaps.analysis.arithmetic.expansion import (
    Choices,
    Expander,
    iter_variants,
    parse_macro,
    split_arguments,
)
from gpucaps.analysis.arithmetic.interpreter import Behavior, run_program
from gpucaps.analysis.arithmetic.model import Program, UnsupportedCodeError
from gpucaps.analysis.arithmetic.program_builder import (
    TYPE_DEFINITION,
    ProgramBuilder,
    find_function,
    split_context,
)
from gpucaps.analysis.preprocessor import MacroDefinition, Preprocessor
from gpucaps.fast_typing import NamedTuple
from gpucaps.source.directives import blank_directives
from gpucaps.source.functions import Function, find_c_functions
from gpucaps.source.model import Branch, Source, find_directive_at
from gpucaps.source.search import iter_identifier_offsets

MAX_CALL_SITE_COUNT = 50

type _Recipe = Callable[[Expander], Program]  # builds the same piece of code for either branch


class Comparison(NamedTuple):
    """The result of comparing a builtin's branch with a fallback."""

    is_equivalent: bool
    program_pairs: list[tuple[Program, Program]]  # empty if the code could not be parsed
    unsupported_code: str = ""


class BranchComparator:
    """The comparator of branches in one tree."""

    def __init__(self, preprocessor: Preprocessor) -> None:
        self._preprocessor = preprocessor
        self._behaviors: dict[object, Behavior] = {}

    def compare_branches(self, fast_branch: Branch, fallback: Branch, mask: int) -> Comparison:
        """Compare `fast_branch` with `fallback`, as the targets in `mask` compile them."""
        chain = fast_branch.chain
        strategies: list[Callable[[], list[_Recipe]]]
        if function := find_function(chain.source, chain.start):
            # The branches alone are compared for any values of the function's variables. If that
            # fails, the difference may still be one that the whole function does not expose.
            strategies = [
                lambda: [partial(_build_branch, function)],
                lambda: [partial(_build_function, function.name, function)],
            ]
        else:
            strategies = [lambda: list(self._iter_definition_recipes(fast_branch, fallback))]
        result = Comparison(False, [])
        for list_recipes in strategies:
            pairs: list[tuple[Program, Program]] = []
            try:
                pairs = [
                    (fast_program, fallback_program)
                    for recipe in list_recipes()
                    for fast_program in self._build_variants(recipe, fast_branch, mask)
                    for fallback_program in self._build_variants(recipe, fallback, mask)
                ]
                if self._are_equivalent(pairs):
                    return Comparison(True, pairs)
                result = Comparison(False, pairs)
            except (UnsupportedCodeError, RecursionError) as error:
                result = Comparison(False, pairs or result.program_pairs, str(error))
        return result

    def _build_variants(self, recipe: _Recipe, branch: Branch, mask: int) -> list[Program]:
        def build_variant(choices: Choices) -> Program:
            return recipe(Expander(self._preprocessor, branch, mask, choices))

        return list(iter_variants(build_variant))

    def _are_equivalent(self, pairs: list[tuple[Program, Program]]) -> bool:
        return any(self._get_behavior(fast).uses_dot_product for fast, _ in pairs) and all(
            _get_signature(fast) == _get_signature(fallback)
            and self._get_behavior(fast).outcomes == self._get_behavior(fallback).outcomes
            for fast, fallback in pairs
        )

    def _get_behavior(self, program: Program) -> Behavior:
        key = (
            tuple((key, item.name, item.ctype) for key, item in program.inputs.items()),
            tuple(variable.name for variable in program.outputs),
            program.private_inputs,
            program.return_type,
            program.definitions_text,
            program.body_text,
        )
        if key not in self._behaviors:
            self._behaviors[key] = run_program(program)
        return self._behaviors[key]

    def _iter_definition_recipes(self, fast_branch: Branch, fallback: Branch) -> Iterator[_Recipe]:
        """Yield a recipe for each function and macro that both file-scope branches define."""
        fast_definitions, fallback_definitions = map(_find_definitions, (fast_branch, fallback))
        for name, definition in fast_definitions.items():
            if name not in fallback_definitions:
                if any(self._iter_uses(name, fast_branch)):
                    raise UnsupportedCodeError(f"`{name}`, which one branch does not define")
                continue
            definitions = definition, fallback_definitions[name]
            functions = [item for item in definitions if isinstance(item, Function)]
            if len(functions) == 2:
                yield partial(_build_function, name, None)
                continue
            yield partial(_build_sample_call, name, (functions or definitions)[0])
            # The result of a macro depends on the types of its arguments.
            if not isinstance(fallback_definitions[name], Function):
                for count, use in enumerate(self._iter_uses(name, fast_branch)):
                    if count == MAX_CALL_SITE_COUNT:
                        raise UnsupportedCodeError(f"more than {count} uses of `{name}`")
                    yield partial(_build_call_site, *use)

    def _iter_uses(self, name: str, branch: Branch) -> Iterator[tuple[Source, int]]:
        """Yield each occurrence of `name` outside the chain of `branch` that can refer to it."""
        chain, index = branch.chain, self._preprocessor.index
        for file in index.tree.find_files_containing(name.encode()):
            if file.is_translation_unit and chain.source.file not in index.get_include_closure(
                file
            ):
                continue
            for source in file.sources:
                for offset in iter_identifier_offsets(
                    name.encode(), source.code, 0, len(source.code)
                ):
                    directive = find_directive_at(source, offset)
                    if not (source is chain.source and chain.start <= offset < chain.end) and not (
                        directive and directive.name == name
                    ):
                        yield source, offset


def _get_signature(program: Program) -> object:
    """Return the parameter and return types of a whole function; a fragment has no parameters."""
    return program.return_type, [
        (variable.ctype, variable.is_reference)
        for key, variable in program.inputs.items()
        if key.isdigit()
    ]


def _find_definitions(branch: Branch) -> dict[str, Function | MacroDefinition]:
    """Return the functions and macros of `branch`, which may contain only those and types."""
    source, start = branch.chain.source, branch.directive.end
    definitions: dict[str, Function | MacroDefinition] = {}
    remainder = bytearray(blank_directives(branch.body))
    for function in find_c_functions(source.code):
        if start < function.body_start < branch.end:
            if function.name in definitions and not branch.children:
                raise UnsupportedCodeError(f"the overloads of `{function.name}`")
            definitions[function.name] = function
            span = slice(max(function.start - start, 0), function.end - start)
            remainder[span] = b" " * len(remainder[span])
    if TYPE_DEFINITION.sub(b"", remainder).strip(b"; \t\r\n"):
        raise UnsupportedCodeError("a file-scope declaration that is not a function or a type")
    for directive in source.directives:
        if directive.keyword == "define" and start < directive.start < branch.end:
            definitions[directive.name] = MacroDefinition(source, directive)
    return definitions


def _build_function(name: str, function: Function | None, expander: Expander) -> Program:
    return ProgramBuilder(expander, expander.branch.chain.source).build_function(name, function)


def _build_branch(function: Function, expander: Expander) -> Program:
    branch, chain = expander.branch, expander.branch.chain
    prefix = _expand_prefix(expander, chain.source, function, chain.start)
    suffix = split_context(chain.source, chain.end, function.end)
    suffix = expander.expand_tokens(suffix, chain.source, chain.end)
    if prefix[-1] not in (";", "{", "}") or suffix[:1] == ["else"]:
        raise UnsupportedCodeError("a chain inside a statement")
    tokens = expander.expand_range(chain.source, branch.directive.end, branch.end)
    return ProgramBuilder(expander, chain.source).build_fragment(tokens, prefix, suffix)


def _expand_prefix(expander: Expander, source: Source, function: Function, end: int) -> list[str]:
    return expander.expand_tokens(split_context(source, function.start, end), source, end)


def _build_sample_call(
    name: str, definition: Function | MacroDefinition, expander: Expander
) -> Program:
    """Build a call of `name`, with the parameter types of `definition`; int for a macro."""
    source = expander.branch.chain.source
    if isinstance(definition, Function):
        header = split_context(source, definition.start, definition.body_start)
        if name not in header[:-1]:
            raise UnsupportedCodeError(f"the declaration of `{name}`")
        parameters = split_arguments(header, header.index(name) + 1)[0]
    else:
        count = len(parse_macro(definition)[0] or ())
        parameters = [["int", f"argument_{index}"] for index in range(count)]
    prefix = [token for parameter in parameters for token in (*parameter, ";")]
    prefix = expander.expand_tokens(prefix, source, expander.branch.end)
    arguments = [token for parameter in parameters for token in (",", *parameter[-1:])][1:]
    return _build_call(expander, source, len(source.code), [name, "(", *arguments, ")"], prefix)


def _build_call_site(source: Source, offset: int, expander: Expander) -> Program:
    function = find_function(source, offset)
    end = re.compile(rb";|\Z").search(source.code, offset)
    assert end
    tokens = split_context(source, offset, end.end())
    if tokens[1:2] != ["("] or find_directive_at(source, offset):
        raise UnsupportedCodeError(f"a use of `{tokens[0]}` that is not a direct call")
    prefix = _expand_prefix(expander, source, function, offset) if function else []
    call = tokens[: split_arguments(tokens, 1)[1]]
    return _build_call(expander, source, offset, call, [";", *prefix])


def _build_call(
    expander: Expander, source: Source, offset: int, call: list[str], prefix: list[str]
) -> Program:
    # `~` exposes a macro whose replacement lacks parentheses.
    tokens = ["auto", "call_result", "=", "~", *expander.expand_tokens(call, source, offset), ";"]
    return ProgramBuilder(expander, source).build_fragment(tokens, prefix, ["call_result"])
