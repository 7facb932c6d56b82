"""Draws what `run.py` printed as an SVG: Rutile's speed and its first call, each beside its peer's.

python benchmarks/run.py models | tee figures.txt
python benchmarks/chart.py figures.txt docs/chart.svg
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

SECONDS = {"µs": 1e-6, "ms": 1e-3, "s": 1.0}
FAILURES = ("failed", "WRONG")
COLOURS = ("#c2410c", "#94a3b8")
# In pixels. A panel's bars leave room for their labels.
MARGIN, NAMES, PANEL, LABEL, BAR, ROW, HEADING = 16, 150, 330, 70, 12, 34, 58


@dataclass
class Table:
    suite: str
    compilers: list[str]
    rows: dict[str, list[str]]
    """By case, each compiler's first call, run and speed against PyTorch."""


def tables(text: str) -> list[Table]:
    """Those that compare two compilers."""
    found = []
    for block in text.split("\n\n"):
        rows = [[cell.strip() for cell in line.strip().split("|")[1:-1]] for line in block.splitlines() if "|" in line]
        if len(rows) > 2 and len(rows[0]) == 7 and rows[0][3] == "times PyTorch":
            compilers = [cell.partition(":")[0].capitalize() for cell in rows[0][1::3]]
            found.append(Table(rows[0][0], compilers, {name: cells for name, *cells in rows[2:]}))
    return found


def number(cell: str) -> float:
    amount, _, unit = cell.partition(" ")
    return 0.0 if cell in FAILURES else float(amount) * SECONDS[unit or "s"]


def add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> None:
    named = {
        name.replace("_", "-"): f"{it:.1f}" if isinstance(it, float) else str(it) for name, it in attributes.items()
    }
    SubElement(parent, tag, named).text = text


def draw_panel(svg: Element, left: int, top: int, title: str, pairs: list[list[str]]) -> None:
    """Bars start at zero, on one scale."""
    add(svg, "text", title, x=left, y=top - 10, font_weight=600)
    longest = max(number(cell) for pair in pairs for cell in pair) or 1.0
    for row, pair in enumerate(pairs):
        for place, (cell, colour) in enumerate(zip(pair, COLOURS, strict=True)):
            y, width = top + row * ROW + place * (BAR + 1), (PANEL - LABEL) * number(cell) / longest
            add(svg, "rect", x=left, y=y, width=width, height=BAR, fill=colour)
            add(svg, "text", cell, x=left + width + 5, y=y + BAR - 2, font_size=11)


def draw(chosen: list[Table], machine: str) -> Element:
    width = 2 * MARGIN + NAMES + 2 * PANEL
    height = 2 * MARGIN + sum(HEADING + ROW * len(table.rows) for table in chosen) + 8
    frame = {"viewBox": f"0 0 {width} {height}", "width": str(width), "role": "img"}
    font = {"font-family": "system-ui, sans-serif", "font-size": "13", "fill": "#1f2937"}
    svg = Element("svg", frame | font, xmlns="http://www.w3.org/2000/svg")
    add(svg, "title", f"Rutile beside its peers on {machine}")
    add(svg, "rect", width=width, height=height, rx=6, fill="white")
    top, left = MARGIN, MARGIN + NAMES
    for table in chosen:
        add(svg, "text", table.suite.capitalize(), x=MARGIN, y=top + 12, font_size=15, font_weight=600)
        for place, (compiler, colour) in enumerate(zip(table.compilers, COLOURS, strict=True)):
            add(svg, "rect", x=left + 80 * place, y=top + 1, width=BAR, height=BAR, fill=colour)
            add(svg, "text", compiler, x=left + 80 * place + BAR + 5, y=top + 12)
        top += HEADING - 8
        for row, name in enumerate(table.rows):
            add(svg, "text", name, x=MARGIN, y=top + row * ROW + BAR + 5)
        cells = table.rows.values()
        draw_panel(svg, left, top, "Times PyTorch's speed (more is better)", [it[2::3] for it in cells])
        draw_panel(svg, left + PANEL, top, "First call (less is better)", [it[0::3] for it in cells])
        top += ROW * len(table.rows) + 8
    add(svg, "text", machine, x=MARGIN, y=height - MARGIN + 2, font_size=11, fill="#6b7280")
    return svg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figures", type=Path, help="the output of run.py")
    parser.add_argument("chart", type=Path, help="the SVG to write")
    parser.add_argument("--suites", nargs="+", default=["models"], help="the tables to draw; models by default")
    args = parser.parse_args()
    try:
        text = args.figures.read_text(encoding="utf-8-sig")
        by_suite = {table.suite: table for table in tables(text)}
        if missing := [suite for suite in args.suites if suite not in by_suite]:
            sys.exit(f"{args.figures} has no table of {', '.join(missing)} with a peer in it")
        machine = next((line for line in text.splitlines() if ", PyTorch " in line), "")
        svg = draw([by_suite[suite] for suite in args.suites], machine)
        ElementTree.indent(svg)
        args.chart.write_text(ElementTree.tostring(svg, encoding="unicode") + "\n", encoding="utf-8")
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"cannot draw {args.figures}: {error}")


if __name__ == "__main__":
    main()
