"""Results come back in the data's units, and say so; other data is refused."""

import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose

import bigsvd
from bigsvd.cli import main
from bigsvd.errors import InputError, ParameterError
from tests.models.fields import anomalies, field, flat, leading

STEPS = [
    {"normalize": "total"},
    {"normalize": "l2", "normalize_to": 3, "whiten": True},
    {"log1p": True, "scale": True},
    {"anomaly": "month", "weights": "coslat"},
    {"normalize": "total", "log1p": True, "anomaly": "month", "scale": True, "whiten": True},
]


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("verb", [bigsvd.pca, bigsvd.svd])
def test_all_the_components_rebuild_the_data(verb, steps):
    maps = field()
    maps[3] = np.nan
    rebuilt = verb(maps, **steps).reconstruct(maps).to_xarray()
    assert_allclose(rebuilt, maps, rtol=1e-7)
    assert (rebuilt.name, rebuilt.attrs["units"]) == ("sst", "degC")


def test_few_components_rebuild_sparse_counts_as_numpy_does():
    counts = np.random.default_rng(0).poisson(1.0, (60, 12)).astype(float)
    counts[5] = 0
    totals = counts.sum(axis=1, keepdims=True)
    logs = np.log1p(100 * counts / totals.clip(1))
    left, values, right = np.linalg.svd(logs - logs.mean(axis=0), full_matrices=False)
    expected = np.expm1(left[:, :3] * values[:3] @ right[:3] + logs.mean(axis=0)) * totals / 100
    given = sp.csr_array(counts)
    model = bigsvd.pca(given, rank=3, normalize="total", normalize_to=100, log1p=True, tol=1e-10)
    assert_allclose(model.reconstruct(given).to_numpy(), expected, atol=1e-6)


def test_the_poles_are_rebuilt_in_float32():
    maps = field(1000, freq="D", lon=60).assign_coords(lat=[-90.0, 0, 30, 90]).astype("f4")
    model = bigsvd.pca(maps, rank=1, weights="coslat", method="krylov")
    centred = flat(maps - maps.mean("time")).astype(float)
    weights = np.sqrt(np.cos(np.radians(np.repeat(maps.lat.values, 60))))
    left = np.linalg.svd(centred * weights, full_matrices=False)[0][:, :1]
    rebuilt = model.reconstruct(maps).to_numpy() - flat(maps).mean(axis=0)
    assert_allclose(rebuilt, left @ left.T @ centred, atol=0.02)


def test_scores_with_dates_give_rows_in_the_datas_units(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (maps := field()).to_netcdf("a.nc")
    for command in (
        "pca a.nc --anomaly month --log1p --whiten -o m.zarr",
        "transform a.nc --model m.zarr -o scores.parquet",
        "inverse-transform scores.parquet --model m.zarr -o back.nc",
        "reconstruct a.nc --model m.zarr -o rebuilt.nc",
    ):
        result = CliRunner().invoke(main, command.split())
        assert result.exit_code == 0, result.output
    for name in ("back.nc", "rebuilt.nc"):
        rebuilt = xr.load_dataset(name).sst
        assert_allclose(rebuilt, maps, rtol=1e-7)
        assert rebuilt.units == "degC"


def test_rows_that_are_not_in_the_datas_units_do_not_claim_them(caplog):
    maps = field()
    model = bigsvd.pca(maps, anomaly="month")
    undated = model.inverse_transform(model.transform(maps).to_numpy())
    assert_allclose(undated.to_numpy(), anomalies(maps), atol=1e-8)
    assert "stay anomalies" in caplog.text
    model = bigsvd.pca(maps, normalize="total", normalize_to=1)
    shares = model.inverse_transform(model.transform(maps))
    assert_allclose(shares.to_numpy(), flat(maps / maps.sum(["lat", "lon"])))
    assert "units" not in undated.to_xarray().attrs | shares.to_xarray().attrs


def test_scores_and_masks_have_no_units_and_standard_errors_have_the_datas():
    maps = field()
    model, result = bigsvd.pca(maps, rank=2), bigsvd.impute(maps.where(maps < 27), rank=2)
    for matrix in (model.transform(maps), model.outliers(maps), model.loadings, result.mask):
        assert "units" not in matrix.to_xarray().attrs
    assert result.std.to_xarray().attrs == {"units": "degC"}
    for filled in (result.filled, result.model.fill(flat(maps))):
        assert (filled.to_xarray().name, filled.to_xarray().attrs) == ("sst", maps.attrs)


def test_a_compressed_matrix_keeps_its_variable(tmp_path):
    maps = field()
    bigsvd.compress(maps, scale=True, weights="coslat").save(tmp_path / "c.zarr")
    rebuilt = bigsvd.read(tmp_path / "c.zarr").to_xarray()
    assert_allclose(rebuilt, maps)
    assert (rebuilt.name, rebuilt.attrs) == ("sst", maps.attrs)


@pytest.mark.parametrize("verb", ["transform", "reconstruct", "left_vectors", "update", "impute"])
def test_a_saved_model_refuses_another_variable_or_unit(verb, tmp_path):
    maps, path = field(), tmp_path / "m.zarr"
    if verb == "impute":
        bigsvd.impute(maps.where(maps < 27), rank=2).model.save(path)
    else:
        bigsvd.pca(maps, rank=2).update(flat(maps)).save(path)
    for other, cause in ((field(units="K"), "'K'.*'degC'"), (field(name="t2m"), "'t2m'.*'sst'")):
        with pytest.raises(InputError, match=cause):
            getattr(bigsvd, verb)(other, model=path)
    getattr(bigsvd, verb)(field(units="degrees_Celsius"), model=path)


LATITUDES = np.array([0.0, 60, 85])


@pytest.mark.parametrize(
    "coords",
    [
        {"TLAT": (LATITUDES, {"units": "degrees_north"})},
        {"y": (LATITUDES, {"units": "degreeN"}), "x": (LATITUDES[::-1], {"units": "degrees_east"})},
        {"clat": (np.radians(LATITUDES), {"standard_name": "latitude", "units": "radian"})},
        {"lat": (np.radians(LATITUDES), {"units": "radians"})},
        {
            "lat": (LATITUDES / 9, {"standard_name": "grid_latitude", "units": "degrees"}),
            "true": (LATITUDES, {"units": "degree_N"}),
        },
    ],
)
def test_latitude_is_known_by_its_attributes(coords):
    x = np.random.default_rng(0).normal(size=(20, 3))
    given = xr.DataArray(x, {k: ("cell", *v) for k, v in coords.items()}, ("time", "cell"))
    expected = leading(x * np.sqrt(np.cos(np.radians(LATITUDES))))
    assert_allclose(bigsvd.svd(given, weights="coslat").singular_values, expected)


def test_a_grid_with_no_latitude_is_refused():
    with pytest.raises(ParameterError, match="degrees_north"):
        bigsvd.pca(field().rename(lat="depth"), weights="coslat")
