"""Decide whether a branch is independent of all other target-dependent code.

The analysis is conservative: a possible dependency counts as a dependency.
"""

from collections.abc import Iterator
from functools import cache, cached_property

from gpucaps.analysis import branch_content
from gpucaps.analysis.preprocessor import Preprocessor
from gpucaps.analysis.stubs import StubClassifier
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source import declarations
from gpucaps.source.model import Branch, Chain, Source, SourceFile
from gpucaps.source.search import contains, iter_identifier_offsets

MAX_CALLEE_COUNT = 200  # macro and function bodies reachable from one branch

_DOT_BUILTIN = compile_lazily(rb"__builtin_amdgcn_\w*dot")


class CouplingAnalyzer:
    """Dependency queries on the branches of one tree."""

    def __init__(self, preprocessor: Preprocessor, classifier: StubClassifier) -> None:
        self._preprocessor = preprocessor
        self._classifier = classifier
        self._get_outline = cache(lambda source: declarations.FunctionIndex(source.code))
        self._get_declaring_chains = cache(self._find_declaring_chains)

    def is_independent(self, fast_branch: Branch, fallbacks: list[Branch], mask: int) -> bool:
        """Return whether the targets in `mask` can select `fast_branch` instead of `fallbacks`."""
        chain, source = fast_branch.chain, fast_branch.chain.source
        reachable_code = self._collect_reachable_code(fast_branch)
        if reachable_code is None or not self._is_portable(reachable_code, fast_branch):
            return False
        function = self._get_outline(source).find_function_with_body_at(chain.start)
        scope_end = function.end if function else len(source.code)
        if any(
            self._has_macro_mismatch(fast_branch.body, fallback.body)
            or _is_choice_observable(fast_branch, fallback, scope_end)
            for fallback in fallbacks
        ):
            return False
        used_names = declarations.find_identifiers(reachable_code)
        external_names = used_names - declarations.find_declared_names(fast_branch.body)
        if function:
            external_names -= declarations.find_local_names(source.code, function, chain.start)
        related_chains = [
            other
            for name in external_names
            for other in self._get_declaring_chains(name)
            if self._can_share_translation_unit(source.file, other.source.file)
        ]
        if function:
            bodies = (branch.body for branch in (fast_branch, *fallbacks))
            written_names = {
                name for body in bodies for name in declarations.find_written_names(body)
            }
            related_chains += (
                other
                for other in self._chains_by_source.get(source, ())
                if function.body_start <= other.start < function.end
                and (
                    declarations.find_written_names(_get_chain_code(other)) & used_names
                    or declarations.find_identifiers(_get_chain_code(other)) & written_names
                )
            )
        return all(self._is_compatible(other, chain, mask) for other in related_chains)

    def has_only_stub_callees(self, code: bytes, file: SourceFile) -> bool:
        """Return whether the tree defines callees of `code`, and none of them is a fallback."""
        callees = (
            declarations.find_called_names(code)
            - declarations.find_declared_names(code)
            - declarations.find_defined_macros(code)
        )
        bodies = [
            body
            for name in callees
            for body in (
                *self._iter_macro_bodies(name.decode()),
                *self._iter_function_bodies(name, file),
            )
        ]
        return bool(bodies) and not any(
            self._classifier.is_implementation(body)
            and not branch_content.has_fast_path(body)
            and not self._classifier.can_fail(body)
            for body in bodies
        )

    def _is_portable(self, reachable_code: bytes, branch: Branch) -> bool:
        code = branch_content.anonymize_shared_names(reachable_code, branch.chain)
        features = branch_content.find_exact_features(branch.body)
        return branch_content.is_portable(code, features) and not self._classifier.can_fail(code)

    def _has_macro_mismatch(self, fast_code: bytes, fallback_code: bytes) -> bool:
        """Return whether only one of `fast_code` and `fallback_code` defines some macro.

        A function of the same name in the other is equivalent, unless a directive uses the name.
        """
        macros = declarations.find_defined_macros(fast_code) ^ declarations.find_defined_macros(
            fallback_code
        )
        functions = declarations.find_declared_names(fast_code) ^ declarations.find_declared_names(
            fallback_code
        )
        index = self._preprocessor.index
        return any(
            name not in functions or name.decode() in index.referencing_files for name in macros
        )

    def _collect_reachable_code(self, branch: Branch) -> bytes | None:
        """Return the body of `branch` plus those of the macros and functions that it reaches.

        Return None if one of the macros is target-dependent, or there are too many bodies.
        """
        visited = declarations.find_defined_macros(branch.body) | declarations.find_declared_names(
            branch.body
        )
        bodies = [branch.body]
        for body in bodies:  # grows during iteration
            callees = declarations.find_called_names(body)
            for identifier in declarations.find_identifiers(body) - visited:
                visited.add(identifier)
                name = identifier.decode()
                if name in self._preprocessor.index.aliases or len(bodies) > MAX_CALLEE_COUNT:
                    return None
                bodies += self._iter_macro_bodies(name)
                if identifier in callees and not identifier.startswith(b"__builtin"):
                    bodies += self._iter_function_bodies(identifier, branch.chain.source.file)
        return b";\n".join(bodies)

    def _iter_macro_bodies(self, name: str) -> Iterator[bytes]:
        for source in self._preprocessor.index.get_defining_sources(name):
            for directive in source.definitions[name]:
                yield source.code[directive.name_end : directive.end]

    def _iter_function_bodies(self, name: bytes, calling_file: SourceFile) -> Iterator[bytes]:
        for file in self._preprocessor.index.get_include_closure(calling_file):
            for source in file.sources if contains(file.buffer, name) else ():
                for function in self._get_outline(source).by_name.get(name, ()):
                    yield source.code[function.body_start : function.end]

    def _find_declaring_chains(self, name: bytes) -> list[Chain]:
        """Return the target-dependent chains that declare `name` outside any function."""
        return [
            chain
            for chains in self._chains_by_source.values()
            for chain in chains
            if _has_identifier(name, chain.source, chain.start, chain.end)
            and any(
                name in declarations.find_declared_names(branch.body) for branch in chain.branches
            )
            and not self._get_outline(chain.source).find_function_with_body_at(chain.start)
        ]

    @cached_property
    def _chains_by_source(self) -> dict[Source, list[Chain]]:
        """The target-dependent chains, except dot products, whose branches are equivalent."""
        chains_by_source: dict[Source, list[Chain]] = {}
        for chain in self._preprocessor.chains:
            is_dot_with_fallback = (
                chain.has_else
                and _DOT_BUILTIN.search(chain.source.code, chain.start, chain.end)
                and self._classifier.is_implementation(chain.branches[-1].body)
            )
            if not is_dot_with_fallback:
                chains_by_source.setdefault(chain.source, []).append(chain)
        return chains_by_source

    def _can_share_translation_unit(self, first: SourceFile, second: SourceFile) -> bool:
        if not (first.is_translation_unit and second.is_translation_unit):
            return True
        index = self._preprocessor.index
        return second in index.get_include_closure(first) or first in index.get_include_closure(
            second
        )

    def _is_compatible(self, other: Chain, chain: Chain, mask: int) -> bool:
        """Return whether `other` nests with `chain`, or treats all targets in `mask` equally."""
        if other.source is chain.source and other.start < chain.end and chain.start < other.end:
            return True
        return all(
            selected_mask & mask in (0, mask)
            for row in self._preprocessor.evaluate_chain(other)
            for selected_mask in row.selected
        )


def _get_chain_code(chain: Chain) -> bytes:
    return chain.source.code[chain.start : chain.end]


def _has_identifier(name: bytes, source: Source, start: int, end: int) -> bool:
    return next(iter_identifier_offsets(name, source.code, start, end), None) is not None


def _is_choice_observable(fast_branch: Branch, fallback: Branch, scope_end: int) -> bool:
    """Return whether code up to `scope_end` can distinguish `fast_branch` from `fallback`.

    The branches may differ in an unclosed brace, a type, a declared name or a constant.
    """
    fast_code, fallback_code = fast_branch.body, fallback.body
    top_level_code = branch_content.get_top_level_code(fallback)
    if declarations.count_unclosed_braces(fast_code) != declarations.count_unclosed_braces(
        top_level_code
    ):
        return True
    fast_types, fallback_types = (
        declarations.find_type_definitions(fast_code),
        declarations.find_type_definitions(fallback_code),
    )
    if any(fallback_types.get(name, text) != text for name, text in fast_types.items()):
        return True
    differing_names = (
        declarations.find_declared_names(fallback_code)
        - declarations.find_declared_names(fast_code)
        - declarations.find_defined_macros(fast_code)
    )
    fallback_constants = declarations.find_nonzero_constants(fallback_code)
    for name, value in declarations.find_nonzero_constants(fast_code).items():
        if fallback_constants.get(name) == value:
            continue
        if name in fallback_constants or name == b"return":
            return True
        if (
            declarations.count_occurrences(fast_code, name) < 2
        ):  # set only for use outside the branch
            return True
        differing_names.add(name)
    chain = fast_branch.chain
    return any(
        _has_identifier(name, chain.source, chain.end, scope_end) for name in differing_names
    )
