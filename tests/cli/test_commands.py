"""The commands, as a user types them."""

import csv
import io
import json
import subprocess
import sys

import pytest
from PIL import Image

import featurestore as fs
from support import market, run, table


@pytest.mark.hub
def test_the_demo_builds_every_modality_with_no_jump_at_apples_split():
    result = run("build", "--universe", "demo")
    assert all(word in result.stdout for word in ("demo@1", "12,154", "embeddings", "Time:", "Next:")), result.stderr
    snapshot = fs.load("demo")
    inputs = {"x": fs.Window(["close", "sma_20", "volume_sma_20"], 30), "chart": fs.Chart(), "text": fs.Text()}
    before, after = (snapshot.dataset(inputs).sample("AAPL", day) for day in ("2005-02-25", "2005-02-28"))
    assert after["x"][:-1] == pytest.approx(before["x"][1:] * [0.5, 0.5, 2], rel=1e-5)
    assert (after["chart"][:, :, 11:98] != before["chart"][:, :, 14:101]).mean() < 0.06
    assert table(snapshot, "indicators", "symbol = 'AAPL' AND date = '2005-02-28'").log_return[0] == pytest.approx(
        0.0082, abs=1e-4
    )


def test_reading_commands(full, cli, home):
    store = ("--store", full.store.root)
    assert "price basis" in cli("info", *store)[1]
    assert "Wilder's RSI, period 14" in cli("info", "--table", "indicators", *store)[1]
    assert json.loads(cli("log", "--json", *store)[1])[0]["change"] == "first build"
    assert "no difference" in cli("diff", "all", "all@1", *store)[1]
    assert "Would free 0 B" in cli("gc", *store)[1]
    assert cli("check", "files", *store) == (0, "Every part is whole.\n")
    assert "halt" in cli("check", "data", *store)[1]
    assert "Stance:" in cli("show", "AAA", "2020-03-18", *store)[1]
    assert cli("show", "AAA", "2019-06-03", "--out", "first.png", *store)[0] == 0
    assert Image.open(home / "AAA-2020-03-18.png").size == (1200, 1380)


def test_sql_formats_agree_and_text_stays_text(full, cli):
    query = (
        "SELECT symbol, date, close, '=1+1' AS a, 'x,\"y\n' AS b, -2 AS c, NULL AS d FROM bars ORDER BY time, symbol"
    )
    said = {
        form: cli("sql", query, "--format", form, "--store", full.store.root)[1] for form in ("table", "csv", "json")
    }
    rows, objects = list(csv.reader(io.StringIO(said["csv"]))), json.loads(said["json"])
    close = table(full).close[0]
    assert rows[1] == ["AAA", "2019-06-03", str(close), "'=1+1", 'x,"y\n', "-2", ""]
    assert list(objects[0].values()) == ["AAA", "2019-06-03", close, "=1+1", 'x,"y\n', -2, None]
    assert len(rows) - 1 == len(objects) == len(table(full))
    assert f"(50 of {len(objects):,} rows" in said["table"]


BUILD = ("build", "--source", "bars.csv", "--pipelines", "indicators")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("build", "--universe", "sp50"), "did you mean 'sp500'"),
        (("build", "--universe", "all", "--source", "bar.csv"), "did you mean 'bars.csv'"),
        (("build", "--name", "al"), "did you mean 'all'"),
        (("build", "--pipelines", "indicator"), "did you mean 'indicators'"),
        (("build", "--pipelines", "embeddings"), "add analyses"),
        (("build", "--interval", "2d"), "interval cannot be '2d'"),
        (("build", "--start", "01/02/2020"), "2020-01-31"),
        (("build", "--formula", "close / open"), "needs a name"),
        (("build", "key.toml"), "did you mean 'universe'"),
        (("build", "table.toml"), "did you mean 'renderer'"),
        (("build", "feature.toml"), "did you mean 'rsi_14'"),
        (("build", "bars.csv"), "not valid TOML"),
        ((*BUILD, "--universe", "AAA,BBX"), "did you mean 'BBB'"),
        ((*BUILD, "--universe", "AAA", "--start", "2021-01-01"), "no usable bars between 2021-01-01"),
        ((*BUILD, "--universe", "AAA", "--start", "2020-03-01", "--end", "2020-02-01"), "leaves no dates"),
        ((*BUILD, "--universe", "AAA", "--calendar", "XNYZ"), "did you mean 'XN"),
        ((*BUILD, "--universe", "AAA", "--name", "../x"), "cannot name a dataset"),
        ((*BUILD, "--universe", "sp500", "--members", "bars.cs"), "did you mean 'bars.csv'"),
        (("sql", "SELECT clos FROM bars"), "close"),
        (("show", "AAB", "2020-01-02"), "did you mean 'AAA'"),
        (("show", "AAA", "2020-01-04"), "the nearest is 2020-01-03"),
        (("info", "all@9"), "no version 9"),
        (("info", "--store", "nowhere"), "no dataset in"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(arguments, message, build, cli, home):
    market().to_csv("bars.csv", index=False)
    for name, text in {
        "key": "univers = 'x'",
        "table": "[charts]\nrender = 1",
        "feature": "[indicators]\nadd = ['rsi14']",
    }.items():
        (home / f"{name}.toml").write_text(text)
    build("bars.csv")
    before = {path: path.stat().st_mtime_ns for path in home.rglob("*")}
    code, said = cli(*arguments)
    assert (code, said.count("\n")) == (1, 0)
    assert message in said
    assert {path: path.stat().st_mtime_ns for path in home.rglob("*")} == before


@pytest.mark.parametrize("name", ["--help", "log", "info"])
def test_light_commands_import_nothing_heavy(name, full):
    arguments = [name] if name == "--help" else [name, "--store", full.store.root]
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "featurestore", *arguments],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert not any(f" {heavy}\n" in imported for heavy in ("numpy", "duckdb", "torch"))


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("universe = “demo”", "straight quotes"),
        ('universe =\xa0"demo"', "no-break space"),
        (r'members = "C:\Users\me.csv"', "in single quotes"),
        (r'members = "data\tickers.csv"', "/ for each backslash"),
    ],
)
def test_a_word_processors_recipe_is_explained(line, cure, cli, home):
    (home / "r.toml").write_text(f'source = "sample"\npipelines = []\n{line}\n')
    assert cure in cli("build", "r.toml")[1]
