"""Several variables go side by side, and come back as separate maps."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigsvd
from bigsvd.errors import InputError
from tests.models.fields import anomalies, field, flat, leading


@pytest.fixture(scope="module")
def pair():
    """Two variables with different grids under the same names, each with its own land."""
    sst, wind = field(36), field(36, "wind", "m s-1", lon=4)[:, :0:-1]
    wind = wind.copy(data=(wind.values**1.1).astype("f4"))  # Older xarray's ** drops the units.
    sst[:, 0, :2] = wind[:, 1, 3] = np.nan
    return sst, wind


@pytest.fixture(scope="module")
def dataset(pair):
    return xr.merge([pair[0], pair[1].rename(lat="latitude", lon="longitude")])


@pytest.mark.parametrize("form", ["list", "dataset", "file", "files", "yearly files"])
def test_each_variable_keeps_its_grid_land_and_units(form, pair, dataset, tmp_path):
    given = {"list": list(pair), "dataset": dataset}.get(form, tmp_path / "*.nc")
    files = {"file": [dataset], "files": pair}.get(form, [])
    for i, part in enumerate(files or [x for _, x in dataset.groupby("time.year")]):
        part.to_netcdf(tmp_path / f"{i}.nc")
    variable = None if form == "list" else ["sst", "wind"]
    options = {"anomaly": "month", "weights": "coslat"}
    bigsvd.pca(given, variable=variable, **options).save(tmp_path / "m.zarr")
    model = bigsvd.load(tmp_path / "m.zarr")
    x = np.hstack([anomalies(x * np.cos(np.radians(x.lat)) ** 0.5) for x in pair])
    assert_allclose(model.singular_values[:3], leading(np.nan_to_num(x)), rtol=1e-6)
    patterns, rebuilt = model.patterns.to_xarray(), model.reconstruct(given).to_xarray()
    for maps in pair:
        assert patterns[maps.name].attrs == {"units": maps.units}
        assert (patterns[maps.name].isnull().values == maps[0].isnull().values).all()
        assert_allclose(rebuilt[maps.name], maps, rtol=1e-6)
    assert not model.loadings.to_xarray()["wind"].attrs


@pytest.mark.parametrize("name", ["both.nc", "both.zarr"])
@pytest.mark.filterwarnings("ignore:Object at .bigsvd")
def test_they_are_written_as_a_dataset(name, dataset, tmp_path):
    dataset, names = dataset.assign(twice=dataset.sst * 2), ["sst", "wind", "twice"]
    bigsvd.read(dataset, variable=names).write(tmp_path / name)
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / name), dataset)
    read = bigsvd.read(tmp_path / name, variable=names if name.endswith("nc") else None)
    assert read.to_xarray()["wind"].units == "m s-1"
    assert_allclose(bigsvd.read(read, variable="twice"), flat(dataset.twice))


@pytest.mark.parametrize("late", [False, True])
def test_a_model_of_their_regions_takes_them_whole_in_any_order(late, pair, tmp_path):
    options = {"columns": "lon=-10..120", "weights": {"sst": 1, "wind": 0.1}, "rank": 3}
    first = [x[:30] for x in pair]
    bigsvd.pca(bigsvd.read(first) if late else first, **options).save(tmp_path / "m.zarr")
    model = bigsvd.load(tmp_path / "m.zarr").update([x[30:, ::-1] for x in pair[::-1]])
    sst, wind = (flat((x - x.mean("time")).sel(lon=slice(120)).fillna(0)) for x in pair)
    assert_allclose(model.singular_values, leading(np.hstack([sst, wind / 10])), rtol=1e-6)
    assert model.patterns.to_xarray()["wind"].shape == (3, 3, 2)
    assert_allclose(model.transform([x[7] for x in pair]), model.transform(pair).to_numpy()[7:8])


def test_variables_that_do_not_match_are_refused(pair):
    sst, wind = pair
    with pytest.raises(InputError, match=r"wind has time=2015-02-01.*sst has time=2015-01-01"):
        bigsvd.read([sst[:-1], wind[1:]])
    with pytest.raises(InputError, match="units 'knots'"):
        bigsvd.pca(pair, rank=2).transform([sst, wind.assign_attrs(units="knots")])
    with pytest.raises(InputError, match="no variable 'wind'"):
        bigsvd.pca(pair, rank=2).transform(sst)
