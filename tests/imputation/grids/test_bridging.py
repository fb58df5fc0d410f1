"""Empty rows of maps and wide matrices, where a model of single rows is best for the other gaps."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigsvd
from bigsvd.imputation.grids.bridging import Bridging, States
from bigsvd.imputation.grids.solver import System
from bigsvd.imputation.ordered.order import Order
from bigsvd.imputation.rows.gaussian import Gaussian

EMPTY = [0, 30, 31, 55]


def rms(values):
    return np.sqrt(np.mean(values**2))


def days(cells, season):
    """Return 80 days of a cycle of this amplitude, a mode that is white in time, and noise; and
    the same with gaps and some empty days."""
    random = np.random.default_rng(0)
    scores = np.column_stack([season * np.cos(np.arange(80) / 8), random.standard_normal(80)])
    truth = scores @ random.standard_normal((2, cells)) + 0.1 * random.standard_normal((80, cells))
    seen = np.where(random.random(truth.shape) < 0.3, np.nan, truth)
    seen[EMPTY] = np.nan
    return truth, seen


@pytest.fixture
def no_kriging(monkeypatch):
    monkeypatch.setattr(System, "__init__", lambda *_: pytest.fail("white residuals were kriged"))


def test_the_states_of_empty_rows_are_the_dense_gaussian_conditional():
    random, steps, starts = np.random.default_rng(0), np.arange(12), np.array([0, 7])
    model = Bridging(np.array([0.9, 0.3, 0]), np.array([0.8, 0.99, 0.5]), 1.0, 16)
    values, noise = random.standard_normal((12, 3)), random.uniform(0, 2, (12, 3))
    empty = np.isin(steps, [0, 3, 4, 7, 11])
    found = model._smoothed(States(values / (1 + noise), noise / (1 + noise), empty), starts)
    for i, (rho, share) in enumerate(zip(model.persistence, model.share, strict=True)):
        linked = rho ** abs(steps - steps[:, None]) * ((steps < 7) == (steps[:, None] < 7))
        prior = share * linked + (1 - share) * np.eye(12)
        across = prior[empty][:, ~empty]
        gain = across @ np.linalg.inv((prior + np.diag(noise[:, i]))[~empty][:, ~empty])
        np.testing.assert_allclose(found.means[empty, i], gain @ values[~empty, i], atol=1e-12)
        np.testing.assert_allclose(found.variances[empty, i], 1 - np.sum(gain * across, axis=1))


def test_a_row_model_with_no_factors_carries_each_column_across():
    model = Bridging(np.array([0.999, 0]), np.array([0.999, 0.5]), 1.0, 16)
    rows = Gaussian.start(np.random.default_rng(0).standard_normal((500, 2)), 0, None)
    window = Order().window(np.array([[1, 1], [np.nan, np.nan], [2, 2]]), 0)
    assert model.expected(window, rows)[1] == pytest.approx([1.5, 0], abs=0.01)
    assert model.variance(window, rows)[1] == pytest.approx([0, 1], abs=0.01)
    assert model.draw(window, rows, np.random.default_rng(0))[1, 0] == pytest.approx(1.5, abs=0.2)


@pytest.mark.usefixtures("no_kriging")
def test_dated_days_are_filled_even_if_their_order_tells_nothing():
    truth, seen = days(225, 0)
    time = {"time": pd.date_range("2020", periods=80)}
    result = bigsvd.impute(xr.DataArray(seen.reshape(80, 15, 15), time, ("time", "y", "x")))
    misses, std = result.filled.to_numpy() - truth, result.std.to_numpy()
    assert result.diagnostics.empty_rows == 0
    assert rms(misses[EMPTY]) < 1.05 * rms((np.nanmean(seen, axis=0) - truth)[EMPTY])
    assert rms(std[EMPTY]) == pytest.approx(1, abs=0.25)
    assert rms(np.delete(misses, EMPTY, 0)[np.delete(np.isnan(seen), EMPTY, 0)]) < 0.11


@pytest.mark.usefixtures("no_kriging")
def test_unlabelled_rows_of_a_wide_matrix_are_filled_only_if_order_helps(tmp_path):
    truth, seen = days(2100, 4)
    result, gaps = bigsvd.impute(seen), np.isnan(seen)
    filled, std = result.filled.to_numpy(), result.std.to_numpy()
    np.testing.assert_array_equal(filled[~gaps], seen[~gaps])
    np.testing.assert_array_equal(result.mask.to_numpy(), gaps)
    assert rms((filled - truth)[EMPTY]) < 1.3  # The white mode gives 1, and column means 3.
    assert rms(std[EMPTY]) == pytest.approx(1.1, abs=0.3)
    true_error = rms(((filled - truth) / truth.std(axis=0))[gaps])
    assert result.diagnostics.error == pytest.approx(true_error, rel=0.4)
    assert rms((result.draw(0).to_numpy() - filled)[gaps] / std[gaps]) == pytest.approx(1, abs=0.2)
    result.model.save(tmp_path / "model.zarr")
    again = bigsvd.impute(seen, model=tmp_path / "model.zarr")
    assert again.diagnostics.empty_rows == 0
    np.testing.assert_allclose(again.filled.to_numpy(), filled, atol=0.05)
    order = np.random.default_rng(0).permutation(80)
    for shuffled in (result.model.fill(seen[order]), bigsvd.impute(seen[order]).filled):
        np.testing.assert_array_equal(
            np.isnan(shuffled.to_numpy()).any(axis=1), np.isin(order, EMPTY)
        )
