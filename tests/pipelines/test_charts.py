import io
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import binary_dilation

from featurestore.pipelines.charts import layout
from featurestore.png.images import Format, pack
from support import market, table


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
        colour = layout.RISE if bar.close >= bar.open else layout.FALL
        assert set(column[high : low + 1]) <= {colour, layout.AVERAGE}
        assert colour not in (*column[:high], *column[low + 1 :])
        assert column[average] == layout.AVERAGE
        assert (column == layout.VOLUME).sum() == 1 + round(20 * bar.volume / bars.volume[window].max())


def test_a_flat_stretch_with_no_volume_is_one_level_line(full):
    image = pixels(table(full, "charts", "symbol = 'EEE'").png[210])
    assert np.flatnonzero(image[:89].any(axis=1)).tolist() == [33]


def test_mplfinance_draws_the_same_table(build):
    bars = market(["AAA"], 52)
    fast = table(build(bars, pipelines="charts"), "charts").png
    slow = table(build(bars, pipelines="charts", charts={"renderer": "mplfinance"}), "charts").png
    assert fast.isna().equals(slow.isna())
    for ours, theirs in zip(map(pixels, fast.dropna()), map(pixels, slow.dropna()), strict=True):
        for colour in (layout.RISE, layout.FALL, layout.AVERAGE, layout.VOLUME, layout.RSI):
            assert binary_dilation(theirs == colour, np.ones((3, 3)))[ours == colour].mean() > 0.9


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
    np.testing.assert_array_equal(form.decode([png])[0, 1], 2 * image)
