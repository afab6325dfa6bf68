"""Indexes the macros that each file defines and references, and the files that it includes.

The index is built from one regular expression search per file. It may list a file for a directive
in a comment; the queries that return a `Source` lex the file and are exact.
"""

import posixpath
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.directive_search import HEADER_NAME, IDENTIFIER, find_header_names
from gpucaps.source.directives import Directive
from gpucaps.source.expression_parser import Node, parse_expression
from gpucaps.source.model import Chain, Source, SourceFile
from gpucaps.source.search import iter_line_matches
from gpucaps.source.tree import Tree

# The compiler's target-dependent macros and builtins, and misspellings of them.
TARGET_MACRO = compile_lazily(
    r"_{0,2}(?:gfx|GFX)\d\w*__|__(?:gfx|GFX)\d\w*|__AMDGCN_WAVEFRONT_SIZE\w*|__amdgcn_\w+"
    r"|__builtin_amdgcn_\w+"
)


class MacroIndex:
    def __init__(self, tree: Tree, per_target_macros: Iterable[str] = ()) -> None:
        """Index `tree`, whose build defines `per_target_macros` for some targets only."""
        self.tree = tree
        # The files whose conditions or macro replacement texts contain each identifier.
        self.referencing_files: dict[str, list[SourceFile]] = {}
        self.get_included_files = cache(self._find_included_files)
        self._per_target_macros = set(per_target_macros)
        self._defining_files: dict[bytes, list[SourceFile]] = {}
        self._defining_sources: dict[str, list[Source]] = {}
        self._direct_includes: dict[SourceFile, set[SourceFile]] = {}
        self._include_closures: dict[SourceFile, set[SourceFile]] = {}
        self._header_candidates: dict[bytes, list[SourceFile]] = {}
        for file in tree.c_subtree.files.values():
            defined_names, referenced_names = file.macro_names
            for macro in defined_names:
                self._defining_files.setdefault(macro, []).append(file)
            for name in referenced_names:
                self.referencing_files.setdefault(name, []).append(file)

    def find_referenced_names(self, stems: Iterable[str]) -> set[str]:
        """Return the keys of `referencing_files` whose lowercase forms contain one of `stems`."""
        # One search of the joined names is ten times as fast as a search of each name.
        text = "\n".join(self.referencing_files).encode()
        lowercase_text = text.lower()
        return {
            text[match.start() : match.end()].decode()
            for stem in stems
            for match in iter_line_matches(IDENTIFIER, lowercase_text, stem.encode())
        }

    def get_defining_sources(self, macro: str) -> list[Source]:
        """Return the sources that contain a `#define` or `#undef` of `macro`."""
        if macro not in self._defining_sources:
            files = self._defining_files.get(macro.encode(), ())
            self._defining_sources[macro] = [
                source for file in files for source in file.sources if macro in source.definitions
            ]
        return self._defining_sources[macro]

    def is_target_macro(self, macro: str) -> bool:
        """Return whether the definition of `macro` depends on the target."""
        return macro in self.aliases or bool(TARGET_MACRO.fullmatch(macro))

    def has_target_condition(self, chain: Chain) -> bool:
        """Return whether a condition of `chain` references a target-dependent macro."""
        return any(map(self.is_target_macro, chain.names))

    @property
    def aliases(self) -> set[str]:
        """The tree's macros whose definitions depend on the target, directly or transitively."""
        return self._aliases_and_files[0]

    @cached_property
    def sources(self) -> list[Source]:
        """The sources of the files whose directives reference a target macro or an alias."""
        files = sorted(self._aliases_and_files[1], key=lambda file: file.path)
        return [source for file in files for source in file.sources]

    @cached_property
    def _aliases_and_files(self) -> tuple[set[str], set[SourceFile]]:
        """The aliases, and the files that were lexed to find them."""
        aliases = set(self._per_target_macros)
        files: set[SourceFile] = set()
        dependents: dict[str, list[str]] = {}
        pending = [
            name
            for name in self.referencing_files
            if name in aliases or TARGET_MACRO.fullmatch(name)
        ]
        visited = set()
        while pending:
            visited.add(name := pending.pop())
            for file in set(self.referencing_files.get(name, ())) - files:
                files.add(file)
                for macro, dependency in _iter_macro_dependencies(file):
                    dependents.setdefault(dependency, []).append(macro)
                    if dependency in visited:
                        dependents.setdefault(name, []).append(macro)
            new_aliases = set(dependents.pop(name, ())) - aliases
            aliases |= new_aliases
            pending += new_aliases
        return aliases, files

    def _find_included_files(self, source: Source, directive: Directive) -> set[SourceFile]:
        """Return the files of the tree that the `#include` `directive` can reach transitively."""
        match = HEADER_NAME.match(source.text, directive.keyword_end)
        files = self._resolve_header(source.file, match[1]) if match else []
        return (
            self.get_include_closure(files[0])
            if len(files) == 1
            else set().union(*map(self.get_include_closure, files))
        )

    def get_include_closure(self, file: SourceFile) -> set[SourceFile]:
        """Return `file` and every file that it can include transitively."""
        if file not in self._include_closures:
            visited, pending = {file}, [file]
            while pending:
                if closure := self._include_closures.get(header := pending.pop()):
                    visited |= closure
                else:
                    pending += (new_files := self._get_direct_includes(header) - visited)
                    visited |= new_files
            self._include_closures[file] = visited
        return self._include_closures[file]

    def _get_direct_includes(self, file: SourceFile) -> set[SourceFile]:
        if file not in self._direct_includes:
            self._direct_includes[file] = {
                header
                for header_name in find_header_names(file.buffer)
                for header in self._resolve_header(file, header_name)
            }
        return self._direct_includes[file]

    def _resolve_header(self, file: SourceFile, header_name: bytes) -> list[SourceFile]:
        """Return the files that `header_name` can denote in an `#include` of `file`.

        The include path is unknown, so every path that ends with `header_name` is a candidate,
        unless the header exists relative to the directory of `file`.
        """
        if header_name not in self._header_candidates:
            suffix = "/" + header_name.decode(errors="surrogateescape").rpartition("./")[2]
            self._header_candidates[header_name] = [
                header
                for header in self._files_by_name.get(suffix.rpartition("/")[2], ())
                if f"/{header.path.removesuffix('.in')}".endswith(suffix)
            ]
        candidates = self._header_candidates[header_name]
        if len(candidates) > 1:
            path = posixpath.join(posixpath.dirname(file.path), header_name.decode("latin-1"))
            if relative_header := self.tree.files.get(posixpath.normpath(path)):
                return [relative_header]
        return candidates

    @cached_property
    def _files_by_name(self) -> dict[str, list[SourceFile]]:
        files: dict[str, list[SourceFile]] = {}
        for path, file in self.tree.files.items():
            files.setdefault(path.rpartition("/")[2].removesuffix(".in"), []).append(file)
        return files


def parse_replacement_text(source: Source, definition: Directive) -> Node:
    """Parse the replacement text of `definition`. A function-like macro gives an "invalid" node."""
    start = definition.name_end
    if source.code[start : start + 1] == b"(":
        return Node("invalid", start, definition.end)
    return parse_expression(source.code, start, definition.end)


def _iter_macro_dependencies(file: SourceFile) -> Iterator[tuple[str, str]]:
    """Pair each macro of `file` with each identifier in its text or its enclosing conditions."""
    for source in file.sources:
        for macro, directives in source.definitions.items():
            dependencies: set[str] = set()
            for directive in directives:
                names = IDENTIFIER.findall(source.code, directive.name_end, directive.end)
                dependencies.update(
                    name.decode() for name in names if not name.startswith(b"__builtin")
                )
                for branch in source.iter_enclosing_branches(directive.start):
                    dependencies |= branch.chain.names
            yield from ((macro, dependency) for dependency in dependencies)
