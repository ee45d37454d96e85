"""What every registered pipeline must do."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore import pipelines
from featurestore.builder.plugins.stages import Stage
from support import parts, table

REGISTERED = [kind.name for kind in vars(pipelines).values() if isinstance(kind, type) and issubclass(kind, Stage)]
PLUGIN = "import featurestore as fs\n@fs.feature(lookback=3)\ndef change(close): return close.pct_change(3)\n"


@pytest.fixture(params=REGISTERED)
def settings(request, encoder, home):
    (home / "p.py").write_text(PLUGIN)
    (home / "e.csv").write_text("symbol,when,eps\nAAA,2019-08-01,1\nAAA,2020-02-03,2\n")
    formulas = {
        "a": "cs_rank(mean(cs_zscore(close / ref(close, 3)), 5))",
        "b": "ema(close, 5) - med(low, 7)",
        "c": "corr(close, of('FFF', close), 9)",
    }
    needs = {
        "formulas": {"formulas": formulas},
        "data": {"data": {"e": {"file": "e.csv", "known_at": "when", "tz": "UTC"}}},
        "features": {"plugins": "p.py"},
        "embeddings": {"pipelines": "analyses,embeddings", "encoder": encoder},
    }
    return {"pipelines": request.param} | needs.get(request.param, {})


def test_no_look_ahead_and_true_look_backs(settings, build, world):
    build(world, **settings)
    report = fs.check_leaks()
    assert report.columns
    assert report.leaks == ()


def test_increments_equal_a_rebuild(settings, build, world, home):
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
            pd.testing.assert_frame_equal(ours, expected, atol=1e-5)
