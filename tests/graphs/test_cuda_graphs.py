"""Under `reduce-overhead` plans are replayed as CUDA graphs, and give what they give in the default mode."""

import gc
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from rutile.torch import host, scratch

ON_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CALLS = 12


def chain(x):
    """Several kernels that cannot be one."""
    for _ in range(3):
        x = x.softmax(0).cumsum(-1)
    return x


def network():
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(2), nn.Linear(36, 16), nn.LayerNorm(16)
    return nn.Sequential(*layers, nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)).cuda()


def both(fn, **keywords):
    return [torch.compile(fn, backend="rutile", mode=mode, **keywords) for mode in ("reduce-overhead", "default")]


def randn(*sizes):
    return torch.randn(sizes, device="cuda")


@pytest.fixture
def replays(plans, caplog):
    yield lambda: sum(plan.replays for plan in plans)
    assert not [record for record in caplog.get_records("call") if record.name == scratch.__name__]


def test_a_plan_for_the_cpu_runs_as_usual(replays):
    x, compiled = torch.randn(4, 9), both(chain)[0]
    for _ in range(3):
        torch.testing.assert_close(compiled(x), chain(x))
    assert replays() == 0


@ON_GPU
@torch.no_grad()
def test_no_result_is_overwritten_wherever_the_tensors_lie(replays):
    replayed, plain = both(network().eval())
    inputs = [randn(2, 3, 8, 8) for _ in range(2 * CALLS)]
    results = [replayed(x) for x in inputs]
    assert replays() >= CALLS
    torch.testing.assert_close(results, [plain(x) for x in inputs])


@ON_GPU
@torch.no_grad()
def test_large_results_are_written_in_place_and_weights_may_change(replays):
    def fn(x, weight):
        y = chain(x) @ weight
        return y, y[1:].T, x[2]

    replayed, x, weight = both(fn)[0], randn(512, 16), randn(16, 8192)
    before = expected = None
    for call in range(CALLS):
        weight = weight.clone() if call == CALLS // 2 else weight.normal_()
        results = replayed(x.normal_(), weight)
        torch.testing.assert_close(before and before[0], expected, rtol=1e-3, atol=1e-3)
        before, expected = results, fn(x, weight)[0]
        assert [view.data_ptr() for view in results[1:]] == [results[0][1].data_ptr(), x[2].data_ptr()]
    assert replays() > 0


@ON_GPU
def test_training(replays):
    first, second, states = network(), network(), []
    second.load_state_dict(first.state_dict())
    for model, mode in ((first, "reduce-overhead"), (second, "default")):
        torch.manual_seed(1)
        compiled, losses = torch.compile(model, backend="rutile", mode=mode), []
        optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(2 * CALLS):
            optimiser.zero_grad()
            loss = sum(compiled(randn(2, 3, 8, 8)).cos().mean() for _ in range(2))
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        states.append((losses, model.state_dict()))
    assert replays() >= CALLS
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)


@ON_GPU
def test_random_numbers_are_those_of_the_default_mode(replays):
    def fn(x):
        x = chain(F.dropout(x, 0.5))[None, None]
        return chain(F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)[0, 0]) + torch.rand_like(x)

    x, draws = randn(16, 16), []
    for compiled in both(fn):
        torch.manual_seed(1)
        draws.append([compiled(x).cpu() for _ in range(CALLS)])
    assert replays() > 0 and not torch.equal(*draws[0][-2:])
    torch.testing.assert_close(*draws, rtol=0, atol=0)


@ON_GPU
@pytest.mark.parametrize("step", [1, 2])
def test_inputs_that_are_written(replays, step):
    def fn(state, x):
        return chain(state.add_(chain(x + state)))

    replayed, x = both(fn)[0], randn(8, 8)
    wholes = [randn(8, 8 * step) for _ in range(CALLS)]
    for whole in wholes + wholes[:1] * CALLS:
        expected = whole.clone()
        torch.testing.assert_close((replayed(whole[:, ::step], x), whole), (fn(expected[:, ::step], x), expected))
    assert replays() > 0


@ON_GPU
def test_sizes_numbers_and_alignment_may_change(replays):
    def fn(x, scale):
        return chain(x * scale)

    replayed, memory = both(fn, dynamic=True)[0], randn(200)
    for rows, scale, start in [(5, 0.5, 0), (7, 0.5, 0), (5, 0.25, 0), (5, 0.5, 1)] * 2:
        for _ in range(4):
            x = memory.normal_()[start : start + rows * 9].view(rows, 9)
            torch.testing.assert_close(replayed(x, torch.tensor(scale)), fn(x, scale))
    assert replays() >= CALLS


@ON_GPU
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_what_cannot_be_recorded_runs_between_graphs(replays):
    def fn(x):
        x = chain(x)
        x = torch.linalg.inv(chain(x.cpu() + 1).cuda() + 9 * torch.eye(8, device="cuda"))
        return chain(x)[(x[0] > 0).nonzero()]

    replayed, x = both(fn, fullgraph=True)[0], randn(8, 8)
    for _ in range(CALLS):
        torch.testing.assert_close(replayed(x.normal_()), fn(x), rtol=1e-4, atol=1e-4)
    assert replays() > 0


@ON_GPU
@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_and_streams(replays, own_streams):
    def fn(x):
        return chain(chain(x) @ x)

    def work(x):
        with torch.cuda.stream(torch.cuda.Stream() if own_streams else None):
            return [(replayed(x.normal_()) - fn(x)).abs().max().item() for _ in range(4 * CALLS)]

    replayed, inputs = both(fn)[0], [randn(64, 64) for _ in range(4)]
    replayed(inputs[0]).cpu()
    with ThreadPoolExecutor(4) as pool:
        assert all(error < 1e-3 for errors in pool.map(work, inputs) for error in errors)
    assert replays() > 0


@ON_GPU
def test_inside_a_users_own_graph(replays):
    replayed, x, graph, stream = both(chain)[0], randn(8, 8), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(CALLS):
            replayed(x)
    before = replays()
    with torch.cuda.graph(graph, stream=stream):
        results = [replayed(x).sum(0) for _ in range(4)]
    x.normal_()
    graph.replay()
    torch.testing.assert_close(results, [chain(x).sum(0)] * 4)
    assert replays() == before > 0


@ON_GPU
def test_a_recording_that_fails_leaves_a_plain_run(monkeypatch, plans, caplog):
    def synchronising(*given):
        torch.cuda.current_stream().synchronize()
        return torch.convolution(*given)

    def fn(x, weight):
        return chain(F.conv1d(chain(x), weight))

    monkeypatch.setitem(host._BINDINGS, torch.ops.aten.convolution.default, synchronising)
    replayed, x, weight = both(fn)[0], randn(2, 4, 9).double(), randn(4, 4, 2).double()
    with caplog.at_level(logging.WARNING):
        for _ in range(CALLS):
            torch.testing.assert_close(replayed(x.normal_(), weight), fn(x, weight))
    assert plans[0].replays == 0 and "could not be recorded" in caplog.text
    replayed = both(chain)[0]
    for _ in range(CALLS):
        torch.testing.assert_close(replayed(x.normal_()), chain(x))
    assert plans[1].replays > 0


@ON_GPU
def test_graphs_share_their_scratch_memory_and_give_it_back(plans):
    def reserved():
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    def fn(x):
        return chain(x[:, None] * x).sum(0)

    x = randn(4096)
    with torch.cuda.stream(torch.cuda.Stream()):
        replayed, start, held = both(fn, dynamic=True)[0], reserved(), []
        for length in (4096, 4000, 3900):
            for _ in range(4):
                replayed(x[:length])
            held.append(reserved() - start)
    assert plans[-1].replays > 0 and 64 << 20 <= held[-1] <= held[0] + (8 << 20)
    del replayed, plans[:]
    torch.compiler.reset()
    assert reserved() - start < 8 << 20
