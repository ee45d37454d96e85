"""Named tables, names of columns, and values that flow through an LLM."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.builder import draft
from support import market, parts, table
from support.graphs import asking, score_of, scoring

BARS = market(days=60, start="2019-11-15")
FIRST = "Move: {{ '%.0f' | format(100 * move) }}"
SECOND = "Mood {{ '%.1f' | format(mood) }}, {{ view.stance }}"
FORMULAS = {
    "mood": "cs_rank(mean(view.score, 5))",
    "move": "close / ref(close, 1) - 1",
    "twice": "2 * view.score + 0 * rsi_2",
    "smooth": "ema(view.score, 3)",
    "last": "second.score - mood",
}


@pytest.fixture
def server(fake_openai):
    return scoring(fake_openai)


@pytest.fixture
def chain(server, home):
    """A formula feeds a prompt, whose reply feeds formulas, which feed a second prompt and then a last formula."""
    tables = {"second": asking(server, home, "second", SECOND), "view": asking(server, home, "view", FIRST)}
    return {"pipelines": [], "tables": tables, "formulas": FORMULAS}


def test_a_reply_feeds_formulas_and_a_second_prompt(build, chain, cli):
    snapshot = build(BARS, max_calls=99, **chain)
    bars, found = table(snapshot), table(snapshot, "formulas")
    move = bars.groupby("symbol").close.pct_change()
    score = move.dropna().map(lambda value: score_of(f"Move: {100 * value:.0f}")).reindex(bars.index)
    mood = (
        score.groupby(bars.symbol).transform(lambda s: s.rolling(5).mean()).round(9).groupby(bars.date).rank(pct=True)
    )
    assert (found.mood.isna() == mood.isna()).all()
    assert np.isclose(found.mood, mood, equal_nan=True).mean() > 0.97  # Rounding may break a tie.
    prompts = [f"Mood {m:.1f}, {'up' if s > 0.5 else 'down'}" for m, s in zip(found.mood, score, strict=True)]
    np.testing.assert_allclose(found["last"], [score_of(text) for text in prompts] - found.mood, atol=1e-6)
    np.testing.assert_allclose(fs.compute("view.score", snapshot).value, score, rtol=1e-6)
    assert fs.check_leaks().leaks == ()
    assert "`- view_prompts" in cli("info")[1]
    assert "second: m" in cli("llm", "plan")[1]


def test_a_capped_build_leaves_null_whatever_a_missing_reply_could_change(build, chain, server, home):
    with pytest.raises(fs.IncompleteBuild):
        build(BARS, max_calls=9, **chain)
    assert len(server.calls) == 9  # Both tables share the cap.
    capped, score = table(fs.load(), "formulas"), table(fs.load(), "view").score
    np.testing.assert_array_equal(fs.compute(FORMULAS["mood"], fs.load()).value, capped.mood)
    complete = build(BARS, max_calls=99, **chain)
    final = table(complete, "formulas")
    for name in FORMULAS:
        known = capped[name].notna()
        assert capped[name][known].tolist() == final[name][known].tolist(), name
    assert 0 < capped.mood.count() < final.mood.count()
    assert capped.twice.notna().equals(score.notna() & final.twice.notna())
    paid = len(server.calls)
    assert parts(complete) == parts(build(BARS, store=home / "fresh", cache=home / "cold", max_calls=99, **chain))
    assert len(server.calls) == 2 * paid


def test_an_update_asks_only_new_prompts_and_equals_a_rebuild(build, chain, server, home):
    for end in ("2019-12-30", "2020-01-02", None):
        grown = build(BARS, end=end, max_calls=99, **chain)
    asked = [str(call["messages"]) for call in server.calls]
    assert len(asked) == len(set(asked))
    assert parts(grown) == parts(build(BARS, store=home / "fresh", **chain))


def test_any_pipeline_can_be_made_twice(build, encoder):
    tables = {
        "fast": {"pipeline": "indicators", "columns": ["sma_3"], "add": ["cci_5"]},
        "slow": {"pipeline": "indicators", "columns": ["sma_3", "sma_9"], "add": ["cci_5"]},
        "more": {"pipeline": "formulas", "gap": "fast.sma_3 - slow.sma_9", "same": "fast.cci_5 - slow.cci_5"},
        "graphs": {"pipeline": "visibility", "series": ["more.gap", "fast.cci_5", "slow.cci_5"]},
        "words": {"pipeline": "analyses"},
        "vectors": {"pipeline": "embeddings", "input": "words.text", "encoder": encoder},
    }
    snapshot = build(BARS, pipelines=[], tables=tables)
    more, slow = table(snapshot, "more"), table(snapshot, "slow")
    np.testing.assert_allclose(more.gap, slow.sma_3 - slow.sma_9, atol=1e-4)
    assert set(more.same.dropna()) == {0}
    assert list(table(snapshot, "graphs"))[3:] == ["gap", "fast_cci_5", "slow_cci_5"]
    joined = snapshot.sql(
        "SELECT count(text) AS texts, count(vector) AS vectors FROM words LEFT JOIN vectors USING (text_id)"
    )
    assert joined.values.tolist() == [[33, 33]]
    assert "more" not in fs.build(tables={"more": "", "graphs": ""}).manifest.tables


def test_stored_columns_and_own_data_serve_by_their_tables(build, home):
    (home / "e.csv").write_text("symbol,when,eps,close\nAAA,2019-12-02,2,3\n")
    data = {"earnings": {"file": "e.csv", "known_at": "when"}}
    formulas = {"a": "alpha158.KMID - KMID + bars.close", "b": "earnings.eps * earnings.close"}
    snapshot = build(BARS, pipelines="alpha158", data=data, formulas=formulas)
    found = table(snapshot, "formulas")
    np.testing.assert_allclose(found.a, table(snapshot).close, rtol=1e-6)
    assert set(found.b.dropna()) == {6}


def test_a_dataframe_is_added_once_and_kept(build):
    build(BARS, pipelines=[])
    fs.add("e", pd.DataFrame({"symbol": ["AAA"], "when": ["2019-12-02"], "eps": [2.0]}), known_at="when")
    assert table(fs.build(formulas={"f": "2 * eps"}), "formulas").f.max() == 4


@pytest.mark.parametrize(
    ("templates", "formulas", "message"),
    [
        ({"a": "{{ f }}"}, {"f": "mean(a.score, 2)"}, r"a depends on itself \(a -> formulas.f -> a.score\)"),
        ({"a": "{{ b.score }}", "b": "{{ a.score }}"}, {}, r"\(a -> b.score -> a.score\); break that cycle"),
        ({"a": "{{ f }}"}, {"f": "score"}, "If score is a column of a, the tables depend on each other in a cycle"),
        ({}, {"f": "g + 1", "g": "f + 1"}, r"depends on itself \(f -> g -> f\)"),
        ({"a": "{{ rsi_2 }}", "b": "{{ rsi_3 }}"}, {"f": "score"}, "write a.score or b.score"),
        ({"a": "{{ rsi_2 }}", "b": "{{ score }}", "c": "{{ rsi_3 }}"}, {}, "write a.score or c.score"),
        ({"a": "{{ rsi_2 }}"}, {"f": "a.reason + 1"}, "a.reason is a column of kind text, where one of kind number"),
        ({"a": "{{ rsi_2 }}"}, {"f": "a.scor"}, "did you mean 'a.score'"),
        ({"a": "{{ rsi14 }}"}, {"f": "a.score"}, "In the prompt a.j2: Unknown feature 'rsi14'"),
        ({"a": "{{ charts.png }}"}, {}, "charts.png is a column of kind image"),
    ],
)
def test_a_faulty_graph_is_refused_before_any_data_loads(
    templates, formulas, message, build, server, home, monkeypatch
):
    monkeypatch.setattr(draft, "ingest", None)
    tables = {name: asking(server, home, name, text) for name, text in templates.items()}
    with pytest.raises(fs.FeaturestoreError, match=message):
        build(BARS, pipelines="charts", tables=tables, formulas=formulas, max_calls=9)
    assert not server.calls


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"x": {}}, r"\[tables.x\] needs the key pipeline"),
        ({"x": {"pipeline": "chart"}}, "did you mean 'charts'"),
        ({"x": {"pipeline": "charts", "rendrer": "fast"}}, r"in \[tables.x\]; did you mean 'renderer'"),
        ({"bars": {"pipeline": "charts"}}, "cannot name a table"),
        ({"indicators": {"pipeline": "charts"}}, "already has a table indicators"),
        ({"x": {"pipeline": "embeddings", "input": "rsi_14"}}, "rsi_14 is a column of kind number, where"),
        ({"x": {"pipeline": "embeddings"}}, "needs texts"),
    ],
)
def test_a_faulty_table_is_named(tables, message, build):
    with pytest.raises(fs.FeaturestoreError, match=message):
        build(BARS, tables=tables)


def test_a_dry_run_says_what_why_and_how_much_and_changes_nothing(chain, server, home, cli):
    BARS.to_csv("bars.csv", index=False)
    plan = {one.table: one for one in fs.build(universe="all", source="bars.csv", dry_run=True, **chain).tables}
    assert not (home / "store").exists()
    assert not server.calls
    assert (plan["view_prompts"].rows, plan["second_texts"].rows) == (180, None)
    assert 0 < plan["view_texts"].dollars <= plan["view_texts"].most_dollars
    built = fs.build(universe="all", source="bars.csv", max_calls=99, **chain)
    assert plan["view_texts"].calls == built.manifest.table("view_texts").rows
    assert {one.why for one in fs.build(dry_run=True).tables} == {"up to date"}
    files = sorted(home.glob("store/**/*"))
    (home / "second.j2").write_text((home / "second.j2").read_text() + "?")
    code, said = cli("build", "--dry-run")
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in said.splitlines() if line}
    assert (code, lines["view_texts"], lines["second_prompts"]) == (0, "0 up to date", "180 template changed")
    assert "6 calls, about $" in lines["second_texts"]
    assert sorted(home.glob("store/**/*")) == files
