"""Races ``recommend`` against implicit's ALS: NDCG at 10 on held-out lines, and time."""

import argparse
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow.parquet import read_schema

from benchmarks.contest import BIGSVD, Contender, heading, race, row
from benchmarks.workloads import FOLDER

KNOWN = FOLDER / "lines.parquet"
GAINS = 1 / np.log2(np.arange(2, 12))
GRID = list(product((32, 64, 128), (10.0, 50.0, 200.0), (1.0, 3.0, 10.0)))
"""The factors, regularisation and alpha that ALS is tuned over, on the held-out lines."""
GENERATED_BEST = (64, 200.0, 10.0)
"""The best of seven settings on 10,000 generated users. Tuning on them all would take hours."""
OURS = (*BIGSVD, "bigsvd.verbs.ranking", "bigsvd.io.tables.parquet")


def generated(users: int, items: int = 20_000, each: int = 170) -> pd.DataFrame:
    """Each user clicks on Zipf items, mostly within three of 50 genres; about 137 are distinct."""
    random = np.random.default_rng(0)
    user = np.arange(users).repeat(random.poisson(random.gamma(2, each / 2, users)) + 5)
    own = random.integers(50, size=(users, 3))[user, random.integers(3, size=len(user))]
    genre = np.where(random.random(len(user)) < 0.8, own, random.integers(50, size=len(user)))
    popularity = 1 / (np.arange(items // 50) + 3)
    place = random.choice(items // 50, len(user), p=popularity / popularity.sum())
    user, item = np.divmod(np.unique(user * items + place * 50 + genre), items)
    return pd.DataFrame({"user": user, "item": item})


def jester(folder: Path) -> pd.DataFrame:
    cells = np.load(folder / "impute/jester5k.npz")["x"]
    user, item = np.nonzero(np.isfinite(cells))
    return pd.DataFrame({"user": user, "item": item, "rating": cells[user, item]})


def ours() -> tuple[pd.DataFrame, float]:
    import bigsvd

    long = read_schema(KNOWN).names
    lists = bigsvd.recommend(KNOWN, long=long, absent="missing", memory="1GB")
    return lists.labels, time.process_time()


def als(liked: float, settings: tuple[int, float, float] | None) -> tuple[pd.DataFrame, float]:
    """Fit on the lines that were liked, and list what each user has no line for."""
    from implicit.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    known = pd.read_parquet(KNOWN)
    (user, users), (item, items) = (pd.factorize(known[x]) for x in ("user", "item"))
    seen = csr_matrix((np.ones(len(known), "f4"), (user, item)))
    kept = np.asarray(known["rating"] >= liked) if "rating" in known else None
    chosen = seen if kept is None else csr_matrix((kept.astype("f4"), (user, item)))
    chosen.eliminate_zeros()
    with threadpool_limits(1, "blas"):  # as implicit asks, since it has threads of its own
        model = AlternatingLeastSquares(*settings or (), random_state=0)
        model.fit(chosen, show_progress=False)
        best = model.recommend(np.arange(len(users)), seen, N=10)[0]
    lists = {"user": users.repeat(10), "item": items[best.ravel()]}
    return pd.DataFrame(lists).assign(
        rank=np.tile(np.arange(1, 11), len(users))
    ), time.process_time()


def popular(known: pd.DataFrame, users: Any) -> pd.DataFrame:
    """The items with the most lines, less each user's own."""
    top = known["item"].value_counts().index[:500].to_frame(index=False)
    lists = pd.DataFrame({"user": users}).merge(top, how="cross")
    lists = lists.merge(known, how="left", indicator=True).query("_merge == 'left_only'")
    return lists.assign(rank=lists.groupby("user").cumcount() + 1).query("rank <= 10")


def ndcg(lists: pd.DataFrame, wanted: pd.DataFrame) -> float:
    hits = lists[["user", "item", "rank"]].merge(wanted[["user", "item"]])
    found = pd.Series(GAINS[hits["rank"] - 1]).groupby(hits["user"]).sum()
    counts = wanted["user"].value_counts()
    return float(
        (
            found.reindex(counts.index, fill_value=0) / GAINS.cumsum()[counts.clip(upper=10) - 1]
        ).mean()
    )


def run(name: str, lines: pd.DataFrame, liked: float, best: Any = None) -> None:
    """Hold out a fifth of ``lines``. Of ratings, those of ``liked`` or more count as hits."""
    held = np.random.default_rng(0).random(len(lines)) < 0.2
    known, wanted = lines[~held], lines[held & (lines.get("rating", liked) >= liked)]
    known.to_parquet(KNOWN, index=False)
    best = best or max(GRID, key=lambda x: ndcg(als(liked, x)[0], wanted))
    peer = ("implicit.als", "pyarrow.parquet")
    contenders = [
        Contender("bigsvd", ours, OURS),
        Contender(
            "implicit ALS, {} factors, regularisation {}, alpha {}".format(*best),
            partial(als, liked, best),
            peer,
        ),
        Contender("implicit ALS, defaults", partial(als, liked, None), peer),
    ]
    name = f"{name}: {len(known):,} lines"
    for contender, lap in race(contenders, 1).items():
        lists, cpu = lap.answer
        row(
            [
                name,
                contender,
                f"{lap.seconds:.1f}",
                f"{cpu:.1f}",
                f"{lap.peak:.2f}",
                f"{ndcg(lists, wanted):.3f}",
            ]
        )
    some = wanted[wanted["user"].isin(wanted["user"].unique()[:5000])]
    row(
        [name, "popularity", "", "", "", f"{ndcg(popular(known, some['user'].unique()), some):.3f}"]
    )
    KNOWN.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["ratings", "clicks", "jester", "generated"])
    parser.add_argument("--data", type=Path, help="the folder with impute/jester5k.npz and so on")
    parser.add_argument("--users", type=int, default=100_000, help="of the generated clicks")
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    heading("Rankings", "Data", "Contender", "Seconds", "CPU seconds", "Peak GB", "NDCG")
    for name in arguments.cases:
        if name == "generated":
            run(name, generated(arguments.users), 0, GENERATED_BEST)
        elif not arguments.data:
            row([name, "skipped: it needs --data", "", "", "", ""])
        elif name == "jester":
            run(name, jester(arguments.data), 5)
        else:
            lines = pd.read_csv(arguments.data / "impute/movielens_small.csv")
            run(f"MovieLens {name}", lines if name == "ratings" else lines[["user", "item"]], 4)


if __name__ == "__main__":
    main()
