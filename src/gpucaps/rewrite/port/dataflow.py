"""Tracks a device's name and version through host code, to find checks that cannot be ported.

A comparison with a literal name can be ported. A value computed from the name or version is
harmless once it is equal for each target and its relative. A branch on any other one blocks.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator

from gpucaps.analysis.host.numeric_checks import NumericContext, list_processors
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.port.device_values import (
    Values,
    has_separating_bound,
    iter_enclosing_values,
)
from gpucaps.rewrite.port.model import PortBlocker, Relatives
from gpucaps.rewrite.port.standalone_literals import ParsedCheckSpans
from gpucaps.rewrite.port.tracked_values import (
    TrackedValue,
    iter_occurrences,
)
from gpucaps.rewrite.port.value_flow import ValueFlow
from gpucaps.source.bracket_index import (
    BracketIndex,
    find_enclosing_function,
    get_bracket_index,
)
from gpucaps.source.model import SourceFile
from gpucaps.source.span import Span
from gpucaps.targets import parse_version

MAX_DEPTH = 8  # assignments, calls and returns through which a value is tracked
MAX_USE_COUNT = 1000  # tracking is textual, so a common identifier has many false uses

# `major` is omitted: a target and its relative always have the same major version.
_ORIGIN_PATTERN = compile_lazily(
    rb"gcnArchName\b|gcnArch(?<=[.>]gcnArch)\b|minor\b|get_device_capability\b|CapabilityMinor\b"
)
_DEVICE_OBJECT_PATTERN = compile_lazily(
    rb"(?i)(?:prop|dev|gpu)\w*(?:\[[^]]*\]|\([^()]*\))?(?:\.|->)\Z"
)
_PROPERTIES_DECLARATION_TEMPLATE = (
    rb"(?:DeviceProp\w*[\s*&]+%b\b|\b%b\s*=[^\n]*get_device_properties)"
)


class DataflowTracker:
    """A breadth-first search from each read of the device's name or version.

    Tracking stops inside `parsed_checks`, and where `is_exempt(file, offset)` is true. It stops
    inside `numeric_checks` if the value is in the encoding that `numbers` inferred.
    """

    def __init__(
        self,
        parsed_checks: ParsedCheckSpans,
        is_exempt: Callable[[SourceFile, int], bool],
        relatives: Relatives,
        numeric_checks: ParsedCheckSpans,
        numbers: NumericContext,
    ) -> None:
        self._numeric_checks, self._numbers = numeric_checks, numbers
        self._parsed_checks, self._is_exempt = parsed_checks, is_exempt
        self._tree = parsed_checks.tree
        self._processors = tuple(
            name
            for pair in relatives.items()
            if set(pair) <= set(list_processors())
            for name in pair
        )
        versions = tuple(parse_version(name)[:2] for name in self._processors)
        minors = tuple(minor for _, minor in versions)
        self._values_by_origin: dict[bytes, Values] = {
            b"gcnArchName": self._processors,
            b"minor": minors,
            b"CapabilityMinor": minors,
            b"get_device_capability": versions,
        }
        self._flow = ValueFlow(self._tree, relatives)

    def iter_blockers(self) -> Iterator[PortBlocker]:
        """Yield a blocker for each branch on a tracked value, closest to its origin first."""
        pending = deque((value, value, 0) for value in self._iter_origins())
        visited: set[TrackedValue] = set()
        use_counts: Counter[TrackedValue] = Counter()
        while pending:
            value, origin, depth = pending.popleft()
            if value in visited or use_counts[origin] > MAX_USE_COUNT or self._is_resolved(value):
                continue
            visited.add(value)
            if not (expression := self._evaluate_expression(value)):
                continue
            for successor in self._flow.iter_successors(get_bracket_index(value.file), expression):
                if not successor and not self._may_separate(expression, origin):
                    continue
                if not successor:
                    origin_location = (
                        f"{origin.file.path}:{origin.file.get_line_number(origin.start)}"
                    )
                    reason = f"{self._describe_branch(expression)} from {origin_location}"
                    yield PortBlocker(value.file, value.start, reason, "followed")
                elif depth < MAX_DEPTH and successor not in visited:
                    pending.append((successor, origin, depth + 1))
                    use_counts[origin] += 1
                    if use_counts[origin] > MAX_USE_COUNT:
                        reason = (
                            f"the device value has over {MAX_USE_COUNT} uses, too many to track"
                        )
                        yield PortBlocker(origin.file, origin.start, reason, "followed")
                        break

    def _is_resolved(self, value: TrackedValue) -> bool:
        location = value.file, value.start
        encoding = self._numbers.encoding
        is_encoded = encoding and value.values == tuple(
            map(encoding.encode_target, self._processors)
        )
        if is_encoded and self._numeric_checks.contains(*location):
            return True
        return self._parsed_checks.contains(*location) or self._is_exempt(*location)

    def _evaluate_expression(self, value: TrackedValue) -> TrackedValue | None:
        """Return the outermost expression around `value` whose values are known, or `value`.

        Returns None if that expression is equal for each target and its relative.
        """
        if value.values is None:
            return value
        expression, span = value, Span(value.start, value.end)
        for (start, end), values in iter_enclosing_values(
            get_bracket_index(value.file),
            span,
            value.values,
            self._processors,
            self._numbers.constants,
        ):
            if _is_equal_in_pairs(values):
                return None
            is_full_name = value.is_full_name and values == self._processors
            # The host analysis finds the comparisons of a full name.
            if is_full_name or not (expression.is_full_name and isinstance(values[0], bool)):
                expression = TrackedValue(value.file, start, end, is_full_name, values)
        return expression

    def _may_separate(self, value: TrackedValue, origin: TrackedValue) -> bool:
        """Return whether a branch on `value`, which derives from `origin`, may separate a pair.

        An unknown function of the version is assumed to be a usual compute capability, so it
        separates only at a named constant, or at a literal between the two capabilities.
        """
        if value.values or origin.is_full_name or not origin.values:
            return True
        span = Span(value.start, value.end)
        return has_separating_bound(get_bracket_index(value.file), span, self._processors)

    def _describe_branch(self, expression: TrackedValue) -> str:
        values = expression.values
        if not values or not isinstance(values[0], bool):
            return "the code branches on an untracked device value"
        index = next(i for i in range(0, len(values), 2) if values[i] != values[i + 1])
        target, relative = self._processors[index : index + 2]
        return f"the comparison separates {target} from {relative} by a device value"

    def _iter_origins(self) -> Iterator[TrackedValue]:
        """Yield each read of the device's name or minor version in C and Python files."""
        has_same_version = _is_equal_in_pairs(self._values_by_origin[b"minor"])
        needles = [b"gcnArch"] if has_same_version else [b"gcnArch", b"inor", b"_capability"]
        for file in self._tree.find_files_containing(*needles) if self._processors else ():
            if file.language not in ("c", "python"):
                continue
            for match in _ORIGIN_PATTERN.finditer(file.data):
                if has_same_version and not match[0].startswith(b"gcnArch"):
                    continue
                brackets = get_bracket_index(file)
                if brackets.text.startswith(match[0], match.start()):
                    yield from _iter_origin_values(
                        brackets, match, self._values_by_origin.get(match[0])
                    )
                elif match[0] == b"gcnArchName" and brackets.replacement_fields.startswith(
                    match[0], match.start()
                ):
                    yield TrackedValue(
                        file, *brackets.find_literal_span(match.start()), is_full_name=True
                    )


def _is_equal_in_pairs(values: Values) -> bool:
    return values[::2] == values[1::2]


def _iter_origin_values(
    brackets: BracketIndex, match: re.Match[bytes], values: Values | None
) -> Iterator[TrackedValue]:
    """Yield the uses of the device property in `match`, which has `values`."""
    value = TrackedValue(brackets.file, *match.span(), match[0] == b"gcnArchName", values)
    before = brackets.get_text_before(match.start())
    if match[0] == b"CapabilityMinor":  # hipDeviceGetAttribute(&minor, ...)
        result = re.search(rb"&\s*(\w+)\s*,\s*\w*\Z", before)
        if result and (function := find_enclosing_function(value.file, value.start)):
            next_query = re.compile(rb"Attribute\(\s*&\s*%b\b" % result[1])
            reuse = next_query.search(brackets.text, match.end(), function.end)
            scope = Span(match.end(), reuse.start() if reuse else function.end)
            yield from iter_occurrences(brackets, value, rb"(?<![\w.>])%b\b" % result[1], scope)
    elif match[0] != b"minor" or _is_device_member(brackets, before):
        yield value


def _is_device_member(brackets: BracketIndex, before: bytes) -> bool:
    """Return whether the member access that `before` ends with is on a device properties object."""
    owner = re.search(rb"(?<!\w)(\w+)(?:\.|->)\Z", before)
    is_declared = owner and re.search(
        _PROPERTIES_DECLARATION_TEMPLATE % (owner[1], owner[1]), brackets.text
    )
    return bool(is_declared or _DEVICE_OBJECT_PATTERN.search(before))
