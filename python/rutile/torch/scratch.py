"""Where CUDA graphs are recorded: a stream of their own, and a pool of the memory that lives only inside them."""

import logging
import threading
import weakref

import torch

from rutile._rutile import new_stream

_log = logging.getLogger(__name__)


class Scratch:
    """Serves the graphs that replay on one stream, each of which keeps it alive."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self._gpu = stream.device.index
        # PyTorch's own streams come from a small ring, so another thread may have the same one.
        self._aside = torch.cuda.ExternalStream(new_stream(self._gpu), stream.device)
        self._pool, self._lock = torch.cuda.graph_pool_handle(), threading.Lock()
        # Each beginning takes a reference to the pool, and this one lasts.
        torch._C._cuda_beginAllocateCurrentThreadToPool(self._gpu, self._pool)
        torch._C._cuda_endAllocateToPool(self._gpu, self._pool)
        weakref.finalize(self, torch._C._cuda_releasePool, self._gpu, self._pool).atexit = False

    def begin(self) -> None:
        self._lock.acquire()
        self._current = torch.cuda.stream(self._aside)
        self._current.__enter__()
        torch._C._cuda_beginAllocateCurrentThreadToPool(self._gpu, self._pool)

    def end(self, failure: str | None) -> None:
        torch._C._cuda_endAllocateToPool(self._gpu, self._pool)
        torch._C._cuda_releasePool(self._gpu, self._pool)
        self._current.__exit__(None, None, None)
        self._lock.release()
        if failure is not None:
            _log.warning("rutile: a CUDA graph could not be recorded, so its steps run one by one: %s", failure)


_IN_USE: weakref.WeakValueDictionary[tuple[torch.device, int], Scratch] = weakref.WeakValueDictionary()


def scratch_for(device: torch.device) -> Scratch:
    """That of the device's current stream."""
    stream = torch.cuda.current_stream(device)
    key = stream.device, stream.cuda_stream
    return _IN_USE.get(key) or _IN_USE.setdefault(key, Scratch(stream))
