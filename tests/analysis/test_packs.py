import json
import re
import tomllib

import jsonschema
import pytest

from gpucaps.analysis.packs import Selector, load_pack_settings
from gpucaps.errors import GpucapsError
from gpucaps.paths import get_config_path
from tests.scanning import write_files
from tests.support import ROOT

PACK_DIRECTORY = ROOT / "rewriters" / "packs"
SCHEMA = json.loads((PACK_DIRECTORY / "pack.schema.json").read_text())


@pytest.mark.parametrize("path", sorted(PACK_DIRECTORY.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_pack_is_valid_and_detects_vendored_tree(tmp_path, path):
    document = tomllib.loads(path.read_text())
    jsonschema.validate(document, SCHEMA)
    for suffix in document["detect"]:
        assert load_pack_settings(str(tmp_path), [f"vendor/x/{suffix}"]).names == (
            document["name"],
        )
    assert not re.search(r":\d+|^[+-]", path.read_text(), re.M)  # no line numbers, and no diffs


def test_unrelated_paths_select_no_pack(tmp_path):
    assert load_pack_settings(str(tmp_path), ["common.cuh", "myinclude/ck/ck.hpp"]).names == ()


def test_packs_from_all_locations_merge_in_order(tmp_path):
    installed = 'name = "mine"\ndetect = ["mine.h"]\nstubs = ["A"]'
    write_files(tmp_path / get_config_path("packs"), {"mine.toml": installed})
    write_files(
        tmp_path,
        {
            "given.toml": 'stubs = ["B"]',
            "pyproject.toml": '[project]\nname = "x"\n[tool.gpucaps]\nstubs = ["C"]',
            ".gpucaps.toml": b'\xef\xbb\xbfstubs = ["D"]\r\n',
        },
    )
    requested_packs = ["ggml", str(tmp_path / "given.toml")]
    pack_settings = load_pack_settings(str(tmp_path), ["src/mine.h"], requested_packs)
    assert pack_settings.stubs == ("A", "NO_DEVICE_CODE", "B", "C", "D")


def test_pyproject_without_settings_is_not_parsed(tmp_path):
    write_files(tmp_path, {"pyproject.toml": b"not [toml \xff"})
    assert load_pack_settings(str(tmp_path), []).names == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("schema = 2", "reads schema = 1"),
        ('schema = "1"', "schema must be an integer"),
        ("stub = []", "the unknown key 'stub'"),
        ('stubs = "A"', "stubs must be a list"),
        ("[[leave]]\nline = 3", "the unknown key 'line'"),
        ('[helpers]\nf = "fuzzy"', "helper f must be"),
        ("[numbers]\nradix = 8", "radix of 10 or 16"),
        ('[[pairs]]\nhost = "f"', "requires a device"),
    ],
)
def test_loader_and_schema_reject_same_files(tmp_path, text, message):
    assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(tomllib.loads(text))
    with pytest.raises(GpucapsError, match=rf"\.gpucaps\.toml.*{message}"):
        load_pack_settings(str(write_files(tmp_path, {".gpucaps.toml": text})), [])


@pytest.mark.parametrize(
    "text",
    [
        "stubs = [",
        '[[leave]]\ntext = "("',
        "[[pairs]]\nhost = 'f'\ndevice = '\\2'",
        '[[ignore]]\ntargets = ["navi"]',
        "stubs = []".encode("utf-16"),
    ],
)
def test_parse_error_names_pack_file(tmp_path, text):
    with pytest.raises(GpucapsError, match=r"invalid rule pack .*\.gpucaps\.toml"):
        load_pack_settings(str(write_files(tmp_path, {".gpucaps.toml": text})), [])


def test_unknown_pack_error_lists_installed_packs(tmp_path):
    with pytest.raises(GpucapsError, match=r"neither a file nor an installed pack.*rocfft"):
        load_pack_settings(str(tmp_path), [], ["rocft"])


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (Selector(path="vendor"), True),
        (Selector(path="lib/*.cpp"), True),
        (Selector(path="ib/a.cpp"), False),
        (Selector(text="slow", function="tune.*"), True),
        (Selector(text="fast"), False),
        (Selector(function="tune"), False),
    ],
)
def test_selector_matches_path_text_and_function(selector, expected):
    data = b"int fast;\nvoid tune_all() {\n  slow();\n}"
    assert selector.matches_location("vendor/lib/a.cpp", "c", data, data.index(b"slow")) is expected
