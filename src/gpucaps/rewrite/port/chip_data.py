"""Recognizes data about one chip, which a port must not copy from a relative to a target."""

import re
from collections.abc import Iterator

from gpucaps.analysis.constants import find_constants
from gpucaps.analysis.host.names import split_identifier
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.port.model import PortBlocker
from gpucaps.source.model import Chain, SourceFile

_HARDWARE_QUANTITY = compile_lazily(
    r"\b(?:cus?|compute units?|wgps?|multi ?processors?|sm count|num sms|cores|core count|[va]gprs?"
    r"|t?flops|tops|bandwidth|clocks?|[mg]hz|tdp|vram|(?:l[23]|cache) (?:size|bytes|[km]b)|xcds?"
    r"|(?:pci|device|chip) ids?)\b"
)
_TUNING_SETTING = compile_lazily(
    r"(?:waves?|warps?|blocks?|groups?|threads?|tiles?) per|\bus(?:e|ing)\b"
)
_PREBUILT_NAME = compile_lazily(
    r"(?i)pre_?(?:built|compiled)|shipped|bundled|download|binaries|hsaco"
)
_BINARY_SUFFIX = rb"\.(?:co|hsaco|so|dll|kdb|bc|bin|o|a|dat|whl|zip|tar)\b"
_BINARY_FILE_NAME = compile_lazily(rb"""["'][^"'\n]*\w%b[^"'\s]*["']""" % _BINARY_SUFFIX)
_PATH_TEMPLATE = compile_lazily(rb"""(?:\}|\+ *["'])([\w.-]*\.[a-z]\w*)["'\s)]""")
_OUTPUT_WORD = compile_lazily(rb"(?i)offload-arch|mcpu|output|\s-o\s|compile")
_LOOP_BYTES = 300


def is_hardware_quantity(name: str) -> bool:
    """Return whether the identifier `name` denotes a count, size or rate of a chip."""
    words = split_identifier(re.sub(r"(?<=[a-z])(?=CU)", "_", name)).replace("c us", "cus")
    return bool(_HARDWARE_QUANTITY.search(words)) and not _TUNING_SETTING.search(words)


def find_hardware_field(row_text: bytes) -> str:
    """Return the first field label in `row_text` that is a hardware quantity, or ""."""
    labels = re.findall(rb"""(\w+)["']?\s*[:=]\s*\d""", row_text)
    return next(filter(is_hardware_quantity, map(bytes.decode, labels)), "")


def iter_hardware_constants(chain: Chain) -> Iterator[str]:
    """Yield the name of each hardware quantity that a branch of `chain` sets."""
    constants = (constant for branch in chain.branches for constant in find_constants(branch))
    # A value of 0 or 1 is a flag.
    return (item.name for item in constants if item.value > 1 and is_hardware_quantity(item.name))


def has_binary_file_name(text: bytes) -> bool:
    """Return whether a string in `text` is the name of a compiled file."""
    return bool(_BINARY_FILE_NAME.search(text))


def is_prebuilt_list(
    file: SourceFile, name: str, end: int, relative: str, other_paths: tuple[str, ...]
) -> bool:
    """Return whether the list `name`, which ends at `end` of `file`, enumerates existing files.

    Either `name` says so, or a loop over the list builds the name of one of `other_paths`.
    """
    if _PREBUILT_NAME.search(name):
        return True
    loop_pattern = rb"(?:\bin|\bLISTS|foreach\s*\(\s*\w+\s+\$\{|\s:)\s*%b\b" % re.escape(
        name.encode()
    )
    starts = [match.end() for match in re.finditer(loop_pattern, file.data)] if name else [end]
    loops = (file.data[start : start + _LOOP_BYTES] for start in starts)
    return any(
        path.endswith(relative + suffix.decode())
        for loop in loops
        if not _OUTPUT_WORD.search(loop)
        for suffix in _PATH_TEMPLATE.findall(loop)
        for path in other_paths
    )


def make_hardware_blocker(
    file: SourceFile, start: int, name: str, target: str, relative: str
) -> PortBlocker:
    """Return a blocker for the quantity `name`, which has a value for `relative` only."""
    reason = f"{name} is a hardware property of {relative}; add the value for {target}"
    return PortBlocker(file, start, reason)
