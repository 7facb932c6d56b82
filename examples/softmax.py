"""A kernel in Triton's language, run on the GPU if there is one and else on the CPU."""

import time

import rutile as triton
import rutile.language as tl
import torch
from rutile.testing import do_bench


@triton.jit
def softmax_kernel(source, target, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * columns
    column = tl.arange(0, BLOCK)
    inside = column < columns
    x = tl.load(source + row + column, mask=inside, other=-float("inf"))
    weight = tl.exp(x - tl.max(x, axis=0))
    tl.store(target + row + column, weight / tl.sum(weight, axis=0), mask=inside)


def softmax(x: torch.Tensor) -> torch.Tensor:
    rows, columns = x.shape
    out = torch.empty_like(x)
    softmax_kernel[(rows,)](x, out, columns, BLOCK=triton.next_power_of_2(columns))
    return out


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(1024, 3000, device=device)

    start = time.perf_counter()
    out = softmax(x)
    first_call = time.perf_counter() - start
    torch.testing.assert_close(out, x.softmax(1))

    ours, theirs = (do_bench(call, return_mode="median") for call in (lambda: softmax(x), lambda: x.softmax(1)))
    print(f"A softmax kernel on {device} matches PyTorch. Its first call took {first_call * 1e3:.0f} ms.")
    print(f"Rutile {ours:.3f} ms, PyTorch {theirs:.3f} ms: {theirs / ours:.2f} times PyTorch's speed.")


if __name__ == "__main__":
    main()
