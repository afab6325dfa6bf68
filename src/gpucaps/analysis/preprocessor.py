"""Branch tables: which pass takes which branch of each chain, with alias macros resolved."""

import contextlib
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property, partial
from operator import attrgetter

from gpucaps.analysis.evaluator import (
    MacroPrecedenceError,
    ValueMasks,
    convert_to_tristate,
    convert_to_values,
    evaluate_expression,
    evaluate_replacement,
)
from gpucaps.analysis.index import MacroIndex, parse_replacement_text
from gpucaps.analysis.passes import NVIDIA, TristateMask, get_passes
from gpucaps.analysis.predefined import InitialState, evaluate_has_builtin, find_predefined_state
from gpucaps.analysis.target_masks import union_masks
from gpucaps.fast_typing import NamedTuple
from gpucaps.source.directives import Directive
from gpucaps.source.expression_parser import Node
from gpucaps.source.model import Branch, Chain, Source
from gpucaps.source.tree import Skipped, Tree

MAX_DEFINITION_COUNT = 64  # a macro with more possible definitions at one offset is unknown

_get_start = attrgetter("start")


class MacroDefinition(NamedTuple):
    """A `#define` directive and the source that contains it."""

    source: Source
    directive: Directive


AssumedValue = int | ValueMasks | None
type MacroState = dict[MacroDefinition | InitialState, int]  # each possible state, with its passes


class BranchEvaluation(NamedTuple):
    """The passes that select one branch of a chain."""

    branch: Branch
    condition: TristateMask  # the branch's condition in isolation
    selected: TristateMask  # the branch is selected, given that the pass reaches the chain
    compiled: TristateMask  # the branch is selected, and so are all enclosing branches
    fallthrough: TristateMask  # neither this branch nor an earlier one is selected


class _MacroEvent(NamedTuple):
    """A directive that can change a macro: `#define`, `#undef`, or an `#include` of `definers`."""

    directive: Directive
    definers: list[Source]


class Preprocessor:
    """Evaluates the conditions of a tree for all passes.

    By default a header that defines an alias is assumed to be included. With `strict`, nothing is
    assumed about the build; the correctness proof of a rewrite uses that mode. `assume` gives the
    build's macros in the AMD passes: an integer, None for undefined, or a map from each value to
    the mask of passes that define it.
    """

    def __init__(
        self,
        tree: Tree | MacroIndex,
        *,
        strict: bool = False,
        assume: Mapping[str, AssumedValue] = {},
    ) -> None:
        per_target_macros = [name for name, value in assume.items() if isinstance(value, dict)]
        self.index = tree if isinstance(tree, MacroIndex) else MacroIndex(tree, per_target_macros)
        self.tree = self.index.tree
        self._strict, self._assume = strict, assume
        self._rows: dict[Chain, list[BranchEvaluation]] = {}
        self._timelines: dict[tuple[Source, str], tuple[list[_MacroEvent], list[MacroState]]] = {}
        self._expansions: dict[tuple[MacroDefinition, Source, int, int], ValueMasks | None] = {}
        self._get_initial_state = cache(self._compute_initial_state)
        self._is_build_macro = cache(self._can_build_define)

    @cached_property
    def strict(self) -> "Preprocessor":
        """The strict-mode preprocessor of the same tree."""
        return Preprocessor(self.index, strict=True)

    @cached_property
    def chains(self) -> list[Chain]:
        """The chains that test a target macro or an alias, excluding generated blocks."""
        return [
            chain
            for source in self.index.sources
            for chain in source.chains
            if self.index.has_target_condition(chain)
            and not source.file.is_in_generated_block(chain.start)
        ]

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        """The unreadable files, and the files with malformed conditional directives."""
        malformed = [
            Skipped(s.file.path, s.error_message) for s in self.index.sources if s.error_message
        ]
        return (*self.tree.skipped, *malformed)

    def evaluate_chain(self, chain: Chain) -> list[BranchEvaluation]:
        """Return one row for each branch of `chain`."""
        self.evaluate_branch(chain.branches[-1])
        return self._rows[chain]

    def evaluate_branch(self, branch: Branch) -> BranchEvaluation:
        """Return the row of `branch`, evaluating the earlier branches of its chain first."""
        chain = branch.chain
        rows = self._rows.setdefault(chain, [])
        while (row_count := len(rows)) <= branch.index:
            current_branch = chain.branches[row_count]
            condition = always = get_passes().always_true
            if current_branch.condition and not (
                row_count == 0 and chain is chain.source.include_guard
            ):
                condition = self.evaluate_condition(
                    current_branch.condition, chain.source, current_branch.directive.start
                )
            entry_condition = rows[row_count - 1].fallthrough if row_count else always
            selected = entry_condition & condition
            compiled = selected & self.get_reachability(chain.source, chain.start)
            row = BranchEvaluation(
                current_branch, condition, selected, compiled, entry_condition & ~condition
            )
            rows[row_count : row_count + 1] = [row]
        return rows[branch.index]

    def get_reachability(self, source: Source, offset: int) -> TristateMask:
        """Return the passes that compile the byte at `offset`, given that they compile `source`."""
        branch = source.find_branch_at(offset)
        if branch:
            return self.evaluate_branch(branch).compiled
        return (
            TristateMask(0, get_passes().all_mask)
            if source.error_message
            else get_passes().always_true
        )

    def evaluate_condition(self, node: Node, source: Source, offset: int) -> TristateMask:
        """Evaluate `node` as a condition at `offset` in `source`."""
        return convert_to_tristate(self.evaluate_values(node, source, offset))

    def evaluate_values(
        self, node: Node, source: Source, offset: int, precedence: int = 0
    ) -> ValueMasks:
        """Evaluate `node` at `offset` in `source`, next to an operator with `precedence`."""
        return evaluate_expression(node, partial(self._evaluate_leaf, source, offset), precedence)

    def _evaluate_leaf(
        self, source: Source, offset: int, leaf: Node, precedence: int
    ) -> ValueMasks:
        if leaf.op == "call":
            is_known = leaf.name == "__has_builtin" and leaf.args and not self._strict
            return evaluate_has_builtin(leaf.args[0].name) if is_known else {}
        state = self.get_macro_state(leaf.name, source, offset)
        if leaf.op == "defined":
            undefined_mask, unknown_mask = state.get("undefined", 0), state.get("unknown", 0)
            possible_mask = union_masks(
                mask for definition, mask in state.items() if definition != "undefined"
            )
            return convert_to_values(
                TristateMask(possible_mask & ~undefined_mask & ~unknown_mask, possible_mask)
            )
        return self._expand_macro(state, source, offset, precedence)

    def find_definitions(
        self, name: str, source: Source, offset: int
    ) -> dict[MacroDefinition, int]:
        """Map each `#define` of `name` that can be active at `offset` to its mask of passes."""
        state = self.get_macro_state(name, source, offset)
        return {
            definition: mask
            for definition, mask in state.items()
            if isinstance(definition, MacroDefinition)
        }

    def get_macro_state(self, name: str, source: Source, offset: int) -> MacroState:
        """Return the possible states of the macro `name` at `offset` in `source`."""
        initial_state = self._get_initial_state(name, source.file.language == "opencl")
        if not self.index.get_defining_sources(name):
            return initial_state or {"unknown": get_passes().all_mask}
        try:
            return self._trace_macro(name, source, offset, initial_state)
        except RecursionError:  # aliases nested dozens of levels deep
            return {"unknown": get_passes().all_mask}

    def _compute_initial_state(self, name: str, is_opencl: bool) -> MacroState:
        if name in self._assume:
            value = self._assume[name]
            amd_mask = get_passes().all_mask & ~NVIDIA
            values = {value: amd_mask} if isinstance(value, int) else value or {}
            default_state: MacroState = {
                "undefined": amd_mask & ~sum(values.values()),
                "unknown": NVIDIA,
            }
            return dict([*values.items(), *default_state.items()])
        predefined_state = find_predefined_state(name, strict=self._strict, opencl=is_opencl)
        return dict(predefined_state.items()) if predefined_state else {}

    def _trace_macro(
        self, name: str, source: Source, offset: int, initial_state: MacroState
    ) -> MacroState:
        """Replay the events of the macro `name` in `source` up to `offset`, caching each state."""
        if (source, name) not in self._timelines:
            # This placeholder ends the recursion between headers that include each other.
            self._timelines[source, name] = [], [{"unknown": get_passes().all_mask}]
            events = list(self._iter_events(name, source))
            entry_state = self._compute_entry_state(name, source, events, initial_state)
            self._timelines[source, name] = events, [entry_state]
        events, states = self._timelines[source, name]
        event_count = bisect_left(events, offset, key=lambda event: event.directive.start)
        while (count := len(states)) <= event_count:
            states.append({"unknown": get_passes().all_mask})
            states[count] = self._apply_event(events[count - 1], name, source, states[count - 1])
        return states[event_count]

    def _iter_events(self, name: str, source: Source) -> Iterator[_MacroEvent]:
        other_definers = [
            other for other in self.index.get_defining_sources(name) if other is not source
        ]
        local_directives = source.definitions.get(name, [])
        previous_include = None  # repeating an include in the same branch has no effect
        directives = local_directives
        if other_definers:
            directives = sorted(local_directives + source.includes, key=_get_start)
        for directive in directives:
            if directive.keyword == "include":
                included_files = self.index.get_included_files(source, directive)
                definers = [
                    definer
                    for definer in other_definers
                    if self._strict or definer.file in included_files
                ]
                include = (definers, source.find_branch_at(directive.start)) if definers else None
                if include and include != previous_include:
                    previous_include = include
                    yield _MacroEvent(directive, definers)
            else:
                previous_include = None
                yield _MacroEvent(directive, [])

    def _compute_entry_state(
        self, name: str, source: Source, events: list[_MacroEvent], initial_state: MacroState
    ) -> MacroState:
        """Return the state of `name` at offset 0. Only an alias is assumed internal to the tree."""
        all_mask = get_passes().all_mask
        if not initial_state and (name not in self.index.aliases or self._is_build_macro(name)):
            return {"unknown": all_mask}
        start_state = initial_state or {"undefined": all_mask}
        other_definers = [
            other for other in self.index.get_defining_sources(name) if other is not source
        ]
        if self._strict:
            return _merge_states([start_state, *self._iter_possible_states(name, other_definers)])
        if initial_state or events or not other_definers:
            return start_state
        # `source` includes no definition, so the file that includes `source` must provide one.
        final_states = [
            self.get_macro_state(name, other, len(other.code)) for other in other_definers
        ]
        is_main = source.file.is_translation_unit and not source.literal_groups
        return _merge_states([*final_states, start_state] if is_main else final_states)

    def _can_build_define(self, name: str) -> bool:
        """Return whether a definition of `name` is guarded by a test of it, or a build names it."""
        if not self._strict:
            return False
        for source in self.index.get_defining_sources(name):
            for directive in source.definitions[name]:
                branches = source.iter_enclosing_branches(directive.start)
                if any(name in branch.chain.names for branch in branches):
                    return True
        identifier = name.encode()
        return any(
            re.search(rb"(?:\b|-D)%b\b" % re.escape(identifier), file.data)
            for file in self.tree.build_subtree.iter_files_containing(identifier)
        )

    def _iter_possible_states(self, name: str, sources: list[Source]) -> Iterator[MacroState]:
        if len(sources) > MAX_DEFINITION_COUNT:
            yield {"unknown": get_passes().all_mask}
            return
        for source in sources:
            for directive in source.definitions[name]:
                reachability = self.get_reachability(source, directive.start)
                yield {_get_directive_effect(source, directive): reachability.possible}

    def _apply_event(
        self, event: _MacroEvent, name: str, source: Source, old_state: MacroState
    ) -> MacroState:
        reachability = self.get_reachability(source, event.directive.start)
        if not event.definers:
            new_state: MacroState = {
                _get_directive_effect(source, event.directive): get_passes().all_mask
            }
        elif self._strict:
            new_state = _merge_states(
                [old_state, *self._iter_possible_states(name, event.definers)]
            )
        else:
            new_state = _merge_states(
                self.get_macro_state(name, other, len(other.code)) for other in event.definers
            )
            # In passes where the header does not define the macro, the old state persists.
            untouched_mask = new_state.pop("undefined", 0)
            has_undef = any(
                directive.keyword == "undef"
                for definer in event.definers
                for directive in definer.definitions[name]
            )
            undefined_state: MacroState = {"undefined": untouched_mask if has_undef else 0}
            untouched_state = _restrict_state(old_state, untouched_mask)
            new_state = _merge_states([new_state, untouched_state, undefined_state])
        skipped_state = _restrict_state(old_state, ~reachability.definite)
        return _merge_states([skipped_state, _restrict_state(new_state, reachability.possible)])

    def _expand_macro(
        self, state: MacroState, source: Source, offset: int, precedence: int
    ) -> ValueMasks:
        """Give each pass a value if all of its possible definitions in `state` agree on it."""
        possible_values: ValueMasks = {}
        unknown_mask = 0
        for definition, mask in state.items():
            if isinstance(definition, MacroDefinition):
                values = self._evaluate_definition(definition, source, offset, precedence)
            elif definition in ("set", "unknown"):
                values = {}
            else:  # an undefined macro evaluates to 0
                values = {definition if isinstance(definition, int) else 0: mask}
            unknown_mask |= mask & ~sum(values.values())
            for value, value_mask in values.items():
                possible_values[value] = possible_values.get(value, 0) | value_mask & mask
        seen_mask = 0
        for value_mask in possible_values.values():
            unknown_mask, seen_mask = unknown_mask | seen_mask & value_mask, seen_mask | value_mask
        return {value: value_mask & ~unknown_mask for value, value_mask in possible_values.items()}

    def _evaluate_definition(
        self, define: MacroDefinition, source: Source, offset: int, precedence: int
    ) -> ValueMasks:
        key = define, source, offset, precedence
        if key not in self._expansions:
            self._expansions[key] = None  # remains on a precedence error or a recursive macro
            with contextlib.suppress(MacroPrecedenceError, RecursionError):
                evaluate_leaf = partial(self._evaluate_leaf, source, offset)
                self._expansions[key] = evaluate_replacement(
                    parse_replacement_text(*define), evaluate_leaf, precedence
                )
        if (values := self._expansions[key]) is None:
            raise MacroPrecedenceError
        return values


def _get_directive_effect(source: Source, directive: Directive) -> MacroDefinition | InitialState:
    return MacroDefinition(source, directive) if directive.keyword == "define" else "undefined"


def _restrict_state(state: MacroState, mask: int) -> MacroState:
    return {definition: value_mask & mask for definition, value_mask in state.items()}


def _merge_states(states: Iterable[MacroState]) -> MacroState:
    merged: MacroState = {}
    for state in states:
        for definition, mask in state.items():
            if mask:
                merged[definition] = merged.get(definition, 0) | mask
    return merged if len(merged) <= MAX_DEFINITION_COUNT else {"unknown": get_passes().all_mask}
