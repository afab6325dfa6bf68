"""Strip terminal, email and Markdown formatting from tool output, and find labeled values."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpucaps.hardware.model import Denial, DeviceRecord, Platform, Problem
from gpucaps.lazy_regex import compile_lazily

# Each pattern starts with a literal: on a long log, that is much faster than one alternation.
_COLOR_CODES = (
    r"\x1b\[[0-9;?]*[A-Za-z]",
    *(rf"{escape}\[[0-9;]{{1,9}}m" for escape in (r"\^\[", "\u2190", "\u241b", "\ufffd", "")),
)
_HTML_TAG = compile_lazily(r"</?(?:b|br|code|details|font|p|pre|span|summary)(?: [^<>\n]{0,99})?>")
# Indentation, Markdown markers, and the timestamp that CI logs prepend to each line.
_LEFT_MARGIN = compile_lazily(r"(?:[ >|`\ufeff]|\d{4}-\d\d-\d\dT[\d:.]+Z)*")
_STRIPPED_CHARACTERS = " \0|`'\"\u201c\u201d,"
_TRAILING_NUMBER = compile_lazily(r"(?:[:=]\s|\s\s)\d[\da-fx(]*\Z")
_MAX_LINE_LENGTH, _MAX_PREFIX_LENGTH = 4000, 200
# The tools print these at the start of a line, so any preceding text is a log prefix.
_LINE_STARTS = (
    *("Marketing Name:", "Chip ID:", "Wavefront Size:"),
    *("Device Vendor ID", "Board name:", "Max compute units", '"CL_DEVICE_'),
    *("vendorID", "deviceName", '"VkPhysicalDevice'),
    *("multiProcessorCount:", "gcnArchName:"),
)


class Report(NamedTuple):
    records: list[DeviceRecord]
    is_complete: bool  # False if truncation may have removed GPUs
    platform: Platform | None = None
    failure: Problem | None = None  # an error that the tool reported
    kfd_denied: Denial | None = None


def strip_formatting(text: str) -> str:
    """Return `text` without color codes, HTML, carriage returns and no-break spaces."""
    for pattern in _COLOR_CODES:
        text = re.sub(pattern, "", text)
    text = html.unescape(_HTML_TAG.sub("", text))
    # Beside line feeds, a bare carriage return redraws a progress bar and starts no line.
    line_ending = "\r\n" if "\n" in text else "\r"
    return text.replace(line_ending, "\n").replace("\N{NO-BREAK SPACE}", " ")


def normalize_lines(text: str) -> list[str]:
    """Return the non-empty lines of `text`, without formatting or log prefixes.

    JSON is converted to one `key: value` per line, so that a truncated document still parses.
    """
    lines = strip_formatting(text).splitlines()
    if _TRAILING_NUMBER.search(text[-40:]):
        lines.pop()  # the number may be truncated
    lines = _strip_log_prefix([" ".join(line.split()) for line in lines])
    text = "\n".join(_LEFT_MARGIN.sub("", line, count=1) for line in lines)
    text = re.sub(r'"([\w$]+)" ?: ?"?', r"\n\1: ", text)
    return list(
        filter(
            None, (line[:_MAX_LINE_LENGTH].strip(_STRIPPED_CHARACTERS) for line in text.split("\n"))
        )
    )


def _strip_log_prefix(lines: list[str]) -> list[str]:
    """Remove a common prefix, such as a timestamp, host, rank or line number, from `lines`.

    Prefixes that differ only in their digits count as equal.
    """
    prefixes = Counter(
        re.sub(r"\d+", r"\\d+", re.escape(line.partition(start)[0].rstrip(' "')))
        for start in _LINE_STARTS
        for line in lines
        if start in line[:_MAX_PREFIX_LENGTH]
    )
    for prefix, count in prefixes.most_common(1):
        if prefix and count > 1:
            pattern = re.compile(f"^{prefix}")
            return [pattern.sub("", line) for line in lines]
    return lines


def iter_labeled_values(lines: Iterable[str], labels: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the label and value of each of `lines` that starts with one of `labels`."""
    alternatives = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    pattern = re.compile(rf"({alternatives})(?: ?[:=] ?| |$)(.*)")
    return ((match[1], match[2]) for match in map(pattern.match, lines) if match)


def parse_leading_integer(text: str | None) -> int | None:
    """Parse the integer at the start of `text`: `64(0x40)`, `0x1002`, `1002h`, `2200Mhz`."""
    match = re.match(r"(?i)0x([0-9a-f]{1,16})\b|([0-9a-f]{4,8})h\b|([0-9]{1,19})(?!\d)", text or "")
    if not match:
        return None
    return int(match[3]) if match[3] else int(match[1] or match[2], 16)
