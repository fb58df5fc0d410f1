"""Weights and areas are matched to the cells by their coordinates."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigsvd
from bigsvd.errors import ParameterError
from tests.models.fields import field
from tests.workflow.project import Project

MAPS = field(24)
BANDS = np.cos(np.radians(MAPS.lat)).rename("gw")
AREA = (BANDS * (1 + MAPS.lon)).rename("cell_area")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (BANDS[::-1], BANDS),
        (BANDS[::-1].rename(lat="latitude"), BANDS),
        (AREA.T.assign_coords(lon=(AREA.lon + 180) % 360 - 180).sortby("lon"), AREA),
        (AREA.where(AREA.lon > 0), AREA.where(AREA.lon > 0, 0)),
        (np.array([[3.0], [4]]), BANDS * 0 + [1, 3, 4, 1]),
        ("gw", BANDS),
        ("cell_area", AREA),
        ("gw.nc", BANDS),
        ("sst.nc:cell_area", AREA),
    ],
)
def test_a_labelled_array_gives_each_cells_weight(given, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    xr.merge([MAPS, BANDS, AREA]).to_netcdf("sst.nc")
    BANDS[::-1].to_netcdf("gw.nc")
    expected = expected.broadcast_like(AREA).sel(lat=[0, 30]).values.ravel()
    options = {"variable": "sst", "columns": "lat=0..30", "rank": 2}
    assert_allclose(bigsvd.pca("sst.nc", weights=given, **options).weights, expected)
    assert_allclose(bigsvd.pca("sst.nc", area=given, **options).weights, expected**0.5)


def test_named_columns_are_matched_by_name():
    table = pd.DataFrame(np.eye(3), columns=["a", "b", "c"])
    weights = xr.DataArray([3, 2, 1], {"station": ["c", "b", "a"]})
    assert bigsvd.pca(table, weights=weights).weights.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("given", "message"),
    [(BANDS[1:], "no lat=-60"), (BANDS.rename(lat="y"), "rename"), (MAPS, "one fixed map")],
)
def test_weights_of_another_grid_are_refused(given, message):
    with pytest.raises(ParameterError, match=message):
        bigsvd.pca(MAPS, weights=given)


@pytest.mark.parametrize("update", ["false", "true"])
def test_a_pipeline_finds_the_file_of_areas(update, tmp_path):
    project = Project(tmp_path).write(f"""
        output: out
        stages:
          model: {{use: pca, input: "in/*.nc", area: "grid.nc:cell_area", update: {update}}}
    """)
    (tmp_path / "in").mkdir()
    MAPS.to_netcdf(tmp_path / "in/2026-01-01.nc")
    xr.merge([AREA, AREA.rename("depth") * 2]).to_netcdf(tmp_path / "grid.nc")
    project.run()
    assert_allclose(project.model().weights ** 2, AREA.values.ravel())
