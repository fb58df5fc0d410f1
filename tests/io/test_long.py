import numpy as np
import pandas as pd
import pytest

import bigsvd
from bigsvd.errors import InputError
from tests.known import data_file

KEYS = ("user", "item", "rating")
RATINGS = pd.DataFrame([(10, "b", 0.0), (2, "a", 4.0), (10, "a", 1.0), (2, "a", 5.0)], columns=KEYS)


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
def test_an_unsorted_table_larger_than_the_budget_matches_a_pivot(kind, tmp_path):
    rng = np.random.default_rng(0)
    users, items = np.divmod(rng.permutation(400 * 150)[:20_000], 150)
    table = pd.DataFrame({"user": users * 7, "item": [f"i{x}" for x in items]})
    value = table = table.assign(rating=rng.integers(0, 5, len(table)))
    if kind != "frame":  # in two files, with a user's ratings in both
        for number in (0, 1):
            getattr(table[number::2], f"to_{kind}")(tmp_path / f"{number}.{kind}", index=False)
        value = tmp_path / f"*.{kind}"
    matrix = bigsvd.read(value, long=KEYS, absent="missing", memory="500kB")
    matrix.write(tmp_path / "x.zarr", memory="50MB")
    expected = table.pivot(index="user", columns="item", values="rating").rename_axis(columns=None)
    pd.testing.assert_frame_equal(bigsvd.read(tmp_path / "x.zarr").to_pandas(), expected)
    assert matrix.data.rows.names.dtype == np.int64


@pytest.mark.parametrize(
    ("rule", "value"),
    [("sum", 9), ("mean", 4.5), ("min", 4), ("max", 5), ("first", 4), ("last", 5)],
)
def test_duplicates_are_settled_and_a_stored_zero_stays_observed(rule, value):
    matrix = bigsvd.read(RATINGS, long=KEYS, absent="missing", duplicates=rule)
    np.testing.assert_array_equal(matrix.to_numpy(), [[value, np.nan], [1, 0]])


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (RATINGS, {"absent": "zero"}, "user=2, item=a more than once"),
        (RATINGS, {}, "needs absent="),
        (RATINGS.assign(item=["a", None, "b", "c"]), {"absent": "zero"}, "no 'item'"),
        (RATINGS.rename(columns={"item": "items"}), {"absent": "zero"}, "did you mean 'items'"),
    ],
)
def test_a_faulty_table_is_explained(table, options, cause):
    with pytest.raises(InputError, match=cause):
        bigsvd.read(table, long=KEYS, **options)


def test_movielens():
    matrix = bigsvd.read(data_file("impute/movielens_small.csv"), long=KEYS, absent="missing")
    assert (matrix.shape, matrix.to_scipy().sum()) == ((610, 9724), 353083)


@pytest.mark.parametrize(
    ("value", "cause"), [(2**53 + 1, "no float holds"), (1j, "holds complex128, not numbers")]
)
def test_a_frames_values_must_fit_floats(value, cause):
    table = pd.DataFrame({"user": [1], "item": ["a"], "count": [value]})
    with pytest.raises(InputError, match=cause):
        bigsvd.read(table, long=("user", "item", "count"), absent="zero")
