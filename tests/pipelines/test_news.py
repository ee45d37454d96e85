"""Events on bars, in formulas and in prompts."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import featurestore as fs
from featurestore.market.events.totals import event_totals
from featurestore.market.events.windows import event_windows
from featurestore.pipelines.analyses.fields import ReplyField
from featurestore.pipelines.analyses.masking import Mask
from support import market, parts, table
from support.graphs import HEADER, asking, score_of, scoring
from support.servers import completion

BARS = market(["AAA", "BBB"], 12)  # From Thursday 2020-01-02; each closes at 21:00 UTC.
NEWS = pd.DataFrame(
    [
        ("AAA", "2020-01-03 21:00:00", "at the close", 1),
        ("AAA", "2020-01-03 21:00:01", "just after", 2),
        ("AAA; BBB", "2020-01-04 12:00:00", "merger {{ 7 * 7 }} {% raw", 4),
        ("AAA", "2020-01-06 15:00:00", "no likes", None),
        (None, "2020-01-08 10:00:00", "rates rise", 8),
        ("BBB", "2020-01-09 10:00:00", "just after", 16),
        ("BBB", "2020-02-09 10:00:00", "after the last bar", 32),
    ],
    columns=["tickers", "published", "headline", "likes"],
)
DIGEST = '{% for item in events("news", bars=1, limit=2) %}{{ item.text }}|{% endfor %}'


@pytest.fixture
def news(build, classifier, home):
    NEWS.to_csv("news.csv", index=False)
    data = {"news": {"file": "news.csv", "known_at": "published", "tz": "UTC", "text": "headline"}}
    embeddings = {"encoder": classifier, "precision": "fp32"}
    return lambda **settings: build(BARS, pipelines=[], data=data, embeddings=embeddings, **settings)


@pytest.fixture
def server(fake_openai):
    return scoring(fake_openai)


def asked(server):
    return sorted(call["messages"][-1]["content"] for call in server.calls)


def windows(snapshot, *columns):
    """Read some columns through a dataset, in order of symbol and time."""
    found = snapshot.dataset({"x": fs.Window(columns, scale=None, nulls="keep")}).to_numpy()
    return found["x"][np.argsort(found["symbol"], kind="stable"), 0]


def test_an_event_belongs_to_the_first_bar_that_closes_at_or_after_it(news):
    formulas = {"n": "news.count", **{name: f"news.likes_{name}" for name in ("sum", "mean", "last")}}
    found = table(news(formulas=formulas), "formulas").fillna(-1)
    assert found.n.tolist() == [0, 1, 3, 0, 1, *[0] * 7, 0, 0, 1, 0, 1, 1, *[0] * 6]
    assert found[list(formulas)][1:4].values.tolist() == [[1, 1, 1, 1], [3, 6, 3, 4], [0, 0, -1, -1]]
    assert fs.check_leaks().leaks == ()
    read = windows(fs.load(), "news.count", "formulas.*", "news.likes_sum", "news.likes_mean", "news.likes_last")
    np.testing.assert_array_equal(np.nan_to_num(read[:, [0, 5, 6, 7]], nan=-1), found[list(formulas)])
    np.testing.assert_array_equal(read[:, 1:5], windows(fs.load(), "formulas.*"))


@pytest.mark.parametrize("seed", range(5))
def test_windows_equal_their_definition(seed):
    rng = np.random.default_rng(seed)
    events = pd.DataFrame(
        {"symbol": rng.choice(["*", "A", "B", "Z"][seed % 2 :], 400), "at": rng.integers(0, 120, 400)}
    )
    events = events.assign(x=np.where(rng.random(400) < 0.3, np.nan, rng.normal(size=400))).sort_values(
        ["symbol", "at"]
    )
    hours = np.concatenate([np.sort(rng.choice(100, 15, replace=False)) for _ in "AB"])
    bars = {
        "symbol": np.repeat([0, 1], 15),
        "listing": np.zeros(30, int),
        "time": hours.astype("M8[h]").astype("M8[us]"),
    }
    known_at = events["at"].to_numpy().astype("M8[h]").astype("M8[us]")
    rows = pa.table({"symbol": list(events.symbol), "known_at": known_at, "x": events.x.to_numpy()})
    windows = event_windows(rows, ["A", "B"], bars)
    totals = event_totals([rows[start : start + 70] for start in range(0, 400, 70)], "x", ["A", "B"], bars)
    for bar, hour in enumerate(hours):
        since = hours[bar - 1] if bar % 15 else -1
        own = events[events.symbol.isin(["*", "AB"[bar // 15]]) & events["at"].between(since + 1, hour)]
        own = own.sort_values("at", kind="stable")
        expected = own.x.sum(), own.x.mean(), own.x.ffill().iloc[-1] if len(own) else np.nan
        np.testing.assert_allclose([totals.sum[bar], totals.mean[bar], totals.last[bar]], expected, atol=1e-12)
        assert list(events.index[windows.rows(bar, bar, 3)]) == list(own.index[-3:])
        assert totals.count[bar] == len(own)


def test_an_encoders_probabilities_are_columns_of_the_events(news, cli):
    news()
    snapshot = fs.build("news", fetch=False)
    scores = snapshot.sql("SELECT * FROM news WHERE symbol = 'AAA' ORDER BY known_at")
    monday = (scores.p_positive - scores.p_negative)[1:].mean()
    assert table(snapshot, "news_factors").sentiment[2] == pytest.approx(monday, abs=1e-6)
    assert fs.compute("news.p_positive", snapshot).value.iloc[3] == pytest.approx(scores.p_positive.iloc[-1])
    with pytest.raises(fs.FeaturestoreError, match=r"did you mean 'news\.p_positive_\w+'"):
        fs.compute("news_p_positive", snapshot)


def test_the_news_recipe_names_the_step_that_it_lacks(build):
    build(BARS, pipelines=[])
    with pytest.raises(fs.FeaturestoreError, match="first run `featurestore add news FILE"):
        fs.build("news", fetch=False)
    fs.add("news", NEWS[:2], known_at="published", tz="UTC")
    with pytest.raises(fs.FeaturestoreError, match="no encoder has classified the texts of news"):
        fs.build("news", fetch=False)


def test_a_prompt_reads_the_newest_events_as_text_and_counts_the_rest(news, server, home, cli):
    digest = asking(server, home, "digest", DIGEST)
    with pytest.raises(fs.FeaturestoreError, match=r"reveals the events of news.*reveal = true` under \[tables.digest"):
        news(tables={"digest": digest}, max_calls=9)
    digest |= {"reveal": True, "knowledge_cutoff": "2020-01-07"}
    planned = {one.table: one.calls for one in news(tables={"digest": digest}, dry_run=True).tables}
    assert not server.calls
    snapshot = news(tables={"digest": digest}, max_calls=9)
    merger = "merger {{ 7 * 7 }} {% raw|"
    assert asked(server) == ["at the close|", "just after|", merger, merger + "no likes|", "rates rise|"]
    assert planned["digest_texts"] == 5
    assert table(snapshot, "digest").score.count() == 6
    assert "digest: events cut by a limit: 1, in 1 of 6 prompts." in snapshot.report.notes
    assert snapshot.manifest.table("digest_texts").lineage["knowledge_cutoff"] == "2020-01-07"
    assert ["events", "cut", "by", "a", "limit", "1"] in map(str.split, cli("llm", "plan")[1].splitlines())
    assert fs.check_leaks().leaks == ()


def test_a_window_of_bars_has_each_items_age_and_scores(news, server, home):
    loop = '{% for e in events("news", 3) %}{{ e.age }}{{ "m" if e.market_wide }}{{ "+" if e.p_positive > 0 }} '
    loop += "{% endfor %}"
    settings = {"tables": {"d": asking(server, home, "d", loop) | {"reveal": True}}, "max_calls": 99}
    news(end="2020-01-07", **settings)
    snapshot = news(**settings)
    assert table(snapshot, "d_prompts").prompt[4] == "120.0+ 105.0+ 54.0+ 11.0m+"
    assert parts(snapshot) == parts(news(store=home / "fresh", **settings))


def test_each_distinct_item_is_scored_once_and_aggregates_like_any_number(news, server, home, cli):
    tone = asking(server, home, "tone", "Rate: {{ item.text }}") | {"input": "news.text", "reveal": True}
    settings = {"tables": {"tone": tone}, "formulas": {"mean": "news.score_mean", "sum": "tone.score_sum"}}
    with pytest.raises(fs.IncompleteBuild):
        news(max_calls=3, **settings)
    capped = table(fs.load(), "formulas")
    assert ["new", "3"] in map(str.split, cli("llm", "plan")[1].splitlines())
    snapshot = news(max_calls=9, **settings)
    assert asked(server) == sorted({f"Rate: {text}" for text in NEWS.headline})
    final = table(snapshot, "formulas")
    assert final["mean"][2] == pytest.approx(np.mean([score_of(f"Rate: {text}") for text in NEWS.headline[1:4]]))
    assert capped["sum"].isna().any()
    for version, expected in ((fs.load("@1"), capped), (snapshot, final)):
        np.testing.assert_allclose(windows(version, "news.score_mean", "tone.score_sum"), expected[["mean", "sum"]])
    assert capped[["mean", "sum"]].fillna(final).equals(final[["mean", "sum"]])
    assert snapshot.sql("SELECT stance FROM news WHERE text = 'rates rise'").stance[0] in ("up", "down")
    assert fs.check_leaks().leaks == ()


def test_an_items_prompt_reads_its_other_columns_and_equal_items_are_asked_once(news, server, home, cli):
    template = "{{ item.text }} for {{ item.symbol }}, {{ item.likes }}{{ '!' if item.market_wide }}"
    tone = asking(server, home, "tone", template) | {"input": "news.text", "reveal": True}
    settings = {"tables": {"tone": tone}, "formulas": {"mean": "news.score_mean"}, "max_calls": 9}
    plain, scored = news(), news(**settings)
    assert len(asked(server)) == 8
    assert {"just after for BBB, 16.0", "no likes for AAA, None", "rates rise for *, 8.0!"} < set(asked(server))
    prompts = [f"just after for {rest}" for rest in ("AAA, 2.0", "BBB, 16.0")]
    assert list(scored.sql("FROM news WHERE text = 'just after' ORDER BY symbol").score) == list(map(score_of, prompts))
    assert table(scored, "formulas")["mean"][17] == pytest.approx(score_of(prompts[1]))
    more = [("BBB", "2020-01-10 10:00:00", "just after", 16), ("AAA", "2020-01-10 10:00:00", "new", 1)]
    pd.concat([NEWS, pd.DataFrame(more, columns=NEWS.columns)]).to_csv("news.csv", index=False)
    grown, rebuilt = news(**settings), news(store=home / "fresh", **settings)
    assert (len(server.calls), parts(grown)["formulas"]) == (9, parts(rebuilt)["formulas"])
    assert parts(grown)["news"] == parts(rebuilt)["news"]
    assert fs.check_leaks().leaks == ()
    (home / "tone.j2").write_text(HEADER + "{{ item.text }} on {{ item.known_at.day }}")
    assert ["new", "9"] in map(str.split, cli("llm", "plan")[1].splitlines())
    assert list(fs.build(tables={"tone": ""}, formulas={"mean": ""}).sql("FROM news")) == list(plain.sql("FROM news"))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ item.text }} {{ item.lieks }}", "did you mean 'item.likes'"),
        ("{{ item.text }} {{ rsi_2 }}", "can read only the item"),
        ("{{ item.text }} {{ item.known_at }}", "masks dates"),
    ],
)
def test_an_items_prompt_reads_nothing_else(template, message, news, server, home):
    tone = asking(server, home, "tone", template) | {"input": "news.text", "reveal": True, "mask": ["dates"]}
    with pytest.raises(fs.FeaturestoreError, match=message):
        news(tables={"tone": tone}, max_calls=9)


def test_a_model_that_remembers_is_found_out_after_its_knowledge_cutoff(build, fake_openai, home):
    bars = market(list("ABCDE"), 30)
    rows = bars.assign(at=bars.date + pd.Timedelta(hours=10), text=[f"n{row}" for row in range(len(bars))])
    rows[["symbol", "at", "text"]].rename(columns={"text": "body"}).assign(likes=1).to_csv("news.csv", index=False)
    ahead = (bars.groupby("symbol").close.shift(-1) / bars.close - 1).fillna(0)
    answers = dict(zip(rows.text, ahead * np.where(bars.date <= "2020-01-23", 1, -1), strict=True))
    fake_openai.reply = lambda body: completion(
        json.dumps({"score": answers[body["messages"][-1]["content"]], "stance": "up", "reason": ""})
    )
    tone = asking(fake_openai, home, "tone", "{{ item.text }}")
    tone |= {"input": "news.body", "reveal": True, "knowledge_cutoff": "2020-01-23"}
    data = {"news": {"file": "news.csv", "known_at": "at"}}
    snapshot = build(bars, pipelines=[], data=data, tables={"tone": tone}, max_calls=150)
    scores = fs.compute("news.score_mean", snapshot).rename(columns={"value": "score"})
    found = fs.evaluate(scores, snapshot)
    sides = [found[side][name] for side in ("before_cutoff", "after_cutoff") for name in ("times", "rank_ic")]
    assert sides == pytest.approx([15, 1, 14, -1])
    assert "<td>rank_ic</td><td>1</td><td>-1</td>" in fs.report(scores, "r.html", snapshot=snapshot).read_text()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Apple Inc. (NASDAQ: AAPL) beats MSFT", "[this company] (NASDAQ: [this company]) beats [ticker]"),
        ("$ aapl and $goog , says apple's CEO", "[this company] and [ticker] , says [this company]'s CEO"),
        ("Microsoft and Acme Widgets Corp. eat pineapple", "[a company] and [a company] eat pineapple"),
        ("On March 3, 2020, 2020-03-04 and 5th May", "On [date], [date] and [date]"),
        ("Q3 2019 sales of $2000 may march up 1999.5%", "[date] sales of $2000 may march up 1999.5%"),
        ("贵州茅台600519在2020年3月5日上涨", "[a company][ticker]在[date]上涨"),
    ],
)
def test_masking(text, expected):
    names = {"AAPL": ["Apple"], "MSFT": ["Microsoft"], "600519.SH": ["贵州茅台"]}
    assert Mask(("tickers", "names", "dates"), names)(text, "AAPL") == expected


def test_a_masked_prompt_holds_no_name(news, server, home):
    (home / "names.csv").write_text("symbol,name\nAAA,Rates\n")
    digest = asking(server, home, "digest", DIGEST) | {"reveal": True, "mask": True}
    with pytest.raises(fs.FeaturestoreError, match="Masking company names needs a list"):
        news(tables={"digest": digest}, max_calls=9)
    snapshot = news(tables={"digest": digest | {"names": "names.csv"}}, max_calls=9)
    assert {"[this company] rise|", "[a company] rise|"} <= set(asked(server))
    assert any("tickers and names and dates masked" in caveat for caveat in snapshot.manifest.caveats)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ('{{ events("nwes") }}', "did you mean 'news'"),
        ('{{ events("news", bars=0) }}', "with a plain name and numbers from 1"),
        ('{{ events("news", limit=rsi_2) }}', "with a plain name and numbers from 1"),
        ('{% for e in events("news") %}{{ e.txet }}{% endfor %}', "did you mean 'news.text'"),
        ("{{ news.text }}", "has a value for each event, where one for each bar is needed"),
    ],
)
def test_a_faulty_use_of_events_is_refused(template, message, news, server, home):
    with pytest.raises(fs.FeaturestoreError, match=message):
        news(tables={"d": asking(server, home, "d", template) | {"reveal": True}}, max_calls=9)
    assert not server.calls


def test_a_structured_reply_is_typed_and_the_encoder_reads_its_text_field(build, fake_openai, encoder, home):
    more = 'sure = { type = "boolean" }\ntopics = { type = "array", items = { type = "string" } }\n+++\n'
    (home / "p.j2").write_text(HEADER.removesuffix("+++\n") + more + "{{ rsi_2 > 50 }}")
    reply = {"score": 0.5, "stance": "up", "reason": "it rose", "sure": True, "topics": ["rates", "oil"]}
    fake_openai.reply = lambda body: completion(json.dumps(reply))
    settings = {"llm": "m", "llm_url": fake_openai.url, "prompt": "p.j2", "encoder": encoder, "max_calls": 9}
    second = asking(fake_openai, home, "second", "{{ analyses.topics }}/{{ analyses.topics[1] }}")
    (home / "second.j2").write_text((home / "second.j2").read_text().removeprefix(HEADER))
    snapshot = build(BARS, pipelines="analyses,embeddings", tables={"second": second}, **settings)
    kinds = {column.name: column.kind for column in snapshot.manifest.table("texts").columns[2:]}
    assert kinds == {"score": "number", "stance": "category", "reason": "text", "sure": "number", "topics": "list"}
    row = snapshot.sql("SELECT * FROM analyses WHERE sure AND list_contains(topics, 'oil')").iloc[0]
    assert (row.stance, list(row.topics), asked(fake_openai)[-1]) == ("up", ["rates", "oil"], "rates, oil/oil")
    assert snapshot.sql("SELECT reason FROM embeddings").reason.tolist() == ["it rose"]
    assert snapshot.show("AAA", "2020-01-10")
    (home / "p.j2").write_text('+++\n[schema.properties]\nscore = { type = "number" }\n+++\n{{ rsi_2 > 50 }}')
    with pytest.raises(fs.FeaturestoreError, match=r"analyses\.text is JSON, which embeddings does not encode"):
        fs.build(tables={"second": ""}, max_calls=9)


def test_the_shipped_prompt_and_a_list_of_symbols(build, classifier, server):
    server.reply = lambda body: completion(json.dumps({"score": 1, "reason": "good"}))
    build(BARS, pipelines=[], embeddings={"encoder": classifier, "precision": "fp32"})
    rows = pd.DataFrame({"symbol": [["AAA", "BBB"], ["BBB"]], "at": ["2020-01-03", "2020-01-07"], "text": ["a", "b"]})
    fs.add("news", rows, known_at="at", text="text")
    model = {"llm": "m", "llm_url": server.url, "prompt": "news", "analyses": {"reveal": True}}
    snapshot = fs.build(pipelines="analyses", max_calls=9, **model)
    assert (len(server.calls), table(snapshot, "analyses").score.count()) == (2, 3)


def test_aggregates_serve_in_a_prompt_without_revealing_anything(news, server, home):
    news(tables={"d": asking(server, home, "d", "{{ news.count }} {{ news.likes_mean }}")}, max_calls=9)
    assert asked(server) == ["1.0 1.0", "1.0 16.0", "1.0 4.0", "1.0 8.0", "3.0 3.0"]


def test_lists_that_the_release_stored_as_json_are_retyped_without_a_call(build, fake_openai, home, monkeypatch):
    (home / "p.j2").write_text(
        '+++\n[schema.properties]\nt = { type = "array", items = { type = "string" } }\n+++\n{{ rsi_2 > 50 }}'
    )
    fake_openai.reply = lambda body: completion('{"t": ["oil"]}')
    with monkeypatch.context() as released:
        released.setattr(ReplyField, "of", lambda name, schema: ReplyField(name, name, "text", None))
        build(BARS, pipelines="analyses", llm="m", llm_url=fake_openai.url, prompt="p.j2", max_calls=2)
    assert [list(t) for t in fs.build(cache=home / "lost").sql("SELECT t FROM texts").t] == [["oil"]] * 2
    assert len(fake_openai.calls) == 2
