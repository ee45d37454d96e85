"""Indicators against their definitions, written out in pandas."""

import numpy as np
import pandas as pd
import pytest
import talib

import featurestore as fs
from support import market, table

BARS = market(["AAA"], 200)


def smoothed(values, n, weight):
    """Started from the mean of the first n values."""
    values = values.dropna()
    seeded = pd.concat([pd.Series([values.iloc[:n].mean()], values.index[n - 1 : n]), values.iloc[n:]])
    return seeded.ewm(alpha=weight, adjust=False).mean()


def definitions():
    opened, high, low, close, volume = (BARS[name] for name in ("open", "high", "low", "close", "volume"))
    typical, change = (high + low + close) / 3, close.diff()
    true_range = np.maximum(high, close.shift()) - np.minimum(low, close.shift())
    obv = (volume * np.sign(change).fillna(1)).cumsum()
    found = {
        "mom_10": close.diff(10),
        "bop": (close - opened) / (high - low),
        "atr_14": smoothed(true_range, 14, 1 / 14),
        "bb_upper_20": close.rolling(20).mean() + 2 * close.rolling(20).std(ddof=0),
        "bb_lower_20": close.rolling(20).mean() - 2 * close.rolling(20).std(ddof=0),
        "obv": obv,
        "log_return": np.log(close).diff(),
        "volume_log_return": np.log(volume).diff(),
        "willr_10": talib.WILLR(high, low, close, 10),
        "willr_pos_10": -talib.WILLR(high, low, close, 10),
        "macd_ratio": talib.MACD(close)[0] / close,
        **dict(zip(("macd", "macd_signal", "macd_hist"), talib.MACD(close), strict=True)),
        **{f"{name}_ratio": BARS[name] / close - 1 for name in ("open", "high", "low")},
    }
    for n in (10, 14, 20):
        gain, loss = (smoothed(side.clip(lower=0), n, 1 / n) for side in (change, -change))
        found[f"rsi_{n}"] = 100 * gain / (gain + loss)
    for n in (10, 20):
        rose, fell = (
            (typical * volume * (side > 0)).where(side.notna()).rolling(n).sum()
            for side in (typical.diff(), -typical.diff())
        )
        found |= {
            f"stoch_{n}": 100 * (close - low.rolling(n).min()) / (high.rolling(n).max() - low.rolling(n).min()),
            f"mfi_{n}": 100 * rose / (rose + fell),
            f"adx_{n}": talib.ADX(high, low, close, n),
            f"atr_ratio_{n}": true_range.rolling(n).mean() / close,
            f"obv_flow_{n}": obv.diff(n) / volume.rolling(n).sum(),
            f"close_min_ratio_{n}": close / close.rolling(n).min() - 1,
            f"close_max_ratio_{n}": close / close.rolling(n).max() - 1,
        }
        for band, side in (("upper", 2), ("lower", -2)):
            found[f"bb_tp_{band}_ratio_{n}"] = (
                typical.rolling(n).mean() + side * typical.rolling(n).std(ddof=0)
            ) / close - 1
        for name, prefix in (("close", ""), ("volume", "volume_")):
            for kind, mean in (("sma", BARS[name].rolling(n).mean()), ("ema", smoothed(BARS[name], n, 2 / (n + 1)))):
                found |= {f"{prefix}{kind}_{n}": mean, f"{name}_{kind}_ratio_{n}": BARS[name] / mean - 1}
    return pd.DataFrame(found)


def test_every_standard_indicator_equals_its_definition(build):
    stored = table(build(BARS), "indicators").drop(columns=["symbol", "time", "date"])
    pd.testing.assert_frame_equal(stored, definitions(), check_dtype=False, check_like=True, rtol=1e-6, atol=1e-9)


def test_price_columns_are_in_each_days_traded_units(full):
    bars, stored = table(full, where="symbol = 'AAA'"), table(full, "indicators", "symbol = 'AAA'")
    assert stored.sma_10[199] == pytest.approx(bars.close[190:200].mean())
    assert stored.sma_10[200] == pytest.approx((bars.close[191:200].sum() / 4 + bars.close[200]) / 10)
    assert stored.volume_sma_10[200] == pytest.approx((bars.volume[191:200].sum() * 4 + bars.volume[200]) / 10)


def test_a_zero_divisor_gives_null(build):
    fund = market(["EEE"], 60).assign(volume=0.0)
    fund.loc[20:, ["open", "high", "low", "close"]] = 50.0
    flat = table(build(fund), "indicators").iloc[50]
    assert (
        flat[["bop", "stoch_10", "willr_10", "mfi_10", "obv_flow_10", "volume_sma_ratio_10", "volume_log_return"]]
        .isna()
        .all()
    )
    assert (flat.volume_sma_20, flat.mom_10) == (0, 0)


def test_a_recipe_adds_talib_functions_by_name_with_their_units(build):
    add = [
        "sma_50",
        "CCI_14",
        "aroon",
        "CDLDOJI",
        "ad",
        {"function": "KAMA", "inputs": "volume", "timeperiod": 5, "name": "slow"},
        "TEMA_9",
    ]
    snapshot = build(BARS, indicators={"columns": [], "add": add})
    stored = table(snapshot, "indicators")
    np.testing.assert_allclose(stored.cci_14, talib.CCI(BARS.high, BARS.low, BARS.close, 14), rtol=1e-6)
    np.testing.assert_allclose(stored.slow, talib.KAMA(BARS.volume, 5), rtol=1e-6)
    assert stored.cdldoji.isna().sum() == 10
    assert {column.name: column.unit for column in snapshot.manifest.table("indicators").columns} == {
        "sma_50": "price",
        "cci_14": "none",
        "aroon_aroondown": "none",
        "aroon_aroonup": "none",
        "cdldoji": "none",
        "ad": "shares",
        "slow": "shares",
        "tema_9": "price",
    }


def test_no_talib_function_that_is_accepted_leaks(build):
    from featurestore.pipelines.indicators.by_name import talib_features

    accepted = []
    for function in set(talib.get_functions()) - {"MAVP"}:
        try:
            talib_features({"function": function}, lambda name: "none")
        except fs.FeaturestoreError as error:
            assert "leak" in str(error)
        else:
            accepted.append({"function": function, "name": f"t_{function.lower()}"})
    assert len(accepted) > 150
    build(market(days=300), indicators={"columns": [], "add": accepted})
    assert fs.check_leaks().leaks == ()
