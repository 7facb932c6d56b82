"""Liger-Kernel's own tests of its Triton operators. `--checkout liger=PATH` is the root of its sources.

Without a GPU only each test's smallest sizes run, on the CPU and with long sequences cut short. Their kernels are also
assembled for sm_90.
"""

import contextlib
import math
import os
import re
import sys
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

import pytest

from conformance._frame import Shard, group, main
from conformance._pytest_cases import run_pytest

# Tests of its other kernel languages, and of how it patches models.
OTHERS = re.compile(r"cute|cutile|auto_model|monkey_patch|trainer|test_(moe|transformers|utils|flex_attention)\b")
# The product of a case's integer parameters.
MOST_ON_CPU = 1 << 25
LENGTHS = {"T", "seq_len"}


def size(value: object) -> int:
    if isinstance(value, tuple | list):
        return math.prod(map(size, value))
    return max(value, 1) if type(value) is int else 1


class OnCpu:
    def __init__(self, device: str) -> None:
        self.device = device

    @staticmethod
    def size(item: pytest.Item) -> int:
        return size(list(item.callspec.params.values())) if hasattr(item, "callspec") else 1

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        sizes = defaultdict(list)
        for item in items:
            sizes[group(item.nodeid)].append(self.size(item))
        items[:] = [item for item in items if self.size(item) <= 4 * min(sizes[group(item.nodeid)])]
        for item in items:
            for name in LENGTHS & item.callspec.params.keys() if self.size(item) > MOST_ON_CPU else ():
                item.callspec.params[name] = min(item.callspec.params[name], 9)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item):
        from conformance._assembled import also_for_hopper

        if self.size(item) > MOST_ON_CPU or "world_size" in item.fixturenames:
            pytest.skip("too large for the CPU")
        # This operator asserts that its tensors are on a GPU.
        as_if = mock.patch("torch.Tensor.is_cuda", True) if item.path.stem == "test_mlp" else contextlib.nullcontext()
        with as_if, also_for_hopper(self.device):
            return (yield)


def stand_in_for_a_gpu() -> None:
    """Answers what Liger asks of its device, for which it has no case for a CPU."""
    import torch
    from liger_kernel.ops import dyt
    from test import utils

    cross_entropy = torch.nn.functional.cross_entropy

    def exact_cross_entropy(logits, target, weight=None, **options):
        """On the CPU PyTorch's is too rough for a reference: its gradient is off by 6% in bf16, and 3e-5 in fp32."""
        loss = cross_entropy(logits.double(), target, None if weight is None else weight.double(), **options)
        return loss.to(torch.float32 if torch.is_autocast_enabled("cpu") else logits.dtype)

    torch.nn.functional.cross_entropy = exact_cross_entropy
    properties = SimpleNamespace(multi_processor_count=4, total_memory=16 << 30)
    torch.cuda.get_device_properties = torch.cpu.get_device_properties = lambda *_: properties
    dyt.infer_device = lambda: "cuda"
    utils.supports_bfloat16 = lambda: True


def run(shard: Shard) -> None:
    import rutile
    from rutile._stand_in import reach_children

    rutile.install()
    reach_children()
    if shard.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # Its package `test` must come before Python's own.
    sys.path[:0] = [str(shard.checkout / "src"), str(shard.checkout)]
    if shard.device == "cpu":
        stand_in_for_a_gpu()
    files = [
        path for path in (shard.checkout / "test" / "transformers").glob("test_*.py") if not OTHERS.search(path.name)
    ]
    arguments = [
        "-c",
        os.devnull,
        f"--rootdir={shard.checkout}",
        f"--confcutdir={shard.checkout}",
        *map(str, sorted(files)),
    ]
    run_pytest(shard, arguments, [OnCpu(shard.options.device)] if shard.device == "cpu" else [])


if __name__ == "__main__":
    main(run, checkout="liger")
