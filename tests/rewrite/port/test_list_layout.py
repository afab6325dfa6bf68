"""A port extends a list only if its length, its order and its inverse do not matter."""

import pytest

from gpucaps.api.patch import patch
from tests.rewrite.oracle import write_files
from tests.rewrite.port.harness import check_port, get_decline_message, run_native, run_python
from tests.rewrite.port.test_host import format_native_program, write_source_tree

LIST = 'T = ["gfx90a", "gfx1100", "@"]\n'
TABLE = 'T = {"gfx90a": 1, "@": 2}\n'
VECTOR = 'std::vector<std::string> T = {"gfx90a", "@"};\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", LIST + "last = T.pop()"),
        ("a.py", LIST + "T.pop(2)"),
        ("a.py", LIST + "assert len(T) == 3"),
        ("a.py", LIST + "assert 3 == len(T)"),
        ("a.py", LIST + "assert len(T) < 4"),
        ("a.py", LIST + "assert len(T) == ARCH_COUNT"),
        ("a.py", "V = [1, 2, 3]\n" + LIST + "assert len(V) == len(T)"),
        ("a.py", LIST + "U = T\nlast = U.pop()"),
        ("a.py", LIST + "U: list[str] = list(T)\nV = U[:]\nassert len(V) == 3"),
        ("a.py", LIST + "if flag: U = T\nlast = U.pop()"),
        ("a.py", LIST + "V = [1, 2, 3]\nU = T\nD = dict(zip(U, V))"),
        ("a.py", LIST + "U = T.copy()\na, b, c = U"),
        ("a.py", LIST + "class C:\n  def f(self):\n    self.u = T\n    return self.u[2]"),
        ("a.py", TABLE + "U = T\nR = {v: k for k, v in U.items()}"),
        ("a.cpp", VECTOR + "void f() { auto& u = T; u.resize(2); }"),
        ("a.cpp", VECTOR + "S f() { std::vector<S> u(T); return u.back(); }"),
        ("a.py", TABLE + "assert len(T) == 2"),
        ("a.py", TABLE + "T.popitem()"),
        ("a.cpp", VECTOR + "void f() { T.pop_back(); }"),
        ("a.cpp", VECTOR + "S f() { return T.back(); }"),
        ("a.cpp", VECTOR + "void f() { assert(T.size() == 2); }"),
        ("a.cpp", 'const char* T[] = {"gfx90a", "@"};\nstatic_assert(std::size(T) == 2);'),
        ("a.py", TABLE + "R = {v: k for k, v in T.items()}"),
        ("a.py", TABLE + "R = dict((v, k) for (k, v) in T.items())"),
        ("a.py", TABLE + "R = {T[k]: k for k in T}"),
        ("a.py", TABLE + "R = dict(zip(T.values(), T.keys()))"),
        ("a.py", TABLE + "R = {}\nfor k, v in T.items():\n    R[v] = k"),
        (
            "a.cpp",
            'std::map<S, int> T = {{"@", 1}};\nvoid f() { for (auto& [k, v] : T) R[v] = k; }',
        ),
        ("a.cpp", 'Range r{"@", "gfx1100"};'),
        ("a.cpp", 'static const ns::Range r = {"@", "gfx1100"};'),
        ("a.cpp", 'bool f(S n) { return contains(Range{"@", "gfx1100"}, n); }'),
        ("a.cpp", 'Range get_offset() { return {"@", "gfx1100"}; }'),
        ("a.cpp", 'Range r[] = {{"@", "gfx1100"}, {"gfx900", "gfx90a"}};'),
        ("a.py", 'def f():\n    return ("@", "gfx90a")\n'),
        ("a.py", 'def f():\n    return ["@", "gfx90a"]\nfirst, second = f()'),
        ("a.py", 'GROUPS = [("@", "gfx1031"), ("gfx1100", "gfx1101")]'),
        ("a.py", 'GROUPS = [["gfx1031", "@"], ["gfx1100", "gfx1101"]]'),
    ],
)
def test_port_declines_list_with_fixed_layout(tmp_path, name, text):
    assert f"  {name}:" in get_decline_message(write_source_tree(tmp_path, name, text + "\n"))


def test_port_declines_list_indexed_under_import_alias(tmp_path):
    root = write_source_tree(tmp_path, "a.py", LIST.replace("T", "ARCHS"))
    write_files(root, {"b.py": "from a import ARCHS as names\nlast = names[2]\n"})
    assert "length or order is fixed elsewhere" in get_decline_message(root)


def test_port_declines_table_inverted_in_other_file(tmp_path):
    root = write_source_tree(tmp_path, "a.py", TABLE.replace("T", "TILES"))
    write_files(root, {"b.py": "from a import TILES\nR = {v: k for k, v in TILES.items()}\n"})
    assert "TILES is inverted" in get_decline_message(root)


@pytest.mark.parametrize(
    ("text", "expression"),
    [
        (LIST, "len(T) > 0 and len(T) != 0 and len(T) >= 1 and n in T"),
        (LIST + "V = [1, 2, 3]\nassert len(T) == len(V)", "dict(zip(T, V)).get(n)"),
        (LIST + "U = T", "n in U"),
        (TABLE, "{k: v for k, v in T.items()}.get(n)"),
        (TABLE + 'T.pop("gfx90a")', "T.get(n)"),
        ('def f():\n    return ("@", "gfx90a")', "n in f()"),
        ('def f() -> tuple[str, ...]:\n    return ("@", "gfx90a")\nT = f()', "n in T"),
        ('G = [{"gfx1031", "@"}, {"gfx1100", "gfx1103"}]', "[n in g for g in G]"),
        ('G = [("gfx1031", "@"), ("gfx1100", "gfx1103", "gfx1150")]', "[n in g for g in G]"),
        ('T = dict([("@", "gfx1031"), ("gfx1100", "gfx1103")])', "T.get(n)"),
    ],
)
def test_port_extends_python_collection(tmp_path, text, expression):
    root = write_source_tree(tmp_path, "a.py", f"{text}\ndef evaluate(n): return [{expression}]\n")
    check_port(root, lambda: run_python(root / "a.py"), {"gfx1036": "gfx1030"})


def test_port_extends_cpp_containers(tmp_path):
    bodies = [
        'return is_arch(s, "@");',
        'using Names = std::set<std::string>; Names t{"@", "gfx90a"}; return t.count(s);',
        'std::vector<std::set<std::string>> g = {{"gfx1031", "@"}, {"gfx1100", "gfx1103"}};'
        " int r = 0; for (auto& m : g) r = 2 * r + m.count(s); return r;",
    ]
    text = format_native_program(["set", "string", "vector"], bodies)
    root = write_source_tree(tmp_path, "a.cpp", text)
    check_port(root, lambda: run_native(root / "a.cpp"), {"gfx1036": "gfx1030"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.py", 'SUPPORTED_ARCHS = ["gfx90a", "gfx942"]\n'),
        ("setup.py", 'if arch != "gfx90a":\n    raise Unsupported\n'),
        ("b.h", "#ifndef __gfx90a__\n#error unsupported\n#endif\n"),
    ],
)
def test_port_declines_target_whose_relative_is_rejected(tmp_path, name, text):
    root = write_source_tree(
        tmp_path, "a.cpp", 'int tile(S arch) { return arch == "@" ? 32 : 64; }'
    )
    message = get_decline_message(write_files(root, {name: text}))
    assert f"  {name}:" in message
    assert "its relative gfx1030 is rejected too" in message


def test_rejection_in_other_component_blocks_only_if_included(tmp_path):
    check = 'int tile(S arch) { return arch == "@" ? 32 : 64; }\n'
    root = write_source_tree(tmp_path, "src/a.cpp", check)
    write_files(root, {"mla/b.h": "#ifndef __gfx90a__\n#error unsupported\n#endif\n"})
    assert b"src/a.cpp" in patch(root, port=["gfx1036"], write=False).diff()
    write_source_tree(tmp_path, "src/a.cpp", '#include "mla/b.h"\n' + check)
    assert "  mla/b.h:2:" in get_decline_message(root)
