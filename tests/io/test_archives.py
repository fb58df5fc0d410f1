import gc
import zipfile

import numpy as np
import pandas as pd
import pytest

import bigsvd
from bigsvd.errors import InputError
from tests.io.samples import CELLS, TABLE, saved


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "name", ["table.csv", "table.tsv.gz", "table.parquet", "plain.npy", "modern.nc", "cells.h5ad"]
)
def test_the_one_data_file_in_a_zip_is_read(name, tmp_path):
    clutter = {f"__MACOSX/d/._{name}": "x", "d/.DS_Store": "x", "README.txt": "x", "d/a.pdf": "x"}
    content = saved(name, tmp_path).read_bytes()
    matrix = bigsvd.read(zipped(tmp_path / "a.zip", {f"d/{name}": content, **clutter}))
    gc.collect()
    np.testing.assert_array_equal(matrix.to_numpy(), CELLS)


def test_several_files_need_a_choice_and_none_is_an_error(tmp_path):
    cells = pd.DataFrame({"user": [1, 2], "film": [5, 6], "stars": [3.0, 4]}).to_csv(index=False)
    path = zipped(tmp_path / "a.zip", {"d/x.csv": TABLE.to_csv(), "d/ratings.csv": cells})
    with pytest.raises(InputError, match=r"variable=: d/ratings\.csv, d/x\.csv"):
        bigsvd.read(path)
    np.testing.assert_array_equal(bigsvd.read(path, variable="d/x.csv").to_numpy(), CELLS)
    long = bigsvd.read(path, variable="ratings.csv", long=("user", "film", "stars"), absent="zero")
    np.testing.assert_array_equal(long.to_numpy(), [[3, 0], [0, 4]])
    with pytest.raises(InputError, match="no file of a format"):
        bigsvd.read(zipped(path, {"a.pdf": "x"}))


@pytest.mark.parametrize(
    ("mark", "inside"),
    [
        (".hoodie/hoodie.properties", ""),
        (".hoodie/x", "/*/*"),
        ("a/.hoodie_partition_metadata", "/a"),
    ],
)
def test_a_hudi_table_is_refused_whole_or_in_part(mark, inside, tmp_path):
    for file in (tmp_path / mark, tmp_path / "a/f_1.parquet"):
        file.parent.mkdir(exist_ok=True)
        TABLE.to_parquet(file)
    with pytest.raises(InputError, match=r"Hudi table.*export"):
        bigsvd.read(f"{tmp_path}{inside}")
