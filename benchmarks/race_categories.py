"""Categories: accuracy against a random forest, and a large table within 1 GB.

python -m benchmarks.race_categories [CSV ...] [--seeds 3] [--rows 5000000] [--format parquet]

Each CSV is a real table with columns of text. With --rows 0, the large table is left out.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.contest import Contender, heading, race, row
from benchmarks.workloads import FOLDER

ROUNDS, TREES = 3, 100
BATCH = 250_000


def ours(gappy: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    import bigsvd

    result = bigsvd.impute(gappy)
    return result.to_frame(), result.diagnostics.category_accuracy


def simple(gappy: pd.DataFrame) -> pd.DataFrame:
    """Fill with each column's commonest level, or its mean."""
    usual = {k: x.mode()[0] if x.dtype.kind == "O" else x.mean() for k, x in gappy.items()}
    return gappy.fillna(usual)


def forest(gappy: pd.DataFrame) -> pd.DataFrame:
    """Fill each column in turn by a random forest on the others, as missForest does."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    filled = simple(gappy)
    for name in list(gappy.columns[gappy.isna().any()]) * ROUNDS:
        others, gaps = pd.get_dummies(filled.drop(columns=name)), gappy[name].isna()
        kind = RandomForestClassifier if gappy[name].dtype.kind == "O" else RandomForestRegressor
        model = kind(TREES, max_features="sqrt", random_state=0)
        model.fit(others[~gaps], gappy[name][~gaps])
        filled.loc[gaps, name] = model.predict(others[gaps])
    return filled


def compare(path: Path, seeds: int) -> None:
    """Hide a fifth of all the cells of the shuffled rows, and score the levels that come back."""
    table, scores = pd.read_csv(path).drop(columns="rownames", errors="ignore"), []
    text = [name for name, column in table.items() if column.dtype.kind == "O"]
    for seed in range(seeds):
        rows = table.sample(frac=1, random_state=seed, ignore_index=True)
        gappy = rows.mask(np.random.default_rng(seed).random(rows.shape) < 0.2)
        hidden, started = (gappy.isna() & rows.notna())[text].to_numpy(), time.process_time()
        filled, reported = ours(gappy)
        between, rival = time.process_time(), forest(gappy)
        seconds = between - started, time.process_time() - between
        right = [
            (x == rows)[text].to_numpy()[hidden].mean() for x in (filled, rival, simple(gappy))
        ]
        scores.append([right[0], reported, *right[1:], *seconds])
    means = np.mean(scores, axis=0)
    row([path.stem, *(f"{x:.1%}" for x in means[:4]), *(f"{x:.1f}" for x in means[4:])])


def batch_of(rows: int, seed: int) -> pa.Table:
    """20 numbers, 8 categories of 2 to 9 levels and 2 booleans, from 5 factors, with 10% gaps."""
    axes, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    factors, columns = random.normal(size=(rows, 5)), {}
    for j in range(30):
        levels = j - 18 if 20 <= j < 28 else 1
        values = factors @ axes.normal(size=(5, levels)) + random.normal(size=(rows, levels))
        cells: Any = values[:, 0] if j < 20 else values[:, 0] > 0
        if levels > 1:
            cells = np.array([f"level {k}" for k in range(levels)])[values.argmax(axis=1)]
        columns[f"c{j}"] = pa.array(cells, mask=random.random(rows) < 0.1)
    return pa.table(columns)


def fill_file(path: Path) -> str:
    """Run the command, which holds the whole process to its budget."""
    from click.testing import CliRunner

    from bigsvd.cli import main

    output = path.with_stem("categories_filled")
    arguments = ["impute", str(path), "-o", str(output), "--memory", "1GB", "--overwrite"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    return f"{result.output}{time.process_time():.0f} CPU seconds"


def large(rows: int, ending: str) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not (path := FOLDER / f"categories_{rows}.{ending}").exists():
        kind = pq.ParquetWriter if ending == "parquet" else pyarrow.csv.CSVWriter
        with kind(path, batch_of(1, 0).schema) as writer:
            for top in range(0, rows, BATCH):
                writer.write_table(batch_of(min(BATCH, rows - top), top))
    lap = race([Contender("bigsvd", partial(fill_file, path))], 1)["bigsvd"]
    print(f"\n{rows:,} x 30 from {ending} to {ending}: {lap.seconds:.0f} s, {lap.peak:.2f} GB")
    print(lap.answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    arguments = parser.parse_args()
    if arguments.tables:
        shares = "bigsvd", "It reports", "Forest", "Commonest level"
        heading("Levels that were right", "Table", *shares, "bigsvd, CPU s", "Forest, CPU s")
    for path in arguments.tables:
        compare(path, arguments.seeds)
    if arguments.rows:
        large(arguments.rows, arguments.format)


if __name__ == "__main__":
    main()
