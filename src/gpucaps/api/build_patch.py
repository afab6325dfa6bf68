"""Plans the patch of a build step: a target is ported only if `scan` reports an error for it."""

from collections.abc import Sequence

from gpucaps.analysis.packs import load_pack_settings
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.errors import Declined
from gpucaps.rewrite.engine import Patch, apply_changes, plan_stages
from gpucaps.scanner.engine import find_errors
from gpucaps.scanner.model import Finding
from gpucaps.source.tree import Tree
from gpucaps.targets import find_target

_MAX_LISTED_ERROR_COUNT = 10


def plan_build_stages(
    tree: Tree, port_targets: Sequence[str], packs: Sequence[str], build_targets: Sequence[str]
) -> list[Patch]:
    """Return the stages that make `tree` consistent for `build_targets`, or raise Declined."""
    known_targets = [target for target in build_targets if find_target(target)]
    # The errors replace the notes on mismatches, which also concern targets that are not built.
    stages = plan_stages(tree, port_targets, packs, note_mismatches=False)
    errors = _find_remaining_errors(tree, stages, packs, known_targets)
    failing_targets = [
        target for target in known_targets if any(target in error.targets for error in errors)
    ]
    reason = f"A port to {', '.join(failing_targets)} does not fix these errors."
    if set(failing_targets) - set(port_targets):
        try:
            all_targets = list(dict.fromkeys([*port_targets, *failing_targets]))
            stages = plan_stages(tree, all_targets, packs, note_mismatches=False)
            errors = _find_remaining_errors(tree, stages, packs, known_targets)
        except Declined as decline:
            reason = str(decline)
    if errors:
        raise Declined(_format_errors(errors, reason))
    notes = tuple(
        f"not checked for {target}, which the database lacks"
        for target in build_targets
        if target not in known_targets
    )
    return [*stages[:-1], stages[-1]._replace(notes=notes)]


def _find_remaining_errors(
    tree: Tree, stages: Sequence[Patch], packs: Sequence[str], targets: Sequence[str]
) -> list[Finding]:
    if not targets:
        return []
    for stage in stages:
        tree = apply_changes(tree, stage.changes)
    settings = load_pack_settings(tree.root, [*tree.files, *tree.other_paths], packs)
    analysis = TreeAnalysis(tree, settings, get_passes().get_mask(targets))
    return [error for error in find_errors(analysis) if set(error.targets) & set(targets)]


def _format_errors(errors: Sequence[Finding], reason: str) -> str:
    targets = ", ".join(dict.fromkeys(target for error in errors for target in error.targets))
    return "\n".join(
        [
            f"a build for {targets} would be wrong; no files were modified",
            *(
                f"  {error.path}:{error.line}: {error.message}"
                for error in errors[:_MAX_LISTED_ERROR_COUNT]
            ),
            reason,
            "Fix the errors, or mark a false one with a `gpucaps: ignore` comment.",
        ]
    )
