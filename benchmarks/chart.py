"""Draws docs/headline.png from the first table in docs/benchmarks.md.

python -m benchmarks.chart
"""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
TITLES = {
    "tall": "1,000,000 x 500, rank 20",
    "square": "50,000 x 10,000, rank 50",
    "sparse": "500,000 x 50,000 sparse, rank 50",
}


def main() -> None:
    lines = (DOCS / "benchmarks.md").read_text().splitlines()
    table = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|"]
    groups = {name: [row for row in table if row[0] == name and len(row) == 7] for name in TITLES}
    figure = Figure(figsize=(9, 4.9), dpi=110, layout="constrained")
    heights = [len(rows) for rows in groups.values()]
    panels = figure.subplots(len(groups), sharex=True, height_ratios=heights)
    longest = max(float(row[2]) for rows in groups.values() for row in rows)
    for axes, (name, rows) in zip(panels, groups.items(), strict=True):
        rows.sort(key=lambda row: -float(row[2]))
        colors = ["#1f66b0" if row[1].startswith("bigsvd") else "#b9c2cc" for row in rows]
        bars = axes.barh([row[1] for row in rows], [float(row[2]) for row in rows], color=colors)
        notes = [f"{float(row[2]):.1f} s, {row[3]} GB, error {row[4]}" for row in rows]
        axes.bar_label(bars, notes, padding=5, fontsize=9)
        axes.set_title(TITLES[name], loc="left", fontsize=10, fontweight="bold")
        axes.set_xlim(0, longest * 1.55)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(length=0, labelsize=9, labelbottom=False)
    figure.suptitle("PCA from zarr on 2 cores: time, peak memory and error", fontweight="bold")
    figure.savefig(DOCS / "headline.png")


if __name__ == "__main__":
    main()
