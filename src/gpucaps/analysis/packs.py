"""Load rule packs: TOML files that describe a project's conventions to `scan` and `patch`."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase

from gpucaps.errors import GpucapsError
from gpucaps.fast_typing import TYPE_CHECKING, Any, NamedTuple
from gpucaps.paths import get_config_path, get_data_path
from gpucaps.source.functions import iter_enclosing_functions
from gpucaps.source.model import SourceFile
from gpucaps.targets import parse_name

if TYPE_CHECKING:  # `patch` without `--port` does not load the host analysis
    from gpucaps.analysis.host import MatchType, TargetEncoding
    from gpucaps.source.language import Language

SCHEMA_VERSION = 1
PROJECT_FILE = ".gpucaps.toml"
_SELECTOR_SCHEMA = {"path": str, "text": str, "function": str, "reason": str}
_PACK_SCHEMA: Mapping[str, Any] = {
    "schema": int,
    "name": str,
    "detect": [str],
    "helpers": dict,
    "target_macros": [str],
    "stubs": [str],
    "numbers": {"radix": int, "offset": int, "variables": [str]},
    "pairs": [{**_SELECTOR_SCHEMA, "host": str, "device": str}],
    "leave": [_SELECTOR_SCHEMA],
    "followed": [_SELECTOR_SCHEMA],
    "ignore": [{**_SELECTOR_SCHEMA, "rules": [str], "targets": [str]}],
}
_TYPE_NAMES = {str: "a string", int: "an integer", list: "a list", dict: "a table"}


class Selector(NamedTuple):
    """A filter on source locations. Every non-empty field except `reason` must match."""

    path: str = ""  # a glob for a suffix of the path, or for one of its directories
    text: str = ""  # a regular expression, searched in the line
    function: str = ""  # a regular expression for the full name of the enclosing function
    reason: str = ""

    def matches_location(self, path: str, language: "Language", data: bytes, offset: int) -> bool:
        """Return whether `offset` in `data`, the contents of the file `path`, matches."""
        if self.path and not fnmatchcase(f"/{path}/", f"*/{self.path.strip('/')}/*"):
            return False
        start, end = data.rfind(b"\n", 0, offset) + 1, data.find(b"\n", offset)
        if not re.search(self.text, data[start : end if end >= 0 else None].decode("latin-1")):
            return False
        functions = iter_enclosing_functions(data, language, offset)
        return not self.function or any(
            re.fullmatch(self.function, function.name) for function in functions
        )


class HostDevicePair(NamedTuple):
    """A `[[pairs]]` entry: a host check and a device macro that must agree.

    If `host` is empty, the checks that `selector` matches may accept only targets that define the
    macro.
    """

    host: str  # a regular expression for the name of a host predicate
    device: str  # the name of a macro; may refer to the groups of `host`
    selector: Selector


class IgnoreEntry(NamedTuple):
    """An `[[ignore]]` entry, which suppresses findings. An empty set matches everything."""

    selector: Selector
    rules: frozenset[str]
    targets: frozenset[str]


class PackSettings(NamedTuple):
    """The merged settings of every rule pack that applies to a tree."""

    names: tuple[str, ...] = ()
    helpers: Mapping[str, "MatchType"] = {}
    target_macros: tuple[str, ...] = ()  # templates such as "CK_AMD_GPU_{TARGET}"
    stubs: tuple[str, ...] = ()  # macros and functions that mark a branch as a stub
    target_encoding: "TargetEncoding | None" = None
    pairs: tuple[HostDevicePair, ...] = ()
    leave: tuple[Selector, ...] = ()  # checks that apply only to the targets that they name
    followed: tuple[Selector, ...] = ()  # uses of the device name that do not block a port
    ignore: tuple[IgnoreEntry, ...] = ()

    def get_target_macros(self, target: str) -> tuple[str, ...]:
        """Return the macros that the build defines when it compiles for `target`."""
        identifier = target.replace("-", "_")
        return tuple(
            template.replace("{target}", identifier).replace("{TARGET}", identifier.upper())
            for template in self.target_macros
        )

    def is_excluded(self, file: SourceFile, offset: int) -> bool:
        """Return whether a `[[leave]]` entry matches `offset` in `file`."""
        location = file.path, get_host_language(file), file.data, offset
        return any(selector.matches_location(*location) for selector in self.leave)


def get_host_language(file: SourceFile) -> "Language":
    """Return the language in which the host code of `file` is parsed."""
    return "python" if file.language == "python" else "cmake" if file.language == "cmake" else "c"


def load_pack_settings(
    root: str, paths: Collection[str], packs: Iterable[str] = ()
) -> PackSettings:
    """Load and merge the rule packs for the tree at `root`.

    The order is: installed packs whose `detect` matches one of `paths`, the names or files in
    `packs`, and the tree's own settings.
    """
    installed_paths = {
        file_name.removesuffix(".toml"): os.path.join(directory, file_name)
        for directory in (get_data_path("rewriters", "packs"), get_config_path("packs"))
        for file_name in (sorted(os.listdir(directory)) if os.path.isdir(directory) else ())
        if file_name.endswith(".toml")
    }
    path_listing = "".join(f"/{path}\0" for path in paths)
    documents = {
        path: _read_pack(path)
        for path in installed_paths.values()
        if any(f"/{suffix}\0" in path_listing for suffix in _read_detect_suffixes(path))
    }
    for pack in packs:
        path = installed_paths.get(pack, pack)
        if not os.path.isfile(path):
            raise GpucapsError(
                f"rule pack {pack} is neither a file nor an installed pack "
                f"({', '.join(installed_paths)})"
            )
        documents[path] = _read_pack(path)
    for file_name in ("pyproject.toml", PROJECT_FILE):
        if os.path.isfile(path := os.path.join(root, file_name)) and (document := _read_pack(path)):
            documents[path] = document
    return _merge_packs(documents)


def _read_detect_suffixes(path: str) -> list[str]:
    """Return the `detect` list of the pack at `path`.

    A shipped pack has the list on one line, so a tree that matches none needs no TOML parser.
    """
    if os.path.dirname(path) != get_data_path("rewriters", "packs"):
        return list(_read_pack(path).get("detect", ()))
    with open(path, "rb") as file:
        line = next((line for line in file if line.startswith(b"detect = ")), b"")
    return line.decode().split('"')[1::2]


def _read_pack(path: str) -> Mapping[str, Any]:
    """Parse and validate the pack at `path`; of a pyproject.toml, only `[tool.gpucaps]`."""
    try:
        with open(path, "rb") as file:
            data = file.read()
        is_pyproject = os.path.basename(path) == "pyproject.toml"
        if is_pyproject and b"gpucaps" not in data:
            return {}
        import tomllib

        document = tomllib.loads(data.decode("utf-8-sig"))
        if is_pyproject:
            document = document.get("tool", {}).get("gpucaps", {})
        _validate_pack(document)
    except (ValueError, re.error, RecursionError, GpucapsError) as error:
        raise GpucapsError(f"invalid rule pack {path}: {error}") from error
    return document


def _validate_pack(document: Mapping[str, Any]) -> None:
    """Raise if `document` is invalid, and normalize its target names in place."""
    version = document.get("schema") if isinstance(document, dict) else None
    if isinstance(version, int) and version != SCHEMA_VERSION:
        raise GpucapsError(
            f"schema = {version!r} is unsupported; "
            f"this release reads schema = {SCHEMA_VERSION}, so upgrade gpucaps"
        )
    _validate_types(document, _PACK_SCHEMA, "the top level")
    for helper, mode in document.get("helpers", {}).items():
        if mode not in ("exact", "prefix", "substring", "regex"):
            raise GpucapsError(
                f"helper {helper} must be exact, prefix, substring or regex, not {mode!r}"
            )
    numbers = document.get("numbers")
    if numbers is not None and not (numbers.get("radix") in (10, 16) and numbers.get("variables")):
        raise GpucapsError("[numbers] requires a radix of 10 or 16, and a list of variables")
    for section in ("pairs", "leave", "followed", "ignore"):
        for entry in document.get(section, ()):
            for key in ("text", "function"):
                re.compile(entry.get(key, ""))
            re.sub(entry.get("host", ""), entry.get("device", ""), "")  # checks group references
            entry["targets"] = [parse_name(name) for name in entry.get("targets", ())]
    if not all("device" in pair for pair in document.get("pairs", ())):
        raise GpucapsError("each [[pairs]] entry requires a device macro")


def _validate_types(value: Any, schema: Any, label: str) -> None:
    """Raise if `value` does not conform to `schema`. `label` names `value` in the message."""
    expected_type = schema if isinstance(schema, type) else type(schema)
    if type(value) is not expected_type:
        raise GpucapsError(f"{label} must be {_TYPE_NAMES[expected_type]}, not {value!r}")
    if isinstance(schema, list) and isinstance(value, list):
        for item in value:
            _validate_types(item, schema[0], f"an item of {label}")
    elif isinstance(schema, dict) and isinstance(value, dict):
        for key, item in value.items():
            if key not in schema:
                raise GpucapsError(
                    f"{label} has the unknown key {key!r}; valid keys are {', '.join(schema)}"
                )
            _validate_types(item, schema[key], key)


def _merge_packs(documents: Mapping[str, Mapping[str, Any]]) -> PackSettings:
    """Merge `documents`, keyed by path. Lists are concatenated; the last `[numbers]` wins."""

    def collect_items(key: str) -> list[Any]:
        return [item for document in documents.values() for item in document.get(key, ())]

    target_encoding, helpers = None, {}
    for document in documents.values():
        helpers.update(document.get("helpers", {}))
        if numbers := document.get("numbers"):
            target_encoding = _build_target_encoding(numbers)
    return PackSettings(
        names=tuple(pack.get("name", os.path.basename(path)) for path, pack in documents.items()),
        helpers=helpers,
        target_macros=tuple(collect_items("target_macros")),
        stubs=tuple(collect_items("stubs")),
        target_encoding=target_encoding,
        pairs=tuple(
            HostDevicePair(entry.get("host", ""), entry["device"], _build_selector(entry))
            for entry in collect_items("pairs")
        ),
        leave=tuple(map(_build_selector, collect_items("leave"))),
        followed=tuple(map(_build_selector, collect_items("followed"))),
        ignore=tuple(
            IgnoreEntry(
                _build_selector(entry),
                frozenset(entry.get("rules", ())),
                frozenset(entry["targets"]),
            )
            for entry in collect_items("ignore")
        ),
    )


def _build_selector(entry: Mapping[str, Any]) -> Selector:
    return Selector(*(entry.get(key, "") for key in Selector._fields))


def _build_target_encoding(numbers: Mapping[str, Any]) -> "TargetEncoding":
    from gpucaps.analysis.host import TargetEncoding

    return TargetEncoding(
        numbers["radix"], numbers.get("offset", 0), frozenset(numbers["variables"])
    )
