"""Ports rocBLAS and Tensile: the logic files of tuned kernels, and the registries of targets.

A registry entry selects a target's own files. The target therefore gets an entry next to its
relative's, instead of taking the relative's branch as in any other check.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from gpucaps.errors import GpucapsError
from gpucaps.lazy_regex import compile_lazily
from gpucaps.paths import load_data
from gpucaps.rewrite.edits import Edit
from gpucaps.rewrite.port.model import Relatives, replace_target_name
from gpucaps.source.model import SourceFile
from gpucaps.source.tree import Tree
from gpucaps.targets import get_all_targets, is_source_compatible, parse_version, rank_donors

_HEADER_BYTES = 1024
_HEADER_PATTERN = compile_lazily(
    rb"(?m)^- \{?MinimumRequiredVersion:.*\n"
    rb"- (?P<schedule>[\w.-]+)\s*\n"
    rb"- (?:\{[^}]*?|(?:\w+: \w+\s+)*?)(?:Architecture: )?(?P<target>gfx\w+)"
)
_ISA_TEMPLATE = (
    rb"(\bISA: *(?:&\w+ *)?(?:!!python/tuple *)?(?:\[|\s+- ))%d(,\s*|\s+- )%d(,\s*|\s+- )%d\b"
)


class LogicFile(NamedTuple):
    """A Tensile file that maps problem sizes to the kernels tuned for them."""

    path: str
    schedule: str
    target: str


@cache
def _load_tensile_data() -> Mapping[str, Any]:
    return dict(load_data("rewriters", "port", "tensile.json"))


def _get_schedule_name(target: str) -> str:
    return str(_load_tensile_data()["schedules"]["names"].get(target, target))


def find_logic_files(tree: Tree) -> list[LogicFile]:
    """Return the Tensile logic files of `tree`, except archived ones."""
    logic_files = []
    for path in tree.other_paths:
        if path.endswith(".yaml") and ("_Cij" in path or "/logic/" in f"/{path.lower()}"):
            header = _HEADER_PATTERN.search(_read_file(tree, path, _HEADER_BYTES))
            if header and "/archive/" not in path:
                logic_files.append(
                    LogicFile(path, header["schedule"].decode(), header["target"].decode())
                )
    return logic_files


def _read_file(tree: Tree, path: str, size: int = -1) -> bytes:
    try:
        with open(f"{tree.root}/{path}", "rb") as file:
            return file.read(size)
    except OSError as error:
        raise GpucapsError(
            f"cannot read the Tensile logic file {path}: {error.strerror}"
        ) from error


def count_logic_files(logic_files: list[LogicFile]) -> Counter[str]:
    return Counter(logic_file.target for logic_file in logic_files)


def find_logic_donor(logic_files: list[LogicFile], target: str) -> str | None:
    """Return the target whose `logic_files` to copy for `target`, or None to copy nothing.

    Candidates are ranked as binary donors, because tuned assembly depends on the register file.
    """
    counts = count_logic_files(logic_files)
    if target in counts or get_all_targets()[target].is_generic:
        return None
    candidates = [verdict.donor for verdict in rank_donors(target)] + sorted(counts)
    return next(
        (donor for donor in candidates if donor in counts and is_source_compatible(target, donor)),
        None,
    )


def derive_logic_files(
    tree: Tree, logic_files: list[LogicFile], donor: str, target: str
) -> dict[str, bytes]:
    """Return copies of `donor`'s `logic_files` for `target`, by path. No tuning value changes."""
    created = {}
    for logic_file in logic_files:
        if logic_file.target == donor:
            data = _read_file(tree, logic_file.path)
            header = _HEADER_PATTERN.search(data, 0, _HEADER_BYTES)
            assert header
            data = b"".join(
                [
                    data[: header.start("schedule")],
                    _get_schedule_name(target).encode(),
                    data[header.end("schedule") : header.start("target")],
                    target.encode(),
                    data[header.end("target") :],
                ]
            )
            isa_replacement = rb"\g<1>%d\g<2>%d\g<3>%d" % parse_version(target)
            created[_build_logic_path(logic_file, target)] = re.sub(
                _ISA_TEMPLATE % parse_version(donor), isa_replacement, data
            )
    return created


def format_logic_note(tree: Tree, donor: str, target: str) -> str:
    text = f"{target} gets the Tensile logic files of {donor}, tuned for that GPU"
    if any(registry.get("schedule") for _, registry in _iter_registries(tree)):
        return text
    return (
        f"{text}; Tensile is not in this tree, so port its checkout too, and build with "
        "-DTensile_TEST_LOCAL_PATH=THAT_CHECKOUT"
    )


def _build_logic_path(logic_file: LogicFile, target: str) -> str:
    """Return the path of `target`'s copy of `logic_file`. Tensile selects by schedule name."""
    directory, slash, name = logic_file.path.rpartition("/")
    replacements = {logic_file.schedule: _get_schedule_name(target), logic_file.target: target}
    directory = "/".join(replacements.get(part, part) for part in directory.split("/"))
    problem = name[name.find("Cij") :] if "Cij" in name else name.removeprefix(logic_file.schedule)
    return f"{directory}{slash}{_get_schedule_name(target)}_{problem.lstrip('_')}"


def _find_entries(
    file: SourceFile, registry: Mapping[str, Any], target: str
) -> list[re.Match[bytes]]:
    """Return the entries for `target` in `registry` of `file`; "*" matches every target."""
    name = r"gfx\w+" if target == "*" else target
    version = r"[\d, ]+" if target == "*" else r", *".join(map(str, parse_version(target)))
    pattern = registry["entry"].replace("<name>", name).replace("<version>", version)
    matches = re.finditer(pattern.encode(), file.data)
    code = file.source.code if file.source else file.data
    return [
        match for match in matches if code[match.start("entry")] != ord(" ")
    ]  # not in a comment


def _iter_registries(tree: Tree) -> Iterator[tuple[SourceFile, Mapping[str, Any]]]:
    registries = _load_tensile_data()["registries"]
    file_names = {name for registry in registries for name in registry["files"]}
    for file in tree.files.values():
        if (name := file.path.rpartition("/")[2]) in file_names:
            for registry in registries:
                if name in registry["files"] and re.search(registry["context"].encode(), file.data):
                    yield file, registry


def find_registry_spans(tree: Tree) -> dict[SourceFile, list[tuple[int, int]]]:
    """Return the spans of all registry entries in `tree`, which the other port stages skip."""
    spans: dict[SourceFile, list[tuple[int, int]]] = {}
    for file, registry in _iter_registries(tree):
        spans.setdefault(file, []).extend(
            match.span("entry") for match in _find_entries(file, registry, "*")
        )
    return spans


def add_registry_entries(tree: Tree, relatives: Relatives) -> Iterator[Edit]:
    """Yield edits that add an entry for each target of `relatives` after its relative's."""
    for file, registry in _iter_registries(tree):
        for target, relative in relatives.items():
            if get_all_targets()[target].is_generic or get_all_targets()[relative].is_generic:
                continue
            if not _find_entries(file, registry, target):
                for entry in _find_entries(file, registry, relative):
                    text = _build_separator(file, registry, entry) + _copy_entry(
                        registry, entry, target, relative
                    )
                    yield Edit(file, entry.end("entry"), entry.end("entry"), text, gained=(target,))


def _build_separator(
    file: SourceFile, registry: Mapping[str, Any], entry: re.Match[bytes]
) -> bytes:
    """Return the text to insert between `entry` and a new entry of `registry`."""
    separator = str(registry["joint"]).encode()
    if separator.endswith(b" "):
        return separator
    line = file.get_line_text(file.get_line_number(entry.start("entry")))
    indent = line[: len(line) - len(line.lstrip())]
    return separator + file.newline + (indent + str(registry.get("lead", ""))).encode()


def _copy_entry(
    registry: Mapping[str, Any], entry: re.Match[bytes], target: str, relative: str
) -> bytes:
    """Return the text of `entry` with the name, version and schedule of `target`."""
    text = replace_target_name(entry["entry"], relative, target)
    major, minor, stepping = version = parse_version(target)
    text = re.sub(rb"\A(\(?)\d+(, *)\d+, *\d+", rb"\g<1>%d\g<2>%d\g<2>%d" % version, text)
    if registry.get("schedule"):
        return re.sub(rb"\w+(?=.\Z)", _get_schedule_name(target).encode(), text)
    if registry.get("keep_number"):
        return text
    return re.sub(rb"(?<=[= ])\d+\Z", b"%d" % (major * 100 + minor * 10 + stepping), text)
