"""Whether fills beat column means, reported errors hold, and pooled intervals cover.

python -m benchmarks.sane_fills [KIND ...] [--seeds 5] [--simulations 200]

The tests run smaller versions of both studies.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

import bigsvd
from benchmarks.contest import heading, row

Table = tuple[Any, Any]
"""The true matrix, and what is seen of it."""


def normal(random: np.random.Generator, rows: int, columns: int = 12) -> Any:
    """Three factors and noise, with a deviation of about 1 in each column."""
    x = random.normal(size=(rows, 3)) @ random.normal(size=(3, columns))
    x += 0.4 * random.normal(size=x.shape)
    return x / x.std(axis=0)


def scattered(random: np.random.Generator, x: Any, share: float = 0.2) -> Table:
    return x, np.where(random.random(x.shape) < share, np.nan, x)


def spoilt(random: np.random.Generator, rows: int, share: float, wild: Any) -> Table:
    x, seen = scattered(random, normal(random, rows) + 10)
    return x, np.where((random.random(x.shape) < share) & ~np.isnan(seen), wild, seen)


def hidden(x: Any, *places: Any) -> Table:
    seen = x.copy()
    for place in places:
        seen[place] = np.nan
    return x, seen


def at_the_end(random: np.random.Generator, rows: int, shape: Callable[[Any], Any]) -> Table:
    """Every column follows a trend, but the first takes its own course, and is seen only last."""
    time = np.linspace(0, 1, rows)
    x = 0.3 * normal(random, rows) + 5 * time[:, None] * random.normal(size=12)
    x[:, 0] = 5 * shape(time) + 0.3 * random.normal(size=rows)
    return hidden(x, np.s_[: rows * 9 // 10, 0])


def by_another(random: np.random.Generator, rows: int) -> Table:
    x = normal(random, rows)
    return hidden(x, np.s_[x[:, 5] > 0, :3])


KINDS: dict[str, Callable[[np.random.Generator, int], Table]] = {
    "normal": lambda r, m: scattered(r, normal(r, m)),
    "noise": lambda r, m: scattered(r, r.normal(size=(m, 12))),
    "lognormal": lambda r, m: scattered(r, np.exp(normal(r, m))),
    "very-skewed": lambda r, m: scattered(r, np.exp(2 * normal(r, m))),
    "mostly-zeros": lambda r, m: scattered(r, (normal(r, m) - 0.7).clip(0) ** 2),
    "counts": lambda r, m: scattered(r, r.poisson(np.exp(normal(r, m))).astype(float)),
    "long-tails": lambda r, m: scattered(r, normal(r, m) / np.sqrt(r.chisquare(3, (m, 1)) / 3)),
    "few-markers": lambda r, m: spoilt(r, m, 0.001, -9999),
    "many-markers": lambda r, m: spoilt(r, m, 0.05, -99),
    "gross-errors": lambda r, m: spoilt(r, m, 0.02, 10 + 100 * r.normal(size=(m, 12))),
    "mostly-gaps": lambda r, m: scattered(r, normal(r, m), 0.7),
    "gaps-by-another-column": by_another,
    "never-together": lambda r, m: hidden(normal(r, m), np.s_[: m // 2, :6], np.s_[m // 2 :, 6:]),
    "one-link": lambda r, m: hidden(normal(r, m), np.s_[: m // 2, :6], np.s_[m // 2 :, 7:]),
    "end-of-a-trend": lambda r, m: at_the_end(r, m, lambda t: t),
    "end-of-a-curve": lambda r, m: at_the_end(r, m, lambda t: 2 * abs(t - 0.6)),
    "end-of-a-walk": lambda r, m: hidden(
        r.normal(size=(m, 12)).cumsum(axis=0), np.s_[: m * 9 // 10, 0]
    ),
}


def judged(kind: str, seeds: int, rows: int, **options: Any) -> Any:
    """Return three medians: the error over column means', and over the reported; the 90% cover.

    Errors are in the deviations that the result reports, in which its own error is given.
    """
    figures = []
    for seed in range(seeds):
        x, seen = KINDS[kind](np.random.default_rng(seed), rows)
        result = bigsvd.impute(seen, **options)
        filled, gaps = result.filled.to_numpy(), result.mask.to_numpy() > 0
        means = np.nanmean(np.where(seen == x, x, np.nan), axis=0)  # Spared the wild cells.
        misses = (((guess - x) / result.model.deviation)[gaps] for guess in (filled, means))
        error, baseline = (np.sqrt(np.mean(miss**2)) for miss in misses)
        cover = np.mean((abs(filled - x) <= 1.645 * result.std.to_numpy())[gaps])
        figures.append((error / baseline, error / result.diagnostics.error, cover))
    return np.median(figures, axis=0)


def pooled_interval(slopes: Any, variances: Any) -> tuple[float, float]:
    """Return a 95% interval by Rubin's rules."""
    count, between = len(slopes), (1 + 1 / len(slopes)) * np.var(slopes, ddof=1)
    total = np.mean(variances) + between
    return stats.t.interval(0.95, (count - 1) * (total / between) ** 2, np.mean(slopes), total**0.5)


def coverage(simulations: int, rows: int, draws: int, **options: Any) -> tuple[float, float]:
    """Return how often the interval of a slope covers it with 30% gaps, and its mean width."""
    covariance, intervals = [[1, 0.6, 0.5], [0.6, 1, 0.5], [0.5, 0.5, 1]], []
    for seed in range(simulations):
        random = np.random.default_rng(seed)
        seen = scattered(random, random.multivariate_normal(np.zeros(3), covariance, rows), 0.3)[1]
        result = bigsvd.impute(seen[~np.isnan(seen).all(axis=1)], **options)
        fits = [stats.linregress(*result.draw(i).to_numpy().T[:2]) for i in range(draws)]
        intervals.append(pooled_interval([x.slope for x in fits], [x.stderr**2 for x in fits]))
    low, high = np.transpose(intervals)
    return float(np.mean((low <= 0.6) & (high >= 0.6))), float(np.mean(high - low))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--simulations", type=int, default=200)
    arguments = parser.parse_args()
    heading("Awkward tables", "Kind", "Error / means'", "Error / reported", "90% cover")
    for kind in arguments.kinds:
        row([kind, *(f"{x:.2f}" for x in judged(kind, arguments.seeds, 1000))])
    if arguments.simulations:
        heading("Pooled 95% intervals of a slope", "Method", "Cover", "Width")
        for method in ("auto", "gaussian", "mixture", "factor", "svd"):
            figures = coverage(arguments.simulations, 500, 20, method=method)
            row([method, *(f"{x:.3f}" for x in figures)])


if __name__ == "__main__":
    main()
