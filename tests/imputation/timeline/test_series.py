"""Dated tables from end to end: fills in the user's rows, saved models, files and the report."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import bigsvd
from bigsvd import plots
from bigsvd.cli import main
from bigsvd.errors import InputError, ParameterError
from bigsvd.sklearn import Imputer

FITTED = 360
"""The hours that the model is fitted on."""


def sensors(seed, hours=480):
    """Return four sensors that drift slowly and apart, and the same with gaps and empty rows."""
    random = np.random.default_rng(seed)
    values = lfilter([0.25], [1, -0.97], random.normal(size=(hours + 100, 4)), axis=0)[100:]
    truth = pd.DataFrame(values, pd.date_range("2024-01-01", periods=hours, freq="h"), list("abcd"))
    hidden = (random.random(values.shape) < 0.15) | (np.arange(hours) % 40 == 7)[:, None]
    return truth.rename_axis("time"), truth.mask(hidden).rename_axis("time")


TRUTH, SEEN = sensors(0)


def error(filled, seen):
    misses = (filled.to_numpy() - TRUTH.loc[seen.index].to_numpy())[seen.isna().to_numpy()]
    return np.sqrt(np.nanmean(misses**2))


@pytest.fixture(scope="module")
def result():
    """A fit on hours that are shuffled, of which some are absent and one comes twice."""
    again = SEEN.iloc[[100]].assign(a=np.nan, b=TRUTH.b.iloc[100] + 0.1)
    table = pd.concat([SEEN[:FITTED].drop(SEEN.index[[50, 51, 200]]), again])
    return bigsvd.impute(table.sample(frac=1, random_state=0))


@pytest.fixture(scope="module")
def saved(result, tmp_path_factory):
    result.model.save(path := tmp_path_factory.mktemp("series") / "imputer.zarr")
    return path


def test_every_view_comes_back_in_the_rows_as_they_were_given(result):
    seen, filled = result.input.to_pandas(), result.filled.to_pandas()
    gaps = seen.isna().to_numpy()
    assert filled.index.equals(seen.index)
    assert error(filled, seen) < 0.3  # The best possible is about 0.2, and column means give 1.
    assert_array_equal(result.mask.to_numpy(), gaps)
    assert result.diagnostics.gaps == gaps.sum()
    assert_array_equal(result.std.to_numpy() > 0, gaps)
    for view in (result.filled, result.draw(1)):
        assert_array_equal(view.to_numpy()[~gaps], seen.to_numpy()[~gaps])


def test_draws_vary_about_the_fills_by_their_standard_errors(result):
    gaps = result.mask.to_numpy() == 1
    first, second = (result.draw(seed).to_numpy() for seed in (1, 2))
    assert_array_equal(pickle.loads(pickle.dumps(result)).draw(1).to_numpy(), first)
    assert 0.8 < np.std((first - second)[gaps] / result.std.to_numpy()[gaps]) / 2**0.5 < 1.2
    with pytest.raises(ParameterError, match="whole number"):
        result.draw(-1)


def test_the_result_sets_its_error_beside_interpolation(result):
    assert "(interpolation: 0." in repr(result)
    assert "rows in order of time" in repr(result)
    report = bigsvd.report(result)
    assert "Fills in time" in report.html
    assert len(plots.series(result).axes) == 3
    assert "With interpolation" in report.summary()["facts"]


def test_a_saved_model_continues_from_its_last_rows(result, saved):
    model, next_hour = bigsvd.load(saved), SEEN[FITTED : FITTED + 1] * np.nan
    assert model.id == result.model.id
    assert_array_equal(model.fill(next_hour).to_numpy(), result.model.fill(next_hour).to_numpy())
    assert error(model.fill(next_hour), next_hour) < 0.5
    for hours in (-FITTED - 100, 2000):  # These do not follow, so nothing is known of them.
        assert np.isnan(model.fill(next_hour.shift(hours, "h")).to_numpy()).all()


def test_filling_new_rows_moves_the_model_on_to_them(saved):
    rows = SEEN[FITTED:440].assign(sky=["fog"] * 40 + ["sun"] * 40)  # Its runs are no series.
    tonight = bigsvd.impute(rows, model=saved)
    late = bigsvd.impute(SEEN[100:124], model=tonight.model)
    next_hour = SEEN[440:441] * np.nan
    assert late.model.id == bigsvd.load(saved).id
    assert error(late.model.fill(next_hour), next_hour) < 0.5


def test_shuffled_new_rows_are_filled_as_well_as_single_rows(result):
    shuffled = SEEN[FITTED:].dropna(how="all").sample(frac=1, random_state=0)
    by_row = bigsvd.impute(shuffled, model=result.model, ordered=False).filled
    assert error(result.model.fill(shuffled.reset_index(drop=True)), shuffled) <= 1.01 * error(
        by_row, shuffled
    )
    assert error(result.model.fill(shuffled), shuffled) < 0.5 * error(by_row, shuffled)


def test_nothing_leaks_from_one_series_into_another():
    tables = {f"site {i}": sensors(i, 120)[1] for i in range(3)}
    tables["site 1"].iloc[:3] = np.nan
    tables["closed"] = tables["site 0"] * np.nan
    table = pd.concat(tables, names=["site"]).sort_index(level="time", sort_remaining=False)
    result = bigsvd.impute(table)
    assert (result.diagnostics.series_labels, result.diagnostics.series) == (["site"], 4)
    assert result.filled.to_pandas().loc["closed"].isna().all(axis=None)
    others = table.index.get_level_values("site") != "site 1"
    changed = table.mask(np.broadcast_to(others[:, None], table.shape), -table)
    before, after = (result.model.fill(x).to_numpy()[~others] for x in (table, changed))
    assert_allclose(after, before, atol=0.01, equal_nan=False)


def test_a_dated_series_is_filled_as_a_column():
    result = bigsvd.impute(SEEN.a[:100], period=1)
    for filled, hours in (
        (result.filled, SEEN.index[:100]),
        (result.model.fill(SEEN.a[100:130]), SEEN.index[100:130]),
    ):
        assert filled.to_pandas().index.equals(hours)
        assert abs(filled.to_numpy()[:, 0] - TRUTH.a[hours]).max(skipna=False) < 1


def test_an_infinity_is_named_by_its_own_row():
    table = SEEN[::-1].copy()
    table.iloc[3, 1] = np.inf
    with pytest.raises(InputError, match=r"row 3 \(time=2024-01-20 20:00:00\)"):
        bigsvd.impute(table)


def test_the_estimator_takes_rows_as_independent_unless_told():
    values = SEEN[:200].to_numpy()
    assert Imputer().fit(values).model_.diagnostics.method != "temporal"
    assert Imputer(ordered=True).fit(values).model_.diagnostics.method == "temporal"


def test_the_command_line_and_a_pipeline_write_every_view(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SEEN[FITTED:400].to_parquet("new.parquet")
    expected = bigsvd.impute("new.parquet", model=saved)
    flags = "--std std.parquet --mask mask.parquet --draw draw0.parquet --draw draw1.parquet --json"
    command = ["impute", "new.parquet", "--model", str(saved), *flags.split()]
    printed = json.loads(CliRunner().invoke(main, command, catch_exceptions=False).stdout)
    assert printed["diagnostics"]["interpolation_error"] > 0
    stage = {"use": "impute", "input": "new.parquet", "model": str(saved), "format": "parquet"}
    for more in ({}, {"also": ["std", "mask"], "draws": 2}):  # The second run must not be skipped.
        job = {"output": "out", "stages": {"f": stage | more}}
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        bigsvd.run("job.yaml")
    views = {"std": expected.std, "mask": expected.mask, "draw1": expected.draw(1)}
    for name, view in views.items():
        for path in (f"{name}.parquet", f"out/latest/f.{name}.parquet"):
            assert_array_equal(bigsvd.read(path).to_numpy(), view.to_numpy())
