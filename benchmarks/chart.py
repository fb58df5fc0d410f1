"""Draws docs/headline.png from the first table in docs/benchmarks.md.

python -m benchmarks.chart
"""

from __future__ import annotations

from itertools import dropwhile, takewhile
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
AHEAD, BEHIND = "#1f66b0", "#c8553d"


def first_table(page: Path) -> list[dict[str, str]]:
    """Returns each row of the page's first Markdown table, keyed by the titles of its columns."""
    lines = dropwhile(lambda line: not line.startswith("|"), page.read_text().splitlines())
    titles, _, *rows = (
        [cell.replace("`", "").strip() for cell in line.split("|")[1:-1]]
        for line in takewhile(lambda line: line.startswith("|"), lines)
    )
    return [dict(zip(titles, row, strict=True)) for row in rows]


def main() -> None:
    rows = sorted(first_table(DOCS / "benchmarks.md"), key=lambda row: float(row["Lead"]))
    leads = [float(row["Lead"]) for row in rows]
    figure = Figure(figsize=(9, 1 + 0.34 * len(rows)), dpi=110, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{row['Workload']}: {row['Peer']}" for row in rows],
        [lead - 1 for lead in leads],
        left=1,
        color=[AHEAD if lead >= 1 else BEHIND for lead in leads],
    )
    for bar, lead, row in zip(bars, leads, rows, strict=True):
        note = f"{row['Lead']}x, in {row['Peak GB'].replace('/', 'GB against')} GB"
        place = (max(lead, 1), bar.get_center()[1])
        axes.annotate(note, place, (5, 0), textcoords="offset points", va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(*leads, 1) / 1.3, max(leads) * 6))
    axes.spines[["top", "right", "bottom", "left"]].set_visible(False)
    axes.tick_params(which="both", length=0, labelsize=9, labelbottom=False)
    figure.suptitle("bigsvd's speed over each workload's fastest peer (log scale)", weight="bold")
    figure.savefig(DOCS / "headline.png")


if __name__ == "__main__":
    main()
