"""Finds a function's text in its file, by its code object."""

from __future__ import annotations

import linecache
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rutile import _rutile

__all__ = ["Source", "find_source"]


@dataclass(frozen=True)
class Source:
    """A function's text from its `def` line on, dedented, and where that text stands in its file."""

    text: str
    file: str
    first_line: int
    indent: int


# Each file's functions, beside the very list of lines that they were found in: linecache makes a new list when it
# reads a file again.
_files: dict[str, tuple[list[str], _rutile.Definitions]] = {}


def find_source(fn: Callable[..., Any]) -> Source:
    """Reads the text of `fn`, or raises `OSError` if it has none."""
    code = getattr(fn, "__code__", None)
    if code is None or code.co_name == "<lambda>":
        raise TypeError(f"a kernel is a function written with `def`, and {fn!r} is not")
    file = code.co_filename
    linecache.checkcache(file)
    lines = linecache.getlines(file, fn.__globals__)
    if not lines:
        raise OSError(
            f"`{code.co_name}` has no source to compile, since {file} cannot be read. "
            "Define it in a file or a notebook cell, not through exec or on standard input."
        )
    known = _files.get(file)
    if known is None or known[0] is not lines:
        known = _files[file] = lines, _rutile.Definitions(file, "".join(lines))
    found = known[1].find(code.co_name, code.co_firstlineno)
    if found is None:
        raise OSError(
            f"the source of `{code.co_name}` is not at line {code.co_firstlineno} of {file}. "
            "If the file has changed since it was imported, import it again."
        )
    text, first_line, indent = found
    return Source(text, file, first_line, indent)
