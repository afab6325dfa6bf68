"""Select the build that a package loads, if it ships one for each HIP version."""

import os
from collections.abc import Mapping, Sequence

from gpucaps.kernels import tracked_io
from gpucaps.kernels.file import BinaryFile
from gpucaps.kernels.library_catalog import get_hip_version, load_catalog
from gpucaps.lazy_regex import compile_lazily
from gpucaps.stack.loader import Loader
from gpucaps.stack.runtime import find_runtime

type HipVersion = tuple[int, ...]

_BUILD_SUFFIX = compile_lazily(r"_rocm([0-9])([0-9]{1,2})\.[a-z]+$")
_TORCH_HIP_VERSION = compile_lazily(rb"""(?m)^hip\b[^=\n]*= *['"]([0-9]{1,3})\.([0-9]{1,3})""")


def find_unused_builds(binaries: Sequence[BinaryFile], loader: Loader) -> set[str]:
    """Return the paths in `binaries` that their package would not load.

    If the HIP version is unknown, any build may be loaded.
    """
    unused: set[str] = set()
    for name, entry in load_catalog()["versioned_builds"].items():
        builds = {
            file.path: (int(match[1]), int(match[2]))
            for file in binaries
            if file.name == name and (match := _BUILD_SUFFIX.search(file.path))
        }
        if not builds:
            continue
        if (suffix := loader.environ.get(entry["variable"])) is not None:
            unused |= {path for path in builds if f"_rocm{suffix}." not in os.path.basename(path)}
        elif hip_version := _find_hip_version(next(iter(builds)), binaries, loader):
            selected = _select_version(builds, hip_version)
            unused |= {path for path, version in builds.items() if version != selected}
    return unused


def _find_hip_version(
    build_path: str, binaries: Sequence[BinaryFile], loader: Loader
) -> HipVersion | None:
    """Return `torch.version.hip`, which the package reads, or else the runtime's HIP version."""
    torch_libraries = (file.path for file in binaries if file.name == "torch_hip")
    version_paths = [
        *(os.path.join(os.path.dirname(path), "../version.py") for path in torch_libraries),
        os.path.join(os.path.dirname(build_path), "../torch/version.py"),
    ]
    for path in version_paths:
        if match := _TORCH_HIP_VERSION.search(tracked_io.read_prefix(path, 1 << 16)):
            return int(match[1]), int(match[2])
    release = find_runtime(binaries, loader).version
    return release and get_hip_version(release)


def _select_version(builds: Mapping[str, HipVersion], hip_version: HipVersion) -> HipVersion | None:
    """Return the newest version of `hip_version`'s major that is not newer, or else the oldest."""
    versions = [version for version in builds.values() if version[0] == hip_version[0]]
    older = [version for version in versions if version <= hip_version]
    return max(older) if older else min(versions, default=None)
