"""Recognizes code that runs only on NVIDIA GPUs, which a port neither edits nor checks."""

import re

from gpucaps.analysis.passes import NVIDIA
from gpucaps.analysis.tree_analysis import TreeAnalysis
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.bracket_index import get_bracket_index
from gpucaps.source.model import SourceFile

_LIBRARY_PATH = compile_lazily(r"(?i)(?:^|/)(?:nvidia|cudnn|cutlass\w*|tensorrt|nvml)/")
_TORCH_GUARD = compile_lazily(
    rb"(?:el)?if[\s(]+(?:[\w.]+(?:\(\))?\s+and\s+)*"
    rb"(?:torch\.version\.(?:cuda(?: is not None)?|hip is None)|not torch\.version\.hip)"
    rb"(?:\s+and\s(?:(?!\b(?:or|else)\b).)*|[\s)]*):",
    re.DOTALL,
)


def is_nvidia_only(analysis: TreeAnalysis, file: SourceFile, offset: int) -> bool:
    """Return whether a directory, an `#if` or a test of PyTorch's build excludes AMD GPUs."""
    if _LIBRARY_PATH.search(file.path) and b"gfx" not in file.data:
        return True
    if file.source:
        return analysis.preprocessor.get_reachability(file.source, offset).possible == NVIDIA
    has_guards = file.language == "python" and b"torch.version." in file.data
    return has_guards and _is_in_torch_guard(file, offset)


def _is_in_torch_guard(file: SourceFile, offset: int) -> bool:
    """Return whether `offset` is in the body of a statement like `if torch.version.cuda:`."""
    brackets = get_bracket_index(file)
    text = brackets.text
    for keyword in re.compile(rb"(?m)^([ \t]*)(?=(?:el)?if\b)").finditer(text, 0, offset):
        statement = brackets.find_statement_span(keyword.end())
        if statement.end <= offset and _TORCH_GUARD.fullmatch(text, *statement):
            dedent = re.compile(rb"\n[ \t]{0,%d}\S" % len(keyword[1]))
            if not dedent.search(text, statement.end, offset + 1):
                return True
    return False
