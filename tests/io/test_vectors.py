"""write's dtype= and vector=, read back by Arrow, NumPy and zarr themselves."""

import datetime
import decimal
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from pyarrow import feather
from scipy import sparse

import bigsvd
from bigsvd.errors import InputError
from bigsvd.io.tables.pages import PagedVectors

X = np.random.default_rng(0).normal(size=(6, 4))
IDS = {
    "id": pa.array([2**64 - 1 - i for i in range(6)], pa.uint64()),
    "parent_id": pa.array([2**62 + 1, None, 3, 2**62 + 3, 5, 6]),
    "small_id": pa.array([1, 2, 3, None, 5, 6], pa.int16()),
    "code": pa.array(["007", "", None, "=1", "x", "y"]),
    "hash": pa.array([uuid.UUID(int=2**127 + i).bytes for i in range(6)], pa.binary(16)),
    "day": pa.array([datetime.date(2020, 1, 1 + i) for i in range(6)]),
    "price_id": pa.array([decimal.Decimal(f"{i}.10") for i in range(6)], pa.decimal128(20, 2)),
}
if hasattr(pa, "uuid"):
    IDS["key"] = IDS["hash"].cast(pa.uuid())


def cells_of(table, name="v"):
    return np.array(table[name].combine_chunks().flatten()).reshape(len(table), -1)


@pytest.mark.parametrize("ending", ["parquet", "feather"])
def test_scores_are_one_column_of_float16_beside_ids_in_their_own_types(ending, tmp_path):
    table = pa.table({**IDS, "embedding": X.tolist()})
    for i in range(2):
        pq.write_table(table[3 * i : 3 * i + 3], tmp_path / f"part{i}.parquet")
    model = bigsvd.pca(shards := tmp_path / "part*", rank=2, normalize="l2")
    scores = model.transform(shards)
    scores.write(path := tmp_path / f"out.{ending}", dtype="float16", vector="v")
    written = (pq if ending == "parquet" else feather).read_table(path)
    assert written.drop("v").equals(pa.table(IDS))
    assert written.schema.field("v").type.value_type == pa.float16()
    np.testing.assert_array_equal(cells_of(written), scores.to_numpy().astype("f2"))
    np.testing.assert_array_equal(bigsvd.read(path).to_numpy(), cells_of(written))
    scores.write(tmp_path / "out.zarr")
    assert bigsvd.read(tmp_path / "out.zarr").labels["parent_id"][0] == 2**62 + 1


@pytest.mark.parametrize("dtype", ["float16", np.float32])
def test_every_format_that_holds_the_dtype_stores_it_with_gaps_and_infinities(dtype, tmp_path):
    x = np.r_[X, [[np.nan, np.inf, 65_519, -1e-30]]]
    readers = {
        "npy": np.load,
        "zarr": lambda path: zarr.open(path)["data"][:],
        "parquet": lambda path: pq.read_table(path).to_pandas().to_numpy(),
    }
    for ending, read in readers.items():
        bigsvd.read(x).write(path := tmp_path / f"x.{ending}", dtype=dtype)
        np.testing.assert_array_equal(read(path), x.astype(dtype), strict=True)
        np.testing.assert_array_equal(bigsvd.read(path).to_numpy(), x.astype(dtype))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("dtype", "value"), [("float16", -65_520), ("float32", 1e39)])
def test_a_value_that_would_overflow_is_refused_and_leaves_no_file(form, dtype, value, tmp_path):
    x = X.copy()
    x[1, 0], x[4, 2] = np.inf, value
    with pytest.raises(InputError, match=f"row 4, column 2, and {dtype} holds at most"):
        bigsvd.read(form(x)).write(tmp_path / "x.parquet", dtype=dtype, vector="v")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("x.csv", {"vector": "v"}, "vector= is for .parquet"),
        ("x.nc", {"dtype": "f2"}, "cannot hold float16"),
        ("x.npy", {"dtype": "int8"}, "should be float16"),
        ("x.npy", {"dtype": "bfloat16"}, "should be float16"),
        ("x.parquet", {"vector": ""}, "should be a column's name"),
    ],
)
def test_a_form_that_cannot_be_written_is_refused(name, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        bigsvd.read(X).write(tmp_path / name, **options)


def test_blocks_are_joined_into_row_groups_of_a_wide_table(tmp_path, monkeypatch):
    monkeypatch.setattr("bigsvd.execution.planner.BLOCK_BYTES", 10_000)
    x = np.random.default_rng(0).normal(size=(700, 60))
    x[5::97, 7] = np.nan
    table = pa.table({"id": range(700), **{f"c{j}": x[:, j] for j in range(60)}})
    bigsvd.read(table).write(path := tmp_path / "x.parquet")
    assert pq.ParquetFile(path).num_row_groups == 3
    assert pq.read_table(path).to_pandas().equals(table.to_pandas())


def vectors(dtype, kind="fixed"):
    x = np.random.default_rng(0).normal(size=(700, 37)).astype(dtype)
    x[100:103], x[400, 5:30], x[9, 9] = 0, 1, np.nan  # runs of one value, and a gap
    lists = pa.FixedSizeListArray.from_arrays(x.ravel(), 37)
    return x, pa.table({"id": range(700), "v": lists if kind == "fixed" else list(x)})


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    ("dtype", "kind", "settings"),
    [
        ("f2", "fixed", {}),
        ("f2", "list", {"compression": "zstd", "row_group_size": 300}),
        ("f4", "list", {"dictionary_pagesize_limit": 40_000, "compression": "none"}),
        ("f8", "fixed", {"use_dictionary": False, "compression": "gzip"}),
    ],
)
def test_pages_of_vectors_are_read_from_any_row(dtype, kind, settings, version, tmp_path):
    x, table = vectors(dtype, kind)
    small = {"data_page_size": 20_000, "data_page_version": version, "write_page_checksum": True}
    pq.write_table(table, path := tmp_path / "x.parquet", **small, **settings)
    source = bigsvd.read(path).data.source
    assert isinstance(source.array, PagedVectors)
    for box in (np.s_[0:700, 0:37], np.s_[251:689, 3:9], np.s_[699:700, 0:37]):
        np.testing.assert_array_equal(source.read(*box), x[box])
    content = bytearray(path.read_bytes())
    content[source.array.pages[0].start + 1000] ^= 1
    (path := tmp_path / "damaged.parquet").write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        bigsvd.read(path).to_numpy()


def test_lists_with_nulls_or_of_uneven_length_are_not_mistaken_for_vectors(tmp_path):
    x, table = vectors("f4", "list")
    rows = table["v"].to_pylist()
    rows[50].append(rows[51].pop())  # The number of cells stays the same.
    pq.write_table(pa.table({"v": rows}), path := tmp_path / "uneven.parquet")
    with pytest.raises(InputError, match="must all be one length"):
        bigsvd.read(path).to_numpy()
    rows = table["v"].to_pylist()
    rows[60][2], x[60, 2] = None, np.nan
    pq.write_table(pa.table({"v": rows}), path := tmp_path / "nulls.parquet")
    np.testing.assert_array_equal(bigsvd.read(path).to_numpy(), x)
