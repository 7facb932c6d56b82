"""The backward forms of each family of operators, against eager mode. A graph holds many, to save time."""

import pytest
import torch
import torch.nn.functional as F
from rutile.torch.explain import Report
from torch.utils import _pytree as pytree

# The interpreter would get the plans that the CPU gets.
pytestmark = pytest.mark.parametrize(
    "executor", ["cpu", "simulator", *["cuda"] * torch.cuda.is_available()], indirect=True
)


@pytest.fixture
def differentiated(plans):
    """Holds each result of `fn` and its gradient to eager mode's. `fn` gets a function that gives it an `x`."""

    def check(fn, x, count, *rest, dynamic=False, tolerance=1e-4, reference=None):
        def spread(copies, *rest):
            return fn(list(copies).pop, *rest)

        outcomes, fast = [], torch.compile(spread, backend="rutile", fullgraph=True, dynamic=dynamic)
        for function, place in ((fast, x.device), (spread, reference or x.device)):
            copies = [x.to(place, copy=True).requires_grad_() for _ in range(count)]
            given = [it.detach().to(place, copy=True).requires_grad_(it.requires_grad) for it in rest]
            results = function(copies, *given)
            leaves = pytree.tree_leaves(results)
            weights = [(torch.arange(y.numel()) * 5 % 7 - 2).view(y.shape).to(y) for y in leaves]
            torch.autograd.backward(leaves, weights)
            assert all(copy.grad is not None for copy in copies)
            outcomes.append({"results": results, "given": given, "gradients": [it.grad for it in (*copies, *given)]})
        torch.testing.assert_close(*outcomes, rtol=tolerance, atol=tolerance, check_device=not reference)
        assert not Report(plans).fallbacks, Report(plans)

    return check


def test_activations(differentiated, device):
    names = "relu gelu silu mish elu selu celu leaky_relu hardtanh hardsigmoid hardswish softplus logsigmoid glu"
    functions = [getattr(F, name) for name in [*names.split(), "sigmoid", "tanh", "hardshrink", "softshrink"]]

    def fn(x, slope):
        others = F.gelu(x(), approximate="tanh"), F.prelu(x(), slope), (x() / 9 + 0.5).logit(0.1)
        return [function(x()) for function in functions], others

    x = torch.cat([torch.tensor([0.0, 1.0, -1.0, 0.5, 30.0, -30.0]), torch.randn(30) * 3]).to(device)
    differentiated(fn, x, len(functions) + 3, torch.tensor([0.3], device=device, requires_grad=True))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)], ids=str)
def test_norms(differentiated, device, dtype, tolerance):
    def fn(x, gain, bias, mean, variance):
        return {
            "layer": (F.layer_norm(x(), [6], gain, bias), F.layer_norm(x(), [3, 6])),
            "rms": F.rms_norm(x(), [6], gain, 1e-5),
            "batch": (
                F.batch_norm(x(), mean, variance, gain, bias, True),
                F.batch_norm(x(), bias.detach(), gain.detach()),
            ),
            "group": F.group_norm(x(), 2, gain, bias),
            "weight": torch._weight_norm(x()[0], gain[:, None, None]),
            "softmax": (x().softmax(1), x().log_softmax(-1)),
        }

    vectors = [(torch.rand(6, device=device) + 0.5).to(dtype).requires_grad_(index < 2) for index in range(4)]
    differentiated(fn, torch.randn(2, 6, 3, 6, device=device).to(dtype), 9, *vectors, tolerance=tolerance)


def test_losses(differentiated, device):
    def fn(x, y, classes, weights):
        pairwise = (F.mse_loss, F.smooth_l1_loss, F.huber_loss, F.soft_margin_loss, F.binary_cross_entropy_with_logits)
        return (
            [loss(x(), y, reduction=how) for loss, how in zip(pairwise, ["mean", "sum", "none"] * 2, strict=False)],
            F.binary_cross_entropy(x().sigmoid(), y),
            [F.cross_entropy(x(), classes, weights, ignore_index=1, reduction=how) for how in ("mean", "none")],
            F.nll_loss(x()[:, :, None, None], classes[:, None, None], reduction="sum"),
            F.multi_margin_loss(x(), classes, p=2, weight=weights),
        )

    x, classes = torch.randn(6, 5, device=device) * 2, torch.tensor([0, 1, 4, 2, 1, 3], device=device)
    differentiated(fn, x, 10, torch.rand_like(x), classes, torch.rand(5, device=device), dynamic=True)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["first", "last"])
def test_pooling(differentiated, device, layout):
    def fn(x):
        return {
            "max": (
                F.max_pool2d(x(), 3, 2, 1),
                F.max_pool2d(x(), 2, 1, dilation=2),
                F.adaptive_max_pool2d(x(), (3, 4)),
            ),
            "average": (F.avg_pool2d(x(), 2), F.avg_pool2d(x(), 3, 2, 1, True, False), F.avg_pool3d(x(), 2, 1)),
            "adaptive": (F.adaptive_avg_pool2d(x(), (3, 4)), F.adaptive_avg_pool2d(x(), (14, 11))),
            "unpooled": F.max_unpool2d(*F.max_pool2d(x(), 2, return_indices=True), 2),
        }

    # On a GPU, PyTorch 2.11's own gradient of a padded average is wrong with the channels last.
    differentiated(fn, torch.randn(2, 3, 7, 8, device=device).contiguous(memory_format=layout), 9, reference="cpu")


def test_slices_padding_and_lookups(differentiated, device):
    def fn(x, at, grid):
        return {
            "views": (x()[:, 1::2] * 2, x()[..., -2] * 2, x().diagonal(1, 3, 2) * 2, x().unfold(3, 3, 2) * 2),
            "padded": [F.pad(x(), (2, 1, 0, 3), mode) for mode in ("constant", "reflect", "replicate")],
            "lookups": (F.embedding(at, x()[0, 0], padding_idx=1), x()[:, at], x().index_select(3, at)),
            "resampled": (F.interpolate(x(), scale_factor=2), F.interpolate(x(), (3, 7), mode="bilinear")),
            "sampled": [
                F.grid_sample(x(), grid, padding_mode=mode, align_corners=False) for mode in ("zeros", "reflection")
            ],
        }

    at, grid = torch.tensor([1, 0, 3, 1], device=device), torch.randn(1, 2, 3, 2, device=device, requires_grad=True)
    differentiated(fn, torch.randn(1, 4, 4, 5, device=device), 14, at, grid)
