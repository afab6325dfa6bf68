"""Compares the host checks around a launch with the branches of its kernel."""

from collections.abc import Iterator
from functools import cache

from gpucaps.analysis.constants import group_constants_by_name
from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.host_masks import (
    get_equivalent_mask,
    get_selected_mask,
    is_vendor_check,
)
from gpucaps.analysis.messages import TARGETS, RelatedLocation
from gpucaps.analysis.mismatches.model import Mismatch, build_mismatch
from gpucaps.analysis.relatives import select_targets_with_relative
from gpucaps.analysis.stubs import (
    find_enclosing_kernel,
    find_kernel_using_constant,
    has_kernel_launch,
)
from gpucaps.analysis.target_masks import add_containing_generics, get_generic_mask
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.source.functions import find_function_at
from gpucaps.source.model import SourceFile


def iter_stub_launches(analysis: TreeAnalysis) -> Iterator[Mismatch]:
    """Report files that launch a kernel without distinguishing the targets that get its stub."""

    @cache
    def find_admitting_checks(
        stub_mask: int, implemented_mask: int
    ) -> dict[SourceFile, tuple[HostCheck, int]]:
        conditions = analysis.runtime_checks_by_file.items()
        return {
            file: admitting
            for file, host_checks in conditions
            if (admitting := _find_admitting_check(host_checks, stub_mask, implemented_mask))
        }

    for chain, stubs in analysis.stubs_by_chain.items():
        stub_mask = sum(coverage.selected_mask for coverage in stubs)
        implemented_mask = analysis.get_branch_mask(chain.parent) & ~stub_mask
        stub_mask &= analysis.requested_mask | ~get_generic_mask()
        admitting_by_file = find_admitting_checks(stub_mask, implemented_mask) if stub_mask else {}
        name = find_enclosing_kernel(chain) if admitting_by_file else ""
        for file, admitting in admitting_by_file.items() if name else ():
            if has_kernel_launch(file, name):
                location = RelatedLocation.from_branch(
                    chain.branches[0], f"this chain selects the stub of {name}"
                )
                template = (
                    f"the host launches kernel {name}, which compiles to a stub for {TARGETS}"
                )
                yield build_mismatch(
                    analysis, *admitting, template, location, implemented_mask
                )._replace(chain=chain)


def _find_admitting_check(
    host_checks: list[HostCheck], stub_mask: int, implemented_mask: int
) -> tuple[HostCheck, int] | None:
    """Return the first of `host_checks` that accepts a target in `stub_mask`, and those targets.

    A target counts only if all of `host_checks` treat it like one in `implemented_mask`.
    """
    for host_check in host_checks:
        covered_mask = get_selected_mask(host_check)
        if admitted_mask := get_equivalent_mask(
            host_checks,
            add_containing_generics(covered_mask) & stub_mask,
            covered_mask & implemented_mask,
        ):
            return host_check, admitted_mask
    return None


def iter_launch_shape_mismatches(analysis: TreeAnalysis) -> Iterator[Mismatch]:
    """Report a launch check whose targets nearly match those of a constant in the kernel."""
    for chain in analysis.divergent_chains if analysis.runtime_checks_by_file else ():
        varying = [
            (name, values)
            for name, values in group_constants_by_name(analysis.get_coverages(chain)).items()
            if len({constant.value for constant in values.values()}) > 1
        ]
        for name, values in varying[:1]:
            kernel = find_enclosing_kernel(chain) or find_kernel_using_constant(chain, name)
            branch_masks = [
                coverage.selected_mask & ~get_generic_mask()
                for coverage in values
                if not coverage.is_default
            ]
            location = RelatedLocation.from_branch(
                chain.branches[0], f"device constant {name} is selected here"
            )
            template = (
                f"this host check and the selection of {name} in kernel {kernel} "
                f"disagree on {TARGETS}"
            )
            for host_check in (
                host_check
                for host_checks in analysis.iter_launcher_checks(kernel)
                for host_check in host_checks
                if not is_vendor_check(host_check)
            ):
                covered_mask = get_selected_mask(host_check)
                shared_masks = [mask for mask in branch_masks if mask & covered_mask]
                if len(shared_masks) == 1 and _has_launch_after(analysis, host_check, kernel):
                    reference_mask = shared_masks[0] & covered_mask
                    target_mask = select_targets_with_relative(
                        shared_masks[0] ^ covered_mask, reference_mask
                    )
                    mismatch = build_mismatch(
                        analysis, host_check, target_mask, template, location, reference_mask
                    )
                    yield mismatch._replace(severity="warning", chain=chain)


def _has_launch_after(analysis: TreeAnalysis, host_check: HostCheck, kernel: str) -> bool:
    data = analysis.tree.files[host_check.path].data
    function = find_function_at(data, host_check.language, host_check.start)
    return bool(function and kernel.encode() in data[host_check.start : function.end])
