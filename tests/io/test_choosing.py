import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import bigsvd
from bigsvd.errors import InputError
from tests.io.samples import CELLS
from tests.known import data_file

FRAME = pd.DataFrame(np.arange(12.0).reshape(4, 3), columns=["a", "1960", "c"]).assign(
    kind=list("xyxz"), year=[2001, 2002, 2003, 2004], day=pd.date_range("2024-01-30", periods=4)
)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("1:3", [1, 2]),
        ("::2", [0, 2]),
        ([3, 0], [3, 0]),
        (np.array([True, False, False, True]), [0, 3]),
        (["kind=x", "kind=z", "year=2002..2004"], [2, 3]),
        ("day=2024-01-31..2024-02-01", [1, 2]),
    ],
)
def test_rows_are_chosen_with_their_labels(where, rows):
    expected = FRAME.iloc[rows].set_index(["kind", "year", "day"])
    pd.testing.assert_frame_equal(bigsvd.read(FRAME, where=where).to_pandas(), expected)


@pytest.mark.parametrize(
    ("columns", "names"),
    [(["c", "a"], ["c", "a"]), ([1960], ["1960"]), (["0", "2"], ["a", "c"]), ("1:", ["1960", "c"])],
)
def test_columns_are_chosen_by_name_before_position(columns, names):
    matrix = bigsvd.read(FRAME, columns=columns)
    assert matrix.columns == names
    np.testing.assert_array_equal(matrix.to_numpy(), FRAME[names])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": ["a", "cc"]}, "did you mean 'c'"),
        ({"columns": [7]}, "3 positions"),
        ({"where": "kind=w"}, "keeps nothing"),
        ({"where": "kind"}, "not true or false"),
        ({"where": [True]}, "1 flags for 4"),
        ({"absent": "missing"}, "missing=0"),
        ({"rows": "1:3"}, "where="),
    ],
)
def test_a_choice_that_does_not_fit_is_explained(options, cause):
    with pytest.raises(InputError, match=cause):
        bigsvd.read(FRAME, **options)


def test_transpose_swaps_the_labels_too():
    frame = FRAME.set_index("year")[["a", "c"]]
    turned = bigsvd.read(frame, transpose=True).to_pandas()
    assert turned.to_dict() == frame.T.to_dict()


def test_a_region_of_a_grid_keeps_its_coordinates():
    cube = pytest.importorskip("xarray").DataArray(
        CELLS.reshape(60, 3, 4), {"lat": [-20, 0, 20]}, ("time", "lat", "lon")
    )
    region = bigsvd.read(cube, columns="lat=0..30").to_xarray()
    np.testing.assert_array_equal(region, cube[:, 1:])
    assert region["lat"].values.tolist() == [0, 20]


@pytest.mark.parametrize("kind", ["object", "h5ad", "zarr"])
def test_anndata_flags_choose_cells_and_genes(kind, tmp_path):
    anndata = pytest.importorskip("anndata")
    obs = pd.DataFrame({"good": np.arange(60) % 3 > 0}, [f"cell{i}" for i in range(60)])
    var = pd.DataFrame({"highly_variable": np.arange(12) % 2 > 0}, list("abcdefghijkl"))
    value = anndata.AnnData(sp.csc_matrix(CELLS), obs, var, layers={"twice": 2 * CELLS})
    if kind != "object":
        getattr(value, f"write_{kind}")(tmp_path / f"x.{kind}")
        value = tmp_path / f"x.{kind}"
    matrix = bigsvd.read(value, columns="highly_variable", where="good")
    np.testing.assert_array_equal(matrix.to_scipy().toarray(), CELLS[obs["good"], 1::2])
    assert (matrix.columns, matrix.labels["index"][0]) == (list("bdfhjl"), "cell1")
    np.testing.assert_array_equal(bigsvd.read(value, variable="twice").to_numpy(), 2 * CELLS)


def test_anndata_with_no_x_says_so():
    with pytest.raises(InputError, match="has no variable 'X'"):
        bigsvd.read(data_file("formats/anndata/adata_v0.11.4_noX.h5ad"))


def test_a_range_finds_whole_numbers_among_text():
    frame = FRAME.assign(kind=["2", "10", "X", "1"])
    found = bigsvd.read(frame, labels="kind", where="kind=2..22").to_pandas()
    assert list(found.index.get_level_values("kind")) == ["2", "10"]


def test_a_column_of_lists_is_offered_by_its_own_name():
    with pytest.raises(InputError, match=r"choose from size, vector$"):
        bigsvd.read(pd.DataFrame({"size": [1.5, 2], "vector": [[1, 2], [3, 4]]}), columns="x")
