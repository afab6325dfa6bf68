"""Replaces `__AMDGCN_WAVEFRONT_SIZE`, which clang 22 does not define."""

import re
from collections.abc import Iterator

from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Edit
from gpucaps.source.bracket_index import find_enclosing_function
from gpucaps.source.model import Source, find_directive_at
from gpucaps.source.tree import Tree
from gpucaps.targets.feature_macros import Macro, build_wave_size_macro

_REMOVED_MACRO = b"__AMDGCN_WAVEFRONT_SIZE"
_REMOVED_MACRO_PATTERN = compile_lazily(rb"\b%b(?:__)?\b" % _REMOVED_MACRO)


def replace_wave_size(tree: Tree, targets: tuple[str, ...]) -> Iterator[Edit]:
    """Yield an edit for each use of the macro, unless `tree` defines the macro itself."""
    sources = [
        source for file in tree.find_files_containing(_REMOVED_MACRO) for source in file.sources
    ]
    if any(_has_own_definition(source) for source in sources):
        return
    wave_macro = build_wave_size_macro()
    for source in sources:
        for use in _REMOVED_MACRO_PATTERN.finditer(source.code):
            if not source.file.is_in_generated_block(use.start()):
                macros = (
                    (wave_macro, _build_in_kernel_macro(wave_macro))
                    if _is_in_kernel(source, use.start())
                    else (wave_macro,)
                )
                yield Edit(source.file, *use.span(), macros[-1].name.encode(), macros, targets)


def _has_own_definition(source: Source) -> bool:
    """Return whether `source` defines or undefines the macro, other than as a guarded default."""
    return any(
        directive.keyword == "undef"
        or not any(
            name in branch.chain.names for branch in source.iter_enclosing_branches(directive.start)
        )
        for name, directives in source.definitions.items()
        if _REMOVED_MACRO_PATTERN.fullmatch(name.encode())
        for directive in directives
    )


def _is_in_kernel(source: Source, offset: int) -> bool:
    """Return whether `offset` of `source` is in a device-only function, outside a directive."""
    if source.literal_groups or find_directive_at(source, offset):
        return False
    function = find_enclosing_function(source.file, offset)
    signature = source.code[function.start : function.body_start] if function else b""
    return bool(re.search(rb"__(?:global|device)__", signature)) and b"__host__" not in signature


def _build_in_kernel_macro(wave_macro: Macro) -> Macro:
    """Build the variant of `wave_macro` that is also defined in HIP's host pass.

    The host pass has no wave size, but must parse device code.
    """
    name = f"{wave_macro.name}_IN_KERNEL"
    host_pass_directive = "#if defined(__HIP__) && !defined(__HIP_DEVICE_COMPILE__)"
    lines = (
        host_pass_directive,
        f"#define {name} 64",
        "#else",
        f"#define {name} {wave_macro.name}",
        "#endif",
    )
    return Macro(name, lines)
