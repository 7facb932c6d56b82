"""Random numbers: their distributions, and what decides them."""

import pytest
import torch
import torch.nn.functional as F
from rutile.torch.explain import Report
from torch.utils.checkpoint import checkpoint

COUNT = 4096
# Kolmogorov and Smirnov's distance that a right sample of this size exceeds once in a million.
FAR = 2.7 / COUNT**0.5


def distance(sample, distribution):
    shares = distribution.cdf(sample.double().flatten().sort().values.cpu())
    return (shares - (torch.arange(COUNT) + 0.5) / COUNT).abs().max()


def test_distributions(plans, device):
    def fn(x):
        return {
            "uniform": [
                torch.rand_like(x),
                torch.rand_like(x, dtype=torch.float64),
                torch.rand_like(x, dtype=torch.bfloat16),
            ],
            "between": x.clone().uniform_(-3, 5),
            "normal": [torch.randn(COUNT, device=x.device), (torch.normal(x + 2, 3.0) - 2) / 3],
            "exponential": x.clone().exponential_(4),
            "integers": [
                torch.randint(-2, 3, x.shape, device=x.device),
                torch.randint_like(x, 2**40, dtype=torch.int64),
            ],
            "coins": [torch.bernoulli(x + 0.25), x.clone().bernoulli_(0.25), F.dropout(x + 1, 0.75) / 4],
        }

    drawn, kinds = torch.compile(fn, backend="rutile")(torch.zeros(64, 64, device=device)), torch.distributions
    assert not Report(plans).fallbacks
    assert all(distance(sample, kinds.Uniform(0, 1)) < FAR and sample.max() < 1 for sample in drawn["uniform"])
    assert distance(drawn["between"], kinds.Uniform(-3, 5)) < FAR
    assert all(distance(sample, kinds.Normal(0, 1)) < FAR for sample in drawn["normal"])
    assert distance(drawn["exponential"], kinds.Exponential(4)) < FAR
    assert ((drawn["integers"][0].flatten() + 2).bincount() / COUNT - 0.2).abs().max() < FAR
    assert distance(drawn["integers"][1], kinds.Uniform(0, 2**40)) < FAR
    assert all(coin.unique().tolist() == [0, 1] and abs(coin.mean() - 0.25) < FAR for coin in drawn["coins"])
    samples = torch.stack(
        [sample.flatten().double() for sample in (*drawn["uniform"], *drawn["normal"], *drawn["coins"])]
    )
    assert (samples.corrcoef().cpu() - torch.eye(len(samples))).abs().max() < 0.1


def test_numbers_follow_the_seed_and_differ_between_calls(native):
    compiled = torch.compile(lambda x: F.dropout(x, 0.5) + torch.rand_like(x), backend="rutile", dynamic=True)
    x, draws = torch.ones(5, 40, device=native), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        draws.append(torch.stack([compiled(x), compiled(x)]))
    assert torch.equal(draws[0], draws[2])
    assert not torch.equal(draws[0], draws[1])
    assert not torch.equal(*draws[0])


def test_every_reader_sees_the_same_numbers(device):
    def fn(x):
        noise = torch.rand_like(x)
        return noise + x, noise.t().flip(0) * 1, noise.sum(0), noise @ torch.eye(9, device=x.device)

    plain, moved, sums, product = torch.compile(fn, backend="rutile")(torch.zeros(7, 9, device=device))
    torch.testing.assert_close([moved.flip(0).t(), sums, product], [plain, plain.sum(0), plain])


def test_dropout_at_its_ends(fused, native):
    x = torch.tensor([1.0, -2.0, float("nan"), float("inf")], device=native)
    fused(lambda x: [torch.native_dropout(x, p, train) for p, train in [(1.0, True), (0.5, False)]], x)


@pytest.mark.parametrize("how", ["plain", "inside", "around", "around, reentrant"])
def test_the_gradient_has_the_mask_that_the_result_had(native, how):
    def block(x):
        return F.dropout(F.dropout(x, 0.3) * x, 0.3)

    if how.startswith("around"):
        compiled = torch.compile(block, backend="rutile")
        fn = lambda x: checkpoint(compiled, x, use_reentrant="reentrant" in how)  # noqa: E731
    else:
        fn = torch.compile(
            block if how == "plain" else lambda x: checkpoint(block, x, use_reentrant=False), backend="rutile"
        )
    x = torch.ones(300, device=native, requires_grad=True)
    result = fn(x)
    result.sum().backward()
    assert 0 < result.count_nonzero() < 300
    torch.testing.assert_close(x.grad, 2 * result.detach())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
def test_each_replay_of_a_cuda_graph_draws_anew():
    compiled, x = torch.compile(lambda x: F.dropout(x, 0.5), backend="rutile"), torch.ones(999, device="cuda")
    compiled(x)
    graph, draws = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        result = compiled(x)
    for _ in range(2):
        graph.replay()
        draws.append(result.clone())
    assert not torch.equal(*draws)
