"""Lazy patterns hide their errors until first use, so these tests find them early."""

import ast
import importlib
import inspect
import pkgutil
import re

import gpucaps
from gpucaps.lazy_regex import LazyPattern, compile_lazily


def iter_modules_with_patterns():
    for module_info in pkgutil.walk_packages(gpucaps.__path__, "gpucaps."):
        spec = module_info.module_finder.find_spec(module_info.name)
        if "compile_lazily(" in spec.loader.get_source(module_info.name):
            yield importlib.import_module(module_info.name)


def iter_patterns(value):
    if isinstance(value, LazyPattern):
        yield value
    elif type(value) in (dict, list, tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_patterns(item)


def test_pattern_is_compiled_with_its_flags_on_first_use():
    assert compile_lazily("(").pattern == "("
    assert compile_lazily(rb"a.b", re.DOTALL).fullmatch(b"a\nb").span() == (0, 3)


def test_every_pattern_compiles():
    patterns = [
        pattern
        for module in iter_modules_with_patterns()
        for name, value in vars(module).items()
        if not name.startswith("__")
        for pattern in iter_patterns(value)
    ]
    assert len(patterns) > 100
    assert all(pattern.groups >= 0 for pattern in patterns)


def test_no_pattern_is_passed_to_a_function_of_re():
    misuses = [
        f"{module.__name__}:{node.lineno}"
        for module in iter_modules_with_patterns()
        for node in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).startswith("re.")
        and node.args
        and isinstance(vars(module).get(ast.unparse(node.args[0])), LazyPattern)
    ]
    assert misuses == []
