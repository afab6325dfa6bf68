"""Store one undo record for each run in the tree's `.gpucaps` directory, and revert records.

A record is written as `NNNN.pending` before any source file, and renamed to `NNNN.json` after the
last. So an interrupted run leaves a pending record, which the next run rolls back first.
"""

import base64
import contextlib
import json
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpucaps.errors import Declined, GpucapsError
from gpucaps.lazy_regex import compile_lazily
from gpucaps.rewrite import writer
from gpucaps.rewrite.edits import Change
from gpucaps.source.tree import RECORD_DIRECTORY

SCHEMA_VERSION = 1
_PENDING_SUFFIX, _COMMITTED_SUFFIX = ".pending", ".json"
_RECORD_NAME = compile_lazily(r"\d{4}\.(?:json|pending)")
_GITIGNORE = ".gitignore"


class UndoRecord(NamedTuple):
    """The changes of one run."""

    path: str  # of the record; every path is relative to the tree
    changes: list[Change]
    created_directories: list[str]  # innermost first


class _RevertConflictError(Exception):
    """A later edit overlaps the patch, or uses a macro that the patch defines."""


@contextlib.contextmanager
def apply_transaction(
    root: str, changes: Sequence[Change], *, commit: bool = True
) -> Iterator[None]:
    """Record and write `changes` under `root`.

    Roll them back after the `with` body if it raises, or if `commit` is false.
    """
    writer.check_writable(root, changes)
    directory = writer.resolve_path(root, RECORD_DIRECTORY)
    sequence_number = max((int(name[:4]) for name in _list_record_names(root)), default=0) + 1
    path_stem = os.path.join(directory, f"{sequence_number:04}")
    try:
        with _translate_write_errors(root):
            os.makedirs(directory, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                writer.create_file(os.path.join(directory, _GITIGNORE), b"*\n")
            # A record holds whole source files, which may be private.
            record = _encode_record(root, changes)
            writer.create_file(path_stem + writer.STAGED_SUFFIX, record, is_private=True)
            os.replace(path_stem + writer.STAGED_SUFFIX, path_stem + _PENDING_SUFFIX)
            writer.write_changes(root, changes)
        yield
        if not commit:
            roll_back_pending_records(root)
            return
        with _translate_write_errors(root):
            os.replace(path_stem + _PENDING_SUFFIX, path_stem + _COMMITTED_SUFFIX)
    except BaseException:
        roll_back_pending_records(root)
        raise


def roll_back_pending_records(root: str) -> None:
    """Revert every run under `root` that did not complete."""
    revert_records(root, load_records(root, pending_only=True))


def load_records(root: str, prefix: str = "", *, pending_only: bool = False) -> list[UndoRecord]:
    """Load the undo records of the directory `prefix` ("" or "a/b/") of `root`, oldest first."""
    return [
        _load_record(root, prefix, name)
        for name in _list_record_names(root, prefix)
        if name.endswith(_PENDING_SUFFIX) or not pending_only
    ]


def compute_revert_changes(root: str, records: Sequence[UndoRecord]) -> list[Change]:
    """Return the changes that revert `records` and preserve later edits, or raise Declined."""
    history_by_path: dict[str, list[Change]] = {}
    for change in (change for record in records for change in record.changes):
        history = history_by_path.setdefault(change.path, [])
        if history and history[-1].after == change.before:
            change = change._replace(before=history.pop().before)
        history.append(change)
    changes, conflicting_paths = [], []
    for path, history in sorted(history_by_path.items()):
        restored = current = writer.read_file(root, path)
        try:
            for change in reversed(history):
                restored = _reverse_change(change, restored)
        except _RevertConflictError:
            conflicting_paths.append(path)
        if restored != current:
            changes.append(Change(path, current, restored))
    if conflicting_paths:
        raise Declined(
            "cannot revert: later edits overlap the patch or use its macros; no files were modified"
            + "".join(f"\n  {path}" for path in conflicting_paths)
            + f"\nUndo those edits and retry, or remove {RECORD_DIRECTORY} to keep the patch."
        )
    return changes


def revert_records(root: str, records: Sequence[UndoRecord]) -> list[Change]:
    """Revert and delete `records` under `root`. Return the changes that were written."""
    directory = writer.resolve_path(root, RECORD_DIRECTORY)
    if not records and not os.path.isdir(directory):
        return []
    changes = compute_revert_changes(root, records)
    writer.check_writable(root, changes)
    with _translate_write_errors(root):
        os.makedirs(directory, exist_ok=True)  # the files are staged there
        writer.remove_staged_files(root)
        writer.write_changes(root, changes)
        for record in reversed(records):
            for created_directory in record.created_directories:
                with contextlib.suppress(OSError):  # not empty: the user has added files
                    os.rmdir(writer.resolve_path(root, created_directory))
            os.remove(writer.resolve_path(root, record.path))
        for path in {RECORD_DIRECTORY, *(os.path.dirname(record.path) for record in records)}:
            _remove_if_unused(writer.resolve_path(root, path))
    return changes


def _remove_if_unused(record_directory: str) -> None:
    if set(os.listdir(record_directory)) <= {_GITIGNORE}:
        with contextlib.suppress(FileNotFoundError):
            os.remove(os.path.join(record_directory, _GITIGNORE))
        os.rmdir(record_directory)


def _reverse_change(change: Change, current: bytes | None) -> bytes | None:
    """Return the file contents `current` with `change` reversed."""
    if current is None or current in (change.before, change.after):
        return None if current is None else change.before
    if change.before is None or change.after is None:
        raise _RevertConflictError
    from gpucaps.rewrite.diffs import reverse_patch

    restored = reverse_patch(change.before, change.after, current)
    added_names = _find_generated_names(change.after) - _find_generated_names(change.before)
    if restored is None or _find_generated_names(restored) & added_names:
        raise _RevertConflictError
    return restored


def _find_generated_names(data: bytes) -> set[bytes]:
    return set(re.findall(rb"(?i)\bgpucaps_\w+", data))


@contextlib.contextmanager
def _translate_write_errors(root: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path = error.filename2 or error.filename or root
        raise GpucapsError(
            f"cannot write {path}: {error.strerror}; no files were modified"
        ) from error


def _list_record_names(root: str, prefix: str = "") -> list[str]:
    directory = writer.resolve_path(root, prefix + RECORD_DIRECTORY)
    if not os.path.isdir(directory):
        return []
    return sorted(filter(_RECORD_NAME.fullmatch, os.listdir(directory)))


def _encode_record(root: str, changes: Sequence[Change]) -> bytes:
    missing_directories = set()
    for change in changes:
        parent = change.path
        while (parent := parent.rpartition("/")[0]) and not os.path.isdir(f"{root}/{parent}"):
            missing_directories.add(parent)
    document = {
        "schema": SCHEMA_VERSION,
        "files": [
            {"path": path, "before": _encode_contents(before), "after": _encode_contents(after)}
            for path, before, after in changes
        ],
        "folders": sorted(missing_directories, reverse=True),
    }
    return json.dumps(document, indent=1).encode() + b"\n"


def _load_record(root: str, prefix: str, file_name: str) -> UndoRecord:
    path = f"{prefix}{RECORD_DIRECTORY}/{file_name}"
    try:
        document = json.loads(writer.read_file(root, path) or b"")
        if document["schema"] != SCHEMA_VERSION:
            raise GpucapsError(
                f"undo record {path} has schema {document['schema']!r}, from a newer gpucaps; "
                f"this release reads schema {SCHEMA_VERSION}, so upgrade gpucaps"
            )
        changes = [
            Change(
                prefix + str(entry["path"]),
                _decode_contents(entry["before"]),
                _decode_contents(entry["after"]),
            )
            for entry in document["files"]
        ]
        return UndoRecord(path, changes, [prefix + str(name) for name in document["folders"]])
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise GpucapsError(f"undo record {path} is corrupt; no files were modified") from error


def _encode_contents(data: bytes | None) -> str | None:
    return None if data is None else base64.b64encode(zlib.compress(data, 1)).decode()


def _decode_contents(text: str | None) -> bytes | None:
    return None if text is None else zlib.decompress(base64.b64decode(text))
