"""Part of rule 4: a target gets code for the other fp8 format."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from gpucaps.analysis.branch_coverage import BranchCoverage
from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.host.names import split_identifier
from gpucaps.analysis.host_masks import get_true_false_masks
from gpucaps.analysis.instructions import find_branch_uses
from gpucaps.analysis.messages import TARGETS
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.target_masks import union_masks
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.lazy_regex import compile_lazily
from gpucaps.scanner.raw_finding import RawFinding
from gpucaps.source.model import Branch, Chain, SourceFile
from gpucaps.source.search import contains

_FORMAT_PATTERNS = {
    "fnuz": compile_lazily(rb"(?i)fnuz(?!\w*\s*=?\s*(?:0|false)\b)|negative_zero_nan\s*=\s*true"),
    "ocp": compile_lazily(
        rb"(?i)(?<![a-z])ocp(?![a-z])(?!\w*\s*=?\s*(?:0|false)\b)|e4m3fn\b|hip_fp8\w*_e[45]m[23]\b"
        rb"|fnuz\w*\s*=?\s*(?:0|false)\b"
    ),
}
_FP8_MAX_VALUE = compile_lazily(rb"(?i)(?:fp?8|e4m3)\w*max\w*[\s=(]*(224|240|448)\b")
_CONSEQUENT = compile_lazily(rb"[\s)]*(?:\?(?:::|[^:;])*|[:{]?\s*(?:return\b|[\w.]+ = )[^;\n]*)")
_NEGATION = compile_lazily(r"\b(?:no[nt]?|lacks?|without|disabled?|unsupported|skip|rejects?)\b")
_MESSAGE = compile_lazily(
    rb"""(["'])[\w.:,-]+(?: [\w.:,-]+){2,}\1"""
)  # a string of three or more words
_MAX_CHAIN_BYTES = 1500  # in a longer chain, a format name can refer to other code
_MAX_BRANCH_STATEMENTS = 3  # a branch this short only selects a format
_FP8_INSTRUCTION = compile_lazily(r"_(?:fp8|bf8)")


def iter_fp8_findings(analysis: TreeAnalysis) -> Iterator[RawFinding]:
    fp8_mask = analysis.scope_mask & union_masks(map(_get_other_format_mask, _FORMAT_PATTERNS))
    get_tree_formats = cache(partial(_find_tree_formats, analysis))
    for chain in analysis.divergent_chains:
        for coverage in analysis.get_coverages(chain):
            if coverage.branch and coverage.selected_mask & fp8_mask:
                yield from _check_fp8_branch(chain, coverage, coverage.branch, get_tree_formats)
    for file, host_checks in analysis.runtime_checks_by_file.items():
        for host_check in host_checks:
            yield from _check_host_fp8_format(file, host_check)


def _check_host_fp8_format(file: SourceFile, host_check: HostCheck) -> Iterator[RawFinding]:
    """Report a `host_check` that selects the wrong fp8 format, by its name or its consequent."""
    line_prefix = file.data[file.data.rfind(b"\n", 0, host_check.start) + 1 : host_check.start]
    consequent = _CONSEQUENT.match(file.data, host_check.end)
    selected_text = (
        consequent[0] if consequent else line_prefix if line_prefix.endswith(b" if ") else b""
    )
    name_formats = _find_formats(host_check.name.encode())
    if name_formats and _NEGATION.search(split_identifier(host_check.name)):
        return
    if len(formats := name_formats or _find_formats(_MESSAGE.sub(b"", selected_text))) == 1:
        (name,) = formats
        template = f"this host check selects {_describe_format_mismatch(name)}"
        yield RawFinding(
            "error",
            file,
            host_check.start,
            get_true_false_masks(host_check)[0] & _get_other_format_mask(name),
            template,
        )


def _check_fp8_branch(
    chain: Chain, coverage: BranchCoverage, branch: Branch, get_tree_formats: Callable[[], set[str]]
) -> Iterator[RawFinding]:
    """Report a `branch` that assumes the wrong fp8 format for the targets of `coverage`.

    The same instruction decodes the same bits to values that differ by a factor of two.
    """
    source = chain.source
    uses = [use for use in find_branch_uses(branch) if source.find_branch_at(use.offset) is branch]
    if use := next((use for use in uses if _FP8_INSTRUCTION.search(use.name)), None):
        supported_mask = coverage.selected_mask & use.supported_mask
        covers_both_formats = all(
            supported_mask & _get_other_format_mask(name) for name in _FORMAT_PATTERNS
        )
        formats = (
            _find_formats(source.code[chain.start : chain.end])
            if chain.end - chain.start < _MAX_CHAIN_BYTES
            else set()
        )
        if not formats and covers_both_formats:  # a tree that names both formats handles both
            formats = get_tree_formats()
        if len(formats) == 1:
            (name,) = formats
            template = f"the code around {use.name} assumes {_describe_format_mismatch(name)}"
            yield RawFinding.from_branch(
                branch, "error", supported_mask & _get_other_format_mask(name), template
            )
        elif not formats and covers_both_formats:
            template = (
                f"{use.name} is compiled for {TARGETS}; its results differ by a factor of 2 "
                "between the fnuz and ocp fp8 formats, and this branch covers both"
            )
            yield RawFinding.from_branch(branch, "warning", supported_mask, template)
    elif not branch.children and len(formats := _find_formats(branch.body)) == 1:
        (format_name,) = formats
        other_formats = set().union(
            *(_find_formats(b.body) for b in chain.branches if b is not branch)
        )
        if other_formats - formats or (
            not coverage.is_default and branch.body.count(b";") <= _MAX_BRANCH_STATEMENTS
        ):
            template = f"this branch assumes {_describe_format_mismatch(format_name)}"
            yield RawFinding.from_branch(
                branch,
                "error",
                coverage.selected_mask & _get_other_format_mask(format_name),
                template,
            )


def _describe_format_mismatch(assumed_format: str) -> str:
    actual_format = "ocp" if assumed_format == "fnuz" else "fnuz"
    return f"{assumed_format} fp8, but the format is {actual_format} on {TARGETS}"


def _find_tree_formats(analysis: TreeAnalysis) -> set[str]:
    formats: set[str] = set()
    for source in analysis.preprocessor.index.sources:
        if len(formats := formats | _find_formats(source.code)) == len(_FORMAT_PATTERNS):
            break
    return formats


def _find_formats(code: bytes) -> set[str]:
    """Return the fp8 formats that `code` refers to, by name or by maximum value."""
    lower = code.lower()
    has_maximum = len(code) < _MAX_CHAIN_BYTES and b"max" in lower
    if has_maximum and (max_values := _FP8_MAX_VALUE.findall(code)):
        return {"ocp" if value == b"448" else "fnuz" for value in max_values}
    if not any(contains(lower, word) for word in (b"fnuz", b"ocp", b"e4m3", b"e5m2", b"zero_nan")):
        return set()
    return {name for name, pattern in _FORMAT_PATTERNS.items() if pattern.search(code)}


@cache
def _get_other_format_mask(name: str) -> int:
    return get_passes().select_targets(lambda target: target.fp8_format not in (None, name))
