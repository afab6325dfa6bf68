"""Ports the CMake lists and search commands that are outside `if()` conditions."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from gpucaps.analysis.host import HostCheck, TargetLiteral
from gpucaps.analysis.host.names import find_matching_targets
from gpucaps.analysis.tree_analysis import is_production_path
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Edit
from gpucaps.rewrite.port.build_files import GENERATOR_COMPARISON_PATTERN
from gpucaps.rewrite.port.chip_data import is_prebuilt_list
from gpucaps.rewrite.port.model import (
    OFFLOAD_ARCH_FLAG,
    PortBlocker,
    PortResult,
    Relatives,
    UnportedLiteral,
    build_regex_alternative,
    make_conflict_blocker,
    make_list_conflict_blocker,
    make_unsupported_blocker,
    replace_target_name,
)
from gpucaps.source.model import SourceFile
from gpucaps.source.snippets import detect_list_separator
from gpucaps.source.tokens import Token, iter_statements
from gpucaps.source.tree import Tree

_LIST_COMMAND_PATTERN = compile_lazily(
    r"(?i:foreach) |(?i:list) \( (?:APPEND|PREPEND|INSERT|REMOVE_ITEM) "
)
_SEARCH_COMMAND_PATTERN = compile_lazily(
    r"(?i:if|elseif|while) |(?i:list|string) \( (?:FIND|COMPARE|REGEX|REPLACE|FILTER) "
)
_REGEX_COMMAND_PATTERN = compile_lazily(r"\w+ \( (?:FILTER|REGEX MATCH(?:ALL)?) ")
_TARGET_ENTRY_PATTERN = compile_lazily(r"""["']?(?:gfx|sm_|native|\$\{)""")
_LIST_VARIABLE_PATTERN = compile_lazily(r"(?i)s\Z|s_|list|supported|allow|deny|exclu")
_SETTING_VARIABLE_PATTERN = compile_lazily(
    r"(?i)default|\A(?:\w*(?:gpu|hip|rocm|amd)_)?(?:arch|target)\Z"
)
# These variables select the targets to build, so a target without its relative is no conflict.
_BUILD_TARGETS_PATTERN = compile_lazily(
    r"\b(?:(?:AMD)?GPU_TARGETS|\w*HIP_ARCHITECTURES|GPU_ARCHS)\b"
)


def port_cmake_lists(
    tree: Tree, file: SourceFile, checks: Sequence[HostCheck], relatives: Relatives
) -> Iterator[PortResult]:
    """Port each command of `file` that contains a target literal of `checks`."""
    literals = [
        literal
        for check in checks
        for comparison in check.comparisons
        for literal in comparison.literals
    ]
    literals.sort(key=lambda literal: literal.start)
    start_offsets = [literal.start for literal in literals]
    for statement in iter_statements(file.data, "cmake", start_offsets):
        statement_literals = literals[
            bisect_left(start_offsets, statement.start) : bisect_left(start_offsets, statement.end)
        ]
        for target, relative in relatives.items():
            yield from _port_command(
                tree, file, statement.tokens, statement_literals, target, relative
            )


def _port_command(
    tree: Tree,
    file: SourceFile,
    tokens: list[Token],
    literals: list[TargetLiteral],
    target: str,
    relative: str,
) -> Iterator[PortResult]:
    """Port the command `tokens`, whose target literals are `literals`."""
    command = " ".join(token.text for token in tokens)
    literals = [
        literal
        for literal in literals
        if not GENERATOR_COMPARISON_PATTERN.search(file.data, literal.start, literal.end)
    ]
    if _SEARCH_COMMAND_PATTERN.match(command):
        yield from _port_search(file, command, tokens, literals, target, relative)
        return
    relative_literals = [
        literal for literal in literals if literal.text.partition(":")[0] == relative
    ]
    target_literals = [literal for literal in literals if literal.text.partition(":")[0] == target]
    is_list, variable = _is_list(file, command, tokens, literals), _get_assigned_variable(tokens)
    if target_literals and not relative_literals and is_list:
        if "REMOVE_ITEM" in command or not _BUILD_TARGETS_PATTERN.search(command):
            yield make_list_conflict_blocker(file, target_literals[0].start, target, relative)
    elif not any(target in literal.text for literal in literals):
        for literal in literals:
            is_relative = literal in relative_literals
            if is_relative and is_list and (location := _find_positional_use(tree, file, variable)):
                reason = (
                    f"{variable} is read by position at {location}; "
                    f"add {target} to it and to each parallel list"
                )
                yield PortBlocker(file, literal.start, reason)
            elif is_relative and _has_unsupported_use(tree, tokens, literals, is_list):
                yield make_unsupported_blocker(file, literal.start, relative)
            elif is_relative and is_prebuilt_list(
                file, variable, tokens[-1].end, relative, tree.other_paths
            ):
                yield UnportedLiteral(file, literal.start)
            elif (is_relative and is_list) or literal.text.startswith(OFFLOAD_ARCH_FLAG + relative):
                yield from _add_entry(file, command, tokens, literal, target, relative)
            elif relative in literal.text:
                yield UnportedLiteral(file, literal.start)


def _is_list(
    file: SourceFile, command: str, tokens: list[Token], literals: list[TargetLiteral]
) -> bool:
    """Return whether `literals` form a list. One literal does only where a list is expected."""
    if _LIST_COMMAND_PATTERN.match(command):
        return True
    exact_literals = [
        literal for literal in literals if find_matching_targets("exact", literal.text)
    ]
    if not exact_literals:
        return False
    previous_token = [token.text for token in tokens if token.end <= exact_literals[0].start][-1]
    if tokens[0].text.lower() == "set":
        use_pattern = rb"(?:IN_LIST|LISTS|FIND)\s+%b[\s)]" % re.escape(
            tokens[2].text.encode("latin-1")
        )
        return len(exact_literals) > 1 or bool(
            _LIST_VARIABLE_PATTERN.search(tokens[2].text) or re.search(use_pattern, file.data)
        )
    is_keyword = previous_token.isupper() and previous_token.endswith("S")
    return is_keyword or len({literal.text for literal in exact_literals}) > 1


def _get_assigned_variable(tokens: list[Token]) -> str:
    """Return the variable that the `set` or `list` command `tokens` assigns, or ""."""
    index = {"set": 2, "list": 3}.get(tokens[0].text.lower(), len(tokens))
    return tokens[index].text if index < len(tokens) else ""


def _find_positional_use(tree: Tree, file: SourceFile, variable: str) -> str:
    """Return where `tree` uses positions in the list `variable` of `file`, or ""."""
    if not variable:
        return ""
    name = variable.encode("latin-1")
    pattern = (
        rb"(?m)^[^#\n]*(?:ZIP_LISTS[^)]*\s%(name)b[\s)]|(?:GET|REMOVE_AT)\s+%(name)b\s+(?!0\s|-1\s)"
        rb"|FIND\s+%(name)b\s[^)]*\s(\w+)\s*\)[^\0]*?\(\s*GET\s+\w+\s+\"?\$\{\1\})"
    ) % {b"name": re.escape(name)}
    for other in (file, *_find_cmake_files(tree, name)):
        if match := re.search(pattern, other.data):
            return f"{other.path}:{other.get_line_number(match.start())}"
    return ""


def _find_cmake_files(tree: Tree, text: bytes) -> list[SourceFile]:
    files = (file for file in tree.files.values() if file.language == "cmake")
    return [file for file in files if text in file.data and is_production_path(file.path)]


def _has_unsupported_use(
    tree: Tree, tokens: list[Token], literals: list[TargetLiteral], is_list: bool
) -> bool:
    """Return whether the variable that `tokens` sets is used in a way that the port would break.

    That is a list (`is_list`) of names and values, or a constant that is compared or listed.
    """
    if tokens[0].text.lower() != "set":
        return False
    if is_list:
        inner_tokens = (
            token for token in tokens if literals[0].start < token.start < literals[-1].start
        )
        return not all(_TARGET_ENTRY_PATTERN.match(token.text) for token in inner_tokens)
    name = tokens[2].text.encode("latin-1")
    use_pattern = rb'(?:STREQUAL|MATCHES)\s+"?(?:\$\{)?%(name)b\b|REMOVE_ITEM[^)]*\$\{%(name)b\}'
    # A setting such as the default architecture is the subject of comparisons, not a constant.
    if not _SETTING_VARIABLE_PATTERN.search(tokens[2].text):
        use_pattern += (
            rb'|\b%(name)b\}?"?\s+(?:STREQUAL|IN_LIST)\s+(?!"?gfx|"")'
            rb"|(?:APPEND\s|FIND\s|set\s*\(\s*\w+S\s)[^)]*\$\{%(name)b\}"
        )
    pattern = re.compile(use_pattern % {b"name": re.escape(name)})
    return any(pattern.search(file.data) for file in _find_cmake_files(tree, name))


def _add_entry(
    file: SourceFile,
    command: str,
    tokens: list[Token],
    literal: TargetLiteral,
    target: str,
    relative: str,
) -> Iterator[Edit]:
    """Insert an entry for `target` after `literal`, with the same quoting and separator."""
    token = next(token for token in tokens if token.start <= literal.start < token.end)
    entry = replace_target_name(literal.text.encode(), relative, target)
    if token.text.strip('"') != literal.text:
        separator = detect_list_separator(file.data[token.start : token.end])
        yield Edit(file, literal.end, literal.end, separator + entry, gained=(target,))
    elif "PROPERTIES" in command:  # each property takes one argument
        yield Edit(file, literal.end, literal.end, b";" + entry, gained=(target,))
        if token.text == literal.text:
            yield Edit(file, token.start, token.start, b'"')
            yield Edit(file, token.end, token.end + 1, b'"' + file.data[token.end : token.end + 1])
    else:
        copy = replace_target_name(file.data[token.start : token.end], relative, target)
        yield Edit(file, token.end, token.end, b" " + copy, gained=(target,))


def _port_search(
    file: SourceFile,
    command: str,
    tokens: list[Token],
    literals: list[TargetLiteral],
    target: str,
    relative: str,
) -> Iterator[PortResult]:
    """Port a `command` that searches, filters or compares with one of `literals`."""
    for literal in literals:
        matched_targets = find_matching_targets("regex", literal.text) or frozenset()
        matches_relative = relative in matched_targets or relative in literal.text
        if matches_relative == (target in matched_targets or target in literal.text):
            continue
        is_search_term = (
            len(tokens) == 7 and tokens[2].text == "FIND" and literal.start > tokens[3].end
        )
        if is_search_term and (relative in literal.text or target in literal.text):
            yield from _port_find(file, tokens, target, relative)
        elif not matches_relative:
            yield make_conflict_blocker(file, literal.start, target, relative)
        elif _REGEX_COMMAND_PATTERN.match(command) and b"CMAKE_MATCH_" not in file.data:
            yield Edit(
                file,
                literal.end,
                literal.end,
                build_regex_alternative(literal.text, target),
                gained=(target,),
            )
        else:
            yield make_unsupported_blocker(file, literal.start, relative)


def _port_find(
    file: SourceFile, tokens: list[Token], target: str, relative: str
) -> Iterator[PortResult]:
    """Make `list(FIND)` or `string(FIND)` search for `target` when it does not find `relative`."""
    data, start, end = file.data, tokens[0].start, tokens[-1].end
    prefix, search_term = data[start : tokens[4].start], data[tokens[4].start : tokens[4].end]
    suffix, result_variable = data[tokens[4].end : end], tokens[5].text.encode("latin-1")
    guard = b"if(%b EQUAL -1)" % result_variable
    search_pattern = re.escape(prefix) + rb"\S+" + re.escape(suffix)
    block_pattern = rb"%b(?:\s*(?:%b\s*%b|endif\(\)))*" % (
        search_pattern,
        re.escape(guard),
        search_pattern,
    )
    search_block = next(
        (match[0] for match in re.finditer(block_pattern, data) if start < match.end()), search_term
    )
    if target.encode() in search_block:
        if relative.encode() not in search_block:
            yield make_conflict_blocker(file, start, target, relative)
    elif re.search(
        rb"(?:REMOVE_AT|GET|SUBSTRING)\s[^)]*\$\{%b\}" % re.escape(result_variable), data
    ):
        yield make_unsupported_blocker(file, start, relative)
    else:
        indent = file.newline + re.sub(
            rb"\S", b" ", data[file.get_line_start(file.get_line_number(start)) : start]
        )
        retry = b"  " + prefix + replace_target_name(search_term, relative, target) + suffix
        yield Edit(file, end, end, indent.join([b"", guard, retry, b"endif()"]), gained=(target,))
