"""What `python -m rutile run` has each Python process run as it starts, by putting this folder on PYTHONPATH.

It installs Rutile, and then runs the `sitecustomize` that it hides. A child may be any Python, with or without Rutile.
"""

import os
import sys


def _install() -> bool:
    import importlib.util

    if importlib.util.find_spec("rutile") is None:
        return False
    importlib.import_module("rutile").install()
    return True


def _run_hidden() -> None:
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    is_settled = sys.version_info[:2] < (3, 10)
    try:
        is_settled = is_settled or _install()
    finally:
        _run_hidden()
    # The hidden one may be what puts Rutile on the path.
    if not is_settled:
        _install()


_start()
