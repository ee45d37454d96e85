import json

import numpy as np
import pytest

import featurestore as fs
from support import PRICES, market, parts, table
from support.servers import completion

BARS = market(days=90)


@pytest.fixture
def ask(build, fake_openai):
    return lambda **settings: build(
        BARS, **{"pipelines": "analyses", "llm": "gpt-6-luna", "llm_url": fake_openai.url} | settings
    )


def test_the_rule_text_describes_the_market(build):
    bars = market(["UP", "DOWN"], 80)
    bars["close"] = 50 * np.where(bars.symbol == "UP", 1.0002, 0.9998) ** (bars.groupby("symbol").cumcount() ** 2)
    last = (
        table(build(bars.assign(**dict.fromkeys(PRICES, bars.close)), pipelines="analyses"), "analyses")
        .groupby("symbol")
        .last()
    )
    assert all(
        word in last.text["UP"]
        for word in (
            "uptrend",
            "Momentum is positive",
            "is overbought",
            "Volatility",
            "resistance",
            "Stance: mildly bullish",
        )
    )
    assert all(word in last.text["DOWN"] for word in ("downtrend", "is oversold", "support"))
    assert set(last.analyst) == {"rules"}


def test_each_distinct_prompt_is_paid_once_and_holds_no_name_date_or_price(ask, fake_openai, home):
    first = ask(max_calls=999)
    stored = first.sql(
        "SELECT prompt, text, analyst FROM prompts JOIN analyses USING (symbol, time) WHERE prompt NOTNULL"
    )
    assert len(fake_openai.calls) == stored.prompt.nunique() < len(stored)
    assert (stored.text == "Reply to: " + stored.prompt).all()
    assert not stored.prompt.str.contains(r"AAA|20\d\d|\d\.\d").any()
    assert parts(ask(store=home / "second")) == parts(first)
    assert len(fake_openai.calls) == stored.prompt.nunique()


def test_without_a_cap_nothing_is_spent_or_replaced(ask, build, fake_openai):
    build(BARS, pipelines="analyses")
    with pytest.raises(fs.FeaturestoreError, match=r"\d+ prompts have no cached reply .* --budget"):
        ask()
    assert not fake_openai.calls
    assert fs.load().version == 1


def test_a_build_that_stops_short_keeps_what_it_paid_for(ask, fake_openai, encoder, home):
    settings = {"pipelines": "analyses,embeddings", "encoder": encoder}
    with pytest.raises(fs.IncompleteBuild, match="--max-calls 5 is reached"):
        ask(max_calls=5, **settings)
    assert table(fs.load(), "analyses").text.nunique() == len(fake_openai.calls) == 5
    finished = ask(max_calls=999, **settings)
    assert table(finished, "analyses").text.nunique() == len(fake_openai.calls)
    assert parts(finished) == parts(ask(store=home / "fresh", **settings))


def test_a_version_holds_its_texts_so_a_lost_cache_costs_nothing(ask, build, fake_openai, home, cli):
    ask(max_calls=999, end="2020-05-01")
    paid = len(fake_openai.calls)
    snapshot = ask(max_calls=999, cache=home / "empty")
    assert len(fake_openai.calls) == table(snapshot, "analyses").text.nunique() > paid
    fake_openai.script = [(404, {})] * 999
    code, said = cli("llm", "replay", "--cache", home / "none", "--name", "again")
    assert (code, parts(fs.load("again"))) == (0, parts(snapshot)), said
    code, said = cli("llm", "replay", "--at", "all", "--llm", "retired")
    assert code == 1
    assert f"{len(fake_openai.calls)} of {len(fake_openai.calls)} prompts have no stored reply" in said


def test_plan_and_try_spend_only_what_is_allowed(build, ask, cli, fake_openai):
    build(BARS)
    flags = ("--llm", "gpt-6-luna", "--llm-url", fake_openai.url)
    assert "not cached" in cli("llm", "try", *flags)[1]
    assert cli("llm", "try", "-n", 3, "--max-calls", 3, *flags)[1].count("Reply to:") == 3
    plan = json.loads(cli("llm", "plan", "--json", *flags)[1])
    assert (plan["rows"], plan["cached"], len(fake_openai.calls)) == (3 * 41, 3, 3)
    assert plan["dollars"] == pytest.approx((plan["input_tokens"] * 0.1 + plan["new"] * 50 * 0.5) / 1e6)
    ask(budget=1)
    assert len(fake_openai.calls) == plan["prompts"] == plan["new"] + 3


def test_the_values_prompt_gives_ratios(ask, fake_openai):
    stored = (
        ask(prompt="values", max_calls=999).sql("SELECT prompt FROM prompts WHERE symbol = 'AAA' ORDER BY time").prompt
    )
    assert f"20-bar SMA: {100 * (BARS.close[89] / BARS.close[70:90].mean() - 1):+.1f}%" in stored[89]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ rsi_41x }}", "did you mean 'rsi_14'"),
        ("{{ symbol }} {{ rsi_14 }}", "reveals symbol"),
        ("{{ date }}", "reveals date"),
        ("{{ sma_20 }}", "reveals sma_20"),
        ("{{ amount }}", "reveals amount"),
        ("{{ trend.__class__.__mro__ }}", "unsafe"),
        ("{% include '/etc/passwd' %}{{ trend }}", "failed"),
        ("{{ trend", "not valid"),
        ("Hello", "no variable"),
    ],
)
def test_a_faulty_prompt_is_refused_before_any_call(template, message, ask, home, fake_openai):
    (home / "p.j2").write_text(template)
    with pytest.raises(fs.FeaturestoreError, match=message):
        ask(prompt="p.j2", max_calls=9)
    assert not fake_openai.calls


def test_revealing_needs_a_switch_and_leaves_a_caveat(ask, home):
    (home / "p.j2").write_text("{{ symbol }} is {{ band }}")
    snapshot = ask(analyses={"prompt": "p.j2", "reveal": True}, max_calls=99)
    assert "Reply to: AAA is inside" in set(table(snapshot, "analyses").text)
    assert any("reveals symbol" in caveat for caveat in snapshot.info()["caveats"])
    (home / "p.j2").unlink()
    assert not fs.build().report.new


def test_a_schemas_fields_become_typed_columns(ask, home, fake_openai):
    (home / "p.j2").write_text(
        '+++\n[schema.properties]\nscore = {type = "number"}\nbuy = {type = '
        '"boolean"}\nwhy = {type = "array"}\n+++\n{{ rsi_zone }}'
    )
    fake_openai.reply = lambda body: completion(
        json.dumps({"score": len(body["messages"][0]["content"]), "buy": True, "why": ["x"]})
    )
    snapshot = ask(prompt="p.j2", max_calls=9)
    assert snapshot.sql(
        "SELECT DISTINCT typeof(score), typeof(buy), why FROM analyses WHERE buy"
    ).to_numpy().tolist() == [["DOUBLE", "BOOLEAN", '["x"]']]
    assert fake_openai.calls[0]["response_format"]["json_schema"]["schema"]["required"] == ["score", "buy", "why"]
    scores = snapshot.dataset({"x": fs.Window(["score"])}).to_pandas().score
    assert scores.sort_index().tolist() == table(snapshot, "prompts").prompt.dropna().str.len().tolist()
