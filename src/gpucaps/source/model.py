"""A source file and the C source in it, with its directives and its `#if` chains."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

from gpucaps.lazy_regex import compile_lazily
from gpucaps.source import lexer
from gpucaps.source.directive_search import MacroNames, find_macro_names
from gpucaps.source.directives import (
    ELSE_KEYWORDS,
    IF_KEYWORDS,
    Directive,
    find_directives,
    find_line_directive,
)
from gpucaps.source.expression_parser import Node, parse_expression
from gpucaps.source.language import Language
from gpucaps.source.lexer import StringLiteral
from gpucaps.source.search import Buffer, contains, find

MAX_CHAIN_DEPTH = 100
BLOCK_BEGIN, BLOCK_END = b"/* gpucaps begin", b"/* gpucaps end */"

_DIRECTIVE_START = compile_lazily(rb"#[ \t]*(?:if|elif|define)")
# Unlike `# if`, these are rare in Python comments, and any useful C source has one.
_NON_PROSE_DIRECTIVES = (b"endif", b"#define")


class SourceFile:
    """The bytes of a file. Everything derived from them is computed on first use."""

    def __init__(self, path: str, language: Language, buffer: Buffer) -> None:
        self.path = path  # relative to the root of the tree, with forward slashes
        self.language = language
        self.buffer = buffer  # search this rather than `data`, whose first use copies it

    def __repr__(self) -> str:
        return f"SourceFile({self.path!r})"

    @cached_property
    def data(self) -> bytes:
        self.buffer = data = bytes(self.buffer)
        return data

    @cached_property
    def macro_names(self) -> MacroNames:
        return find_macro_names(self.buffer)

    @cached_property
    def source(self) -> "Source | None":
        """The whole file as C source, or None if its language is not a dialect of C."""
        return Source(self, self.data) if self.language in ("c", "opencl") else None

    @cached_property
    def embedded_source(self) -> "Source | None":
        """The C source in the file's string literals, such as a kernel compiled at run time."""
        if self.source:
            code = self.source.code
            matches = _DIRECTIVE_START.finditer(self.data)
            if all(code[match.start()] == ord("#") for match in matches):
                return None  # no directive was blanked, so none is in a string
        elif not self.may_contain_c_source:
            return None
        text, literal_groups = lexer.extract_embedded_source(self.data, self.language)
        return Source(self, text, literal_groups) if literal_groups else None

    @property
    def may_contain_c_source(self) -> bool:
        """Whether the file is C source or may embed some. This does not lex the file."""
        if self.language == "python":
            return any(contains(self.buffer, directive) for directive in _NON_PROSE_DIRECTIVES)
        return self.language in ("c", "opencl")

    @property
    def sources(self) -> "list[Source]":
        return [source for source in (self.source, self.embedded_source) if source]

    @property
    def is_translation_unit(self) -> bool:
        """Whether the file's extension is that of a translation unit rather than a header."""
        return self.path.endswith((".c", ".cc", ".cpp", ".cxx", ".cu", ".hip"))

    @cached_property
    def newline(self) -> bytes:
        """The line terminator of the first line."""
        match = re.search(rb"\r\n?|\n", self.data)
        return match[0] if match else b"\n"

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.data.splitlines(keepends=True)))]

    def get_line_number(self, offset: int) -> int:
        """Return the 1-based number of the line that contains `offset`."""
        return bisect_right(self._line_starts, min(offset, len(self.data) - 1)) or 1

    def get_line_start(self, line_number: int) -> int:
        """Return the offset of line `line_number`, or the file's length after the last line."""
        return self._line_starts[min(line_number, len(self._line_starts)) - 1]

    def get_line_text(self, line_number: int) -> str:
        """Return line `line_number` without its terminator."""
        text = self.data[self.get_line_start(line_number) : self.get_line_start(line_number + 1)]
        return text.removeprefix(lexer.BOM).rstrip(b"\r\n").decode(errors="replace")

    @cached_property
    def generated_blocks(self) -> list[tuple[int, int]]:
        """The spans of the macro blocks that `patch` generated, including their markers."""
        spans, end = [], 0
        while (start := find(self.data, BLOCK_BEGIN, end)) >= 0:
            end = self.data.find(BLOCK_END, start) + len(BLOCK_END)
            if end < start + len(BLOCK_END):
                break
            spans.append((start, end))
        return spans

    def is_in_generated_block(self, offset: int) -> bool:
        """Return whether `offset` is in a generated macro block."""
        return any(start <= offset < end for start, end in self.generated_blocks)


class Branch:
    """One branch of a chain. Its body is `code[directive.end : end]`."""

    def __init__(self, chain: "Chain", directive: Directive) -> None:
        self.chain = chain
        self.index = len(chain.branches)
        self.directive = directive
        self.end = directive.end
        self.children: list[Chain] = []

    @cached_property
    def condition(self) -> Node | None:
        """The parsed condition, or None for `#else`. For `#ifdef`, it spans only the macro name."""
        keyword, name, _, keyword_end, name_end, end = self.directive
        if keyword == "else":
            return None
        if not keyword.endswith("def") or not name:
            return parse_expression(self.chain.source.code, keyword_end, end)
        node = Node("defined", name_end - len(name), name_end, name=name)
        return Node("!", node.start, node.end, (node,)) if keyword.endswith("ndef") else node

    @property
    def body(self) -> bytes:
        return self.chain.source.code[self.directive.end : self.end]

    @property
    def line(self) -> int:
        return self.chain.source.file.get_line_number(self.directive.start)


class Chain:
    """An `#if` with its `#elif` and `#else` branches, up to its `#endif`."""

    def __init__(self, source: "Source", parent: Branch | None, start: int) -> None:
        self.source = source
        self.parent = parent
        self.branches: list[Branch] = []
        self.start = start
        self.end = start  # becomes the end of the `#endif`

    @property
    def line(self) -> int:
        return self.branches[0].line

    @property
    def has_else(self) -> bool:
        return self.branches[-1].directive.keyword == "else"

    @cached_property
    def names(self) -> frozenset[str]:
        """The identifiers in the conditions of all branches."""
        conditions = (branch.condition for branch in self.branches if branch.condition)
        return frozenset(name for condition in conditions for name in condition.get_identifiers())


class Source:
    """The C source in a file. An offset into `text` or `code` is also an offset into the file."""

    def __init__(
        self, file: SourceFile, text: bytes, literal_groups: list[list[StringLiteral]] | None = None
    ) -> None:
        self.file = file
        self.text = text  # includes comments and strings, which `code` has blanked
        self.literal_groups = (
            literal_groups or []
        )  # the concatenated literals that contain embedded source
        self.code = lexer.blank_non_code(text, "c")
        self.directives = find_directives(self.code)
        self.chains: list[Chain] = []  # including nested chains, in the order of their `#if`
        self.error_message = (
            ""  # set, with `chains` empty, if the conditional directives are malformed
        )
        # `_innermost_branches[i]` applies from `_boundary_offsets[i - 1]` to the next boundary.
        self._boundary_offsets: list[int] = []
        self._innermost_branches: list[Branch | None] = [None]
        try:
            self._build_chains()
        except ValueError as error:
            self.error_message, self.chains, self._boundary_offsets = str(error), [], []

    def find_branch_at(self, offset: int) -> Branch | None:
        """Return the innermost branch whose body contains `offset`."""
        return self._innermost_branches[bisect_right(self._boundary_offsets, offset)]

    def iter_enclosing_branches(self, offset: int) -> Iterator[Branch]:
        """Yield the branches whose bodies contain `offset`, innermost first."""
        branch = self.find_branch_at(offset)
        while branch:
            yield branch
            branch = branch.chain.parent

    def find_literal_group_at(self, offset: int) -> list[StringLiteral]:
        """Return the concatenated string literals that contain `offset` of embedded source."""
        return self.literal_groups[
            bisect_right(self.literal_groups, offset, key=lambda group: group[0].start) - 1
        ]

    @cached_property
    def definitions(self) -> dict[str, list[Directive]]:
        """The `#define` and `#undef` directives, by macro name."""
        definitions: dict[str, list[Directive]] = {}
        for directive in self.directives:
            if directive.keyword in ("define", "undef"):
                definitions.setdefault(directive.name, []).append(directive)
        return definitions

    @cached_property
    def includes(self) -> list[Directive]:
        return [directive for directive in self.directives if directive.keyword == "include"]

    @cached_property
    def include_guard(self) -> Chain | None:
        """The include guard: a chain around the whole file that defines the macro it tests."""
        if not self.chains or len((chain := self.chains[0]).branches) > 1:
            return None
        condition = chain.branches[0].condition
        first = next(directive for directive in self.directives if directive.start > chain.start)
        is_negated = (
            condition and condition.strip_parentheses().op == "!" and chain.names == {first.name}
        )
        if not is_negated or first.keyword != "define":
            return None
        unguarded_code = self.code[: chain.start] + self.code[chain.end :]
        return chain if unguarded_code.split(maxsplit=2) in ([], [b"#pragma", b"once"]) else None

    def _build_chains(self) -> None:
        branch: Branch | None = None
        depth = 0
        for directive in self.directives:
            keyword = directive.keyword
            if keyword in IF_KEYWORDS:
                if (depth := depth + 1) > MAX_CHAIN_DEPTH:
                    raise self._build_error(directive, f"nests more than {MAX_CHAIN_DEPTH} deep")
                chain = Chain(self, branch, directive.start)
                self.chains.append(chain)
                if branch:
                    branch.children.append(chain)
            elif keyword in ELSE_KEYWORDS or keyword == "endif":
                if branch is None or (branch.chain.has_else and keyword != "endif"):
                    raise self._build_error(directive, "belongs to no #if")
                branch.end, chain = directive.start, branch.chain
            else:
                continue
            if keyword == "endif":
                depth, chain.end, branch = depth - 1, directive.end, chain.parent
            else:
                branch = Branch(chain, directive)
                chain.branches.append(branch)
            self._boundary_offsets += (directive.start, directive.end)
            self._innermost_branches += (chain.parent, branch)
        if branch:
            raise self._build_error(branch.chain.branches[0].directive, "has no #endif")

    def _build_error(self, directive: Directive, description: str) -> ValueError:
        line_number = self.file.get_line_number(directive.start)
        return ValueError(f"the #{directive.keyword} on line {line_number} {description}")


def find_directive_at(source: Source, offset: int) -> Directive | None:
    """Return the directive of `source` that contains `offset`."""
    directive = find_line_directive(source.code, offset)
    return directive if directive and directive.start < offset < directive.end else None
