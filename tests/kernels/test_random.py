"""Random numbers. The known answers are those of Random123, the library of Philox's authors."""

import math

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, record, run

PI_32 = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0]
PI_64 = [
    0x243F6A8885A308D3,
    0x13198A2E03707344,
    0xA4093822299F31D0,
    0x082EFA98EC4E6C89,
    0x452821E638D01377,
    0xBE5466CF34E90C6C,
]


@pytest.mark.parametrize(
    "dtype, given, answer",
    [
        (torch.uint32, PI_32, [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]),
        (torch.uint64, PI_64, [0xA528F45403E61D95, 0x38C72DBD566E9788, 0xA5A1610E72FD18B5, 0x57BD43B5E52B7FE6]),
    ],
    ids=["32", "64"],
)
def test_known_answers(device, dtype, given, answer):
    @triton.jit
    def kernel(log, x):
        for word in tl.philox_impl(*[tl.load(x + at) for at in range(6)]):
            log = record(log, word)

    got = run(kernel, device, torch.tensor(given, dtype=dtype))
    assert [word.item() for word in got] == answer


def test_seeds_and_offsets_use_all_their_bits(device):
    @triton.jit
    def kernel(log, seed):
        low = tl.arange(0, 8)
        log = record(log, tl.randint(seed, low.to(tl.int64) + (3 << 32)))
        log = record(log, tl.philox_impl(low, 3, 0, 0, 7, 5)[0])
        log = record(log, tl.randint4x(-1, low, 7)[3])
        log = record(log, tl.philox((1 << 64) - 1, low, 0, 0, 0, n_rounds=7)[3])

    got = run(kernel, device, (5 << 32) + 7)
    assert_all_same(got[::2], got[1::2])


def test_floats_follow_from_the_bits(device):
    @triton.jit
    def kernel(log, seed, extremes):
        at = tl.arange(0, 64)
        for value in (*tl.randint4x(seed, at), *tl.rand4x(seed, at), *tl.randn4x(seed, at)):
            log = record(log, value)
        log = record(record(log, tl.rand(seed, at)), tl.randn(seed, at))
        log = record(log, tl.uint_to_uniform_float(tl.load(extremes + tl.arange(0, 4))))

    *got, uniform, normal, ends = run(
        kernel, device, 123, torch.tensor([0, -1, 2**31 - 1, -(2**31)], dtype=torch.int32)
    )
    signed = [bits.view(torch.int32) for bits in got[:4]]
    assert_all_same(got[4:8], [torch.where(bits < 0, ~bits, bits) * 4.6566127342e-10 for bits in signed])
    assert_all_same([uniform, normal], [got[4], got[8]])
    assert ends.tolist() == [0, 0, 1 - 2**-24, 1 - 2**-24]
    for first in (4, 6):
        pair = torch.polar((-2 * got[first].log()).sqrt(), math.tau * got[first + 1])
        torch.testing.assert_close(got[first + 4 : first + 6], [pair.real, pair.imag], atol=1e-4, rtol=1e-5)
