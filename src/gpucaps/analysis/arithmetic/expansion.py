"""Preprocesses source ranges into tokens, in every way that the targets of a mask can see them."""

from collections.abc import Callable, Iterator, Sequence

from gpucaps.analysis.arithmetic.model import UnsupportedCodeError
from gpucaps.analysis.preprocessor import MacroDefinition, Preprocessor
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.model import Branch, Source

MAX_VARIANT_COUNT = 16
MAX_TOKEN_COUNT = 20_000  # in one variant, including intermediate macro expansions

_TOKEN = compile_lazily(
    rb"""\d[\w.']*|\w+|" *"|' +'|(?:<<|>>|[-+*/%&|^=!<>])=|&&|\|\||\+\+|--|::|->|<<|>>|##|\S"""
)
# Specifiers and attributes that do not affect a result.
_IGNORED = compile_lazily(
    rb"\bstd\s*::|\b(?:__(?:device|host|forceinline|noinline|inline|restrict|global)(?:__)?"
    rb"|inline|restrict|noexcept|__private|__kernel|static(?=\s+constexpr))\b"
    rb"|\b__attribute__\s*\(\((?:[\s,]|_*(?:device|host|global|always_inline|noinline|unused)_*)*\)\)"
)


class Choices:
    """One selection from each set of alternatives: nested branches, or definitions of a name."""

    def __init__(self, indexes: list[int]) -> None:
        self.indexes = indexes
        self.option_counts: list[int] = []
        self._positions: dict[object, int] = {}

    def select_option[T](self, key: object, options: Sequence[T]) -> T:
        if key not in self._positions:
            self._positions[key] = len(self.option_counts)
            self.option_counts.append(len(options))
            self.indexes += [0] * (len(self.option_counts) - len(self.indexes))
        return options[self.indexes[self._positions[key]]]


def iter_variants[T](build_variant: Callable[[Choices], T]) -> Iterator[T]:
    """Yield the result of `build_variant` for every combination of its choices."""
    indexes: list[int] = []
    for _ in range(MAX_VARIANT_COUNT):
        yield build_variant(choices := Choices(indexes))
        while indexes and indexes[-1] + 1 == choices.option_counts[len(indexes) - 1]:
            indexes.pop()
        if not indexes:
            return
        indexes[-1] += 1
    raise UnsupportedCodeError(f"more than {MAX_VARIANT_COUNT} preprocessor variants")


def split_tokens(source: Source, start: int, end: int) -> list[str]:
    """Return the tokens from `start` to `end`, with the contents of string literals."""
    code = _IGNORED.sub(lambda match: b" " * len(match[0]), source.code[start:end])
    text = source.text[start:end]
    return [text[slice(*match.span())].decode("latin-1") for match in _TOKEN.finditer(code)]


def split_arguments(tokens: Sequence[str], start: int) -> tuple[list[list[str]], int]:
    """Return the arguments in the parentheses at index `start`, and the index after them."""
    arguments: list[list[str]] = [[]]
    depth = 0
    for index in range(start + 1, len(tokens)):
        depth += (tokens[index] == "(") - (tokens[index] == ")")
        if depth < 0:
            return [] if arguments == [[]] else arguments, index + 1
        if tokens[index] == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(tokens[index])
    raise UnsupportedCodeError("an unclosed parenthesis")


def parse_macro(definition: MacroDefinition) -> tuple[list[str] | None, list[str]]:
    """Return the parameters of `definition`, None if it is object-like, and its replacement."""
    source, directive = definition
    tokens = split_tokens(source, directive.name_end, directive.end)
    if not source.code.startswith(b"(", directive.name_end):
        return None, tokens
    parameters, end = split_arguments(tokens, 0)
    return ["".join(parameter) for parameter in parameters], tokens[end:]


class Expander:
    """The preprocessor for the targets in `mask`, given that they select `branch`."""

    def __init__(
        self, preprocessor: Preprocessor, branch: Branch, mask: int, choices: Choices
    ) -> None:
        self.preprocessor, self.branch, self.choices = preprocessor, branch, choices
        self._mask = mask
        self._token_count = 0

    def is_visible(self, source: Source, offset: int) -> bool:
        """Return whether a target can compile `offset` together with `branch`."""
        return all(
            branch is self.branch
            if branch.chain is self.branch.chain
            else self.preprocessor.strict.evaluate_branch(branch).selected.possible & self._mask
            for branch in source.iter_enclosing_branches(offset)
        )

    def expand_range(self, source: Source, start: int, end: int) -> list[str]:
        """Return the preprocessed tokens from `start` to `end`."""
        tokens = []
        for directive in source.directives:
            if not start <= directive.start < end:
                continue
            tokens += self.expand_tokens(
                split_tokens(source, start, directive.start), source, start
            )
            start = directive.end
            if directive.keyword.startswith("if"):
                chain_tokens, start = self._expand_chain(source, directive.start, end)
                tokens += chain_tokens
            elif (
                directive.keyword != "pragma"
                or b"unroll" not in source.code[directive.start : start]
            ):
                raise UnsupportedCodeError(f"#{directive.keyword} among statements")
        return tokens + self.expand_tokens(split_tokens(source, start, end), source, start)

    def _expand_chain(self, source: Source, start: int, limit: int) -> tuple[list[str], int]:
        chain = next((chain for chain in source.chains if chain.start == start), None)
        if not chain or chain.end > limit:
            raise UnsupportedCodeError("a chain that continues outside its function")
        rows = self.preprocessor.strict.evaluate_chain(chain)
        options: list[Branch | None] = [r.branch for r in rows if r.selected.possible & self._mask]
        if rows[-1].fallthrough.possible & self._mask:
            options.append(None)
        is_compared = chain is self.branch.chain
        branch = self.branch if is_compared else self.choices.select_option(chain, options)
        tokens = self.expand_range(source, branch.directive.end, branch.end) if branch else []
        return tokens, chain.end

    def find_macro(self, name: str, source: Source, offset: int) -> MacroDefinition | None:
        """Return the definition of `name` at `offset`, or None if it is not a macro."""
        chain = self.branch.chain
        if not self.preprocessor.index.get_defining_sources(name):
            return None
        state = self.preprocessor.get_macro_state(name, source, offset)
        definitions = [key for key in state if isinstance(key, MacroDefinition)]
        directives = chain.source.definitions.get(name, [])
        options: list[MacroDefinition | None]
        if any(chain.start < directive.start < chain.end for directive in directives):
            options = [
                MacroDefinition(chain.source, directive) if directive.keyword == "define" else None
                for directive in directives
                if self.is_visible(chain.source, directive.start)
            ]
            options += (other for other in definitions if other.source is not chain.source)
        else:
            options = [definition for definition in definitions if state[definition] & self._mask]
            if options and state.get("unknown", 0) & self._mask:
                raise UnsupportedCodeError(f"the macro `{name}`, which the build can define")
            options += [None] * bool(state.get("undefined", 0) & self._mask)
        return self.choices.select_option((name, *options), options) if options else None

    def expand_tokens(
        self, tokens: list[str], source: Source, offset: int, active: tuple[str, ...] = ()
    ) -> list[str]:
        """Expand the macros in `tokens`, except the `active` ones, as they are at `offset`."""
        self._token_count += len(tokens)
        if self._token_count > MAX_TOKEN_COUNT:
            raise UnsupportedCodeError(f"more than {MAX_TOKEN_COUNT} tokens")
        result, index = [], 0
        while index < len(tokens):
            name, index = tokens[index], index + 1
            is_candidate = name.isidentifier() and name not in active
            definition = self.find_macro(name, source, offset) if is_candidate else None
            parameters, replacement = parse_macro(definition) if definition else (None, [])
            if not definition or (parameters is not None and tokens[index : index + 1] != ["("]):
                result.append(name)
                continue
            if parameters is not None:
                arguments, index = split_arguments(tokens, index)
                if len(arguments) != len(parameters) or "..." in parameters:
                    raise UnsupportedCodeError(f"the arguments of the macro `{name}`")
                values = {
                    parameter: self.expand_tokens(argument, source, offset, active)
                    for parameter, argument in zip(parameters, arguments, strict=True)
                }
                replacement = [part for token in replacement for part in values.get(token, [token])]
            result += self.expand_tokens(replacement, source, offset, (*active, name))
        return result
