"""Finds how a tree uses a macro whose value depends on the target."""

import re
from itertools import chain

from gpucaps.analysis.constants import Constant
from gpucaps.analysis.tree_analysis import TreeAnalysis, is_production_path
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.search import contains, iter_identifier_offsets

_PASTED_TOKEN = compile_lazily(rb"(\w+)[ \t]*##|##[ \t]*(\w+)(?![ \t]*##)")
_SENTINEL_TEST = rb"\s*(?:[=!]=\s*\(?(?:-\s*1|0[xX][fF]{8}[uU]?)|(?:[<>]=?)\s*0)\b"


def find_using_mask(analysis: TreeAnalysis, macro: Constant, target_mask: int) -> tuple[int, bool]:
    """Return the targets in `target_mask` that compile a use of `macro`, and whether it has one.

    If the tree has no direct use, all of `target_mask` counts, since its users may be external.
    """
    if not macro.is_macro or not target_mask:
        return target_mask, True
    identifier, using_mask, is_used = macro.name.encode(), 0, False
    # A use is most likely in a file that is already lexed, which saves a search of the tree.
    lexed_files = (source.file for source in analysis.preprocessor.index.sources)
    for file in chain(
        (file for file in lexed_files if contains(file.buffer, identifier)),
        analysis.tree.c_subtree.iter_files_containing(identifier),
    ):
        for source in file.sources:
            definition_ends = {
                directive.name_end for directive in source.definitions.get(macro.name, ())
            }
            for use_offset in iter_identifier_offsets(identifier, source.code, 0, len(source.code)):
                if use_offset + len(identifier) not in definition_ends:
                    is_used = True
                    using_mask |= (
                        analysis.get_branch_mask(source.find_branch_at(use_offset)) & target_mask
                    )
        if using_mask == target_mask:
            break
    return (using_mask, True) if is_used else (target_mask, _has_indirect_use(analysis, macro.name))


def has_sentinel_test(analysis: TreeAnalysis, name: str) -> bool:
    """Return whether the tree compares `name` with a sentinel, as in `LIMIT > 0 ? LIMIT : n`."""
    pattern = re.compile(re.escape(name.encode()) + _SENTINEL_TEST)
    return any(
        pattern.search(source.code)
        for file in analysis.tree.c_subtree.find_files_containing(name.encode())
        for source in file.sources
    )


def is_defined_by_build(analysis: TreeAnalysis, name: str) -> bool:
    """Return whether a build file passes a value for the macro `name` to the compiler."""
    identifier = name.encode()
    pattern = re.compile(rb"(?:-D\s*|(?i:compile_definitions)\s*\([^()]*\b)%b=" % identifier)
    files = analysis.tree.build_subtree.find_files_containing(identifier)
    return any(pattern.search(file.data) for file in files)


def _has_indirect_use(analysis: TreeAnalysis, name: str) -> bool:
    """Return whether a code generator mentions the macro `name`, or `##` can build that name."""
    identifier = name.encode()
    for file in analysis.tree.find_files_containing(identifier):
        defines_macro = any(name in source.definitions for source in file.sources)
        if file.language == "python" and not defines_macro and is_production_path(file.path):
            return True
        for source in file.sources if b"##" in file.data else ():
            for prefix, suffix in _PASTED_TOKEN.findall(source.code):
                if len(prefix or suffix) > 2 and (
                    identifier.startswith(prefix) if prefix else identifier.endswith(suffix)
                ):
                    return True
    return False
