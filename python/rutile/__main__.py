"""The commands `run`, `doctor` and `cache`."""

import argparse
import os
import re
import shutil
import sys
from itertools import takewhile

from rutile import _rutile
from rutile._stand_in import reach_children

# Among options of Python's that take no value.
_ISOLATES = re.compile("-[bBdiOPqsuvx]*[IES]")


def _command(name: str) -> str | None:
    """The executable that `name` means, unless it is something for Python to run: a script, a folder or an archive."""
    if not os.path.exists(name):
        return shutil.which(name, path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    if name.endswith(".py") or not os.path.isfile(name) or not os.access(name, os.X_OK):
        return None
    with open(name, "rb") as file:
        first_line = file.readline(256)
    is_other_script = first_line.startswith(b"#!") and b"python" not in first_line
    return name if is_other_script or first_line.startswith(b"\x7fELF") else None


def _run(arguments: list[str]) -> None:
    """Becomes the program, so that its signals, exit status and `__main__` are as under plain Python."""
    options_given = takewhile(lambda argument: argument.startswith("-") and argument[1:2] not in "cm", arguments)
    if sys.flags.ignore_environment or sys.flags.no_site or any(map(_ISOLATES.match, options_given)):
        raise OSError("`run` works through PYTHONPATH and sitecustomize, which -I, -E and -S turn off")
    reach_children()
    if not arguments[0].startswith("-") and (command := _command(arguments[0])):
        os.execv(command, arguments)
    # Python's own options, such as -u, stand before `-m rutile`.
    options = sys.orig_argv[1 : -len(sys.argv)]
    if sys.orig_argv[-len(sys.argv)] == "rutile":
        options[-1:] = [] if options[-1] == "-m" else [options[-1].removesuffix("m")]
    os.execv(sys.executable, [sys.executable, *options, *arguments])


def _cache(clear: bool) -> None:
    from rutile._doctor import describe_cache

    if clear:
        _rutile.cache_clear()
    print(describe_cache())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m rutile")
    parser.add_argument("--version", action="version", version=_rutile.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    about = "run a program and its children with Rutile in the place of Triton and Inductor"
    run = commands.add_parser("run", help=about, description=about)
    run.add_argument("program", help="what python takes (train.py, -m pytest, -c CODE), or a command such as torchrun")
    run.add_argument("argument", nargs="*", default=[], help="passed on as it is")
    commands.add_parser("doctor", help="report versions and devices, try a kernel on each, and say what is wrong")
    cache = commands.add_parser("cache", help="show where compiled kernels are kept, and how many there are")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")

    given = sys.argv[1:]
    try:
        if len(given) > 1 and given[0] == "run" and given[1] not in ("-h", "--help"):
            _run(given[1:])
        options = parser.parse_args()
        if options.command == "doctor":
            from rutile._doctor import examine

            return examine()
        _cache(options.action == "clear")
    except OSError as error:
        print(f"rutile: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
