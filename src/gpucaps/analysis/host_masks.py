"""Host checks as masks of passes, for comparison with the branch tables of device code."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache

from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.host.model import evaluate_check
from gpucaps.analysis.host.names import split_identifier
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.target_masks import (
    add_containing_generics,
    expand_generics,
    get_bit_target,
    get_cached_mask,
    get_generic_mask,
    get_member_mask,
    iter_bits,
    union_masks,
)
from gpucaps.lazy_regex import compile_lazily

_MAX_CACHED_CHECK_COUNT = 4096
_STOP_WORD = compile_lazily(
    r"is|has|have|uses?|can|get|amd|gpu|cc|arch|device|host|target|family|size|k"
    r"|support(?:s|ed)?|available|enabled"
)
_FAMILY = compile_lazily(
    r"(?:[a-z]+_){0,2}?((?:[cr]dna|gcn|gfx|navi|vega)(?:\d[0-9a-z]*(?:_\d)?)?)"
)


@lru_cache(maxsize=_MAX_CACHED_CHECK_COUNT)
def get_true_false_masks(check: HostCheck) -> tuple[int, int]:
    """Return the masks of the targets for which `check` is definitely true and definitely false.

    The host never sees a generic name, so a generic target is in a mask if all its members are.
    """
    tristate, processor_mask = (
        evaluate_check(check),
        get_passes().target_mask & ~get_generic_mask(),
    )
    true_mask, false_mask = tristate.definite & processor_mask, ~tristate.possible & processor_mask
    for bit in iter_bits(get_generic_mask()):
        member_mask = get_member_mask(bit)
        true_mask |= 0 if member_mask & ~true_mask else bit
        false_mask |= 0 if member_mask & ~false_mask else bit
    return true_mask, false_mask


def is_vendor_check(check: HostCheck) -> bool:
    """Return whether `check` has one result for all AMD targets, as `cc >= OFFSET_AMD` has."""
    return get_passes().target_mask in get_true_false_masks(check)


@lru_cache(maxsize=_MAX_CACHED_CHECK_COUNT)
def get_matched_mask(check: HostCheck) -> int:
    """Return the mask that `check` matches by name, range or predicate, ignoring negation."""
    return union_masks(
        get_cached_mask(comparison.matched_targets)
        for comparison in check.comparisons
        if comparison.match_type != "version"
    )


@lru_cache(maxsize=_MAX_CACHED_CHECK_COUNT)
def get_selected_mask(check: HostCheck) -> int:
    """Return the mask of non-generic targets that `check` matches by name, range or predicate.

    A comparison of `hipDeviceProp_t.major` counts only if it matches exactly one major version.
    A wider range is assumed to test a CUDA compute capability, and gives 0.
    """
    if matched_mask := get_matched_mask(check):
        return matched_mask & ~get_generic_mask()
    true_mask = evaluate_check(check).possible & get_passes().target_mask & ~get_generic_mask()
    return true_mask if len({get_bit_target(bit).major for bit in iter_bits(true_mask)}) == 1 else 0


def get_equivalent_mask(
    checks: list[HostCheck],
    target_mask: int,
    reference_mask: int,
    is_relevant: Callable[[HostCheck], bool] = lambda check: True,
) -> int:
    """Return the bits of `target_mask` that give `checks` the results of a `reference_mask` bit.

    A generic target counts if one of its members does. A check counts only if `is_relevant`,
    which is called only for those that split the targets.
    """
    if not target_mask or not reference_mask:
        return 0
    original_mask, target_mask = target_mask, expand_generics(target_mask)
    # Partition refinement: each group has equal results so far, and bits of both masks.
    groups = [target_mask | reference_mask]
    for check in checks:
        if not groups:
            break
        result_masks = _partition_by_result(check, union_masks(groups))
        subgroups = (group & result_mask for group in groups for result_mask in result_masks)
        refined = [group for group in subgroups if group & target_mask and group & reference_mask]
        if refined != groups and is_relevant(check):
            groups = refined
    return add_containing_generics(union_masks(groups) & target_mask) & original_mask


def _partition_by_result(check: HostCheck, mask: int) -> list[int]:
    """Split `mask` into the masks of targets for which `check` has the same result."""
    # Targets that match the same comparisons have the same result, so one represents them all.
    classes = [mask]
    for comparison in check.comparisons:
        matched_mask = get_cached_mask(comparison.matched_targets)
        splits = ((members & matched_mask, members & ~matched_mask) for members in classes)
        classes = [members for split in splits for members in split if members]
    if len(classes) == 1:
        return classes
    mask_by_result: dict[Hashable, int] = {}
    for members in classes:
        result = check.evaluate_target(get_bit_target(next(iter_bits(members))).name)
        mask_by_result[result] = mask_by_result.get(result, 0) | members
    return list(mask_by_result.values())


def get_suffixes(identifier: str) -> list[str]:
    """Return the normalized `identifier`, then each suffix left by dropping a leading word."""
    words = normalize_identifier(identifier).split("_")
    return ["_".join(words[index:]) for index in range(len(words)) if words[index]]


@cache
def normalize_identifier(identifier: str) -> str:
    """Return `identifier` in snake case without stop words; `GGML_IS_RDNA2` gives "rdna2".

    If the remainder is a family name after a project prefix, return the family name alone.
    """
    text = "_".join(
        word for word in split_identifier(identifier).split() if not _STOP_WORD.fullmatch(word)
    )
    family = _FAMILY.fullmatch(text)
    return family[1].rstrip("x") if family else text
