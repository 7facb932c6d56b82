"""Finds a function's text in its file, by its code object.

A file that has changed since this process began may not be the one that was imported. Then a text counts only if
Python compiles it to the very code that the function has.
"""

from __future__ import annotations
import __future__

import ast
import linecache
import os
import sys
import time
import tokenize
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.util import decode_source
from pathlib import Path
from types import CodeType
from typing import Any
from zipimport import zipimporter

from rutile import _rutile

__all__ = ["Source", "find_source"]


@dataclass(frozen=True)
class Source:
    """A function's text from its `def` line on, dedented, and where that text stands in its file."""

    text: str
    file: str
    first_line: int
    indent: int
    lines: list[str] = field(default_factory=list, compare=False, repr=False)
    """Those of the whole file."""


def _process_start() -> float:
    """When this process began, or else now, as a file's times count."""
    if sys.platform != "linux" or not (stat := Path("/proc/self/stat")).exists():
        return time.time()
    ticks = int(stat.read_bytes().rpartition(b")")[2].split()[19])  # proc(5): field 22, starttime
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


_STARTED = _process_start()


def _within(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _within(constant)


class _Reading:
    """A file as it was at one time."""

    def __init__(self, file: str, lines: list[str]) -> None:
        self.file, self.lines = file, lines
        self.definitions = _rutile.Definitions(file, "".join(lines))
        self._codes: dict[object, set[CodeType]] = {}

    def _compiled(self, how: object, make: Callable[[str], CodeType]) -> set[CodeType]:
        if how not in self._codes:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    self._codes[how] = set(_within(make("".join(self.lines).lstrip("\ufeff"))))
            except SyntaxError:
                self._codes[how] = set()
        return self._codes[how]

    def gives(self, fn: Callable[..., Any]) -> bool:
        """Whether the text compiles to the code of `fn`: plainly, or under the import hook that loaded its module."""
        code, loader = fn.__code__, fn.__globals__.get("__loader__")
        flags = code.co_flags & __future__.annotations.compiler_flag
        if code in self._compiled(flags, lambda text: compile(text, self.file, "exec", flags, dont_inherit=True)):
            return True
        if "@pytest_ar" in fn.__globals__:
            return code in self._compiled("pytest", partial(_as_pytest_compiles, self.file, loader))
        hook = getattr(loader, "source_to_code", None)
        return hook is not None and code in self._compiled(type(loader), lambda text: hook(_encoded(text), self.file))


def _encoded(text: str) -> bytes:
    """In the encoding that the text declares."""
    return text.encode(tokenize.detect_encoding(iter(text.encode().splitlines(keepends=True)).__next__)[0])


def _as_pytest_compiles(file: str, loader: object, text: str) -> CodeType:
    tree, rewrite = ast.parse(text, file), sys.modules["_pytest.assertion.rewrite"]
    rewrite.rewrite_asserts(tree, _encoded(text), file, getattr(loader, "config", None))
    return compile(tree, file, "exec", dont_inherit=True)


# The readings of each file, the latest first.
_readings: dict[str, list[_Reading]] = {}


def _lines(fn: Callable[..., Any]) -> list[str]:
    file, loader = fn.__code__.co_filename, fn.__globals__.get("__loader__")
    # What linecache gets from an archive is read as UTF-8, whatever the file declares.
    if isinstance(loader, zipimporter) and file.startswith(loader.archive):
        return [f"{line}\n" for line in decode_source(loader.get_data(file)).split("\n")]
    linecache.checkcache(file)
    return linecache.getlines(file, fn.__globals__)


def _is_cell(file: str) -> bool:
    """Whether a program gave linecache the lines, in which case they have no time."""
    entry: tuple[object, ...] = linecache.cache.get(file, ())
    return len(entry) > 1 and entry[1] is None


def _was_replaced(path: Path) -> bool:
    """Whether a link or a folder on the way to a file has been put there since the process began.

    A new entry in a folder sets both of its times, and a move only one.
    """
    status = path.lstat()
    return status.st_ctime >= _STARTED and (path.is_symlink() or status.st_ctime != status.st_mtime)


def _may_have_changed(fn: Callable[..., Any]) -> bool:
    path = getattr(fn.__globals__.get("__loader__"), "archive", fn.__code__.co_filename)
    # A notebook's cell has a name of its own, and a file only if a debugger has written one.
    if not os.path.exists(path) or _is_cell(path):
        return False
    return os.stat(path).st_ctime >= _STARTED or any(map(_was_replaced, [Path(path), *Path(path).parents]))


def find_source(fn: Callable[..., Any]) -> Source:
    """Reads the text of `fn`, or raises `OSError` if it has none."""
    code = getattr(fn, "__code__", None)
    if code is None or code.co_name == "<lambda>":
        raise TypeError(f"a kernel is a function written with `def`, and {fn!r} is not")
    file = code.co_filename
    lines, readings = _lines(fn), _readings.setdefault(file, [])
    if lines and not (readings and readings[0].lines == lines):
        readings.insert(0, _Reading(file, lines))
    if not readings:
        raise OSError(
            f"`{code.co_name}` has no source to compile, since {file} cannot be read. Define it in a file or a "
            "notebook cell, or with rutile.jit_source, not through exec or on standard input."
        )
    changed = not lines or _may_have_changed(fn)
    for reading in readings:
        found = reading.definitions.find(code.co_name, code.co_firstlineno)
        if found and (not changed or reading.gives(fn)):
            text, first_line, indent = found
            return Source(text, file, first_line, indent, reading.lines)
    raise OSError(
        f"the source of `{code.co_name}` is not at line {code.co_firstlineno} of {file}. "
        "If the file has changed since it was imported, import it again."
    )
