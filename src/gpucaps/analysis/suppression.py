"""Applies the comments and settings that suppress findings and rewrites."""

from collections.abc import Iterator

from gpucaps.analysis.packs import PackSettings, get_host_language
from gpucaps.analysis.passes import get_passes
from gpucaps.analysis.stubs import find_build_error
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.model import Chain, SourceFile
from gpucaps.source.tokens import iter_statements

MISSED_PATH_RULE = "missed-path"  # the rule whose findings a rewrite fixes

_IGNORE_COMMENT = compile_lazily(rb"gpucaps: ?ignore(-file)?(?![\w-])(?:\[([^\]\n]*)\])?")
_COMMENT_LINE = compile_lazily(r"\s*(?://|/\*|\*|#\s*gpucaps)")
_WHOLE_FILE = 0  # the line number under which `ignore-file` comments are stored


class SuppressionIndex:
    def __init__(self, pack_settings: PackSettings) -> None:
        self._ignore_settings = pack_settings.ignore
        self._comments: dict[SourceFile, dict[int, list[frozenset[str]]]] = {}

    def get_ignored_mask(
        self, file: SourceFile, offset: int, chain: Chain | None = None, rule: str | None = None
    ) -> int:
        """Return the targets for which `rule` is suppressed at `offset` of `file`, or at `chain`.

        If `rule` is None, return the targets that a comment excludes from a rewrite. An
        `[[ignore]]` entry does not count then, since `[[leave]]` is the setting for rewrites.
        """
        mask = 0
        for selector, rules, targets in self._ignore_settings if rule else ():
            if selector.matches_location(file.path, get_host_language(file), file.data, offset):
                mask |= _get_matching_mask(rule, rules, targets)
        if file not in self._comments:
            self._comments[file] = _parse_ignore_comments(file)
        for line in _iter_applicable_lines(file, offset, chain) if self._comments[file] else ():
            for arguments in self._comments[file].get(line, ()):
                targets = frozenset(
                    argument for argument in arguments if argument.startswith("gfx")
                )
                mask |= _get_matching_mask(rule, arguments - targets, targets)
        return mask


def _get_matching_mask(rule: str | None, rules: frozenset[str], targets: frozenset[str]) -> int:
    """Return the mask of `targets` if `rules` contains `rule`. An empty set matches everything."""
    if rules and (rule or MISSED_PATH_RULE) not in rules:
        return 0
    return get_passes().get_mask(targets) if targets else get_passes().all_mask


def _parse_ignore_comments(file: SourceFile) -> dict[int, list[frozenset[str]]]:
    """Return the bracketed arguments of each suppression comment in `file`, by line."""
    arguments_by_line: dict[int, list[frozenset[str]]] = {}
    for comment in _IGNORE_COMMENT.finditer(file.data):
        line = _WHOLE_FILE if comment[1] else file.get_line_number(comment.start())
        arguments = (comment[2] or b"").decode("latin-1").replace(",", " ").split()
        arguments_by_line.setdefault(line, []).append(frozenset(arguments))
    return arguments_by_line


def _iter_applicable_lines(file: SourceFile, offset: int, chain: Chain | None) -> Iterator[int]:
    """Yield the lines of `file` on which a comment suppresses a finding at `offset`.

    These are the lines of the statement and of each directive of `chain`, and a comment line
    directly above any of them.
    """
    spans = [(offset, offset)]
    if chain and chain.source.file is file:
        spans += [(branch.directive.start, branch.directive.end) for branch in chain.branches]
        spans += [
            (error_offset, error_offset)
            for error_offset in map(find_build_error, chain.branches)
            if error_offset is not None
        ]
    for tokens, *_ in iter_statements(file.data, get_host_language(file), [offset]):
        if tokens and tokens[0].start <= offset:
            spans.append((tokens[0].start, tokens[-1].end - 1))
    yield _WHOLE_FILE
    for start, end in spans:
        first_line = file.get_line_number(start)
        is_comment_above = first_line > 1 and bool(
            _COMMENT_LINE.match(file.get_line_text(first_line - 1))
        )
        yield from range(first_line - is_comment_above, file.get_line_number(end) + 1)
