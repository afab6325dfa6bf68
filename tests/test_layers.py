"""Imports go in one direction, as docs/architecture.md shows."""

import ast
from graphlib import TopologicalSorter

import pytest

from tests.support import ROOT

SOURCE_ROOT = ROOT / "src"
TOP = ["__main__", "cli", "measure", "api"]
BOTTOM = [
    "targets",
    "privacy",
    "child_process",
    "paths",
    "severity",
    "errors",
    "lazy_regex",
    "fast_typing",
]
LAYER_ORDERS = [
    [*TOP, "diagnostics", "shims", "advice", "stack", "kernels", "hardware", *BOTTOM],
    [*TOP, "scanner", "rewrite", "analysis", "source", *BOTTOM],
]
# The root package only names the API, so it belongs to no layer.
MODULES = {
    ".".join(path.relative_to(SOURCE_ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(SOURCE_ROOT.rglob("*.py"))
    if path != SOURCE_ROOT / "gpucaps/__init__.py"
}


def iter_imports(module):
    """Yield what `module` imports, in functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            # The hook's package is copied into other environments, under another name.
            assert node.level == 0 or ".hook_package" in module, f"{module}: a relative import"
            for alias in node.names:
                name = f"{node.module}.{alias.name}"
                if name != "gpucaps.__version__":
                    yield name if name in MODULES else node.module


IMPORTS = {module: set(iter_imports(module)) for module in MODULES}


def get_layer(module):
    return module.partition(".")[2].partition(".")[0]


def can_import(layer, imported_layer):
    return any(
        imported_layer in order[order.index(layer) :] for order in LAYER_ORDERS if layer in order
    )


def test_packages_import_only_lower_layers():
    violations = [
        f"{module} imports {imported}"
        for module, imports in IMPORTS.items()
        for imported in sorted(imports)
        if imported.partition(".")[0] == "gpucaps"
        and not can_import(get_layer(module), get_layer(imported))
    ]
    assert violations == []


def test_modules_have_no_import_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= MODULES.keys()


@pytest.mark.parametrize(("library", "layer"), [("click", "cli"), ("stringzilla", "source")])
def test_library_is_imported_by_one_layer(library, layer):
    assert {get_layer(module) for module in MODULES if library in IMPORTS[module]} == {layer}
