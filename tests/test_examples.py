"""The example pipelines run as shipped, and their results agree with NumPy's."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.neighbors import NearestCentroid

import bigsvd
from tests.known import ROOT


@pytest.fixture
def run(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "pipelines", tmp_path / "pipelines")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # restores the path, to which a pipeline adds its folder

    def results(name, **params):
        bigsvd.run(f"pipelines/{name}.yaml", params=params)
        latest = Path("results", name, "latest")
        assert "<img" in (latest / "report.html").read_text("utf-8")
        return latest

    return results


def test_ratings_recommends_unseen_items_of_each_users_taste(run):
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((80, 60)) < 0.4)
    stars = np.where(users % 2 == items % 2, 4, 1) + rng.integers(0, 2, len(users))
    rated = pd.DataFrame({"userId": users, "movieId": items, "rating": stars, "timestamp": 0})
    rated.to_csv("ratings.csv", index=False)
    top = pd.read_csv(run("ratings", path="ratings.csv") / "top.csv")
    assert len(top) == 80 * 10
    assert top.merge(rated, on=["userId", "movieId"]).empty
    assert (top["userId"] % 2 == top["movieId"] % 2).mean() > 0.98


def test_picture_is_rebuilt_in_colour_from_its_factors(run):
    pixels = load_sample_image("china.jpg")[::3, ::3]
    Image.fromarray(pixels).save("photo.png")
    latest = run("picture", path="photo.png", rank=20)
    u, s, v = np.linalg.svd(pixels.reshape(len(pixels), -1).astype(float), full_matrices=False)
    expected = ((u * s)[:, :20] @ v[:20]).reshape(pixels.shape).clip(0, 255)
    np.testing.assert_allclose(Image.open(latest / "rebuilt.png"), expected, atol=1)
    stored = bigsvd.read(latest / "factors.zarr").to_numpy().reshape(pixels.shape)
    np.testing.assert_allclose(stored.clip(0, 255), expected, atol=1)


def test_documents_fall_into_their_groups(run):
    scores = pd.read_csv(run("documents") / "scores.csv")
    points, groups = scores.filter(like="PC"), scores["group"]
    assert NearestCentroid().fit(points, groups).score(points, groups) > 0.8


def test_documents_come_from_a_folder(run):
    rng = np.random.default_rng(0)
    words = {"sea": "wave tide reef sail hull", "sky": "cloud wind star moon kite"}
    for group, i in np.broadcast(np.array(list(words))[:, None], np.arange(8)):
        Path("texts", group).mkdir(parents=True, exist_ok=True)
        Path("texts", group, f"{i}.txt").write_text(" ".join(rng.choice(words[group].split(), 6)))
    scores = pd.read_csv(run("documents", folder="texts") / "scores.csv")
    assert abs(np.corrcoef(scores["PC1"], scores["group"] == "sea")[0, 1]) > 0.95


def test_climate_gives_area_weighted_eofs(run):
    places = {
        "time": pd.date_range("2000", periods=24, freq="MS"),
        "lat": [0, 30, 60],
        "lon": range(5),
    }
    field = xr.DataArray(np.random.default_rng(0).normal(size=(24, 3, 5)), places, name="sst")
    field[:, 1, 2] = np.nan
    field.to_netcdf("sst.nc")
    latest = run("climate", path="sst.nc")
    weighted = (field - field.mean("time")) * np.sqrt(np.cos(np.radians(field.lat)))
    expected = np.linalg.svd(weighted.fillna(0).values.reshape(24, -1), compute_uv=False)
    np.testing.assert_allclose(bigsvd.load(latest / "eofs.zarr").singular_values, expected[:6])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_enso_agrees_with_xeofs(run):
    xeofs = pytest.importorskip("xeofs")
    latest = run("enso")
    sst = (
        xr.load_dataarray("pipelines/data/sst.nc")
        .sel(lat=slice(60, -50), lon=slice(120, 290))
        .astype(float)
    )
    normals = sst.sel(time=slice("1991", "2020")).groupby("time.month").mean()
    sst = (sst.groupby("time.month") - normals).drop_vars("month")
    sst -= xr.polyval(sst.time, sst.polyfit("time", 1).polyfit_coefficients)
    plain = xeofs.single.EOF(4, use_coslat=True, random_state=0).fit(sst, "time")
    peer = xeofs.single.EOFRotator(4, rtol=1e-12).fit(plain)
    model, variances = bigsvd.load(latest / "eofs.zarr"), peer.explained_variance().values
    np.testing.assert_allclose(model.explained_variance, variances, rtol=1e-4)
    np.testing.assert_allclose(model.variance_errors, variances * (2 / 480) ** 0.5, rtol=1e-4)
    shares = peer.explained_variance_ratio()
    np.testing.assert_allclose(model.explained_variance_ratio, shares, rtol=1e-4)
    indices = (peer.scores() / peer.explained_variance() ** 0.5).values.T
    np.testing.assert_allclose(pd.read_csv(latest / "indices.csv", index_col=0), indices, atol=1e-3)
    maps = peer.components() * (peer.explained_variance() / np.cos(np.radians(sst.lat))) ** 0.5
    patterns = xr.load_dataarray(latest / "patterns.nc")
    np.testing.assert_allclose(patterns, maps.sel(lat=patterns.lat), atol=1e-3)
    assert patterns.units == "°C"
