"""What `rutile.explain` tells of time and of fusion, as text and as a page, and what a long compile shows."""

import contextlib
import html
import importlib.util
import json
import pty
import re
import shutil
import subprocess
import time

import pytest
import rutile
import torch
from rutile.torch import background, roofline

HOSTILE = "</code></td><script>document.title = 'ran'</script><img src=x onerror=alert(1)> &amp; {{ 7 * 7 }} ünï"


@pytest.fixture(autouse=True)
def small_roofline(monkeypatch):
    monkeypatch.setattr(roofline, "_COPY_BYTES", 1 << 22)
    monkeypatch.setattr(roofline, "_LARGEST_PRODUCT", 256)


def block(x, w):
    hidden = x @ w
    scaled = hidden.tanh() * 2
    running = scaled.cumsum(-1)
    centred = running - running.mean(0)
    return centred.sort().values


def rows(report):
    return {row.name: row for row in report._account.rows}


def test_each_step_has_its_lines_work_and_time(native):
    x, w = (torch.randn(shape, dtype=torch.float64, device=native) for shape in [(8, 16), (16, 32)])
    report = rutile.explain(block, x, w)
    product, scan, sort = (
        rows(report)[name] for name in ("aten.mm.default", "fused(tanh, mul, cumsum)", "aten.sort.default")
    )
    assert [line.text for line in sorted(scan.lines)] == ["scaled = hidden.tanh() * 2", "running = scaled.cumsum(-1)"]
    assert [(line.file, line.number) for line in product.lines] == [(__file__, block.__code__.co_firstlineno + 1)]
    assert [row.moved for row in (product, scan, sort)] == [8 * (128 + 512 + 256), 8 * 2 * 256, 8 * 3 * 256]
    assert [step.flops for step in product.steps] == [2 * 8 * 16 * 32]
    assert all(0 < row.seconds < 10 and row.roofline > 0 for row in rows(report).values())

    text = str(report)
    assert "apart from aten.mm.default: it is a library call" in text
    assert "apart from fused(tanh, mul, cumsum): a scan or a scatter has a kernel to itself" in text
    assert re.search(r"test_report.py:\d+: centred = running - running.mean\(0\)", text)
    assert re.findall(r"s  (\w+):", text.partition("compile time")[2]) == ["Dynamo", "AOTAutograd", "Rutile", "Rutile"]


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: x.softmax(0).softmax(1), "reduce along different axes"),
        (
            lambda x: (y := x.softmax(1), y.sort().values.sum(1, True) + y),
            "the call of aten.sort.default comes between",
        ),
        (lambda x: (y := x.softmax(1)) + y.roll(1, 0), "results from elsewhere|different shapes"),
    ],
)
def test_it_says_why_kernels_are_apart(fn, reason):
    assert re.search(f"apart from fused.*({reason})", str(rutile.explain(fn, torch.randn(64, 48))))


def test_the_work_of_rutiles_own_products_and_gathers():
    table, chosen, w = torch.randn(1000, 64), torch.randint(1000, (128,)), torch.randn(64, 256)
    [gather] = rutile.explain(lambda: table[chosen])._account.rows
    assert gather.moved == 128 * (8 + 2 * 64 * 4)
    report = rutile.explain(lambda x: (x @ w).relu(), table[:128])
    assert sum(step.flops for row in report._account.rows for step in row.steps) == 2 * 128 * 64 * 256


def test_pytorchs_own_layers_show_by_their_paths():
    model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.GELU()), torch.nn.Dropout())
    report = rutile.explain(model, torch.randn(8))
    assert "layer 0.0: GELU" in repr(report) and "layer 1" in report._repr_html_() and "explain.py" not in repr(report)
    assert report.library_calls == []


def test_it_says_what_dynamo_left_to_python():
    for _ in range(2):
        report = rutile.explain(lambda x: x.sin() if x.sum() > 0 else x.cos(), torch.ones(8))
        assert "Data-dependent branching" in repr(report) and "Data-dependent branching" in report._repr_html_()
    report = rutile.explain(lambda x: x + 1, torch.ones(8))
    assert "left to Python" not in repr(report)


def test_timing_leaves_no_trace(native):
    def fn(x, seen):
        seen.append(x.add_(1) + torch.rand_like(x))

    outcomes = []
    for run in (lambda *args: rutile.explain(fn, *args), torch.compile(fn, backend="rutile")):
        x, seen = torch.zeros(4, device=native), []
        torch.manual_seed(0)
        run(x, seen)
        outcomes.append((x, seen, torch.rand(1, device=native)))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_what_may_have_effects_runs_once():
    seen = []

    @torch.library.custom_op("report::noted", mutates_args=())
    def noted(x: torch.Tensor) -> torch.Tensor:
        seen.append(x)
        return x.clone()

    noted.register_fake(torch.empty_like)
    assert "timed on a first run" in str(rutile.explain(lambda x: noted(x + 1), torch.ones(2)))
    assert len(seen) == 1


def test_a_branch_is_counted_once():
    report = rutile.explain(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), torch.ones(3))
    assert {name: len(row.steps) for name, row in rows(report).items()} == {"fused(sum, gt)": 1, "fused(sin)": 1}


@pytest.fixture
def hostile_report(tmp_path):
    """Of a function with markup and a terminal's escape in its source, in a file with markup in its name."""
    file = tmp_path / "<b onclick='x'>&.py"
    file.write_text(f"def fn(x, w):\n    return (x @ w).relu().sort().values  # \x1b[2J{HOSTILE}\n", encoding="utf-8")
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("hostile", file))
    module.__loader__.exec_module(module)
    module.fn.__name__ = "</title><h1>"
    return rutile.explain(module.fn, torch.randn(8, 8), torch.randn(8, 8))


def test_text_and_notebooks_keep_text_as_text(hostile_report):
    assert HOSTILE in str(hostile_report)
    assert "\x1b" not in str(hostile_report)
    fragment = hostile_report._repr_html_()
    assert HOSTILE in html.unescape(fragment)
    assert not re.search("<(html|body|script|img|b )", fragment)


INSPECT = """<iframe src="report.html" width="1000" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    foreign: all("script, img, link, [onclick], [src], [href]").length,
    rows: all("tbody tr").length,
    bars: all("#time rect.whole").map((bar) => bar.getBoundingClientRect().width),
    stages: all("#compile rect.whole").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(hostile_report, tmp_path):
    hostile_report.save(tmp_path / "report.html")
    (tmp_path / "inspect.html").write_text(INSPECT)
    # Chromium has no sandbox for root. It opens only these two files, and resolves no name.
    options = "--headless --no-sandbox --disable-gpu --allow-file-access-from-files --disable-background-networking"
    command = [
        "chromium",
        *options.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    dom = subprocess.run(
        [*command, "--dump-dom", (tmp_path / "inspect.html").as_uri()],
        capture_output=True,
        check=True,
        encoding="utf-8",
        timeout=120,
    )
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom.stdout, re.DOTALL)[1]))
    assert (seen["title"], seen["foreign"], seen["stages"], seen["overflow"]) == ("Rutile: </title><h1>", 0, 4, 0)
    assert HOSTILE in seen["text"]
    assert "<b onclick='x'>&.py:2" in seen["text"]
    times = [row.seconds for row in hostile_report._account.rows]
    assert seen["rows"] == len(times)
    assert seen["bars"][0] > 500
    assert seen["bars"] == pytest.approx([seen["bars"][0] * seconds / times[0] for seconds in times], abs=1)


def test_a_long_compile_shows_itself_only_on_a_terminal(monkeypatch, capsys):
    def slowly(work):
        return lambda *args, **kwargs: time.sleep(0.2) or work(*args, **kwargs)

    monkeypatch.setattr(background, "_PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(
        "rutile.torch.backend.aot_module_simplified", slowly(torch._functorch.aot_autograd.aot_module_simplified)
    )
    torch.compile(torch.sin, backend="rutile")(torch.ones(2))
    assert not capsys.readouterr().err

    screen, terminal = pty.openpty()
    with open(terminal, "w") as stream, contextlib.redirect_stderr(stream), open(screen, "rb", buffering=0) as shown:
        torch.compile(torch.cos, backend="rutile")(torch.ones(2))
        lines = shown.read(1 << 16).decode().split("\r")
    assert "rutile: torch.compile: tracing, 0 s" in lines
    assert not "".join(lines[-2:]).strip()
