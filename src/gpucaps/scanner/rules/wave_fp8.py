"""Rule 4: a target gets the wrong wave size or fp8 format."""

import re
from collections.abc import Iterator

from gpucaps.analysis.branch_coverage import BranchCoverage
from gpucaps.analysis.constants import find_constants
from gpucaps.analysis.messages import TARGETS, RelatedLocation
from gpucaps.analysis.stubs import find_build_error
from gpucaps.analysis.tree_analysis import REMOVED_WAVE_MACROS, TreeAnalysis, is_production_path
from gpucaps.analysis.wave_sizes import get_other_wave_size_mask, is_wave_size_name
from gpucaps.lazy_regex import compile_lazily
from gpucaps.scanner.raw_finding import RawFinding
from gpucaps.scanner.rules.fp8_formats import iter_fp8_findings
from gpucaps.source.model import Branch, Source
from gpucaps.source.search import PrefixPattern, iter_line_matches

NAME = "wrong-wave-or-fp8"
SUMMARY = "The target gets a wrong wave size or fp8 format, or needs the removed wave-size macro."
SUGGESTION = "use warpSize in device code, and hipDeviceProp_t.warpSize on the host"

_REMOVED_MACRO = compile_lazily(rb"\b(?:%b)\b" % "|".join(REMOVED_WAVE_MACROS).encode())
_EXISTENCE_TEST = compile_lazily(rb"(?:defined[\s(]*|ifn?def\s+|undef\s+|define\s+)\Z")
_FIXED_AT_64 = [PrefixPattern(word, rb"[ \t=(]+64") for word in (b"SIZE", b"ize")]
_SET_TO_64 = compile_lazily(rb"(define[ \t]+)?\b(\w+)[ \t=(]+64[uU]?\b(?=\)?[ \t]*[;\n])")
_COMPARED = compile_lazily(rb"\s*[=!]=\s*(?:32|64)")
_HIP_WAVE_SIZE = compile_lazily(r"(?:AMD\w*_)?(?:WARP|WAVE|WAVEFRONT)_?SIZE")
_AMD_BUILD = compile_lazily(r"__HIP(?:CC|_PLATFORM_\w+)?__|__AMD(?:GCN|GPU)__|\w*USE_(?:HIP|ROCM)")


def iter_findings(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    for file in analysis.tree.c_subtree.find_files_containing(REMOVED_WAVE_MACROS[0].encode()):
        for source in file.sources:
            yield from _check_removed_macro(analysis, source)
    for chain in analysis.preprocessor.chains:
        if analysis.is_divergent(chain) or not chain.names.isdisjoint(REMOVED_WAVE_MACROS):
            for coverage in analysis.get_coverages(chain):
                if coverage.branch and coverage.selected_mask:
                    yield from _check_wave_constants(analysis, coverage, coverage.branch)
    yield from _check_hardcoded_wave_sizes(analysis)
    yield from _check_host_wave_sizes(analysis)
    for finding in iter_fp8_findings(analysis):
        yield finding._replace(suggestion=f"select the other fp8 format for {TARGETS}")


def _check_removed_macro(analysis: TreeAnalysis, source: Source) -> Iterator[RawFinding]:
    """Report the first unguarded use of a removed wave-size macro in `source`.

    Testing whether the macro is defined is harmless if the fallback is correct.
    """
    for match in _REMOVED_MACRO.finditer(source.code):
        name, offset = match[0], match.start()
        line = source.code[source.code.rfind(b"\n", 0, offset) + 1 : offset]
        is_guarded = (
            _EXISTENCE_TEST.search(line)
            or name in line
            or source.file.is_in_generated_block(offset)
        )
        if name in line and _is_only_test(source, offset, match.end()):
            template = (
                f"clang 22 does not define {name.decode()}, so this test ignores the wave size"
            )
            target_mask = analysis.get_branch_mask(source.find_branch_at(offset))
            yield RawFinding(
                "warning", source.file, offset, target_mask, template, fixed_by="any port"
            )
        target_mask = analysis.get_branch_mask(source.find_branch_at(offset))
        if (
            target_mask
            and not is_guarded
            and not analysis.preprocessor.index.get_defining_sources(name.decode())
        ):
            effect = (
                "#if evaluates it as 0"
                if re.match(rb"\s*#\s*(el)?if", line)
                else "line does not compile"
            )
            template = f"clang 22 does not define {name.decode()}, so this {effect} for {TARGETS}"
            yield RawFinding(
                "error", source.file, offset, target_mask, template, fixed_by="any port"
            )
            return


def _is_only_test(source: Source, start: int, end: int) -> bool:
    """Return whether the macro from `start` to `end` is its chain's only wave-size test.

    This matches `defined(X) && X == 32` in a chain that does not set a wave-size constant.
    """
    chains = (c for c in source.chains if c.start < start < c.branches[0].directive.end)
    chain = next(chains, None) if _COMPARED.match(source.code, end) else None
    if (
        not chain
        or source.file.is_in_generated_block(start)
        or chain.names.difference(REMOVED_WAVE_MACROS)
    ):
        return False
    return not any(is_wave_size_name(c.name) for b in chain.branches for c in find_constants(b))


def _check_wave_constants(
    analysis: TreeAnalysis, coverage: BranchCoverage, branch: Branch
) -> Iterator[RawFinding]:
    first_branch = branch.chain.branches[0]
    enclosing_branches = [
        first_branch,
        *first_branch.chain.source.iter_enclosing_branches(first_branch.directive.start),
    ]
    removed_macros = [
        name for b in enclosing_branches for name in REMOVED_WAVE_MACROS if name in b.chain.names
    ]
    if (
        removed_macros
        and not analysis.is_divergent(first_branch.chain)
        and (error_offset := find_build_error(branch)) is not None
    ):
        template = (
            f"clang 22 does not define {removed_macros[0]}, so compilation stops for {TARGETS}"
        )
        yield RawFinding(
            "error",
            first_branch.chain.source.file,
            error_offset,
            coverage.selected_mask,
            template,
            fixed_by="any port",
        )
    for name, size, offset, _ in find_constants(branch):
        is_fallback = removed_macros and re.search(
            rb"%b[\s=(]+__AMDGCN_WAVE" % name.encode(), first_branch.body
        )
        if size not in (32, 64) or not (is_fallback or is_wave_size_name(name)):
            continue
        mismatch_mask = (
            coverage.selected_mask
            & analysis.preprocessor.evaluate_branch(branch).selected.definite
            & get_other_wave_size_mask(analysis, size)
        )
        related = (RelatedLocation(first_branch.chain.source.file, offset, f"{name} is set here"),)
        finding = RawFinding.from_branch(
            first_branch, "error", mismatch_mask, _describe_wave_mismatch(name, size), related
        )
        if not mismatch_mask & analysis.reportable_mask and coverage.is_default:
            continue
        if removed_macros:
            template = (
                f"clang 22 does not define {removed_macros[0]}, "
                f"so {name} falls back to {size} for {TARGETS}"
            )
            yield finding._replace(template=template, fixed_by="any port")
        else:
            reference_mask = (
                ~coverage.selected_mask
                & analysis.get_branch_mask(first_branch.chain.parent)
                & get_other_wave_size_mask(analysis, size)
            )
            yield finding._replace(reference_mask=reference_mask)


def _describe_wave_mismatch(name: str, size: int) -> str:
    return f"{name} is {size}, but the wave size is {32 if size == 64 else 64} on {TARGETS}"


def _check_hardcoded_wave_sizes(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    """Report a wave size that is 64 for every AMD target.

    A size of 32 is skipped, since it is often a logical warp that works with both sizes. An
    unconditional macro can be for other hardware, so it is reported only under `--target`.
    """
    users = analysis.preprocessor.index.referencing_files
    amd_files = {file for name in filter(_AMD_BUILD.fullmatch, users) for file in users[name]}
    for file in analysis.tree.files.values() if analysis.requested_mask else amd_files:
        has_candidate = file.language in ("c", "opencl") and any(
            any(pattern.iter_matches(file.buffer)) for pattern in _FIXED_AT_64
        )
        for source in file.sources if has_candidate and is_production_path(file.path) else ():
            for match in iter_line_matches(_SET_TO_64, source.code, b"64"):
                name, offset = match[2].decode(), match.start(2)
                tested = {
                    tested_name
                    for branch in source.iter_enclosing_branches(offset)
                    for tested_name in branch.chain.names
                }
                is_hip_macro = (
                    match[1] and analysis.requested_mask and _HIP_WAVE_SIZE.fullmatch(name)
                )
                is_for_amd = is_hip_macro or any(map(_AMD_BUILD.fullmatch, tested))
                is_unconditional = name not in tested and not any(
                    map(analysis.preprocessor.index.is_target_macro, tested)
                )
                if is_for_amd and is_unconditional and is_wave_size_name(name):
                    mismatch_mask = analysis.preprocessor.get_reachability(
                        source, offset
                    ).definite & get_other_wave_size_mask(analysis, 64)
                    yield RawFinding(
                        "warning",
                        file,
                        offset,
                        mismatch_mask & analysis.reportable_mask,
                        _describe_wave_mismatch(name, 64),
                    )


def _check_host_wave_sizes(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    for host_check, name, values in analysis.host_choices:
        for size, target_mask in values:
            if size in (32, 64) and is_wave_size_name(name):
                file = analysis.tree.files[host_check.path]
                mismatch_mask = target_mask & get_other_wave_size_mask(analysis, size)
                yield RawFinding(
                    "error",
                    file,
                    host_check.start,
                    mismatch_mask & analysis.reportable_mask,
                    _describe_wave_mismatch(name, size),
                )
