"""Finds the uses of a list or table whose result changes when it gains an item."""

import re
from collections.abc import Collection

from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.bracket_index import BracketIndex, get_bracket_index
from gpucaps.source.functions import find_function_at
from gpucaps.source.search import iter_line_matches
from gpucaps.source.tree import Tree

_LENGTH_TEMPLATE = (
    rb"(?:\b(?:len|s?size|ARRAY_SIZE|_?countof)\(\s*%(name)b\s*\)|\b%(name)b\.size\(\)"
    rb"|\bsizeof\s*\(?%(name)b\)?\s*/\s*sizeof\s*\([^()]*\))"
)
# A test for emptiness has the same result after the list grows.
_LENGTH_COMPARISON_TEMPLATE = (
    rb"%(length)b\s*(?:(?:[=!]=|<=|>)\s*[1-9]|(?:<|>=)\s*(?:[2-9]|1\d)|[=!]=\s*%(constant)b)"
    rb"|(?:\b[1-9]\d*[uU]?\s*(?:[=!]=|[<>]=?)|%(constant)b\s*[=!]=)\s*(?:std::)?%(length)b"
)
_NAMED_CONSTANT = rb"\b(?:\w+(?:::|\.))*(?:k[A-Z]\w*|[A-Z][A-Z\d_]+)\b(?![.(])"
_EQUAL_LENGTH_TEMPLATE = rb"%b\s*[=!]=\s*%b"
_REMOVAL_TEMPLATE = (
    rb"\b%(name)b\.(?:pop(?:item|left|_back|_front)?\(\s*(?:-?\d+\s*)?\)|back\(\)|resize\()"
    rb"|\b%(name)b\.erase\([^;]*\b%(name)b\.(?:begin\(\)\s*\+|end\(\)\s*-)"
)
_INVERSION_TEMPLATE = (
    # {value: key for key, value in TABLE.items()}
    rb"\b(?P<v1>\w+)\b[^\n:,{}]*[:,]\s*(?P<k1>\w+)\)?\s+for\s+\(?(?P=k1),\s*(?P=v1)\)?\s+in\s+"
    rb"%(name)b\b"
    # inverse[value] = key, in a Python or C++ loop
    rb"|(?:for\s+\(?|\[)(?P<k2>\w+),\s*(?P<v2>\w+)(?:\)?\s+in\s+|\]\s*:\s*)%(name)b\b"
    rb"[^\0]{0,200}?\[(?P=v2)\]\s*=\s*(?P=k2)\b"
    rb"|\b(?P<row>\w+)\s*:\s*%(name)b\s*\)[^\0]{0,200}?\[(?P=row)\.second\]\s*=\s*(?P=row)\.first"
    rb"|\b%(name)b\[(?P<k3>\w+)\](?:\s*:|\]\s*=)\s*(?P=k3)\b"
    rb"|\bzip\(\s*%(name)b\.values\(\),\s*%(name)b\b|\bmap\(reversed,\s*%(name)b\b"
)
_ALIAS_TEMPLATE = (
    # The lookahead also finds the `b` of `if a: b = LIST`, where `a` looks annotated.
    rb"(?m)\b(\w++)(?=[ \t]*(?::[^=\n:][^=\n]{0,200})?=[ \t]*"
    rb"(?:(?:list|tuple|[\w.:]*(?:copy|move))\(|&)?"
    rb"(?:\w+(?:\.|::))*%(name)b(?:\.copy\(\)|\[:\]|\))?[ \t]*(?:;|$))"
    rb"|(?:>|\bauto)[ &]*(\w+) *[({]%(name)b[)}] *;"
    rb"|\b%(name)b as (\w+)"
)
_RETURN_PREFIX_PATTERN = compile_lazily(rb"\b(?:return|yield)\Z")
_COLLECTION_ANNOTATION_PATTERN = compile_lazily(
    rb"->[^:\n]*(?:\.\.\.|Sequence|Iterable|Collection|Container)"
)
_POSITIONAL_CALL_TEMPLATE = (
    rb"(?m)(?:^[ \t]*[(\[]?[\w.]+,[\w ,.*]*[)\]]? *= *"
    rb"|\bauto[ &]*\[[^]]*\] *= *)[\w.:]*\b%(name)b\("
    rb"|\b%(name)b\([^()]*\)(?:\[:?-?[1-9]|\.(?:pop|back)\()"
)


def resolve_aliases(code: bytes, variable: bytes) -> bytes:
    """Return `code` with `variable` in place of each name for that list, or for a copy of it."""
    pattern = re.compile(_ALIAS_TEMPLATE % {b"name": variable})
    while True:
        matches = iter_line_matches(pattern, code, variable)
        if not (aliases := {b"".join(match.groups(b"")) for match in matches} - {variable}):
            return code
        code = re.sub(rb"\b(?:%b)\b" % b"|".join(aliases), variable, code)


def has_length_dependency(code: bytes, variable: bytes, parallel_names: Collection[bytes]) -> bool:
    """Return whether `code` compares the length of `variable`, or removes an item by position.

    The lists in `parallel_names` grow with `variable`, so their lengths stay equal to its length.
    """
    length = _LENGTH_TEMPLATE % {b"name": variable}
    if re.search(
        _LENGTH_COMPARISON_TEMPLATE % {b"length": length, b"constant": _NAMED_CONSTANT}, code
    ):
        return True
    other_length = _LENGTH_TEMPLATE % {b"name": rb"(\w+)"}
    for operands in ((length, other_length), (other_length, length)):
        for match in re.finditer(_EQUAL_LENGTH_TEMPLATE % operands, code):
            other_name = next(filter(None, match.groups()))
            # A list that is derived from `variable` grows with it.
            is_literal = re.search(rb"\b%b(?:\[\w*\])?\s*=\s*[\[({]\s*[\d\"']" % other_name, code)
            if is_literal and other_name not in (variable, *parallel_names):
                return True
    is_drained = re.search(rb"\bwhile[\s(!]+%b\b" % variable, code)
    return not is_drained and bool(re.search(_REMOVAL_TEMPLATE % {b"name": variable}, code))


def is_inverted(code: bytes, variable: bytes) -> bool:
    """Return whether `code` maps the values of the table `variable` to its keys.

    A copied row would then replace the relative's entry in the inverse.
    """
    pattern = re.compile(_INVERSION_TEMPLATE % {b"name": variable})
    return any(
        pattern.search(code, max(0, use.start() - 120), use.end() + 300)
        for use in re.finditer(rb"\b%b\b" % variable, code)
    )


def is_returned_record(brackets: BracketIndex, open_offset: int, tree: Tree) -> bool:
    """Return whether the list at `open_offset` is a return value that callers read by position.

    A Python tuple counts, unless its annotation or a caller shows that it is a collection.
    """
    file = brackets.file
    if not _RETURN_PREFIX_PATTERN.search(brackets.get_text_before(open_offset)):
        return False
    function = find_function_at(file.data, file.language, open_offset)
    if not function or not function.name:
        return False
    name = re.escape(function.name.encode())
    callers = [
        get_bracket_index(caller).text
        for caller in tree.find_files_containing(function.name.encode())
        if caller.language == file.language
    ]
    if any(re.search(_POSITIONAL_CALL_TEMPLATE % {b"name": name}, code) for code in callers):
        return True
    return brackets.text[open_offset] == ord("(") and not (
        _COLLECTION_ANNOTATION_PATTERN.search(brackets.text, function.start, open_offset)
        or any(re.search(rb"(?:\bin\s+|\.join\()[\w.]*\b%b\b" % name, code) for code in callers)
    )
