"""Find the targets that support a builtin, a mnemonic or an operand, according to LLVM.

Each `find_targets_with_*` function returns None for a name that `instructions.json` does not list,
such as a newer builtin, a macro or an ordinary register.
"""

import re
from collections.abc import Mapping
from functools import cache

from gpucaps.fast_typing import Any, NamedTuple
from gpucaps.paths import load_data
from gpucaps.targets.database import load_user_targets

BUILTIN_PREFIX = "__builtin_amdgcn_"


class Reinterpretation(NamedTuple):
    assembled_mnemonic: str
    targets: frozenset[str]


def find_targets_with_builtin(builtin: str) -> frozenset[str] | None:
    """Return the targets that compile `builtin` in either wave size. The prefix is optional."""
    return _load_table("builtins").get(builtin.removeprefix(BUILTIN_PREFIX))


def find_targets_with_mnemonic(mnemonic: str) -> frozenset[str] | None:
    """Return the targets that assemble `mnemonic`, ignoring case and encoding suffix."""
    return _load_table("mnemonics").get(strip_encoding_suffix(mnemonic))


def find_targets_with_operand(operand: str) -> frozenset[str] | None:
    """Return the targets that accept `operand`, such as `row_bcast` or `HW_REG_HW_ID`."""
    return _load_table("operands").get(operand)


def find_reinterpretation(mnemonic: str) -> Reinterpretation | None:
    """Find the targets that silently assemble `mnemonic` with a different signedness."""
    for mapping, targets in _load_table("reinterpreted").items():
        source_mnemonic, _, assembled_mnemonic = mapping.partition("=")
        if source_mnemonic == strip_encoding_suffix(mnemonic):
            return Reinterpretation(assembled_mnemonic, targets)
    return None


def strip_encoding_suffix(mnemonic: str) -> str:
    return re.sub(r"(_e32|_e64|_dpp|_sdwa)+$", "", mnemonic.lower())


@cache
def _load_document() -> Mapping[str, Any]:
    return dict(load_data("capability_db", "instructions.json"))


@cache
def _load_table(kind: str) -> Mapping[str, frozenset[str]]:
    table: dict[str, frozenset[str]] = {}
    for group in _load_document()[kind]:
        targets = group["targets"].split()
        targets += [name for name, entry in load_user_targets().items() if entry["like"] in targets]
        table.update(dict.fromkeys(group["names"].split(), frozenset(targets)))
    return table
