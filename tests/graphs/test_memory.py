"""Strides, offsets, aliasing and mutation."""

import pytest
import torch
import torch.nn.functional as F


def ramp(*shape, device):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32, device=device).reshape(shape)


def test_inputs_of_any_layout(fused, device):
    def fn(inputs):
        return {name: (x * 2, x.sum(0), x.softmax(1), x.clone(), x.contiguous() + 1) for name, x in inputs.items()}

    def base():
        return torch.randn(12, 16, device=device)

    layouts = {
        "transposed": base().t(),
        "stepped": base()[1::2, 3::3],
        "narrowed": base()[:, 1:9],
        "expanded": base()[0].expand(3, 16),
        "overlapping": base().as_strided((5, 8), (2, 1), 3),
        "one row": base()[2:3].t(),
    }
    fused(fn, layouts)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_alignment_may_change_between_calls(fused, plans, device, dtype):
    def fn(x, written):
        written.add_(x)
        return x * 2, x.amax(1), x[1:], written

    def at(offset):
        return torch.randn(300, device=device).to(dtype)[offset : offset + 256].view(4, 64)

    fused(fn, at(0), at(0), then=[(at(1), at(0)), (at(0), at(3)), (at(2), at(2))])
    assert len(plans) == 1


def test_weights_mapped_from_a_file_may_lie_at_any_byte(executor):
    def unaligned(tensor):
        buffer = bytearray(1 + tensor.nbytes)
        return torch.frombuffer(buffer, dtype=tensor.dtype, offset=1).view(tensor.shape).copy_(tensor)

    def fn(tokens, table, gain):
        return table[tokens] * gain, table.t() + 1, table.sum(0)

    arguments = torch.randint(40, (9,)), torch.randn(40, 100), torch.randn(100)
    torch.testing.assert_close(torch.compile(fn, backend="rutile")(*map(unaligned, arguments)), fn(*arguments))


def test_outputs_alias_as_in_eager_mode(fused, device):
    def fn(x):
        y, twin = x + 1, x + 1
        return (
            x,
            x.t(),
            x[1],
            x.detach(),
            y,
            y,
            y.view(-1),
            y[:, 1:].t(),
            twin,
            (x * 2).expand(2, 3, 4),
            *x.exp().chunk(2),
        )

    fused(fn, ramp(3, 4, device=device))


def test_views_of_an_input_keep_its_offset(device):
    compiled = torch.compile(lambda x: (x[1:].t(), x[0] + x[2]), backend="rutile")
    for offset in (0, 5):
        x = ramp(20, device=device)[offset : offset + 12].view(3, 4)
        torch.testing.assert_close(compiled(x), (x[1:].t(), x[0] + x[2]))


@pytest.mark.parametrize("shape", [(7, 9), (70, 300)], ids=["small", "many programs"])
def test_writes_that_overlap_their_reads(fused, device, shape):
    def fn(shifted, flipped, square, centred, first, second):
        shifted[2:].copy_(shifted[:-2].clone())
        flipped.copy_(flipped.flip(0, 1) + 1)
        square.copy_(square.t().clone())
        centred.sub_(centred[0].clone())
        held = first.clone()
        first.copy_(second)
        second.copy_(held)

    shifted, flipped, centred, first, second = (ramp(*shape, device=device) * scale for scale in range(1, 6))
    fused(fn, shifted, flipped, ramp(shape[0], shape[0], device=device), centred, first, second, rtol=0, atol=0)


def test_reads_before_and_after_a_write(check, device):
    def fn(x, counter):
        old, product, spectrum, window = x.clone(), x @ x, torch.fft.rfft(x), x.unfold(0, 2, 1) * 2
        x.mul_(2)
        x[0, 1::2] = 7
        x[:, 0].zero_()
        counter += 1
        return old, product, spectrum, window, x + old, x[1:], counter * 2

    check(fn, ramp(4, 4, device=device), torch.tensor(3, device=device))


def test_a_fallbacks_view_of_an_input_is_read_before_the_write(check, device):
    def fn(x, y):
        bits = x.view(torch.int32) + 0
        doubled = y * 2
        seen = torch.view_as_complex(doubled)
        x.add_(1)
        return bits, doubled + 1, seen * 2

    check(fn, ramp(4, 2, device=device), ramp(4, 2, device=device))


def test_inputs_that_overlap_and_are_written(check, device):
    def fn(a, b):
        a.mul_(2)
        b.add_(1)
        return a.sum() + b

    base = ramp(12, device=device)
    check(fn, base[:8], base[4:], then=[(base, base)])


def test_inputs_that_overlap_only_on_a_later_call(check, device):
    def fn(a, b):
        doubled = b * 2
        a.mul_(3)
        return doubled.flip(0) + a, a[1:]

    base = ramp(4016, device=device)
    later = [(base[:4000], base[:4000]), (base[:4000], base[16:]), (base[16:], base[:4000])]
    check(fn, ramp(4000, device=device), ramp(4000, device=device), then=later)


def test_writes_into_strided_inputs_and_intermediates(fused, device):
    def fn(x, whole):
        y = torch.zeros(3, 6, device=x.device)
        y[:, ::2] = x[:, :3]
        y[1] += 5
        x.copy_(y[0, :4])
        whole.copy_(y[:, :4] / 2)
        return y

    fused(fn, ramp(8, 6, device=device)[::2, 1:4].t(), torch.zeros(3, 4, dtype=torch.int32, device=device))


def test_a_value_is_not_overwritten_while_it_is_needed(fused, device):
    def fn(x, w):
        product = x @ w
        activated = product.relu()
        return activated @ w + product.t(), (activated @ w)[0] + x @ x, F.layer_norm(w @ x, [8])

    fused(fn, torch.randn(8, 8, device=device), torch.randn(8, 8, device=device), rtol=1e-4, atol=1e-4)


def test_an_out_argument_is_filled(check, device):
    def fn(x, z, out, complex_out):
        torch.add(x, 1, out=out)
        torch.matmul(z, z, out=complex_out)

    x, z = ramp(5, device=device), torch.randn(1, dtype=torch.complex64, device=device)
    check(fn, x, z, torch.zeros_like(x), z.new_full((), float("nan")), fullgraph=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_running_statistics_are_updated(check, device, dtype):
    def fn(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True).relu()

    to = {"device": device, "dtype": dtype}
    check(fn, torch.randn(4, 3, 5, **to), torch.zeros(3, **to), torch.ones(3, **to))


def test_a_branch_that_is_stored_reads_only_inside_its_source(check, native):
    """The floor division makes half of the diagonal's choice worth storing, rows past the diagonal's end included."""

    def fn(x, places):
        picked = torch.div(x + places[:, :1], 3, rounding_mode="floor")[places]
        return picked.diagonal_scatter(-picked.diagonal(0, 0, -1), 0, 0, -1)

    # What lies after the indices is out of bounds.
    places = torch.full((24, 4), 1000, device=native)
    places[:12] = torch.randint(12, (12, 4))
    check(fn, torch.randn(12, 4, device=native), places[:12])
