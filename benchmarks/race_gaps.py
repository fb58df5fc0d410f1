"""Imputation: accuracy on real tables, and speed at size, within 1 GB.

python -m benchmarks.race_gaps [CASE ...] [--data DATA] [--softimpute PYTHON]

DATA holds the real tables, at the paths in ``TABLES``. PYTHON is an interpreter with fancyimpute.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.contest import BIGSVD, Contender, Lap, heading, race, row
from benchmarks.workloads import FOLDER

TABLES = {
    "fertility": "impute/fertility.npz",
    "birmingham_parking": "impute/birmingham_parking.npz",
    "jester5k": "impute/jester5k.npz",
    "metr_la_week": "series/metr_la_week.npz",
    "beijing_air": "impute/beijing_air.npz",
}
GAPPY, FILLED = FOLDER / "gappy.zarr", FOLDER / "filled.zarr"


def million() -> tuple[Any, Any]:
    """1,000,000 x 100: ten components of deviation 1/sqrt(i), noise of 0.3, and 20% gaps."""
    random = np.random.default_rng(0)
    axes = (random.standard_normal((10, 100)) / np.arange(1, 11)[:, None] ** 0.5).astype("f4")
    x = random.standard_normal((1_000_000, 10), "f4") @ axes
    x += 0.3 * random.standard_normal(x.shape, "f4")
    return x, random.random(x.shape, "f4") < 0.2


def ocean(days: int = 2000, shape: tuple[int, int] = (400, 500)) -> tuple[Any, Any]:
    """A seasonal cycle and 30 smooth modes, with land, clouds over 60%, and 20 empty days."""
    from scipy.ndimage import gaussian_filter

    random = np.random.default_rng(0)

    def field(size: float) -> Any:
        values = gaussian_filter(random.standard_normal(shape, "f4"), size, mode="wrap").ravel()
        return values / values.std()

    modes = np.array([field(40 / (i + 1) ** 0.5) * 2 / (i + 1) for i in range(31)])
    series = random.standard_normal((days, 31), "f4")
    series[:, 0] = 2 * np.cos(np.arange(days) * 2 * np.pi / 365)
    x = series @ modes + (15 + 5 * field(60))
    clouds = np.array([field(12) for _ in range(200)])
    hidden = np.empty(x.shape, bool)
    for day in range(days):
        x[day] += 0.1 * random.standard_normal(x.shape[1], "f4")
        cover = np.roll(clouds[day % 200], random.integers(x.shape[1]))
        hidden[day] = cover > random.normal(-0.27, 0.3)
    x[:, field(50) > 0.6] = x[random.choice(days, 20, replace=False)] = np.nan
    return x, hidden


def table(path: Path) -> tuple[Any, Any]:
    x = np.load(path)["x"]
    x = x[~np.isnan(x).all(axis=1)][:, ~np.isnan(x).all(axis=0)]
    return x, np.random.default_rng(0).random(x.shape) < 0.2


def ours() -> str:
    import bigsvd

    result = bigsvd.impute(GAPPY, memory="1GB")
    result.filled.write(FILLED)
    found = result.diagnostics
    return f"{found.method}, rank {found.rank}; reports {found.error:.4f}"


def iterative_imputer() -> Any:
    from sklearn.impute import IterativeImputer
    from threadpoolctl import threadpool_limits

    x = zarr.open_array(GAPPY, mode="r")[:]
    mean, deviation = np.nanmean(x, axis=0), np.nanstd(x, axis=0)
    with threadpool_limits(1, "blas"):  # Its many small regressions are slower on more threads.
        filled = IterativeImputer(random_state=0).fit_transform((x - mean) / deviation)
    return filled * deviation + mean


def soft_impute(python: str, gappy: Any) -> Lap:
    np.save(exchange := FOLDER / "exchange.npy", gappy)
    script = Path(__file__).with_name("soft_impute.py")
    seconds, peak = subprocess.check_output([python, script, exchange], text=True).split()
    filled = np.load(exchange)
    exchange.unlink()
    return Lap(float(seconds), float(peak), filled)


def error(filled: Any, x: Any, gappy: Any) -> float:
    """RMSE on the hidden cells, in deviations of each column's remaining cells."""
    squares = count = 0
    for left in range(0, x.shape[1], 5000):
        guess, truth, given = (a[:, left : left + 5000] for a in (filled, x, gappy))
        hidden = np.isnan(given) & ~np.isnan(truth)
        guess = np.where(np.isnan(guess), np.nanmean(given, axis=0), guess)
        squares += np.sum(((guess - truth) / np.nanstd(given, axis=0))[hidden] ** 2, dtype=float)
        count += hidden.sum()
    return float(np.sqrt(squares / count))


def climatology(gappy: Any) -> Any:
    """Each cell's mean for its twelfth of the year."""
    months = np.arange(len(gappy)) % 365 * 12 // 365
    return np.array([np.nanmean(gappy[months == month], axis=0) for month in range(12)])[months]


def run(name: str, x: Any, hidden: Any, softimpute: str | None) -> None:
    gappy = np.where(hidden, np.nan, x)
    chunks = (max(2_000_000 // x.shape[1], 1) if name != "ocean" else 1, x.shape[1])
    zarr.create_array(GAPPY, data=gappy, chunks=chunks, overwrite=True)
    contenders = [Contender("bigsvd", ours, BIGSVD)]
    if name in TABLES:
        imports = ("sklearn.experimental.enable_iterative_imputer",)
        contenders.append(Contender("IterativeImputer", iterative_imputer, imports))
    laps = race(contenders, 3 if name in TABLES else 1)
    if softimpute and name != "ocean":
        laps["SoftImpute"] = soft_impute(softimpute, gappy)
    for contender, lap in laps.items():
        own = contender == "bigsvd"
        filled = zarr.open_group(FILLED, mode="r")["data"][:] if own else lap.answer
        note = lap.answer if own else f"bigsvd's lead: {lap.seconds / laps['bigsvd'].seconds:.2g}"
        figures = (f"{lap.seconds:.2f}", f"{lap.peak:.2f}", f"{error(filled, x, gappy):.4f}")
        row([name, contender, *figures, note])
    if name == "ocean":
        row([name, "climatology", "", "", f"{error(climatology(gappy), x, gappy):.4f}", ""])
    for store in (GAPPY, FILLED):
        shutil.rmtree(store)


def ratings(users: int, items: int, each: int = 100) -> None:
    """Eight tastes and noise of 0.8, on Zipf items; one rating in fifty is held back."""
    import pandas as pd

    random = np.random.default_rng(0)
    popularity = 1 / (np.arange(items) + 50)
    user = np.arange(users).repeat(each * 11 // 10)
    item = random.choice(items, len(user), p=popularity / popularity.sum())
    user, item = np.divmod(np.unique(user * items + item), items)
    tastes, traits = (random.standard_normal((size, 8), "f4") / 2 for size in (users, items))
    rating = 3 + np.einsum("ij,ij->i", tastes[user], traits[item])
    rating += 0.8 * random.standard_normal(len(user), "f4")
    cells = pd.DataFrame({"user": user, "item": item, "rating": rating})
    held = random.random(len(cells)) < 0.02
    cells[~held].to_parquet(FOLDER / "ratings.parquet")
    cells[held].to_parquet(FOLDER / "pairs.parquet")
    imports = (*BIGSVD, "bigsvd.io.tables.parquet")
    lap = race([Contender("bigsvd", our_ratings, imports)], 1)["bigsvd"]
    miss = np.sqrt(np.mean((lap.answer[0] - rating[held]) ** 2))
    name = f"{len(cells) / 1e6:.0f}M ratings, {users:,} x {items:,}"
    figures = (f"{lap.seconds:.2f}", f"{lap.peak:.2f}", f"{miss:.4f} stars")
    row([name, "bigsvd", *figures, lap.answer[1]])


def our_ratings() -> tuple[Any, str]:
    import bigsvd

    long = {"long": ("user", "item", "rating"), "absent": "missing"}
    result = bigsvd.impute(FOLDER / "ratings.parquet", memory="1GB", **long)
    guesses = result.predict(FOLDER / "pairs.parquet").to_numpy()[:, 0]
    return guesses, f"factor, rank {result.diagnostics.rank}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*TABLES, "million", "ocean", "ratings"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--softimpute")
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    heading("Imputation", "Data", "Contender", "Seconds", "Peak GB", "RMSE", "Notes")
    for name in arguments.cases:
        if name == "ratings":
            for size in ((100_000, 20_000), (100_000, 80_000), (25_000, 20_000)):
                ratings(*size)
        elif name not in TABLES:
            run(name, *{"million": million, "ocean": ocean}[name](), arguments.softimpute)
        elif arguments.data:
            run(name, *table(arguments.data / TABLES[name]), arguments.softimpute)
        else:
            row([name, "skipped: it needs --data", "", "", "", ""])


if __name__ == "__main__":
    main()
