"""Holds ``update`` on wide rows to LAPACK: its true error, the error it reports, and its time.

    python -m benchmarks.updates [--columns 3000] [--batch 100] [--seed 0] [--nightly]

Each case fits rank 10 to a first batch of 500 rows, and takes 1,200 more in equal updates.
"""

import argparse
import time
import warnings

import numpy as np
import scipy.sparse

import bigsvd
from bigsvd.decompose.update import emptied

FIRST, ROWS, RANK = 500, 1700, 10


def cases(n, random):
    """Yield each case's title and rows."""
    noise, places = random.standard_normal((ROWS, n)), np.arange(1.0, n + 1)
    for power in (1, 0.5, 0.25):
        yield f"deviations i^-{power}", noise * places**-power
    yield "ten patterns in noise", noise * np.r_[np.linspace(12, 4, RANK), np.ones(n - RANK)]
    yield "pure noise", noise
    late = noise * places**-0.5
    late[FIRST:, -1] += 0.6 * random.standard_normal(ROWS - FIRST)
    yield "a pattern that starts late", late
    topics = random.dirichlet(3 / places, 30)
    counts = random.poisson(100 * random.dirichlet(np.full(30, 0.1), ROWS) @ topics)
    yield "sparse counts of words", scipy.sparse.csr_array(np.log1p(counts))


def exact(rows):
    rows = rows.toarray() if scipy.sparse.issparse(rows) else rows
    rows = rows - rows.mean(axis=0)
    return np.sqrt(np.linalg.eigvalsh(rows @ rows.T)[::-1][:RANK])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=3000)
    parser.add_argument("--batch", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nightly", action="store_true", help="start as a pipeline does")
    given = parser.parse_args()
    print("| Rows | True error | Reported | Least ratio | Warnings | CPU s an update |")
    print("|---|---|---|---|---|---|")
    for title, rows in cases(given.columns, np.random.default_rng(given.seed)):
        model, ratios, seconds = bigsvd.pca(rows[:FIRST], rank=RANK), [], []
        model = emptied(model).update(rows[:FIRST]) if given.nightly else model
        stops = range(FIRST + given.batch, ROWS + 1, given.batch)
        with warnings.catch_warnings(record=True, action="always") as warned:
            for stop in stops:
                start = time.process_time()
                model = model.update(rows[stop - given.batch : stop])
                seconds.append(time.process_time() - start)
                if stop in (stops[0], stops[len(stops) // 3], stops[-1]):
                    error = np.abs(model.singular_values / exact(rows[:stop]) - 1).max()
                    ratios.append(model.diagnostics.error / error)
        figures = f"{error:.0e} | {model.diagnostics.error:.0e} | {min(ratios):.1f} | {len(warned)}"
        print(f"| {title} | {figures} | {np.median(seconds):.2f} |", flush=True)


if __name__ == "__main__":
    main()
