"""Generate the `GPUCAPS_*` preprocessor macros from the target database."""

import re
from collections.abc import Iterable

from gpucaps.fast_typing import NamedTuple
from gpucaps.targets.database import get_all_targets
from gpucaps.targets.model import Target

MAX_LINE_LENGTH = 100


class Macro(NamedTuple):
    """Hold the preprocessor `lines` that define the macro `name`."""

    name: str
    lines: tuple[str, ...]

    def format_section(self, *, wrap: bool = False) -> list[str]:
        """Return `lines` inside an `#ifndef` guard, so that repeated inclusion is harmless.

        If `wrap` is true, split long conditions with backslash continuations.
        """
        lines = "\n".join(map(_wrap_condition, self.lines)).split("\n") if wrap else self.lines
        return [f"#ifndef {self.name}", *lines, f"#endif /* {self.name} */"]


def format_any_defined(macros: Iterable[str]) -> str:
    """Return a preprocessor condition that is true if any of `macros` is defined."""
    return " || ".join(f"defined({macro})" for macro in macros)


def build_feature_macro(feature: str) -> Macro:
    """Build `GPUCAPS_HAS_*`: 1 in the pass of a target that has `feature`, otherwise 0."""
    targets = (target for target in get_all_targets().values() if feature in target)
    return _build_boolean_macro(f"HAS_{feature}", targets)


def build_family_macro(family: str) -> Macro:
    """Build `GPUCAPS_IS_*`: 1 in the pass of a target in `family`, otherwise 0."""
    targets = (target for target in get_all_targets().values() if target.family == family)
    return _build_boolean_macro(f"IS_{family}", targets)


def build_wave_size_macro() -> Macro:
    """Build `GPUCAPS_WAVE_SIZE`: 32 or 64, according to the compiler flags.

    The macro is undefined in a pass for which the compiler reports no wave size.
    """
    name, legacy_macro = "GPUCAPS_WAVE_SIZE", "__AMDGCN_WAVEFRONT_SIZE"
    device_condition = format_any_defined(
        dict.fromkeys(target.macros[-1] for target in get_all_targets().values())
    )
    lines = (
        f"#if ({device_condition}) && (__clang_major__ >= 22 || !defined({legacy_macro}))",
        "#if __has_builtin(__builtin_amdgcn_ballot_w32)",
        f"#define {name} 32",
        "#else",
        f"#define {name} 64",
        "#endif",
        f"#elif defined({legacy_macro})",
        f"#define {name} {legacy_macro}",
        "#endif",
    )
    return Macro(name, lines)


def header() -> str:
    """Return a C, HIP and OpenCL header with every feature, family and wave size macro."""
    targets = get_all_targets().values()
    macros = [
        *map(
            build_feature_macro,
            sorted({feature for target in targets for feature in target.features}),
        ),
        *map(build_family_macro, dict.fromkeys(target.family for target in targets)),
        build_wave_size_macro(),
    ]
    title = "/* What the AMD GPU being compiled for can do. Written by `gpucaps header`. */"
    return (
        "\n\n".join([title, *("\n".join(macro.format_section(wrap=True)) for macro in macros)])
        + "\n"
    )


def _wrap_condition(line: str) -> str:
    if len(line) <= MAX_LINE_LENGTH or not line.startswith("#if"):
        return line
    segments = re.findall(rf"\S.{{0,{MAX_LINE_LENGTH - 10}}}(?: \|\||$)|\S.*", line)
    return " \\\n    ".join(segments)


def _build_boolean_macro(suffix: str, targets: Iterable[Target]) -> Macro:
    name = "GPUCAPS_" + re.sub(r"\W", "_", suffix.upper())
    condition = format_any_defined(target.macros[0] for target in targets) or "0"
    return Macro(
        name, (f"#if {condition}", f"#define {name} 1", "#else", f"#define {name} 0", "#endif")
    )
