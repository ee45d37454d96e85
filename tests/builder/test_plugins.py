import pytest

import featurestore as fs
from support import market, table

PLUGIN = '''
import pandas as pd
import featurestore as fs

@fs.feature(lookback=2, unit="price")
def middle(high, low):
    """The mean mid price."""
    return ((high + low) / 2).rolling(3).mean()

@fs.feature(scope="date", lookback=0)
def strength(rsi_14):
    return rsi_14.rank(axis=1)

class Doubled(fs.Pipeline):
    name = "doubled"
    columns = (fs.Column("twice", "Twice the close", unit="price", inputs=("close",), lookback=0),)

    def compute(self, frame, rows):
        return {"twice": 2 * frame["close"][rows]}

class Desk(fs.Source):
    name = "desk"

    def bars(self, symbol, start, interval):
        return pd.DataFrame({"date": ["2020-01-02"], "open": 1.0, "high": 2.0, "low": 1.0, "close": 2.0})
'''


@pytest.fixture
def plugin(home):
    (home / "mine.py").write_text(PLUGIN)
    return home / "mine.py"


def test_functions_and_pipelines_become_tables(build, plugin, world):
    snapshot = build(world, plugins="mine.py", pipelines="indicators,doubled")
    bars, features = table(snapshot), table(snapshot, "features")
    assert features.middle[205] == pytest.approx((bars.high + bars.low)[203:206].mean() / 2)
    assert table(snapshot, "doubled").twice.tolist() == pytest.approx((2 * bars.close).tolist())
    assert features.strength.equals(table(snapshot, "indicators").groupby("date").rsi_14.rank().astype("float32"))
    assert snapshot.info()["tables"]["features"]["columns"][0]["definition"] == "The mean mid price."


def test_only_members_take_part_in_a_cross_section(build, plugin, home):
    (home / "m.csv").write_text("symbol,start\nAAA,2020-01-01\nBBB,2020-01-01\nCCC,2020-04-01\n")
    features = table(build(market(), plugins="mine.py", universe="u", members="m.csv"), "features").set_index("date")
    assert features.strength.groupby("date").max()[["2020-03-31", "2020-04-01"]].tolist() == [2, 3]


def test_an_edit_rebuilds_the_plug_ins_table_alone(build, plugin):
    market().to_csv("bars.csv", index=False)
    build("bars.csv", plugins="mine.py")
    plugin.write_text(PLUGIN.replace("/ 2)", "/ 4)"))
    report = fs.build().report
    assert "features" in report.seconds
    assert "indicators" not in report.seconds
    assert list(fs.diff("all@1", "all@2").tables["features"].columns) == ["middle"]


def test_a_source_can_be_plugged_in(plugin):
    assert table(fs.build(universe="AAA", source="desk", plugins="mine.py", pipelines=[])).close.tolist() == [2]


def test_an_installed_package_is_found_by_its_entry_point(build, plugin, home, monkeypatch):
    (info := home / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[featurestore.plugins]\ndesk-features = mine\n")
    monkeypatch.syspath_prepend(home)
    assert "middle" in table(build(market(), plugins="desk-features"), "features")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def broken(:", "SyntaxError"),
        ("@fs.feature\ndef f(clsoe): return clsoe", "did you mean 'close'"),
        ("@fs.feature\ndef f(close): return close[1:].to_numpy()", "one number for each row"),
        ("@fs.feature\ndef f(f): return f", "depends on itself"),
        ("@fs.feature\ndef sma_20(close): return close", "built-in"),
    ],
)
def test_a_faulty_plug_in_is_named(code, message, build, home):
    (home / "bad.py").write_text(f"import featurestore as fs\n{code}\n")
    with pytest.raises(fs.FeaturestoreError, match=message):
        build(market(), plugins="bad.py")
    assert not list(home.glob("store/datasets/*/versions/*"))


def test_a_features_annotations_may_name_what_is_not_imported(build, home, world):
    (home / "typed.py").write_text(
        "import featurestore as fs\n@fs.feature(lookback=0)\ndef one(close: Series) -> Series: return close / close"
    )
    assert set(table(build(world, plugins="typed.py", pipelines="features"), "features").one) == {1}
