"""`rutile.testing`: timing, and reports."""

import math

import pytest
import torch
from rutile import testing


@pytest.mark.parametrize("bench", [testing.do_bench, testing.do_bench_cudagraph])
def test_times_are_summarised(bench):
    x = torch.ones(9, device="cuda" if torch.cuda.is_available() else "cpu")
    low, middle, high = bench(x.sum, rep=2, quantiles=[0.1, 0.5, 0.9])
    assert 0 < low <= middle <= high
    assert min(bench(x.sum, rep=2, return_mode="all")) > 0
    with pytest.raises(ValueError, match="return_mode"):
        bench(print, return_mode="mode")


def test_gradients_do_not_pile_up():
    x = torch.ones(3, requires_grad=True)
    testing.do_bench(lambda: x.sum().backward(), warmup=1, rep=2, grad_to_none=[x])
    assert x.grad.tolist() == [1] * 3


def test_assert_close():
    testing.assert_close(torch.tensor([1, math.nan]).bfloat16(), [1.009, math.nan])
    testing.assert_close(torch.full((3,), 100), 101, rtol=lambda dtype: 0.02)
    with pytest.raises(AssertionError, match="mine"):
        testing.assert_close(torch.ones(2), torch.tensor([1, 1.02]), err_msg="mine")


def test_a_report_has_a_table_and_a_plot(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    name = 'a "<b>" & #c'
    bench = testing.Benchmark(["m", "n"], [2, (3, 4)], "how", [1, 10], ["A", "B"], name, {"k": 2}, "size", "ms", True)

    @testing.perf_report([bench])
    def measure(m, n, how, k, extra):
        return m * n * k + extra if how == 1 else (how, how - 1, how + 1)

    folder = tmp_path / "new" / "plots"
    (table,) = measure.run(print_data=True, save_path=str(folder), return_df=True, extra=0.5)
    assert table.values.tolist() == [[2, 2, 8.5, 10], [3, 4, 24.5, 10]]
    assert capsys.readouterr().out.startswith(f"{name}:\n   m  n  A (ms)  B (ms)")
    assert (folder / f"{name}.csv").read_text().splitlines()[1] == "2,2,8.500000,10"
    assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert "<b>" not in (folder / "results.html").read_text()


@pytest.mark.parametrize("kind", [list, iter, torch.tensor, lambda figures: torch.tensor(figures).numpy()])
def test_a_report_takes_any_three_figures(kind):
    bench = testing.Benchmark(["n"], [1, 2], "how", [0], ["A"], "", {})
    table = testing.perf_report(bench)(lambda n, how: kind([n * 2.0, 0.0, 9.0])).run(return_df=True)
    assert list(map(float, table["A"])) == [2, 4]
