"""Finds the next uses of a tracked value: through assignments, calls and returns."""

import re
from collections.abc import Generator, Iterator

from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.port.calls import (
    Argument,
    Parameter,
    find_enclosing_lambda,
    find_parameters,
    parse_argument,
)
from gpucaps.rewrite.port.model import Relatives
from gpucaps.rewrite.port.tracked_values import (
    TrackedValue,
    extend_over_postfix,
    get_stored_values,
    is_definition,
    is_factor,
    iter_occurrences,
    iter_variable_reads,
    scan_number,
)
from gpucaps.source.bracket_index import (
    BracketIndex,
    find_enclosing_function,
    get_bracket_index,
)
from gpucaps.source.model import SourceFile
from gpucaps.source.span import Span
from gpucaps.source.tree import Tree

MAX_UNAMBIGUOUS_FILE_COUNT = 20  # an unknown value under a more common name stays in its file
_MEMBERSHIP_PATTERN = compile_lazily(rb"\sin\s.*\sfor\s", re.DOTALL)  # any(a in name for a in ...)
# A format string with a space, and with no syntax of code or flags, builds text for people.
_MESSAGE_FORMAT_PATTERN = compile_lazily(rb'"(?=[^"\n]* )[^"#;=\n]*\{[^"#;=\n]*"\.format\([\w.]*\Z')
_CONSTRUCTOR_PATTERN = compile_lazily(rb"cls|[A-Z]\w*")
_DIRECTORY_CREATION_TEMPLATE = (
    rb"\b(?:makedirs|mkdir|create_director(?:y|ies))\(\s*%b\b|\b%b\.mkdir\("
)
_STRING_QUERY_PATTERN = compile_lazily(rb"(?:\.|->)(?:r?find\w*|size|length|empty)\([^()]*\)\Z")
_DIGIT_STRING_PATTERN = compile_lazily(rb"""(["'])(\d\d[\da-f]{0,2})\1""")
_LOGGING_FUNCTION_PATTERN = compile_lazily(
    rb"f?puts|cout|cerr|(?!sn?printf)\w*"
    rb"(?:print|[Ll]og(?:ger|ging)?(?![a-z])|LOG|[Ww]arn|WARN|[Ee]rror|ERROR|ssert)\w*"
)
_LOGGING_STATEMENT_PATTERN = compile_lazily(
    rb"(?:(?:throw|raise|assert)\b|(?:\w+(?:::|\.))*(?:%b)\s*(?:[(.]|<<(?!<)))"
    % _LOGGING_FUNCTION_PATTERN.pattern
)
_LOGGING_ONLY_BODY_PATTERN = compile_lazily(
    rb"\s*(?:\{\s*%b[^;{}]*;\s*\}|%b[^;{}]*;)(?!\s*else)"
    % (_LOGGING_STATEMENT_PATTERN.pattern, _LOGGING_STATEMENT_PATTERN.pattern)
)
_PASS_THROUGH_CALLEE_PATTERN = compile_lazily(
    rb"|return|in|string|string_view|str|to_string|move|strdup|min|max|\w+_cast|format"
    rb"|make_(?:pair|tuple|optional)|emplace(?:_back)?|push_back|insert|append|add|list|set|sorted"
    rb"|tuple|dict|join|and|or|not|else|yield|assert"
)
_COMPARE_OR_COMPILE_CALLEE_PATTERN = compile_lazily(
    rb"(?i)\w*cmp|compare|str(?:str|n?len|chr|c?spn)|len|sizeof|r?find(?:_if)?|count"
    rb"|contains|at|get|try_emplace|isinstance|hasattr"
    rb"|starts?_?with|ends?_?with|\w*equals?|\w*match|\w*search|gpucaps_\w+|\w*(?:compil|rtc)\w*"
)
_BUFFER_WRITER_PATTERN = compile_lazily(rb"str[nl]?c(?:py|at)|memcpy|sn?printf")
_DISPATCH_CALLEE_PATTERN = compile_lazily(
    rb"(?i)kernel|launch|dispatch|select|pick|choose|Module_?Load|GetFunction|dl(?:sym|open)"
    rb"|import_module|__import__|CDLL|LoadLibrary"
)
_LAUNCH_METHOD_PATTERN = compile_lazily(
    rb"(?:\.|->)(?:launch|run|dispatch|execute|invoke)\w*\(", re.IGNORECASE
)
_ARCH_FLAG_PATTERN = compile_lazily(
    rb"-(?:offload-arch|gpu-architecture|mcpu)="
)  # the name is a compiler argument
_KERNEL_NAME_PATTERN = compile_lazily(
    rb"""["'][^"'\s]*(?:\.(?:co|hsaco)\b|[Kk]ernel)[^"'\s]*["']"""
)
_BRANCHING_PATTERN = compile_lazily(
    rb"[=!]=|\s[<>]=?\s|\w[<>]=?\d|\?|(?<!#)\b(?:if|elif|while|match)\b|<<<"
)
_ASSIGNMENT_PATTERN = compile_lazily(
    rb"(\.|->)?\s*\b(\w+)\s*(?:\[[^]]*\]\s*)?(?::\s*\w+\s*)?[+|]?=(?!=)"
)
_ASSIGNED_NAME_PATTERN = compile_lazily(rb"\b(\w+)\s*(?:\[\w*\]\s*)?=\Z")
_DECLARATION_PATTERN = compile_lazily(rb"(?<!return)(?<!else)(?<=[\w>&*])\s+\w+\Z")


class ValueFlow:
    """The flow of a tracked value through the statements and calls of `tree`.

    The generators yield the next uses of a value, or None where the code branches on it.
    """

    def __init__(self, tree: Tree, relatives: Relatives) -> None:
        self._tree, self._relatives = tree, relatives
        # The uses of an identifier do not depend on the path to it, so each is searched once.
        self._completed_searches: set[tuple[object, ...]] = set()
        self._parameters: dict[Argument, list[Parameter] | None] = {}

    def iter_successors(
        self, brackets: BracketIndex, value: TrackedValue
    ) -> Iterator[TrackedValue | None]:
        """Yield the uses that `value` flows to from its statement, or None for a branch on it."""
        statement = brackets.find_statement_span(value.start)
        if _LOGGING_STATEMENT_PATTERN.match(brackets.text, statement.start):
            return
        if value.is_full_name and _ARCH_FLAG_PATTERN.search(
            brackets.file.data, statement.start, value.end
        ):
            return
        if value.is_full_name and _MESSAGE_FORMAT_PATTERN.search(
            brackets.file.data, statement.start, value.end
        ):
            return
        while True:
            start, value = value.end, extend_over_postfix(brackets, value)
            if value.is_full_name and self._has_digit_comparison(brackets, statement):
                value = value._replace(is_full_name=False, values=None)
            elif value.is_full_name and (
                _STRING_QUERY_PATTERN.search(brackets.text, start, value.end)
                or is_factor(brackets, value)
            ):
                return
            elif not value.is_full_name and _LAUNCH_METHOD_PATTERN.match(brackets.text, start):
                yield None
                return
            open_offset = brackets.find_opening_bracket(value.start)
            if open_offset is None or open_offset < statement.start:
                yield from self._track_through_statement(brackets, value, statement, open_offset)
                return
            outer_value = yield from self._track_through_bracket(brackets, value, open_offset)
            if outer_value is None:
                return
            value = outer_value

    def _has_digit_comparison(self, brackets: BracketIndex, statement: Span) -> bool:
        """Return whether a digit string in `statement` separates a target from its relative.

        An example is `name.find("1030")`, which the host analysis does not see as a check.
        """
        digit_strings = (
            digits.decode()
            for _, digits in _DIGIT_STRING_PATTERN.findall(brackets.file.data, *statement)
        )
        return any(
            (digits in target) != (digits in relative)
            for digits in digit_strings
            for target, relative in self._relatives.items()
        )

    def _track_through_bracket(
        self, brackets: BracketIndex, value: TrackedValue, open_offset: int
    ) -> Generator[TrackedValue | None, None, TrackedValue | None]:
        """Track `value` out of the bracket at `open_offset`.

        Returns the enclosing expression if that carries the value, and otherwise None.
        """
        items, callee = brackets.get_item_spans(open_offset), brackets.find_callee(open_offset)
        index = next(i for i, item in enumerate(items) if value.start < item.end)
        close_offset = brackets.close_offsets[open_offset]
        is_condition = callee in (b"if", b"while", b"switch", b"elif", b"for")
        is_subscript = brackets.text[open_offset] == ord("[") and bool(callee)
        if value.is_full_name and _MEMBERSHIP_PATTERN.search(brackets.text, *items[index]):
            return None
        if is_condition or is_subscript or _BRANCHING_PATTERN.search(brackets.text, *items[index]):
            is_logging_only = is_condition and _LOGGING_ONLY_BODY_PATTERN.match(
                brackets.text, close_offset + 1
            )
            if not value.is_full_name and not is_logging_only:
                yield None
            return None
        is_whole_item = items[index] == (value.start, value.end)
        bracketed = TrackedValue(value.file, open_offset, close_offset + 1, value.is_full_name)
        if _PASS_THROUGH_CALLEE_PATTERN.fullmatch(callee) or brackets.text[open_offset] != ord("("):
            return bracketed
        bracketed = bracketed._replace(values=value.values if is_whole_item else None)
        return (yield from self._track_through_call(brackets, bracketed, items, index))

    def _track_through_call(
        self,
        brackets: BracketIndex,
        argument_list: TrackedValue,
        arguments: list[Span],
        index: int,
    ) -> Generator[TrackedValue | None, None, TrackedValue | None]:
        """Track the value in `arguments[index]` of the call whose brackets `argument_list` spans.

        Returns the call's result if that carries the value, and otherwise None.
        """
        open_offset, callee = argument_list.start, brackets.find_callee(argument_list.start)
        is_message = index and b"CHECK" in callee  # TORCH_CHECK(condition, message...)
        if (
            is_message
            or _LOGGING_FUNCTION_PATTERN.fullmatch(callee)
            or (argument_list.is_full_name and _COMPARE_OR_COMPILE_CALLEE_PATTERN.fullmatch(callee))
        ):
            return None
        call_argument = parse_argument(brackets, open_offset, index)
        if _is_declarator(brackets, open_offset):
            yield from self._iter_variable_uses(brackets, argument_list, callee, is_local=True)
        elif callee == b"sscanf":
            number = scan_number(brackets, argument_list)
            for argument in arguments[2:]:
                yield from self._iter_output_argument_uses(brackets, number, argument)
        elif callee == b"getline" and argument_list.is_full_name and index == 0:
            field = argument_list._replace(values=None)
            yield from self._iter_output_argument_uses(brackets, field, arguments[:2][-1])
        elif _BUFFER_WRITER_PATTERN.fullmatch(callee):
            if _KERNEL_NAME_PATTERN.search(brackets.file.data, open_offset, argument_list.end):
                yield None
            elif index:
                buffer = argument_list._replace(values=None)
                yield from self._iter_output_argument_uses(brackets, buffer, arguments[0])
        elif (yield from self._iter_parameter_uses(call_argument, argument_list)):
            pass
        elif _DISPATCH_CALLEE_PATTERN.search(callee):
            yield None
        elif _CONSTRUCTOR_PATTERN.fullmatch(callee) and call_argument.keyword:
            yield from self._iter_global_uses(
                argument_list, call_argument.keyword, is_function=False
            )
        else:
            return argument_list._replace(is_full_name=False, values=None)
        return None

    def _track_through_statement(
        self,
        brackets: BracketIndex,
        value: TrackedValue,
        statement: Span,
        brace_offset: int | None,
    ) -> Iterator[TrackedValue | None]:
        """Track `value` through the assignment, initializer or return in `statement`."""
        prefix = brackets.text[statement.start : value.start]
        if value.is_full_name and re.search(
            rb"[=!]=|\b(?:if|elif|in)\b", brackets.text[slice(*statement)]
        ):
            return
        has_kernel_name = _KERNEL_NAME_PATTERN.search(brackets.file.data, *statement)
        is_branch = _BRANCHING_PATTERN.search(brackets.text, *statement)
        assignment = next(reversed(list(_ASSIGNMENT_PATTERN.finditer(prefix))), None)
        is_return = re.search(rb"\breturn\b", prefix)
        if value.values:
            value = value._replace(values=get_stored_values(value, prefix, statement))
        if has_kernel_name or (is_branch and not value.is_full_name):
            yield None
        elif assignment:
            is_local = not brackets.file.source or bool(
                _DECLARATION_PATTERN.search(prefix[: assignment.end(2)])
            )
            if assignment[1]:
                yield from self._iter_global_uses(value, assignment[2], is_function=False)
            elif assignment[2] == b"auto":  # a structured binding
                for identifier in re.findall(rb"\w+", assignment[0])[1:]:
                    yield from self._iter_variable_uses(
                        brackets, value._replace(values=None), identifier, is_local=True
                    )
            elif not (
                value.is_full_name and self._is_output_directory(brackets, value, assignment[2])
            ):
                yield from self._iter_variable_uses(
                    brackets, value, assignment[2], is_local=is_local
                )
        elif is_return and (closure := find_enclosing_lambda(brackets, value.start)):
            yield from iter_variable_reads(brackets, value, closure.name, closure.scope)
        elif is_return and (function := find_enclosing_function(value.file, value.start)):
            yield from self._iter_global_uses(value, function.name.encode(), is_function=True)
        elif brace_offset is not None and brackets.close_offsets[brace_offset] == statement.end:
            initializer = value._replace(end=statement.end)
            yield from self._track_through_initializer(brackets, initializer, brace_offset)

    def _track_through_initializer(
        self, brackets: BracketIndex, value: TrackedValue, brace_offset: int
    ) -> Iterator[TrackedValue | None]:
        """Track `value` out of the C++ initializer list at `brace_offset`."""
        before = brackets.get_text_before(brace_offset)
        outer_offset = brackets.find_opening_bracket(brace_offset)
        if outer_offset is not None and before.endswith((b"{", b"(", b",")):
            end = brackets.close_offsets[brace_offset] + 1
            item = TrackedValue(value.file, brace_offset, end, value.is_full_name)
            if brackets.text[outer_offset] == ord("{"):
                yield from self._track_through_initializer(brackets, item, outer_offset)
            elif result := (yield from self._track_through_bracket(brackets, item, outer_offset)):
                yield result._replace(start=result.end - 1)  # a brace ends the statement before it
        elif match := _ASSIGNED_NAME_PATTERN.search(before):
            yield from self._iter_variable_uses(
                brackets, value._replace(values=None), match[1], is_local=True
            )
        elif (identifier := brackets.find_callee(brace_offset)) != b"return":
            if identifier:
                yield from self._iter_variable_uses(brackets, value, identifier, is_local=True)
        elif function := find_enclosing_function(value.file, value.start):
            result = value._replace(values=None)
            yield from self._iter_global_uses(result, function.name.encode(), is_function=True)

    def _iter_output_argument_uses(
        self, brackets: BracketIndex, value: TrackedValue, argument: Span
    ) -> Iterator[TrackedValue | None]:
        """Yield the later uses of the variable that a call writes through `argument`."""
        for identifier in re.findall(rb"\w+", brackets.text[slice(*argument)])[-1:]:
            yield from self._iter_variable_uses(brackets, value, identifier, is_local=True)

    def _iter_variable_uses(
        self, brackets: BracketIndex, value: TrackedValue, identifier: bytes, *, is_local: bool
    ) -> Iterator[TrackedValue | None]:
        """Yield the uses of `identifier`: after `value` if `is_local`, else in the whole file."""
        function = find_enclosing_function(value.file, value.start) if is_local else None
        scope = Span(value.end, function.end) if function else Span(0, len(brackets.text))
        for use in iter_variable_reads(brackets, value, identifier, scope):
            if function and not use.is_full_name and brackets.text.startswith(b"(", use.end):
                yield None  # the variable is called as a function
            yield use

    def _iter_global_uses(
        self, value: TrackedValue, identifier: bytes, *, is_function: bool
    ) -> Iterator[TrackedValue]:
        """Yield the calls (`is_function`) or member accesses of `identifier` in the whole tree."""
        pattern = (rb"%b(?<!\w%b)(?=\s*\()" if is_function else rb"%b(?<=[.>]%b)\b") % (
            identifier,
            identifier,
        )
        search_key = pattern, value.file.language, value.is_full_name, value.values
        if search_key in self._completed_searches:
            return
        self._completed_searches.add(search_key)
        files = self._find_candidate_files(identifier, value.file)
        if not (value.is_full_name or value.values) and len(files) > MAX_UNAMBIGUOUS_FILE_COUNT:
            files = [value.file]
        for file in files:
            if re.search(pattern, file.data):
                uses = iter_occurrences(
                    get_bracket_index(file), value, pattern, Span(0, len(file.data))
                )
                yield from (use for use in uses if not (is_function and is_definition(use)))

    def _iter_parameter_uses(
        self, argument: Argument, value: TrackedValue
    ) -> Generator[TrackedValue, None, bool]:
        """Yield the uses of each parameter that receives `argument`; return whether any does."""
        if argument not in self._parameters:
            prefix = b"def " if value.file.language == "python" else b""
            files = self._find_candidate_files(prefix + argument.callee, value.file)
            self._parameters[argument] = find_parameters(argument, files)
        parameters = self._parameters[argument]
        for parameter in parameters or ():
            if (
                key := (parameter, value.is_full_name, value.values)
            ) not in self._completed_searches:
                self._completed_searches.add(key)
                brackets = get_bracket_index(parameter.file)
                yield from iter_variable_reads(brackets, value, parameter.name, parameter.body)
        return parameters is not None

    def _is_output_directory(
        self, brackets: BracketIndex, value: TrackedValue, identifier: bytes
    ) -> bool:
        """Return whether the program creates the directory `identifier`, named after the device.

        Such a directory is a cache, unless the tree ships one for a relative.
        """
        function = find_enclosing_function(value.file, value.start)
        pattern = re.compile(_DIRECTORY_CREATION_TEMPLATE % (identifier, identifier))
        if not (function and pattern.search(brackets.text, value.end, function.end)):
            return False
        paths = (*self._tree.files, *self._tree.other_paths)
        return not any(name in path for name in self._relatives.values() for path in paths)

    def _find_candidate_files(self, identifier: bytes, origin_file: SourceFile) -> list[SourceFile]:
        """Return the files that contain `identifier` and have the language of `origin_file`."""
        return [
            file
            for file in self._tree.find_files_containing(identifier)
            if file.language == origin_file.language
        ]


def _is_declarator(brackets: BracketIndex, open_offset: int) -> bool:
    """Return whether the bracket at `open_offset` initializes a variable, as in `T name(value)`."""
    prefix = brackets.text[brackets.find_statement_span(open_offset).start : open_offset].rstrip()
    code = re.sub(rb"(?m)^\s*#.*", b"", prefix)
    is_expression = re.search(rb"[(=]|\breturn\b", code)  # as in `if (a && f(value))`
    return bool(brackets.file.source and not is_expression and _DECLARATION_PATTERN.search(code))
