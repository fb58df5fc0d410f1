import os
import pickle
import tracemalloc

import numpy as np
import pytest

import bigsvd
from bigsvd.errors import InputError

tifffile = pytest.importorskip("tifffile")
imagecodecs = pytest.importorskip("imagecodecs")
Image = pytest.importorskip("PIL.Image")
ImageOps = pytest.importorskip("PIL.ImageOps")

BANDS = np.random.default_rng(0).integers(1, 4000, (37, 45, 5)).astype("u2")
GEO_KEYS = (34735, "H", 4, (1, 1, 0, 0))
LAYOUTS = [
    {},
    {"byteorder": ">", "bigtiff": True},
    {"compression": "lzw", "predictor": True, "rowsperstrip": 8},
    {"compression": "zlib", "tile": (16, 32)},
    {"tile": (16, 16)},
]


def nodata(text):
    return (42113, "s", 0, text)


def assert_reads(path, expected, **options):
    matrix = bigsvd.read(path, **options)
    expected = np.reshape(expected, (len(expected), -1))
    np.testing.assert_allclose(matrix.to_numpy(), expected, rtol=1e-6)
    source, box = pickle.loads(pickle.dumps(matrix.data.source)), (slice(1, 3), slice(7, 23))
    np.testing.assert_allclose(source.read(*box), expected[box], rtol=1e-6)
    return matrix


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_bands_are_the_same_columns_however_they_are_stored(planar, layout, tmp_path):
    cells = BANDS if planar == "contig" else np.moveaxis(BANDS, 2, 0)
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, cells, photometric="minisblack", planarconfig=planar, **layout)
    assert_reads(path, BANDS)
    assert_reads(path, BANDS.reshape(-1, 5).T, rows="channel")


@pytest.mark.parametrize("layout", [*LAYOUTS, {"imagej": True}, {"ome": True}, {"truncate": True}])
def test_each_page_is_a_row(layout, tmp_path):
    pages = np.moveaxis(BANDS, 2, 0)
    tifffile.imwrite(tmp_path / "a.tif", pages, photometric="minisblack", **layout)
    assert assert_reads(tmp_path / "a.tif", pages).to_xarray().dims == ("page", "y", "x")


def test_pages_that_were_written_singly_are_stacked_and_unlike_ones_need_a_choice(tmp_path):
    for band in range(5):
        tifffile.imwrite(tmp_path / "a.tif", BANDS[..., band], append=True)
    assert_reads(tmp_path / "a.tif", np.moveaxis(BANDS, 2, 0))
    tifffile.imwrite(tmp_path / "a.tif", BANDS[:9, :, 0], append=True)
    with pytest.raises(InputError, match="variable=: image_0"):
        bigsvd.read(tmp_path / "a.tif")
    assert_reads(tmp_path / "a.tif", BANDS[:9, :, 0], variable="image_5")


@pytest.mark.parametrize("layout", [{}, {"compression": "zlib"}, {"imagej": True}])
@pytest.mark.filterwarnings("ignore")
def test_a_stack_that_is_cut_short_is_an_error(layout, tmp_path):
    pages, path = np.moveaxis(BANDS, 2, 0), tmp_path / "a.tif"
    tifffile.imwrite(path, pages, photometric="minisblack", metadata={}, **layout)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match=r"a\.tif"):
        bigsvd.read(path).to_numpy()


@pytest.mark.parametrize(
    ("dtype", "marker", "text"),
    [
        ("i2", -32768, "-32768"),
        ("u2", 0, "0"),
        ("f4", -9999.9, "-9999.9"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f4", np.finfo("f4").min, "-3.4028234663852886e+38"),
        ("f8", np.nan, "nan"),
    ],
)
def test_nodata_is_a_gap(dtype, marker, text, tmp_path):
    cells, gaps = BANDS[..., 0].astype(dtype), BANDS[..., 1] < 500
    cells[gaps] = marker
    tifffile.imwrite(tmp_path / "a.tif", cells, extratags=[nodata(text)])
    assert_reads(tmp_path / "a.tif", np.where(gaps, np.nan, cells))


def test_each_band_has_its_own_scale_offset_and_name(tmp_path):
    items = [
        ("scale", 0, 0.5),
        ("offset", 1, -10),
        ("description", 0, "red"),
        ("description", 1, "nir"),
    ]
    xml = "".join(f'<Item name="x" sample="{n}" role="{role}">{x}</Item>' for role, n, x in items)
    tags = [(42112, "s", 0, f"<GDALMetadata>{xml}</GDALMetadata>"), nodata(str(BANDS[0, 0, 0]))]
    cells, path = BANDS[..., :2], tmp_path / "a.tif"
    tifffile.imwrite(path, cells, planarconfig="contig", extrasamples=[0], extratags=tags)
    expected = np.where(cells == cells[0, 0, 0], np.nan, cells * [0.5, 1] + [0, -10])
    assert_reads(path, expected)
    assert bigsvd.read(path, rows=["y", "x"]).columns == ["red", "nir"]


def test_a_mask_hides_pixels_and_overviews_are_not_data(tmp_path):
    cells, shown = BANDS[..., :3], BANDS[..., 4] > 900
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for step, reduced in ((1, 0), (2, 1)):
            how = {"metadata": None, "tile": (16, 16), "compression": "zlib"}
            file.write(cells[::step, ::step], photometric="rgb", subfiletype=reduced, **how)
            file.write(shown[::step, ::step], photometric="mask", subfiletype=4 + reduced, **how)
    assert_reads(tmp_path / "a.tif", np.where(shown[..., None], cells, np.nan))


def test_transparent_pixels_of_a_geotiff_and_absent_tiles_are_gaps(tmp_path):
    cells, path = BANDS[..., :4].copy(), tmp_path / "a.tif"
    cells[:5, :, 3] = 0
    tifffile.imwrite(path, cells, photometric="rgb", extrasamples=[2], extratags=[GEO_KEYS])
    expected = cells.astype(float)
    expected[:5, :, :3] = np.nan
    assert_reads(path, expected)
    tiles, how = iter([BANDS[:16, :16, 0], None]), {"tile": (16, 16), "compression": "zlib"}
    tifffile.imwrite(path, tiles, shape=(16, 32), dtype="u2", extratags=[nodata("9999")], **how)
    assert_reads(path, np.c_[BANDS[:16, :16, 0], np.full((16, 16), np.nan)])


def test_nodata_may_be_declared_beside_the_file(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", cells := BANDS[..., 0])
    band = f'<PAMRasterBand band="1"><NoDataValue>{cells[0, 0]}</NoDataValue></PAMRasterBand>'
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    assert_reads(tmp_path / "a.tif", np.where(cells == cells[0, 0], np.nan, cells))
    assert_reads(tmp_path, np.where(cells == cells[0, 0], np.nan, cells))


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "CMYK", "RGBA"])
def test_an_ordinary_tiff_gives_what_pillow_shows(mode, tmp_path):
    picture = Image.fromarray(BANDS[..., :3].astype("u1")).convert(mode)
    picture.save(tmp_path / "a.tif", compression="tiff_lzw")
    shown = picture.convert({"1": "L", "P": "RGB", "CMYK": "RGB"}.get(mode, mode))
    assert_reads(tmp_path / "a.tif", np.asarray(shown))


def test_a_jpeg_tiff_gives_what_tifffile_does(tmp_path):
    Image.fromarray(BANDS[..., :3].astype("u1")).save(tmp_path / "a.tif", compression="jpeg")
    assert_reads(tmp_path / "a.tif", tifffile.imread(tmp_path / "a.tif"))


@pytest.mark.parametrize("layout", [{}, {"compression": "zstd", "tile": (64, 64)}])
def test_a_tiff_larger_than_the_budget_is_streamed(layout, tmp_path):
    cells = np.random.default_rng(0).random((12_000, 512), "f4")
    tifffile.imwrite(tmp_path / "a.tif", cells, extratags=[nodata("-1")], **layout)
    bigsvd.info(tmp_path / "a.tif", where=":9")
    tracemalloc.start()
    bigsvd.convert(tmp_path / "a.tif", tmp_path / "b.npy", memory="12MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), cells)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_png_keeps_its_16_bits(channels, tmp_path):
    cells = np.ascontiguousarray(BANDS[..., :channels].squeeze())
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(cells))
    assert_reads(tmp_path / "a.png", cells)


@pytest.mark.parametrize("turn", range(1, 9))
def test_a_deep_png_is_turned_upright_as_pillow_turns_it(turn, tmp_path):
    exif = Image.Exif()
    exif[274] = turn
    Image.new("L", (1, 1)).save(path := tmp_path / "a.png", exif=exif)
    content, deep = path.read_bytes(), imagecodecs.png_encode(BANDS[..., :3] * 16)
    path.write_bytes(deep[:33] + content[33 : content.index(b"IDAT") - 4] + deep[33:])
    with Image.open(path) as picture:
        shown = np.asarray(ImageOps.exif_transpose(picture))
    np.testing.assert_array_equal(
        bigsvd.read(path).to_numpy() // 256, shown.reshape(len(shown), -1)
    )


@pytest.mark.parametrize("kind", ["P2", "P3", "P5", "P6"])
def test_a_netpbm_picture_keeps_its_values(kind, tmp_path):
    cells = BANDS[..., :3] if kind in ("P3", "P6") else BANDS[..., 0]
    body = cells.astype(">u2").tobytes() if kind > "P4" else " ".join(map(str, cells.flat)).encode()
    (tmp_path / "a.ppm").write_bytes(f"{kind}\n45 37\n4095\n".encode() + body)
    assert_reads(tmp_path / "a.ppm", cells)


def test_a_mask_may_lie_beside_the_file(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BANDS[..., :3])
    tifffile.imwrite(tmp_path / "a.tif.msk", shown := (BANDS[..., 4] > 900) * np.uint8(255))
    assert_reads(tmp_path, np.where(shown[..., None], BANDS[..., :3], np.nan))


def test_the_gaps_that_lerc_masks_are_gaps(tmp_path):
    cells, shown = BANDS[..., 0].astype("f4"), BANDS[..., 4] > 900
    strips = iter([imagecodecs.lerc_encode(cells, masks=shown)])
    how = {"shape": cells.shape, "dtype": "f4", "compression": "lerc"}
    tifffile.imwrite(tmp_path / "a.tif", strips, **how)
    assert_reads(tmp_path / "a.tif", np.where(shown, cells, np.nan))
