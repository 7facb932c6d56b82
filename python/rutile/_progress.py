"""One line on a terminal that says what a long wait is for. Logs and pipes get nothing."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(subject: str) -> Iterator[Callable[[str], None]]:
    """Gives a function that shows a stage, in place of the one before. The line is erased at the end."""
    stream, width = sys.stderr, 0
    try:
        columns = (os.get_terminal_size(stream.fileno()).columns or 80) if stream.isatty() else 0
    except (AttributeError, OSError, ValueError):
        columns = 0

    def write(line: str) -> None:
        nonlocal width
        if columns:
            # A line that wrapped could not be written over.
            line = "".join(filter(str.isprintable, line))[: columns - 1]
            print(f"\r{line:{width}}", end="\r", file=stream, flush=True)
            width = len(line)

    try:
        yield lambda stage: write(f"rutile: {subject}: {stage}")
    finally:
        if width:
            write("")
