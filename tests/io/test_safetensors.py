import json

import numpy as np
import pytest

import bigsvd
from bigsvd.errors import InputError

save_file = pytest.importorskip("safetensors.numpy").save_file
X = np.random.default_rng(0).normal(size=(50, 6)).astype("f4")


def with_header(path, old, new):
    """Edit the header in place. The new text has the length of the old."""
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    return path


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i8", "?"])
def test_cells_come_back_as_stored_with_their_ids(dtype, tmp_path):
    cells, ids = np.abs(X * 9).astype(dtype), np.arange(50, dtype="u8") + 2**63
    save_file({"ids": ids, "vectors": cells, "norms": X[:, 0]}, path := tmp_path / "x.safetensors")
    matrix = bigsvd.read(path)
    np.testing.assert_array_equal(matrix.to_numpy(), cells)
    assert matrix.labels.to_dict("list") == {"ids": ids.tolist()}
    assert list(bigsvd.read(path, labels="norms").labels) == ["norms"]


def test_bfloat16_is_the_upper_half_of_float32(tmp_path):
    halves = np.uint16([[0x3F80, 0xC049, 0x7F7F], [0x0080, 0x7FC0, 0xFF80]])
    save_file({"wide": halves}, path := tmp_path / "x.safetensors")
    with_header(path, b'wide":{"dtype":"U16"', b'wid":{"dtype":"BF16"')
    expected = [[1, -3.140625, 255 * 2.0**120], [2.0**-126, np.nan, -np.inf]]
    np.testing.assert_array_equal(bigsvd.read(path).to_numpy(), expected)


def test_shards_of_rows_are_stacked(tmp_path):
    for i, part in enumerate(np.split(X, 5)):
        save_file({"v": part, "id": np.arange(10) + 10 * i}, tmp_path / f"{i}.safetensors")
    matrix = bigsvd.read(tmp_path)
    np.testing.assert_array_equal(matrix.to_numpy(), X)
    assert matrix.labels["id"].tolist() == list(range(50))


def test_a_model_in_shards_is_read_through_its_index(tmp_path):
    shards = {name: f"model-{i}-of-2.safetensors" for i, name in enumerate(["embed", "head"])}
    for (name, file), cells in zip(shards.items(), (X, -X), strict=True):
        save_file({name: cells}, tmp_path / file, {"format": "pt"})
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shards}))
    np.testing.assert_array_equal(bigsvd.read(index, variable="head").to_numpy(), -X)
    with pytest.raises(InputError, match="variable=: embed, head"):
        bigsvd.read(index)
    with pytest.raises(InputError, match=r"index\.json"):
        bigsvd.read(tmp_path / "*.safetensors", variable="head")


def test_a_damaged_file_is_refused(tmp_path):
    save_file({"v": X}, path := tmp_path / "x.safetensors")
    whole = path.read_bytes()
    for content, message in [
        (whole[:-1], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1", "not a safetensors file"),
        (whole.replace(b"[50,6]", b"[40,6]"), "do not fit its shape"),
        (whole.replace(b'"F32"', b'"C64"'), "holds C64"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            bigsvd.read(path)
