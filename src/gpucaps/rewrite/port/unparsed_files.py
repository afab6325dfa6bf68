"""Finds the target checks in files that the analysis does not parse. Each one blocks a port."""

import mmap
import os
from collections.abc import Collection, Iterator

from gpucaps.analysis.tree_analysis import is_production_path
from gpucaps.errors import Declined
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite.port.assembler import SYMBOL_PREFIXES, iter_assembler_blockers
from gpucaps.rewrite.port.conditions import is_relative_only_prefix
from gpucaps.rewrite.port.model import PortBlocker, Relatives
from gpucaps.source.language import detect_language
from gpucaps.source.model import SourceFile
from gpucaps.source.search import contains
from gpucaps.source.tree import Tree

MAX_LINKED_FILE_COUNT = 20_000  # behind one symbolic link

_BINARY_PROBE_BYTES = 512
_HEAD_BYTES = 100_000  # a larger file is mapped instead of read
_NEEDLES = b"gfx", b"GFX", SYMBOL_PREFIXES[1]
_IRRELEVANT_PATH = compile_lazily(
    r"(?i)\.(?:md|mdx|rst|adoc|tex|html?|svg|ipynb|log|patch|diff|orig|rej|lock|groovy|dox|cff)$"
    r"|(?:^|/)(?:\.[^/]*|[^/]*(?:docker|container|jenkins)file[^/]*|(?:docker|azure-pipel)[^/]*"
    r"|(?:readme|change(?:log|s)|news|release.?notes|licen[cs]e|copying|notes|todo)(?:\.txt)?"
    r"|requirements[^/]*\.txt|(?:pytest|tox)\.ini|pkg-info|metadata|compile_commands\.json)$"
    r"|(?:^|/)(?:docker|jenkins|requirements)/"
)
_C_LIKE_COMMENT = compile_lazily(
    rb"(?<!\S)(?://[^\n]*|/\*[\s*](?s:.*?)\*/)|<!--(?s:.*?)-->|\{#.*?#\}"
)
_HASH_COMMENT = compile_lazily(rb"(?<!\S)#(?![ \t]*(?:(?:el)?if(?:n?def)?|define)\b)[^\n]*")
_SCRIPT_MESSAGE = compile_lazily(rb"""(?m)^[ \t@]*(?:echo|printf)\b(?:>&2|(?!\$\()[^\n>|`;&])*$""")
_ASSEMBLY_COMMENT = compile_lazily(rb";[^\n]*")
_SCRIPT_PATH = compile_lazily(r"(?i)\.(?:\w*sh|ya?ml|toml|bzl|bazel|pyx|build)$|makefile")
_TARGET_NAME = compile_lazily(rb"(?i)gfx(?:\d+(?:[-_]\d)?[-_]generic|\d[\da-f]*)")


def iter_unparsed_file_blockers(
    tree: Tree, relatives: Relatives, derived_paths: Collection[str]
) -> Iterator[PortBlocker]:
    """Yield a blocker for each unparsed file that separates a target from its relative.

    `derived_paths` are the files that another stage ports.
    """
    for file in tree.find_files_containing(*SYMBOL_PREFIXES):
        if is_production_path(file.path):
            yield from iter_assembler_blockers(file, _blank_comments(file), relatives)
    for path, cause in _iter_unparsed_paths(tree):
        if path in derived_paths or not is_production_path(path) or _IRRELEVANT_PATH.search(path):
            continue
        try:
            text = _read_text(tree, path)
        except OSError as error:
            reason = f"cannot be checked: {error.strerror}"
            yield PortBlocker(SourceFile(path, "make", b""), 0, reason)
            continue
        if text:
            file = SourceFile(path, detect_language(path) or "make", text)
            code = _blank_comments(file)
            yield from _check_target_names(file, code, relatives, cause)
            yield from iter_assembler_blockers(file, code, relatives)


def _iter_unparsed_paths(tree: Tree) -> Iterator[tuple[str, str]]:
    """Yield each path that a build of `tree` may read, with the reason why it was not parsed."""
    yield from tree.skipped
    yield from ((path, "this file type is not edited") for path in tree.other_paths)
    root = os.path.realpath(tree.root)
    for path in tree.unvisited_paths:
        full_path = f"{root}/{path}"
        real_path = os.path.realpath(full_path)
        if real_path == full_path:
            if _may_be_in_source_build(full_path):
                cause = "a directory with a CMakeCache.txt is not edited"
                paths = filter(detect_language, _iter_files(root, path))
                yield from ((file_path, cause) for file_path in paths)
        elif os.path.exists(real_path) and not _is_checked_in_tree(tree, root, real_path):
            cause = "a file behind a symbolic link is not edited"
            yield from ((file_path, cause) for file_path in _iter_files(root, path))


def _is_checked_in_tree(tree: Tree, root: str, real_path: str) -> bool:
    """Return whether the link destination `real_path` is covered by its own path under `root`."""
    path = os.path.relpath(real_path, root)
    if path.startswith(".."):
        return root.startswith(real_path.rstrip("/") + "/")  # a link to a parent directory
    return is_production_path(path + "/" * os.path.isdir(real_path))


def _may_be_in_source_build(directory: str) -> bool:
    """Return whether `directory` has a CMake cache that names no other source directory."""
    try:
        with open(f"{directory}/CMakeCache.txt", "rb") as cache:
            has_source_directory = b"CMAKE_HOME_DIRECTORY" in cache.read()
    except OSError:
        return False
    return not has_source_directory or os.path.exists(f"{directory}/CMakeLists.txt")


def _iter_files(root: str, path: str) -> Iterator[str]:
    """Yield `path` if it is a regular file, or else the regular files under it."""
    if os.path.isfile(f"{root}/{path}"):
        yield path
    file_count = 0
    for directory, directory_names, file_names in os.walk(f"{root}/{path}"):
        directory_names[:] = sorted(set(directory_names) - {"CMakeFiles", ".git", ".gpucaps"})
        is_linked_build = "CMakeCache.txt" in file_names and not _may_be_in_source_build(directory)
        if is_linked_build or "pyvenv.cfg" in file_names:
            directory_names.clear()
            continue
        if (file_count := file_count + len(file_names)) > MAX_LINKED_FILE_COUNT:
            raise Declined(
                f"cannot port: {path} leads to over {MAX_LINKED_FILE_COUNT} files, "
                "too many to check; move it out of the tree during the port"
            )
        for name in sorted(file_names):
            if os.path.isfile(f"{directory}/{name}"):
                yield os.path.relpath(f"{directory}/{name}", root)


def _read_text(tree: Tree, path: str) -> bytes:
    """Return the text of `path`; empty if the file is binary or contains no target name."""
    with open(f"{tree.root}/{path}", "rb", buffering=0) as file:
        head = file.read(_HEAD_BYTES)
        if head.startswith((b"\xff\xfe", b"\xfe\xff")):
            return (head + file.read()).decode("utf-16", "replace").encode()
        if b"\0" in head[:_BINARY_PROBE_BYTES] and not detect_language(path):
            return b""
        if len(head) < _HEAD_BYTES:
            text = head.replace(b"\0", b"")
            return text if any(contains(text, needle) for needle in _NEEDLES) else b""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            has_name = any(data.find(needle) >= 0 for needle in (*_NEEDLES, b"g\0f\0x"))
            return data[:].replace(b"\0", b"") if has_name else b""


def _blank_comments(file: SourceFile) -> bytes:
    """Return `file` with the comments of common languages, and printed messages, blanked."""
    patterns = [_HASH_COMMENT, _SCRIPT_MESSAGE]
    if not _SCRIPT_PATH.search(file.path):  # in a script, `/*` is a glob
        patterns.insert(0, _C_LIKE_COMMENT)
    if file.path.lower().endswith((".s", ".asm")):
        patterns.append(_ASSEMBLY_COMMENT)
    code = file.data
    for pattern in patterns:
        code = pattern.sub(lambda match: b" " * len(match[0]), code)
    return code


def _check_target_names(
    file: SourceFile, code: bytes, relatives: Relatives, cause: str
) -> Iterator[PortBlocker]:
    """Yield a blocker for each relative that `code` names without its target."""
    offset_by_name: dict[str, int] = {}
    for match in _TARGET_NAME.finditer(code):
        offset_by_name.setdefault(match[0].decode().lower().replace("_", "-"), match.start())
    for target, relative in relatives.items():
        offsets = (
            offset
            for name, offset in offset_by_name.items()
            if is_relative_only_prefix(name, target, relative)
        )
        if target not in offset_by_name and (offset := next(offsets, None)) is not None:
            yield PortBlocker(file, offset, f"names {relative} and not {target}, but {cause}")
