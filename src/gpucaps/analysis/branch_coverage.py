"""Describe which targets select each branch of an `#if` chain."""

from bisect import bisect_left
from operator import attrgetter

from gpucaps.fast_typing import NamedTuple
from gpucaps.source.directives import Directive
from gpucaps.source.model import Branch


class BranchCoverage(NamedTuple):
    """A branch of a chain, with the mask of the targets that select it."""

    branch: Branch | None  # None for the fall-through of a chain that has no `#else`
    selected_mask: int
    is_default: bool  # selected by every target that the conditions do not name
    is_definite: bool  # selected regardless of the build options


def get_nested_directives(branch: Branch) -> list[Directive]:
    """Return the directives in the body of `branch`, including those of nested chains."""
    directives = branch.chain.source.directives
    get_start = attrgetter("start")
    start_index = bisect_left(directives, branch.directive.end, key=get_start)
    return directives[start_index : bisect_left(directives, branch.end, key=get_start)]
