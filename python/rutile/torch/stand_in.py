"""Puts Rutile in Inductor's place. A program that never imports PyTorch or Dynamo does not pay for either."""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from rutile.torch.settings import parse_for_inductor


def install() -> None:
    """From now on `torch.compile` means Rutile, by default and by the name `inductor`."""
    for name, change in (("torch", _replace_default), ("torch._dynamo", _teach_dynamo)):
        if name in sys.modules:
            change()
        else:
            sys.meta_path.insert(0, _AfterImport(name, change))


class _AfterImport:
    """Finds no module by itself, but calls `change` once the module `name` has run."""

    def __init__(self, name: str, change: Callable[[], None]) -> None:
        self._name, self._change, self._searching = name, change, False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._change()

            spec.loader.exec_module = execute_and_change  # type: ignore[method-assign]
        return spec


def _replace_default() -> None:
    """`torch.compile` does not look the name `inductor` up, but makes an object of this class."""
    import torch

    class Backend(torch._TorchCompileWrapper):
        def __init__(
            self, mode: str | None, options: Mapping[str, object] | None, dynamic: bool | None, name: str | None = None
        ) -> None:
            from rutile.torch.backend import compile_graph

            settings = asdict(parse_for_inductor(mode, options))
            # Some versions give this class a name, and have no place for it in the base.
            super().__init__(compile_graph, None, settings, dynamic)  # type: ignore[no-untyped-call]
            self.compiler_name, self.name = "rutile", name

    # Pickle looks a class up by its name.
    Backend.__module__, Backend.__qualname__ = "torch", "_TorchCompileInductorWrapper"
    torch._TorchCompileInductorWrapper = Backend  # type: ignore[misc,assignment]


def _teach_dynamo() -> None:
    from rutile.torch import user_kernels, versions

    user_kernels.teach_pytorch()
    versions.replace_inductor_in_registry(_inductor)


def _inductor(
    module: Any, example_inputs: Sequence[Any], *, mode: str | None = None, options: Any = None, **_: object
) -> Callable[..., Any]:
    from rutile.torch.backend import compile_graph

    return compile_graph(module, example_inputs, options=asdict(parse_for_inductor(mode, options)))
