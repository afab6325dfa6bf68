"""Detect target-specific content in a branch: builtins, assembly and cross-lane operations.

An *exact builtin* gives bit-identical results on every target that has its feature.
"""

import re
from collections.abc import Mapping
from functools import cache

from gpucaps.lazy_regex import compile_lazily
from gpucaps.paths import load_data
from gpucaps.source import declarations
from gpucaps.source.model import Branch, Chain, Source

MAX_BRANCH_BYTES = 20_000  # a longer branch does more than a dot product

_BUILTIN = compile_lazily(rb"__builtin_amdgcn_\w+")
_CROSS_LANE = (
    rb"shfl|ballot|swizzle|permlane|readlane|readfirst|(?<![a-z])dpp|wave|warp|sub_?group|lane_?id"
    rb"|__any\b|__all\b|__shared__|\b__local\b|syncthreads|barrier"
)
_TARGET_SPECIFIC = compile_lazily(
    rb"\b_*asm(?:__)?\b|amdgcn|amdgpu|__llvm|__oc[km]l|\bamd_|gfx\d|mfma|wmma"
    rb"|(?<![a-z])(?:fp8|bf8)|launch_bounds"
    rb"|(?:threadIdx|workitem_id|local_id)[\w.()]*\s*(?:[%&/]|>>)"  # assumes a fixed wave size
    rb"|\btarget_*\s*\(|work_group_size|" + _CROSS_LANE,
    re.IGNORECASE,
)
# An emulation may use assembly and builtins, except those at least as fast as a dot product.
_FAST_PATH = compile_lazily(
    rb"(?:__builtin_|__ockl_|__llvm_|\bv_)\w*dot|amd_mixed_dot|mfma|wmma|smfmac|" + _CROSS_LANE,
    re.IGNORECASE,
)
_RESERVED_IDENTIFIER = compile_lazily(rb"__|asm$")
_DIRECTIVE = compile_lazily(rb"#[ \t]*([^\n]*)")
_UNROLL_PRAGMA = compile_lazily(rb"pragma\s+(?:no)?unroll")
_DEFINE = compile_lazily(rb"define\b")


@cache
def load_exact_builtins() -> Mapping[bytes, str]:
    """Load the mapping from each exact builtin to the feature that it requires."""
    table = load_data("rewriters", "features.json")["exact_builtins"]
    return {builtin.encode(): feature for builtin, feature in table.items()}


def find_exact_features(code: bytes) -> list[str]:
    """Return the sorted features that the exact builtins in `code` require."""
    features = map(load_exact_builtins().get, _BUILTIN.findall(code))
    return sorted({feature for feature in features if feature})


def is_portable(code: bytes, features: list[str]) -> bool:
    """Return whether `code` has no target-specific content but the builtins of `features`."""
    remaining_code = _BUILTIN.sub(
        lambda match: b"" if load_exact_builtins().get(match[0]) in features else match[0], code
    )
    return not _TARGET_SPECIFIC.search(remaining_code)


def is_simple(code: bytes) -> bool:
    """Return whether `code` is short, and its directives only unroll loops or wrap builtins."""
    return len(code) <= MAX_BRANCH_BYTES and all(
        _UNROLL_PRAGMA.match(line) or (_DEFINE.match(line) and find_exact_features(line))
        for line in _DIRECTIVE.findall(code)
    )


def has_fast_path(code: bytes) -> bool:
    """Return whether `code` uses a dot product, matrix or cross-lane instruction."""
    return bool(_FAST_PATH.search(code))


def get_top_level_code(branch: Branch) -> bytes:
    """Return the code of `branch` without nested chains, plus its assembly mnemonics."""
    nested_offsets = [offset for chain in branch.children for offset in (chain.start, chain.end)]
    offsets = [branch.directive.end, *nested_offsets, branch.end]
    spans = zip(offsets[::2], offsets[1::2], strict=True)
    return b";".join(_get_code_with_mnemonics(branch.chain.source, *span) for span in spans)


def _get_code_with_mnemonics(source: Source, start: int, end: int) -> bytes:
    """Append the mnemonics between `start` and `end`, since `source.code` has blank strings."""
    code = source.code[start:end]
    if b"asm" not in code:
        return code
    text = re.sub(rb"\\[nt]", b"  ", source.text[start:end])
    return b" ".join([code, b";", *re.findall(rb"\b(?:v|s|ds)_\w+|\w*dpp\w*|row_\w+", text)])


def anonymize_shared_names(code: bytes, chain: Chain) -> bytes:
    """Replace with `x` each identifier in `code` that both outer branches of `chain` write.

    An identifier such as `amd_dot` looks target-specific, but is not if the fallback defines it.
    """
    first_body, last_body = (chain.branches[index].body[:MAX_BRANCH_BYTES] for index in (0, -1))
    shared_names = {
        name
        for name in declarations.find_written_names(first_body)
        & declarations.find_written_names(last_body)
        if not _RESERVED_IDENTIFIER.match(name)
    }
    return declarations.IDENTIFIER.sub(
        lambda match: b"x" if match[0] in shared_names else match[0], code
    )
