import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from PIL import Image

import bigsvd
from bigsvd import plots
from bigsvd.errors import ParameterError
from tests.known import ROOT, cosines, with_spectrum

X = pd.DataFrame(with_spectrum(30, 4, [3, 2, 1]), columns=["a", "$a_$", "c", "d"])
MODEL = bigsvd.pca(X, rank=2)


def drawn(figure):
    """Its first axes, once it has been rendered as a notebook would."""
    assert figure._repr_png_().startswith(b"\x89PNG")
    return figure.axes[0]


@pytest.mark.parametrize(
    ("plot", "expected"),
    [
        (plots.spectrum, [3, 2]),
        (plots.variance, [0, 9 / 14, 13 / 14]),
        (plots.error, np.sqrt([5 / 14, 1 / 14])),
    ],
)
def test_curves_against_rank_leave_the_users_style_alone(plot, expected):
    before = dict(matplotlib.rcParams.items())
    np.testing.assert_allclose(drawn(plot(MODEL)).lines[0].get_ydata(), expected)
    assert dict(matplotlib.rcParams.items()) == before


def test_each_point_has_the_colour_that_the_legend_gives_its_group():
    first = 3 * cosines(30, 1)[:, 0]
    figure = plots.scores(MODEL, X.assign(side=np.where(first > 0, "_right", "$left_$")))
    points, legend = drawn(figure).collections[0], figure.legends[0]
    key = {
        to_hex(a.get_color()): b.get_text()
        for a, b in zip(legend.legend_handles, legend.texts, strict=True)
    }
    x = points.get_offsets()[:, 0]
    np.testing.assert_allclose(np.sort(x), np.sort(first))
    assert [key[to_hex(color)] == "_right" for color in points.get_facecolors()] == list(x > 0)


@pytest.mark.parametrize("color", [None, np.arange(20_000) % 30, np.arange(20_000) % 2 == 0])
def test_many_rows_become_a_density(color):
    x = np.random.default_rng(0).normal(size=(20_000, 3))
    axes = drawn(plots.scores(bigsvd.pca(x), x, color, (1, 3)))
    assert (len(axes.images), len(axes.collections)) == (1, 0)
    assert axes.get_ylabel().startswith("PC3")


def test_loadings_are_named_bars():
    axes = drawn(plots.loadings(MODEL, 1))
    names = [text.get_text().replace("\\", "") for text in axes.get_yticklabels()]
    widths = dict(zip(names, (bar.get_width() for bar in axes.patches), strict=True))
    assert widths == pytest.approx(dict(zip(X.columns, cosines(4, 1)[:, 0], strict=True)))


def test_loadings_of_markers_run_along_the_chromosomes_and_keep_their_extremes():
    model = bigsvd.pca(ROOT / "pipelines/data/cohort.bed", rank=1, gaps="mean")
    axes = drawn(plots.loadings(model))
    heights = np.array(axes.collections[0].get_segments())[..., 1]
    assert (heights.min(), heights.max()) == (model.components.min(), model.components.max())
    assert axes.get_xticklabels()[0].get_text() == "1"


def test_loadings_of_years_are_a_curve():
    years = np.arange(1960, 2000)
    model = bigsvd.pca(pd.DataFrame(with_spectrum(9, 40, [1]), columns=years.astype(str)), rank=1)
    curve = drawn(plots.loadings(model)).lines[-1]
    np.testing.assert_allclose(curve.get_xydata().T, [years, cosines(40, 1)[:, 0]])


@pytest.mark.parametrize("dims", [("lat", "lon"), ("lon", "lat"), ("depth", "lat", "lon")])
def test_loadings_of_a_grid_are_a_map_with_its_land(dims):
    places = {"lat": [30, 20, 10], "lon": [0, 5, 10, 15]}
    pattern = xr.DataArray(np.arange(1.0, 13).reshape(3, 4), places).where(lambda x: x != 2)
    field = xr.DataArray([1, -2, 1], dims="time") * pattern
    if "depth" in dims:
        field = field * xr.DataArray([0, 1], {"depth": [5, 50]})
    axes = drawn(plots.loadings(bigsvd.pca(field.transpose("time", *dims), rank=1)))
    shown = axes.collections[0].get_array().filled(np.nan)
    np.testing.assert_allclose(shown, pattern / np.sqrt((pattern**2).sum()))
    assert (axes.get_xlabel(), axes.get_title()) == ("lon", "depth = 50" * ("depth" in dims))


def test_a_large_colour_picture_is_thinned_beside_its_rebuilt_version(tmp_path, monkeypatch):
    monkeypatch.setattr("bigsvd.reports.charts.pictures.SIDE", 15)
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "noise.png")
    u, s, v = np.linalg.svd(pixels.reshape(20, 90).astype(float), full_matrices=False)
    rebuilt = ((u * s)[:, :4] @ v[:4]).reshape(pixels.shape).clip(0, 255)
    figure = plots.picture(bigsvd.svd(path, rank=4), path)
    for axes, expected in zip(figure.axes, (pixels, rebuilt), strict=True):
        np.testing.assert_allclose(axes.images[0].get_array(), expected[::2, ::2] / 255, atol=1e-3)


def test_gaps_and_their_fills():
    x = X.mask(np.random.default_rng(0).random(X.shape) < 0.1)
    np.testing.assert_array_equal(drawn(plots.gaps(x)).images[0].get_array(), x.isna())
    result = bigsvd.impute(x, method="gaussian")
    truth, _ = drawn(plots.filled(result)).collections[0].get_offsets().T
    assert len(truth)
    assert np.nanmin(np.abs(np.subtract.outer(truth.data, np.ravel(x))), axis=1).max() < 1e-9


def test_drift_is_drawn_night_by_night():
    nights = [
        {"day": f"2027-01-0{day}", **MODEL.drift(X + shift).summary()}
        for day, shift in ((2, X.std()), (1, 0))
    ]
    np.testing.assert_allclose(drawn(plots.drift(nights)).lines[0].get_ydata(), [0, 1], atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.loadings(MODEL, 0), "components 1 to 2"),
        (lambda: plots.scores(MODEL, X, [1, 2]), "2 labels for 30 rows"),
        (lambda: plots.scores(MODEL, X.assign(town="x"), "twon"), "did you mean 'town'"),
        (lambda: plots.drift([{"day": "2027-01-01"}]), "figures of a drift"),
    ],
)
def test_a_bad_request_names_its_cause(call, message):
    with pytest.raises(ParameterError, match=message):
        call()
