"""Find the packages that a Python interpreter would import, without running it."""

import os
from collections.abc import Iterator, Mapping

from gpucaps.kernels import tracked_io
from gpucaps.lazy_regex import compile_lazily

_PYTHON = compile_lazily(r"(?:python|pypy)([0-9]+\.[0-9]+t?)?[0-9]*w?(?:\.exe)?")
_CONFIG = "pyvenv.cfg"


def is_venv(directory: str) -> bool:
    return tracked_io.is_file(os.path.join(directory, _CONFIG))


def is_python(path: str) -> bool:
    name = os.path.basename(path)
    return name.startswith("py") and _PYTHON.fullmatch(name) is not None  # `re` is slow to import


def find_venv(program: str) -> str | None:
    prefix = os.path.dirname(os.path.dirname(program))
    return prefix if is_venv(prefix) else None


def list_venv_packages(directory: str, environ: Mapping[str, str]) -> list[str]:
    lines = tracked_io.read_lines(os.path.join(directory, _CONFIG))
    settings = {
        key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)
    }
    sites = list_sites(directory, None)
    if settings.get("include-system-site-packages", "").lower() == "true" and "home" in settings:
        release = next(
            (match[1] for site in sites if (match := _PYTHON.search(site[len(directory) :]))),
            None,
        )
        sites += list_system_sites(os.path.dirname(settings["home"]), release, environ)
    return _list_packages(sites, environ)


def list_program_packages(path: str, environ: Mapping[str, str]) -> list[str] | None:
    """Return the package paths of the interpreter or virtual environment script at `path`.

    Return None for any other program.
    """
    if is_python(path) and (venv := find_venv(path)):
        return list_venv_packages(venv, environ)
    resolved_path = tracked_io.resolve_path(path)
    if tracked_io.read_prefix(path, 2) == b"#!":
        # Where a path is too long for `#!`, installers write a shell script that calls Python.
        return list_venv_packages(venv, environ) if (venv := find_venv(resolved_path)) else None
    directory, name = os.path.split(resolved_path)
    if not (match := _PYTHON.fullmatch(name)):
        return None
    prefix = directory if name.endswith(".exe") else os.path.dirname(directory)
    return _list_packages(list_system_sites(prefix, match[1], environ), environ)


def list_system_sites(prefix: str, release: str | None, environ: Mapping[str, str]) -> list[str]:
    user_base = environ.get("PYTHONUSERBASE") or os.path.join(environ.get("HOME", "/"), ".local")
    prefixes = [os.path.join(prefix, "local"), prefix]
    if release and not environ.get("PYTHONNOUSERSITE"):
        prefixes.insert(0, user_base)
    return [site for prefix in prefixes for site in list_sites(prefix, release)]


def list_sites(prefix: str, release: str | None) -> list[str]:
    library_directories = [os.path.join(prefix, "Lib")]
    for directory in (os.path.join(prefix, "lib"), os.path.join(prefix, "lib64")):
        names = [f"python{release}", "python3"] if release else tracked_io.list_directory(directory)
        library_directories += [
            os.path.join(directory, name) for name in names if _PYTHON.fullmatch(name)
        ]
    sites = (
        os.path.join(library_directory, f"{kind}-packages")
        for library_directory in library_directories
        for kind in ("site", "dist")
    )
    return list(filter(tracked_io.is_directory, sites))


def _list_packages(sites: list[str], environ: Mapping[str, str]) -> list[str]:
    """Return the packages on PYTHONPATH and in `sites`. The first of a name shadows the rest."""
    paths = [*_iter_packages(environ.get("PYTHONPATH", "").split(os.pathsep))]
    for site in sites:
        names = [
            name
            for name in tracked_io.list_directory(site)
            if not name.endswith((".dist-info", ".py"))
        ]
        paths += [os.path.join(site, name) for name in names]
        for name in filter(lambda name: name.endswith(".pth"), names):
            lines = filter(None, tracked_io.read_lines(os.path.join(site, name)))
            paths += _iter_packages([os.path.join(site, line) for line in lines])
    return list({os.path.basename(path): path for path in reversed(paths)}.values())


def _iter_packages(directories: list[str]) -> Iterator[str]:
    """Yield only the packages in `directories`, which may also contain data and build trees."""
    for directory in filter(None, directories):
        for path in (
            os.path.join(directory, name) for name in tracked_io.list_directory(directory)
        ):
            if tracked_io.is_file(os.path.join(path, "__init__.py")):
                yield tracked_io.make_absolute(path)
