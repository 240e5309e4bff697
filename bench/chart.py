"""Draws each figure beside its target, from the benchmark's JSON files."""

import argparse
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from bench.report import Verdict

LABEL_WIDTH = 400
TARGET_WIDTH = 220  # Of a bar that just meets its target.
LONGEST_BAR = 1.6  # In targets.
WIDTH = 880
ROW_HEIGHT = 22
TOP = 34
MET_COLOUR, MISSED_COLOUR = "#2f7d5b", "#d98324"


@dataclass(frozen=True)
class Bar:
    workload: str
    verdict: Verdict

    @property
    def length(self) -> float:
        """In targets, and longer is better."""
        relation, _, limit = self.verdict.target.rpartition(" ")
        if not relation or float(limit) == 0:
            return 1 if self.verdict.met else 0
        if relation == "at least":
            return min(self.verdict.value / float(limit), LONGEST_BAR)
        return float(limit) / max(self.verdict.value, float(limit) / LONGEST_BAR)


def read_bars(results: Iterable[Path]) -> Iterator[Bar]:
    """Leaves out the checks that contestants did the same work."""
    for path in results:
        for workload, report in json.loads(path.read_text())["workloads"].items():
            for fields in report["verdicts"]:
                if "apart from" not in fields["claim"]:
                    yield Bar(workload, Verdict(**fields))


def add(svg: ElementTree.Element, tag: str, text: str = "", **attributes: str | float) -> None:
    spelled = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    ElementTree.SubElement(svg, tag, spelled).text = text


def draw(bars: list[Bar]) -> str:
    height = TOP + ROW_HEIGHT * len(bars) + 8
    page = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {WIDTH} {height}"}
    svg = ElementTree.Element("svg", page | {"font-family": "sans-serif", "font-size": "13"})
    add(svg, "rect", width=WIDTH, height=height, fill="white")
    target = LABEL_WIDTH + TARGET_WIDTH
    for row, bar in enumerate(bars):
        top, verdict = TOP + ROW_HEIGHT * row, bar.verdict
        length = round(TARGET_WIDTH * bar.length)
        colour = MET_COLOUR if verdict.met else MISSED_COLOUR
        add(svg, "text", f"{bar.workload}: {verdict.claim}", x=LABEL_WIDTH - 8, y=top + 13, text_anchor="end")
        add(svg, "rect", x=LABEL_WIDTH, y=top, width=length, height=ROW_HEIGHT - 5, fill=colour)
        figures = f"{verdict.value:.2f} ({verdict.target})"
        add(svg, "text", figures, x=max(LABEL_WIDTH + length, target) + 6, y=top + 13)
    add(svg, "line", x1=target, x2=target, y1=TOP - 8, y2=height - 6, stroke="black")
    add(svg, "text", "target; longer is better", x=target, y=TOP - 14, text_anchor="middle")
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


def write_chart(results: Iterable[Path], chart: Path) -> None:
    chart.write_text(draw(list(read_bars(results))))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, required=True, help="an SVG file")
    options = parser.parse_args()
    write_chart(options.results, options.output)


if __name__ == "__main__":
    main()
