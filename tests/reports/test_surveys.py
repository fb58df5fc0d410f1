"""The two sweeps behind a report, against NumPy on the whole matrix."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import bigsvd
from bigsvd.execution.context import budget_for
from bigsvd.reports import gaps, rows


@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_array, lambda x: da.from_array(x, (70, 3))]
)
@pytest.mark.parametrize("whiten", [False, True])
def test_scores_are_sampled_but_the_outliers_come_from_all_rows(monkeypatch, form, whiten):
    monkeypatch.setattr(rows, "SAMPLE", 50)
    monkeypatch.setattr("bigsvd.execution.planner.BLOCK_BYTES", 2000)
    x = np.random.default_rng(0).standard_t(3, (500, 8)) * np.arange(8, 0, -1)
    model = bigsvd.pca(x, rank=3, whiten=whiten)
    found = rows.survey_rows(model, form(x), [0, 2], budget_for())
    u, s, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    np.testing.assert_array_equal(found.positions // 10, np.arange(50))
    expected = u[found.positions, 2] * (np.sqrt(499) if whiten else s[2])
    np.testing.assert_allclose(np.abs(found.scores[2]), np.abs(expected), 1e-6)
    residuals, t2 = np.linalg.norm((u * s)[:, 3:], axis=1), 499 * (u[:, :3] ** 2).sum(axis=1)
    for outliers, values in ((found.by_residual, residuals), (found.by_t2, t2)):
        np.testing.assert_array_equal(outliers.index, np.argsort(-values)[: rows.OUTLIERS])
        np.testing.assert_allclose(outliers, values[outliers.index], 1e-6)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 60), st.integers(1, 40), st.sampled_from(["rows", "columns", "ratings"]))
def test_gaps_are_counted_in_their_patches(m, n, layout):
    missing = np.random.default_rng(m * n).random((m, n)) < 0.3
    x = np.where(missing, np.nan, 1)
    matrix = {
        "rows": lambda: bigsvd.read(da.from_array(x, (7, n))),
        "columns": lambda: bigsvd.read(da.from_array(x, (m, 3))),
        "ratings": lambda: bigsvd.read(sparse.csr_array(1.0 * ~missing), absent="missing"),
    }[layout]()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gaps, "BINS", 4)
        patch.setattr("bigsvd.execution.planner.BLOCK_BYTES", 600)
        found = gaps.survey_gaps(matrix.data, budget_for())
    np.testing.assert_array_equal(found.by_column, missing.sum(axis=0))
    down, across = found.shares.shape
    for i, j in np.ndindex(down, across):
        band = missing[i * m // down : (i + 1) * m // down]
        share = band[:, j * n // across : (j + 1) * n // across].mean()
        assert found.shares[i, j] == pytest.approx(share)
