"""`build --scheduler`, on a real cluster of processes."""

import os
import signal
import sys
import threading
import time
from importlib.metadata import version

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import featurestore as fs
from featurestore.builder import identity
from featurestore.builder.jobs import runner, shuffle
from support import market, parts
from support.filings import companyfacts

BARS = market([f"S{number}" for number in range(12)], 600, "2018-01-02")
PLUGIN = """
import os, pathlib, time
import featurestore as fs
@fs.feature(lookback=0)
def slow(close, eps):
    if {driver} != os.getpid():
        pathlib.Path({folder!r}, f"worker-{{os.getpid()}}").touch()
        time.sleep(0.1)
    return close * eps
@fs.feature(scope="date", lookback=0)
def strength(rsi_14):
    return rsi_14.rank(axis=1, pct=True)
"""


def local_cluster(workers):
    return LocalCluster(
        host="127.0.0.1", processes=True, dashboard_address=None, n_workers=workers, threads_per_worker=1
    )


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as running:
        yield running


def test_the_parts_are_a_local_builds_even_if_a_worker_is_killed(cluster, build, fake_openai, home, monkeypatch):
    monkeypatch.setattr(shuffle, "WHOLE_ROWS", 0)
    (home / "mine.py").write_text(PLUGIN.format(driver=os.getpid(), folder=str(home)))
    pd.DataFrame({"symbol": ["S1", "S2"], "known": ["2018-03-01", "2019-03-01"], "eps": [1.5, 2]}).to_csv(
        "e.csv", index=False
    )
    settings = {
        "pipelines": "indicators,visibility,charts,analyses",
        "plugins": "mine.py",
        "formulas": {"mom": "mean(cs_rank(close / ref(close, 5)), 3)"},
        "data": {"earnings": {"file": "e.csv", "known_at": "known", "tz": "UTC"}},
        "llm": "m",
        "llm_url": fake_openai.url,
    }
    killed = []

    def kill():
        while not (busy := list(home.glob("worker-*"))):
            time.sleep(0.01)
        killed.append(int(busy[0].name.partition("-")[2]))
        os.kill(killed[0], signal.SIGKILL)

    threading.Thread(target=kill, daemon=True).start()
    with pytest.raises(fs.IncompleteBuild):
        build(BARS, scheduler=cluster.scheduler_address, max_calls=7, **settings)
    assert (len(killed), len(fake_openai.calls)) == (1, 7)
    remote = build(BARS, scheduler=cluster.scheduler_address, max_calls=999, **settings)
    assert parts(remote) == parts(build(BARS, store=home / "local", **settings))
    assert fs.check_files() == []


def test_workers_write_every_kind_of_table_to_s3(bucket, build, home, encoder, tiny_encoders):
    (home / "news.csv").write_text("symbol,known,text\nS0,2018-03-01 12:00,up\nS1,2018-03-03 12:00,down\n")
    filing = "NetIncomeLoss", "USD", "2017-01-01", "2017-12-31", 8, "2018-02-01"
    (home / "S0.json").write_bytes(companyfacts(filing))
    settings = {
        "data": {
            "news": {"file": "news.csv", "known_at": "known", "tz": "UTC", "text": "text"},
            "sec": {"format": "sec", "file": "S0.json"},
        },
        "embeddings": {"encoder": encoder},
        "tables": {
            "small": {"pipeline": "charts", "size": 32, "window": 9, "every": "week"},
            "look": {"pipeline": "embeddings", "input": "small.png", "encoder": tiny_encoders["resnet"]},
            "angles": {"pipeline": "fields", "window": 9},
            "level": {"pipeline": "visibility", "kind": "horizontal", "measures": ["degree"], "series": ["close"]},
        },
        "formulas": {"buzz": "mean(news.count, 5)", "earned": "ttm(sec.net_income)", "slow": "weekly(rsi_14)"},
    }
    with local_cluster(1) as cluster:
        for end in ("2018-06-28", "2018-06-29"):
            remote = build(BARS[:900], end=end, scheduler=cluster.scheduler_address, **settings)
    assert parts(remote) == parts(build(BARS[:900], end=end, store=home / "local", cache=home / "cold", **settings))
    assert remote.sql("SELECT max(buzz), max(earned) FROM formulas").iloc[0].tolist() == pytest.approx([0.2, 8])
    assert fs.check_files() == []


def test_a_worker_with_other_libraries_is_refused(cluster, build, monkeypatch):
    monkeypatch.setattr(identity, "library_version", lambda name: "0.1" if name == "TA-Lib" else version(name))
    with pytest.raises(fs.FeaturestoreError, match=r"other libraries\.TA-Lib; install the same"):
        build(BARS[:100], scheduler=cluster.scheduler_address)


def test_a_plug_ins_error_comes_back_as_it_would_locally(cluster, build, home):
    (home / "mine.py").write_text("import featurestore as fs\n@fs.feature\ndef bad(close):\n    return 1 / 0")
    with pytest.raises(fs.FeaturestoreError, match=r"The feature bad .* ZeroDivisionError"):
        build(BARS[:100], plugins="mine.py", scheduler=cluster.scheduler_address)
    with Client(cluster) as client:
        assert client.submit(abs, -1).result() == 1


def test_no_scheduler_and_no_dask_are_named(cli, monkeypatch):
    monkeypatch.setattr(runner, "CONNECT_SECONDS", 0.2)
    arguments = "build", "--universe", "demo", "--scheduler", "tcp://127.0.0.1:1"
    assert cli(*arguments)[1].startswith("Error: No Dask scheduler answers at tcp://127.0.0.1:1")
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert cli(*arguments) == (1, "Error: --scheduler needs distributed; run `pip install 'dask[distributed]'`.")
