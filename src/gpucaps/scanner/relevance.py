"""Makes a finding a note if it is in a test, or concerns only targets that the build rejects."""

import posixpath
import re
from collections.abc import Iterator

from gpucaps.analysis.host import HostCheck
from gpucaps.analysis.host_masks import get_matched_mask, get_true_false_masks
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.relatives import select_targets_with_relative
from gpucaps.analysis.target_lists import get_appended_mask, is_general_list
from gpucaps.analysis.target_masks import add_containing_generics, union_masks
from gpucaps.analysis.tree_analysis import TreeAnalysis, is_production_path
from gpucaps.fast_typing import NamedTuple
from gpucaps.lazy_regex import compile_lazily
from gpucaps.scanner.raw_finding import RawFinding
from gpucaps.source.lexer import blank_non_code
from gpucaps.source.model import SourceFile

_RESTRICTIVE_NAME = compile_lazily(
    r"(?i)(?=.*(?:supported|allowed|valid))(?=.*(?:arch|gpu|target|gfx))"
)
_SETUP_SCRIPT = compile_lazily(r"(?:^|/)\w*setup\w*\.py$")
_VENDORED_PROJECT = compile_lazily(
    r"(?i)(?:.*/)?(?:(?:third|3rd)[_-]?party|extern(?:al)?|vendor|deps)/[^/]+/"
)
_ARGUMENTS = rb"\((?:[^()]|\([^()]*\))*\)"
# Matches after a condition, in blanked code, if the first statement that is no message fails.
# A Python statement must be indented, or it follows the `if`.
_FAILING_BODY = (
    rb"[\s):]*(?:(?:print|message|[\w.]+\.(?:error|warning))\s*%b\s*)*?" % _ARGUMENTS
    + rb"(?:(?<=[ \t])(?:raise\b|(?:sys\.)?exit\s*\()|message\s*\(\s*(?:FATAL|SEND)_ERROR)"
)
_MEMBERSHIP_TEST = (
    rb"(?:\bnot\s+in\s+|\bNOT\s[^()\n]*\bIN_LIST\s+)%(name)b\b%(failure)b"
    rb"|\bassert\s[^=:]{0,80}?\bin\s+%(name)b\b"
)


class Rejection(NamedTuple):
    """Describes a list or a condition with which a build file refuses targets."""

    check: HostCheck
    directory: str  # the prefix of the paths that the build file compiles
    target_mask: int  # excludes the targets that a port can add
    is_enforced: bool  # the build is seen to fail for them


def iter_rejections(analysis: TreeAnalysis) -> Iterator[Rejection]:
    """Yield each list like SUPPORTED_ARCHS, and each condition that fails for unlisted targets."""
    files = analysis.tree.files
    checks = [
        check
        for check in analysis.production_checks
        if check.kind in ("allow-list", "condition") and _is_build_file(files[check.path])
    ]
    enforced_by_check = {}
    for check in checks:
        if check.kind == "condition":
            if _is_failing_condition(files[check.path], check):
                enforced_by_check[check] = True
        elif _RESTRICTIVE_NAME.match(check.name) and is_general_list(check):
            enforced_by_check[check] = _is_enforced_list(files[check.path], check)
    if not enforced_by_check:
        return
    accepted_mask = union_masks(
        get_matched_mask(check) | get_appended_mask(files[check.path], check)
        for check in checks
        if check.kind == "allow-list" or check in enforced_by_check
    )
    other_mask = get_passes().target_mask & ~add_containing_generics(accepted_mask)
    target_mask = other_mask & ~select_targets_with_relative(other_mask, accepted_mask)
    for check, is_enforced in enforced_by_check.items():
        yield Rejection(check, _get_build_directory(check.path), target_mask, is_enforced)


class RelevanceFilter:
    """Lowers the severity of the findings that no build of the tree can show."""

    def __init__(self, analysis: TreeAnalysis) -> None:
        self._analysis = analysis
        self._rejections = list(iter_rejections(analysis))

    def demote_finding(self, finding: RawFinding) -> RawFinding:
        """Return `finding` without rejected targets, or as a note if it is irrelevant."""
        if finding.severity == "note":
            return finding
        # A list that is only a default does not keep a user from building wrong code.
        is_silent_error = finding.severity == "error" and not finding.is_compile_error
        rejected_mask = union_masks(
            rejection.target_mask
            for rejection in self._rejections
            if finding.file.path.startswith(rejection.directory)
            and (rejection.is_enforced or not is_silent_error)
        )
        if finding.target_mask & ~rejected_mask:
            finding = finding._replace(target_mask=finding.target_mask & ~rejected_mask)
        elif finding.target_mask:
            template = f"{finding.template} (not in the tree's list of supported targets)"
            return finding._replace(severity="note", template=template)
        return finding if self._is_production(finding.file) else finding._replace(severity="note")

    def _is_production(self, file: SourceFile) -> bool:
        """Return whether `file` is outside tests and docs, or is included by a file that is."""
        if is_production_path(file.path):
            return True
        if file.is_translation_unit:
            return False
        name = posixpath.basename(file.path).encode(errors="surrogateescape")
        directive = re.compile(rb'#\s*include\s*["<](?:\.\.?/)*((?:\S*/)?%b)[">]' % re.escape(name))
        return any(
            f"/{file.path}".endswith("/" + path.decode(errors="surrogateescape"))
            and (b"/" in path or is_production_path(posixpath.dirname(file.path) + "/"))
            for other in self._analysis.tree.iter_files_containing(name)
            if is_production_path(other.path)
            for path in directive.findall(other.data)
        )


def _is_build_file(file: SourceFile) -> bool:
    return file.language == "cmake" or (
        file.language == "python"
        and bool(_SETUP_SCRIPT.search(file.path) or b"offload-arch" in file.data)
    )


def _is_failing_condition(file: SourceFile, check: HostCheck) -> bool:
    """Return whether `check` stops the build for exactly the targets that it does not match."""
    matched_mask = get_matched_mask(check)
    true_mask, false_mask = get_true_false_masks(check)
    line_start = file.data.rfind(b"\n", 0, check.start) + 1
    if not true_mask or true_mask & matched_mask or not false_mask & matched_mask:
        return False
    # An indented condition may belong to an optional feature, and an `elif` follows other tests.
    if not file.data.startswith((b"if", b"IF"), line_start):
        return False
    return bool(
        re.compile(_FAILING_BODY).match(blank_non_code(file.data, file.language), check.end)
    )


def _is_enforced_list(file: SourceFile, check: HostCheck) -> bool:
    """Return whether `file` fails for a target that is not in the list of `check`."""
    name = re.escape(check.name.encode("latin-1"))
    pattern = _MEMBERSHIP_TEST % {b"name": name, b"failure": _FAILING_BODY}
    return bool(re.search(pattern, blank_non_code(file.data, file.language)))


def _get_build_directory(path: str) -> str:
    """Return the directory, with its slash, of the project that the build file `path` is for."""
    if path.endswith("CMakeLists.txt") or _SETUP_SCRIPT.search(path):
        return path[: path.rfind("/") + 1]
    vendored = _VENDORED_PROJECT.match(path)
    return vendored[0] if vendored else ""
