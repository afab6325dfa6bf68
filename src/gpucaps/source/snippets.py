"""Compares and builds short fragments of source text."""

import re

from gpucaps.lazy_regex import compile_lazily

# A string that only names a GPU: "gfx1030", "Navi 21", "Raphael".
_GPU_LABEL = compile_lazily(rb"""(["'])(?:gfx\w+|[A-Z]\w*[a-z ][\w ()./-]*)\1""")


def strip_gpu_labels(body: bytes) -> tuple[bytes, ...]:
    """Split `body` at whitespace, with GPU names emptied, so rows of a name table compare equal."""
    return tuple(_GPU_LABEL.sub(b'""', body).split())


def join_operands(operands: list[bytes], operator: bytes, before: bytes, after: bytes) -> bytes:
    """Join `operands` with `operator`.

    Add parentheses unless the text `before` and `after` the expression makes them redundant.
    """
    pattern = re.escape(operator)
    is_left_delimited = re.search(
        rb"(?:\(|\b(?:if|elif|return)|(?<![\w.])%b)\s*\Z" % pattern, before
    )
    is_right_delimited = re.match(rb"\s*(?:[);]|:\s|\Z|%b(?!\w))" % pattern, after)
    expression = (b" %b " % operator).join(operands)
    return expression if is_left_delimited and is_right_delimited else b"(%b)" % expression


def detect_list_separator(list_text: bytes) -> bytes:
    """Return the separator of the entries in `list_text`, such as `;` in "gfx906;gfx1030"."""
    match = re.search(rb"[\w+}-]([;,] ?| )\s*(?:gfx|\$)", list_text)
    return match[1] if match else b";" if b";" in list_text else b" "
