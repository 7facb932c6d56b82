"""Branches and loops, and the values that they carry."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, i32, places, record, run
from .dtypes import sample, wrap

TOP = 2**31 - 1


@triton.jit
def trace_range(log, start, stop, step):
    trips, digest = 0, tl.full((), 0, tl.int64)
    for counter in range(start, stop, step):
        trips += 1
        digest = digest * 31 + counter
    return record(record(log, trips), digest)


def traced(*bounds):
    digest = 0
    for counter in range(*bounds):
        digest = wrap(digest * 31 + counter, torch.int64)
    return [i32(len(range(*bounds))), torch.tensor(digest)]


def test_range_known_at_launch_counts_as_in_python(device):
    @triton.jit
    def kernel(log, start, stop, step):
        trace_range(log, start, stop, step)

    plain = [(0, 5, 1), (2, 9, 3), (9, 2, -2), (7, 0, -3), (5, 5, 2), (5, 2, 2), (2, 5, -1), (-7, -30, -16)]
    near_overflow = [(TOP - 5, TOP, 4), (-TOP + 5, -TOP - 1, -4), (-TOP - 1, TOP, TOP), (TOP, -TOP, -TOP - 1)]
    wide = [(2**40, 2**40 + 9, 2), (3, -(2**34), -(2**32)), (2**63 - 9, 2**63 - 1, 5)]
    for bounds in plain + near_overflow + wide:
        assert_all_same(run(kernel, device, *bounds), traced(*bounds))


def test_range_with_some_constant_bounds(device):
    @triton.jit
    def kernel(log, n, top):
        log = trace_range(log, 0, n, 4)
        log = trace_range(log, n, -1, -1)
        log = trace_range(log, n, 0, -4)
        log = trace_range(log, 10, 0, -3)
        log = trace_range(log, 3, 3, 1)
        log = trace_range(log, 3, 4, 1)
        log = trace_range(log, 20, 0, -n)
        log = trace_range(log, top - n, top, 4)
        log = trace_range(log, n.to(tl.int8), 12, 1)
        log = trace_range(log, top.to(tl.uint32), top.to(tl.uint32) + 9, n.to(tl.uint32))

    ranges = [(0, 7, 4), (7, -1, -1), (7, 0, -4), (10, 0, -3), (3, 3), (3, 4), (20, 0, -7), (TOP - 7, TOP, 4), (7, 12)]
    ranges.append((TOP, TOP + 9, 7))
    assert_all_same(run(kernel, device, 7, TOP), [value for bounds in ranges for value in traced(*bounds)])


def test_nested_loops_of_every_kind(device):
    @triton.jit
    def kernel(log, n):
        total = 0
        for i in tl.range(n, num_stages=2):
            for j in range(i, n):
                for k in tl.static_range(4, 0, -2):
                    total = total * 3 + i - j * k
                step = j
                while step > 0:
                    total ^= step
                    step //= 2
        record(log, total)

    total = 0
    for i in range(6):
        for j in range(i, 6):
            for k in (4, 2):
                total = total * 3 + i - j * k
            for shift in range(3):
                total ^= j >> shift
    assert_all_same(run(kernel, device, 6), [i32(wrap(total, torch.int32))])


@pytest.mark.parametrize("trips", [0, 1, 2, 7])
def test_carried_values_move_all_at_once(device, trips):
    @triton.jit
    def kernel(log, source, trips):
        a = tl.load(source + places((16, 16)))
        b, c, turned, first = a * 2, a * 3, a, a
        x, y, flag = 1, 2, True
        for _ in range(trips):
            a, b, c = b, c, a + b
            turned = turned.T + places((16, 16))
            x, y = y, x
            flag = not flag
        log = record(record(record(record(record(log, a), b), c), turned), first)
        record(record(log, x * 10 + y), flag)

    a = turned = first = sample((16, 16))
    b, c = a * 2, a * 3
    for _ in range(trips):
        a, b, c = b, c, a + b
        turned = turned.T + i32(range(256)).view(16, 16)
    want = [a, b, c, turned, first, i32(21 if trips % 2 else 12), torch.tensor(trips % 2 == 0)]
    assert_all_same(run(kernel, device, first, trips), want)


def test_old_value_is_used_after_the_new_one_is_made(device):
    @triton.jit
    def kernel(log, source, trips):
        x = tl.load(source + tl.arange(0, 256))
        lagging = tl.zeros_like(x)
        for _ in range(trips):
            old = x
            x = tl.cumsum(x, 0) & 63
            lagging += old * tl.sum(x)
        record(record(log, x), lagging)

    start = x = sample((256,))
    lagging = 0
    for _ in range(3):
        old, x = x, i32(x.cumsum(0)) & 63
        lagging = lagging + old * x.sum()
    assert_all_same(run(kernel, device, start, 3), [x, lagging])


@pytest.mark.parametrize("step", [128, 3, -5])
def test_carried_pointers_and_masks(device, step):
    @triton.jit
    def kernel(log, source, step):
        at = tl.arange(0, 128)
        tile, scalar, spreading, mask = source + 64 + at, source + 64, source + at, at < 128
        total = tl.zeros((128,), tl.int32)
        for _ in range(4):
            total = total * 3 + tl.load(tile, mask=mask, other=0) + tl.load(scalar + at) - tl.load(spreading)
            tile += step
            scalar += step
            spreading += at
            mask = mask & (total % 5 != 0)
        record(record(log, total), tl.load(tile))

    x, at, total, mask = sample((1024,)), torch.arange(128), 0, torch.ones(128, dtype=torch.bool)
    for trip in range(4):
        tile = x[64 + trip * step + at]
        total = total * 3 + tile * mask + tile - x[at * (trip + 1)]
        mask &= total % 5 != 0
    assert_all_same(run(kernel, device, x, step, num_warps=1), [total, x[64 + 4 * step + at]])


def test_constant_that_a_loop_reassigns_becomes_a_variable(device):
    @triton.jit
    def halvings(size):
        count = 0
        while size > 1:
            size = (size + 1) // 2
            count += 1
        return count

    @triton.jit
    def kernel(log, one, SIZE: tl.constexpr):
        log = record(log, halvings(SIZE))
        log = record(log, halvings(11))
        for _ in range(3):
            one = one * 5
        log = record(log, one)
        scale, found = 1.0, False
        for i in range(4):
            if i == 2:
                found = True
            if found:
                scale *= 0.5
        record(log, scale)

    assert_all_same(run(kernel, device, 1, 100), [i32(7), i32(4), i32(125), torch.tensor(0.25)])


def test_assigning_to_the_counter_or_the_bound_changes_no_trip(device):
    @triton.jit
    def kernel(log, n):
        total = 0
        for i in range(n):
            i = i * 10
            n -= 1
            total += i
        record(record(log, total), n)

    assert_all_same(run(kernel, device, 4), [i32(60), i32(0)])


def test_while_ends_by_a_reduction(device):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + tl.arange(0, 256))
        steps = tl.zeros_like(x)
        while tl.max(x) > 1:
            steps += (x > 1).to(tl.int32)
            x = tl.where(x > 1, x // 2, x)
        record(log, steps)

    x = sample((256,)).abs() + 1
    assert_all_same(run(kernel, device, x), [i32([value.bit_length() - 1 for value in x.tolist()])])


def test_while_follows_links_in_memory(device):
    @triton.jit
    def kernel(links, node):
        rank = 0
        while tl.load(links + node) >= 0:
            following = tl.load(links + node)
            rank += 1
            tl.store(links + node, -rank)
            node = following

    links = i32([3, 0, 9, 4, 1]).to(device)
    kernel[(1,)](links, 0)
    assert links.tolist() == [-1, -4, 9, -2, -3]


@pytest.mark.parametrize("choice", [-2, 2, 3, 4])
def test_branches_give_scalars_tiles_and_pointers(device, choice):
    @triton.jit
    def kernel(log, left, right, choice):
        at = places((16, 16))
        x, scale, source = tl.load(left + at), 1, left
        if choice < 0:
            x, scale = x.T, 2
        elif choice == 2:
            source = right + 1
        elif choice % 2:
            if tl.sum(x) != 10**6:
                x = x - tl.max(x, 0)[None, :]
            scale = 5
        log = record(log, x * scale + tl.load(source + at))
        log = record(log, x if choice > 2 and choice != 4 else -x)
        log = record(log, 1.5 if choice == 2 or not choice > 0 else 2.5)

    a, b = sample((16, 16)), sample((257,), seed=1)
    x, scale, other = {-2: (a.T, 2, a), 2: (a, 1, b[1:].view(16, 16)), 3: (a - a.amax(0), 5, a), 4: (a, 1, a)}[choice]
    want = [x * scale + other, x if choice == 3 else -x, torch.tensor(1.5 if choice <= 2 else 2.5)]
    assert_all_same(run(kernel, device, a, b, choice), want)


def test_code_that_is_not_reached_touches_no_memory(device):
    @triton.jit
    def kernel(log, source, far, never):
        total = tl.zeros((64,), tl.int32)
        if never > 0:
            total += tl.load(source + far + tl.arange(0, 64))
        for _ in range(never):
            total += tl.load(source + far) // never
        while never > 5:
            never -= tl.load(source - far)
        record(log, total + (tl.load(source + far) if never > 0 else 3))

    assert_all_same(run(kernel, device, sample((64,)), 2**44, 0), [i32([3] * 64)])


def test_early_return(device):
    @triton.jit
    def kernel(out, n):
        program = tl.program_id(0)
        if program >= n:
            return
        row = out + program * 256 + tl.arange(0, 256)
        tl.store(row, 1)
        if program % 2 == 1:
            if program == 3:
                return
            tl.store(row, 2)
        else:
            tl.store(row, tl.sum(tl.load(row)))
            if program == 0:
                return
        tl.store(row, tl.load(row) + 10)

    out = torch.zeros(7, 256, dtype=torch.int32, device=device)
    kernel[(7,)](out, 5)
    assert_same(out, i32([256, 12, 266, 1, 266, 0, 0])[:, None].expand(7, 256))


def test_any_nonzero_number_is_true(device):
    @triton.jit
    def kernel(log, wide, real):
        taken = 0
        if wide:
            taken += 1
        if real:
            taken += 10
        record(log, taken)

    assert [run(kernel, device, *args)[0].item() for args in [(2**32, 0.25), (0, -0.0), (256, 0.0)]] == [11, 0, 1]


def test_carried_flags_change_their_shape(device):
    @triton.jit
    def kernel(log, source, trips):
        flags = tl.load(source + places((16, 64)))
        for _ in range(trips):
            flags ^= tl.reshape(flags.T, (16, 64)) ^ (tl.max(flags & (places((16, 64)) % 7 == 0), 0) > 0)
        record(log, flags)

    start = flags = sample((16, 64), torch.bool)
    for _ in range(3):
        flags = flags ^ flags.T.reshape(16, 64) ^ (flags & (torch.arange(1024).view(16, 64) % 7 == 0)).any(0)
    assert_all_same(run(kernel, device, start, 3), [flags])
