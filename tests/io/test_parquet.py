import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigsvd
from bigsvd.errors import InputError
from tests.io.samples import CELLS, TABLE


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(5, 125, 2, name="n"), pd.Index(np.arange(60) ** 2)]
)
def test_a_stored_index_is_a_label(index, tmp_path):
    TABLE.set_index(index).to_parquet(tmp_path / "x.parquet", row_group_size=25)
    pd.testing.assert_frame_equal(
        bigsvd.read(tmp_path / "x.parquet").to_pandas(), TABLE.set_index(index)
    )


@pytest.mark.parametrize("table", [TABLE, TABLE.assign(site="north")])
def test_the_slices_of_one_frame_read_as_the_frame(table, tmp_path):
    table.to_parquet(tmp_path / "whole.parquet", index=True)
    table[:20].to_parquet(tmp_path / "part0.parquet")
    table[20:45].to_parquet(tmp_path / "part1.parquet")
    table[45:].to_parquet(tmp_path / "part2.parquet")
    parts, whole = (bigsvd.read(tmp_path / f"{name}*.parquet") for name in ("part", "whole"))
    frames = (matrix.to_pandas().reset_index() for matrix in (parts, whole))
    pd.testing.assert_frame_equal(*frames, check_like=True)
    filled = bigsvd.impute(parts, method="mean").to_frame()
    pd.testing.assert_frame_equal(filled, table, check_index_type=False)


@pytest.mark.parametrize("name", [None, "n"])
@pytest.mark.parametrize("stored", [(True, None, None), (None, True, None), (None, None, True)])
@pytest.mark.parametrize("where", [None, "10:50"])
def test_an_index_that_only_some_files_store_comes_back_whole(name, stored, where, tmp_path):
    table = TABLE.assign(site="north").rename_axis(name)
    for number, index in enumerate(stored):
        table[20 * number :][:20].to_parquet(tmp_path / f"{number}.parquet", index=index)
    result = bigsvd.impute(bigsvd.read(tmp_path, where=where), method="mean")
    expected = table[10:50] if where else table
    pd.testing.assert_frame_equal(result.to_frame(), expected, check_index_type=False)
    result.filled.write(written := tmp_path / "filled.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(written), expected, check_index_type=False)


def test_lists_become_columns_and_an_absent_list_a_row_of_gaps(tmp_path):
    frame = pd.DataFrame({"a": [1, 2], "v": [[3.0, 4.0], None], "words": [["x"], []]})
    frame.to_parquet(tmp_path / "x.parquet")
    matrix = bigsvd.read(tmp_path / "x.parquet")
    assert matrix.columns == ["a", "v_0", "v_1"]
    np.testing.assert_array_equal(matrix.to_numpy(), [[1, 3, 4], [2, np.nan, np.nan]])
    assert bigsvd.read(tmp_path / "x.parquet", columns="v").columns == ["v_0", "v_1"]
    frame.assign(v=[[3.0, 4.0], [5.0]]).to_parquet(tmp_path / "x.parquet")
    with pytest.raises(InputError, match="lists of 2 and of 1"):
        bigsvd.read(tmp_path / "x.parquet").to_numpy()


@pytest.mark.parametrize("lists", [False, True])
def test_a_row_group_larger_than_the_budget_is_copied_once(lists, tmp_path):
    cells = np.tile(CELLS, (50, 2))
    pd.DataFrame({"v": list(cells)} if lists else cells).rename(columns=str).to_parquet(
        tmp_path / "x.parquet"
    )
    np.testing.assert_array_equal(
        bigsvd.read(tmp_path / "x.parquet", memory="400kB").to_numpy(), cells
    )


@pytest.mark.parametrize("stored", [False, True])
def test_numbers_held_as_text_do_not_pass_for_a_label(stored, tmp_path):
    def read(cells, **options):
        table = pd.DataFrame({"a": [1.0, 2, 3], "b": cells})
        table.to_parquet(tmp_path / "x.parquet")
        return bigsvd.read(tmp_path / "x.parquet" if stored else table, **options)

    for cells in (["1.5", "2", "3"], ["1", "?", "3"], ["1", "broken", "3"]):
        with pytest.raises(InputError, match=r"column 'b' .* numbers as text"):
            read(cells)
        assert read(cells, labels="b").labels["b"].tolist() == cells
        assert read(cells, columns="a").columns == ["a"]
    for cells in (["10115", "01067", None], ["x", "y", "3"], ["2020-01", "1.2.3", "true"]):
        assert read(cells).columns == ["a"]
    with pytest.raises(InputError, match=r"column 'b' .* not numbers"):
        read(["x", "y", "z"], columns=["a", "b"])


def test_the_labels_of_many_files_are_not_all_held(tmp_path):
    table = pa.table({"text": ["x" * 1000] * 500, "a": np.arange(500.0)})
    for number in range(20):
        pq.write_table(table, tmp_path / f"{number}.parquet")
    before = pa.total_allocated_bytes()
    matrix = bigsvd.read(tmp_path)
    matrix.write(tmp_path / "_all.parquet")
    assert pa.total_allocated_bytes() - before < 8 * table.nbytes
