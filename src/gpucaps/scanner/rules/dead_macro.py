"""Rule 5: a condition tests an architecture macro that is never or always defined."""

import re
from collections.abc import Iterator

from gpucaps.analysis.messages import TARGETS, RelatedLocation
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.target_masks import get_cached_mask, get_generic_mask, union_masks
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.scanner.raw_finding import RawFinding
from gpucaps.source.expression_parser import Node
from gpucaps.source.model import Branch, Chain
from gpucaps.source.search import iter_line_matches
from gpucaps.targets import get_all_targets, load_curated_data

NAME = "dead-macro"
SUMMARY = "An architecture macro is misspelt, never defined or always defined."
SUGGESTION = "correct the name, or remove the test"

_COMPILER_LIKE = compile_lazily(r"(?=_|\w+_$)_*gfx_?([0-9ol]\w*?)_*", re.I)
_WELL_FORMED = compile_lazily(r"__gfx(\d\d)(?:[0-9a-f]{2}|(?:_\d)?_generic)__|__GFX(\d\d)__")
_TARGET = compile_lazily(r"gfx\d{1,2}[0-9a-f]{2}(?![0-9a-z])", re.I)
_TRANSPOSITIONS = {"gxf": "gfx", "fgx": "gfx", "rnda": "rdna", "cnda": "cdna", "rdan": "rdna"}
_ARCHITECTURE_STEMS = ("gfx", "dna", "gcn", "navi", "vega", *_TRANSPOSITIONS)
_FOREIGN_INCLUDE = compile_lazily(rb'include[ \t]*(?:"(?!hip/)|<(?!hip/|sys/)\w+/)')
_HOMOGLYPHS = str.maketrans("oil_", "011-")
_OPEN_GENERATION_COUNT = 3  # the newest generations can gain processors that the database lacks


class _DeadMacro(NamedTuple):
    intended_mask: int  # the targets that the author intended, or 0 if unknown
    template: str


def iter_findings(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    for name, (intended_mask, template) in _iter_dead_macros(analysis):
        sources = (
            source
            for file in analysis.preprocessor.index.referencing_files[name]
            for source in file.sources
        )
        for chain in (chain for source in sources for chain in source.chains):
            for branch, node in _iter_macro_tests(chain):
                if node.name == name and not chain.source.file.is_in_generated_block(node.start):
                    finding = RawFinding(
                        "warning", chain.source.file, node.start, intended_mask, template, (), chain
                    )
                    # A misspelling is harmless if the condition also has the correct spelling.
                    is_target_missed = (
                        intended_mask.bit_count() == 1
                        and intended_mask
                        & ~analysis.preprocessor.evaluate_branch(branch).condition.definite
                    )
                    yield finding._replace(
                        severity="error" if is_target_missed else "warning",
                        ignores_target_filter=not intended_mask & ~get_generic_mask(),
                    )
    for chain in analysis.preprocessor.chains:
        yield from _check_always_defined(analysis, chain)
        yield from _check_unreachable_branches(analysis, chain)
    yield from _check_host_literals(analysis)


def _iter_macro_tests(chain: Chain) -> Iterator[tuple[Branch, Node]]:
    for branch in chain.branches:
        for node in branch.condition.walk() if branch.condition else ():
            if node.op in ("defined", "name"):
                yield branch, node


def _iter_dead_macros(analysis: TreeAnalysis) -> Iterator[tuple[str, _DeadMacro]]:
    """Yield each architecture macro that the tree tests and that nothing defines."""
    index = analysis.preprocessor.index
    macro_by_normalized = {
        _normalize_macro(macro): macro for macro in (*index.aliases, *get_passes().mask_by_macro)
    }
    for name in sorted(index.find_referenced_names(_ARCHITECTURE_STEMS)):
        if (
            name in index.aliases
            or name in get_passes().mask_by_macro
            or index.get_defining_sources(name)
        ):
            continue
        if correct_name := macro_by_normalized.get(_normalize_macro(name)) or _find_correct_case(
            analysis, name
        ):
            dead_macro: _DeadMacro | None = _DeadMacro(
                _get_intended_mask(analysis, correct_name),
                f"macro {name} is never defined; did you mean {correct_name}?",
            )
        else:
            dead_macro = _check_target_number(name)
        if (
            dead_macro
            and not _can_come_from_dependency(analysis, name)
            and not _is_set_by_build(analysis, name)
        ):
            yield name, dead_macro


def _normalize_macro(name: str) -> str:
    normalized = name.replace("_", "").lower()
    for typo, correction in _TRANSPOSITIONS.items():
        normalized = normalized.replace(typo, correction)
    return normalized


def _get_intended_mask(analysis: TreeAnalysis, macro: str) -> int:
    for source in analysis.preprocessor.index.get_defining_sources(macro):
        return analysis.get_branch_mask(source.find_branch_at(source.definitions[macro][0].start))
    return get_passes().mask_by_macro.get(macro) or get_passes().get_mask(
        map(str.lower, _TARGET.findall(macro))
    )


def _find_correct_case(analysis: TreeAnalysis, name: str) -> str:
    """Return the case variant of `name` that the tree uses elsewhere, or an empty string.

    This covers macros that the build defines, such as `MY_GPU_GFX90a` for `MY_GPU_GFX90A`.
    """
    if not _TARGET.search(name) or name.isupper() or _COMPILER_LIKE.fullmatch(name):
        return ""
    case_functions = (
        str.upper,
        str.lower,
        lambda target_name: target_name[:3].upper() + target_name[3:].lower(),
    )
    target_name = _TARGET.findall(name)[0]
    variants = {name.replace(target_name, case(target_name)) for case in case_functions} - {name}
    for variant in sorted(variants):
        if analysis.preprocessor.index.get_defining_sources(variant) or _is_set_by_build(
            analysis, variant
        ):
            return variant
    # If neither is defined, assume that the mixed-case name is the typo.
    return (
        name.upper()
        if name.upper() in variants & analysis.preprocessor.index.referencing_files.keys()
        else ""
    )


def _check_target_number(name: str) -> _DeadMacro | None:
    """Return a diagnosis if `name` resembles a compiler macro but names no possible target."""
    compiler_match = _COMPILER_LIKE.fullmatch(name)
    if not compiler_match or name in (
        f"__{retired}__" for retired in load_curated_data()["retired"]
    ):
        return None
    newest_major = max(target.major for target in get_all_targets().values())
    well_formed = _WELL_FORMED.fullmatch(name)
    if (
        well_formed
        and 0
        < int(well_formed[1] or well_formed[2]) - newest_major + _OPEN_GENERATION_COUNT
        <= 2 * _OPEN_GENERATION_COUNT
    ):
        return None
    if (
        target_name := "gfx" + compiler_match[1].lower().translate(_HOMOGLYPHS)
    ) in get_all_targets():
        correct_name = get_all_targets()[target_name].macros[0]
        return _DeadMacro(
            get_passes().bit_by_name[target_name],
            f"macro {name} is never defined; did you mean {correct_name}?",
        )
    if not compiler_match[1][0].isdigit():
        return None
    return _DeadMacro(_get_prefix_mask(compiler_match[1]), f"no compiler defines {name}")


def _get_prefix_mask(number: str) -> int:
    return get_passes().select_targets(
        lambda target: target.name.startswith(f"gfx{number.lower().rstrip('x')}")
    )


def _can_come_from_dependency(analysis: TreeAnalysis, name: str) -> bool:
    """Return whether `name` is a family macro that a header outside the tree may define.

    Composable Kernel, for example, defines `__gfx11__` for every file that includes it.
    """
    family = re.fullmatch(r"__gfx(\d{1,3}x?)__", name)
    return bool(family and _get_prefix_mask(family[1])) and any(
        _FOREIGN_INCLUDE.search(source.text, directive.start, directive.end)
        and not analysis.preprocessor.index.get_included_files(source, directive)
        for source in analysis.preprocessor.index.sources
        for directive in source.directives
    )


def _is_set_by_build(analysis: TreeAnalysis, name: str) -> bool:
    """Return whether `name` occurs in a build file, a -D option or a string literal."""
    identifier = name.encode()
    for stem in (b"gfx", b"GFX"):
        if stem in identifier:  # its few files then serve every such name
            analysis.tree.find_files_containing(stem)
    define_pattern = re.compile(rb"""(?:-D ?|["'])%b\b""" % re.escape(identifier))
    return any(
        file.language in ("cmake", "make")
        or any(iter_line_matches(define_pattern, file.data, identifier))
        for file in analysis.tree.iter_files_containing(identifier)
    )


def _check_unreachable_branches(analysis: TreeAnalysis, chain: Chain) -> Iterator[RawFinding]:
    """Report each branch of `chain` that names processors but that no target takes.

    Either `&&` was written for `||`, or an earlier branch matches all of them.
    """
    for row in analysis.preprocessor.evaluate_chain(chain):
        nodes = list(row.branch.condition.walk()) if row.branch.condition else []
        macros = [get_passes().mask_by_macro.get(node.name, 0) for node in nodes if node.name]
        is_positive_list = all(macros) and not any(node.op in ("!", "number") for node in nodes)
        if macros and is_positive_list and not row.selected.possible & get_passes().target_mask:
            reason = (
                "an earlier branch matches first"
                if row.condition.possible
                else "no target defines all of its macros"
            )
            template = f"this branch is unreachable for {TARGETS}: {reason}"
            finding = RawFinding.from_branch(row.branch, "warning", union_masks(macros), template)
            is_shadowed = bool(row.condition.possible)
            suggestion = "move this branch up" if is_shadowed else "replace && with ||"
            yield finding._replace(suggestion=suggestion)


def _check_host_literals(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    """Report misspelt target names in host checks. The runtime reports names in lower case."""
    for file, host_checks in analysis.runtime_checks_by_file.items():
        for test in (test for host_check in host_checks for test in host_check.comparisons):
            for text, start, _ in (
                () if "case" in test.callee or "icmp" in test.callee else test.literals
            ):
                correct_name = text.lower().replace("o", "0")
                if correct_name != text and correct_name in get_all_targets():
                    template = f"no device is named {text}; did you mean {correct_name}?"
                    yield RawFinding(
                        "warning",
                        file,
                        start,
                        get_passes().bit_by_name[correct_name]
                        & ~get_cached_mask(test.matched_targets),
                        template,
                    )


def _check_always_defined(analysis: TreeAnalysis, chain: Chain) -> Iterator[RawFinding]:
    """Report `defined(IS_X)` in `chain` where IS_X is defined for every target, as 0 or 1."""
    preprocessor, source, tests = (
        analysis.preprocessor,
        chain.source,
        list(_iter_macro_tests(chain)),
    )
    incoming_mask = analysis.get_branch_mask(chain.parent)
    defined_only_aliases = (chain.names & preprocessor.index.aliases) - {
        n.name for _, n in tests if n.op == "name"
    }
    for branch, node in tests:
        offset = branch.directive.start
        if (
            node.name not in defined_only_aliases
            or incoming_mask & ~preprocessor.evaluate_condition(node, source, offset).definite
        ):
            continue
        value = preprocessor.evaluate_condition(node._replace(op="name"), source, offset)
        # A branch that tests or redefines the macro handles the value 0 itself.
        if value.definite & get_passes().target_mask and node.name.encode() not in branch.body:
            text = f"{node.name} is defined here"
            defines = preprocessor.find_definitions(node.name, source, offset)
            related = tuple(
                RelatedLocation(define.source.file, define.directive.start, text)
                for define in defines
            )
            template = f"{node.name} is 0 for {TARGETS}, but defined({node.name}) is always true"
            yield RawFinding(
                "error",
                source.file,
                node.start,
                incoming_mask & ~value.possible,
                template,
                related,
                chain,
                suggestion=f"test the value, as in `#if {node.name}`",
            )
