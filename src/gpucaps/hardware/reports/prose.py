"""Separate the sentences that a person wrote from the program output around them."""

import re
from collections.abc import Iterator
from functools import lru_cache

from gpucaps.lazy_regex import compile_lazily

MAX_PROSE_LENGTH = 1 << 16
_NON_PROSE = compile_lazily(
    r"(?m)^ {0,8}```[^`\n]*$(?s:.*?)(?:```|\Z)|<!--(?s:.*?)(?:-->|\Z)"
    r"|^[ \t>]*+(?:[-*] \[[ xX]\]"  # a form's checklist
    r"|\[(?!(?i:bug|issue|feature|question|help|rocm|amd|windows|linux))|[{|$]|[\w.-]*[/\\]\S"
    r"|[a-z_][\w.+-]*(?::| +:|=)|(?:[a-z]+ {2,})?\w{1,60}_\w{1,60} ?[:=(]"
    r"|(?:INFO|DEBUG|WARN(?:ING)?|ERROR)\b|-- |File \""
    r"|#{2,3} (?:ComfyUI[ -](?:Manager|Revision|Version)\b[^\n:]{0,9}:|Loading: )|\*\* \w"
    r"|\w*Warning[:,]|[a-z]{1,30}[A-Z]\w{1,60}\(|[^\n]{1,80}?(?: {3}|\t)[ \t]*+\S"  # columns
    r"|\d+\.\d\d\.\d{3}\.\d{3} |[^\n]{0,24}\d\d:\d\d:\d\d).*"  # timestamps
)
_REPORT_MARKER = compile_lazily(
    r"(?i)\A\s*#{1,3} |\b(?:amd(?:gpu)?|radeon|ryzen|rocm|[id]?gpus?|vulkan|ollama|comfyui|vllm"
    r"|(?:py)?torch|rx|llama\.cpp|strix|steam ?deck)(?![a-z])|\bgfx\d|\d ?xtx?\b"
)
_AUTHOR_MARKER = compile_lazily(
    r"(?m)^#{1,3} \S|(?<!\*)\*\*\w|\b(?:[Ii]|[Mm]y|[Ww]e)[ '\u2019][a-zA-Z]"
)
_MAX_UNMARKED_LINE_COUNT = 8
_COMPARISON = compile_lazily(
    r"(?i)(?<!not )(?<!n't )(?<!n\u2019t )(?<!nt )(?<!longer )(?<!nothing )(?<!never )"
    r"\b(?:works|worked|(?:is|was) (?:fine|ok|working)|runs? (?:fine|well))\b"
    r"|\b(?:unlike|comparison|compared (?:to|with)|than|(?:upgrad|switch|updat|mov)\w+ from)\b"
)
_CLAUSE_BOUNDARY = compile_lazily(
    r"(?:[.!?;]|(?<!comparison),) |\n|\b(?:but|while|whereas|however)\b"
)
_MAX_CLAUSE_LENGTH = 120
_MULTIPLE_GPUS = (
    r"(?i)\b(?:multi(?:ple)?|dual|two|[2-8] ?x)[ -](?:AMD )?"
    r"(?:GPUs?\b|Radeon|RX ?\d|(?:R|W|MI)\d{2}|\d{4} ?XT|gfx\d)|\bTP ?= ?[2-8]\b"
)


def is_issue_body(text: str) -> bool:
    """Return whether `text` has the headings that an issue form generates."""
    return re.search(r"(?m)^### {1,2}[A-Z][^\n#]{1,80}\n\n", text) is not None


def extract_prose(text: str) -> str:
    """Return the start of `text` with its program output replaced by spaces, at the same offsets.

    Return "" unless the remainder is a report about a GPU, so that a model's output is ignored.
    """
    return _mask_program_output(text[:MAX_PROSE_LENGTH])


@lru_cache(maxsize=2)
def _mask_program_output(text: str) -> str:
    prose = _NON_PROSE.sub(lambda match: " " * len(match[0]), text)
    # Programs print sentences too, so a long text also needs Markdown or the first person.
    is_short = text.strip().count("\n") < _MAX_UNMARKED_LINE_COUNT
    has_author = is_short or "```" in text or _AUTHOR_MARKER.search(prose)
    return prose if (has_author and _REPORT_MARKER.search(prose)) or is_issue_body(text) else ""


def is_comparison(match: re.Match[str]) -> bool:
    """Return whether the clause of `match` describes a setup that works, or an earlier one."""
    start_offset, end_offset = match.span()
    prefix = match.string[max(0, start_offset - _MAX_CLAUSE_LENGTH) : start_offset]
    suffix = match.string[end_offset : end_offset + _MAX_CLAUSE_LENGTH]
    clause = _CLAUSE_BOUNDARY.split(prefix)[-1] + match[0]
    # In "A is slower than B" only B is the comparison.
    clause += re.sub(
        r"\b(?:than|compared|in comparison|unlike|from)\b.*", "", _CLAUSE_BOUNDARY.split(suffix)[0]
    )
    return _COMPARISON.search(clause) is not None


def iter_statements(pattern: str, text: str) -> Iterator[re.Match[str]]:
    """Yield the matches of `pattern` in the prose of `text`, except those in a comparison."""
    return (
        match for match in re.finditer(pattern, extract_prose(text)) if not is_comparison(match)
    )


def has_multiple_gpus(text: str) -> bool:
    """Return whether the prose of `text` states that the machine has several GPUs."""
    return any(iter_statements(_MULTIPLE_GPUS, text))
