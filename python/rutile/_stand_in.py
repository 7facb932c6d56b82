"""Makes `import triton` mean Rutile."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

TRITON_VERSION = "3.6.0"

# The modules that `from triton import *` gives, and that Rutile imports on first use.
_LAZY = ["testing", "tools"]


def _is_triton(name: str) -> bool:
    return name.partition(".")[0] == "triton"


def _own_name(name: str) -> str:
    return "rutile" + name.removeprefix("triton")


class _Finder:
    """Gives Rutile's modules under Triton's names. They are the same objects, so classes compare equal.

    Only the top one is a module of its own, since it reports Triton's version.
    """

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not _is_triton(name):
            return None
        own = importlib.util.find_spec(_own_name(name))
        if own is None:
            return None
        is_package = own.submodule_search_locations is not None
        return ModuleSpec(name, self, origin=own.origin, is_package=is_package)  # type: ignore[arg-type]

    def find_distributions(self, context: Any) -> Iterator[object]:
        """For programs that ask `importlib.metadata` whether Triton is installed, and which version."""
        from importlib.metadata import PathDistribution
        from pathlib import Path

        class StandIn(PathDistribution):
            def read_text(self, filename: Any) -> str | None:
                return f"Name: triton\nVersion: {TRITON_VERSION}\n" if filename == "METADATA" else None

        if context.name == "triton":
            yield StandIn(Path(__file__).parent)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        own = importlib.import_module(_own_name(module.__name__))
        if module.__name__ != "triton":
            sys.modules[module.__name__] = own
            return
        vars(module).update({name: getattr(own, name) for name in own.__all__}, __all__=[*own.__all__, *_LAZY])
        vars(module).update(__version__=TRITON_VERSION, __file__=own.__file__, __getattr__=partial(getattr, own))


_FINDER = _Finder()


def install() -> None:
    """From now on `import triton` gives Rutile, whether or not Triton is installed, and so does `torch.compile`.

    Call it first: a module that has imported Triton already keeps the one it got.
    """
    from rutile.torch import stand_in

    if _FINDER in sys.meta_path:
        return
    for name in [name for name in sys.modules if _is_triton(name)]:
        del sys.modules[name]
    sys.meta_path.insert(0, _FINDER)
    importlib.import_module("triton")
    stand_in.install()


def reach_children() -> None:
    """Has each Python that this process starts from now on call `install` first."""
    folders = [os.path.join(os.path.dirname(__file__), "_startup"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
