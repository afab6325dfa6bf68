"""Looks up the brackets, statement, string literal and function at an offset of a file."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, lru_cache

from gpucaps.lazy_regex import compile_lazily
from gpucaps.source import lexer
from gpucaps.source.bracket_matcher import find_brackets, find_conditionals, match_brackets
from gpucaps.source.directives import blank_disabled_code
from gpucaps.source.functions import Function, find_function_at
from gpucaps.source.model import SourceFile, find_directive_at
from gpucaps.source.python_lexer import has_format_prefix
from gpucaps.source.span import Span
from gpucaps.source.tokens import C_STATEMENT_END

_CONTEXT_BYTES = 200
_MAX_LOOKBEHIND_BYTES = 4000
_OPENING_BRACKET_OR_COMMA = compile_lazily(rb"[\[({,]")
_TEMPORARY_BRACES = compile_lazily(rb"\{\}(?=\()")  # in `std::hash<T>{}(x)`, they end no statement
_PYTHON_STATEMENT_END = compile_lazily(rb"[;\n(\[{]")  # an opening bracket is skipped
_REPLACEMENT_FIELD = compile_lazily(rb"(?<!\{)\{[^{}]*\}")
_REST_OF_LITERAL = compile_lazily(rb"""\s*["']+\w{0,2}""")
# Most files that contain a function's name only call it. These patterns avoid lexing them.
_C_DEFINITION = rb"%(name)b(?<![\w.]%(name)b)\s*\((?=(?://[^\n]*\n|/\*[^*]*\*/|[^;{]){0,2000}\{)"
_PYTHON_DEFINITION = rb"%(name)b(?<=def %(name)b)\s*\("


class BracketIndex:
    """The bracket structure of a C or Python file.

    `text` is the file with its comments, string contents and `#if 0` regions blanked.
    `close_offsets` maps the offset of each opening bracket to that of its closing bracket, or to
    the length of the file if it is unclosed.
    """

    def __init__(self, file: SourceFile) -> None:
        self.file = file
        if file.source:
            self.text = _TEMPORARY_BRACES.sub(b"  ", blank_disabled_code(file.source.code))
            symbols = sorted(find_brackets(self.text) + find_conditionals(file.source.code))
        else:
            self.text = lexer.blank_non_code(file.data, "python")
            symbols = find_brackets(self.text)
        self.close_offsets = {
            open_offset: len(self.text) if close_offset is None else close_offset
            for open_offset, close_offset in match_brackets(symbols).items()
        }
        self._open_offsets = list(self.close_offsets)
        self._item_spans: dict[int, list[Span]] = {}
        self._parent_offsets: dict[int, int | None] = {}
        previous_offset = None
        for open_offset in self._open_offsets:
            self._parent_offsets[open_offset] = self._find_unclosed(previous_offset, open_offset)
            previous_offset = open_offset

    def find_opening_bracket(self, offset: int) -> int | None:
        """Return the offset of the innermost bracket that is open at `offset`."""
        count = bisect_left(self._open_offsets, offset)
        return self._find_unclosed(self._open_offsets[count - 1], offset) if count else None

    def _find_unclosed(self, open_offset: int | None, offset: int) -> int | None:
        """Return the bracket at `open_offset`, or its nearest ancestor, still open at `offset`."""
        while open_offset is not None and self.close_offsets[open_offset] < offset:
            open_offset = self._parent_offsets[open_offset]
        return open_offset

    def get_item_spans(self, open_offset: int) -> list[Span]:
        """Return the spans of the comma-separated items in the bracket at `open_offset`."""
        if open_offset not in self._item_spans:
            self._item_spans[open_offset] = self._split_items(open_offset)
        return self._item_spans[open_offset]

    def _split_items(self, open_offset: int) -> list[Span]:
        spans, start, end = [], open_offset + 1, self.close_offsets[open_offset]
        offset = start
        while match := _OPENING_BRACKET_OR_COMMA.search(self.text, offset, end):
            offset = self.close_offsets.get(match.start(), match.start()) + 1
            if match[0] == b",":
                spans.append(self._trim_span(start, match.start()))
                start = offset
        spans.append(self._trim_span(start, end))
        return [span for span in spans if span.start < span.end]

    def _trim_span(self, start: int, end: int) -> Span:
        text = self.text[start:end]
        return Span(end - len(text.lstrip()), start + len(text.rstrip()))

    def find_statement_span(self, offset: int) -> Span:
        """Return the span of the statement at `offset`. In C, a brace also ends a statement."""
        text = self.text
        if self.file.source:
            min_offset = max(0, offset - _MAX_LOOKBEHIND_BYTES)
            start = max(min_offset, *(text.rfind(byte, min_offset, offset) + 1 for byte in b";{}"))
            terminator = C_STATEMENT_END.search(text, offset)
        else:
            while (open_offset := self.find_opening_bracket(offset)) is not None:
                offset = open_offset
            start = max(text.rfind(byte, 0, offset) + 1 for byte in b";\n")
            terminator = _PYTHON_STATEMENT_END.search(text, offset)
            while terminator and terminator[0] not in b";\n":
                end = self.close_offsets.get(terminator.start(), terminator.end())
                terminator = _PYTHON_STATEMENT_END.search(text, end)
        return self._trim_span(start, terminator.start() if terminator else len(text))

    def find_literal_span(self, offset: int) -> Span:
        """Return the span of the string literal at `offset`, with its quotes, prefix and suffix."""
        start = end = offset
        reversed_text = self.text[max(0, offset - _MAX_LOOKBEHIND_BYTES) : offset][::-1]
        if match := _REST_OF_LITERAL.match(reversed_text):
            start -= match.end()
        if match := _REST_OF_LITERAL.match(self.text, offset):
            end = match.end()
        return Span(start, end)

    @cached_property
    def replacement_fields(self) -> bytes:
        """The file with everything blanked but the replacement fields of f- and t-strings."""
        data, text = self.file.data, bytearray(b" " * len(self.text))
        literals = () if self.file.source else lexer.iter_string_literals(data, "python")
        for start, end, _, _ in literals:
            quote_length = 3 if data.endswith((b'"""', b"'''"), 0, start) else 1
            if has_format_prefix(data, start - quote_length):
                for match in _REPLACEMENT_FIELD.finditer(data, start, end):
                    text[match.start() : match.end()] = match[0]
        return bytes(text)

    def get_text_before(self, offset: int) -> bytes:
        """Return a bounded amount of the code before `offset`, without trailing whitespace."""
        return self.text[max(0, offset - _CONTEXT_BYTES) : offset].rstrip()

    def get_text_after(self, offset: int) -> bytes:
        """Return a bounded amount of the code from `offset`, without leading whitespace."""
        return self.text[offset : offset + _CONTEXT_BYTES].lstrip()

    def find_callee(self, open_offset: int) -> bytes:
        """Return the identifier before the bracket at `open_offset` and any template arguments."""
        match = re.search(rb"(?<!\w)(\w+)(?:<[^<>()]*>)?\Z", self.get_text_before(open_offset))
        return match[1] if match else b""


@lru_cache(maxsize=lexer.MAX_CACHED_FILE_COUNT)
def get_bracket_index(file: SourceFile) -> BracketIndex:
    return BracketIndex(file)


def find_enclosing_function(file: SourceFile, offset: int) -> Function | None:
    """Return the outermost function of `file` whose signature or body contains `offset`.

    A decorator is evaluated outside its function, so an `offset` in one gives None.
    """
    function = find_function_at(file.data, file.language, offset)
    return function if function and offset >= function.decorators_end else None


def iter_parameter_scopes(
    file: SourceFile, callee: bytes, index: int
) -> Iterator[tuple[bytes, Span]]:
    """Yield the name of parameter `index`, and the body, of each definition of `callee`."""
    pattern = _PYTHON_DEFINITION if file.language == "python" else _C_DEFINITION
    for match in re.finditer(pattern % {b"name": callee}, file.data):
        function = find_enclosing_function(file, match.start())
        is_in_macro = file.source and find_directive_at(file.source, match.start())
        if not function or match.start() >= function.body_start or is_in_macro:
            continue
        brackets, open_offset = get_bracket_index(file), match.end() - 1
        if open_offset not in brackets.close_offsets:
            continue  # the match is in a comment
        declarations = [
            brackets.text[start:end] for start, end in brackets.get_item_spans(open_offset)
        ]
        for declaration in [text for text in declarations if text != b"self"][index : index + 1]:
            declarator = re.split(rb"[=\[]" if file.source else rb"[=:]", declaration)[0]
            for name in re.findall(rb"\w+", declarator)[-1:]:
                yield name, Span(brackets.close_offsets[open_offset], function.end)
