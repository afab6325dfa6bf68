"""Searches a log for hundreds of patterns in time that barely depends on their count."""

import re
import string
from collections.abc import Iterable, Iterator

from gpucaps.hardware.reports.text import strip_formatting
from gpucaps.lazy_regex import compile_lazily

_CHUNK_LENGTH = 1 << 20
_MAX_ATTEMPT_COUNT = 10_000
_MAX_EXCERPT_LENGTH = 240
_MAX_SAMPLE_LENGTH, _WINDOW_LENGTH = 1 << 20, 1 << 16
# In a long log, device lists and variables are read only around the first of each of these.
_SAMPLE_MARKERS = (
    *("ROCm devices", "ggml_vulkan: 0", "inference compute", 'env="map[', "AMD arch:"),
    *("CudaDeviceProperties", "PyTorch version", "HSA Agents", "AMD-SMI", "Concise Info"),
    *("compatible controller", "kernel modesetting (", "HSA_OVERRIDE_GFX_VERSION", "GPU arch"),
    *("_VISIBLE_DEVICES", "gpu_type=", "gfx_target=", "AMDGPU version"),
)
_MAX_LINE_PREFIX_LENGTH = 1024
# A model's output in llama.cpp. Only a completed run prints the timings, so no crash is inside.
_GENERATION_START = r"generate: n_ctx = |available commands:\n|\[ Prompt: "
_GENERATION_END = r"(?:llama|common)_perf_|llama_print_timings|\[ Prompt: "
_GENERATED_TEXT = compile_lazily(
    rf"(?:{_GENERATION_START})(?:(?!{_GENERATION_START}|{_GENERATION_END}|ROCm devices)(?s:.))*+"
    rf"(?={_GENERATION_END})"
)
_LETTERS_ONLY = bytes(code if chr(code) in string.ascii_letters else 32 for code in range(256))
_LITERAL_PREFIX = compile_lazily(r"(?:[^\\.\[(|*+?{^$]|\\\W)*(?![*?{])")


class LogText:
    """A log without terminal formatting and without the text that a model generated.

    Each of `patterns` starts with literal text. One pass finds which of the words of those
    prefixes occur, so a pattern with an absent word is never compiled or searched for.
    """

    def __init__(self, text: str, patterns: Iterable[str] = ()) -> None:
        self.text = _remove_generated_text(strip_formatting(text))
        self._words_by_pattern = {pattern: _find_prefix_words(pattern) for pattern in patterns}
        self._absent_words = set[bytes]().union(*self._words_by_pattern.values())
        for offset in range(0, len(self.text), _CHUNK_LENGTH):
            chunk = self.text[offset : offset + _CHUNK_LENGTH + _MAX_EXCERPT_LENGTH]
            # A JSON log escapes its line breaks, which would join `n` to the next word.
            chunk += chunk.replace("\\n", " ") if "\\n" in chunk else ""
            words = chunk.encode(errors="replace").translate(_LETTERS_ONLY).split()
            self._absent_words -= self._absent_words.intersection(words)
        self._matches: dict[str, re.Match[str] | None] = {}
        self.sample = _select_sample(self.text)

    def search(self, patterns: Iterable[str]) -> re.Match[str] | None:
        """Return the earliest match of any of `patterns`, or None."""
        return min(
            filter(None, map(self._search_pattern, patterns)), key=re.Match.start, default=None
        )

    def _search_pattern(self, pattern: str) -> re.Match[str] | None:
        if pattern not in self._matches:
            self._matches[pattern] = next(self.iter_matches(pattern), None)
        return self._matches[pattern]

    def iter_matches(self, pattern: str) -> Iterator[re.Match[str]]:
        """Yield the matches of `pattern`.

        Of a prefix that occurs more than _MAX_ATTEMPT_COUNT times, later occurrences are tried
        only in the last _WINDOW_LENGTH characters.
        """
        if not self._absent_words.isdisjoint(self._words_by_pattern.get(pattern, ())):
            return
        regex, prefix, offset = re.compile(pattern), get_literal_prefix(pattern), -1
        for _ in range(_MAX_ATTEMPT_COUNT):
            if (offset := self.text.find(prefix, offset + 1)) < 0:
                return
            if match := regex.match(self.text, offset):
                yield match
        yield from regex.finditer(self.text, max(offset + 1, len(self.text) - _WINDOW_LENGTH))

    def get_line(self, offset: int) -> str:
        """Return the line that contains `offset`, truncated around that offset."""
        window_offset = max(0, offset - _MAX_EXCERPT_LENGTH // 3)
        start_offset = max(window_offset, self.text.rfind("\n", window_offset, offset) + 1)
        line = self.text[start_offset : start_offset + _MAX_EXCERPT_LENGTH].partition("\n")[0]
        if start_offset and self.text[start_offset - 1] != "\n":
            # A truncated path or address would no longer be recognized as private.
            line = line[line.find(" ", 0, offset - start_offset) + 1 or offset - start_offset :]
        return line.strip()

    def get_line_start(self, offset: int) -> str:
        """Return the start of the line that contains `offset`, or "" if that is distant."""
        window_offset = max(0, offset - _MAX_LINE_PREFIX_LENGTH)
        start_offset = self.text.rfind("\n", window_offset, offset) + 1
        return self.get_line(start_offset) if start_offset >= window_offset else ""

    def format_excerpt(self, offset: int) -> str:
        return f"line {self.text.count('\n', 0, offset) + 1}: {self.get_line(offset)}"


def get_literal_prefix(pattern: str) -> str:
    """Return the text with which every match of `pattern` starts."""
    return re.sub(r"\\(\W)", r"\1", _LITERAL_PREFIX.findall(pattern)[0])


def _remove_generated_text(text: str) -> str:
    """Return `text` with only the line breaks of the generations that end in its first MiB."""
    head = _GENERATED_TEXT.sub(lambda match: "\n" * match[0].count("\n"), text[:_CHUNK_LENGTH])
    return head + text[_CHUNK_LENGTH:]


def _find_prefix_words(pattern: str) -> frozenset[bytes]:
    """Return the complete words of the literal text with which `pattern` starts."""
    prefix = _LITERAL_PREFIX.findall(pattern)[0]
    remainder = pattern[len(prefix) :]
    if remainder and not remainder.startswith((r"\b", r"\d", r"\s", " ")):
        prefix = prefix.rstrip(string.ascii_letters)
    return frozenset(prefix.encode().translate(_LETTERS_ONLY).split())


def _select_sample(text: str) -> str:
    """Return `text` or, if it is long, its start, its end and the surroundings of each marker."""
    if len(text) <= _MAX_SAMPLE_LENGTH:
        return text
    offsets = {0, len(text) - _WINDOW_LENGTH}
    offsets.update(max(0, text.find(marker) - 4096) for marker in _SAMPLE_MARKERS)
    return "\n".join(_iter_windows(text, sorted(offsets)))


def _iter_windows(text: str, offsets: Iterable[int]) -> Iterator[str]:
    start_offset = end_offset = 0
    for offset in offsets:
        if offset > end_offset:
            yield text[start_offset:end_offset]
            start_offset = offset
        end_offset = offset + _WINDOW_LENGTH
    yield text[start_offset:end_offset]
