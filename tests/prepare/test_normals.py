"""A model of anomalies learns its normals from every row, and invents none."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from bigsvd.errors import InputError
from tests.models.fields import anomalies, field, flat, leading
from tests.workflow.project import Project, day


@pytest.mark.parametrize("verb", ["transform", "reconstruct", "left_vectors", "outliers", "drift"])
@pytest.mark.parametrize("drop", [False, True])
def test_a_month_with_no_observed_row_is_refused(verb, drop, tmp_path):
    maps = field()
    fitted = maps.where(maps.time.dt.month != 7, drop=drop)
    bigsvd.pca(fitted, rank=2, anomaly="month").save(tmp_path / "m.zarr")
    with pytest.raises(InputError, match=r"2015-07-01.*month 7"):
        getattr(bigsvd.load(tmp_path / "m.zarr"), verb)(maps[5:8])


def test_the_empty_rows_of_an_unobserved_month_have_empty_scores():
    maps = field()
    maps = maps.where(maps.time.dt.month != 7)
    scores = bigsvd.pca(maps, rank=2, anomaly="month").transform(maps).to_numpy()
    assert_array_equal(np.isnan(scores[:, 0]), maps.time.dt.month == 7)


def test_a_leap_day_that_was_never_observed_is_refused():
    days = field(731, freq="D")
    model = bigsvd.pca(days.where(days.time.dt.dayofyear != 366), rank=2, anomaly="dayofyear")
    with pytest.raises(InputError, match="dayofyear 366"):
        model.transform(days[-1:])


@pytest.mark.parametrize("cuts", [[24], [5, 6, 30], [12, 71]])
@pytest.mark.parametrize(
    ("verb", "lon", "options"),
    [
        ("pca", 6, {}),
        ("pca", 6, {"method": "tsqr", "scale": True}),
        ("svd", 6, {"log1p": True}),
        ("pca", 600, {}),
    ],
)
def test_updates_equal_one_fit(cuts, verb, lon, options, tmp_path):
    maps = field(lon=lon)
    model = getattr(bigsvd, verb)(maps[: cuts[0]], rank=3, anomaly="month", **options)
    model.save(tmp_path / "m.zarr")
    model = bigsvd.load(tmp_path / "m.zarr")
    for start, stop in zip(cuts, [*cuts[1:], None], strict=True):
        model = model.update(maps[start:stop])
    x = anomalies(np.log1p(maps) if "log1p" in options else maps)
    x = x / x.std(axis=0, ddof=1) if "scale" in options else x
    left, values, _ = np.linalg.svd(x, full_matrices=False)
    assert_allclose(model.singular_values, values[:3], rtol=1e-6)
    assert_allclose(abs(model.transform(maps).to_numpy()), abs(left * values)[:, :3], atol=1e-4)


def test_daily_normals_are_learnt_again_around_land_and_empty_rows():
    days = field(800, freq="D").astype("f4")
    days[:, 0, 0] = days[[3, 500]] = np.nan
    model = bigsvd.pca(days[:400], rank=3, anomaly="dayofyear").update(days[400:])
    x = anomalies(days.dropna("time", how="all").astype(float), "dayofyear")[:, 1:]
    assert_allclose(model.singular_values, leading(x), rtol=1e-5)


def test_forgotten_rows_count_less_in_the_normals():
    maps = field()
    model = bigsvd.pca(maps[:30], rank=3, anomaly="month").update(maps[30:], forget=0.25)
    x = anomalies(maps, weights=np.repeat([0.25, 1], [30, 42]))
    assert_allclose(model.singular_values, leading(x))


def test_a_model_with_no_counts_keeps_its_own_normals(tmp_path):
    archive = Path(__file__).parents[1] / "released/0.2.0.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    model = bigsvd.load(tmp_path / "models/anomalies.zarr")
    warmer = xr.load_dataarray(tmp_path / "in/field.nc") + 3
    assert_array_equal(
        model.update(warmer).preparation.steps[-1].state["normals"],
        model.preparation.steps[-1].state["normals"],
    )


@pytest.mark.parametrize("forget", [1, 0.5])
def test_a_nightly_job_absorbs_a_new_month(forget, tmp_path):
    project = Project(tmp_path).write(f"""
        output: out
        stages:
          rows: {{use: read, path: "in/*.nc"}}
          model: {{use: pca, input: rows, rank: 3, anomaly: month, update: true, forget: {forget}}}
          scores: {{use: transform, model: model, input: rows, partition: date}}
    """)
    maps = field(40, freq="6D")
    (tmp_path / "in").mkdir()
    for number in range(4):
        maps[10 * number : 10 * number + 10].to_netcdf(tmp_path / f"in/{day(number)}.nc")
        assert not number or project.run().status == "published"
    x = anomalies(maps, weights=np.repeat(float(forget) ** np.arange(3, -1, -1), 10))
    assert_allclose(project.model().singular_values, leading(x), rtol=1e-6)
    assert project.read("scores").shape == (len(flat(maps)), 3)
