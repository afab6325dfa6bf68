"""Walks a source tree, without following symbolic links, and reads each source file once."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from itertools import compress, repeat, tee
from operator import attrgetter

from gpucaps.errors import GpucapsError
from gpucaps.fast_typing import NamedTuple
from gpucaps.source.file_reader import FileReader
from gpucaps.source.language import detect_language
from gpucaps.source.model import SourceFile
from gpucaps.source.search import contains

RECORD_DIRECTORY = ".gpucaps"

_EXCLUDED_DIRECTORIES = frozenset(
    {".git", ".hg", ".svn", RECORD_DIRECTORY, "__pycache__", "node_modules", "CMakeFiles"}
)
# A directory with one of these entries is a Python environment or a build directory.
_GENERATED_DIRECTORY_MARKERS = frozenset({"pyvenv.cfg", "conda-meta", "CMakeCache.txt"})
_get_buffer, _get_path = attrgetter("buffer"), attrgetter("path")


class Skipped(NamedTuple):
    """A file or directory that was not analyzed."""

    path: str
    reason: str


class Tree:
    """The files under `root`. The result of each substring search is cached."""

    def __init__(
        self,
        root: str,
        files: Mapping[str, SourceFile],
        other_paths: tuple[str, ...] = (),
        skipped: tuple[Skipped, ...] = (),
        unvisited_paths: tuple[str, ...] = (),
    ) -> None:
        self.root = root
        self.files = files  # by relative path, sorted
        self.other_paths = other_paths  # the files in no known language, which are not read
        self.skipped = skipped
        self.unvisited_paths = unvisited_paths  # symbolic links, environments, build directories
        self._files_by_needle: dict[bytes, list[SourceFile]] = {b"": list(files.values())}
        self._searches: dict[bytes, Iterator[SourceFile]] = {}

    @cached_property
    def c_subtree(self) -> "Tree":
        """The files that are C source or may embed some. No other file has `sources`."""
        return self.select_files(attrgetter("may_contain_c_source"))

    @cached_property
    def build_subtree(self) -> "Tree":
        """The files that can pass options to a compiler."""
        return self.select_files(lambda file: file.language in ("cmake", "make", "python"))

    def select_files(self, predicate: Callable[[SourceFile], bool]) -> "Tree":
        """Return a tree of the files that satisfy `predicate`, which is faster to search."""
        return Tree(self.root, {path: file for path, file in self.files.items() if predicate(file)})

    def find_files_containing(self, *needles: bytes) -> list[SourceFile]:
        """Return the files that contain any of `needles`, sorted by path, without lexing them."""
        cache = self._files_by_needle
        for needle in needles:
            if needle not in cache:
                cache[needle] = list(self.iter_files_containing(needle))
        return sorted({file for needle in needles for file in cache[needle]}, key=_get_path)

    def iter_files_containing(self, needle: bytes) -> Iterator[SourceFile]:
        """Search for `needle` lazily, in no particular order, for a caller that may stop early."""
        if needle not in self._searches:
            # A file that contains "gfx1030" is in the result of an earlier search for "gfx".
            cache = self._files_by_needle
            candidates = min((cache[key] for key in cache if key in needle), key=len)
            self._searches[needle] = _filter_files(candidates, needle)
        # The stored copy replays the files found so far, and then resumes the search.
        self._searches[needle], files = tee(self._searches[needle])
        return files

    def replace_contents(self, contents: Mapping[str, bytes]) -> "Tree":
        """Return a copy of the tree with the files in `contents` added or replaced."""
        new_files = {
            path: SourceFile(path, language, data)
            for path, data in contents.items()
            if (language := detect_language(path))
        }
        files = dict(sorted({**self.files, **new_files}.items()))
        tree = Tree(self.root, files, self.other_paths, self.skipped, self.unvisited_paths)
        for needle, old_files in self._files_by_needle.items():
            kept_files = [file for file in old_files if file.path not in new_files]
            tree._files_by_needle[needle] = [
                *kept_files,
                *_filter_files(new_files.values(), needle),
            ]
        return tree


def _filter_files(files: Collection[SourceFile], needle: bytes) -> Iterator[SourceFile]:
    """Yield the `files` that contain `needle`."""
    if not needle:
        return iter(files)
    return compress(files, map(contains, map(_get_buffer, files), repeat(needle)))


def validate_tree_root(tree: str | os.PathLike[str]) -> str:
    """Return `tree` as a string, or raise GpucapsError if it is not a directory."""
    root = os.fspath(tree)
    if not os.path.isdir(root):
        error_message = "is a file, not a directory" if os.path.exists(root) else "does not exist"
        raise GpucapsError(f"{root or repr(root)} {error_message}")
    return root


def read_tree(
    tree: str | os.PathLike[str], progress: Callable[[str], None] = lambda message: None
) -> Tree:
    """Read the source files under the directory `tree`, and report to `progress` periodically."""
    root = validate_tree_root(tree)
    files, other_paths, reader = {}, [], FileReader()
    skipped: list[Skipped] = []
    unvisited_paths: list[str] = []
    for path in sorted(_iter_file_paths(root, skipped, unvisited_paths)):
        language = detect_language(path)
        if language is None:
            other_paths.append(path)
            continue
        try:
            files[path] = SourceFile(path, language, reader.read_file(f"{root}/{path}"))
        except (OSError, ValueError) as error:
            skipped.append(Skipped(path, getattr(error, "strerror", None) or str(error)))
        if len(files) % 2000 == 1999:
            progress(f"reading {path}")
    return Tree(
        root, files, tuple(other_paths), tuple(sorted(skipped)), tuple(sorted(unvisited_paths))
    )


def _iter_file_paths(
    root: str, skipped: list[Skipped], unvisited_paths: list[str]
) -> Iterator[str]:
    """Yield the regular files under `root`.

    Append unreadable directories to `skipped`, and links and generated directories to
    `unvisited_paths`.
    """
    pending_directories = [""]
    while pending_directories:
        directory = pending_directories.pop()
        try:
            with os.scandir(f"{root}/{directory}") as iterator:
                entries = {entry.name: entry for entry in iterator}
        except OSError as error:
            if not directory:
                raise GpucapsError(f"cannot read {root}: {error.strerror}") from error
            skipped.append(Skipped(directory, str(error.strerror)))
            continue
        if directory and not _GENERATED_DIRECTORY_MARKERS.isdisjoint(entries):
            unvisited_paths.append(directory.removesuffix("/"))
            continue
        for name, entry in entries.items():
            if entry.is_file(follow_symlinks=False):
                yield directory + name
            elif entry.is_dir(follow_symlinks=False) and name not in _EXCLUDED_DIRECTORIES:
                pending_directories.append(f"{directory}{name}/")
            elif entry.is_symlink():
                unvisited_paths.append(directory + name)
