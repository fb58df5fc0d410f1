"""Batches of any size give the answer of one fit on all the rows."""

import json
import warnings
import weakref
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import bigsvd
from bigsvd.errors import AccuracyWarning, InputError
from tests.known import with_spectrum


def sample(m, n, seed=0):
    random = np.random.default_rng(seed)
    drifting = np.linspace(0, 3, m)[:, None] * random.standard_normal(n)
    return random.standard_normal((m, n)) * np.arange(n, 0, -1) + drifting + 100


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    sizes=st.lists(st.integers(1, 40), min_size=1, max_size=6),
    first=st.integers(4, 40),
    n=st.integers(3, 60),
    center=st.booleans(),
    scale=st.booleans(),
    method=st.sampled_from(["auto", "gram", "tsqr"]),
    kind=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_batches_give_one_fit(sizes, first, n, center, scale, method, kind):
    x = sample(first + sum(sizes), n)
    fit = bigsvd.pca if center else bigsvd.svd
    head, *batches = np.split(x, np.cumsum([first, *sizes])[:-1])
    model = fit(kind(head), rank=3, scale=scale, method=method, tol=1e-8)
    for batch in batches:
        model = model.update(kind(batch))
    a = (x - center * x.mean(axis=0)) / (x.std(axis=0, ddof=1) if scale else 1)
    _, values, vectors = np.linalg.svd(a, full_matrices=False)
    assert model.n_rows == len(x)
    assert_allclose(model.singular_values, values[:3], rtol=1e-8)
    assert_allclose(np.abs(np.sum(model.components * vectors[:3], axis=1)), 1, atol=1e-6)
    assert_allclose(model.explained_variance_ratio, values[:3] ** 2 / np.sum(values**2), rtol=1e-6)


def test_single_rows_through_saves_and_loads(tmp_path):
    x = sample(30, 6)
    model = bigsvd.pca(x[:2])
    for row in x[2:]:
        model = model.update(row[None])
        if model.n_rows % 10 == 0:
            model.save(tmp_path / "model.zarr")
            model = bigsvd.load(tmp_path / "model.zarr")
    assert_allclose(model.singular_values, np.linalg.svd(x - x.mean(0), compute_uv=False))


def test_forgetting_is_a_weighted_fit():
    x = sample(90, 5)
    model = bigsvd.pca(x[:30], rank=3).update(x[30:60], forget=0.5).update(x[60:], forget=0.5)
    weights = np.repeat([0.25, 0.5, 1], 30)
    mean = weights @ x / weights.sum()
    exact = np.linalg.svd((x - mean) * np.sqrt(weights)[:, None], compute_uv=False)
    assert_allclose(model.mean, mean)
    assert_allclose(model.singular_values, exact[:3])


def test_components_keep_their_signs_while_the_largest_entry_changes():
    t = np.random.default_rng(0).standard_normal((400, 1))
    model = bigsvd.pca(t[:100] * [1, -0.9], rank=1)
    later = model.update(t[100:] * [1, -1.3])
    assert later.components[0] @ model.components[0] > 0.9
    assert later.components[0, 1] < -later.components[0, 0] < 0


def test_tiny_components_survive_streaming():
    x = with_spectrum(200, 5, [1, 1e-3, 1e-6, 1e-10])[np.random.default_rng(0).permutation(200)]
    model = bigsvd.pca(x[:50], rank=4).update(x[50:51]).update(x[51:])
    assert_allclose(model.singular_values, [1, 1e-3, 1e-6, 1e-10], rtol=1e-4)


def true_error(model, x):
    x = (x - model.mean) / model.scale
    exact = np.sqrt(np.linalg.eigvalsh(x @ x.T)[::-1][: model.rank])
    return np.abs(model.singular_values / exact - 1).max()


@pytest.mark.parametrize(
    ("fit", "power", "scale", "kind"),
    [
        (bigsvd.pca, 1, False, np.float32),
        (bigsvd.pca, 0.5, True, np.asarray),
        (bigsvd.svd, 0.7, False, sparse.csr_array),
    ],
)
def test_a_truncated_state_reports_an_error_that_holds_and_is_near(
    fit, power, scale, kind, tmp_path, monkeypatch
):
    monkeypatch.setattr("bigsvd.decompose.update.SPARE_COMPONENTS", 30)
    random = np.random.default_rng(0)
    x = random.standard_normal((400, 300)) * np.arange(1.0, 301) ** -power
    x = x @ random.standard_normal((300, 500)) + 0.1
    model = fit(kind(x[:100]), rank=4, method="krylov", scale=scale)
    with warnings.catch_warnings(record=True, action="always") as warned:
        for stop in range(120, 401, 20):
            model = model.update(kind(x[stop - 20 : stop]))
            assert true_error(model, x[:stop]) <= model.diagnostics.error
            if stop == 200:
                model.save(tmp_path / "model.zarr")
                model = bigsvd.load(tmp_path / "model.zarr")
    assert model.diagnostics.error < min(20 * true_error(model, x), 0.05)
    assert 1 <= len(warned) <= 3
    assert "not whole" in str(warned[0].message)
    json.dumps(model.summary(), allow_nan=False)


def test_very_wide_rows_update_in_little_memory_with_an_error_that_holds():
    random = np.random.default_rng(0)
    x = random.standard_normal((50, 30_000), np.float32) / np.arange(1, 30_001, dtype="f")
    model = bigsvd.pca(x[:30], rank=3, method="krylov", memory="60MB")
    first = weakref.ref(model)
    with pytest.warns(AccuracyWarning):
        model = model.update(x[30:40]).update(x[40:])
    assert first() is None  # The plans that did not fit must not keep it alive.
    assert model.moments.dropped is None
    assert true_error(model, x) <= model.diagnostics.error


def test_a_pattern_that_every_update_drops_shows_in_the_error(monkeypatch):
    """Each batch has less of it than of any kept component, and together they have the most."""
    monkeypatch.setattr("bigsvd.decompose.update.SPARE_COMPONENTS", 0)
    x = np.zeros((100, 200))
    x[:40, :40], x[40:, -1] = np.diag(np.linspace(4, 3, 40)), 1
    model = bigsvd.svd(x[:40], rank=2, method="krylov")
    with pytest.warns(AccuracyWarning):
        model = reduce(type(model).update, np.split(x[40:], 20), model)
    assert 0.4 < true_error(model, x) <= model.diagnostics.error


def test_a_truncated_state_that_lost_nothing_is_exact():
    x = with_spectrum(60, 3000, [3, 2, 1]) + 7
    model = bigsvd.pca(x[::2], rank=3, method="krylov").update(x[1::2])
    assert_allclose(model.singular_values, [3, 2, 1])
    assert model.diagnostics.converged


def test_a_wide_matrix_of_few_rows_updates_exactly():
    x = sample(60, 5000)
    model = bigsvd.pca(x[:20], rank=3, scale=True).update(x[20:21]).update(x[21:])
    exact = np.linalg.svd((x - x.mean(0)) / x.std(0, ddof=1), compute_uv=False)
    assert_allclose(model.singular_values, exact[:3])
    assert model.diagnostics.converged


def test_new_rows_match_by_name_and_must_have_every_column():
    frame = pd.DataFrame(sample(40, 3), columns=["a", "b", "c"])
    model = bigsvd.pca(frame[:20])
    whole = bigsvd.pca(frame).singular_values
    assert_allclose(model.update(frame[20:][["c", "a", "b"]]).singular_values, whole)
    with pytest.raises(InputError, match="'c'"):
        model.update(frame[20:][["a", "b"]])
    with pytest.raises(InputError, match=r"column 1 \('b'\).*impute"):
        model.update(frame[20:].assign(b=np.nan))
    with pytest.raises(InputError, match="had none"):
        bigsvd.pca(frame[:20].assign(b=np.nan)).update(frame[20:])
    assert model.update(frame[20:] * np.nan).n_rows == 20
