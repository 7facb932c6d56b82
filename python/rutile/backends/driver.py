"""What programs ask of the device in use: its target, its properties, and how to time work on it."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from rutile.backends.compiler import GPUTarget

if TYPE_CHECKING:
    import torch

__all__ = ["DriverBase", "GPUDriver"]


class DriverBase:
    device_type: str

    @classmethod
    def is_active(cls) -> bool:
        return True

    @property
    def utils(self) -> DriverBase:
        """Where Triton has `get_device_properties`."""
        return self

    def get_device_properties(self, device: Any) -> dict[str, int]:
        raise NotImplementedError

    def get_current_target(self) -> GPUTarget:
        raise NotImplementedError

    def get_active_torch_device(self) -> torch.device:
        raise NotImplementedError

    def get_device_interface(self) -> Any:
        """`torch.cuda`, or its like."""
        raise NotImplementedError

    def get_current_device(self) -> int:
        return int(self.get_device_interface().current_device())

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_benchmarker(self) -> Callable[..., Any]:
        from rutile.testing import do_bench

        return do_bench

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        import torch

        from rutile._timing import EVICTION_BYTES

        return torch.empty(EVICTION_BYTES * (self.device_type != "cpu"), dtype=torch.uint8, device=self.device_type)

    def clear_cache(self, cache: torch.Tensor) -> None:
        cache.zero_()


class GPUDriver(DriverBase):
    device_type = "cuda"

    @classmethod
    def is_active(cls) -> bool:
        import torch

        return torch.cuda.is_available()

    def get_device_properties(self, device: Any) -> dict[str, int]:
        found = self.get_device_interface().get_device_properties(device)
        return {
            "max_shared_mem": getattr(found, "shared_memory_per_block_optin", found.shared_memory_per_block),
            "max_num_regs": found.regs_per_multiprocessor,
            "multiprocessor_count": found.multi_processor_count,
            "warpSize": found.warp_size,
            "sm_clock_rate": found.clock_rate,
            "mem_clock_rate": found.memory_clock_rate,
            "mem_bus_width": found.memory_bus_width,
        }

    def get_current_target(self) -> GPUTarget:
        import torch

        found = torch.cuda.get_device_properties(self.get_current_device())
        if torch.version.hip:
            return GPUTarget("hip", found.gcnArchName.partition(":")[0], found.warp_size)
        return GPUTarget("cuda", 10 * found.major + found.minor, found.warp_size)

    def get_active_torch_device(self) -> torch.device:
        import torch

        return torch.device("cuda", self.get_current_device())

    def get_device_interface(self) -> Any:
        import torch

        return torch.cuda

    def get_device_capability(self, device: Any = None) -> Any:
        return self.get_device_interface().get_device_capability(device)

    def set_current_device(self, device: Any) -> None:
        self.get_device_interface().set_device(device)

    def get_current_stream(self, device: Any = None) -> int:
        return int(self.get_device_interface().current_stream(device).cuda_stream)


class _HostEvent:
    """As `torch.cuda.Event`, for work that is done when its call returns."""

    def __init__(self, enable_timing: bool = True) -> None:
        self._time = 0.0

    def record(self) -> None:
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end: _HostEvent) -> float:
        return (end._time - self._time) * 1e3


@functools.cache
def _processor() -> GPUTarget:
    from rutile import llvm

    return GPUTarget("cpu", llvm.host()[1], 32)


class CPUDriver(DriverBase):
    device_type = "cpu"

    def get_device_properties(self, device: Any) -> dict[str, int]:
        """A thread counts as a multiprocessor. The rest is a typical GPU's, so that sums of occupancy come out sane."""
        import torch

        typical = {"max_shared_mem": 227 << 10, "max_num_regs": 65536, "warpSize": 32}
        unknown = dict.fromkeys(["sm_clock_rate", "mem_clock_rate", "mem_bus_width"], 0)
        return typical | unknown | {"multiprocessor_count": torch.get_num_threads()}

    def get_current_target(self) -> GPUTarget:
        return _processor()

    def get_active_torch_device(self) -> torch.device:
        import torch

        return torch.device("cpu")

    def get_device_interface(self) -> Any:
        return SimpleNamespace(Event=_HostEvent, synchronize=lambda device=None: None, current_device=lambda: 0)
