"""Regular expressions that are compiled on first use.

A command uses a fraction of the patterns that it imports, and compiling one takes about 0.2 ms.
"""

from gpucaps.fast_typing import TYPE_CHECKING

__all__ = ["compile_lazily"]


class LazyPattern:
    """A proxy for `re.Pattern`. Call its methods; the functions of `re` do not accept it."""

    def __init__(self, pattern: str | bytes, flags: int = 0) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> object:
        import re

        value = vars(self)[name] = getattr(re.compile(self.pattern, self._flags), name)
        return value


if TYPE_CHECKING:
    from re import compile as compile_lazily
else:
    compile_lazily = LazyPattern
