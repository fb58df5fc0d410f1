"""One table gives one matrix, whichever file or object holds it."""

import gc
import pickle
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigsvd
from bigsvd.errors import BudgetError, InputError

VECTORS = np.arange(12, dtype="f4").reshape(3, 4) ** 2


def as_parquet(table, folder):
    pq.write_table(table, folder / "t.parquet", row_group_size=2)
    return folder / "t.parquet"


def as_ipc(table, folder, writer=pa.ipc.new_file):
    with writer(folder / "t.arrow", table.schema) as file:
        file.write_table(table, 2)
    return folder / "t.arrow"


FORMS = {
    "parquet": as_parquet,
    "feather": as_ipc,
    "stream": lambda table, folder: as_ipc(table, folder, pa.ipc.new_stream),
    "arrow": lambda table, _: table,
    "pandas": lambda table, _: table.to_pandas(),
    "polars": lambda table, _: pytest.importorskip("polars").from_arrow(table),
}


@pytest.fixture(params=FORMS)
def read(request, tmp_path):
    return lambda table, **options: bigsvd.read(
        FORMS[request.param](pa.table(table), tmp_path), **options
    )


def test_plain_columns_and_labels(read):
    matrix = read(
        {
            "town": ["a", "b", "c"],
            "shop_id": [7, 8, 9],
            "day": [date(2024, 1, x) for x in (1, 2, 3)],
            "kind": pa.array(["x", "y", "x"]).dictionary_encode(),
            "count": [1, None, 3],
            "open": [True, False, None],
            "price": [Decimal("1.50"), Decimal("2.25"), None],
        }
    )
    assert matrix.columns == ["count", "open", "price"]
    np.testing.assert_array_equal(
        matrix.to_numpy(), [[1, 1, 1.5], [np.nan, 0, 2.25], [3, np.nan, np.nan]]
    )
    assert list(matrix.labels) == ["town", "shop_id", "day", "kind"]
    assert list(matrix.labels["kind"]) == ["x", "y", "x"]


@pytest.mark.parametrize(
    "column",
    [
        pa.array(list(VECTORS)),
        pa.array(list(VECTORS), pa.large_list(pa.float32())),
        pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 4),
        pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS.reshape(3, 2, 2)),
        pa.array(VECTORS.reshape(3, 2, 2).tolist()),
    ],
    ids=["list", "large list", "fixed list", "tensor", "lists of lists"],
)
def test_vectors_become_columns(column, read):
    matrix = read({"doc_id": [1, 2, 3], "n": [5, 6, 7], "v": column, "tags": [["a"], [], ["b"]]})
    assert matrix.columns == ["n", "v_0", "v_1", "v_2", "v_3"]
    np.testing.assert_array_equal(matrix.to_numpy(), np.c_[[5, 6, 7], VECTORS])
    assert list(matrix.labels) == ["doc_id"]


def test_the_numbers_in_a_struct_become_columns(read):
    wind = [{"angle": 1.5, "at": {"id": 4, "uv": [1, 2]}, "by": "x"}, None]
    matrix = read({"a": [7.0, 8], "wind": wind})
    assert matrix.columns == ["a", "wind.angle", "wind.at.uv_0", "wind.at.uv_1"]
    np.testing.assert_array_equal(matrix.to_numpy(), [[7, 1.5, 1, 2], [8, *[np.nan] * 3]])
    assert list(matrix.labels) == ["wind.at.id"]


@pytest.mark.parametrize("cells", [[[{"x": 1}], [{"x": 2}]], [[1, 2], [3]]])
def test_numbers_that_make_no_columns_are_refused_until_left_out(cells, read):
    with pytest.raises(InputError, match=r"'odd' .* columns= or labels="):
        read({"a": [1.0, 2], "odd": cells}).to_numpy()
    assert read({"a": [1.0, 2], "odd": cells}, labels="odd").columns == ["a"]


def test_a_long_table(read):
    cells = {"who": ["b", "a", "b"], "what": [2, 1, 1], "n": [5, 3, 4]}
    matrix = read(cells, long=("who", "what", "n"), absent="missing")
    np.testing.assert_array_equal(matrix.to_numpy(), [[3, np.nan], [4, 5]])


@pytest.mark.parametrize("form", ["parquet", "feather", "arrow"])
def test_categories_periods_and_an_index_are_labels(form, tmp_path):
    frame = pd.DataFrame(
        {"site": pd.Categorical([9001, 17, 9001]), "a": [0.1, 0.2, 0.3]}, [4, 1, 9]
    )
    frame["month"] = pd.period_range("2020-01", periods=3, freq="M")
    matrix = bigsvd.read(FORMS[form](pa.Table.from_pandas(frame), tmp_path))
    assert matrix.columns == ["a"]
    assert set(matrix.labels) == set(bigsvd.read(frame).labels) == {"site", "month", "index"}
    assert list(matrix.labels["site"]) == [9001, 17, 9001]


@pytest.fixture
def partitioned(tmp_path):
    frame = pd.DataFrame({"site": ["a b", "a b", "c"], "run": [1, 10, 1], "k": list("xyx")})
    frame.assign(v=[1.0, 2, 3]).to_parquet(tmp_path / "t", partition_cols=["site", "run"])
    return tmp_path / "t"


def test_partition_keys_are_labels(partitioned):
    for given in (partitioned, f"{partitioned}/*/*/*", sorted(partitioned.glob("*/*/*"))):
        labels = bigsvd.read(given, labels=["run"]).labels.to_dict("list")
        assert labels == {"k": ["x", "y", "x"], "site": ["a b", "a b", "c"], "run": [1, 10, 1]}
    assert bigsvd.read(partitioned, where="run=2..").to_numpy().tolist() == [[2]]


def test_a_partition_key_may_be_a_long_tables_row(partitioned):
    matrix = bigsvd.read(partitioned, long=("site", "k", "v"), absent="zero")
    assert matrix.to_numpy().tolist() == [[1, 2], [3, 0]]


def test_a_workbook_is_read_as_its_sheet_shows(tmp_path):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    rows = [["Rain, by town"], [], ["town", "day", 2019, 2020], ["Oslo", date(2024, 2, 1), 1.5, 30]]
    for row in [*rows, ["Lima", date(2024, 1, 2), "n/a", 7], ["Total", None, 1.5, 37]]:
        book.active.append(row)
    book.create_sheet("empty")
    book.create_sheet("notes", 0).append(["Made in", 2024])
    book.save(tmp_path / "t.xlsx")
    matrix = bigsvd.read(tmp_path / "t.xlsx")
    assert matrix.columns == ["2019", "2020"]
    np.testing.assert_array_equal(matrix.to_numpy(), [[1.5, 30], [np.nan, 7]])
    assert list(matrix.labels["day"].dt.month) == [2, 1]
    book["empty"]["C3"], book["empty"]["C4"], book["empty"]["C5"] = "a", 1e-20, 2
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="sheets Sheet, empty; choose one with variable="):
        bigsvd.read(tmp_path / "t.xlsx")
    assert bigsvd.read(tmp_path / "t.xlsx", variable="empty").to_numpy().tolist() == [[1e-20], [2]]


def test_a_printed_model_tells_the_columns_from_the_labels():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["a", "b", "year"])
    for result in (bigsvd.pca(table), bigsvd.impute(table.mask(table > 2), rank=1)):
        assert "columns used (2): a, b\nlabels: year" in repr(result)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_pickled_matrix_outlives_its_original(name, tmp_path):
    table = pd.DataFrame({"k": [f"row {i}" for i in range(30_000)], "a": np.arange(30_000.0)})
    bigsvd.read(table).write(tmp_path / name)
    scratch = tmp_path / "scratch"
    matrix = bigsvd.read(tmp_path / name, memory="2MB", scratch=scratch)
    pickled = pickle.dumps(matrix)
    assert any(scratch.iterdir())
    del matrix
    gc.collect()
    assert not any(scratch.iterdir())
    pd.testing.assert_frame_equal(pickle.loads(pickled).to_pandas(), table.set_index("k"))


def test_parquet_too_wide_for_the_budget_is_refused_and_leaves_nothing(tmp_path):
    with pytest.raises(BudgetError):
        bigsvd.read(np.zeros((2, 50_000)), memory="100MB").write(tmp_path / "t.parquet")
    assert not any(tmp_path.iterdir())
