"""Compares host predicates with the device macros of the same meaning."""

import re
from collections.abc import Iterator

from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.host.names import split_identifier
from gpucaps.analysis.host_masks import (
    get_matched_mask,
    get_suffixes,
    get_true_false_masks,
    normalize_identifier,
)
from gpucaps.analysis.messages import TARGETS, RelatedLocation, format_message
from gpucaps.analysis.mismatches.model import Mismatch, build_mismatch
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.target_masks import (
    add_containing_generics,
    get_generic_mask,
    get_member_mask,
    iter_bits,
    union_masks,
)
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.expression_parser import Node
from gpucaps.source.search import contains

_ASSIGNED_NAME = compile_lazily(
    rb"""[\s:{]*(?:return|\w+\s*=)\s*(?:\w+(?:::|\.))*["']?(\w+)["']?\s*[;\n]"""
)


def iter_predicate_mismatches(
    analysis: TreeAnalysis, host_checks: list[HostCheck]
) -> Iterator[Mismatch]:
    """Compare each predicate in `host_checks` with its macro, as `is_rdna2()` with `RDNA2`."""
    index = analysis.preprocessor.index
    aliases = sorted(
        filter(index.get_defining_sources, index.aliases), key=lambda name: (-len(name), name)
    )
    alias_by_normalized = {
        suffix: alias for alias in aliases for suffix in get_suffixes(alias)[1:2]
    }
    alias_by_normalized |= {
        normalize_identifier(alias): alias for alias in aliases
    }  # the shortest name wins
    mismatch_by_predicate: dict[str, int] = {}
    constant_locations = {
        (choice.host_check.path, choice.host_check.start) for choice in analysis.host_choices
    }
    for host_check in host_checks:
        if (host_check.path, host_check.start) in constant_locations:
            continue
        alias = _find_paired_alias(analysis, host_check) or alias_by_normalized.get(
            normalize_identifier(host_check.name) or "-", ""
        )
        if not host_check.name:
            yield from _check_enumerator(analysis, host_check, alias_by_normalized)
        if alias == host_check.name or alias not in aliases:
            continue
        true_mask, false_mask = get_true_false_masks(host_check)
        defined_mask, location = _evaluate_alias(analysis, alias)
        undecided_mask = ~(true_mask | false_mask) & get_passes().target_mask & ~get_generic_mask()
        if undecided_mask or not true_mask & defined_mask:
            continue  # the predicate has other inputs, or the names match by coincidence
        mismatch_mask = (
            add_containing_generics(true_mask) & ~defined_mask
            | add_containing_generics(false_mask) & defined_mask
        )
        mismatch_by_predicate[host_check.name] = mismatch_mask
        if not mismatch_mask & (analysis.requested_mask or ~get_generic_mask()):
            continue
        option_files = analysis.tree.find_files_containing(b"-D")
        if any(contains(file.data, f"-D{alias}".encode()) for file in option_files):
            continue  # the host passes its result to the compiler
        consistent_mask = get_passes().target_mask & ~mismatch_mask
        for test in host_check.comparisons:  # a callee's mismatch is reported at the callee
            mismatch_mask &= ~mismatch_by_predicate.get(test.callee, 0)
        # A support query that is too strict costs speed, but results stay correct.
        is_support_query = re.search("support|avail", host_check.name, re.I)
        for result, host_mask, target_mask, state in (
            ("true", true_mask, mismatch_mask & ~defined_mask, "not set"),
            ("false", false_mask, mismatch_mask & defined_mask, "set"),
        ):
            for scope, mask in _iter_member_scopes(host_mask, target_mask):
                template = (
                    f"host predicate {host_check.name} is {result}{scope}, "
                    f"but device macro {alias} is {state} for {TARGETS}"
                )
                mismatch = build_mismatch(
                    analysis, host_check, mask, template, location, consistent_mask
                )
                is_warning = is_support_query and result == "false"
                yield mismatch._replace(severity="warning") if is_warning else mismatch


def _iter_member_scopes(host_mask: int, target_mask: int) -> Iterator[tuple[str, int]]:
    """Split `target_mask`, and name the members of each generic target partly in `host_mask`."""
    yield "", target_mask & host_mask
    for bit in iter_bits(target_mask & ~host_mask):
        yield format_message(f" on {TARGETS}", get_member_mask(bit) & host_mask), bit


def _check_enumerator(
    analysis: TreeAnalysis, host_check: HostCheck, aliases: dict[str, str]
) -> Iterator[Mismatch]:
    """Compare a `host_check` like `if (test) return Family::RDNA2;` with the macro in `aliases`.

    Targets that an earlier check in the file covers are excluded, since they may not reach it.
    """
    file = analysis.tree.files[host_check.path]
    assignment = _ASSIGNED_NAME.match(file.data, host_check.end)
    name = assignment[1].decode() if assignment and len(host_check.comparisons) == 1 else ""
    if alias := aliases.get("_".join(split_identifier(name).split()) or "-"):
        defined_mask, location = _evaluate_alias(analysis, alias)
        earlier_mask = union_masks(
            get_matched_mask(other)
            for other in analysis.runtime_checks_by_file[file]
            if other.start < host_check.start
        )
        if (true_mask := get_true_false_masks(host_check)[0] & ~earlier_mask) & defined_mask:
            template = f"the host selects {name}, but device macro {alias} is not set for {TARGETS}"
            yield build_mismatch(
                analysis,
                host_check,
                add_containing_generics(true_mask) & ~defined_mask,
                template,
                location,
                true_mask & defined_mask,
            )


def _find_paired_alias(analysis: TreeAnalysis, host_check: HostCheck) -> str:
    """Return the device macro that a rule pack pairs with `host_check`, or an empty string."""
    for pair in analysis.pack_settings.pairs:
        if pair.host and (match := re.fullmatch(pair.host, host_check.name)):
            return match.expand(pair.device)
    return ""


def iter_paired_function_mismatches(
    analysis: TreeAnalysis, host_checks: list[HostCheck]
) -> Iterator[Mismatch]:
    """Report `host_checks` in functions that, according to a rule pack, require a device macro."""
    for pair in analysis.pack_settings.pairs:
        if pair.host or not analysis.preprocessor.index.get_defining_sources(pair.device):
            continue
        defined_mask, location = _evaluate_alias(analysis, pair.device)
        template = f"this host check accepts {TARGETS}, but device macro {pair.device} is not set"
        for host_check in host_checks:
            unsupported_mask = add_containing_generics(get_matched_mask(host_check)) & ~defined_mask
            data = analysis.tree.files[host_check.path].data
            if unsupported_mask and pair.selector.matches_location(
                host_check.path, host_check.language, data, host_check.start
            ):
                yield build_mismatch(
                    analysis, host_check, unsupported_mask, template, location, defined_mask
                )


def _evaluate_alias(analysis: TreeAnalysis, alias: str) -> tuple[int, RelatedLocation]:
    """Return the targets for which `alias` is set at the end of its file, and its condition."""
    source = analysis.preprocessor.index.get_defining_sources(alias)[0]
    directives = source.definitions[alias]
    has_value = any(
        source.code[directive.name_end : directive.end].strip() for directive in directives
    )
    test = Node("name" if has_value else "defined", 0, 0, name=alias)
    truth = analysis.preprocessor.evaluate_condition(test, source, len(source.code))
    coverage = next(analysis.iter_enclosing_coverages(source, directives[0].start), None)
    offset = (coverage.branch.directive if coverage and coverage.branch else directives[0]).start
    defined_mask = (
        truth.definite & get_passes().target_mask or truth.possible & get_passes().target_mask
    )
    return defined_mask, RelatedLocation(source.file, offset, f"device macro {alias} is set here")
