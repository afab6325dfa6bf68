"""Write and replay snapshots: a machine's raw inputs as JSON, with identifiers redacted."""

import json
import os
import re
import struct
from collections.abc import Mapping
from functools import partial
from typing import Any

from gpucaps import __version__
from gpucaps.errors import GpucapsError
from gpucaps.hardware.model import Machine
from gpucaps.hardware.system import read_system
from gpucaps.hardware.system_reader import SECTIONS, LiveSystemReader, SnapshotReader
from gpucaps.privacy import filter_variables

VERSION_KEY, FORMAT_VERSION = "gpucaps_snapshot", 1


def snapshot() -> str:
    """Return the inputs of `probe(deep=True)` as JSON text, which `probe(path)` replays."""
    reader = LiveSystemReader()
    read_system(reader, dict(os.environ), deep=True)
    placeholder_ids: dict[int, int] = {}
    files = {
        path: _redact_serial_numbers(text, placeholder_ids)
        for path, text in reader.sections["files"].items()
    }
    environ = filter_variables(os.environ, partial(_replace_uuid, placeholder_ids))
    document = {
        "schema": 1,
        VERSION_KEY: FORMAT_VERSION,
        "written_by": __version__,
        "environ": environ,
    }
    return json.dumps({**document, **reader.sections, "files": files}, indent=1) + "\n"


def _redact_serial_numbers(text: str, placeholder_ids: dict[int, int]) -> str:
    """Replace the serial numbers in `text`, and record the mapping in `placeholder_ids`.

    Equal ids stay equal, because the runtime cannot select by UUID among GPUs that share one.
    """

    def replace_id(match: re.Match[str]) -> str:
        placeholder = placeholder_ids.setdefault(int(match[2]), len(placeholder_ids) + 1 << 48)
        return f"{match[1]} {placeholder}"

    return re.sub(r"(?m)^(unique_id|hive_id) ([1-9][0-9]*)$", replace_id, text)


def _replace_uuid(placeholder_ids: Mapping[int, int], uuid: str) -> str:
    """Return the placeholder for the serial number that starts with `uuid`, at the same length."""
    ids = (
        placeholder
        for serial, placeholder in placeholder_ids.items()
        if f"{serial:016x}".startswith(uuid.lower())
    )
    return f"{next(ids, 2**64 - 1):016x}"[: max(len(uuid), 4)]


def is_snapshot(text: str) -> bool:
    """Return whether `text` is a snapshot.

    `deviceLocalHeap` identifies a snapshot whose start is missing, which would otherwise be parsed
    as a Vulkan profile.
    """
    return f'"{VERSION_KEY}"' in text or '"deviceLocalHeap"' in text


def replay_snapshot(text: str, display_name: str, *, deep: bool, amd_only: bool) -> Machine:
    try:
        # Skip the Markdown quote markers and code fences around a pasted snapshot.
        text = re.sub(r"(?m)^[> \xa0]+", "", text)
        start = re.search(rf'\{{[^{{}}]*"{VERSION_KEY}"', text)
        document, _ = json.JSONDecoder().raw_decode(text, start.start() if start else 0)
        if isinstance(version := document[VERSION_KEY], str):
            raise TypeError(f"{VERSION_KEY} must be a number, not {version!r}")
        if version != FORMAT_VERSION:
            raise GpucapsError(
                f"{display_name} is a version {version!r} snapshot, and only version "
                f"{FORMAT_VERSION} is supported; upgrade gpucaps"
            )
        reader = SnapshotReader({section: dict(document[section]) for section in SECTIONS})
        environ: dict[str, Any] = {key: str(value) for key, value in document["environ"].items()}
        machine = read_system(reader, environ, deep=deep, amd_only=amd_only)
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        struct.error,
    ) as error:
        raise GpucapsError(
            f"{display_name} is a corrupt or truncated snapshot ({error})"
        ) from error
    return machine._replace(recorded=True)
