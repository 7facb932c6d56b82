"""A program that knows only Triton and Inductor. `test_stand_in` runs it with Rutile in their place."""

import sys
import warnings

import torch
import torch.utils._triton
import triton
import triton.language as tl
from torch.library import triton_op, wrap_triton
from triton.tools.tensor_descriptor import TensorDescriptor

assert "torch._dynamo" not in sys.modules
# Dynamo treats Triton's classes specially wherever there is a GPU.
torch.utils._triton.has_triton = torch.utils._triton.has_triton_tensor_descriptor_host_tma = lambda **_: True
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.autotune([triton.Config({"BLOCK": 8}), triton.Config({"BLOCK": 32})], key=[], restore_value=["out"])
@triton.jit
def multiply(left, right, out, count, DTYPE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(left + at, at < count).to(DTYPE) * tl.load(right + at, at < count), at < count)


@triton.jit
def first_block(src, dst):
    dst.store([0], src.load([0]))


def launch(kernel, left, right, out):
    kernel[lambda meta: (triton.cdiv(out.numel(), meta["BLOCK"]),)](left, right, out, out.numel(), tl.float32)
    return out


@triton_op("standing_in::product", mutates_args=())
def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return launch(wrap_triton(multiply), left.contiguous(), right.contiguous(), torch.empty_like(left))


product.register_autograd(
    lambda ctx, grad: tuple(product(other, grad) for other in reversed(ctx.saved_tensors)),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def program(x):
    triton.set_allocator(None)
    head, plain = x.new_zeros(16), x.detach() + 1
    first_block[(1,)](TensorDescriptor.from_tensor(plain, [16]), TensorDescriptor.from_tensor(head, [16]))
    launch(wrap_triton(multiply), plain, plain, plain)
    return product(x, x.sin()) * launch(multiply, plain, plain, torch.empty_like(x)) + head.sum()


with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", UserWarning)
    with_options = torch.compile(program, options={"max_autotune": True, "epilogue_fusion": True, "trace.enabled": 0})
[warning] = [str(warning.message) for warning in caught if "Rutile" in str(warning.message)]
assert "'epilogue_fusion', 'trace.enabled'" in warning

for compiled in [
    torch.compile(program, fullgraph=True, dynamic=True),
    torch.compile(program, backend="inductor", mode="reduce-overhead", fullgraph=True),
    torch._dynamo.optimize("inductor", nopython=True)(program),
    with_options,
]:
    x = torch.rand(40, device=DEVICE, requires_grad=True)
    torch.testing.assert_close(*([y, *torch.autograd.grad(y.sum(), x)] for y in (compiled(x), program(x))))
assert "torch._inductor.compile_fx" not in sys.modules
