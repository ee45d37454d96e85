"""Versions, tags, diff, gc and the catalog."""

import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import featurestore as fs
from featurestore.store import locks
from featurestore.store.manifest import Part, Table
from featurestore.store.uses import Uses, keep_up
from featurestore.store.versions import Store
from support import market, table

BARS = market(days=120)


@pytest.fixture
def versions(build, store):
    return [build(BARS, end=end) for end in ("2020-06-01", "2020-06-02", "2020-06-03", "2020-06-04")]


def test_log_and_tags(versions):
    assert fs.tag("all@2", "paper") == "all@2"
    assert fs.load("all@paper").manifest == versions[1].manifest
    assert [(entry.version, entry.tags, entry.change) for entry in fs.log()[2:]] == [
        (2, ("paper",), "+3 bars"),
        (1, (), "first build"),
    ]
    for at, name, message in (
        ("all@3", "paper", "already version 2"),
        ("all", "../x", "cannot name"),
        ("all", "7", "version number"),
    ):
        with pytest.raises(fs.FeaturestoreError, match=message):
            fs.tag(at, name)
    with pytest.raises(fs.FeaturestoreError, match="did you mean 'paper'"):
        fs.load("all@papr")


def test_diff_tells_what_changed_and_why(build, store):
    build(BARS, end="2020-06-01", indicators={"columns": ["sma_10", "volume_sma_10", "bop"]})
    fixed = BARS.copy()
    fixed.loc[150, "volume"] += 100
    build(fixed, end="2020-06-02", indicators={"columns": ["sma_10", "volume_sma_10", "obv"]})
    found = fs.diff("all@1", "all@2")
    assert list(found.recipe) == ["indicators.columns"]
    bars, indicators = found.tables["bars"], found.tables["indicators"]
    assert (bars.added, bars.removed, bars.restated, bars.columns) == (3, 0, 1, {"volume": 1})
    assert (indicators.columns_added, indicators.columns_removed, indicators.columns) == (
        ["obv"],
        ["bop"],
        {"volume_sma_10": 10},
    )
    assert indicators.symbols["BBB"] == {"added": 1, "removed": 0, "restated": 10}
    assert indicators.why == ["bars changed"]
    assert fs.diff("all@2", "all").tables == {}


def test_diff_names_a_changed_definition(build):
    for lag in (1, 2):
        build(BARS, pipelines=[], formulas={"past": f"ref(close, {lag})"})
    assert fs.diff("all@1", "all@2").tables["formulas"].why == ["definitions changed"]


def test_a_new_year_regroups_parts_without_showing_as_a_change(build, store):
    bars = market(days=300)
    build(bars, end="2020-12-31")
    build(bars, end="2021-01-04")
    change = fs.diff("all@1", "all@2").tables["indicators"]
    assert (change.added, change.removed, change.restated) == (3, 0, 0)


def test_info_gives_definitions_and_lineage(full):
    tables = json.loads(json.dumps(full.info()))["tables"]
    column = next(column for column in tables["indicators"]["columns"] if column["name"] == "close_sma_ratio_20")
    assert (column["unit"], column["inputs"], column["lookback"]) == ("none", ["close", "sma_20"], 19)
    assert "TA-Lib" in tables["indicators"]["lineage"]["libraries"]
    assert (tables["texts"]["lineage"]["analyst"], tables["embeddings"]["lineage"]["pooling"]) == ("rules", "cls")


def test_gc_expires_only_when_asked_and_spares_what_is_in_use(versions, store):
    store.files.write("parts/bars/mine.parquet", b"not ours")
    fs.tag("all@1", "paper")
    fs.tag("all@2", "draft")
    assert fs.gc(apply=True).files == 0
    assert fs.gc(older_than=1, apply=True).versions == ()
    planned = fs.gc(keep=1)
    assert (planned.versions, planned.protected, len(fs.log())) == (("all@3",), ("all@1", "all@2"), 4)
    assert fs.gc(keep=1, apply=True).bytes == planned.bytes > 0
    assert [entry.version for entry in fs.log()] == [4, 2, 1]
    assert fs.check_files() == []
    assert store.files.read("parts/bars/mine.parquet")


def test_gc_keeps_paid_replies_and_waits_for_builds(build, fake_openai, store):
    paid = (
        build(BARS, pipelines="analyses", llm="m", llm_url=fake_openai.url, max_calls=999).manifest.table("texts").parts
    )
    build(BARS)
    with locks.building(store, "all"), pytest.raises(fs.FeaturestoreError, match="A build of all is running"):
        fs.gc(keep=1, apply=True)
    assert fs.gc(keep=1, apply=True).versions == ("all@1",)
    assert all(store.files.stat(part.path) for part in paid)


@pytest.mark.parametrize("folder", ["plain", "it's [a] x=y*"])
def test_a_moved_store_opens_and_its_catalog_serves_plain_duckdb(folder, full, home):
    shutil.copytree(full.store.root, home / "copy")
    (home / "copy").rename(home / folder)
    assert table(fs.load(store=folder), "analyses").equals(table(full, "analyses"))
    (catalog,) = fs.refresh_catalogs(store=folder)
    query = (
        "SELECT count(*), count(vector), bool_or(sees(v.close, 1)) FROM adjusted_bars JOIN visibility v "
        "USING (symbol, time) JOIN analyses USING (symbol, time) LEFT JOIN embeddings USING (text_id)"
    )
    code = (
        f"import duckdb; c = duckdb.connect({catalog!r}, read_only=True); "
        f"print(c.sql({query!r}).fetchall()[0], c.sql('SELECT sql FROM duckdb_views').fetchall())"
    )
    printed = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, cwd="/").stdout
    assert printed.startswith(f"({full.manifest.table('bars').rows}, {table(full, 'analyses').text.count()}, True)")
    assert str(full.store.root) not in printed


def test_a_store_of_a_newer_format_is_refused(build, store):
    build(BARS)
    store.files.write("featurestore.json", b'{"format": 99}')
    for action in (fs.load, fs.gc, lambda: build(BARS)):
        with pytest.raises(fs.FeaturestoreError, match=r"format 99.*upgrade"):
            action()


@given(
    st.lists(st.tuples(st.frozensets(st.integers(0, 5)), st.sampled_from(["", "save", "drop", "expire"])), max_size=12)
)
def test_the_index_of_uses_agrees_with_the_manifests(full, steps):
    """Parts come and go and return, versions expire, and a deleted newest version's number is taken again."""
    with tempfile.TemporaryDirectory() as folder:
        store, truth = Store.open(folder), {}
        for used, then in steps:
            truth[version := max(truth, default=0) + 1] = {f"p{number}" * (1 + 2**number) for number in used}
            tables = {"bars": Table((), tuple(Part(path, 1, 1) for path in truth[version]))}
            store.commit(replace(full.manifest, version=version, tables=tables))
            if then:
                Uses.of(store, "all").save(store, "all")
            if then in ("drop", "expire"):
                del truth[gone := version if then == "drop" else sorted(truth)[len(truth) // 3]]
                store.files.delete([store.manifest_key("all", gone)])
            uses = Uses.of(store, "all")
            assert {version: uses.parts([version]) for version in uses.versions} == truth


def test_gc_reads_only_the_newest_manifests(build, monkeypatch):
    first = build(BARS)
    for version in range(2, 36):
        first.store.commit(replace(first.manifest, version=version))
        keep_up(first.store, "all", version)
    read, real = [], Store.manifest
    monkeypatch.setattr(Store, "manifest", lambda *arguments: read.append(arguments[2]) or real(*arguments))
    assert (len(fs.gc(keep=2, apply=True).versions), read) == (33, [33, 34, 35])
    assert fs.check_files() == []
