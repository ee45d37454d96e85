import hashlib
import io
import pickle
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import binary_dilation

import featurestore as fs
from featurestore.pipelines.charts.drawing import Drawing
from featurestore.pipelines.charts.options import ChartOptions
from featurestore.png.images import Format, pack
from featurestore.png.inflate import decode_own
from support import PRICES, market, table, with_split

RISE, FALL, AVERAGE, BAND, VOLUME, RSI = range(1, 7)
LAYOUTS = {
    "big": {"size": 224, "window": 60},
    "ticks": {"size": [70, 151], "window": 20, "style": "ohlc", "grey": True, "overlays": "rsi_3"},
    "thin": {"size": 33, "window": 16, "panels": [], "colours": {"background": "#ffffff", "rise": "#ff0000"}},
    "line": {
        "size": 96,
        "window": 24,
        "style": "line",
        "overlays": [{"column": "ema_5", "colour": "#123456"}],
        "panels": [{"column": ["mom_5", "mom_2"], "style": "bars", "height": 0.4}],
    },
}


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    tables = {name: {"pipeline": "charts", **options} for name, options in LAYOUTS.items()}
    bars, store = with_split(market(["AAA"], 140), "AAA", 100, 2), tmp_path_factory.mktemp("described")
    return fs.build(universe="all", source=bars, pipelines="charts,jkx", tables=tables, store=store)


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def test_a_chart_is_a_valid_png_from_the_49th_bar(full):
    charts = table(full, "charts", "symbol = 'AAA'").png
    assert charts.isna().tolist() == [True] * 48 + [False] * 282
    Image.open(io.BytesIO(charts[100])).verify()
    assert pixels(charts[100]).shape == (112, 112)


@pytest.mark.parametrize("row", [60, 210])
def test_candles_and_volume_stand_where_the_bars_say(row, full):
    bars = table(full, "adjusted_bars", "symbol = 'AAA'")
    mean, spread = bars.close.rolling(20).mean(), 2 * bars.close.rolling(20).std(ddof=0)
    window = slice(row - 29, row + 1)
    bottom, top = (
        min(bars.low[window].min(), (mean - spread)[window].min()),
        max(bars.high[window].max(), (mean + spread)[window].max()),
    )
    image = pixels(table(full, "charts", "symbol = 'AAA'").png[row])
    for day, bar in enumerate(bars[window].itertuples()):
        column = image[:, 12 + 3 * day]
        high, low, average = (
            66 - round((price - bottom) / (top - bottom) * 66) for price in (bar.high, bar.low, mean[bar.Index])
        )
        colour = RISE if bar.close >= bar.open else FALL
        assert set(column[high : low + 1]) <= {colour, AVERAGE}
        assert colour not in (*column[:high], *column[low + 1 :])
        assert column[average] == AVERAGE
        assert (column == VOLUME).sum() == 1 + round(20 * bar.volume / bars.volume[window].max())


def test_a_flat_stretch_with_no_volume_is_one_level_line(build):
    bars = market(["AAA"], 120).assign(volume=0)
    bars.loc[60:, PRICES] = bars.close[60]
    image = pixels(table(build(bars, pipelines="charts"), "charts").png[115])
    assert np.flatnonzero(image[:89].any(axis=1)).tolist() == [33]


def test_the_standard_charts_keep_the_bytes_of_the_first_release(described):
    for name, column, digest in (
        ("charts", "png", "1e94ce5442613d25"),
        ("jkx", "jkx_5", "767d02fa64ad0235"),
        ("jkx", "jkx_60", "f4ca1486c31a0e63"),
    ):
        files = table(described, name)[column].dropna()
        assert hashlib.sha256(b"".join(map(bytes, files))).hexdigest().startswith(digest)


@pytest.mark.parametrize(
    ("name", "shape", "first"),
    [("big", (3, 224, 224), 78), ("ticks", (1, 70, 151), 19), ("thin", (3, 33, 33), 34), ("line", (3, 96, 96), 28)],
)
def test_a_chart_drawn_on_demand_has_the_stored_pixels(described, name, shape, first):
    stored = table(described, name).png
    dataset = described.dataset({"x": fs.Chart(**LAYOUTS[name])})
    drawn = dataset.to_numpy()["x"]
    assert drawn.shape == (140 - first, *shape)
    by_pillow = [np.asarray(Image.open(io.BytesIO(png)).convert("RGB")).transpose(2, 0, 1) for png in stored[first:]]
    np.testing.assert_array_equal(drawn, np.array(by_pillow)[:, : shape[0]])
    assert dataset.to_arrow()["x"].to_pylist() == list(map(bytes, stored.dropna()))


def test_wide_candles_a_line_and_signed_bars_stand_where_the_bars_say(described):
    bars = table(described, "adjusted_bars")[95:105]
    plain = {
        "size": (100, 80),
        "window": 10,
        "overlays": [],
        "panels": [{"column": "mom_1", "style": "bars", "height": 0.5}],
    }
    found = described.dataset({style: fs.Chart(style=style, **plain) for style in ("candles", "ohlc", "line")})
    found = {
        style: image[0].any(axis=0) for style, image in found.at(bars.date[104]).to_numpy().items() if image.ndim > 1
    }

    def rows(values, among, first, last):
        return last - ((values - among.min()) / np.ptp(among) * (last - first) + 0.500001).astype(int)

    prices, moves = (
        bars[["open", "high", "low", "close"]].to_numpy(),
        table(described, "adjusted_bars").close.diff()[95:105],
    )
    zero, *ends = rows(np.append(0, moves), np.append(0, moves), 51, 99)
    for day, (opened, high, low, closed) in enumerate(rows(prices, prices, 0, 49)):
        x, body = 8 * day + 3, range(min(opened, closed), max(opened, closed) + 1)
        expected = {style: np.zeros((100, 8), bool) for style in ("candles", "ohlc")}
        for image in expected.values():
            image[high : low + 1, 3] = image[min(zero, ends[day]) : max(zero, ends[day]) + 1, 3] = True
        expected["candles"][body, :7] = expected["candles"][min(zero, ends[day]) : max(zero, ends[day]) + 1, :7] = True
        expected["ohlc"][opened, :3] = expected["ohlc"][closed, 4:7] = True
        for style, image in expected.items():
            np.testing.assert_array_equal(found[style][:, x - 3 : x + 5], image)
        assert found["line"][rows(prices[day, 3], prices[:, 3], 0, 49), x]
    assert found["line"][:50, 3:76].any(axis=0).all()


@settings(max_examples=25)
@given(
    st.integers(20, 90), st.integers(8, 90), st.integers(2, 8), st.sampled_from(["candles", "ohlc", "line"]), st.data()
)
def test_any_layout_stays_within_its_panels(described, height, width, window, style, data):
    window = data.draw(st.sampled_from([window, width // 2, width]))
    options = ChartOptions(size=(height, width), window=window, style=style, overlays=["close"], panels=["volume"])
    drawing = Drawing(options, lambda name: fs.Feature(name, "", None, unit="price"))
    series = np.random.default_rng(width).normal(size=(len(drawing.layout.features), window))
    series[drawing.layout.prices :, ::5] = np.nan
    image = drawing.renderer.pixels(series, np.array([window - 1]))[0].any(axis=0)
    left, pitch = drawing.layout.left, drawing.layout.pitch
    assert image.any()
    assert not image[int(0.8 * height + 1e-9)].any()
    assert not image[:, :left].any()
    assert not image[:, left + window * pitch :].any()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"size": 16}, "cannot show 30 bars"),
        ({"size": 5000}, "size cannot be"),
        ({"panels": ["volume"] * 5}, "change the heights"),
        ({"panels": [{"column": "volume", "range": [0, 1]}]}, "adjusted units"),
        ({"panels": [{"colum": "volume"}]}, "did you mean 'column'"),
        ({"colours": {"rise": "green"}}, "green"),
        ({"overlays": [{"column": "close", "colour": f"#0000{n}"} for n in range(10, 30)]}, "at most 16"),
        ({"overlays": ["charts.png"]}, "kind image"),
        ({"column": "png", "size": 64}, "not both"),
    ],
)
def test_a_wrong_description_is_refused(described, wrong, message):
    with pytest.raises(fs.FeaturestoreError, match=message):
        described.dataset({"x": fs.Chart(**wrong)})


@pytest.mark.parametrize("name", ["standard", "ticks", "line"])
def test_mplfinance_draws_the_same_description(name, build):
    options, bars = LAYOUTS.get(name, {}), market(["AAA"], {"standard": 50, "ticks": 21, "line": 30}[name])
    tables = {renderer: {"pipeline": "charts", "renderer": renderer, **options} for renderer in ("fast", "mplfinance")}
    snapshot = build(bars, pipelines=[], tables=tables)
    fast, slow = (table(snapshot, renderer).png for renderer in tables)
    assert fast.isna().tolist() == slow.isna().tolist() == [True] * (len(bars) - 2) + [False] * 2
    for ours, theirs in zip(map(pixels, fast.dropna()), map(pixels, slow.dropna()), strict=True):
        for colour in np.unique(ours):
            assert binary_dilation(theirs == colour, np.ones((3, 3)))[ours == colour].mean() > 0.85


@given(
    st.integers(0, 999),
    st.integers(1, 130),
    st.integers(1, 600),
    st.integers(1, 16),
    st.sampled_from([0, 0.002, 0.1, 1]),
)
def test_any_image_survives_encoding_by_pillows_reading_and_ours(seed, height, width, colours, busy):
    rng = np.random.default_rng(seed)
    image = (rng.integers(0, colours, (height, width)) * (rng.random((height, width)) < busy)).astype(np.uint8)
    form = Format(height, width, [(n, 2 * n, 255 - n) for n in range(colours)])
    even = np.pad(image, ((0, 0), (0, width % 2)))
    (png,) = form.render(lambda rows, lines: pack(even, lines[0]), np.zeros(1), np.ones(1, bool)).to_pylist()
    Image.open(io.BytesIO(png)).verify()
    np.testing.assert_array_equal(pixels(png), image)
    assert Format.of(png) == form
    assert len(zlib.decompress(png[len(form.head) + 8 : -16])) == height * (1 + len(even[0]) // 2)
    np.testing.assert_array_equal(decode_own(form, [png] * 3)[:, 1], [2 * image] * 3)


def test_a_chart_shows_cross_sections_and_added_data_stored_or_not(build, home):
    (home / "e.csv").write_text("symbol,at,score\nAAA,2020-01-20,1\nAAA,2020-01-27,3\n")
    options = {"size": 48, "window": 12, "overlays": ["e.score"], "panels": ["place"]}
    snapshot = build(
        market(days=25),
        pipelines=[],
        formulas={"place": "cs_rank(close / ref(close, 1))"},
        data={"e": {"file": "e.csv", "known_at": "at"}},
        tables={"c": {"pipeline": "charts", **options}},
    )
    dataset = snapshot.dataset({"stored": fs.Chart("c"), "drawn": fs.Chart(**options)})
    found = pickle.loads(pickle.dumps(dataset)).to_numpy()
    np.testing.assert_array_equal(found["drawn"], found["stored"])
    has_overlay = (found["drawn"][-3:].transpose(0, 2, 3, 1) == (255, 220, 0)).all(axis=3).any(axis=(1, 2))
    assert has_overlay.tolist() == [True, False, False]
    assert [column.name for _, column in dataset.input_columns["drawn"]][4:] == ["score", "place"]


def test_a_table_can_keep_only_the_charts_that_end_a_month(build):
    snap = build(market(["AAA"], 120), pipelines="charts", tables={"few": {"pipeline": "charts", "every": "month"}})
    few = table(snap, "few", "png IS NOT NULL")
    assert few.date.astype(str).tolist() == ["2020-03-31", "2020-04-30", "2020-05-29"]
    assert few.png.tolist() == table(snap, "charts").set_index("date").png[few.date].tolist()
