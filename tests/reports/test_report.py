import re
import shutil
from base64 import b64decode
from html import unescape

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigsvd
from bigsvd.errors import InputError
from bigsvd.reports.wording import percent
from tests.known import RANK_ONE, with_spectrum
from tests.models.fields import field

SCRIPT = "<script>alert(1)</script>"
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def hostile():
    """A report with every section, whose every label looks like markup."""
    rng = np.random.default_rng(0)
    cells = with_spectrum(60, 4, [30, 20, 10]) + rng.normal(0, 0.1, (60, 4))
    table = pd.DataFrame(cells, columns=[SCRIPT, "$a_$", "漢字\x07", "{{ 7 * 7 }}"])
    table = table.mask(rng.random(cells.shape) < 0.05)
    table['"><img src=x>'] = [f"</td>{SCRIPT}{'x' * 70}{i}" for i in range(60)]
    table["<b>group"] = ["$a_$", SCRIPT] * 30
    result = bigsvd.impute(table, method="gaussian")
    model = bigsvd.pca(result.filled, rank=2)
    history = [{"day": "2027-01-01", **model.drift(result.filled).summary()}]
    return bigsvd.report(model, imputer=result, title=f"</title>{SCRIPT}", history=history)


def test_labels_stay_text_in_the_figures(hostile):
    figures = [b64decode(x).decode() for x in re.findall(r"svg\+xml;base64,([^\"]+)", hostile.html)]
    texts = {unescape(x) for svg in figures for x in re.findall(r">([^<]+)</text>", svg)}
    assert {SCRIPT, "$a_$", "{{ 7 * 7 }}"} <= texts
    assert "<script" not in "".join([hostile.html, hostile._repr_html_(), *figures])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_shows_it_offline_on_a_desktop_and_a_phone(hostile, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    hostile.write(path := tmp_path / "report.html")
    events, requests = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET.split()
        )
        page = browser.new_page()
        for event in ("console", "pageerror"):
            page.on(event, lambda what: events.append(str(what)))
        page.on("dialog", lambda dialog: events.append(dialog.dismiss() or dialog.message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert page.inner_text("h1") == f"</title>{SCRIPT}"
        assert page.locator("h2").all_inner_texts() == hostile.summary()["sections"]
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 9
        assert all(widths)
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert events == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_it_opens_with_what_was_found():
    report = bigsvd.report(bigsvd.pca(with_spectrum(100, 20, [3, 2, 1]), rank=1))
    facts = report.summary()["facts"]
    assert float(facts.pop("Accuracy")) < 1e-4
    assert facts == {
        "Rank": "1",
        "Variance kept": f"{9 / 14:.1%}",
        "Error": f"{np.sqrt(5 / 14):.1%}",
        "Storage saved": f"{1 - (100 + 20 + 20) / 2000:.1%}",
    }
    assert "1 component keeps 64.3% of the variance in 100 rows and 20 columns." in repr(report)


def test_a_million_rows_make_a_small_page_that_names_the_one_odd_row():
    x = np.random.default_rng(0).standard_normal((1_000_000, 3), np.float32) * [9, 5, 0.1]
    x[765_432, 2] = 3
    page = bigsvd.report(bigsvd.pca(x, rank=2), x, color=x[:, 0] > 0).html
    assert len(page.encode()) < 3_000_000
    assert re.search(r"Worst explained.*?<td[^>]*>(\d+)", page, re.DOTALL)[1] == "765432"


@pytest.mark.parametrize("x", [np.ones((5, 2)), RANK_ONE[:2, :1], np.r_[[[np.nan] * 5], RANK_ONE]])
def test_a_degenerate_matrix_shows_no_nan(x):
    page = bigsvd.report(bigsvd.pca(x, rank=min(x.shape[1], 2)), x).html
    assert "The oddest rows" in page
    assert not re.search(r"\b(nan|inf)\b", re.sub(r'src="[^"]*"', "", page))


def test_only_an_earlier_report_is_replaced(hostile, tmp_path):
    path = tmp_path / "index.html"
    path.write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        hostile.write(path)
    hostile.write(path, overwrite=True)
    hostile.write(path)
    assert path.read_text("utf-8") == hostile.html


def test_a_matrix_in_place_of_the_model_is_refused():
    with pytest.raises(InputError, match="model should come from svd, pca or impute"):
        bigsvd.report(RANK_ONE)


@pytest.mark.parametrize(
    ("share", "text"), [(0.5, "50.0%"), (0.99996, "99.996%"), (0.0002, "0.02%"), (1, "100%")]
)
def test_a_share_never_rounds_to_all_or_none(share, text):
    assert percent(share) == text


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize(("header", "line"), [("n;town", "{};{}"), ("town", "{1}")])
def test_a_color_file_is_read_as_people_save_it(header, line, encoding, tmp_path):
    x, towns = with_spectrum(30, 4, [3, 2, 1]), ["São Paulo", "Le Mans"] * 15
    lines = [header, *(line.format(*row) for row in enumerate(towns))]
    (tmp_path / "towns.csv").write_text("\n".join(lines), encoding)
    report = bigsvd.report(bigsvd.pca(x, rank=2), x, color_file=tmp_path / "towns.csv")
    report.write(tmp_path / "x.html")
    assert "São Paulo" in (tmp_path / "x.html").read_text("utf-8")


def test_a_report_of_maps_leads_with_each_variable_in_its_units():
    sst, wind = field(), field(name="wind", units="m s-1", lon=4)
    for maps in (sst, wind):
        maps["time"] = xr.date_range("2015", periods=72, freq="MS", calendar="360_day")
    model = bigsvd.pca([sst, wind], rank=2, anomaly="month", weights="coslat", rotate="varimax")
    maps, errors, *_ = bigsvd.report(model, [sst, wind]).sections
    peak = np.abs(model.patterns.to_xarray()["wind"][0]).max().item()
    assert f"{peak:#.3g} m s-1" in maps.cards[1].note
    assert "m s-1" in b64decode(maps.cards[1].image.split(",")[1]).decode()
    assert maps.cards[2].title.endswith("over time")
    assert errors.cards[1].table[1][1].endswith(f"± {model.unrotated.variance_errors[0]:#.3g}")
    assert bigsvd.plots.pattern(model, 2, "wind").axes[1].get_ylabel() == "m s-1"


def test_maps_of_a_few_days_are_drawn_over_their_dates():
    maps = field(9, freq="D")
    chart = bigsvd.report(bigsvd.pca(maps, rank=1), maps).sections[0].cards[1].image
    assert ">2015-Jan<" in b64decode(chart.split(",")[1]).decode()
