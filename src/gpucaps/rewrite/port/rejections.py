"""Finds the code with which a tree rejects a target."""

import re
from collections.abc import Collection, Iterator

from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.if_bodies import is_else_if
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.stubs import find_build_error
from gpucaps.analysis.tree_analysis import TreeAnalysis, is_production_path
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.port.model import PortBlocker
from gpucaps.source.bracket_index import find_enclosing_function, get_bracket_index
from gpucaps.source.model import SourceFile

_SUPPORT_LIST_NAME = compile_lazily(
    r"(?i)_*(?:k|(?:hip|rocm|amd|amdgpu|gpu|all)_){0,2}(?:supported|allowed|valid)_?(?:[a-z]+_)?"
    r"(?:arch(?:itecture)?|gpu|target|gfx|flag)s?(?:_?list)?"
)
_FAILING_STATEMENT = compile_lazily(
    rb"(?:(?i:message)\s*\(\s*(?:FATAL|SEND)_ERROR|throw\b|raise\b"
    rb"|(?:\w+(?:::|\.))?(?:exit|abort)\()"
)
_BODY_START = compile_lazily(rb"[\s):{]*")
_ELSE_START = compile_lazily(rb"(?:(?!\b(?:el|else|end)?if\b)[^\0]){0,400}?\belse\b[\s():{]*")
_MESSAGE_STATEMENT = compile_lazily(
    rb"(?i)(?:std::)?(?:f?print\w*|f?puts|perror|cerr|cout|log\w*|warn\w*|sys\.stderr)\b"
)
_BUILD_SCRIPT_PATH = compile_lazily(r"(?:^|/)setup\w*\.py\Z")
_REJECTING_LIST_NAME = compile_lazily(
    r"(?i)(?:amd)?gpu_targets|_*unsupported_(?:gpu_)?(?:arch|gpu|target)\w*"
)
_OPTION_LIST = compile_lazily(rb"(?m)^[ \t]*(?:set\(|list\(APPEND)\s*(\w+)\s[^)]*GFX\d")
_ASSERTION = compile_lazily(rb"\bassert[\s(]*\Z")
_MEMBERSHIP_TEST = rb"(?:\bNOT\s[^\n]*\bIN_LIST|\bnot in)\s+%b\b"


def iter_rejections(
    analysis: TreeAnalysis, target: str, *, has_branches: bool
) -> Iterator[PortBlocker]:
    """Yield each location at which the tree in `analysis` refuses to build or run on `target`.

    If the tree `has_branches` for `target`, a stub or an exception may disable only one feature,
    so only build errors and lists of supported targets count.
    """
    bit = get_passes().bit_by_name[target]
    for chain in analysis.divergent_chains:
        file = chain.source.file
        if not is_production_path(file.path):
            continue
        for branch in chain.branches:
            offset = find_build_error(branch)
            if (
                offset is not None
                and analysis.preprocessor.get_reachability(chain.source, offset).definite & bit
            ):
                yield PortBlocker(file, offset, f"compilation stops for {target}")
        stubs = () if has_branches else analysis.stubs_by_chain[chain]
        if any(stub.selected_mask & bit for stub in stubs):
            yield PortBlocker(file, chain.start, f"{target} selects a stub")
    yield from _iter_host_rejections(analysis, target, has_branches=has_branches)
    for file in analysis.tree.files.values():
        if file.language == "cmake" and is_production_path(file.path):
            yield from _iter_option_list_rejections(file, target)


def iter_shared_rejections(
    analysis: TreeAnalysis, target: str, relative: str
) -> Iterator[PortBlocker]:
    """Yield the rejections of `target` that a port keeps, because they reject `relative` too."""
    relative_locations = {
        (blocker.file, blocker.start)
        for blocker in iter_rejections(analysis, relative, has_branches=True)
    }
    for blocker in (
        iter_rejections(analysis, target, has_branches=True) if relative_locations else ()
    ):
        if (blocker.file, blocker.start) in relative_locations:
            yield blocker._replace(
                reason=f"{blocker.reason}; its relative {relative} is rejected too"
            )


def covers_port(file: SourceFile, edited_files: Collection[SourceFile]) -> bool:
    """Return whether a rejection in `file` disables `edited_files`, not only another component.

    It does if `file` is a build script, is at or above all of them, or is included by one. A
    translation unit disables only itself, since a build can omit it for the relative too.
    """
    if file.language == "cmake" or _BUILD_SCRIPT_PATH.search(file.path):
        return True
    directory, separator, name = file.path.rpartition("/")
    include = re.compile(rb'#\s*include\s*["<](?:[^">]*/)?%b[">]' % re.escape(name.encode()))
    is_above = not file.is_translation_unit and all(
        edited.path.startswith(directory + separator) for edited in edited_files
    )
    return bool(edited_files) and (
        is_above or any(edited is file or include.search(edited.data) for edited in edited_files)
    )


def _iter_option_list_rejections(file: SourceFile, target: str) -> Iterator[PortBlocker]:
    """Yield a list of supported build options, such as AMD_GFX906, if `file` lacks `target`."""
    if b"GFX" not in file.data or target.encode() in file.data.lower():
        return
    for match in _OPTION_LIST.finditer(file.data):
        if _SUPPORT_LIST_NAME.fullmatch(name := match[1].decode()):
            yield PortBlocker(file, match.start(), f"{name} does not list {target}")
            return


def _iter_host_rejections(
    analysis: TreeAnalysis, target: str, *, has_branches: bool
) -> Iterator[PortBlocker]:
    for check in analysis.production_checks:
        file = analysis.tree.files[check.path]
        if check.kind == "allow-list" and _is_support_list(file, check):
            if not _is_listed(analysis, check, target):
                yield PortBlocker(file, check.start, f"{check.name} does not list {target}")
        elif check.kind == "deny-list" and _REJECTING_LIST_NAME.fullmatch(check.name):
            if _is_listed(analysis, check, target):
                yield PortBlocker(file, check.start, f"{check.name} excludes {target}")
        elif (
            check.kind == "condition"
            and (not has_branches or _is_build_step(file, check))
            and _is_fatal(analysis, check, target)
        ):
            yield PortBlocker(file, check.start, f"the condition is a fatal error for {target}")


def _is_support_list(file: SourceFile, check: HostCheck) -> bool:
    """Return whether the list `check` is named for support, or a miss in it is a fatal error."""
    # A list in a function describes what that function supports.
    if not check.name or (file.language != "cmake" and find_enclosing_function(file, check.start)):
        return False
    if _SUPPORT_LIST_NAME.fullmatch(check.name):
        return True
    tests = re.finditer(_MEMBERSHIP_TEST % re.escape(check.name.encode()), file.data)
    return any(_is_failing_body(file, _BODY_START.match(file.data, test.end())) for test in tests)


def _is_listed(analysis: TreeAnalysis, check: HostCheck, target: str) -> bool:
    """Return whether `target` is in the list `check`, or in another part of the same variable."""
    return any(
        target in comparison.matched_targets
        for other in analysis.production_checks
        if (other.path, other.name) == (check.path, check.name)
        for comparison in other.comparisons
    )


def _is_fatal(analysis: TreeAnalysis, check: HostCheck, target: str) -> bool:
    """Return whether the branch of `check` that `target` takes is a fatal error."""
    data, result = analysis.tree.files[check.path].data, check.evaluate_target(target)
    if not any(comparison.literals for comparison in check.comparisons):
        return False
    if is_else_if(data, check) and any(
        other.path == check.path and other.start < check.start and other.evaluate_target(target)
        for other in analysis.production_checks
        if other.kind == "condition"
    ):
        return False  # an earlier branch may accept `target`
    if _ASSERTION.search(data, max(0, check.start - 20), check.start):
        return result is False
    pattern = _BODY_START if result is True else _ELSE_START if result is False else None
    body_start = pattern.match(data, check.end) if pattern else None
    return _is_failing_body(analysis.tree.files[check.path], body_start)


def _is_build_step(file: SourceFile, check: HostCheck) -> bool:
    """Return whether `check` runs during the build: in CMake, or at the top level of setup.py."""
    return file.language == "cmake" or bool(
        _BUILD_SCRIPT_PATH.search(file.path) and not find_enclosing_function(file, check.start)
    )


def _is_failing_body(file: SourceFile, body_start: re.Match[bytes] | None) -> bool:
    """Return whether the block after `body_start` is a fatal error, after any messages."""
    if not body_start:
        return False
    offset = body_start.end()
    indentation = _get_indentation(file, offset)
    is_block = body_start[0].rstrip().endswith(b"{") if file.source else bool(indentation)
    while is_block and file.language != "cmake" and _MESSAGE_STATEMENT.match(file.data, offset):
        brackets = get_bracket_index(file)
        end = brackets.find_statement_span(offset).end
        offset = len(brackets.text) - len(brackets.text[end:].lstrip(b"; \t\r\n"))
        if not file.source and _get_indentation(file, offset) != indentation:
            return False
    return bool(_FAILING_STATEMENT.match(file.data, offset))


def _get_indentation(file: SourceFile, offset: int) -> bytes:
    """Return the whitespace before `offset` on its line; empty if code precedes `offset`."""
    prefix = file.data[file.data.rfind(b"\n", 0, offset) + 1 : offset]
    return prefix if prefix.isspace() else b""
