"""The contract that every reader keeps."""

import json
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

import bigsvd
from bigsvd.blocks.arithmetic import dense
from bigsvd.errors import InputError
from tests.io.samples import CELLS, SAVERS, TABLE, saved
from tests.known import data_file

OBJECTS = {
    "numpy": lambda: CELLS,
    "integers": lambda: CELLS.astype(np.uint8),
    "lists": CELLS.tolist,
    "pandas": lambda: TABLE,
    "nullable": TABLE.convert_dtypes,
    "sparse pandas": lambda: TABLE.astype(pd.SparseDtype(float, 0)),
    "dask": lambda: da.from_array(CELLS, ((7, 40, 13), (5, 7))),
    "csr": lambda: sp.csr_matrix(CELLS),
    "csc": lambda: sp.csc_array(CELLS),
    "zarr in memory": lambda: zarr.array(CELLS, chunks=(16, 5)),
    "xarray": lambda: pytest.importorskip("xarray").DataArray(CELLS.reshape(60, 4, 3)),
    "several": lambda: [CELLS[:9], sp.csr_array(CELLS[9:20]), da.from_array(CELLS[20:], 10)],
}


@pytest.fixture(scope="module", params=[*SAVERS, *OBJECTS])
def matrix(request, tmp_path_factory):
    if request.param in OBJECTS:
        return bigsvd.read(OBJECTS[request.param]())
    return bigsvd.read(saved(request.param, tmp_path_factory.mktemp("sample")))


def test_any_block_is_right_from_any_thread_of_another_process(matrix):
    source = pickle.loads(pickle.dumps(matrix.data.source))
    rng = np.random.default_rng(1)
    spans = [
        [slice(*np.sort(rng.choice(n + 1, 2, False)).tolist()) for n in (60, 12)] for _ in range(12)
    ]
    with ThreadPoolExecutor(3) as pool:
        blocks = list(pool.map(lambda span: source.read(*span), spans))
    for (rows, columns), block in zip(spans, blocks, strict=True):
        assert block.dtype == matrix.dtype
        assert sp.issparse(block) == source.layout.sparse
        np.testing.assert_array_equal(dense(block), CELLS[rows, columns])


def test_the_layout_is_sound(matrix):
    source, layout = matrix.data.source, matrix.data.source.layout
    assert matrix.shape == (matrix.data.rows.size, matrix.data.columns.size) == CELLS.shape
    assert matrix.dtype in (np.float32, np.float64)
    for cuts, size in zip((layout.row_edges, layout.column_edges), layout.shape, strict=True):
        assert cuts is None or (cuts[0] == 0 and cuts[-1] == size and (np.diff(cuts) > 0).all())
    whole = source.all_rows, source.all_columns
    assert layout.resident or source.footprint(*whole) >= 0.95 * source.nbytes(*whole) > 0


def test_it_comes_back_from_zarr(matrix, tmp_path):
    matrix.write(tmp_path / "copy.zarr")
    copy = bigsvd.read(tmp_path / "copy.zarr")
    np.testing.assert_array_equal(copy.to_numpy(), CELLS)
    assert (copy.dtype, copy.columns) == (matrix.dtype, matrix.columns)
    pd.testing.assert_frame_equal(copy.labels, matrix.labels, check_column_type=False)


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) * 3 // 5],
    "corrupt": lambda content: np.random.default_rng(0).bytes(len(content)),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", SAVERS)
def test_a_damaged_file_is_named_in_one_line_and_nothing_is_written(name, damage, tmp_path):
    file = path = saved(name, tmp_path)
    if path.is_dir():
        file = min(x for x in path.rglob("*") if x.is_file() and x.name[0].isdigit())
    if (name, damage) == ("raw.zarr", "corrupt"):
        file = path / "zarr.json"  # raw chunks with no checksum can hold any bytes
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    before = set(tmp_path.iterdir())
    with pytest.raises(InputError, match=re.escape(name)) as caught:
        bigsvd.convert(path, tmp_path / "out.zarr")
    assert "\n" not in str(caught.value)
    assert set(tmp_path.iterdir()) == before


def test_files_that_other_programs_wrote_give_their_shape_gaps_and_sum():
    for case in json.loads(data_file("formats/expected.json").read_text()):
        path, variable = data_file(f"formats/{case['path']}"), case["select"] or None
        if path.name == "africa.zarr":
            with pytest.raises(InputError, match=r"africa\.zarr.*level"):
                bigsvd.read(path, variable=variable)
            continue
        matrix = bigsvd.read(path, variable=variable)
        cells, grid = matrix.to_numpy(), matrix.data.columns.grid
        assert [len(cells), *(grid.shape if grid else cells.shape[1:])] == case["shape"], path
        assert bigsvd.info(matrix).gaps == np.isnan(cells).sum() == case["missing"], path
        assert np.nansum(cells, dtype=float) == pytest.approx(case["sum"], rel=1e-9), path


def test_a_missing_library_gives_the_install_command(tmp_path, monkeypatch):
    path = saved("chunked.h5", tmp_path)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=re.escape('pip install ".[hdf5]"')):
        bigsvd.read(path)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.ones((2, 2), complex), "complex"),
        (np.array([["a", "b"]]), "not numbers"),
        (np.array([[2**53 + 1, 1]]), "no float holds exactly"),
        (pd.DataFrame({"a": [2**53 + 1], "b": [0.5]}), "no float holds exactly"),
        (pd.DataFrame({"a": [1, "x", 3.5], "b": [1, 2, 3]}), "'x' among the numbers of column 'a'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column named 'a'"),
        (pd.DataFrame({"a": ["x"]}), "no numeric data"),
        ([[1, 2], [3]], "not an array of numbers"),
        ({"a": 1}, "type dict"),
    ],
)
def test_what_is_no_matrix_is_refused(value, cause):
    with pytest.raises(InputError, match=cause):
        bigsvd.read(value).to_numpy()


def test_masks_nones_and_markers_are_gaps():
    expected = [[1, np.nan], [3, 4]]
    cells = np.array([[1, -999], [3, 4]])
    for matrix in (
        bigsvd.read(np.ma.masked_less(cells, 0)),
        bigsvd.read([[1, None], [3, 4]]),
        bigsvd.read(cells, missing=-999),
        bigsvd.read(pd.DataFrame(cells), missing=[-999, "word"]),
    ):
        np.testing.assert_array_equal(matrix.to_numpy(), expected)
    assert cells[0, 1] == -999


def test_a_sparse_dataframe_says_by_its_fill_value_what_absent_means():
    frame = TABLE.replace(0, np.nan).astype(pd.SparseDtype(float))
    assert bigsvd.info(frame).gaps == (CELLS == 0).sum()
    np.testing.assert_array_equal(bigsvd.read(frame, absent="zero").to_numpy(), CELLS)


def test_a_dataframes_keys_text_dates_and_index_are_labels():
    frame = pd.DataFrame(
        {"sensor_id": [1, 2], "Year": [2020, 2021], "kind": ["a", "b"], "x": [0.5, 1.5]},
        pd.date_range("2024-01-01", periods=2, name="day"),
    ).assign(on=[True, False])
    assert bigsvd.read(frame).columns == ["x", "on"]
    assert list(bigsvd.read(frame).labels) == ["day", "sensor_id", "Year", "kind"]
    assert bigsvd.read(frame, labels="on").columns == ["sensor_id", "Year", "x"]
    assert bigsvd.read(frame, columns=["x", "Year"]).columns == ["x", "Year"]


def test_an_index_named_like_a_label_column_is_kept():
    table = pd.DataFrame({"site": ["x", "y"], "a": [1.0, 2]}, pd.Index([7, 8], name="site"))
    assert bigsvd.read(table).labels.to_dict("list") == {"site_index": [7, 8], "site": ["x", "y"]}
    assert list(bigsvd.read(table.set_index("site", drop=False)).labels) == ["site"]


def test_an_option_for_text_is_refused_once_the_file_is_read():
    with pytest.raises(InputError, match="decimal= has no effect"):
        bigsvd.read(bigsvd.read(np.eye(2)), decimal=",")
