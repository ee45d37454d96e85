"""What is particular to a store on S3. The behaviour that it shares with a folder is tested beside this file."""

import pickle
import random
import sys
import threading
import time
from datetime import timedelta

import duckdb
import pytest
import torch

import featurestore as fs
from featurestore.builder import engine
from featurestore.store import locks
from featurestore.store.s3 import leases, objects
from featurestore.store.versions import Store
from support import market, parts, s3, table

BARS = market(days=120)
INPUTS = {"x": fs.Window(["close", "rsi_14"], 10), "chart": fs.Chart(), "graph": fs.Graph(["close"], 10)}
PIPELINES = "indicators,visibility,charts"


@pytest.fixture
def faulty(bucket, moto, monkeypatch):
    """A list; its last function decides each request's fault."""
    faults = [lambda method, path: None]
    monkeypatch.setattr(objects, "BACKOFF", 0.001)
    with s3.relay(moto, lambda method, path: faults[-1](method, path)) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        yield faults


def test_it_holds_and_gives_what_a_folder_does(bucket, build, home):
    ours, local = build(BARS, pipelines=PIPELINES), build(BARS, pipelines=PIPELINES, store=home / "local")
    assert parts(ours) == parts(local)
    assert table(fs.load(), "charts").equals(table(local, "charts"))
    datasets = [pickle.loads(pickle.dumps(snap.dataset(INPUTS, fs.Return(1)))) for snap in (fs.load(), local)]
    for a, b in zip(*(dataset.batches(64, shuffle=True) for dataset in datasets), strict=True):
        assert all(torch.equal(a[name], b[name]) for name in (*INPUTS, "y"))
    (home / "views.duckdb").write_bytes(bucket.files.read("all.duckdb"))
    views = duckdb.connect("views.duckdb", read_only=True, config={"autoinstall_known_extensions": False})
    assert f"'{bucket.root}/parts/bars/" in str(views.sql("SELECT sql FROM duckdb_views").fetchall())
    assert not (home / "store").exists()


def test_a_run_trains_from_it_and_reproduces_into_it(bucket, build):
    run = fs.train("ridge", build(BARS))
    assert len(fs.predict(run)) == 3
    assert fs.reproduce(fs.bundle(run, "run.zip", bars=True), store=f"{bucket.root}2", out="again").differences == {}


def test_a_query_fetches_only_the_ranges_that_it_needs(faulty, build):
    build(market(days=400), pipelines="charts")
    asked = []
    faulty.append(lambda method, path: asked.append(path))
    assert fs.load().sql("SELECT count(*) AS n FROM bars").n[0] == 1200
    assert sum("/charts/" in path for path in asked) <= 1 < sum("/bars/" in path for path in asked)


def test_the_local_copies_stay_within_their_limit(bucket, build, home, monkeypatch):
    monkeypatch.setenv("FEATURESTORE_CACHE_GB", "0.00005")
    snapshot = build(market(days=400), pipelines=PIPELINES)
    assert snapshot.manifest.table("indicators").bytes > 200_000
    assert len(fs.load().dataset({"x": fs.Window(["indicators.*"], nulls="keep")}).to_pandas()) == 1200
    assert 0 < sum(path.stat().st_size for path in (home / "cache/parts").iterdir()) <= 50_000
    with pytest.raises(fs.FeaturestoreError, match="set FEATURESTORE_CACHE_GB"):
        fs.load().dataset({"chart": fs.Chart()})


def test_errors_time_outs_and_lost_replies_are_retried(faulty, build, home, monkeypatch):
    monkeypatch.setattr(objects, "TIMEOUT", 1.0)
    rng, seen, kinds = random.Random(0), set(), [500, 503, "cut", "lose"]

    def fault(method, path):
        """Each request fails on its first try, and the commit's succeeds unheard."""
        if (method, path) in seen:
            return seen.discard((method, path)) if "/locks/" in path else None
        seen.add((method, path))
        return (
            "stall" if method == "PUT" and "/versions/" in path else "lose" if "/locks/" in path else rng.choice(kinds)
        )

    faulty.append(fault)
    assert parts(build(BARS)) == parts(build(BARS, store=home / "local"))
    seen.clear()
    assert len(table(fs.load(), "indicators")) == len(BARS)
    assert [entry.version for entry in fs.log()] == [1]
    assert fs.gc(apply=True).files == 0


@pytest.mark.parametrize(("where", "status"), [("/parts/indicators/", 500), ("/versions/", 403)])
def test_a_lasting_failure_leaves_no_version_and_shows_no_secret(where, status, faulty, cli):
    BARS.to_parquet("bars.parquet")
    faulty.append(lambda method, path: status if method == "PUT" and where in path else None)
    code, said = cli("build", "--source", "bars.parquet", "--pipelines", "indicators")
    assert (code, said.count("\n"), s3.TOKEN in said) == (1, 0, False)
    assert f"failed ({status} " in said
    faulty.pop()
    assert "There is no dataset" in cli("log")[1]
    assert cli("gc", "--apply")[0] == cli("build", "--source", "bars.parquet", "--pipelines", "indicators")[0] == 0
    assert fs.check_files() == []


def test_a_bucket_in_another_region_is_named_at_once(faulty, cli):
    asked = []
    faulty.append(lambda method, path: asked.append(path) or 301)
    code, said = cli("log")
    assert (code, "is in another region; set AWS_REGION" in said, len(asked)) == (1, True, 1), said


def test_a_slow_transfer_that_keeps_moving_does_not_time_out(faulty, monkeypatch):
    monkeypatch.setattr(objects, "TIMEOUT", 0.4)
    monkeypatch.setattr(objects, "ATTEMPTS", 3)
    files = Store.open().files
    files.write("slow", b"0123456789" * 60)
    faulty.append(lambda method, path: "drip")
    assert files.read("slow") == b"0123456789" * 60


def test_a_build_that_loses_the_race_goes_again(bucket, build, monkeypatch):
    build(BARS, end="2020-03-02")
    real = engine._commit

    def overtaken(*arguments):
        monkeypatch.setattr(engine, "_commit", real)
        build(BARS, end="2020-04-01")
        return real(*arguments)

    monkeypatch.setattr(engine, "_commit", overtaken)
    build(BARS)
    assert [entry.last_date for entry in fs.log()] == ["2020-06-23", "2020-04-01", "2020-03-02"]


def test_a_build_that_gc_took_for_dead_cannot_commit(bucket, build, monkeypatch):
    build(BARS, end="2020-03-02")
    real = engine._complete

    def stalled(*arguments):
        problems = real(*arguments)
        with pytest.raises(fs.FeaturestoreError, match="A build of all is running"):
            fs.gc(apply=True)
        with monkeypatch.context() as later:
            later.setattr(leases, "LAPSE", timedelta(seconds=-5))
            assert fs.gc(apply=True).files > 0
        return problems

    with monkeypatch.context() as patch, pytest.raises(fs.FeaturestoreError, match="lease lapsed"):
        patch.setattr(engine, "_complete", stalled)
        build(BARS)
    assert (fs.load().version, build(BARS).version, fs.check_files()) == (1, 2, [])


def test_a_build_waits_for_gc_unless_that_has_died(bucket, build, monkeypatch):
    built = []
    with locks.gate(bucket):
        (thread := threading.Thread(target=lambda: built.append(build(BARS, end="2020-03-02")))).start()
        while "all" not in bucket.files.holders():
            time.sleep(0.05)
        time.sleep(0.5)
        assert bucket.files.names("parts") == []
    thread.join()
    dead = bucket.files.lock(locks.GATE)
    assert dead.acquire(0)
    monkeypatch.setattr(leases, "LAPSE", timedelta(seconds=-5))
    assert (built[0].version, build(BARS).version) == (1, 2)
    with pytest.raises(fs.FeaturestoreError, match="lease lapsed"):
        dead.confirm()
    dead.release()


def test_a_wrong_place_or_a_missing_extra_is_named(bucket, cli, monkeypatch):
    for place, message in (
        ("s3://absent/x", "does not exist; create it"),
        ("s3://key:hunter2@bucket/x", "Write an S3 store as"),
        ("s3://bucket/../x", "Write an S3 store as"),
        ("gs://bucket/x", "cannot be at gs://"),
    ):
        code, said = cli("log", "--store", place)
        assert (code, message in said, "hunter2" in said) == (1, True, False), said
    for name in [name for name in sys.modules if name.startswith("featurestore.store.s3.")]:
        monkeypatch.delitem(sys.modules, name)
        monkeypatch.delattr(name)
    monkeypatch.setitem(sys.modules, "obstore", None)
    assert cli("log") == (1, "Error: A store on S3 needs obstore; run `pip install obstore`.")
