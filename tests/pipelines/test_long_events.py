"""A long table of events is read, merged and joined in batches. Here the batches are tiny, and change no result."""

import gzip

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.builder import event_parts
from featurestore.builder.jobs import stored_events
from featurestore.market.events import asof, chunks, updating
from featurestore.market.reading import long_tables
from support import market, parts, table
from support.graphs import asking, scoring

BARS = market(["AAA", "BBB", "CCC"], 30)
FORMULAS = {"n": "posts.count", **{name: f"posts.likes_{name}" for name in ("sum", "mean", "last")}}


def posts(count, seed=0):
    """Some share a time, name two symbols or the market, repeat another row, or have a line break in their text."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "symbol": rng.choice(["AAA", "AAA", "BBB", "CCC", "ZZZ", "*", "AAA;BBB"], count),
            "at": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1000, count), "h"),
            "likes": np.where(rng.random(count) < 0.2, np.nan, rng.integers(0, 50, count)),
            "body": [f'Post {seed}-{number}, "é"\nends' for number in range(count)],
            "rare": np.where(np.arange(count) == count - 7, 1.5, np.nan),
        }
    )
    return pd.concat([rows, rows[:9]], ignore_index=True)


@pytest.fixture
def shrink(monkeypatch):
    monkeypatch.setattr(event_parts, "LONGEST_WHOLE_TABLE", 100)

    def make_batches_tiny():
        for module, name, size in [
            (chunks, "BATCH_BYTES", 50_000),
            (chunks, "MARK_ROWS", 32),
            (long_tables, "PIECE", long_tables.PieceSize(rows=300, bytes=16_000)),
            (long_tables, "SAMPLE_ROWS", 9),
            (stored_events, "BATCH_ROWS", 500),
            (asof, "LONG_BATCH", 0),
        ]:
            monkeypatch.setattr(module, name, size)

    return make_batches_tiny


def save(rows, name):
    if name.endswith("parquet"):
        rows.to_parquet(name)
        return
    text = f"\ufeffPosts, exported today\n\n{rows.to_csv(index=False)}Source: made up\n".encode()
    with (gzip.open if name.endswith("gz") else open)(name, "wb") as file:
        file.write(text)


@pytest.mark.parametrize("name", ["p.csv", "p.csv.gz", "p.parquet"])
def test_batches_give_the_bytes_and_the_notes_of_the_whole(name, shrink, build, home, fake_openai):
    save(posts(2000), name)
    loop = '{% for e in events("posts", 2, 3) %}{{ e.body }} {{ e.likes }} {{ e.age }}|{% endfor %}'
    digest = asking(scoring(fake_openai), home, "digest", loop) | {"reveal": True}
    settings = {"pipelines": [], "formulas": FORMULAS, "data": {"posts": {"file": name, "known_at": "at"}}}
    settings |= {"tables": {"digest": digest}, "max_calls": 99} if name == "p.csv" else {}
    whole = build(BARS, store=home / "whole", **settings)
    shrink()
    batched = build(BARS, **settings)
    assert len(parts(batched)["posts"]) > 3
    assert (parts(batched), batched.report.notes) == (parts(whole), whole.report.notes)
    assert table(batched, "posts_asof").rare.max() == 1.5


def test_updates_equal_a_rebuild_and_a_small_one_merges_only_its_neighbours(shrink, build, home, monkeypatch):
    shrink()
    first, second = posts(2500), posts(600, seed=1)
    build(BARS, pipelines=[])
    fs.add("posts", first, known_at="at")
    fs.build(formulas=FORMULAS)
    before, merged, merge = fs.add("posts", second), [], updating.merge_events
    monkeypatch.setattr(updating, "merge_events", lambda old, new: merged.append(len(old)) or merge(old, new))
    corrected = first[first.symbol == "BBB"][20:21].assign(likes=999.0)
    grown = fs.add("posts", corrected.assign(rare=2.0))
    assert sum(merged) < before.manifest.table("posts").rows / 2
    assert len(set(parts(grown)["posts"]) - set(parts(before)["posts"])) == 1
    first.loc[corrected.index, ["likes", "rare"]] = 999.0, 2.0
    build(BARS, pipelines=[], store=home / "fresh")
    fs.add("posts", pd.concat([first, second]), known_at="at", store=home / "fresh")
    rebuilt, query = fs.build(formulas=FORMULAS, store=home / "fresh"), "FROM posts ORDER BY ALL"
    pd.testing.assert_frame_equal(grown.sql(query), rebuilt.sql(query))
    assert [part.rows for part in grown.manifest.table("posts").parts] == [
        part.rows for part in rebuilt.manifest.table("posts").parts
    ]
    pd.testing.assert_frame_equal(*(table(one, "formulas").drop(columns="last") for one in (grown, rebuilt)))


def test_a_mended_zone_moves_every_row_of_a_long_file(shrink, build, home):
    shrink()
    save(posts(1500), "p.csv")
    build(BARS, pipelines=[])
    fs.add("posts", "p.csv", known_at="at")
    data = {"posts": {"file": "p.csv", "known_at": "at", "tz": "UTC"}}
    assert parts(fs.add("posts", "p.csv", tz="UTC")) == parts(build(BARS, pipelines=[], data=data, store=home / "b"))


def test_a_fault_late_in_a_long_file_is_named_by_its_row(shrink, build):
    shrink()
    build(BARS, pipelines=[])
    rows = posts(1500)
    rows.loc[1400, "at"] = None
    save(rows, "p.csv")
    with pytest.raises(fs.FeaturestoreError, match="no at in data row 1,401"):
        fs.add("posts", "p.csv", known_at="at")
    save(posts(1500).assign(likes=[*range(1234), "many", *range(274)]), "p.csv")
    with pytest.raises(fs.FeaturestoreError, match=r"'many' is not a number \(data row 1,235\)"):
        fs.add("posts", "p.csv", known_at="at")


def test_a_filing_fits_in_one_cell(build):
    build(BARS, pipelines=[])
    rows = posts(9)[:9].assign(body=["Item 1A.\nRisks, and more. " * 40_000, *"abcdefgh"], symbol="AAA")
    rows.to_csv("p.csv", index=False)
    assert fs.add("posts", "p.csv", known_at="at").sql("SELECT max(len(body)) AS n FROM posts").n[0] == 1_039_999


def test_an_unchanged_file_is_not_read_again_unless_a_symbols_zone_changes(build, home, monkeypatch):
    (home / "e.csv").write_text("symbol,at,x\nAAA,2020-01-06 10:00,1\nNEW,2020-01-06 10:00,2\n")
    data = {"e": {"file": "e.csv", "known_at": "at"}}
    build(BARS, pipelines=[], data=data, end="2020-01-20")
    with monkeypatch.context() as patched:
        patched.delattr("featurestore.market.events.reading.read_file")
        assert build(BARS, pipelines=[], data=data).report.new
    (home / "e.csv").write_text("symbol,at,x\nAAA,2020-01-06 10:00,1\n7203.T,2020-01-06 10:00,2\n")
    fs.build()
    tokyo = build(market(["7203.T"], 9, calendar="XTKS"), pipelines=[])
    assert [str(at) for at in tokyo.sql("FROM e WHERE symbol = '7203.T'").known_at] == ["2020-01-06 01:00:00+00:00"]


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
def test_a_saved_index_is_no_column(name, build):
    build(BARS, pipelines=[])
    rows = posts(20).set_axis(range(45_000, 45_029)).sample(frac=1, random_state=0)
    rows.to_csv(name) if name == "p.csv" else rows.to_parquet(name)
    added = fs.add("posts", name, known_at="at")
    assert list(added.sql("FROM posts")) == ["symbol", "known_at", "likes", "body", "rare"]
    assert "they only number the rows" in added.report.notes[-1]
