"""Selection of a target's relative: the target whose source branches it takes in a port.

`find_relative` is the only ranking. `scan` and `patch --port` both go through it.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.target_masks import union_masks
from gpucaps.errors import Declined
from gpucaps.targets import (
    count_unused_instruction_sets,
    find_target,
    get_all_targets,
    is_source_compatible,
)


def find_relative(target: str, reference_counts: Mapping[str, int]) -> str | None:
    """Return the best relative of `target` among the names with nonzero `reference_counts`.

    Prefer a processor to a generic target, then the fewest unused instruction sets, then the
    highest count, then database order.
    """
    ranks = {
        name: (*rank, -count)
        for name, rank in _rank_compatible_targets(target).items()
        if (count := reference_counts.get(name))
    }
    return min(ranks, key=ranks.__getitem__, default=None)


@cache
def _rank_compatible_targets(target: str) -> dict[str, tuple[bool, int]]:
    """Map each target whose source is valid for `target` to its sort key, in database order."""
    major = get_all_targets()[target].major
    return {
        name: (candidate.is_generic, count_unused_instruction_sets(target, name))
        for name, candidate in get_all_targets().items()
        if candidate.major == major and name != target and is_source_compatible(target, name)
    }


@cache
def map_to_relatives(target_mask: int, candidate_mask: int) -> dict[int, int]:
    """Map each bit of `target_mask` that has a relative in `candidate_mask` to the best one.

    Generic targets are not candidates.
    """
    targets, bit_by_name = get_all_targets(), get_passes().bit_by_name
    candidates = get_passes().get_names(candidate_mask & get_passes().target_mask)
    counts = {name: 1 for name in candidates if not targets[name].is_generic}
    majors = {targets[name].major for name in counts}
    return {
        bit_by_name[name]: bit_by_name[relative]
        for name in get_passes().get_names(target_mask)
        if targets[name].major in majors and (relative := find_relative(name, counts))
    }


def select_targets_with_relative(target_mask: int, candidate_mask: int) -> int:
    """Return the bits of `target_mask` that have a relative in `candidate_mask`."""
    return union_masks(map_to_relatives(target_mask, candidate_mask))


def find_reported_relative_mask(
    target_mask: int, reference_mask: int, find_port_relative: Callable[[str], str | None]
) -> int:
    """Return the relatives in `reference_mask` that a finding about `target_mask` names.

    `find_port_relative` gives the relative that a port selects for the whole tree. That relative
    is named unless it is outside `reference_mask`, where the finding makes no claim about it.
    """
    relative_mask = 0
    for bit, best_bit in map_to_relatives(target_mask, reference_mask).items():
        (target,) = get_passes().get_names(bit)
        port_mask = 0
        # Selecting for the whole tree is expensive, and cannot matter with a single candidate.
        if get_passes().get_mask(_rank_compatible_targets(target)) & reference_mask != best_bit:
            port_mask = get_passes().get_mask([find_port_relative(target) or ""])
        relative_mask |= port_mask & reference_mask or best_bit
    return relative_mask


def choose_relatives(targets: Sequence[str], count_tiers: Sequence[Counter[str]]) -> dict[str, str]:
    """Map each of `targets` that has a relative to the relative that a port uses.

    Each element of `count_tiers` counts one kind of reference to target names in the tree. The
    first tier that contains a relative decides. Raise Declined for a target not in the database.
    """
    if unknown_targets := [target for target in targets if find_target(target) is None]:
        raise Declined(
            f"cannot select a relative for {unknown_targets[0]}: it is not in the database; "
            "add it to your own targets file"
        )
    nearest: dict[str, str] = {}
    for target in targets:
        candidates = (find_relative(target, counts) for counts in count_tiers)
        if not (relative := next(filter(None, candidates), None)):
            continue
        # Among several targets (`native` with a discrete GPU), one that the tree references more
        # often than its relative is already supported.
        if len(targets) == 1 or count_tiers[0][target] <= count_tiers[0][relative]:
            nearest[target] = relative
    relatives = {}
    for target, relative in nearest.items():
        # A relative that is itself ported takes the branches of its own relative.
        visited = {target}
        while relative in nearest and nearest[relative] not in visited:
            visited.add(relative)
            relative = nearest[relative]
        # Host checks see the processor name even when the device runs generic code.
        for name in (target, *get_all_targets()[target].members):
            if name != relative:
                relatives[name] = relative
    return relatives
