"""zarr stores that other programs wrote."""

import functools
import http.server
import json
import threading

import numpy as np
import pytest
import zarr

import bigsvd
from bigsvd.errors import InputError
from tests.io.samples import CELLS

xr = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


class NoListings(http.server.SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(self.server.refusal)

    def log_message(self, *arguments):
        pass


@pytest.fixture(params=[403, 404])
def site(request, tmp_path):
    """The URL of ``tmp_path`` on a web server that does not list folders."""
    pytest.importorskip("aiohttp")
    handler = functools.partial(NoListings, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.refusal = request.param
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def field():
    sst = xr.DataArray(CELLS, {"day": np.arange(100, 160)}, ("day", "x"), attrs={"units": "K"})
    return xr.Dataset({"sst": sst}, attrs={"title": "Sea"})


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("path", ["a.zarr", "a.zarr/sst"])
def test_a_group_is_read_from_a_server_without_listings(path, version, site, tmp_path):
    field().to_zarr(tmp_path / "a.zarr", zarr_format=version, consolidated=True)
    for matrix in (bigsvd.read(f"{site}/{path}"), bigsvd.read(tmp_path / path)):
        np.testing.assert_array_equal(matrix.to_numpy(), CELLS)
        assert list(matrix.labels["day"]) == list(range(100, 160))
        quantity = matrix.data.quantity
        assert (quantity.name, quantity.attrs["units"]) == ("sst", "K")
        assert "_ARRAY_DIMENSIONS" not in quantity.attrs
        assert quantity.file_attrs == {"title": "Sea"}


def test_without_listings_or_consolidated_metadata_the_variable_must_be_named(site, tmp_path):
    field().to_zarr(tmp_path / "a.zarr", consolidated=False)
    with pytest.raises(InputError, match="variable="):
        bigsvd.read(f"{site}/a.zarr")
    assert bigsvd.read(f"{site}/a.zarr", variable="sst").shape == CELLS.shape


def test_a_fill_of_zero_is_a_gap_only_in_packed_data(tmp_path):
    packing = {"sst": {"dtype": "u2", "scale_factor": 0.5, "_FillValue": 0}}
    field().where(CELLS > 0).to_zarr(tmp_path / "a.zarr", zarr_format=2, encoding=packing)
    expected = xr.open_zarr(tmp_path / "a.zarr").sst.values
    assert np.isnan(expected).any()
    np.testing.assert_array_equal(bigsvd.read(tmp_path / "a.zarr").to_numpy(), expected)
    attrs = {"_ARRAY_DIMENSIONS": ["a", "b"]}
    zarr.create_array(tmp_path / "b.zarr", data=CELLS.astype("u2"), zarr_format=2, attributes=attrs)
    np.testing.assert_array_equal(bigsvd.read(tmp_path / "b.zarr").to_numpy(), CELLS)


@pytest.mark.parametrize("end", ["start", "end"])
def test_an_absent_band_inside_a_shard_is_an_error_and_an_absent_tile_is_fill(end, tmp_path):
    shards = {"shape": (6, 4), "index_location": end}
    array = zarr.create_array(tmp_path, shape=(8, 8), chunks=(2, 2), shards=shards, dtype="f4")
    array[:4] = 1
    array[6:, 6:] = 2
    with pytest.raises(InputError, match=r"rows 4-5.*unfinished"):
        bigsvd.read(tmp_path).to_numpy()
    np.testing.assert_array_equal(bigsvd.read(tmp_path, absent_chunks="fill").to_numpy(), array[:])
    array[5, 7] = 3
    np.testing.assert_array_equal(bigsvd.read(tmp_path).to_numpy(), array[:])


def test_an_unreadable_array_matters_only_if_it_could_be_the_matrix(tmp_path):
    def spoil(name, shape):
        zarr.create_array(tmp_path / name, shape=shape, dtype="f4")
        metadata = json.loads((file := tmp_path / name / "zarr.json").read_text())
        file.write_text(json.dumps(metadata | {"codecs": [{"name": "not_yet_invented"}]}))

    field().to_zarr(tmp_path, zarr_format=3, consolidated=False)
    spoil("notes", (3,))
    np.testing.assert_array_equal(bigsvd.read(tmp_path).to_numpy(), CELLS)
    spoil("wind", (3, 3))
    with pytest.raises(InputError, match="variable=: sst, wind"):
        bigsvd.read(tmp_path)
    with pytest.raises(InputError, match=r"wind.*not_yet_invented"):
        bigsvd.read(tmp_path, variable="wind")
