"""Recognizes wave-size constants, and the targets for which a size is wrong."""

import re

from gpucaps.analysis.host.names import split_identifier
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.lazy_regex import compile_lazily

_WAVE_SIZE = compile_lazily(
    r"(?:wave ?(?:front)?|warp|sub ?group|\bwf) ?(?:size|width|len|lanes)$"
    r"|(?:lanes|threads) per (?:wave(?:front)?|warp)$"
    r"|^(?:k )?(?:wave(?:front)?|warp|(?:num )?lanes)$"
)
_LOGICAL_SIZE_NAME = compile_lazily(
    r"max|min|logical|virtual|emul|half|quarter|double|sub_?wa", re.I
)


def is_wave_size_name(name: str) -> bool:
    return bool(
        _WAVE_SIZE.search(split_identifier(name).strip())
    ) and not _LOGICAL_SIZE_NAME.search(name)


def get_other_wave_size_mask(analysis: TreeAnalysis, size: int) -> int:
    """Return the targets whose wave size, under the tree's build flags, differs from `size`."""
    mismatch_mask = get_passes().select_targets(lambda target: target.wave_size != size)
    capable_mask = get_passes().select_targets(lambda target: size in target.wave_sizes)
    is_forced = mismatch_mask & capable_mask and analysis.forces_wave64
    return mismatch_mask & ~capable_mask if is_forced else mismatch_mask
