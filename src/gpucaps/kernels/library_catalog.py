"""Query capability_db/libraries.json, the catalog of ROCm libraries and applications."""

import os
from collections.abc import Mapping
from functools import cache, lru_cache

from gpucaps.fast_typing import Any
from gpucaps.lazy_regex import compile_lazily
from gpucaps.paths import load_data
from gpucaps.targets import load_curated_data, parse_release

# Matches an auditwheel hash, a ROCm release suffix, or the major version of a DLL.
_NAME_DECORATION = compile_lazily(r"(?:-[0-9a-f]{8}|_rocm[0-9]+)(?=\.)|_[0-9](?=\.dll)")


@cache
def load_catalog() -> Mapping[str, Any]:
    return dict(load_data("capability_db", "libraries.json"))


@lru_cache(maxsize=8192)
def parse_library_name(path: str) -> str:
    """Return the normalized name of `path`: `miopen` for `/opt/rocm/lib/libMIOpen.so.1.0`."""
    name = _NAME_DECORATION.sub("", os.path.basename(path).lower())
    stem = name.partition(".")[0] or name
    return stem.removeprefix("lib") if ".so" in name or name.endswith(".dll") else stem


def get_library_attribute(name: str, key: str) -> str | None:
    value: str | None = load_catalog()["libraries"].get(name, {}).get(key)
    return value


def get_minimum_release(feature: str) -> tuple[int, ...]:
    """Return the first ROCm release whose runtime supports `feature`."""
    return parse_release(
        {**load_curated_data()["runtime"], **load_catalog()["runtime"]}[feature]["since"]
    )


def normalize_release(version: tuple[int, ...]) -> tuple[int, ...]:
    """Return the ROCm release for `version`, which may be HIP's: (7, 16) gives (10, 1)."""
    renumbered = get_minimum_release("renumbered_hip")
    if version[0] == renumbered[0] and version >= renumbered:
        return get_minimum_release("rocm_10_numbers")[0], version[1] - renumbered[1]
    return version


def get_hip_version(release: tuple[int, ...]) -> tuple[int, ...]:
    """Return HIP's major and minor version in the ROCm `release`: (10, 1) gives (7, 16)."""
    major, minor = get_minimum_release("renumbered_hip")
    is_renumbered = release[0] == get_minimum_release("rocm_10_numbers")[0]
    return (major, minor + release[1]) if is_renumbered else release[:2]


@cache
def get_known_library_names() -> frozenset[str]:
    return frozenset(
        [*load_catalog()["libraries"], *load_catalog()["other_rocm_libraries"]["names"]]
    )


def is_in_application_directory(path: str, application: Mapping[str, Any]) -> bool:
    """Return whether `path` is in the library directory of the catalog entry `application`."""
    directory = application.get("folder")
    return directory is not None and f"/{directory}/" in path.lower().replace(os.sep, "/") + "/"


def get_application_binary_names() -> set[str]:
    """Return the names of the programs and libraries that identify the catalog's applications."""
    applications = load_catalog()["applications"].values()
    return {name for application in applications for name in application["binaries"]}
