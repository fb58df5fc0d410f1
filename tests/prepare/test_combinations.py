"""Random combinations of the steps, on dense and sparse data, against the same steps in NumPy."""

import warnings
from dataclasses import dataclass, field

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bigsvd
from bigsvd.errors import AccuracyWarning

ROWS, FIRST, BASE_ROWS, RANK = 84, 60, 48, 3
DATES = pd.date_range("2000", periods=ROWS, freq="MS")
MONTHS, DAYS = DATES.month.to_numpy(), (DATES - DATES[0]).days.to_numpy(float)
CONTAINERS = ("csr", "csc", "by rows", "by columns")


def random_case(seed):
    """Return counts with seasons and a trend, and the options of a fit."""
    random = np.random.default_rng(seed)
    n = random.choice([14, 150])
    causes = np.column_stack([random.normal(size=(ROWS, RANK)), np.sin(MONTHS), DAYS / 2000])
    rates = np.exp(causes * [0.6, 0.45, 0.3, 0.3, 0.4] @ random.normal(size=(5, n)) + 1)
    x = random.poisson(rates).astype(float)
    choices = {
        "gaps": "mean",
        "min_total": np.quantile(x.sum(axis=1), 0.03),
        "normalize": str(random.choice(["total", "l2"])),
        "log1p": True,
        "features": [int(j) for j in np.flatnonzero(random.random(n) < 0.8)],
        "anomaly": "month",
        "base": "2000..2003",
        "detrend": True,
        "scale": True,
        "clip": 2.5,
        "weights": random.uniform(0.5, 2, n).tolist(),
        "rotate": "varimax",
        "whiten": True,
    }
    options = {name: value for name, value in choices.items() if random.random() < 0.5}
    if "anomaly" not in options:
        options.pop("base", None)
    if "gaps" in options:
        x[12:][random.random((ROWS - 12, n)) < 0.04] = np.nan
    return x, options


def contained(x, kind, start=0):
    dates = DATES[start : start + len(x)]
    if kind.startswith("by"):
        chunks = {"time": 25} if kind == "by rows" else {"cell": 40}
        return xr.DataArray(x, {"time": dates}, ("time", "cell")).chunk(chunks)
    labels = pd.DataFrame({"time": dates}, dates.astype(str))
    return anndata.AnnData(sparse.csr_matrix(x).asformat(kind), labels)


@dataclass
class Recipe:
    """The steps in NumPy. It learns from the first rows that it is given, and keeps that."""

    options: dict
    centered: bool
    learnt: dict = field(default_factory=dict)

    def __call__(self, x):
        """Return which rows pass, those rows prepared, and the function that undoes the steps."""
        asked, learn = self.options.get, self.learnt.setdefault
        passes = np.nansum(x, axis=1) >= asked("min_total", 0)
        x, (rows,) = x[passes], passes.nonzero()
        periods = MONTHS[rows] if asked("anomaly") else np.zeros(len(rows))

        def normals(name, x, used):
            means = learn(name, pd.DataFrame(x[used]).groupby(periods[used]).mean())
            return means.loc[periods].to_numpy()

        x = np.where(np.isnan(x), normals("fills", x, rows >= 0), x)
        sizes, offset, kept = 1, 0, asked("features", slice(None))
        if asked("normalize") == "total":
            sizes = x.sum(axis=1, keepdims=True) / learn("total", np.median(x.sum(axis=1)))
        elif asked("normalize"):
            sizes = np.linalg.norm(x, axis=1, keepdims=True)
        x = (np.log1p(x / sizes) if asked("log1p") else x / sizes)[:, kept]
        if asked("anomaly"):
            offset = normals("normals", x, rows < (BASE_ROWS if asked("base") else ROWS))
        if asked("detrend"):
            slope, level = learn("line", np.polyfit(DAYS[rows], x - offset, 1))
            offset = offset + level + DAYS[rows, None] * slope
        x = x - offset
        scale = learn("scale", x.std(axis=0, ddof=1) if asked("scale") else 1)
        if asked("clip"):
            middle = learn("middle", x.mean(axis=0) * self.centered)
            x = x.clip(middle - asked("clip") * scale, middle + asked("clip") * scale)
        mean = learn("mean", x.mean(axis=0) * self.centered)
        factors = (np.array(asked("weights"))[kept] if asked("weights") else 1) / scale

        def undo(prepared):
            rebuilt = prepared / factors + mean + offset
            return (np.expm1(rebuilt) if asked("log1p") else rebuilt) * sizes

        return passes, (x - mean) * factors, undo

    def decomposed(self, x):
        """Return the singular values, and the matrix that turns prepared rows into U."""
        _, values, axes = np.linalg.svd(self(x)[1], full_matrices=False)
        values, axes = values[:RANK], axes[:RANK].T
        turn = varimax(axes * values) if self.options.get("rotate") else np.eye(RANK)
        lengths = np.linalg.norm(values[:, None] * turn, axis=0)
        order = np.argsort(-lengths)
        return lengths[order], axes / values @ turn[:, order]


def varimax(loadings):
    """Kaiser's own method, which turns each pair of columns by its best angle, again and again."""
    units, turn = loadings / np.linalg.norm(loadings, axis=1, keepdims=True), np.eye(RANK)
    for pair in [[0, 1], [0, 2], [1, 2]] * 100:
        squares = (units @ turn[:, pair] @ [1, 1j]) ** 2
        angle = np.angle(np.mean(squares**2) - np.mean(squares) ** 2) / 4
        turn[:, pair] @= [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return turn


def check(seed, folder, **more):
    (x, options), kind, centered = random_case(seed), CONTAINERS[seed % 4], seed % 5 > 0
    fit, recipe = bigsvd.pca if centered else bigsvd.svd, Recipe(options, centered)
    fitted = fit(contained(x[:FIRST], kind), rank=RANK, tol=1e-9, **options, **more)
    fitted.save(folder / "model.zarr")
    model, (values, to_left) = bigsvd.load(folder / "model.zarr"), recipe.decomposed(x[:FIRST])
    assert model.id == fitted.id
    assert_allclose(model.singular_values, values, rtol=1e-6)

    # New rows, which come in another kind of container than those of the fit.
    whole, (passes, prepared, undo) = contained(x, CONTAINERS[seed % 4 ^ seed // 4 % 2]), recipe(x)
    scores = model.transform(whole).to_numpy()
    assert_array_equal(np.isnan(scores).any(axis=1), ~passes)
    scores, lengths = scores[passes], (model.n_rows - 1) ** 0.5 if "whiten" in options else values
    expected = prepared @ to_left * lengths
    assert_allclose(scores * np.sign(np.sum(scores * expected, axis=0)), expected, atol=1e-4)
    axes = np.linalg.qr(to_left)[0]
    rebuilt = model.reconstruct(whole).to_numpy()[passes]
    assert_allclose(rebuilt, undo(prepared @ axes @ axes.T), rtol=1e-4, atol=1e-4)
    if options.keys().isdisjoint(["normalize", "log1p", "clip", "anomaly", "detrend"]):
        offset, matrix = model.projection
        complete = ~np.isnan(x[passes]).any(axis=1)
        assert_allclose(((x[passes] - offset) @ matrix)[complete], scores[complete], atol=1e-8)

    with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
        model = model.update(contained(x[FIRST:70], kind, FIRST))
        model = model.update(contained(x[70:], kind, 70))
    kept = {"total": recipe.learnt["total"]} if "total" in recipe.learnt else {}
    truth = Recipe(options, centered, kept).decomposed(x)[0]
    assert np.abs(model.singular_values / truth - 1).max() <= model.diagnostics.error + 1e-8
    if options.keys().isdisjoint(["gaps", "clip"]) and model.moments.whole:
        assert model.diagnostics.error < 1e-6


@pytest.mark.parametrize("seed", [*range(12), 27])
def test_a_fit_its_file_and_its_updates_agree_with_numpy(seed, tmp_path):
    check(seed, tmp_path)


@pytest.mark.parametrize("seed", [9, 27])
def test_so_they_do_on_a_cluster(seed, tmp_path, client):
    check(seed, tmp_path, scratch=tmp_path)
