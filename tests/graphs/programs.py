"""A seed in; out, a program of views, writes, dtypes and reductions over inputs that alias and have odd strides.

Steps are drawn at random, and kept if eager mode runs them with one defined result. The numbers stay small and whole,
so that neither the order of a sum nor the width of a float shows.
"""

import random
from unittest import SkipTest

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .conftest import assert_same
from .steps import DTYPES, STEPS, TYPED, WRITES


def is_differentiated(seed):
    return seed % 4 == 1


def inputs(seed, device, differentiated=False):
    rng, numbers = random.Random(seed), torch.Generator().manual_seed(seed)
    shape = [rng.choice([1, 2, 3, 4, 6, 7, 12]) for _ in range(rng.randint(1, 3))]
    if rng.random() < 0.1:
        shape = rng.sample([2, rng.choice([300, 4100, 17000])], 2)
    tensors = []
    for _ in range(rng.randint(2, 3)):
        order, dtype = rng.sample(range(len(shape)), len(shape)), rng.choice(DTYPES + [torch.float32] * 6)
        # Some axes have room before their first element, and between their elements.
        cuts = [slice(*rng.choice([(0, size, 1)] * 3 + [(1, size + 1, 1), (0, 2 * size, 2)])) for size in shape]
        whole = torch.randint(-4, 9, [cuts[axis].stop for axis in order], generator=numbers).to(device, dtype)
        tensors.append(whole.permute([order.index(axis) for axis in range(len(shape))])[tuple(cuts)])
    first = tensors[0]
    aliases = [first, first[first.size(0) // 2 :], first.movedim(0, -1), first[..., ::2], first[:1].expand_as(first)]
    if not is_differentiated(seed) and rng.random() < 0.4:
        tensors.append(rng.choice(aliases))
    # Eager mode loses the gradient of a leaf that is a view, once its memory is written.
    return [x.detach().requires_grad_() if differentiated and x.is_floating_point() else x for x in tensors]


class Undefined(Exception):
    """Eager mode's result depends on its order of work or on rounding, or is too large to trace soon."""


class Referee(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if operator._schema.is_mutable:
            written = (kwargs or {}).get("out", args[0])
            addresses = torch.arange(written.untyped_storage().nbytes()).as_strided(written.shape, written.stride())
            overlapping = [other for other in tensors if torch._C._is_alias_of(other, written) and other is not written]
            if overlapping or addresses.unique().numel() < written.numel():
                raise Undefined
        results = operator(*args, **(kwargs or {}))
        if len(tree_leaves(results)) > 100:
            raise Undefined
        for result in tree_leaves(results):
            if isinstance(result, torch.Tensor) and not operator.is_view:
                most = 2**8 if result.is_floating_point() and result.itemsize == 2 else 2**20
                if result.numel() > 300_000 or result.double().abs().gt(most).any():
                    raise Undefined
        return results


def run(steps, seed, *given):
    values = list(given)
    for step in steps:
        rng = random.Random(step)
        kind = rng.choice([STEPS, STEPS, TYPED, WRITES])
        x = rng.choice(values if kind is WRITES else values[-3:])
        values.append(rng.choice(kind)(rng, x, rng.choice(values)))
        if not (values[-1].dim() and values[-1].numel()):
            raise Undefined
    rng = random.Random(seed)
    return [values[-1], *(values[rng.randrange(1000) % len(values)] for _ in range(rng.randint(0, 3)))]


def outcome(fn, seed, device):
    given = inputs(seed, device, is_differentiated(seed))
    results = fn(*given)
    losses = [result.double().sum() for result in results if result.requires_grad]
    leaves = [tensor for tensor in given if tensor.requires_grad]
    gradients = torch.autograd.grad(losses, leaves, allow_unused=True, materialize_grads=True) if losses else []
    # Autograd promises nothing about the memory of gradients.
    gradients = [gradient.clone(memory_format=torch.contiguous_format) for gradient in gradients]
    return {"result": results, "input": given, "gradient": gradients}


def program(seed, device):
    """A module of ATen's operators, whose `code` shows what it does."""
    rng, steps = random.Random(seed), []
    for _ in range(rng.randint(4, 16)):
        longer = [*steps, rng.getrandbits(48)]
        try:
            with Referee():
                outcome(lambda *given, longer=longer: run(longer, seed, *given), seed, device)
        except (Undefined, RuntimeError, IndexError, TypeError):
            continue
        steps = longer
    return make_fx(lambda *given: run(steps, seed, *given))(*inputs(seed, device))


def check_program(seed, device):
    """Skips a program only if PyTorch's tracing, with no compiler after it, fails too."""
    module = program(seed, device)

    def compiled(backend):
        torch.compiler.reset()
        return outcome(torch.compile(module.forward, backend=backend, dynamic=seed % 5 == 0), seed, device)

    try:
        want = outcome(module, seed, device)
    except RuntimeError as error:
        raise SkipTest("eager mode refuses the traced program") from error
    try:
        got = compiled("rutile")
    except Exception:
        try:
            compiled("aot_eager")
        except Exception as error:
            raise SkipTest(f"aot_eager fails too: {error}") from None
        raise
    try:
        assert_same(got, want)
    except AssertionError as error:
        raise AssertionError(f"{error}\n{module.code}") from None
