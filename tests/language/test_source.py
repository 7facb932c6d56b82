"""A function's text is found in its file, however the file was saved."""

import __future__

import ast
import importlib.machinery
import importlib.util
import linecache
import os
import subprocess
import sys
import time
import zipfile
import zipimport

import pytest
from rutile.runtime.source import Source, find_source


def load(path, content):
    path.write_bytes(content)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("# first", "# coding: latin-1").encode("latin-1"),
        lambda text: text.replace("# first", "# \f \u2028").encode(),
    ],
    ids=["plain", "bom", "crlf", "cr", "latin-1", "odd-separators"],
)
def test_encodings_and_line_ends(tmp_path, encode):
    path = tmp_path / "saved.py"
    module = load(path, encode("# first\nclass C:\n\tdef größe(µ):\n\t\treturn µ"))
    assert find_source(module.C.größe) == Source("def größe(µ):\n\treturn µ\n", str(path), 3, 1)


def test_functions_of_one_name_are_told_apart(tmp_path):
    text = """
keep = lambda *_: lambda fn: fn
def make(which):
    if which:
        @keep(
            lambda: [1,
        2])  # def twin():
        @keep()
        def twin():
            return '''
            kept
as it is'''
    else:
        def twin(): return 2
    return twin
"""
    make = load(tmp_path / "twins.py", text.encode()).make
    first, second = find_source(make(True)), find_source(make(False))
    assert (first.text, first.first_line) == ("def twin():\n    return '''\n            kept\nas it is'''\n", 9)
    assert (second.text, second.first_line, second.indent) == ("def twin(): return 2\n", 14, 8)


def test_notebook_cell(monkeypatch):
    cell, name, scope = "x = 1\ndef in_cell():\n    pass\n", "<ipython-input-3-c0ffee>", {}
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(keepends=True), name))
    exec(compile(cell, name, "exec"), scope)
    assert find_source(scope["in_cell"]) == Source("def in_cell():\n    pass\n", name, 2, 0)


def test_a_file_imported_again_gives_its_new_text(tmp_path):
    path = tmp_path / "edited.py"
    old = load(path, b"def f(): return 1\n").f
    assert find_source(old).text == "def f(): return 1\n"
    new = load(path, b"\n\ndef f(): return 22\n").f
    assert find_source(new).text == "def f(): return 22\n"
    assert find_source(old).text == "def f(): return 1\n"


@pytest.mark.parametrize("edited", [b"def f(): return 2\n", b"\ndef f(): return 1\n", b"def f(): return (\n"])
def test_a_file_edited_before_it_was_first_read_is_refused(tmp_path, edited):
    path = tmp_path / "edited.py"
    old = load(path, b"def f(): return 1\n").f
    path.write_bytes(edited)
    with pytest.raises(OSError, match=r"source of `f` is not at line 1 of .*edited\.py"):
        find_source(old)


@pytest.mark.parametrize("edit", [lambda path: path.write_text(path.read_text().replace("1", "23")), os.remove])
def test_a_function_made_after_an_edit_has_the_imported_text(tmp_path, edit):
    path = tmp_path / "factory.py"
    make = load(path, b"def make(k):\n    def f(): return k + 1\n    return f\n").make
    before = find_source(make(0))
    edit(path)
    assert find_source(make(0)) == before


@pytest.mark.parametrize("swap", ["link", "move"])
def test_a_folder_swapped_after_the_import_is_noticed(tmp_path, monkeypatch, swap):
    for number in "12":
        (tmp_path / number).mkdir()
        (tmp_path / number / "model.py").write_text(f"def f(): return {number}\n")
    current = tmp_path / "current"
    put = current.symlink_to if swap == "link" else lambda folder: folder.rename(current)
    put(tmp_path / "1")
    time.sleep(0.03)
    monkeypatch.setattr("rutile.runtime.source._STARTED", time.time())
    time.sleep(0.03)
    scope = {}
    exec(compile((current / "model.py").read_text(), str(current / "model.py"), "exec"), scope)
    current.rename(tmp_path / "old")
    put(tmp_path / "2")
    with pytest.raises(OSError, match="source of `f` is not at line 1"):
        find_source(scope["f"])


def test_a_new_file_under_an_import_hook(tmp_path):
    class Instrumenting(importlib.machinery.SourceFileLoader):
        def source_to_code(self, data, path):
            tree = ast.parse(data)
            for function in tree.body:
                function.body.insert(0, ast.parse("checked = True").body[0])
            return compile(tree, path, "exec")

    path = tmp_path / "hooked.py"
    path.write_bytes("# coding: latin-1\ndef f(): return 'µ'\ndef g(): return 1\n".encode("latin-1"))
    spec = importlib.util.spec_from_loader("hooked", Instrumenting("hooked", str(path)))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    path.write_bytes(path.read_bytes().replace(b"return 1", b"return 2"))
    assert find_source(module.f).text == "def f(): return 'µ'\n"
    with pytest.raises(OSError, match="source of `g`"):
        find_source(module.g)


def test_a_new_file_whose_assertions_pytest_rewrites(tmp_path):
    test = "from rutile import jit\n@jit\ndef f(x):\n    assert x > 0\ndef test():\n    assert 'x > 0' in f.src\n"
    (tmp_path / "conftest.py").write_text(f"import pathlib\npathlib.Path('test_new.py').write_text({test!r})")
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, env=environment, capture_output=True)
    assert b"1 passed" in run.stdout


def test_a_new_file_that_inherits_a_future(tmp_path):
    path, scope = tmp_path / "inherits.py", {}
    path.write_text("def f(): return 1\n")
    exec(compile(path.read_text(), str(path), "exec", __future__.annotations.compiler_flag), scope)
    assert find_source(scope["f"]).text == "def f(): return 1\n"


def test_a_notebook_cell_that_a_debugger_has_written_out(tmp_path, monkeypatch):
    cell, name, scope = "import math\ndef f(): return math.exp(1)\n", str(tmp_path / "1234.py"), {}
    (tmp_path / "1234.py").write_text(cell)
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(keepends=True), name))
    for statement in ast.parse(cell).body:
        exec(compile(ast.Module([statement], []), name, "exec"), scope)
    assert find_source(scope["f"]).text == "def f(): return math.exp(1)\n"


def test_zip_archive(tmp_path):
    path = tmp_path / "kernels.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("zipped.py", "# coding: latin-1\r\ndef größe():\r\n\treturn 'µ'\r\n".encode("latin-1"))
    spec = zipimport.zipimporter(str(path)).find_spec("zipped")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert find_source(module.größe).text == "def größe():\n\treturn 'µ'\n"


def test_functions_without_source():
    scope = {}
    exec("def orphan(): pass", scope)
    with pytest.raises(OSError, match="`orphan` has no source"):
        find_source(scope["orphan"])
    for other in (lambda: None, os.getpid):
        with pytest.raises(TypeError, match="written with `def`"):
            find_source(other)
