"""What every registered pipeline must do."""

import os
import random
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore import pipelines
from featurestore.builder.jobs import resuming
from featurestore.builder.plugins.stages import Stage
from support import half_hours, parts, table
from support.encoders import DOTS
from support.filings import companyfacts
from support.graphs import asking, scoring

REGISTERED = [kind.name for kind in vars(pipelines).values() if isinstance(kind, type) and issubclass(kind, Stage)]
PLUGIN = "import featurestore as fs\n@fs.feature(lookback=3)\ndef change(close): return close.pct_change(3)\n"
# Earnings for a year, its next quarter, and a restatement of that quarter; and two counts of the shares.
FILINGS = [
    ("EarningsPerShareDiluted", "USD/shares", "2018-07-01", "2018-09-30", 1.5, "2019-08-01"),
    ("EarningsPerShareDiluted", "USD/shares", "2018-07-01", "2019-06-30", 8, "2019-08-01"),
    ("EarningsPerShareDiluted", "USD/shares", "2019-07-01", "2019-09-30", 2.5, "2019-12-30"),
    ("EarningsPerShareDiluted", "USD/shares", "2019-07-01", "2019-09-30", 2.4, "2020-02-03"),
    ("CommonStockSharesOutstanding", "shares", None, "2019-06-30", 100, "2019-08-01"),
    ("CommonStockSharesOutstanding", "shares", None, "2019-09-30", 101, "2019-12-30"),
]


@pytest.fixture(params=[*REGISTERED, "image encoder", "window encoder", "sec", "news"])
def settings(request, encoder, home, tiny_encoders):
    for store in ("store", "fresh") if request.param == "intraday" else ():
        fs.build(name="minutes", source=half_hours(["AAA"], 5, "2019-12-27"), pipelines=[], store=home / store)
    (home / "p.py").write_text(PLUGIN)
    (home / "dots.py").write_text(DOTS)
    (home / "e.csv").write_text("symbol,when,eps\nAAA,2019-08-01,1\nAAA,2020-02-03,2\n")
    (home / "AAA.json").write_bytes(companyfacts(*FILINGS))
    formulas = {
        "a": "cs_rank(mean(cs_zscore(close / ref(close, 3)), 5))",
        "b": "ema(close, 5) - med(low, 7)",
        "c": "corr(close, of('FFF', close), 9)",
        "d": "weekly(high - mean(low, 2)) + monthly(open) * weekly(cs_rank(rsi_3)) * sessions_to_month_end",
    }
    needs = {
        "formulas": {"formulas": formulas},
        "data": {"data": {"e": {"file": "e.csv", "known_at": "when", "tz": "UTC"}}},
        "sec": {"pipelines": [], "data": {"sec": {"format": "sec", "file": "AAA.json"}}}
        | {"formulas": {"ep": "ttm(sec.eps) / close", "size": "sec.shares * close", "age": "days_since(sec.eps)"}},
        "news": {"pipelines": [], "data": {"e": {"file": "e.csv", "known_at": "when", "tz": "UTC"}}}
        | {"formulas": {"buzz": "mean(e.count, 5)", "tone": "e.eps_mean"}},
        "intraday": {"intraday": {"dataset": "minutes"}},
        "charts": {
            "tables": {
                "wide": {"pipeline": "charts", "size": [40, 64], "window": 9, "panels": ["mom_3"]},
                "sparse": {"pipeline": "charts", "every": "week"},
            }
        },
        "fields": {
            "tables": {kind: {"pipeline": "fields", "kind": kind, "window": 9} for kind in ("mtf", "recurrence")}
        },
        "visibility": {
            "tables": {"level": {"pipeline": "visibility", "kind": "horizontal", "measures": ["mean_clustering"]}}
        },
        "features": {"plugins": "p.py"},
        "embeddings": {"pipelines": "analyses,embeddings", "encoder": encoder},
        "image encoder": {"pipelines": "embeddings", "plugins": "dots.py", "tables": {"dots": {"pipeline": "dots"}}}
        | {"embeddings": {"input": "dots.png", "encoder": tiny_encoders["resnet"]}},
        "window encoder": {"pipelines": "embeddings"}
        | {"embeddings": {"input": "close", "window": 20, "encoder": tiny_encoders["chronos"]}},
    }
    return {"pipelines": request.param} | needs.get(request.param, {})


def test_no_look_ahead_and_true_look_backs(settings, build, world):
    report = fs.check_leaks(build(world, **settings).manifest.ref)
    assert report.columns
    assert report.leaks == ()


def test_increments_equal_a_rebuild(settings, build, world, home):
    with mock.patch.object(resuming, "is_worthwhile", return_value=True):  # The rebuild reads whole histories.
        for end in ("2019-12-30", "2019-12-31", "2020-01-02", "2020-03-18", None):
            grown = build(world, end=end, **settings)
    assert parts(grown) == parts(build(world, store=home / "fresh", cache=home / "cold", **settings))


def test_a_split_changes_nothing_but_units(settings, build, world):
    unsplit = world.copy()
    after = unsplit.index[unsplit.symbol == "AAA"][200:]
    unsplit.loc[after, ["open", "high", "low", "close", "volume"]] *= [4, 4, 4, 4, 0.25]
    split, plain = build(world, **settings), build(unsplit.assign(split=1.0), name="plain", **settings)
    bars = table(split)
    for name, stored in split.manifest.tables.items():
        if stored.lineage.get("reads") == ["bars"]:
            ours, expected = table(split, name), table(plain, name)
            for column in stored.columns:
                if column.unit != "none":
                    ours[column.name] *= bars[{"price": "price_factor", "shares": "volume_factor"}[column.unit]].astype(
                        np.float32
                    )
            if "price_level" in ours:  # The logarithm of the traded price, which a split is meant to change.
                ours["price_level"] += np.log(bars.price_factor).astype(np.float32)
            pd.testing.assert_frame_equal(ours, expected, atol=1e-5)


def random_graph(seed, server, home, encoder):
    """Tables that each read random columns of earlier ones, listed in random order."""
    rng, numbers, texts, tables = random.Random(seed), ["rsi_3", "close_sma_ratio_5"], [], {}
    shapes = ["mean({}, 3) - {}", "cs_rank({}) * ref({}, 2)", "ema({}, 4) / 2 + cs_demean({})", "{} - of('FFF', {})"]
    for step, pipeline in enumerate(
        ["analyses", *rng.sample(["formulas", "analyses", "embeddings"] * 2, 4), "visibility"]
    ):
        name, first, second = f"t{step}", numbers[-1], rng.choice(numbers)
        if pipeline == "formulas":
            tables[name] = {"pipeline": pipeline, "x": rng.choice(shapes).format(first, second)}
            numbers.append(f"{name}.x")
        elif pipeline == "analyses":
            template = f"{name} {{{{ (7 * {first}) | int % 3 }}}} {{{{ {rng.choice(texts or ['trend'])} | length }}}}"
            tables[name] = asking(server, home, name, template)
            numbers.append(f"{name}.score")
            texts += [f"{name}.stance", f"{name}.reason", f"{name}.text"]
        elif pipeline == "embeddings":
            tables[name] = {"pipeline": pipeline, "input": rng.choice(texts), "encoder": encoder, "precision": "fp32"}
            numbers.append(f"{name}.p_positive")
        else:
            tables[name] = {"pipeline": pipeline, "series": list({first, second})}
    return {"pipelines": [], "tables": dict(rng.sample(sorted(tables.items()), len(tables))), "max_calls": 999}


@pytest.mark.parametrize("seed", range(int(os.environ.get("FEATURESTORE_RANDOM_GRAPHS", 3))))
def test_a_random_graph_grows_as_it_is_rebuilt_and_never_looks_ahead(seed, build, world, home, fake_openai, classifier):
    settings, bars = random_graph(seed, scoring(fake_openai), home, classifier), world[world.date < "2020-02-10"]
    early = build(bars, end="2019-12-30", **settings)
    grown = build(bars, **settings)
    assert parts(grown) == parts(build(bars, store=home / "fresh", **settings))
    for name, stored in grown.manifest.tables.items():
        if stored.grain == "bar":
            pd.testing.assert_frame_equal(table(grown, name, "date <= '2019-12-30'"), table(early, name))
    assert table(grown, "t5").iloc[:, 3:].count().min() > 100
    assert fs.check_leaks(cuts=2).leaks == ()
