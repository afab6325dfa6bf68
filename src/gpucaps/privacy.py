"""Removes credentials, addresses, user names and GPU UUIDs from output for bug reports."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cache

from gpucaps.lazy_regex import compile_lazily
from gpucaps.paths import load_data

REMOVED = "(removed)"
_UUID_ITEM = compile_lazily(r"(?i)(\s*(?:GPU|MIG)-)([0-9a-f][0-9a-f-]*)(\s*)")
# A token is a keyword, a target, or a number that is too short to be a serial number.
_ALLOWED_TOKEN = compile_lazily(
    r"(?i)(?:0x|gfx)?[0-9a-f]{0,5}|[0-9]{0,8}|xnack|sramecc|generic|strict|true|false|on|off|yes"
    r"|no|all|none|pci|fast|normal|hybrid|dynamic|search|radeonsi|llvmpipe|expandable|segments"
)
_IPV4_ADDRESS = (
    r"(?<![\w.+-])(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(?:25[0-5]|2[0-4]\d|1?\d?\d)(?![\w+-]|\.\d)"
)
_SECRET_NAME = (
    r"(?:token|secret|passw(?:or)?d|pass|credentials?|api[_-]?keys?|[_-]key|auth|webhook)"
)
_SECRET_VARIABLE = compile_lazily(
    r"(?i)secret|passw(?:or)?d|passphrase|credential|webhook|cookie"
    r"|(?:token|apikey|(?<![a-z])(?:pass|pwd|keys?|auth|dsn))(?![a-z])"
)
_SWITCH_VALUE = compile_lazily(r"(?i)[0-9]{0,3}|true|false|on|off|yes|no")
_RANDOM_TEXT = compile_lazily(r"(?=[A-Za-z]{0,23}[0-9])(?=[0-9]{0,23}[A-Za-z])[A-Za-z0-9]{24}")
# Each repetition is bounded, so that a long line takes linear time.
_PRIVATE_TEXT = (
    (r"(?i)\b([a-z][a-z0-9+.-]{1,15}://)[^\s'\"<>]{1,2000}", rf"\1{REMOVED}"),
    (
        rf"(?i)({_SECRET_NAME}['\"]?\s{{0,4}}[=:]\s{{0,4}}['\"]?)[^\s'\",]{{1,2000}}",
        rf"\1{REMOVED}",
    ),
    (
        rf"(?i)((?<!\w)--?[\w-]{{0,20}}{_SECRET_NAME}['\"]? |\bBearer )[^\s-]\S{{0,2000}}",
        rf"\1{REMOVED}",
    ),
    (r"\b(?:hf_|sk-|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AKIA)[\w-]{8,200}", REMOVED),
    (r"\b[\w.+-]{1,64}@[A-Za-z][\w.-]{0,200}", REMOVED),
    (r"(?i)([A-Z]:[\\/]{1,2}Users[\\/]{1,2}|/mnt/[a-z]/Users/)[^\\/\n'\"]{1,100}", r"\1USER"),
    (r"(/home/|/Users/|/(?:run/)?media/)[^/\s'\":]{1,100}", r"\1USER"),
    (r"(?i)\b(GPU|MIG)-[0-9a-f][0-9a-f-]{7,60}", rf"\1-{REMOVED}"),
    (r"(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{8,12}\b", REMOVED),
    (r"(?i)(?<![\w:])(?:[0-9a-f]{1,4}:){5,7}[0-9a-f]{1,4}(?![\w:])", REMOVED),
    (r"(?i)(?<![\w:])[0-9a-f]{4}(?::[0-9a-f]{1,4}){0,6}::[0-9a-f:]{1,34}(?![\w:])", REMOVED),
    (_IPV4_ADDRESS, REMOVED),
    (
        r"(?m)^([A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d |\d{4}-\d\d-\d\dT[\d:.+-]{8,24} )"
        r"\S{1,64}(?= \S{1,64}: )",
        r"\1HOST",
    ),
    # A quoted line can have a prefix, a localized date, or a truncated start.
    (r"(?<!\S)[A-Za-z][\w.-]{0,63}(?= (?:kernel: [\[a-z]|[\w.-]{1,64}\[\d{1,8}\]: ))", "HOST"),
    (r"(?<!\S)[\w.-]{1,64}(?= is (?:not )?member of )", "USER"),  # rocminfo
)


def is_reportable_variable(name: str) -> bool:
    """Return whether the variable `name` is on the allow-list."""
    return _compile_allow_list().fullmatch(name) is not None


def filter_variables(
    environ: Mapping[str, str], replace_uuid: Callable[[str], str] = lambda uuid: REMOVED
) -> dict[str, str]:
    """Return the variables of `environ` that are on the allow-list, with their values redacted.

    `replace_uuid` maps the digits of a GPU's UUID in a mask to the text that replaces them.
    """
    # A runtime applies a mask up to its first invalid item, so each item is redacted separately.
    return {
        name: ",".join(_redact_item(item, replace_uuid) for item in value.split(","))
        for name, value in sorted(environ.items())
        if is_reportable_variable(name)
    }


def redact_variable(name: str, value: str) -> str:
    """Return `value` without private data, for a variable that need not be on the allow-list.

    The whole value is removed if `name` denotes a credential, or `value` has the shape of a key.
    """
    if _SWITCH_VALUE.fullmatch(value):
        return value
    is_key = not value.startswith(("/", "~/")) and _RANDOM_TEXT.search(value)
    return REMOVED if is_key or _SECRET_VARIABLE.search(name) else redact_text(value)


def redact_text(text: str) -> str:
    """Return `text`, such as a log line, a path or a command line, without private data."""
    home = os.path.expanduser("~")
    if len(home) > len("/root"):
        text = re.sub(rf"(?<![\w/]){re.escape(home)}(?![\w.-])", "~", text)
    for pattern, replacement in _PRIVATE_TEXT:
        text = re.sub(pattern, replacement, text)
    return text


@cache
def _compile_allow_list() -> "re.Pattern[str]":
    return re.compile("|".join(load_data("capability_db", "report_variables.json")["patterns"]))


def _redact_item(item: str, replace_uuid: Callable[[str], str]) -> str:
    if uuid := _UUID_ITEM.fullmatch(item):
        return uuid[1] + replace_uuid(uuid[2]) + uuid[3]
    is_allowed = all(_ALLOWED_TOKEN.fullmatch(token) for token in re.split(r"[\W_]", item))
    return item if is_allowed and "/" not in item and redact_text(item) == item else REMOVED
