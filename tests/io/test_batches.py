"""An iterable of batches gives the matrix that its batches give when they are joined."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import xarray as xr
from scipy import sparse

import bigsvd
from bigsvd.errors import InputError
from bigsvd.io import batches
from bigsvd.io.tables import streamed

duckdb, pl = map(pytest.importorskip, ("duckdb", "polars"))
X = np.random.default_rng(0).normal(size=(300, 4)).astype("f4")
IDS = [f"doc{i}" for i in range(300)]
TABLE = pa.table({"id": IDS, "v": pa.FixedSizeListArray.from_arrays(X.ravel(), 4)})
PARTS = [slice(0, 1), slice(1, 1), slice(1, 120), slice(120, 300)]


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(batches, "PIECE_BYTES", 800)
    monkeypatch.setattr(streamed, "BATCH_BYTES", 2000)


def refilled(buffer):
    for part in np.split(X, 6):
        buffer[:] = part
        yield buffer


ARRAYS = {
    "arrays": lambda: (X[part] for part in PARTS),
    "vectors": lambda: iter(X),
    "lists": lambda: (X[part].tolist() for part in PARTS),
    "wrapped": lambda: ([X[part]] for part in PARTS),
    "one buffer": lambda: refilled(np.empty((50, 4), "f4")),
    "sparse": lambda: (sparse.coo_array(X[part]) for part in PARTS),
    "mixed": lambda: iter([X[:9], sparse.csc_matrix(X[9:50]), X[50:].astype("f8")]),
    "xarray": lambda: map(xr.DataArray, np.split(X, 2)),
    "matrices": lambda: map(bigsvd.read, np.split(X, 2)),
}
TABLES = {
    "reader": lambda: TABLE.to_reader(7),
    "dataset": lambda: ds.dataset(TABLE),
    "scanner": lambda: ds.dataset(TABLE).scanner(),
    "list": lambda: TABLE.to_batches(100),
    "duckdb": lambda: duckdb.from_arrow(TABLE).filter("id is not null"),
    "cursor": lambda: duckdb.connect().register("t", TABLE).execute("from t"),
    "polars": lambda: pl.from_arrow(TABLE).lazy().filter(pl.col("id") != ""),
    "polars frames": lambda: pl.from_arrow(TABLE).iter_slices(70),
    "pandas": lambda: (TABLE.to_pandas()[part] for part in PARTS),
    "columns": lambda: ({"id": IDS[part], "v": X[part]} for part in PARTS),
    "lists of records": lambda: (
        pa.table({"id": IDS, "v": X.tolist()})[x].to_pylist() for x in PARTS
    ),
    "records": lambda: ({"v": row, "id": key} for key, row in zip(IDS, X, strict=True)),
}


@pytest.mark.parametrize("kind", [*ARRAYS, *TABLES])
def test_every_kind_of_stream_gives_its_cells_and_labels(kind):
    matrix = pickle.loads(pickle.dumps(bigsvd.read((ARRAYS | TABLES)[kind]())))
    np.testing.assert_array_equal(matrix.to_numpy(), X)
    assert matrix.dtype == ("f8" if kind in ("lists", "mixed", "lists of records") else "f4")
    assert matrix.data.source.layout.sparse == (kind == "sparse")
    if kind in TABLES:
        assert matrix.labels["id"].tolist() == IDS


def test_later_batches_may_widen_the_types_and_reorder_the_columns(tmp_path):
    (path := tmp_path / "x.csv").write_text("town,a,b\n,1,2\n,3,\nOslo,0.5,6\nLima,7,8\nRome,9,1\n")
    chunks = pd.read_csv(path, chunksize=2)
    matrix = bigsvd.read(x.iloc[:, :: (-1) ** i] for i, x in enumerate(chunks))
    np.testing.assert_array_equal(matrix.to_numpy(), pd.read_csv(path)[["a", "b"]])
    assert matrix.labels["town"].tolist()[2:] == ["Oslo", "Lima", "Rome"]
    numbers = bigsvd.read(iter([np.int8([[1, 2]]), [[300.5, 4]], np.int8([[5, 6]])]))
    assert numbers.to_numpy().tolist() == [[1, 2], [300.5, 4], [5, 6]]


def test_verbs_take_streams():
    model = bigsvd.pca(iter(X[:200]), rank=2).update(iter([X[200:]]))
    exact = np.linalg.svd(X - X.mean(axis=0, dtype=float), compute_uv=False)
    np.testing.assert_allclose(model.singular_values, exact[:2], 1e-6)
    scores = bigsvd.transform(TABLE.to_reader(), model=model)
    np.testing.assert_allclose(scores.to_numpy(), (X - model.mean) @ model.components.T, atol=1e-5)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.where(X[:, 0] > 0, "up", "down")})
    holed = frame.assign(b=frame["b"].where(frame.index != 5))
    filled = bigsvd.impute((holed[part] for part in PARTS), method="mean").to_frame()
    pd.testing.assert_frame_equal(filled.drop(5), frame.drop(5))
    lines = iter([{"user": ["a", "b"], "item": [1, 2]}, {"user": ["a"], "item": [2]}])
    assert bigsvd.read(lines, long=["user", "item"]).to_numpy().tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize("as_table", [False, True])
def test_a_stream_larger_than_the_budget_is_not_held(as_table, tmp_path, monkeypatch):
    monkeypatch.undo()
    stream = (np.full((500, 256), i, "f4") for i in range(100))
    stream = ({"v": x} for x in stream) if as_table else stream
    tracemalloc.start()
    matrix = bigsvd.read(stream, memory="30MB", scratch=tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6 < 50e6 < sum(x.stat().st_size for x in tmp_path.iterdir())
    np.testing.assert_array_equal(bigsvd.read(matrix, columns=[7]).to_numpy()[::500, 0], range(100))


@pytest.mark.parametrize("stream", [lambda: iter(X), TABLE.to_reader])
def test_a_stream_that_is_used_up_says_so(stream):
    model = bigsvd.pca(used := stream(), rank=2)
    with pytest.raises(InputError, match=r"read already.*bigsvd\.read"):
        model.transform(used)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([X, X[:, :3]], "batch 2 has rows of 3 numbers, but the batches before it have 4"),
        ([sparse.eye_array(3), sparse.eye_array(4)], "batch 2 has rows of 4"),
        ([X, [[1, 2], [3]]], "cannot read batch 2"),
        ([X, None], "cannot read batch 2"),
        ([(X, X[:, 0])], r"for x, y in loader"),
        ([(X[0], X[1])], r"for x, y in loader"),
        ([X, TABLE], "batch 2: it is a table"),
        ([TABLE, X], "batch 2 is not a table"),
        ([TABLE, TABLE.drop("id")], "batch 2 lacks the column 'id'"),
        ([{"a": [1]}, {"a": ["one"]}], "batch 2 has other types"),
        ([{"v": [[1, 2]]}, {"v": [[1, 2, 3]]}], "lists of 2 and of 3"),
        ([{"v": X}, {"v": X[:, :3]}], "lists of 4 and of 3|batch 2"),
        ([X[:0]], "has no rows"),
    ],
)
def test_a_batch_that_does_not_fit_is_named(items, message):
    with pytest.raises(InputError, match=message):
        bigsvd.read(iter(items)).to_numpy()
