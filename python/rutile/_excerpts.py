"""Adds lines of the user's source, with carets, to errors that arise after the front end or at a launch."""

import itertools
import linecache
import re
import sys
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rutile.runtime.jit import JITFunction

Place = tuple[str, int, int]
"""A file, a line and a column, counted from 1."""


def _excerpt(place: Place, text: str | None = None) -> str:
    file, line, column = place
    text = (text or linecache.getline(file, line)).rstrip()
    margin = " " * len(str(line))
    heading = f"{margin}--> {file}:{line}:{column}"
    if not text:
        return heading
    indent = " " * len(text[: column - 1].expandtabs(4))
    return f"{heading}\n{margin} |\n{line} | {text.expandtabs(4)}\n{margin} | {indent}^"


def with_calls(message: str, places: Sequence[Place]) -> str:
    """`places` is where the fault lies, then each call that led there."""
    return "\n".join([message, "\nnote: called from here\n".join(map(_excerpt, places))]).rstrip()


_warned: set[tuple[str, int]] = set()


def warn_once(message: str, file: str, line: int) -> None:
    if (file, line) not in _warned:
        warnings.warn_explicit(message, RuntimeWarning, file, line)
        _warned.add((file, line))


def _launch_site() -> Place:
    """The innermost call from outside Rutile."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "rutile":
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(file, line, frame.f_globals)
    column = len(text) - len(text.lstrip())
    if sys.version_info >= (3, 11):
        offset = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))[2]
        if offset is not None:
            column = len(text.encode()[:offset].decode(errors="ignore"))
    return file, line, column + 1


def _parameter_site(function: "JITFunction[Any]", index: int) -> str:
    source, name = function._source, function.arg_names[index]
    found = re.search(rf"[(,\n]\s*({re.escape(name)})\s*[,:=)\n]", source.text)
    before = source.text[: found.start(1) if found else 0].split("\n")
    text = " " * source.indent + source.text.split("\n")[len(before) - 1]
    return _excerpt((source.file, source.first_line + len(before) - 1, source.indent + len(before[-1]) + 1), text)


def at_launch(message: str, function: "JITFunction[Any] | None", parameter: int | None) -> str:
    """Shows the launch, and the parameter with that index if the fault concerns one."""
    parts = [f"cannot launch {function.__name__ if function else 'the kernel'}: {message}", _excerpt(_launch_site())]
    if function is not None and parameter is not None:
        parts += ["note: the parameter is declared here", _parameter_site(function, parameter)]
    return "\n".join(parts)
