"""Determines whether `gpucaps patch` fixes a finding, by computing its edits."""

from collections import Counter
from functools import cached_property

from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.references import count_target_references
from gpucaps.analysis.relatives import (
    choose_relatives,
    select_targets_with_relative,
)
from gpucaps.analysis.target_masks import union_masks
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.errors import Declined
from gpucaps.fast_typing import TYPE_CHECKING
from gpucaps.scanner.raw_finding import RawFinding
from gpucaps.source.model import SourceFile

if TYPE_CHECKING:
    from gpucaps.rewrite.port import PortPlan


class FixFinder:
    """Finds the fix for a finding. Ports are computed only for the targets of `--target`."""

    def __init__(self, analysis: TreeAnalysis, findings: list[RawFinding]) -> None:
        """Prepare to try ports for `findings`. If that list is empty, no port is tried."""
        self._analysis = analysis
        self._candidate_mask = union_masks(
            finding.target_mask for finding in findings if self._needs_port(finding)
        )
        self._ports: dict[int, PortPlan | None] = {}  # by target mask; None if declined

    def _needs_port(self, finding: RawFinding) -> bool:
        """Return whether only a port can fix the error or warning `finding`."""
        is_portable = finding.fixed_by == "any port" or (
            not finding.fixed_by and _get_portable_mask(finding) == finding.target_mask
        )
        return bool(self._analysis.requested_mask) and finding.severity != "note" and is_portable

    def find_patch_options(self, finding: RawFinding) -> tuple[str, ...] | None:
        """Return the `gpucaps patch` options that fix `finding` for all its targets, or None.

        Prefer one port for the targets of all findings, so that one command fixes them.
        """
        if finding.fixed_by == "patch":
            return ()
        if not self._candidate_mask:
            return None
        for mask in (
            (self._candidate_mask, finding.target_mask) if self._needs_port(finding) else ()
        ):
            if mask not in self._ports:
                self._ports[mask] = self._plan_port(mask)
            if (port := self._ports[mask]) and _is_fixed_by(port, finding):
                return "--port", ",".join(get_passes().get_names(mask))
        return None

    def find_port_relative(self, target: str) -> str | None:
        """Return the relative that `gpucaps patch --port` selects for `target`."""
        for port in self._ports.values():
            if port and target in port.relatives:
                return port.relatives[target]
        return choose_relatives([target], self._name_counts).get(target)

    @cached_property
    def _name_counts(self) -> list[Counter[str]]:
        return count_target_references(self._analysis)

    @cached_property
    def _full_analysis(self) -> TreeAnalysis:
        from gpucaps.rewrite.port.helpers import add_inferred_helpers

        return add_inferred_helpers(self._analysis.copy_with_all_files())

    def _plan_port(self, target_mask: int) -> "PortPlan | None":
        from gpucaps.rewrite.port import plan_port

        try:
            return plan_port(
                self._full_analysis, get_passes().get_names(target_mask), first_blocker_only=True
            )
        except Declined:
            return None


def _get_portable_mask(finding: RawFinding) -> int:
    """Return the targets of `finding` that have a relative for which the code is correct."""
    return select_targets_with_relative(finding.target_mask, finding.reference_mask)


def _is_fixed_by(port: "PortPlan", finding: RawFinding) -> bool:
    """Return whether `port` edits a file of `finding`, with correctly handled relatives."""
    relatives = [
        port.relatives.get(name, "") for name in get_passes().get_names(finding.target_mask)
    ]
    if not finding.fixed_by and not all(
        get_passes().get_mask([name]) & finding.reference_mask for name in relatives
    ):
        return False
    files: set[SourceFile] = {finding.file, *(location.file for location in finding.related)}
    files.update(cause.branch.chain.source.file for cause in finding.causes)
    return any(edit.file in files for edit in port.edits)
