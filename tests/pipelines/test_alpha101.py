"""The Alpha101 dialect, against a plain pandas reading of its operators."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import featurestore as fs
from support import REAL, market, needs_real_data, table
from support.plain_alpha101 import plain

SYMBOLS = [f"S{number:02}" for number in range(24)]
SECTORS = pd.Series([f"sector{number % 3}" for number in range(24)], SYMBOLS)
MADE_UP = [
    "rank(Ts_ArgMin(SignedPower((returns > 0.001 ? stddev(low, 6.9) : -high), 1.5), 4.2)) - .25",
    "-ts_rank(covariance(rank(VWAP), delay(adv7, 2.5), 5), 3.99) * scale(delta(log(volume), 3), 2)",
    "(((close > open) || (volume < adv3)) ? decay_linear(returns, 4) : (((low < 50) && (high > 50)) ? 1 : -2^2))",
    "IndNeutralize(correlation(high, sum(volume, 2), 7.7), IndClass.subindustry) / product(high / low, 3)",
    "max(min(close, 3.5), ts_max(open, 1)) - min(ts_min(low, 2), open) + ts_argmax(cap, 5)^2^0.5 * sign(abs(returns))",
]


def compared(formulas, build, home, days, warm_up):
    """Each formula's share of values after the warm-up that equal the plain reading's, and the values."""
    bars = market(SYMBOLS, days)
    prices = ["open", "high", "low", "close"]  # Whole cents give ties, which rounding would break at random.
    bars[prices] += np.random.default_rng(0).uniform(0, 1e-3, (len(bars), 4)) * [1, 2, -1, 1] + [0, 1e-3, 0, 0]
    SECTORS.rename_axis("symbol").rename("sector").to_csv(home / "m.csv")
    snapshot = build(bars, pipelines=[], universe="u", members="m.csv", formulas={"cap": "close * 1e6"})
    bars = bars.eval("vwap = (high + low + close) / 3").eval("cap = close * 1e6")
    panels = {name: bars.pivot(index="date", columns="symbol", values=name).astype(float) for name in list(bars)[2:]}
    found = fs.compute(formulas, snapshot, dialect="alpha101")
    expected = {name: plain(text, panels, SECTORS).to_numpy().T.ravel() for name, text in formulas.items()}
    same = {name: np.isclose(found[name], expected[name], 1e-5, 1e-6, equal_nan=True) for name in formulas}
    return pd.DataFrame(same)[bars.date >= bars.date[warm_up]].mean(), found


def test_every_operator_equals_the_plain_reading_and_a_recipe_stores_the_same(build, home):
    formulas = {f"a{number}": text for number, text in enumerate(MADE_UP)}
    shares, found = compared(formulas, build, home, 40, 12)
    assert shares.min() > 0.995, shares
    assert found.notna().mean().min() > 0.5
    stored = table(fs.build(name="u", formulas=formulas, dialect="alpha101", fetch=False), "formulas")
    np.testing.assert_allclose(stored[list(formulas)], found, rtol=1e-6)


@needs_real_data
def test_the_papers_formulas_equal_the_plain_reading(build, home):
    lines = (REAL / "formulas/alpha101.txt").read_text().splitlines()
    shares, found = compared({f"a{number}": text for number, text in enumerate(lines, 1)}, build, home, 330, 260)
    assert len(shares) == 101
    # These three rank sums of ranks, which tie in exact arithmetic. Rounding breaks those ties either way.
    assert shares.drop(["a13", "a16", "a88"]).min() > 0.99, shares.sort_values().head().to_dict()
    assert shares.min() > 0.9
    assert (found.count() > 0).sum() >= 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rank(close, 5)", r"rank\(x\); ts_rank"),
        ("close > open ? 1", r"character 17 .*expected ':'"),
        ("low < close < high", "do not chain"),
        ("indneutralize(close, IndClass.country)", "IndClass.sector"),
        ("delay(close, -0.5)", "negative lag"),
        ("max(returns, 1)", r"greater\(x, 1\)"),
        ("rank(cap)", "market value"),
        ("ts_rnak(close, 5)", "did you mean 'ts_rank'"),
        ("(" * 4000 + "close" + ")" * 4000, "nested"),
    ],
)
def test_a_faulty_formula_is_refused(text, message, full):
    with pytest.raises(fs.FeaturestoreError, match=message):
        fs.compute(text, full, dialect="alpha101")


WORDS = [*"()(),.+-*/<^?:!' é²", "||", "close", "adv0", "rank(", "ts_min(", "scale(", "2.5", "1e999", "IndClass"]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(WORDS), max_size=10))
def test_any_text_is_computed_or_refused(full, words):
    try:
        assert len(fs.compute("".join(words), full, dialect="alpha101")) == len(full.index)
    except fs.FeaturestoreError as error:
        assert str(error).startswith("In the formula value, at character")
