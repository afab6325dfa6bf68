"""Compute and cache the facts about a source tree that scan rules and ports share."""

import fnmatch
import os
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import cached_property, lru_cache

from gpucaps.analysis.branch_coverage import BranchCoverage
from gpucaps.analysis.constants import HostChoice, iter_host_choices
from gpucaps.analysis.host import HostCheck, HostFile, find_host_checks
from gpucaps.analysis.host.numeric_checks import NumericContext, build_numeric_context
from gpucaps.analysis.host_masks import get_matched_mask
from gpucaps.analysis.index import MacroIndex
from gpucaps.analysis.packs import PackSettings, get_host_language, load_pack_settings
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.preprocessor import AssumedValue, Preprocessor
from gpucaps.analysis.stubs import StubClassifier, has_kernel_launch
from gpucaps.analysis.suppression import SuppressionIndex
from gpucaps.analysis.target_masks import get_bit_target, get_generic_mask, iter_bits, union_masks
from gpucaps.errors import GpucapsError
from gpucaps.fast_typing import Self
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.model import Branch, Chain, Source, SourceFile
from gpucaps.source.tree import Skipped, Tree, read_tree
from gpucaps.targets import get_all_targets, parse_name, resolve_retired_name

MAX_HOST_BYTES = 1 << 20
REMOVED_WAVE_MACROS = ("__AMDGCN_WAVEFRONT_SIZE", "__AMDGCN_WAVEFRONT_SIZE__")
DOCS_OR_CI_PATH = compile_lazily(r"(?i)(?:^|/)(?:docs?|documentation|ci|\.\w+)/")
_FAMILY_STEM = compile_lazily(r"(?<=[cr])dna|navi")
_TARGET_NAME = compile_lazily(r"(?i)gfx(?:[\d_]+generic|[0-9a-f]+)")
_TEST_PATH = compile_lazily(
    r"(?i)(?:^|/)(?:(?:\w+_|g|unit)?test(?:s|ing)?/|(?:test_[^/]*|conftest\.py|\w+_tests?\.\w+)$)"
)


class TreeAnalysis:
    """The device branches and host checks of one tree. Each result is computed on first use."""

    def __init__(self, tree: Tree, pack_settings: PackSettings, requested_mask: int = 0) -> None:
        """Analyze `tree`. `requested_mask` holds the targets given with `--target`, if any."""
        self.tree = tree
        self.pack_settings = pack_settings
        self.requested_mask = requested_mask
        self.scope_mask = requested_mask or get_passes().target_mask
        self.preprocessor = _build_preprocessor(tree, pack_settings)
        self.suppressions = SuppressionIndex(pack_settings)
        self._coverage_cache: dict[Chain, list[BranchCoverage]] = {}

    def copy_with_all_files(self) -> Self:
        """Return a copy that parses host code in every file.

        A numeric check can occur in a file that contains no target name.
        """
        analysis = copy(self)
        for dependent in (
            TreeAnalysis.numeric_context,
            TreeAnalysis.host_checks,
            TreeAnalysis.production_checks,
            TreeAnalysis.runtime_checks_by_file,
            TreeAnalysis.host_choices,
            TreeAnalysis.condition_masks,
        ):
            vars(analysis).pop(dependent.attrname, None)  # type: ignore[union-attr]
        analysis.host_files = list(self.tree.files.values())
        return analysis

    @cached_property
    def host_files(self) -> list[SourceFile]:
        """The files in which host code is parsed."""
        return [
            file
            for file in self._candidate_files
            if len(file.buffer) <= MAX_HOST_BYTES and is_production_path(file.path)
        ]

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        """The files that were not analyzed, or only in part, each with the reason."""
        reason = f"the file is over {MAX_HOST_BYTES >> 20} MiB, so only its directives were read"
        oversized = (file for file in self._candidate_files if len(file.buffer) > MAX_HOST_BYTES)
        skipped = [*self.preprocessor.skipped, *(Skipped(file.path, reason) for file in oversized)]
        if formula := self.numeric_context.conflicting_formula:
            reason = (
                f"`{' '.join(formula.decode('latin-1').split())}` does not match the tree's "
                "numbering of targets, so no comparison of that number was evaluated"
            )
            skipped.append(Skipped(self.tree.find_files_containing(formula)[0].path, reason))
        return tuple(skipped)

    @cached_property
    def _candidate_files(self) -> list[SourceFile]:
        """The files that may contain a host check, by substring search.

        Family names are searched only if the device code has family macros to compare with. A file
        that launches a kernel is included, since it may call a predicate and name no target.
        """
        substrings = [b"gfx"]
        for stem in set(_FAMILY_STEM.findall(" ".join(self.preprocessor.index.aliases).lower())):
            substrings += [stem.encode(), stem.upper().encode()]
        if self.pack_settings.target_encoding:
            substrings += map(str.encode, self.pack_settings.target_encoding.variables)
        files = set(self.tree.find_files_containing(*substrings))
        if self.divergent_chains:
            files.update(source.file for source in self.preprocessor.index.sources)
            translation_units = self.tree.select_files(lambda file: file.is_translation_unit)
            files.update(translation_units.find_files_containing(b"<<<", b"LaunchKernel"))
        return sorted(files, key=lambda file: file.path)

    @cached_property
    def numeric_context(self) -> NumericContext:
        """The tree's integer encoding of targets, and the constants that use it."""
        texts = (file.buffer for file in self.host_files if file.language in ("c", "opencl"))
        return build_numeric_context(texts, self.pack_settings.target_encoding)

    @cached_property
    def host_checks(self) -> tuple[HostCheck, ...]:
        """Every host check and target list, except those in blocks that gpucaps generated."""
        files = self.tree.files
        host_files = [
            HostFile(file.path, get_host_language(file), file.buffer)
            for file in self.host_files
            if files[file.path].language != "make"
        ]
        checks = find_host_checks(host_files, self.pack_settings.helpers, self.numeric_context)
        return tuple(
            check for check in checks if not files[check.path].is_in_generated_block(check.start)
        )

    @cached_property
    def production_checks(self) -> list[HostCheck]:
        """The host checks outside tests, documentation and CI files."""
        return [check for check in self.host_checks if is_production_path(check.path)]

    @cached_property
    def named_mask(self) -> int:
        """The mask of the targets that device conditions and production checks name."""
        identifiers = {
            name.lower() for macro in self.tested_macros for name in _TARGET_NAME.findall(macro)
        }
        mask = get_passes().get_mask(identifier.replace("_", "-") for identifier in identifiers)
        for check in self.production_checks:
            if check.kind in ("condition", "allow-list"):
                literals = (
                    literal for comparison in check.comparisons for literal in comparison.literals
                )
                mask |= get_passes().get_mask(
                    literal.text.partition(":")[0] for literal in literals
                )
        return mask

    @cached_property
    def reportable_mask(self) -> int:
        """The mask of the targets to report even if a check names no relative of theirs.

        This is `requested_mask` if set. Otherwise it is every target whose major version is at
        least the oldest that the tree names.
        """
        if self.requested_mask:
            return self.requested_mask
        named_mask = self.named_mask
        for macro in self.tested_macros:
            named_mask |= get_passes().mask_by_macro.get(macro, 0)
        # Obsolete checks remain in source, so a major version that predates the generic targets
        # counts only if a build file lists it.
        oldest_generic_major = min(
            get_bit_target(bit).major for bit in iter_bits(get_generic_mask())
        )
        named_majors = [
            max(oldest_generic_major, get_bit_target(bit).major) for bit in iter_bits(named_mask)
        ]
        listed_majors = [get_bit_target(bit).major for bit in iter_bits(self.build_list_mask)]
        oldest_major = min((named_majors or [oldest_generic_major]) + listed_majors)
        return get_passes().select_targets(lambda target: target.major >= oldest_major)

    @cached_property
    def build_list_mask(self) -> int:
        """The mask of the targets in the allow-lists of the build files."""
        return union_masks(
            get_matched_mask(check)
            for check in self.production_checks
            if check.kind == "allow-list" and check.language != "c"
        )

    @cached_property
    def forces_wave64(self) -> bool:
        """Whether a build file passes `-mwavefrontsize64`."""
        return bool(self.tree.build_subtree.find_files_containing(b"-mwavefrontsize64"))

    @cached_property
    def tested_macros(self) -> set[str]:
        """Every identifier in the conditions of the target-dependent chains."""
        return {name for chain in self.preprocessor.chains for name in chain.names}

    @cached_property
    def named_mask_by_source(self) -> dict[Source, int]:
        """For each source, the mask of the targets whose `__gfxN__` macro it tests."""
        masks: dict[Source, int] = {}
        for chain in self.preprocessor.chains:
            chain_masks = (
                get_passes().mask_by_macro.get(name, 0) for name in chain.names if name.islower()
            )
            masks[chain.source] = masks.get(chain.source, 0) | union_masks(chain_masks)
        return masks

    def get_coverages(self, chain: Chain) -> list[BranchCoverage]:
        """Return the coverage of each branch of `chain`, and of its fall-through if it has one.

        A branch that depends on a build option is assigned every target that can select it.
        """
        if chain not in self._coverage_cache:
            rows, reaching_mask = (
                self.preprocessor.evaluate_chain(chain),
                self.get_branch_mask(chain.parent),
            )
            selections = [(row.branch, row.selected) for row in rows] + [
                (None, rows[-1].fallthrough)
            ]
            all_targets_mask = get_passes().target_mask
            # The lowest bit is the oldest target. No condition tests it, so it selects the default.
            oldest_target_bit = all_targets_mask & -all_targets_mask
            self._coverage_cache[chain] = coverages = []
            for branch, selection in selections[: len(selections) - chain.has_else]:
                definite_mask = selection.definite & all_targets_mask
                mask = definite_mask or selection.possible
                is_default = bool(mask & oldest_target_bit)
                coverages.append(
                    BranchCoverage(branch, reaching_mask & mask, is_default, bool(definite_mask))
                )
        return self._coverage_cache[chain]

    def get_branch_mask(self, branch: Branch | None) -> int:
        """Return the mask of the targets that select `branch`; all targets if it is None."""
        return (
            self.get_coverages(branch.chain)[branch.index].selected_mask
            if branch
            else get_passes().target_mask
        )

    @cached_property
    def divergent_chains(self) -> list[Chain]:
        """The chains in which targets select different branches."""
        return [chain for chain in self.preprocessor.chains if self.is_divergent(chain)]

    @cached_property
    def stubs_by_chain(self) -> dict[Chain, list[BranchCoverage]]:
        """For each divergent chain, the branches that are stubs beside a nontrivial branch."""
        classifier = StubClassifier(self.pack_settings.stubs)
        return {
            chain: classifier.find_stub_branches(chain, self.get_coverages(chain))
            for chain in self.divergent_chains
        }

    def is_divergent(self, chain: Chain) -> bool:
        """Return whether targets select different branches of `chain`."""
        return len({coverage.selected_mask for coverage in self.get_coverages(chain)} - {0}) > 1

    def iter_enclosing_coverages(self, source: Source, offset: int) -> Iterator[BranchCoverage]:
        """Yield the coverage of each divergent branch around `offset`, innermost first."""
        for branch in source.iter_enclosing_branches(offset):
            if self.preprocessor.index.has_target_condition(branch.chain) and self.is_divergent(
                branch.chain
            ):
                yield self.get_coverages(branch.chain)[branch.index]

    @cached_property
    def runtime_checks_by_file(self) -> dict[SourceFile, list[HostCheck]]:
        """The production checks that are evaluated at run time, by file."""
        checks_by_file: dict[SourceFile, list[HostCheck]] = {}
        for check in self.production_checks:
            if check.kind == "condition" and check.language != "cmake":
                checks_by_file.setdefault(self.tree.files[check.path], []).append(check)
        return checks_by_file

    @cached_property
    def host_choices(self) -> list[HostChoice]:
        """The constants that run-time checks select by target."""
        return [
            choice
            for file, checks in self.runtime_checks_by_file.items()
            for choice in iter_host_choices(checks, file.data)
        ]

    def iter_launcher_checks(self, kernel_name: str) -> Iterator[list[HostCheck]]:
        """Yield the run-time checks of each file that launches `kernel_name`."""
        for file, checks in self.runtime_checks_by_file.items() if kernel_name else ():
            if has_kernel_launch(file, kernel_name):
                yield checks

    def get_distinguished_mask(self, reference_mask: int) -> int:
        """Return the mask of targets that a host check separates from one in `reference_mask`."""
        mask = 0
        for _, check_mask in self.condition_masks:
            mask |= ~check_mask if check_mask & reference_mask else 0
        return mask & get_passes().target_mask

    @cached_property
    def condition_masks(self) -> list[tuple[HostCheck, int]]:
        """Each production condition, with the mask of the targets that it matches."""
        conditions = (check for check in self.production_checks if check.kind == "condition")
        return [(check, get_matched_mask(check)) for check in conditions]

    def is_excluded(self, file: SourceFile, offset: int) -> bool:
        """Return whether a `[[leave]]` entry of a rule pack matches `offset` in `file`."""
        return self.pack_settings.is_excluded(file, offset)


def _build_preprocessor(tree: Tree, pack_settings: PackSettings) -> Preprocessor:
    """Model clang 22 on `tree`, with each of `pack_settings.target_macros` set for one target."""
    bit_by_macro = {
        macro: get_passes().bit_by_name[target]
        for target in get_all_targets()
        for macro in pack_settings.get_target_macros(target)
    }
    index = MacroIndex(tree, bit_by_macro)
    assumptions: dict[str, AssumedValue] = dict.fromkeys(REMOVED_WAVE_MACROS)
    for pattern in pack_settings.get_target_macros("gfx*"):
        assumptions.update(dict.fromkeys(fnmatch.filter(index.referencing_files, pattern)))
    assumptions.update({macro: {1: bit} for macro, bit in bit_by_macro.items()})
    return Preprocessor(index, assume=assumptions)


def analyze_tree(
    root: str | os.PathLike[str],
    targets: Iterable[str] = (),
    packs: Iterable[str] = (),
    progress: Callable[[str], None] = lambda message: None,
) -> TreeAnalysis:
    """Read the tree at `root` and its rule packs, plus `packs`, for a report on `targets`."""
    target_names = [resolve_retired_name(parse_name(name)) for name in targets]
    if unknown_names := [name for name in target_names if name not in get_all_targets()]:
        raise GpucapsError(
            f"{unknown_names[0]} is not in the database; docs/extending.md shows how to add it"
        )
    tree = read_tree(root, progress)
    pack_settings = load_pack_settings(tree.root, [*tree.files, *tree.other_paths], packs)
    return TreeAnalysis(tree, pack_settings, get_passes().get_mask(target_names))


@lru_cache(maxsize=4096)
def is_production_path(path: str) -> bool:
    """Return whether `path` is outside tests, docs and CI, whose target names imply no support."""
    return not DOCS_OR_CI_PATH.search(path) and not _TEST_PATH.search(path)
