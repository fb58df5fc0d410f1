import csv

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

import bigsvd
from bigsvd.errors import BigSVDError, InputError
from tests.io.samples import CELLS

ENDINGS = ["zarr", "parquet", "csv", "tsv", "npy", "nc"]
NOISE = np.random.default_rng(0).normal(size=(3000, 7))
NOISE[5], NOISE[7, 2] = np.nan, np.nan


@pytest.mark.parametrize("ending", ENDINGS)
def test_cells_come_back_bit_for_bit_from_many_blocks(ending, tmp_path):
    bigsvd.read(NOISE, memory="150kB").write(path := tmp_path / f"new/x.{ending}")
    back = bigsvd.read(path)
    np.testing.assert_array_equal(back.to_numpy(), NOISE)
    assert back.columns is None


@pytest.mark.parametrize("ending", [x for x in ENDINGS if x != "npy"])
def test_labels_and_names_come_back(ending, tmp_path):
    frame = pd.DataFrame(
        {"user": [5, 3], "town": ['a,"b"', "=1+1"], "year": [0.5, 1.5], "-x": [1, 2]}
    )
    frame["day"] = pd.to_datetime(["2024-01-01", "2024-01-02"])
    matrix = bigsvd.read(frame, labels="user")
    matrix.write(path := tmp_path / f"x.{ending}")
    assert bigsvd.read(path).columns == ["year", "-x"]
    assert bigsvd.read(path).labels.to_dict() == matrix.labels.to_dict()


@pytest.mark.parametrize("ending", ENDINGS)
def test_column_chunks_and_sparse_data_go_out_in_any_format(ending, tmp_path):
    cells = np.tile(CELLS, (40, 2))
    zarr.create_array(tmp_path / "x.zarr", data=cells, chunks=(2400, 1))
    for value in (tmp_path / "x.zarr", sp.csc_array(cells)):
        bigsvd.convert(value, tmp_path / f"y.{ending}", memory="400kB")
        np.testing.assert_array_equal(bigsvd.read(tmp_path / f"y.{ending}").to_numpy(), cells)


def test_text_that_a_spreadsheet_would_run_stays_text(tmp_path):
    frame = pd.DataFrame({"who": ["=cmd()", "@a", "+b", "-c"], "=x": [-1.5, 1, 2, 3]})
    bigsvd.read(frame).write(tmp_path / "x.csv")
    rows = list(csv.reader((tmp_path / "x.csv").read_text().splitlines()))
    assert rows[:2] == [["who", "'=x"], ["'=cmd()", "-1.5"]]
    assert [row[0] for row in rows[2:]] == ["'@a", "'+b", "'-c"]


@pytest.mark.parametrize("shape", [(5, 4), (5, 4, 3), (5, 4, 4)])
def test_a_picture_comes_back_through_zarr(shape, tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    pillow.fromarray(pixels).save(tmp_path / "in.png")
    bigsvd.convert(tmp_path / "in.png", tmp_path / "x.zarr")
    bigsvd.read(tmp_path / "x.zarr").map_blocks(lambda x: x + 9.8).write(tmp_path / "out.png")
    np.testing.assert_array_equal(pillow.open(tmp_path / "out.png"), np.minimum(pixels + 10.0, 255))


@pytest.mark.parametrize("ending", ["zarr", "csv"])
def test_a_result_replaces_its_own_input_and_a_failure_replaces_nothing(ending, tmp_path):
    bigsvd.read(CELLS).write(path := tmp_path / f"x.{ending}")
    bigsvd.read(path).map_blocks(lambda x: 2 * x).write(path)
    before = set(tmp_path.iterdir())

    def full_disk(block):
        if len(block) > 2:
            raise OSError(28, "No space left on device")
        return block

    with pytest.raises(BigSVDError, match="No space left"):
        bigsvd.read(CELLS).map_blocks(full_disk).write(path)
    np.testing.assert_array_equal(bigsvd.read(path).to_numpy(), 2 * CELLS)
    assert set(tmp_path.iterdir()) == before


def test_what_bigsvd_did_not_write_is_never_replaced_unasked(tmp_path):
    matrix = bigsvd.read(CELLS)
    zarr.create_array(tmp_path / "theirs.zarr", data=CELLS)
    (tmp_path / "theirs.csv").write_text("a\n1\n")
    matrix.write(tmp_path / "edited.csv")
    (tmp_path / "edited.csv").write_text("a\n1\n")
    for name in ("theirs.zarr", "theirs.csv", "edited.csv"):
        with pytest.raises(InputError, match="did not write it"):
            matrix.write(tmp_path / name, overwrite=name.endswith("zarr"))
    assert (tmp_path / "theirs.csv").read_text() == "a\n1\n"
    matrix.write(tmp_path / "theirs.csv", overwrite=True)
    assert bigsvd.read(tmp_path / "theirs.csv").shape == CELLS.shape


def test_a_file_saved_over_a_result_is_not_read_as_that_result_was(tmp_path):
    bigsvd.read(CELLS).write(tmp_path / "x.csv")
    (tmp_path / "x.csv").write_text("year,a\n2020,1\n")
    assert bigsvd.read(tmp_path / "x.csv").columns == ["a"]


def test_an_unknown_extension_lists_the_known_ones(tmp_path):
    with pytest.raises(InputError, match=r"\.zarr, \.csv"):
        bigsvd.read(CELLS).write(tmp_path / "x.xlsx")


@pytest.mark.parametrize(
    ("late", "first"),
    [("0s", "2020-01-01"), ("1h", "2020-01-01 00:00:00"), ("5ms", "2020-01-01 00:00:00.000")],
)
def test_dates_in_text_have_one_form_so_that_pandas_parses_them(late, first, tmp_path):
    times = pd.Series(pd.date_range("2020", periods=len(NOISE)))
    times.iloc[-1] += pd.Timedelta(late)
    bigsvd.read(pd.DataFrame(NOISE, times), memory="300kB").map_blocks(abs).write(
        tmp_path / "x.csv"
    )
    text = pd.read_csv(tmp_path / "x.csv").iloc[:, 0]
    assert text[0] == first
    assert pd.to_datetime(text).tolist() == times.tolist()
