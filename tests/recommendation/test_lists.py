"""Lists from clicks, counts and ratings: their order, their NDCG, and the models that make them."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.metrics import ndcg_score

import bigsvd
from bigsvd.cli import main
from bigsvd.errors import BudgetError, CellError, CheckError, ParameterError
from bigsvd.recommendation import components, fitting
from bigsvd.recommendation.feedback import Feedback
from bigsvd.recommendation.hidden import HiddenLines
from bigsvd.recommendation.lists import best_unseen
from tests.known import data_file

CLICKS = {"long": ("user", "item")}
RATINGS = {"long": ("user", "item", "rating"), "absent": "missing"}
GROUPS = 4


def visits(users=200, seed=0):
    """Nine in ten clicks are in the user's own group of items, where the first are popular."""
    random = np.random.default_rng(seed)
    user = np.arange(users).repeat(14)
    own = random.random(len(user)) < 0.9
    group = np.where(own, user % GROUPS, random.integers(GROUPS, size=len(user)))
    return pd.DataFrame({"user": user, "item": random.geometric(0.1, len(user)) * GROUPS + group})


def in_own_group(lists):
    first, second = lists.labels.to_numpy().T[:2]
    return np.mean(first % GROUPS == second % GROUPS)


@pytest.fixture(scope="module")
def clicks():
    return visits()


@pytest.fixture(scope="module")
def lists(clicks):
    return bigsvd.recommend(clicks, top=5, **CLICKS)


@pytest.fixture(scope="module")
def rated(clicks):
    """Users choose within their group, and dislike every other item of it."""
    lines = clicks.drop_duplicates()
    noise = np.random.default_rng(1).integers(2, size=len(lines))
    return lines.assign(rating=np.where(lines["item"] // GROUPS % 2, 1.0, 4.0) + noise)


def test_clicks_give_unseen_items_of_the_users_taste(clicks, lists):
    assert (lists.shape, lists.columns) == ((1000, 1), ["score"])
    assert lists.labels.merge(clicks).empty
    assert in_own_group(lists) > 0.95
    assert lists.attrs["ndcg"] > 2 * lists.attrs["popularity_ndcg"] > 0
    assert f"{lists.attrs['ndcg']:.3f} (popularity: " in repr(lists)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_lines_with_no_value_are_counted(clicks, tmp_path, ending):
    getattr(clicks, f"to_{ending}")(path := tmp_path / f"clicks.{ending}", index=False)
    assert_array_equal(bigsvd.read(path, **CLICKS), pd.crosstab(clicks["user"], clicks["item"]))


def test_scores_are_the_ridge_regression_of_the_dense_formula(clicks):
    chosen = pd.crosstab(clicks["user"], clicks["item"]).clip(upper=1).to_numpy(float)
    lists = bigsvd.recommend(csr_array(chosen), top=3)
    settings = lists.model.settings
    scale = chosen.sum(axis=0) ** -settings.item_damping
    weighed = chosen * scale * chosen.sum(axis=1, keepdims=True) ** -0.25
    _, values, vectors = np.linalg.svd(weighed, full_matrices=False)
    squares = values[values > 1e-3 * values[0]] ** 2
    weights = squares / (squares + settings.ridge * squares[min(49, len(squares) // 4)])
    factors = vectors[: settings.rank] * weights[: settings.rank, None] ** 0.5
    tastes, traits = chosen * scale @ factors.T, factors / scale
    scores = tastes @ traits / np.linalg.norm(tastes, axis=1, keepdims=True)
    scores /= np.linalg.norm(traits, axis=0).max()
    scores += settings.popularity_weight * chosen.sum(axis=0) / chosen.sum(axis=0).max()
    best = -np.sort(-np.where(chosen, -np.inf, scores))[:, :3]
    assert_allclose(lists.to_numpy().reshape(-1, 3), best, atol=2e-3)


@pytest.mark.parametrize(("n", "top"), [(7, 7), (50, 3), (1003, 10), (4000, 1)])
def test_the_quick_search_finds_what_a_sort_does(n, top):
    random = np.random.default_rng(n)
    scores, seen = random.standard_normal((20, n)), random.random((20, n)) < 0.3
    columns, values = best_unseen(-scores, csr_array(seen), top)
    expected = np.argsort(np.where(seen, np.inf, -scores))[:, :top]
    unseen = ~np.take_along_axis(seen, expected, 1)
    assert_array_equal(~np.isnan(values), unseen)
    assert_array_equal(columns[unseen], expected[unseen])


def test_ndcg_is_scikit_learns():
    random = np.random.default_rng(0)
    chosen, scores = csr_array(random.random((60, 40)) < 0.4, dtype=float), random.random(40)
    held = HiddenLines.of(chosen, np.arange(60), Feedback("clicks"), seed=0)
    truth = csr_array((np.ones(len(held.rows)), (held.rows, held.columns)), (60, 40)).toarray()
    ranked = np.where(chosen.toarray() > truth, -1, scores)[truth.any(axis=1)]
    expected = ndcg_score(truth[truth.any(axis=1)], ranked, k=10, ignore_ties=True)
    quality = held.quality(lambda x: np.tile(-scores, (x.shape[0], 1)), scores)
    assert (quality.ndcg, quality.popularity_ndcg) == pytest.approx((expected, expected))


@pytest.mark.parametrize("with_svd", [False, True])
def test_random_clicks_are_not_reported_to_beat_popularity(with_svd):
    chosen = csr_array(np.random.default_rng(0).random((600, 80)) < np.linspace(0.4, 0.01, 80))
    found = bigsvd.recommend(chosen, bigsvd.svd(chosen, rank=30) if with_svd else None).attrs
    assert found["ndcg"] < found["popularity_ndcg"] * (0.7 if with_svd else 1.03)
    assert with_svd or found["ndcg"] > 0.95 * found["popularity_ndcg"]


def test_ratings_list_what_is_chosen_and_liked_on_any_scale(rated):
    result = bigsvd.impute(rated, method="factor", rank=2, **RATINGS)
    lists = result.recommend(3)
    assert in_own_group(lists) > 0.9
    assert np.mean(lists.labels["item"] // GROUPS % 2 == 0) > 0.9
    assert_allclose(lists, result.predict(lists).to_numpy()[:, :1], rtol=1e-5)
    shifted = rated.assign(rating=rated["rating"] * 50 - 400)
    other = bigsvd.impute(shifted, method="factor", rank=2, **RATINGS).recommend(3)
    assert np.mean(other.labels["item"] == lists.labels["item"]) > 0.98


def test_a_dense_table_of_ratings_is_ranked_only_on_request(rated, tmp_path, monkeypatch):
    table = rated.pivot_table("rating", "user", "item").sample(frac=1, random_state=0) - 3
    with monkeypatch.context() as patch:
        patch.delattr(fitting, "fit_ranker")
        bigsvd.impute(rated, method="factor", rank=1, **RATINGS).predict([(0, 4)])
        bigsvd.impute(table, method="factor", rank=2, ordered=False).model.save(tmp_path / "m.zarr")
    lists = bigsvd.recommend(table, tmp_path / "m.zarr", top=3)
    assert (lists.columns, in_own_group(lists) > 0.9) == (["prediction"], True)
    lists.model.save(tmp_path / "m.zarr")
    assert bigsvd.recommend(table[:1], tmp_path / "m.zarr", top=3).labels.equals(lists.labels[:3])


def test_an_imputer_of_clicks_reports_ndcg_and_no_error(clicks):
    result = bigsvd.impute(clicks.drop_duplicates().assign(rating=1.0), rank=1, **RATINGS)
    assert in_own_group(result.recommend(3)) > 0.95
    summary = result.summary()
    assert summary["diagnostics"]["error"] is None
    assert summary["ranker"]["quality"]["ndcg"] > 0.3
    assert "no error to measure\nNDCG at 10" in repr(result)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1] * 9, "clicks"),
        ([1] * 90 + [2, 3, 5, 9, 400] * 2, "counts"),
        ([0] * 90 + [1] * 10, "counts"),
        ([1, 2, 3, 4, 4, 5, 5] * 30 + [9999], "ratings"),
        ([-1] * 90 + [1] * 10, "ratings"),
    ],
)
def test_values_are_told_apart(values, kind):
    assert Feedback.of(np.array(values, float), absent_missing=True).kind == kind


def test_a_saved_model_serves_new_users_and_those_with_no_history(clicks, lists, tmp_path):
    lists.model.save(tmp_path / "shop.zarr")
    own = clicks[clicks["user"] == 7].assign(user=999)
    today = pd.concat([own, pd.DataFrame({"user": [999, 998], "item": -1})])
    served = bigsvd.recommend(today, tmp_path / "shop.zarr", 5, [999, 998, 997], **CLICKS)
    table, popularity = served.to_pandas(), pd.Series(lists.model.popularity)
    assert_allclose(table.loc[999], lists.to_pandas().loc[7], atol=1e-6)
    popular = lists.model.columns.names[popularity.nlargest(2).index].tolist()
    assert popular[0] in clicks["item"].value_counts().index[:GROUPS]
    for user in (998, 997):
        assert table.loc[user].index.get_level_values("item")[:2].tolist() == popular
    assert served.attrs == lists.attrs


def test_an_imputer_saves_and_pickles_its_ranker_and_not_its_input(rated, tmp_path):
    result = bigsvd.impute(rated, method="factor", rank=1, **RATINGS)
    copy = pickle.loads(pickle.dumps(result.model))
    result.model.save(tmp_path / "tastes.zarr")
    assert copy.ranking.pending is None
    for model in (copy, tmp_path / "tastes.zarr"):
        served = bigsvd.recommend(rated[rated["user"] == 9], model, **RATINGS)
        assert served.labels.equals(result.recommend(users=9).labels)


@pytest.mark.parametrize(
    ("fit", "options"), [(bigsvd.svd, {}), (bigsvd.pca, {"scale": True, "log1p": True})]
)
def test_an_svd_lists_the_best_cells_of_the_rebuilt_rows(clicks, fit, options):
    x = bigsvd.read(clicks, **CLICKS)
    model = fit(x, rank=GROUPS, **options)
    rebuilt = model.reconstruct(x).to_numpy()
    rebuilt = np.where(x.to_numpy(), -np.inf, np.log1p(rebuilt) if options else rebuilt)
    lists = bigsvd.recommend(clicks, model, top=3, **CLICKS)
    assert_allclose(lists.to_numpy().reshape(-1, 3), -np.sort(-rebuilt)[:, :3], atol=1e-4)
    assert lists.attrs["ndcg"] > lists.attrs["popularity_ndcg"]
    assert in_own_group(bigsvd.similar(model=model, top=2, items=[4, 5, 6, 7])) == 1


def test_similar_items_have_the_highest_shrunk_cosines(lists):
    vectors = lists.model.factors / np.linalg.norm(lists.model.factors, axis=0)
    vectors *= np.sqrt(lists.model.popularity / (lists.model.popularity + 5))
    cosines = vectors.T @ vectors - 9 * np.eye(vectors.shape[1])
    similar = bigsvd.similar(model=lists, top=3)
    assert list(similar.labels) == ["item", "similar", "rank"]
    assert_allclose(similar.to_numpy().reshape(-1, 3), -np.sort(-cosines)[:, :3], atol=1e-5)
    assert in_own_group(lists.model.similar(2, items=[4, 5, 6, 7])) == 1
    with pytest.raises(ParameterError, match="items names -3"):
        lists.model.similar(items=-3)


def test_tiny_and_bad_inputs(clicks):
    lists = bigsvd.recommend(pd.DataFrame({"user": [1, 1, 2], "item": ["a", "b", "a"]}), **CLICKS)
    assert (lists.labels.to_numpy().tolist(), lists.attrs["ndcg"]) == ([[2, "b", 1]], None)
    assert len(bigsvd.recommend(csr_array((5, 4)), top=1)) == 5
    with pytest.raises(CellError, match="infinit"):
        bigsvd.recommend(csr_array([[1, 0], [0, np.inf]]))
    with pytest.raises(BudgetError, match="ranking"):
        bigsvd.recommend(bigsvd.read(clicks, **CLICKS), memory="200kB")


def test_little_memory_costs_components_and_never_the_imputer(rated, tmp_path, caplog):
    x = bigsvd.read(rated, **RATINGS)
    assert bigsvd.similar(x, top=1, memory="1.8MB").model.settings.rank <= 128
    assert "memory has room for" in caplog.text
    result = bigsvd.impute(x, method="factor", rank=1, memory="1MB")
    result.model.save(tmp_path / "tastes.zarr")
    assert "has no ranker" in caplog.text
    assert in_own_group(bigsvd.recommend(x, tmp_path / "tastes.zarr", top=3)) > 0.9


def test_blocks_threads_and_workers_give_the_same_lists(clicks, lists, client, monkeypatch):
    plan = components.plan_sweep
    blocks = {"edges": np.array([0, 30, 110, 200]), "threads": 2}
    monkeypatch.setattr(components, "plan_sweep", lambda *x: replace(plan(*x), **blocks))
    found = bigsvd.recommend(clicks, top=5, **CLICKS)
    assert_allclose(found, lists, atol=1e-3)
    assert found.attrs == pytest.approx(lists.attrs, rel=1e-2)


def test_commands_and_pipelines_report_ndcg_and_keep_the_model(
    clicks, lists, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    clicks.to_csv("clicks.csv", index=False)
    line = "recommend clicks.csv --long user,item --users 3,8 --save-model shop.zarr -o a.parquet"
    printed = json.loads(CliRunner().invoke(main, [*line.split(), "--json"]).stdout)
    assert printed["ndcg"] == pytest.approx(lists.attrs["ndcg"])
    assert pd.read_parquet("a.parquet")["user"].unique().tolist() == [3, 8]
    CliRunner().invoke(main, ["similar", "--model", "shop.zarr", "--items", "4", "-o", "b.csv"])
    assert pd.read_csv("b.csv")["similar"].equals(lists.model.similar(items=4).labels["similar"])
    stage = "{use: recommend, input: clicks.csv, long: [user, item], expect: {ndcg: 0.99}}"
    (tmp_path / "shop.yaml").write_text(f"name: shop\noutput: out\nstages:\n  top: {stage}\n")
    with pytest.raises(CheckError, match=f"ndcg is {printed['ndcg']:.6g}"):
        bigsvd.run("shop.yaml")


def test_lists_of_movielens_clicks_reach_those_of_tuned_als():
    from benchmarks.race_lists import ndcg

    lines = pd.read_csv(data_file("impute/movielens_small.csv"))
    held = np.random.default_rng(0).random(len(lines)) < 0.2
    assert ndcg(bigsvd.recommend(lines[~held], **CLICKS).labels, lines[held]) >= 0.345
