"""Parse and format target names and ROCm releases, without consulting the database."""

import re

from gpucaps.errors import GpucapsError
from gpucaps.lazy_regex import compile_lazily

_TARGET_ID_PATTERN = compile_lazily(
    r"(gfx(?:[0-9]{1,2}[0-9a-f]{2}|[0-9]{1,2}(?:-[0-9]{1,2})?-generic))(?::[a-z]+[+-])*"
)


def parse_name(text: str) -> str:
    """Return the target name in the user input `text`: `GFX90A:xnack-` gives `gfx90a`."""
    if match := _TARGET_ID_PATTERN.fullmatch(text.strip().lower()):
        return match[1]
    hint = "`gpucaps probe` lists this machine's targets"
    if version_match := re.fullmatch(r"([0-9]{1,2})\.([0-9])\.([0-9]|1[0-5])", text.strip()):
        hint = f"did you mean {format_target_name(*map(int, version_match.groups()))}?"
    else:
        from gpucaps.targets.products import find_product_target  # lazy: it reads three tables

        if target := find_product_target(text):
            return target
    raise GpucapsError(
        f"{text!r} is not a target name such as gfx1030, or a known product name; {hint}"
    )


def format_target_name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def parse_version(name: str) -> tuple[int, int, int]:
    """Return the major, minor and stepping of the non-generic target `name`.

    The minor and the stepping are one hexadecimal digit each.
    """
    return int(name[3:-2]), int(name[-2], 16), int(name[-1], 16)


def parse_release(text: str) -> tuple[int, ...]:
    """Parse the ROCm release `text` as a tuple: `6.4.1` gives (6, 4, 1), and `7` gives (7, 0)."""
    parts = text.strip().split(".")
    if len(parts) > 3 or not all(part.isdecimal() and len(part) < 6 for part in parts):
        raise GpucapsError(f"{text!r} is not a ROCm release such as 6.4")
    return tuple(map(int, parts if len(parts) > 1 else [*parts, "0"]))


def format_release(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))
