"""What is told of each launch and call while a plan runs."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch

from rutile._rutile import Plan


class Observer(Protocol):
    """A step is known by its place in the plan. A launch has no arguments, and returns `None`."""

    def begin(self, step: int) -> None: ...

    def end(self, step: int, arguments: Sequence[Any], returned: object) -> None: ...


class Profiler:
    """Names each launch in `torch.profiler`. PyTorch names the calls itself."""

    def __init__(self, plan: Plan) -> None:
        self._names = plan.launched
        self._open: Any = None

    def begin(self, step: int) -> None:
        if (name := self._names[step]) is not None:
            self._open = torch._C._profiler._RecordFunctionFast(f"rutile::{name}")
            self._open.__enter__()

    def end(self, step: int, arguments: Sequence[Any], returned: object) -> None:
        if self._open is not None:
            self._open.__exit__(None, None, None)
            self._open = None
