import pytest

from gpucaps.errors import GpucapsError
from gpucaps.source.file_reader import MAX_FILE_BYTES
from gpucaps.source.tree import read_tree
from tests.rewrite.oracle import write_files


def test_read_tree_detects_languages_and_excludes_generated_directories(tmp_path):
    languages = {"CMakeLists.txt": "cmake", "a/K.CU": "c", "a/k.cl": "opencl", "c.h.in": "c"}
    excluded = [".git/k.c", "env/pyvenv.cfg", "env/k.h", "out/CMakeCache.txt", "out/k.h"]
    tree = read_tree(
        write_files(tmp_path, dict.fromkeys([*languages, *excluded, "README.md", "c"], ""))
    )
    assert {path: file.language for path, file in tree.files.items()} == languages
    assert tree.other_paths == ("README.md", "c")


def test_read_tree_reports_skipped_files(tmp_path):
    write_files(
        tmp_path, {"huge.h": b" " * (MAX_FILE_BYTES + 1), "wide.h": "int a;".encode("utf-16")}
    )
    oversized, utf16 = read_tree(tmp_path).skipped
    assert "over 8 MiB" in oversized.reason
    assert "UTF-16" in utf16.reason


@pytest.mark.parametrize(("path", "message"), [("k.hip", "is a file"), ("no", "does not exist")])
def test_read_tree_requires_directory(tmp_path, path, message):
    with pytest.raises(GpucapsError, match=message):
        read_tree(write_files(tmp_path, {"k.hip": ""}) / path)


def test_links_and_build_directories_are_recorded_as_unvisited(tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "CMakeCache.txt").touch()
    (tmp_path / "link.h").symlink_to("missing.h")
    assert read_tree(tmp_path).unvisited_paths == ("build", "link.h")


def test_repeated_search_reads_each_file_once(tmp_path, monkeypatch):
    tree = read_tree(write_files(tmp_path, {"a.h": "x", "b.h": "name", "c.h": "", "d.h": "name"}))
    searched = []

    def record_search(buffer, needle):
        searched.append(bytes(buffer))
        return needle in searched[-1]

    monkeypatch.setattr("gpucaps.source.tree.contains", record_search)
    assert [next(tree.iter_files_containing(b"name")).path for _ in range(3)] == ["b.h"] * 3
    assert searched == [b"x", b"name"]
    assert [file.path for file in tree.find_files_containing(b"name")] == ["b.h", "d.h"]
    assert len(searched) == len(tree.files)
