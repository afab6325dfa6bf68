import random

import pytest

from gpucaps.errors import GpucapsError
from gpucaps.source import file_reader
from gpucaps.source.tree import read_tree

MAX_FILE_BYTES = 1000


@pytest.fixture
def reader(monkeypatch):
    monkeypatch.setattr(file_reader, "MAX_FILE_BYTES", MAX_FILE_BYTES)
    monkeypatch.setattr(file_reader, "_BUFFER_BYTES", 4096)
    return file_reader.FileReader()


def test_contents_survive_later_reads_and_rejections(tmp_path, reader):
    rng, path = random.Random(0), tmp_path / "a.h"
    expected, actual = [], []
    for _ in range(300):
        size = rng.choice([0, 1, rng.randrange(MAX_FILE_BYTES), MAX_FILE_BYTES, MAX_FILE_BYTES + 1])
        path.write_bytes(data := bytes(rng.choices(range(1, 256), k=size)))
        if size > MAX_FILE_BYTES:
            with pytest.raises(ValueError, match="assumed to be generated"):
                reader.read_file(str(path))
        else:
            expected.append(data)
            actual.append(reader.read_file(str(path)))
    assert actual == expected


def test_allocation_failure_is_fatal(tmp_path, monkeypatch):
    monkeypatch.setattr(file_reader, "_BUFFER_BYTES", 1 << 60)
    (tmp_path / "a.h").touch()
    with pytest.raises(GpucapsError, match="cannot allocate"):
        read_tree(tmp_path)


def test_short_reads_are_continued(tmp_path, reader, monkeypatch):
    read_into = file_reader._read_into
    monkeypatch.setattr(
        file_reader, "_read_into", lambda descriptor, buffer: read_into(descriptor, buffer[:7])
    )
    (tmp_path / "a.h").write_bytes(data := b"int a;\n" * 100)
    assert reader.read_file(str(tmp_path / "a.h")) == data
