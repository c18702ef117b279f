"""Draw docs/performance.png from the first table of docs/performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

PAGE = Path(__file__).parents[2] / "docs/performance.md"


def main() -> None:
    table = PAGE.read_text().split("\n## ")[1]
    rows = re.findall(r"^\| ([^|]+) \|.*\| ([\d.]+)x \| ([\d.]+)x \|$", table, re.MULTILINE)[::-1]
    work = [row[0].replace("`", "") for row in rows]
    ratios, goals = ([float(row[column]) for row in rows] for column in (1, 2))
    figure = Figure(figsize=(9, 0.3 * len(rows) + 1), layout="constrained")
    ax = figure.subplots()
    colours = ["C0" if ratio >= goal else "0.7" for ratio, goal in zip(ratios, goals, strict=True)]
    ax.barh(work, [ratio - 1 for ratio in ratios], left=1, color=colours)
    ax.scatter(goals, work, marker="|", color="black", s=150, zorder=2, label="goal")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlabel="the fastest peer's time over jaxglm's; blue meets its goal")
    ticks = [0.2, 0.5, 1, 2, 5, 10, 20, 50]
    ax.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    ax.legend(loc="lower right")
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    main()
