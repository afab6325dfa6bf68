"""Run a port and a feature patch on a tree, as one locked transaction."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

from gpucaps.errors import GpucapsError
from gpucaps.rewrite import undo_record
from gpucaps.rewrite.edits import Change, Edit, build_changes
from gpucaps.rewrite.writer import lock_tree
from gpucaps.source.tree import Skipped, Tree, read_tree

if TYPE_CHECKING:
    from gpucaps.analysis.packs import PackSettings


class Rewrite(NamedTuple):
    """One edited line, with the targets that the edit enables."""

    path: str
    line: int  # in the unpatched file
    gained: tuple[str, ...]


class Patch(NamedTuple):
    """The result of `patch` or `revert`."""

    edits: tuple[Rewrite, ...]
    changes: tuple[Change, ...]
    relatives: Mapping[str, str] = {}  # from each ported target to its relative
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()

    def diff(self) -> bytes:
        """Return `changes` as a unified diff."""
        from gpucaps.rewrite.diffs import format_unified_diff

        return format_unified_diff(self.changes)


def patch_tree(
    root: str,
    plan: Callable[[Tree], Sequence[Patch]],
    packs: Sequence[str],
    *,
    write: bool,
    verify: bool,
    progress: Callable[[str], None],
) -> Patch:
    """Apply the stages that `plan` returns for the tree at `root`, as one run."""
    if verify:
        if not write:
            raise GpucapsError(
                "--verify cannot be combined with --diff or --check: it compiles the patched files"
            )
        from gpucaps.rewrite.verify import verifier

        verifier.find_clang()  # fail before any file is written
    with lock_tree(root):
        if write:
            undo_record.roll_back_pending_records(root)
        stages = plan(read_tree(root, progress))
        result = reduce(_combine_stages, stages)
        if not (write and result.changes):
            return result
        # The verifier compiles the files on disk, and each stage has its own rules.
        changing_stages = [stage for stage in stages if stage.changes]
        for stage in changing_stages if verify else changing_stages[-1:]:
            is_last = stage is changing_stages[-1]
            changes = result.changes if is_last else stage.changes
            with undo_record.apply_transaction(root, changes, commit=is_last):
                if verify:
                    originals = {path: old for path, old, _ in stage.changes if old is not None}
                    summary = verifier.verify_patch(
                        root, originals, stage.relatives, progress, packs
                    )
                    result = result._replace(notes=(*result.notes, summary))
    return result


def plan_stages(
    tree: Tree, port_targets: Sequence[str], packs: Sequence[str], *, note_mismatches: bool = True
) -> list[Patch]:
    """Return the port of `tree` to `port_targets`, if any, then the feature patch of its result.

    With `note_mismatches`, the last stage's notes list the mismatches of the targets it enables.
    """
    if not port_targets:
        return [_build_feature_patch(tree, packs, note_mismatches)]
    port = _build_port(tree, port_targets, packs)
    return [port, _build_feature_patch(apply_changes(tree, port.changes), packs, note_mismatches)]


def apply_changes(tree: Tree, changes: Sequence[Change]) -> Tree:
    return tree.replace_contents({path: after for path, _, after in changes if after is not None})


def _combine_stages(first: Patch, second: Patch) -> Patch:
    """Return the patch that has the effect of `first` and then `second`."""
    first_changes = {change.path: change for change in first.changes}
    changes = first_changes | {
        change.path: change._replace(before=first_changes.get(change.path, change).before)
        for change in second.changes
    }
    gained = {(path, line): targets for path, line, targets in first.edits}
    for path, line, targets in second.edits:
        if path in first_changes:
            from gpucaps.rewrite.diffs import find_original_line

            _, before, after = first_changes[path]
            line = find_original_line(before or b"", after or b"", line)
        gained[path, line] = tuple(dict.fromkeys([*gained.get((path, line), ()), *targets]))
    return Patch(
        tuple(Rewrite(*location, targets) for location, targets in sorted(gained.items())),
        tuple(change for _, change in sorted(changes.items())),
        first.relatives,
        tuple(dict.fromkeys([*first.skipped, *second.skipped])),
        (*first.notes, *second.notes),
    )


def _build_feature_patch(tree: Tree, packs: Sequence[str], note_mismatches: bool) -> Patch:
    from gpucaps.analysis.branch_content import find_exact_features

    # Most trees use no exact builtin, so skip the analysis, unless `packs` must be validated.
    files = tree.find_files_containing(b"__builtin_amdgcn_")
    if not packs and not any(find_exact_features(file.data) for file in files):
        return Patch((), (), skipped=tree.skipped)
    from gpucaps.analysis.packs import load_pack_settings
    from gpucaps.analysis.preprocessor import Preprocessor
    from gpucaps.rewrite.feature_patch import build_feature_edits

    pack_settings = load_pack_settings(tree.root, [*tree.files, *tree.other_paths], packs)
    preprocessor = Preprocessor(tree)
    edits = build_feature_edits(preprocessor, pack_settings)
    noted_targets = {target for edit in edits for target in edit.gained if note_mismatches}
    return Patch(
        _summarize_edits(edits),
        tuple(build_changes(edits)),
        skipped=preprocessor.skipped,
        notes=tuple(_iter_mismatch_notes(tree, pack_settings, noted_targets)),
    )


def _iter_mismatch_notes(
    tree: Tree, pack_settings: "PackSettings", targets: Collection[str]
) -> Iterator[str]:
    """Describe each host and device mismatch that makes the results of one of `targets` wrong."""
    if not targets:
        return
    from gpucaps.analysis.mismatches import find_mismatch_errors
    from gpucaps.analysis.passes import get_passes
    from gpucaps.analysis.tree_analysis import TreeAnalysis

    passes = get_passes()
    mismatches = find_mismatch_errors(TreeAnalysis(tree, pack_settings, passes.get_mask(targets)))
    for mismatch in mismatches:
        location = f"{mismatch.file.path}:{mismatch.file.get_line_number(mismatch.offset)}"
        yield f"{location}: host-device-mismatch: {mismatch.format_message()}"
    if mismatches:
        yield "these mismatches remain; before you build for such a target, add --port TARGET"


def _build_port(tree: Tree, targets: Sequence[str], packs: Sequence[str]) -> Patch:
    from gpucaps.rewrite.port import plan_tree_port

    port = plan_tree_port(tree, targets, packs)
    changes = tuple(build_changes(port.edits, port.created_files))
    creations = (
        Rewrite(path, 1, (target,)) for path, target in port.target_by_created_path.items()
    )
    rewrites = tuple(sorted([*_summarize_edits(port.edits), *creations]))
    return Patch(rewrites, changes, port.relatives, tree.skipped, tuple(port.notes))


def _summarize_edits(edits: Sequence[Edit]) -> tuple[Rewrite, ...]:
    """Group `edits` by line. A multi-line directive is reported at its first line."""
    targets_by_location: dict[tuple[str, int], dict[str, None]] = {}
    for edit in edits:
        if edit.gained:
            location = edit.file.path, edit.file.get_line_number(_find_report_offset(edit))
            targets_by_location.setdefault(location, {}).update(dict.fromkeys(edit.gained))
    return tuple(
        Rewrite(*location, tuple(targets))
        for location, targets in sorted(targets_by_location.items())
    )


def _find_report_offset(edit: Edit) -> int:
    """Return the offset of the directive that contains `edit`, or else `edit.start`."""
    for source in edit.file.sources:
        line_start = source.code.rfind(b"\n", 0, edit.start) + 1
        line = source.code[line_start : edit.start + 1]
        if line.lstrip().startswith(b"#") and not line.endswith(b" "):
            return line_start + line.index(b"#")
    return edit.start
