"""Sparse ratings: fitted on the observed cells, and asked about pairs and best cells."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bigsvd
from bigsvd.errors import InputError
from tests.known import data_file

LONG = {"long": ("user", "item", "rating"), "absent": "missing"}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    tastes = 3 + random.standard_normal((200, 2)) @ random.standard_normal((2, 50)) / 2
    users, items = np.nonzero(random.random(tastes.shape) < 0.3)
    names = [f"film {item:02}" for item in items]
    return pd.DataFrame({"user": users + 100, "item": names, "rating": tastes[users, items]})


@pytest.fixture(scope="module")
def result(table):
    return bigsvd.impute(table, **LONG)


def test_movielens_beats_user_and_item_means():
    table = pd.read_csv(data_file("impute/movielens_small.csv"))
    hidden = np.random.default_rng(0).random(len(table)) < 0.2
    guesses = bigsvd.impute(table[~hidden], rank=8, **LONG).predict(table[hidden]).to_numpy()
    misses = guesses[:, 0] - table["rating"][hidden]
    assert np.sqrt(np.mean(misses**2)) <= 0.85
    assert 0.85 <= np.mean(np.abs(misses) <= 1.645 * guesses[:, 1]) <= 0.97
    assert guesses[:, 2].tolist() == (~table["item"][hidden].isin(table["item"][~hidden])).tolist()


def test_predictions_are_the_cells_of_the_filled_matrix(result, table, tmp_path):
    pairs = [(100 + i, f"film {j:02}") for i in (150, 3) for j in range(50)]
    predicted = result.predict(pairs)
    cells = np.column_stack([x.to_numpy()[[150, 3]].ravel() for x in (result.filled, result.std)])
    assert_allclose(predicted.to_numpy()[:, :2], cells, rtol=1e-4, atol=1e-4)
    assert list(predicted.labels.itertuples(index=False)) == pairs
    predicted.labels[["item", "user"]].to_csv(tmp_path / "pairs.csv", sep=";", index=False)
    from_file = bigsvd.predict(table, result.model, tmp_path / "pairs.csv", **LONG)
    assert_allclose(from_file.to_numpy(), predicted.to_numpy())


def test_unknown_ids_get_the_baseline_and_a_flag(result, table):
    values = result.predict([(7, "film 01"), (100, "new film"), (7, "new film")]).to_numpy()
    assert values[:, 2].tolist() == [1, 1, 1]
    means = [table["rating"][table["item"] == "film 01"].mean(), table["rating"].mean()]
    assert_allclose(values[[0, 2], 0], means, atol=0.15)


def test_where_choices_are_random_lists_follow_the_predictions(result):
    best = result.recommend(top=3).to_pandas().reset_index()
    unseen = result.filled.to_pandas().where(result.mask.to_numpy() == 1)
    assert len(best) == 600
    for user in (100, 222):
        expected, own = unseen.loc[user].nlargest(3), best[best["user"] == user]
        assert (own["item"].tolist(), own["rank"].tolist()) == (expected.index.tolist(), [1, 2, 3])
        assert_allclose(own["prediction"], expected, rtol=1e-4)
    assert len(result.recommend(top=99)) == result.diagnostics.gaps


def test_a_new_user_is_served_with_no_refit(result, table):
    own = table[table["user"] == 120].assign(user=999)
    known = result.recommend(top=5).to_pandas().loc[120]
    newcomer = pd.concat([own, own[:1].assign(item="new film")])
    served = bigsvd.recommend(newcomer, result.model, top=5, **LONG).to_pandas().loc[999]
    assert_allclose(served, known, rtol=1e-5)
    with pytest.raises(InputError, match="new film"):
        result.model.fill(bigsvd.read(newcomer, **LONG))


@pytest.mark.parametrize("fit", [bigsvd.svd, bigsvd.pca])
def test_decompositions_refuse_ratings(table, fit):
    with pytest.raises(InputError, match="use impute"):
        fit(table, rank=2, **LONG)


@pytest.mark.parametrize(
    "text",
    [
        "ann,Up\nbob,Heat\n",
        "\ufeffann,Up\r\n\r\nbob,Heat\r\n",
        "who;what\nann;Up\nbob;Heat\n",
        ",who,what\n0,ann,Up\n1,bob,Heat\n",
        "Wanted\n\nItem\tUser\nUp\tann\nHeat\tbob\n",
    ],
)
def test_pairs_are_read_as_people_save_them(text, tmp_path):
    rated = pd.DataFrame({"user": ["ann", "bob"] * 2, "item": ["Up"] * 2 + ["Heat"] * 2})
    result = bigsvd.impute(rated.assign(rating=[1, 2, 3, 4]), **LONG)
    (tmp_path / "pairs.csv").write_text(text, "utf-8")
    assert_allclose(result.predict(tmp_path / "pairs.csv"), [[1, 0, 0], [4, 0, 0]], atol=1e-9)


def test_recommendations_can_be_given_as_pairs(result):
    best = result.recommend(2)
    assert_allclose(result.predict(best).to_numpy()[:, :1], best, rtol=1e-4)
    with pytest.raises(InputError, match="top=0"):
        result.recommend(0)
    with pytest.raises(InputError, match="pairs=5"):
        result.predict(5)
