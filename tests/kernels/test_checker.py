"""The checker: each fault with its line and values, and the right kernels that look like it."""

import re
import warnings

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile import _excerpts


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("RUTILE_CHECK", "strict")
    monkeypatch.setattr(_excerpts, "_warned", set())


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    with torch.device(request.param):
        yield


def finds(*parts):
    """The message must hold the parts in order."""
    return pytest.raises(triton.CheckError, match="(?s)" + ".*".join(map(re.escape, parts)))


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


@triton.jit
def copy(source, target, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, mask=at < n), mask=at < n)


def test_an_access_outside_its_storage(device):
    with finds("copy: out of bounds: program (1, 0, 0), lane 36 reads element 100 of `source`", "0 to 99", "tl.load("):
        copy[(2,)](torch.ones(100), torch.ones(200), 101, 64)
    with finds("lane 0 writes element 0 of `target`", "no element"):
        copy[(1,)](torch.ones(100), torch.ones(0), 1, 64)
    whole = torch.arange(100.0)
    with finds("writes element 10 of `target`", "elements -90 to 9"):
        copy[(1,)](whole, whole[90:], 11, 64)
    copy[(1,)](whole[:2], whole[90:92], 10, 64)
    assert whole[90:].tolist() == list(range(10))


@pytest.mark.parametrize("name, value", [("RUTILE_CHECK", "1"), ("TRITON_INTERPRET", "1")])
def test_the_environment_decides_at_each_launch(name, value, monkeypatch):
    monkeypatch.delenv("RUTILE_CHECK")
    arguments = torch.ones(3), torch.zeros(3), 3, 4
    copy[(1,)](*arguments)
    monkeypatch.setenv(name, value)
    with finds("element 3"):
        copy[(1,)](*arguments[:2], 5, 4)
    monkeypatch.setenv("RUTILE_CHECK", "strcit")
    with pytest.raises(ValueError, match="RUTILE_CHECK must be"):
        copy[(1,)](*arguments)


def test_a_pointer_keeps_to_the_tensor_that_it_came_from(device):
    @triton.jit
    def kernel(a, b, out, distance, first):
        tl.store(out, tl.load(tl.where(first != 0, a, b) + distance))

    a, b = torch.zeros(4, dtype=torch.uint8), torch.ones(4, dtype=torch.uint8)
    with finds("of `a`"):
        kernel[(1,)](a, b, torch.zeros(1), b.data_ptr() - a.data_ptr(), 1)
    with finds("element 4 of `b`"):
        kernel[(1,)](a, b, torch.zeros(1), 4, 0)


def test_a_pointer_made_from_an_integer_may_go_to_any_memory(device):
    @triton.jit
    def kernel(table):
        pointers = tl.load(table).to(tl.pointer_type(tl.float32)) + tl.arange(0, 512)
        tl.store(pointers, tl.load(pointers) + 1)

    data = torch.zeros(512)
    kernel[(1,)](torch.tensor([data.data_ptr()]))
    assert data.sum() == 512
    with finds("0x10, where there is no memory"):
        kernel[(1,)](torch.tensor([16]))


def test_a_descriptor_that_claims_more_than_its_tensor(device):
    @triton.jit
    def kernel(data, rows):
        tl.make_tensor_descriptor(data, [rows, 8], [8, 1], [4, 8]).store([0, 0], tl.full([4, 8], 1.0, tl.float32))

    kernel[(1,)](torch.zeros(3, 8), 3)
    with finds("lane [3, 0] writes element 24 of `data`"):
        kernel[(1,)](torch.zeros(3, 8), 4)


@triton.jit
def read_at(data, out, a, b, OFFSET: tl.constexpr):
    tl.store(out, tl.load(data + OFFSET(a, b)))


@triton.jit
def product(a, b):
    return a * b


@triton.jit
def widened_late(a, b):
    return (a * b).to(tl.int64) // 2


@triton.jit
def accumulated(a, b):
    offset = 0
    for _ in range(4):
        offset += a * (b // 4)
    return offset


@triton.jit
def narrowed(a, b):
    return (a.to(tl.int64) * b).to(tl.int32)


@triton.jit
def undone(a, b):
    return a * b - a * b + 1


@triton.jit
def hashed(a, b):
    return ((a * b) & 3) + (a.to(tl.uint32) * b.to(tl.uint32)) % 3


def test_overflow_that_reaches_an_address(device):
    """Each offset wraps to zero, so only its history shows the fault."""
    arguments = torch.ones(8), torch.zeros(1), 65536, 65536
    for offset in product, widened_late:
        with finds("65536 * 65536 = 4294967296 wraps to 0", "element 0 of `data`", "a * b", "tl.load", "to(tl.int64)"):
            read_at[(1,)](*arguments, offset)
    with finds("1073741824 + 1073741824 = 2147483648 wraps", "offset +="):
        read_at[(1,)](*arguments, accumulated)
    with finds("4294967296 wraps to 0", "in the place of this cast"):
        read_at[(1,)](*arguments, narrowed)
    read_at[(1,)](*arguments, undone)
    read_at[(1,)](*arguments, hashed)


def test_overflow_in_data_or_in_a_masked_lane_is_no_fault(device):
    @triton.jit
    def kernel(out, stride):
        lane = tl.arange(0, 8)
        tl.store(out + lane * stride, (lane + 2) * stride, mask=lane == 0)

    out = ints(0)
    kernel[(1,)](out, 2**30)
    assert out.item() == -(2**31)


@triton.jit
def write(out, step):
    tl.store(out + tl.arange(0, 4), tl.program_id(0) * step + 5)
    tl.store(out + 4 + tl.program_id(0), tl.load(out + 2))


def test_programs_that_write_one_place(device):
    write[(3,)](torch.zeros(7), 0)
    with finds("program (1, 0, 0), lane 0 writes 6.0 to element 0 of `out`, program (0, 0, 0) wrote 5.0"):
        write[(3,)](torch.zeros(7), 1)


@pytest.mark.parametrize("shift, parts", [(1, ["writes", "read 2.0", "reads it here"]), (-1, ["reads", "wrote 0.0"])])
def test_a_program_reads_what_another_writes(shift, parts, device):
    @triton.jit
    def kernel(source, target, shift):
        at = tl.program_id(0) + 1
        seen = tl.load(source + at + shift)
        tl.store(target + at, seen)

    data = torch.arange(6.0)
    with finds("a race: program (1, 0, 0)", *parts):
        kernel[(3,)](data, data.view(6), shift)
    kernel[(3,)](data, data, 0)


def test_one_differing_lane_of_a_long_row(device):
    @triton.jit
    def kernel(out, odd_one):
        lane = tl.arange(0, 1024)
        tl.store(out + lane, (lane == odd_one) * tl.program_id(0))

    kernel[(2,)](torch.zeros(1024), -1)
    with finds("lane 700 writes 1.0 to element 700"):
        kernel[(2,)](torch.zeros(1024), 700)


def test_neighbouring_bytes_and_a_word_over_them(device):
    @triton.jit
    def kernel(words, index):
        tl.store(words.to(tl.pointer_type(tl.int8)) + tl.program_id(0), 1)
        if tl.program_id(0) == 3:
            tl.store(words + 2, tl.load(words + index))

    kernel[(4,)](ints(0, 0, 0), 1)
    with finds("a race"):
        kernel[(4,)](ints(0, 0, 0), 0)


@triton.jit
def locked_add(lock, total, ACQUIRE: tl.constexpr, RELEASE: tl.constexpr):
    while tl.atomic_cas(lock, 0, 1, sem=ACQUIRE) == 1:
        pass
    tl.store(total, tl.load(total) + 1)
    tl.atomic_xchg(lock, 0, sem=RELEASE)


def test_a_lock_orders_programs_if_it_acquires_and_releases(device):
    for orders in (None, None), ("acquire", "release"):
        locked_add[(50,)](ints(0), total := ints(0), *orders)
        assert total.item() == 50
    for orders in ("relaxed", "release"), ("acquire", "relaxed"):
        with finds("a race", "`total`"):
            locked_add[(2,)](ints(0), ints(0), *orders)
    with finds("this loop never ends", "while tl.atomic_cas"):
        locked_add[(3,)](ints(1), ints(0), None, None)


def test_the_last_program_to_count_itself_may_read_all(device):
    @triton.jit
    def kernel(parts, count, out, ASKS: tl.constexpr):
        tl.store(parts + tl.program_id(0), 1)
        before = tl.atomic_add(count, 1)
        if (before if ASKS else tl.program_id(0)) == 7:
            tl.store(out, tl.sum(tl.load(parts + tl.arange(0, 8))))

    kernel[(8,)](torch.zeros(8), ints(0), out := ints(0), True)
    assert out.item() == 8
    with finds("a race", "reads element 0 of `parts`"):
        kernel[(8,)](torch.zeros(8), ints(0), out, False)


def test_atomics_race_only_with_plain_accesses(device):
    @triton.jit
    def kernel(total, clears, reads):
        if tl.program_id(0) == clears:
            tl.store(total, 0)
        tl.atomic_add(total, 1)
        if tl.program_id(0) == reads:
            tl.store(total + 1, tl.load(total))

    kernel[(4,)](ints(0, 0), -1, -1)
    with finds("updates element 0 of `total` with 1"):
        kernel[(4,)](ints(0, 0), 0, -1)
    with finds("reads element 0 of `total`", "updated it"):
        kernel[(4,)](ints(0, 0), -1, 3)


@pytest.mark.parametrize("is_volatile", [False, True])
def test_a_program_may_wait_for_a_later_one(is_volatile, device):
    @triton.jit
    def kernel(parts, count, out, VOLATILE: tl.constexpr):
        tl.store(parts + tl.program_id(0), tl.program_id(0))
        tl.atomic_add(count, 1)
        tries = 0
        while (tl.load(count, volatile=True) if VOLATILE else tl.atomic_add(count, 0)) < 8:
            tries += 1
        tl.store(out + tl.program_id(0), tl.sum(tl.load(parts + tl.arange(0, 8))))

    kernel[(8,)](torch.zeros(8), ints(0), out := torch.zeros(8), is_volatile)
    assert out.tolist() == [28] * 8


def test_division_by_zero_in_a_lane_that_matters(device):
    @triton.jit
    def kernel(divisors, out, n, stored):
        lane = tl.arange(0, 4)
        divisor = tl.load(divisors + lane, mask=lane < n, other=0)
        tl.store(out + 4 + lane, tl.where(divisor == 0, 0, 12 % divisor))
        tl.store(out + lane, 12 // divisor + 1, mask=lane < stored)

    kernel[(1,)](ints(1, 2), torch.zeros(8), 2, 2)
    with finds("division by zero: program (0, 0, 0), lane 2 computes 12 // 0", "writes `out`", "12 // divisor"):
        kernel[(1,)](ints(1, 2), torch.zeros(8), 2, 3)


def test_a_fault_that_simplifying_would_remove_is_found(device):
    @triton.jit
    def kernel(data, zero, n):
        tl.load(data + n)
        tl.store(data, (n // zero) * 0)

    with finds("out of bounds"):
        kernel[(1,)](ints(0), 1, 2)
    with finds("division by zero"):
        kernel[(1,)](ints(0), 0, 0)


@triton.jit
def use_unset(data, out, n, HOW: tl.constexpr):
    lane = tl.arange(0, 16)
    mask = lane < n
    x = tl.load(data + lane, mask=mask)
    if HOW == "sum":
        tl.store(out, tl.sum(x * 2))
    elif HOW == "store":
        tl.store(out + lane, x + 1)
    elif HOW == "branch":
        if tl.max(x) > 5:
            tl.store(out, 1)
    elif HOW == "address":
        tl.store(out + lane, tl.load(data + x.to(tl.int32)), mask=mask)
    elif HOW == "reverse scan":
        tl.store(out + lane, tl.cumsum(x, reverse=True), mask=mask)
    elif HOW == "depth of a product":
        tl.store(
            out + lane, tl.sum(tl.dot(x[None, :] + tl.zeros([16, 1], x.dtype), tl.full([16, 16], 1, x.dtype)), 1), mask
        )
    elif HOW == "mask":
        tl.store(out + lane, x + 1, mask=mask & (x > 0))
    elif HOW == "where":
        tl.store(out, tl.sum(tl.where(mask, x, 0)))
    elif HOW == "scan":
        tl.store(out + lane, tl.cumsum(x), mask=mask)
    elif HOW == "rows of a product":
        tl.store(
            out + lane, tl.sum(tl.dot(x[:, None] + tl.zeros([1, 16], x.dtype), tl.full([16, 16], 1, x.dtype)), 1), mask
        )
    elif HOW == "turned":
        square = tl.reshape(x, [4, 4]).T
        at = tl.arange(0, 4)[:, None] + 4 * tl.arange(0, 4)[None, :]
        tl.store(out + at, square, mask=at < n)


@pytest.mark.parametrize("how", ["sum", "store", "branch", "address", "reverse scan", "depth of a product"])
def test_a_masked_off_lane_that_matters(how, device):
    use_unset[(1,)](torch.ones(16), torch.zeros(16), 16, how)
    with finds("loaded without `other`", "program (0, 0, 0)", "x = tl.load(", "it is used here", "other=0"):
        use_unset[(1,)](torch.ones(16), torch.zeros(16), 10, how)


@pytest.mark.parametrize("how", ["mask", "where", "scan", "rows of a product", "turned"])
def test_a_masked_off_lane_that_is_passed_over(how, device):
    use_unset[(1,)](torch.ones(16), out := torch.zeros(16), 10, how)
    assert out[0] > 0


def test_a_masked_off_lane_warns_once_and_reads_zero(monkeypatch, device):
    monkeypatch.setenv("RUTILE_CHECK", "1")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in 10, 11:
            use_unset[(2,)](torch.ones(16), out := torch.zeros(16), n, "sum")
    assert out[0] == 22
    assert [(warning.category, warning.filename) for warning in caught] == [(RuntimeWarning, __file__)]


def test_print_in_a_checked_kernel(capfd, device):
    @triton.jit
    def kernel(data):
        print("x", tl.load(data + tl.arange(0, 2)))

    kernel[(1,)](ints(7, 8))
    assert capfd.readouterr().out == "pid (0, 0, 0) idx (0) x: 7\npid (0, 0, 0) idx (1) x: 8\n"


def test_print_takes_what_pythons_does(capfd, device):
    @triton.jit
    def kernel(data):
        x = tl.load(data)
        print(x)
        print("first", x, "twice", 2 * x, flush=True)
        print(f"{x=} of {data.dtype.element_ty}: {x + 1} done")
        print("shape", tl.arange(0, 2).shape)

    kernel[(1,)](ints(7))
    lines = [
        line.removeprefix("pid (0, 0, 0) ").removeprefix("idx () ") for line in capfd.readouterr().out.splitlines()
    ]
    assert lines == ["7", "first: 7", "twice: 14", "x=7", "of int32: 8", "done", "shape (2,)"]


def test_assertions_are_on(device, monkeypatch):
    @triton.jit
    def kernel(data):
        assert tl.load(data) > 5, "too small"

    kernel[(1,)](ints(6))
    with pytest.raises(Exception, match="too small"):
        kernel[(1,)](ints(5))
    monkeypatch.setenv("RUTILE_CHECK", "0")
    kernel[(1,)](ints(5))


def test_a_block_pointers_lanes_outside_are_unset_unless_padded(device):
    @triton.jit
    def greatest(data, PADDING: tl.constexpr):
        block = tl.make_block_ptr(data, (5,), (1,), (0,), (8,), (0,))
        tl.store(data, tl.max(tl.load(block, boundary_check=(0,), padding_option=PADDING)))

    greatest[(1,)](torch.ones(5), "zero")
    with finds("loaded without `other`", "padding_option"):
        greatest[(1,)](torch.ones(5), "")
