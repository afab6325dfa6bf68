"""Ports preprocessor conditions, in source files and in source embedded in strings."""

import re
import string
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from gpucaps.analysis.evaluator import compute_residual
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.preprocessor import Preprocessor
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Edit
from gpucaps.rewrite.port.chip_data import iter_hardware_constants, make_hardware_blocker
from gpucaps.rewrite.port.model import (
    PortBlocker,
    PortResult,
    Relatives,
    make_conflict_blocker,
    make_unsupported_blocker,
    replace_target_name,
)
from gpucaps.source import lexer
from gpucaps.source.directives import is_disabled
from gpucaps.source.expression_parser import Node
from gpucaps.source.model import Branch, Chain, Source, SourceFile, find_directive_at
from gpucaps.source.snippets import join_operands, strip_gpu_labels
from gpucaps.targets import get_all_targets
from gpucaps.targets.feature_macros import Macro, format_any_defined

FAMILY_MACRO_PREFIX = "GPUCAPS_FAMILY_"
_MAX_MACRO_LENGTH = 400
# One pattern for each letter case, because `re` is fast only with a literal prefix.
_TARGET_NAME_PATTERNS = [
    compile_lazily(identifier + rb"\d[\dA-Fa-f_]*(?i:generic_*)?\b")
    for identifier in (b"gfx", b"GFX")
]
_IDENTIFIER_BYTES = f"{string.ascii_letters}{string.digits}_".encode()
_FAMILY_DEFINITION_PATTERN = compile_lazily(
    rb"#ifndef (%b\w+)(.*?)#define" % FAMILY_MACRO_PREFIX.encode(), re.DOTALL
)


class MacroUse(NamedTuple):
    """A use of a macro that denotes targets: a compiler, family or build-defined macro."""

    source: Source
    start: int
    macro: str
    targets: tuple[str, ...]  # the first is the target in the macro's name
    chain: Chain | None  # None outside a condition

    @property
    def file(self) -> SourceFile:
        return self.source.file

    @property
    def end(self) -> int:
        return self.start + len(self.macro)


def find_macro_uses(preprocessor: Preprocessor) -> Iterator[MacroUse]:
    """Yield each use of a target macro in the tree of `preprocessor`, outside generated blocks."""
    target_by_identifier = {name.replace("-", "_"): name for name in get_all_targets()}
    for file in preprocessor.tree.find_files_containing(b"gfx", b"GFX"):
        matches = [
            match for pattern in _TARGET_NAME_PATTERNS for match in pattern.finditer(file.data)
        ]
        for source in file.sources if matches else ():
            chains = {
                branch.directive: chain for chain in source.chains for branch in chain.branches
            }
            families = _parse_family_macros(file, target_by_identifier)
            for match in matches:
                if not source.code.startswith(match[0], match.start()):
                    continue  # in a comment or a string
                target = target_by_identifier.get(match[0].decode().rstrip("_").lower())
                if (
                    not target
                    or file.is_in_generated_block(match.start())
                    or is_disabled(source.code, match.start())
                ):
                    continue
                before = source.code[max(0, match.start() - _MAX_MACRO_LENGTH) : match.start()]
                start = match.start() - len(before) + len(before.rstrip(_IDENTIFIER_BYTES))
                macro = source.code[start : match.end()].decode()
                directive = find_directive_at(source, start)
                chain = chains.get(directive) if directive else None
                if (
                    directive
                    and directive.keyword in ("define", "undef")
                    and directive.name == macro
                ):
                    continue
                is_known_macro = macro in families or macro in get_passes().mask_by_macro
                if is_known_macro or (chain and not preprocessor.index.get_defining_sources(macro)):
                    yield MacroUse(source, start, macro, families.get(macro, (target,)), chain)


def _parse_family_macros(
    file: SourceFile, target_by_identifier: Mapping[str, str]
) -> dict[str, tuple[str, ...]]:
    """Return the member targets of each family macro that an earlier port defined in `file`."""
    families: dict[str, tuple[str, ...]] = {}
    for start, end in file.generated_blocks:
        for name, condition in _FAMILY_DEFINITION_PATTERN.findall(file.data, start, end):
            identifiers = re.findall(r"\(__(\w+)__\)", condition.decode("latin-1"))
            if members := tuple(
                target_by_identifier[identifier]
                for identifier in identifiers
                if identifier in target_by_identifier
            ):
                families[name.decode()] = members
    return families


def port_macro_uses(
    preprocessor: Preprocessor, uses: Collection[MacroUse], relatives: Relatives
) -> Iterator[PortResult]:
    """Port `uses` for `relatives`, one chain at a time, or one line outside conditions."""
    groups: dict[Chain | tuple[Source, int], list[MacroUse]] = {}
    for use in uses:
        line_offset = use.source.code.rfind(b"\n", 0, use.start)
        groups.setdefault(use.chain or (use.source, line_offset), []).append(use)
    added_targets: dict[MacroUse, list[str]] = {}
    for group in groups.values():
        for target, relative in relatives.items():
            target_uses = [use for use in group if target in use.targets]
            relative_uses = [
                use for use in group if relative in use.targets and use not in target_uses
            ]
            if not (target_uses or relative_uses) or _is_equivalent(
                preprocessor, group, target, relative
            ):
                continue
            if conflicts := [use for use in target_uses if relative not in use.targets]:
                yield make_conflict_blocker(conflicts[0].file, conflicts[0].start, target, relative)
            elif relative_uses and (quantity := _find_hardware_quantity(relative_uses[0])):
                use = relative_uses[0]
                yield make_hardware_blocker(use.file, use.start, quantity, target, relative)
            else:
                for use in relative_uses:
                    added_targets.setdefault(use, []).append(target)
    yield from _build_edits(preprocessor, added_targets)


def _find_hardware_quantity(use: MacroUse) -> str:
    return next(iter_hardware_constants(use.chain), "") if use.chain else ""


def _is_equivalent(
    preprocessor: Preprocessor, group: list[MacroUse], target: str, relative: str
) -> bool:
    """Return whether the macro uses in `group` already treat `target` like `relative`."""

    def assign_macros(name: str) -> dict[str, bool]:
        return {use.macro: name in use.targets for use in group}

    if (chain := group[0].chain) is None:
        line_targets = {use.targets[0] for use in group}
        return (
            assign_macros(target) == assign_macros(relative) or {target, relative} <= line_targets
        )
    # Aliases are resolved only to show that a check for `target` is redundant. Resolving them
    # in other chains could hide a check for `relative` that needs porting.
    has_target_use = any(assign_macros(target).values())
    aliases = _resolve_aliases(preprocessor, chain, relative) if has_target_use else {}
    assignments = assign_macros(relative), assign_macros(target)
    return len({_reduce_chain(chain, assignment, aliases) for assignment in assignments}) == 1


def _resolve_aliases(preprocessor: Preprocessor, chain: Chain, relative: str) -> dict[Node, bool]:
    """Return the value for `relative` of each target macro in `chain` that has a definite one.

    A ported target gets the same values.
    """
    relative_bit, values = get_passes().bit_by_name[relative], {}
    for branch in chain.branches:
        for node in branch.condition.walk() if branch.condition else ():
            if node.op in ("defined", "name") and preprocessor.index.is_target_macro(node.name):
                truth = preprocessor.evaluate_condition(node, chain.source, branch.directive.start)
                if truth.definite & relative_bit or not truth.possible & relative_bit:
                    values[node] = bool(truth.definite & relative_bit)
    return values


def _reduce_chain(
    chain: Chain, macros: Mapping[str, bool], aliases: Mapping[Node, bool]
) -> Hashable:
    """Return the reachable branches of `chain`, each as its residual condition and its tokens.

    `macros` and `aliases` give the known leaves, by name and by node.
    """

    def resolve_leaf(node: Node) -> bool | None:
        return macros.get(node.name, aliases.get(node))

    reachable_branches = []
    for branch in chain.branches:
        residual = compute_residual(branch.condition, resolve_leaf) if branch.condition else True
        if residual is not False:
            reachable_branches.append((residual, tokenize_branch(branch)))
        if residual is True:
            break
    return tuple(reachable_branches)


def tokenize_branch(branch: Branch) -> tuple[bytes, ...]:
    """Return the tokens of the body of `branch`, with GPU name strings blanked.

    Two branches give equal results if they differ only in those strings, comments and spacing.
    """
    text = branch.chain.source.text[branch.directive.end : branch.end]
    return strip_gpu_labels(lexer.blank_c_comments(text, strings=False))


def _build_edits(
    preprocessor: Preprocessor,
    added_targets: Mapping[MacroUse, list[str]],
) -> Iterator[Edit | PortBlocker]:
    """Yield the edit, or the blocker, for each use in `added_targets`."""
    for use, gained in added_targets.items():
        if use.macro.startswith(FAMILY_MACRO_PREFIX) or _is_predefined(preprocessor, use):
            macro = _build_family_macro(use.targets[0], {*use.targets[1:], *gained})
            yield Edit(use.file, use.start, use.end, macro.name.encode(), (macro,), tuple(gained))
        else:
            yield _build_disjunction_edit(use, tuple(gained)) or make_unsupported_blocker(
                use.file, use.start, use.targets[0]
            )


def _is_predefined(preprocessor: Preprocessor, use: MacroUse) -> bool:
    """Return whether only the compiler defines `use.macro`, so that a family macro can test it."""
    return use.macro in get_passes().mask_by_macro and not preprocessor.index.get_defining_sources(
        use.macro
    )


def _build_family_macro(relative: str, targets: Collection[str]) -> Macro:
    """Build the family macro for `relative` and `targets`.

    Like a compiler's target macro, it is 1 or undefined, so it can replace one anywhere. Its name
    lists the members, so the headers of trees with different ports can be included together.
    """
    members = relative, *sorted(targets)
    name = FAMILY_MACRO_PREFIX + "_".join(members).upper().replace("-", "_")
    condition = format_any_defined(get_all_targets()[member].macros[0] for member in members)
    return Macro(name, (f"#if {condition}", f"#define {name} 1", "#endif"))


def _build_disjunction_edit(use: MacroUse, gained: tuple[str, ...]) -> Edit | None:
    """Return an edit that also tests the counterpart of `use.macro` for each target in `gained`.

    This is for a macro such as ARCH_GFX1030, which a header may define after the generated block.
    Returns None if `use` is not a Boolean operand of a condition.
    """
    if use.chain is None:
        return None
    branch = next(
        candidate for candidate in use.chain.branches if use.start < candidate.directive.end
    )
    code, directive = use.source.code, branch.directive
    identifiers = [name.replace("-", "_") for name in (use.targets[0], *gained)]

    def copy_for_targets(term: bytes) -> list[bytes]:
        return [replace_target_name(term, identifiers[0], identifier) for identifier in identifiers]

    if keyword := re.fullmatch(r"((?:el)?if)(n?)def", directive.keyword):
        condition = b" || ".join(copy_for_targets(b"defined(%b)" % use.macro.encode()))
        text = b"%b %b" % (keyword[1].encode(), b"!(%b)" % condition if keyword[2] else condition)
        start = directive.keyword_end - len(directive.keyword)
        return Edit(use.file, start, use.end, text, gained=gained)
    for node in _iter_boolean_leaves(branch.condition) if branch.condition else ():
        if node.start <= use.start < node.end:
            context = code[directive.start : node.start], code[node.end : directive.end]
            text = join_operands(copy_for_targets(code[node.start : node.end]), b"||", *context)
            return Edit(use.file, node.start, node.end, text, gained=gained)
    return None


def _iter_boolean_leaves(node: Node) -> Iterator[Node]:
    """Yield the leaves of `node` that are used as Booleans, not as operands of a comparison."""
    if node.op in ("defined", "name"):
        yield node
    elif node.op in ("||", "&&", "!", "()"):
        for term in node.args:
            yield from _iter_boolean_leaves(term)
