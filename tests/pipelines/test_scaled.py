import io

import numpy as np
import pytest
from PIL import Image

import featurestore as fs
from support import PRICES, market, table


@pytest.fixture(scope="module")
def scaled(world, tmp_path_factory):
    return fs.build(
        universe="all", source=world, pipelines="scaled,scaled_ranks,jkx", store=tmp_path_factory.mktemp("scaled")
    )


def test_the_window_is_scaled_as_a_chart_would_be(scaled):
    bars = table(scaled, "adjusted_bars", "symbol = 'AAA'")
    traded = table(scaled, where="symbol = 'AAA'").eval("close * volume")[186:206]
    window = bars.assign(mean=bars.close.rolling(20).mean())[186:206]
    prices = (window[["open", "high", "low", "close", "mean"]] - window.low.min()) / (
        window.high.max() - window.low.min()
    )
    sample = scaled.dataset({"x": fs.ScaledWindow(20)}).sample("AAA", bars.date[205])
    np.testing.assert_allclose(sample["x"], prices.assign(value=traded / traded.max()), atol=1e-6)
    assert table(scaled, "scaled").filter(regex=r"^s\d").shape[1] == 150


def test_a_flat_window_is_a_half_and_no_volume_is_zero(build):
    bars = market(["AAA"], 70).assign(volume=0)
    bars.loc[25:, PRICES] = bars.close[25]
    row = table(build(bars, pipelines="scaled"), "scaled").iloc[-1]
    assert (row.s20_close_0, row.s5_mean_4, row.s20_value_3) == (0.5, 0.5, 0)


def test_ranks_run_from_minus_to_plus_a_half(scaled):
    grouped = table(scaled, "scaled").groupby("date").base_return_21
    expected = (grouped.rank() - 1) / (grouped.transform("count") - 1) - 0.5
    np.testing.assert_allclose(table(scaled, "scaled_ranks").rank_base_return_21, expected, atol=1e-6)


@pytest.mark.parametrize(("days", "height", "price_rows"), [(5, 32, 25), (20, 64, 51), (60, 96, 76)])
def test_price_images_have_their_ticks_bars_and_volume(days, height, price_rows, scaled):
    bars = table(scaled, "adjusted_bars", "symbol = 'FFF'")
    window = bars.assign(mean=bars.close.rolling(days).mean())[201 - days : 201].reset_index()
    png = table(scaled, "jkx", "symbol = 'FFF'")[f"jkx_{days}"][200]
    image = np.asarray(Image.open(io.BytesIO(png)).convert("L"))
    np.testing.assert_array_equal(
        scaled.dataset({"x": fs.Chart(f"jkx_{days}")}).sample("FFF", bars.date[200])["x"], image[None]
    )
    assert image.shape == (height, 3 * days)
    prices = window[["open", "high", "low", "close", "mean"]]
    y = price_rows - 1 - ((prices - prices.min().min()) / np.ptp(prices) * (price_rows - 1) + 1e-6).round().astype(int)
    for day in range(days):
        assert (
            image[y.open[day], 3 * day] == image[y.close[day], 3 * day + 2] == image[y["mean"][day], 3 * day + 1] == 255
        )
        assert image[y.high[day] : y.low[day] + 1, 3 * day + 1].all()
    assert not image[price_rows].any()
    assert image[price_rows + 1 :, 3 * window.volume.idxmax() + 1].all()
