"""Exposes a tree to clang before and after a patch, with a marker token in every branch."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from subprocess import CompletedProcess
from typing import NamedTuple

from gpucaps.analysis.passes import HOST, get_passes
from gpucaps.analysis.predefined import find_predefined_state
from gpucaps.analysis.tree_analysis import TreeAnalysis, is_production_path
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.edits import Edit, apply_edits
from gpucaps.rewrite.port.device import tokenize_branch
from gpucaps.rewrite.port.model import Relatives
from gpucaps.rewrite.verify.clang import (
    CompileCommand,
    build_pass_flags,
    find_clang,
    read_compile_commands,
    run_clang,
)
from gpucaps.source.model import Branch, Source, SourceFile
from gpucaps.targets import get_all_targets

MARKER_PATTERN = compile_lazily(rb"gpucaps_mark_(\d+)_(\d+)")
PINNED_PREFIX = "GPUCAPS_PINNED"  # prefix for a target macro that the port must not affect
_TARGET_MACRO_PATTERN = compile_lazily(rb"\b__gfx\w+__")
_INCLUDE_PATTERN = compile_lazily(
    rb'#[ \t]*include[ \t]*[<"]((?:[\w+-][\w.+-]*/)*[\w+-][\w.+-]*)[>"]'
)


class TranslationUnit(NamedTuple):
    """A main file for clang, with its entry in the compilation database if it has one."""

    path: str
    command: CompileCommand | None
    embedded_index: int | None = None  # index in `source_pairs`, for source embedded in strings


def list_branches(source: Source) -> list[Branch]:
    """Return the branches of `source` that are outside generated blocks."""
    return [
        branch
        for chain in source.chains
        if not source.file.is_in_generated_block(chain.start)
        for branch in chain.branches
    ]


def _iter_marker_edits(source: Source, source_index: int) -> Iterator[Edit]:
    """Yield edits that add a marker to each branch. Equal branches of a chain share a marker."""
    first_indices: dict[object, int] = {}
    for index, branch in enumerate(list_branches(source)):
        marker_index = first_indices.setdefault((branch.chain, tokenize_branch(branch)), index)
        end = source.code.find(b"\n", branch.directive.end)
        yield Edit(source.file, end, end, b"\ngpucaps_mark_%d_%d" % (source_index, marker_index))


class VerificationWorkspace:
    """Clang file system overlays for the tree of `analysis`, stored in `temp_directory`.

    `originals` has the unpatched contents of the edited files. `source_pairs` lists each source as
    (unpatched, patched). The tree itself is never written.
    """

    def __init__(
        self,
        analysis: TreeAnalysis,
        originals: Mapping[str, bytes],
        relatives: Relatives,
        temp_directory: str,
    ) -> None:
        self.clang, self.temp_directory, self._analysis = find_clang(), temp_directory, analysis
        self.tree = tree = analysis.tree
        self.index, self.commands = analysis.preprocessor.index, read_compile_commands(tree.root)
        originals = {path: data for path, data in originals.items() if path in tree.files}
        self._edited_paths = originals.keys()
        # Unedited files are verified too, because they may contain a check that the port missed.
        names = {*relatives, *relatives.values()}
        files_with_macros = tree.find_files_containing(
            *(get_all_targets()[name].macros[0].encode() for name in names)
        )
        self._verified_paths = {
            *originals,
            *(file.path for file in files_with_macros if is_production_path(file.path)),
        }
        paths = sorted(
            {*self._verified_paths, *(source.file.path for source in self.index.sources)}
        )
        self.original_tree = tree.replace_contents(originals)
        original_files = self.original_tree.files
        self.source_pairs = [
            pair
            for path in paths
            for pair in zip(original_files[path].sources, tree.files[path].sources, strict=False)
        ]
        self._overlays = {
            "unpatched": self._write_overlay("unpatched", originals),
            "before": self._write_marked_overlay("before", [pair[0] for pair in self.source_pairs]),
            "after": self._write_marked_overlay("after", [pair[1] for pair in self.source_pairs]),
        }

    def _write_marked_overlay(self, state: str, sources: list[Source]) -> list[str]:
        """Write copies of `sources` with markers, and return the flags of the overlay `state`."""
        files = {}
        for source_index, source in enumerate(sources):
            copy = SourceFile(source.file.path, "c", source.text)
            edits = [*_iter_marker_edits(source, source_index), *self._iter_pin_edits(source)]
            text = apply_edits(copy, edits) if edits else source.text
            if source.literal_groups:
                self.write_file(f"{state}-{source_index}", text)
            else:
                files[source.file.path] = text
        return self._write_overlay(state, files)

    def _iter_pin_edits(self, source: Source) -> Iterator[Edit]:
        """Yield edits that add PINNED_PREFIX to the target macros that the port skips in `source`.

        A pinned macro keeps the target's own value when the relative's pass is the reference.
        """
        file = source.file
        is_skipped_file = file.path not in self._edited_paths and not is_production_path(file.path)
        for macro in _TARGET_MACRO_PATTERN.finditer(source.code):
            is_excluded = is_skipped_file or self._analysis.is_excluded(file, macro.start())
            if is_excluded and macro[0].decode() in get_passes().mask_by_macro:
                yield Edit(file, macro.start(), macro.start(), PINNED_PREFIX.encode())

    def write_file(self, name: str, data: bytes) -> str:
        path = os.path.join(self.temp_directory, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(data)
        return path

    def _write_overlay(self, name: str, files: Mapping[str, bytes]) -> list[str]:
        """Write an overlay `name` that replaces `files`, and return the flags that load it."""
        roots = [
            {
                "type": "file",
                "name": os.path.join(self.tree.root, path),
                "external-contents": self.write_file(f"{name}/{path}", data),
            }
            for path, data in files.items()
        ]
        overlay = json.dumps(
            {"version": 0, "use-external-names": False, "roots": roots}, ensure_ascii=False
        )
        return ["-ivfsoverlay", self.write_file(f"{name}.json", os.fsencode(overlay))]

    @cached_property
    def units(self) -> list[TranslationUnit]:
        units = (
            TranslationUnit(source.file.path, None, source_index)
            if source.literal_groups
            else self._find_unit(source.file)
            for source_index, (_, source) in enumerate(self.source_pairs)
            if source.file.path in self._verified_paths
        )
        return list(dict.fromkeys(units))

    def _find_unit(self, file: SourceFile) -> TranslationUnit:
        """Return the unit for `file`; for a header, a compiled file that includes it, if any."""
        if file.path in self.commands:
            return TranslationUnit(file.path, self.commands[file.path])
        for path, command in self.commands.items():
            source = self.tree.files[path].source if path in self.tree.files else None
            includes = (
                [directive for directive in source.directives if directive.keyword == "include"]
                if source
                else []
            )
            if source and any(
                file in self.index.get_included_files(source, directive) for directive in includes
            ):
                return TranslationUnit(path, command)
        return TranslationUnit(file.path, None)

    @cached_property
    def _include_names(self) -> set[str]:
        files = (file for file in self.tree.files.values() if file.source)
        return {name.decode() for file in files for name in _INCLUDE_PATTERN.findall(file.data)}

    @cached_property
    def placeholder_flags(self) -> list[str]:
        """Flags that add empty headers, searched last, so that a missing header is not fatal."""
        for include_name in self._include_names - {
            name.rpartition("/")[0] for name in self._include_names
        }:
            with suppress(OSError):  # a header and a directory have the same name
                self.write_file(f"missing/{include_name}", b"")
        return ["-idirafter", os.path.join(self.temp_directory, "missing")]

    @cached_property
    def _include_flags(self) -> list[str]:
        """Flags that search each directory of the tree against which an `#include` resolves."""
        directories: dict[str, None] = {}
        for path in self.tree.files:
            offsets = [0, *(match.end() for match in re.finditer("/", path))]
            directories.update(
                (path[:offset], None) for offset in offsets if path[offset:] in self._include_names
            )
        return [f"-idirafter{os.path.join(self.tree.root, directory)}" for directory in directories]

    @cached_property
    def _hip_define_flags(self) -> list[str]:
        """Flags for the macros that a usual HIP build of the tree defines, such as GGML_USE_HIP."""
        names = {
            name for _, new in self.source_pairs for chain in new.chains for name in chain.names
        }
        states = {
            name: find_predefined_state(name, strict=False, opencl=False) or {}
            for name in sorted(names)
        }
        return [
            f"-D{name}"
            for name, state in states.items()
            if state.get(1, 0) & HOST and name != "true"
        ]

    def run_pass(
        self, unit: TranslationUnit, pass_name: str, flags: Sequence[str], state: str
    ) -> CompletedProcess[bytes]:
        """Run clang on `unit` for `pass_name`, with the extra `flags`.

        `state` is "before" or "after" for the copies with markers, or "unpatched" or "patched".
        """
        opencl = self.tree.files[unit.path].language == "opencl"
        unit_flags = list(unit.command.flags) if unit.command else self._include_flags
        if not unit.command and not opencl and pass_name != "nvidia":
            unit_flags = [*unit_flags, *self._hip_define_flags]
        if unit.path.endswith(".c"):
            unit_flags = [flag for flag in unit_flags if not flag.startswith("-std=")]
        main_path = os.path.join(self.tree.root, unit.path)
        if unit.embedded_index is not None:
            main_path = os.path.join(self.temp_directory, f"{state}-{unit.embedded_index}")
        flags = [*build_pass_flags(self.clang, pass_name, opencl=opencl), *unit_flags, *flags]
        directory = unit.command.directory if unit.command else self.tree.root
        return run_clang(self.clang, [*flags, *self._overlays.get(state, ()), main_path], directory)
