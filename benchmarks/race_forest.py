"""Numeric tables: accuracy and time against a random-forest imputer.

python -m benchmarks.race_forest [CSV ...]

With no CSV it takes two tables that come with scikit-learn.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets

from benchmarks.contest import BIGSVD, Contender, heading, race, row
from benchmarks.race_gaps import error


def ours(gappy: Any) -> tuple[Any, str]:
    import bigsvd

    result = bigsvd.impute(gappy)
    return result.filled.to_numpy(), result.diagnostics.method


def forest(gappy: Any) -> Any:
    """``IterativeImputer`` over 50 extra trees, on every core, for 4 rounds."""
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.impute import IterativeImputer

    trees = ExtraTreesRegressor(50, n_jobs=-1, random_state=0)
    warnings.simplefilter("ignore")  # It says that four rounds are few.
    return IterativeImputer(trees, max_iter=4, random_state=0).fit_transform(gappy)


def compare(name: str, x: Any) -> None:
    """Hide a fifth of the cells, and shuffle the rows so that their order tells nothing."""
    gappy = np.where(np.random.default_rng(0).random(x.shape) < 0.2, np.nan, x)
    order = np.random.default_rng(1).permutation(len(x))
    x, gappy = x[order], gappy[order]
    imports = "sklearn.experimental.enable_iterative_imputer", "sklearn.ensemble"
    contenders = [
        Contender("bigsvd", partial(ours, gappy), BIGSVD),
        Contender("forest", partial(forest, gappy), imports),
    ]
    own, rival = race(contenders, 1).values()
    errors = (f"{error(filled, x, gappy):.3f}" for filled in (own.answer[0], rival.answer))
    seconds = f"{own.seconds:.1f}", f"{rival.seconds:.1f}"
    row([name, f"{len(x):,} x {x.shape[1]}", own.answer[1], *errors, *seconds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path)
    paths = parser.parse_args().tables
    figures = "RMSE", "Forest's RMSE", "Seconds", "Forest's seconds"
    heading("Against a forest", "Table", "Shape", "Model", *figures)
    for path in paths:
        compare(path.stem, pd.read_csv(path).select_dtypes("number").to_numpy(float))
    for name in () if paths else ("breast_cancer", "diabetes"):
        compare(name, getattr(datasets, f"load_{name}")().data)


if __name__ == "__main__":
    main()
