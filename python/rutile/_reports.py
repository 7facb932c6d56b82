"""`perf_report`: a function that measures one point in, tables and plots out. They take pandas and matplotlib."""

import html
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_Point = tuple[Any, Any, Any]
"""A value, and the bounds of a band around it or None."""


@dataclass(eq=False)
class Benchmark:
    """One plot, with a line for each of `line_vals` and a point for each of `x_vals`.

    Each of `x_vals` has a value for each of `x_names`, or is one value for them all. `styles` has a colour and a line
    style for each line.
    """

    x_names: Sequence[str]
    x_vals: Iterable[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Sequence[tuple[str, str]] | None = None


def _point(measured: Any) -> _Point:
    """Of a figure, or of anything that yields three."""
    try:
        middle, low, high = measured
    except TypeError:
        return measured, None, None
    return middle, low, high


def _plot(bench: Benchmark, table: Any, points: list[list[_Point]], file: Path | None, show: bool) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots()
    across, labels = table.iloc[:, 0], table.columns[len(bench.x_names) :]
    for index, line in enumerate(zip(*points, strict=True)):
        middle, low, high = zip(*line, strict=True)
        colour, style = bench.styles[index] if bench.styles else (None, None)
        (drawn,) = axes.plot(across, middle, label=labels[index], color=colour, linestyle=style)
        if None not in low + high:
            axes.fill_between(across, low, high, color=drawn.get_color(), alpha=0.15)
    axes.set(xlabel=bench.xlabel or bench.x_names[0], ylabel=bench.ylabel)
    # Setting the scale that an axis has would turn names along it into numbers.
    axes.set(**{scale: "log" for scale, is_log in [("xscale", bench.x_log), ("yscale", bench.y_log)] if is_log})
    axes.legend()
    if file:
        figure.savefig(file)
    pyplot.show() if show else pyplot.close(figure)


class Mark:
    """A measuring function with its benchmarks."""

    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | Sequence[Benchmark]) -> None:
        self.fn, self.benchmarks = fn, benchmarks

    def _measure(self, bench: Benchmark, arguments: dict[str, Any]) -> tuple[Any, list[list[_Point]]]:
        import pandas  # type: ignore[import-untyped]

        rows, points = [], []
        for x in bench.x_vals:
            values = list(x) if isinstance(x, list | tuple) else [x] * len(bench.x_names)
            if len(values) != len(bench.x_names):
                raise ValueError(f"expected a value for each of {', '.join(bench.x_names)}, and got {x}")
            given = dict(zip(bench.x_names, values, strict=True)) | bench.args | arguments
            found = [self.fn(**given, **{bench.line_arg: line}) for line in bench.line_vals]
            points.append(list(map(_point, found)))
            rows.append(values + [point[0] for point in points[-1]])
        labels = [f"{name} ({bench.ylabel})" if bench.ylabel else name for name in bench.line_names]
        return pandas.DataFrame(rows, columns=[*bench.x_names, *labels]), points

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str | Path | None = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **arguments: Any,
    ) -> Any:
        """Measures every point. `save_path` gets a CSV file and a picture for each benchmark, and a page of them."""
        benchmarks = [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks
        folder, tables, page = Path(save_path) if save_path else None, [], "<!doctype html>\n<meta charset=utf-8>\n"
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        for bench in benchmarks:
            table, points = self._measure(bench, arguments)
            if diff_col and len(bench.line_vals) == 2:
                table["Diff"] = table.iloc[:, -1] - table.iloc[:, -2]
            tables.append(table)
            if print_data:
                print(f"{bench.plot_name}:\n{table.to_string()}")
            if folder:
                table.to_csv(folder / f"{bench.plot_name}.csv", float_format=f"%.{save_precision}f", index=False)
            if bench.plot_name and (folder or show_plots):
                picture = f"{bench.plot_name}.png"
                _plot(bench, table, points, folder / picture if folder else None, show_plots)
                page += f'<img src="{urllib.parse.quote(picture)}" alt="{html.escape(bench.plot_name)}">\n'
            if folder:
                (folder / "results.html").write_text(page, "utf-8")
        if not return_df:
            return None
        return tables[0] if isinstance(self.benchmarks, Benchmark) else tables


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    """Decorates a function that gives a figure, or a figure with its two bounds. Call `.run()` on the result."""
    return lambda fn: Mark(fn, benchmarks)
