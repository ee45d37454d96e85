"""Formulas against pandas, exact arithmetic and Qlib's own output."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import talib
from hypothesis import given, settings
from hypothesis import strategies as st

import featurestore as fs
from featurestore.builder.graph.planner import plan
from featurestore.builder.plugins.context import BuildSettings, PreviousVersion
from featurestore.builder.plugins.features import Feature, Frame
from featurestore.builder.recipe import Recipe
from featurestore.pipelines.formulas import direct, program, vm
from featurestore.pipelines.formulas.parser import parse
from featurestore.store.versions import Store
from support import REAL, market, needs_real_data, table


@pytest.fixture
def context(home):
    graph = plan(Recipe.of({"universe": "all", "pipelines": []}), PreviousVersion(Store.open()), BuildSettings(home))
    for name in "xy":
        feature = Feature(name, name, lambda frame, name=name: frame.bars[name].copy())
        graph.names.registry.features[name] = feature, None
    return graph.context


def values(context, text, x, y=None, listing=None):
    zeros = np.zeros(len(x), int)
    bars = {"x": np.array(x, float), "y": np.array(x if y is None else y, float), "symbol": zeros, "time": zeros}
    frame = Frame(["A"], bars | {"listing": zeros if listing is None else listing}, context.feature)
    return program.evaluate([parse("f", text, context, {}).term], frame, np.arange(len(x)))[0]


def fit(window):
    return np.polyfit(np.arange(len(window)), window, 1)


def varying(x, n):
    return x.rolling(n).max() > x.rolling(n).min()


def each(function):
    return lambda x, y, n: x.rolling(n).apply(function, raw=True)


# Each operator in pandas, and how an offset added to its input shows in the result.
WINDOWED = {
    "ref(x, {n})": (lambda x, y, n: x.shift(n), 1),
    "delta(x, {n})": (lambda x, y, n: x.diff(n), 0),
    "sum(x, {n}) / {n}": (lambda x, y, n: x.rolling(n).sum() / n, 1),
    "mean(x, {n})": (lambda x, y, n: x.rolling(n).mean(), 1),
    "wma(x, {n})": (each(lambda w: np.average(w, weights=np.arange(1, len(w) + 1))), 1),
    "max(x, {n})": (lambda x, y, n: x.rolling(n).max(), 1),
    "min(x, {n})": (lambda x, y, n: x.rolling(n).min(), 1),
    "idxmax(x, {n})": (each(lambda w: w.argmax() + 1), 0),
    "idxmin(x, {n})": (each(lambda w: w.argmin() + 1), 0),
    "count(x, {n})": (lambda x, y, n: x.notna().rolling(n).sum(), 0),
    "var(x, {n})": (each(lambda w: w.var(ddof=1)), 0),
    "std(x, {n})": (each(lambda w: w.std(ddof=1)), 0),
    "skew(x, {n})": (lambda x, y, n: x.rolling(n).apply(pd.Series.skew).where(varying(x, n)), 0),
    "kurt(x, {n})": (lambda x, y, n: x.rolling(n).apply(pd.Series.kurt).where(varying(x, n)), 0),
    "med(x, {n})": (lambda x, y, n: x.rolling(n).median(), 1),
    "quantile(x, {n}, 0.8)": (lambda x, y, n: x.rolling(n).quantile(0.8), 1),
    "mad(x, {n})": (each(lambda w: np.abs(w - w.mean()).mean()), 0),
    "rank(x, {n})": (lambda x, y, n: x.rolling(n).rank(pct=True), 0),
    "slope(x, {n})": (each(lambda w: fit(w)[0]), 0),
    "resi(x, {n})": (each(lambda w: w[-1] - np.polyval(fit(w), len(w) - 1)), 0),
    "rsquare(x, {n})": (lambda x, y, n: (x.rolling(n).corr(x.index.to_series()) ** 2).where(varying(x, n)), 0),
    "cov(x, y, {n})": (lambda x, y, n: x.rolling(n).cov(y), 0),
    "corr(x, y, {n})": (lambda x, y, n: x.rolling(n).corr(y).where(varying(x, n) & varying(y, n)), 0),
}


@pytest.mark.parametrize("text", WINDOWED)
@settings(max_examples=12)
@given(seed=st.integers(0, 999), n=st.integers(4, 37), offset=st.sampled_from([0, 1e9]))
def test_window_operators_on_gaps_ties_constants_and_offsets(context, text, seed, n, offset):
    rng = np.random.default_rng(seed)
    x, y = (pd.Series(rng.integers(0, 6, 160).astype(float)) for _ in range(2))
    x[60:105], x[rng.integers(0, 160, 2)] = 3.0, np.nan
    reference, shifts = WINDOWED[text]
    found = values(context, text.format(n=n), x + offset, y + offset) - shifts * offset
    np.testing.assert_allclose(found, reference(x, y, n), atol=1e-5 if offset else 1e-9)


def test_a_variance_stays_exact_after_a_huge_value_has_left_the_window(context):
    x = [1e15, *[0.1, 0.2, 0.4] * 5]
    exact = sum((Fraction(v) - sum(map(Fraction, x[-3:])) / 3) ** 2 for v in x[-3:]) / 2
    assert values(context, "var(x, 3)", x)[-1] == pytest.approx(float(exact), rel=1e-14)


def test_tiles_and_listings_leave_no_seams(context):
    x, listing = pd.Series(np.random.default_rng(0).normal(size=9000)), np.repeat([0, 1, 2], [4000, 30, 4970])
    expected = x.groupby(listing).transform(lambda own: own.shift(3).rolling(700).median().rolling(50).mean())
    np.testing.assert_allclose(
        values(context, "mean(med(ref(x, 3), 700), 50)", x, listing=listing), expected, atol=1e-12
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x + 2 * x ** 2", [3, 0, 6, None]),
        ("max(0, x) + min(x, 1 - x)", [-1, 0, 1, None]),
        ("signed_power(x, 2) + product(x, 1)", [-2, 0, 6, None]),
        ("1 / x", [-1, None, 0.5, None]),
        ("log(x)", [None, None, np.log(2), None]),
        ("-1 <= x < 2", [1, 1, 0, None]),
        ("x != 0 and not x > 1", [1, 0, 0, None]),
        ("5 if x > 0 else 1 / x", [-1, None, 5, None]),
        ("fillna(clip(x, 0, 1), 9)", [0, 0, 1, 9]),
        ("If(Gt($x, 0), Greater($x, 7), Sign(Abs($x)))", [1, 0, 7, None]),
    ],
)
def test_arithmetic_and_conditions(text, expected, context):
    np.testing.assert_array_equal(values(context, text, [-1, 0, 2, np.nan]), np.array(expected, float))


def test_shared_sub_expressions_are_computed_once(context):
    terms = tuple(parse("f", text, context, {}).term for text in ("log(x) + 1", "mean(log(x), 20)", "std(log(x), 40)"))
    ops = program.assemble(terms).code[:, vm.OP].tolist()
    assert (ops.count(vm.LOG), ops.count(vm.BLEND)) == (1, 5)


@pytest.mark.parametrize(
    ("text", "unit", "lookback"),
    [
        ("mean(ref(close, 5), 10) - low", "price", 14),
        ("std(volume, 3) * 2", "shares", 2),
        ("slope(close, 5) / close", "none", 4),
        ("sqrt(var(close, 4))", "price", 3),
        ("delta(sma_20, 1)", "price", 20),
        ("ema(close, 5)", "price", None),
        ("rsi(close / open, 5)", "none", None),
    ],
)
def test_unit_and_look_back_are_inferred(text, unit, lookback, context):
    value = parse("f", text, context, {})
    assert (value.unit, value.lookback) == (unit, lookback)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("close / ref(close, -1)", r"character 20 \('-1\)'\): A negative lag"),
        ("close / clsoe", r"character 9 .* did you mean 'close'"),
        ("meen(close, 5)", "did you mean 'mean'"),
        ("mean(close)", r"mean\(x, bars\)"),
        ("mean(close, 0)", "from 1 to"),
        ("mean(close, volume)", "plain number"),
        ("close > open & volume > 0", "write `and`"),
        ("max(close / open, 1)", r"greater\(x, 1\)"),
        ("Min($close - $open, 0)", r"less\(x, 0\)"),
        ("min(close / open, 2.5)", r"less\(x, 2.5\)"),
        ("max(close, 2 * 10)", "plain number"),
        ("beta(close, of('^GSPC', close), 60)", r"market first.*cov\(r, of"),
        ("MAXINDEX(close, 5)", "idxmax"),
        ("atr(close, high, low)", r"atr\(high, low, close"),
        ("count(close > open, 5)", r"sum\(x, bars\)"),
        ("rank(close)", r"cs_rank\(x\)"),
        ("clip(close, 5, 1)", r"clip\(x, 1, 5\)"),
        ("close ^ 2", r"x \*\* 2"),
        ("ts_rank(close, 5)", "alpha101"),
        ("close +", "not a valid formula"),
        ("__import__('os').system('ls')", "holds only"),
        ("[c for c in close]", "holds only"),
        ("bbands(close, 20)", "upperband"),
        ("abs(" * 190 + "close" + ")" * 190, "nested"),
        ("-" * 9000 + "close", "nested"),
        ("ref(" * 9 + "close" + ", 20000)" * 9, "reads over"),
    ],
)
def test_a_faulty_formula_is_refused_before_data_loads(text, message, build):
    with pytest.raises(fs.FeaturestoreError, match=message):
        build(pd.DataFrame(), formulas={"f": text})


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from(
            [
                *"()(),,+-*/<&~.0 5",
                "**",
                "x",
                "x",
                "mean(",
                "ref(",
                "corr(",
                "rsi(",
                "ema(",
                "quantile(",
                "1e999",
                "'a'",
                " if ",
                " else ",
                "True",
                "é",
                "=",
                "\0",
            ]
        ),
        max_size=12,
    )
)
def test_no_text_crashes_the_parser_or_the_machine(context, pieces):
    try:
        found = values(context, "".join(pieces), np.arange(9))
    except fs.FeaturestoreError as error:
        assert "In the formula f" in str(error)
    else:
        assert not np.isinf(found).any()


def test_cross_sections_nest_with_time_series_over_members_alone(build, home):
    bars = market(list("ABCDEFG"), 60).drop([130, 131])
    (home / "m.csv").write_text(
        "symbol,start,sector\n" + "".join(f"{s},2020-0{1 + (s == 'F')}-01,{'xy'[s > 'C']}\n" for s in "ABCDEF")
    )
    change = "close / ref(close, 2)"
    formulas = {
        f"{group}_{name}_": f"{group}_{name}({change})"
        for group in ("cs", "sector")
        for name in ("rank", "zscore", "demean")
    }
    formulas |= {
        "cut": f"cs_winsorize({change}, 0.2)",
        "nested": "cs_rank(mean(cs_zscore_, 3))",
        "beta": f"{change} - of('G', {change})",
    }
    stored = table(build(bars, universe="u", members="m.csv", formulas=formulas), "formulas").set_index(
        ["symbol", "date"]
    )

    bars = bars.set_index(["symbol", "date"])
    every = bars.close / bars.close.groupby("symbol").shift(2)
    symbol, date = (bars.index.get_level_values(level) for level in range(2))
    x = every.where((symbol != "G") & ((symbol != "F") | (date >= "2020-02-01")))
    expected = {"beta": every - every["G"].reindex(date).to_numpy()}
    for group, grouped in (("cs", x.groupby(date)), ("sector", x.groupby([date, symbol > "C"]))):
        expected |= {f"{group}_rank_": grouped.rank(pct=True), f"{group}_demean_": x - grouped.transform("mean")}
        expected[f"{group}_zscore_"] = expected[f"{group}_demean_"] / grouped.transform("std")
    expected["cut"] = x.clip(*(x.groupby(date).transform("quantile", share) for share in (0.2, 0.8)))
    expected["nested"] = (
        expected["cs_zscore_"]
        .groupby("symbol")
        .transform(lambda own: own.rolling(3).mean())
        .groupby(date)
        .rank(pct=True)
    )
    for name, reference in expected.items():
        np.testing.assert_allclose(stored[name], reference, atol=1e-6, err_msg=name)
    assert "G" not in set(fs.load().sql("FROM members").symbol)


def test_symbols_and_thresholds_compare_in_traded_prices(full):
    found = fs.compute({"place": "cs_rank(close)", "dear": "close > 60", "spread": "var(close, 2)"}, full)
    bars = table(full)
    np.testing.assert_allclose(found.place, bars.groupby("date").close.rank(pct=True))
    np.testing.assert_array_equal(found.dear, bars.close > 60)
    mixed = fs.compute({"cap": "clip(close - 5, 0, 30)", "level": "log(close)", "change": "delta(log(close), 1)"}, full)
    np.testing.assert_allclose(mixed[["cap", "level"]].T, [(bars.close - 5).clip(0, 30), np.log(bars.close)], rtol=1e-6)
    assert mixed.change.iloc[200] == pytest.approx(np.log(4 * bars.close[200] / bars.close[199]))
    assert found.spread.iloc[250] == pytest.approx(bars.close[249:251].var())


def test_talib_functions_take_expressions_and_formulas_feed_other_pipelines(build):
    bars = market(["AAA"])
    formulas = {"band": "bbands(high - low, 10, nbdevup=1.5).upperband", "twice": "2 * band"}
    snapshot = build(bars, pipelines="visibility", formulas=formulas, visibility={"series": ["twice"]})
    np.testing.assert_allclose(
        table(snapshot, "formulas").twice, 2 * talib.BBANDS(bars.high - bars.low, 10, 1.5)[0], rtol=1e-6
    )
    assert table(snapshot, "visibility").twice.count() == 111
    np.testing.assert_array_equal(fs.compute("twice", snapshot).value, table(snapshot, "formulas").twice)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_threads_that_share_a_symbol_compute_what_a_build_stores(build, monkeypatch, threads):
    monkeypatch.setattr(direct, "WORKERS", threads)
    formulas = {"a": "std(close, 50) / ema(close, 9)", "b": "med(rsi_14, 30)"}
    snapshot = build(market(["AAA", "BBB"]), formulas=formulas)
    np.testing.assert_array_equal(fs.compute(formulas, snapshot), table(snapshot, "formulas")[["a", "b"]])


def test_alpha360_is_sixty_bars_over_today(build):
    bars = market(["AAA"], 70)
    last = table(build(bars, pipelines="alpha360"), "alpha360").iloc[-1, 3:]
    assert (len(last), last.index[0], last.index[-1]) == (360, "CLOSE59", "VOLUME0")
    np.testing.assert_allclose(last[60:120].astype(float), bars.open[10:] / bars.close[69], rtol=1e-6)
    np.testing.assert_allclose(last[300:].astype(float), bars.volume[10:] / bars.volume[69], rtol=1e-6)


@needs_real_data
def test_alpha158_equals_qlibs(build):
    reference = (
        pd.read_parquet(REAL / "market/us/qlib_alpha158_reference.parquet")
        .astype({"date": "M8[us]"})
        .set_index(["symbol", "date"])
    )
    bars = pd.read_parquet(
        REAL / "market/us/sp500_2010_2024.parquet", filters=[("symbol", "in", list(reference.index.levels[0]))]
    )
    stored = (
        table(build(bars.drop(columns="adj_close"), pipelines="alpha158"), "alpha158")
        .drop(columns="time")
        .set_index(["symbol", "date"])
    )
    assert list(stored) == list(reference)
    np.testing.assert_allclose(stored.loc[reference.index], reference, atol=5e-5, rtol=1e-5)


WORDS = [
    *"()()[],.+-*/<=&'$ ",
    "**",
    "close",
    "mean(",
    "cs_rank(",
    "of(",
    "rsi(",
    "5",
    "-1",
    "1e999",
    "if",
    "else",
    "not",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(WORDS), max_size=12))
def test_any_text_is_computed_or_refused(full, words):
    try:
        assert len(fs.compute({"f": "".join(words)}, full)) == len(full.index)
    except fs.FeaturestoreError as error:
        assert str(error).startswith(("In the formula f, at character", "Unknown symbol"))
