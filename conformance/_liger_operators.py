"""`python -m conformance._liger_operators COMPILER DEVICE NAME...` times Liger-Kernel's operators, in lines of JSON.

Each is run forward and backward in bf16, at the sizes of an 8-billion-parameter language model on a GPU. There the
figure is the device's time in kernels other than PyTorch's own. On the CPU it is the whole call's, at small sizes.
"""

import json
import statistics
import sys
import time
import traceback

# By each name in `liger_kernel.transformers.functional`: its arguments, from makers of tensors and the sizes.
OPERATORS = {
    "cross_entropy": lambda t: (t.leaf(t.rows, t.vocabulary), t.labels()),
    "dyt": lambda t: (t.leaf(t.rows, t.width), t.leaf(1), t.leaf(t.width), t.leaf(t.width)),
    "fused_add_rms_norm": lambda t: (t.leaf(t.rows, t.width), t.leaf(t.rows, t.width), t.leaf(t.width), 1e-6),
    "geglu": lambda t: (t.leaf(t.rows, t.inner), t.leaf(t.rows, t.inner)),
    "group_norm": lambda t: (t.leaf(t.rows // 32, 32, t.width), t.leaf(32), t.leaf(32), 32, 8, 1e-6),
    "jsd": lambda t: (t.distribution(log=True).requires_grad_(), t.distribution(log=True)),
    "kl_div": lambda t: (t.distribution(log=True).requires_grad_(), t.distribution()),
    "layer_norm": lambda t: (t.leaf(t.rows, t.width), t.leaf(t.width), t.leaf(t.width), 1e-6),
    "poly_norm": lambda t: (t.leaf(t.rows, t.width), t.leaf(3), t.leaf()),
    "relu_squared": lambda t: (t.leaf(t.rows, t.inner),),
    "rms_norm": lambda t: (t.leaf(t.rows, t.width), t.leaf(t.width), 1e-6),
    "rope": lambda t: (t.heads(32), t.heads(8), t.leaf(1, t.rows, 128).detach(), t.leaf(1, t.rows, 128).detach()),
    "softmax": lambda t: (t.leaf(t.rows, t.width),),
    "swiglu": lambda t: (t.leaf(t.rows, t.inner), t.leaf(t.rows, t.inner)),
    "tvd": lambda t: (t.distribution().requires_grad_(), t.distribution()),
}
REPEATS = 10


class Tensors:
    def __init__(self, device: str) -> None:
        import torch

        self.torch, self.device = torch, device
        sizes = (4096, 4096, 14336, 128256) if device == "cuda" else (64, 512, 1792, 4000)
        self.rows, self.width, self.inner, self.vocabulary = sizes

    def leaf(self, *shape: int):
        return self.torch.randn(shape, dtype=self.torch.bfloat16, device=self.device, requires_grad=True)

    def heads(self, count: int):
        return self.leaf(1, self.rows, count, 128).transpose(1, 2)

    def labels(self):
        return self.torch.randint(self.vocabulary, (self.rows,), device=self.device)

    def distribution(self, log: bool = False):
        logits = self.leaf(self.rows, self.vocabulary).detach()
        return logits.log_softmax(-1) if log else logits.softmax(-1)


def milliseconds(name: str, device: str) -> float:
    import torch
    from liger_kernel.transformers import functional

    def once() -> float:
        arguments, start = OPERATORS[name](Tensors(device)), time.perf_counter()
        results = getattr(functional, f"liger_{name}")(*arguments)
        results = [each for each in (results if isinstance(results, tuple) else [results]) if each is not None]
        torch.autograd.backward(results, [torch.ones_like(each) for each in results])
        return (time.perf_counter() - start) * 1e3

    once()
    if device == "cpu":
        return statistics.median(once() for _ in range(REPEATS))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(REPEATS):
            once()
        torch.cuda.synchronize()
    # Kernels written in C++ have their namespaces and parameters in their names, and copies have spaces.
    events = [event for event in profile.key_averages() if event.key.isidentifier() and event.device_time_total]
    assert events, "the profiler saw no kernel"
    return sum(event.device_time_total for event in events if event.device_type.name == "CUDA") / REPEATS / 1e3


if __name__ == "__main__":
    compiler, device, *names = sys.argv[1:]
    if compiler == "rutile":
        import rutile

        rutile.install()
    for name in names:
        try:
            print(json.dumps([name, milliseconds(name, device)]), flush=True)
        except Exception:
            traceback.print_exc()
