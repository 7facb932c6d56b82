"""The steps of random programs. Each takes a generator and two tensors of small whole numbers, and gives a third."""

import torch
import torch.nn.functional as F

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
DTYPES += [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]


def axis(rng, x):
    return rng.randrange(x.dim())


def axes(rng, x):
    return rng.sample(range(x.dim()), rng.randint(1, x.dim()))


def aligned(rng, x, y):
    """`y` cut, repeated or broadcast to go with `x`."""
    if y.dim() > x.dim():
        y = y.flatten(0, y.dim() - x.dim())
    for back in range(-y.dim(), 0):
        if y.size(back) != x.size(back):
            y = y.narrow(back, 0, x.size(back) if y.size(back) > x.size(back) else 1)
    return y


def split_axis(rng, x, y):
    where = axis(rng, x)
    factors = [factor for factor in (2, 3, 4) if x.size(where) % factor == 0]
    return x.unflatten(where, rng.sample([rng.choice(factors), -1], 2)) if factors and x.dim() < 5 else x


def merge_axes(rng, x, y):
    first = axis(rng, x)
    return x.flatten(first, rng.randrange(first, x.dim()))


def part(rng, x):
    where = axis(rng, x)
    return where, rng.choice([0, 1, 2, -2]) if x.size(where) > 2 else 0, rng.choice([None, -1, 1000]), rng.randint(1, 3)


def take_slice(rng, x, y):
    cut = torch.ops.aten.slice(x, *part(rng, x))
    return cut if cut.numel() else x


def slice_by_size(rng, x, y):
    """With symbolic sizes this leaves a difference of two, which nothing shows to be positive."""
    where, size = axis(rng, x), y.size(axis(rng, y))
    ends = rng.choice([(size, None), (0, -size), (0, size), (-size, None)])
    return torch.ops.aten.slice(x, where, *ends) if size < x.size(where) else x


def put_slice(rng, x, y):
    where = part(rng, x)
    return torch.slice_scatter(x.contiguous(), -torch.ops.aten.slice(x, *where), *where)


def look_up(rng, x, y):
    where = axis(rng, x)
    picks = y.flatten()[:5].long() % x.size(where)
    return x[(slice(None),) * where + (picks - rng.choice([0, x.size(where)]),)]


def gather(rng, x, y):
    where = axis(rng, x)
    return x.gather(where, x.long() % x.size(where))


def centre(rng, x, y):
    over = axes(rng, x)
    below = x - x.amax(over, keepdim=True)
    return (below + (below % 3).sum(over, keepdim=True)) % 11


def product(rng, x, y):
    return (x @ x.new_ones(x.size(-1), 3)) % 7 if x.dim() > 1 else x


STEPS = [
    lambda rng, x, y: (x + aligned(rng, x, y)) % 13,
    lambda rng, x, y: (x * aligned(rng, x, y) - x) % 17 - 5,
    lambda rng, x, y: torch.where(x > 2, x, aligned(rng, x, y)),
    lambda rng, x, y: x.relu() - 1,
    lambda rng, x, y: x.to(torch.bfloat16).neg().to(x.dtype),
    lambda rng, x, y: x + torch.arange(x.size(-1), device=x.device) % 5,
    lambda rng, x, y: x.permute(rng.sample(range(x.dim()), x.dim())),
    lambda rng, x, y: x.contiguous(),
    lambda rng, x, y: x.clone(),
    lambda rng, x, y: x.select(axis(rng, x), -1) if x.dim() > 1 else x,
    lambda rng, x, y: x.unsqueeze(1).expand(-1, 2, *x.shape[1:]) if x.dim() < 4 else x,
    lambda rng, x, y: x.flip(axes(rng, x)),
    lambda rng, x, y: x.roll(rng.randint(-3, 3), axis(rng, x)),
    lambda rng, x, y: x.tril(rng.randint(-1, 1)) if x.dim() > 1 else x,
    lambda rng, x, y: torch.cat([x, aligned(rng, x, y).expand_as(x), -x][: rng.randint(2, 3)], axis(rng, x)),
    lambda rng, x, y: F.pad(x, [rng.randint(0, 2) for _ in range(2 * min(x.dim(), 2))], value=3),
    lambda rng, x, y: x.sum(axes(rng, x), keepdim=True) % 9,
    lambda rng, x, y: x.amin(axis(rng, x), keepdim=x.dim() == 1),
    lambda rng, x, y: (x.argmax(axis(rng, x), keepdim=True) % 19).to(x.dtype),
    lambda rng, x, y: x.cumsum(axis(rng, x)) % 8,
    lambda rng, x, y: F.max_pool2d(x, 3, 2, 1) if x.dim() in (3, 4) else x,
    *[split_axis, merge_axes, take_slice, slice_by_size, centre] * 2,
    *[put_slice, look_up, gather, product],
]


def region(rng, x):
    """A view to write through."""
    views = [take_slice, merge_axes, split_axis, lambda rng, x, y: x.movedim(axis(rng, x), 0), lambda rng, x, y: x]
    views += [lambda rng, x, y: x.diagonal(rng.randint(-1, 1), 0, -1), lambda rng, x, y: x.chunk(2, axis(rng, x))[-1]]
    for view in rng.sample(views, rng.randint(0, 2)):
        x = view(rng, x, x)
    return x


def operand(rng, x, y):
    y = aligned(rng, x, y)
    return rng.choice([y, y.clone(), y.flip(0), y.to(x.dtype)])


def places(x, where):
    """Distinct indices along an axis, out of order."""
    return torch.arange(0, x.size(where), 2, device=x.device).flip(0)


def put(rng, x, y):
    where = axis(rng, x)
    index = (slice(None),) * where + (places(x, where),)
    x[index] = operand(rng, x[index], y).to(x.dtype)
    return x


def add_at(rng, x, y):
    where = axis(rng, x)
    terms = operand(rng, x, y).expand_as(x).to(x.dtype)
    if rng.random() < 0.5:
        return x.scatter_add_(where, terms.long() % x.size(where), terms)
    return x.index_add_(where, torch.arange(x.size(where), device=x.device) // 2, terms)


def through_a_region(write):
    return lambda rng, x, y: rng.choice([write(rng, region(rng, x), y), x])


WRITES = [
    through_a_region(write)
    for write in [
        lambda rng, x, y: x.add_(operand(rng, x, y), alpha=rng.choice([1, 2])),
        lambda rng, x, y: x.mul_(operand(rng, x, y)).remainder_(7),
        lambda rng, x, y: x.copy_(operand(rng, x, y)),
        lambda rng, x, y: x.copy_(operand(rng, x, x)),
        lambda rng, x, y: x.fill_(rng.randint(0, 3)),
        lambda rng, x, y: x.masked_fill_(operand(rng, x, y) > 2, 1),
        lambda rng, x, y: x.clamp_(1, 4),
        lambda rng, x, y: x.cumsum_(axis(rng, x)).remainder_(5),
        lambda rng, x, y: x.sub_(x.amax(axes(rng, x), keepdim=True)),
        lambda rng, x, y: x.detach().neg_(),
        lambda rng, x, y: torch.maximum(x, operand(rng, x, y), out=x),
        put,
        add_at,
    ]
]

TYPED = [
    lambda rng, x, y: x.long().to(rng.choice(DTYPES)),
    lambda rng, x, y: x.abs().to(rng.choice(DTYPES)),
    lambda rng, x, y: x - aligned(rng, x, y),
    lambda rng, x, y: x * rng.choice([0, 1, 1.0, -1, 3, True]),
    lambda rng, x, y: x + rng.choice([0, 0.0, torch.ones((), dtype=rng.choice(DTYPES), device=x.device)]),
    lambda rng, x, y: x >= aligned(rng, x, y),
    lambda rng, x, y: x ^ aligned(rng, x, y),
    lambda rng, x, y: x.div(3, rounding_mode=rng.choice(["floor", "trunc"])),
    lambda rng, x, y: rng.choice([x.any, x.all, x.sum, x.argmin])(axis(rng, x), keepdim=True),
    lambda rng, x, y: x.max(axis(rng, x), keepdim=True)[rng.randrange(2)],
    lambda rng, x, y: x.unfold(axis(rng, x), 2, rng.randint(1, 3)) if x.dim() < 5 else x,
    lambda rng, x, y: x.view(rng.choice([torch.int8, torch.uint8, torch.int32])) if not x.is_floating_point() else x,
    lambda rng, x, y: x.repeat([rng.randint(1, 2) for _ in x.shape]),
    lambda rng, x, y: torch.stack(x.unbind(axis(rng, x))[:3], -1),
    lambda rng, x, y: torch.zeros_like(x),
    lambda rng, x, y: region(rng, x),
]
