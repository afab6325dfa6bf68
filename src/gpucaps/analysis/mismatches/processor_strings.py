"""Compares the checks of `__amdgcn_processor__` with those of the device name."""

from collections.abc import Iterator

from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.host_masks import (
    get_matched_mask,
    normalize_identifier,
)
from gpucaps.analysis.messages import TARGETS, RelatedLocation
from gpucaps.analysis.mismatches.model import Mismatch, build_mismatch
from gpucaps.analysis.relatives import select_targets_with_relative
from gpucaps.analysis.target_masks import get_generic_mask
from gpucaps.analysis.tree_analysis import TreeAnalysis


def iter_processor_string_mismatches(
    analysis: TreeAnalysis, host_side: list[HostCheck], device_side: list[HostCheck]
) -> Iterator[Mismatch]:
    """Compare each `__amdgcn_processor__` check in `device_side` with the checks in `host_side`.

    Host checks with the same name are preferred; otherwise those in the same file are used.
    """
    template = f"this host check and the __amdgcn_processor__ check disagree on {TARGETS}"
    for device_check in device_side:
        covered_mask = get_matched_mask(device_check) & ~get_generic_mask()
        overlapping = [
            host_check for host_check in host_side if get_matched_mask(host_check) & covered_mask
        ]
        same_name_checks = [
            other
            for other in overlapping
            if normalize_identifier(other.name) == normalize_identifier(device_check.name) != ""
        ]
        candidates = same_name_checks or [
            host_check for host_check in overlapping if host_check.path == device_check.path
        ]
        if candidates and all(
            get_matched_mask(host_check) & ~get_generic_mask() != covered_mask
            for host_check in candidates
        ):
            differing_mask = get_matched_mask(candidates[0]) ^ covered_mask
            shared_mask = get_matched_mask(candidates[0]) & covered_mask
            target_mask = (
                differing_mask
                if same_name_checks
                else select_targets_with_relative(differing_mask, shared_mask)
            )
            location = RelatedLocation(
                analysis.tree.files[device_check.path],
                device_check.start,
                "the device tests __amdgcn_processor__ here",
            )
            yield build_mismatch(
                analysis, candidates[0], target_mask, template, location, shared_mask
            )
