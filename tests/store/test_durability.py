"""A version is whole or absent, whatever happens to the process or the files."""

import errno
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import featurestore as fs
from featurestore.store import locks
from featurestore.store.versions import Store
from support import command, market, parts, run, table

PIPELINES = "indicators,visibility,charts,analyses"
KILLS = int(os.environ.get("KILLS", "3"))
BARS = market([f"S{number}" for number in range(12)], 800, "2018-01-02")


def building(store):
    """A real build, once it has begun to write."""
    files = Store.open(store).files
    before = len(files.names("tasks"))
    process = subprocess.Popen(
        command("build", "--store", store), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    while len(files.names("tasks")) == before and process.poll() is None:
        time.sleep(0.02 if files.remote else 0.002)
    return process


@pytest.fixture
def source(home):
    BARS.to_parquet(home / "bars.parquet")
    return home / "bars.parquet"


def test_kills_at_random_points_lose_nothing(build, source, home, store):
    expected, rng = parts(build(source, pipelines=PIPELINES, store=home / "calm")), random.Random(0)
    for attempt in range(max(KILLS // 5, 1) if store.files.remote else KILLS):
        place = f"{store.root}{attempt}"
        first = build(source, pipelines=PIPELINES, store=place, end="2018-03-01")
        with building(place) as process:
            time.sleep(rng.uniform(0, 0.4))
            process.kill()
        assert fs.check_files(store=place) == []
        assert parts(fs.load(store=place)) in (parts(first), expected)
        finished = {key: found for key, found in first.store.files.stats("tasks").items() if key[0] != "."}
        assert parts(fs.build(store=place)) == expected
        assert finished.items() <= first.store.files.stats("tasks").items()


def test_ctrl_c_ends_quietly(build, source, home):
    build(source, pipelines=PIPELINES, end="2018-03-01")
    with building(home / "store") as process:
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert (process.returncode, fs.load().version) == (130, 1)


def test_a_full_disk_is_named_and_the_next_build_goes_on(build, source, home):
    build(source, pipelines=PIPELINES, end="2018-03-01")
    result = run("build", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000)))
    assert result.returncode == 1
    assert result.stderr.startswith("Error: File too large; free some space")
    assert (fs.load().version, fs.check_files(), list(home.rglob("*.tmp"))) == (1, [], [])
    assert fs.build().version == 2


def test_two_builds_at_once_both_land(build, source, store):
    build(source, end="2018-03-01")
    flags = (["--pipelines", "indicators,visibility"], ["--start", "2019-01-02"])
    assert [
        process.wait()
        for process in [subprocess.Popen(command("build", *flag), stdout=subprocess.DEVNULL) for flag in flags]
    ] == [0, 0]
    assert parts(fs.load("all@3")) == parts(
        build(source, name="x", pipelines="indicators,visibility", start="2019-01-02")
    )


def test_readers_never_wait_and_a_writer_waits_for_a_bounded_time(build, monkeypatch):
    build(BARS[:50])
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0.1)
    with locks.building(Store.open(), "all"):
        assert run("sql", "SELECT count(*) AS n FROM bars", "--format", "csv").stdout == "n\n50\n"
        with pytest.raises(fs.FeaturestoreError, match="Gave up waiting for another build"):
            build(BARS[:60])


@pytest.mark.parametrize("name", ["bars", "members", "sessions", "charts", "texts"])
@pytest.mark.parametrize("problem", ["missing", "truncated", "altered"])
def test_damage_is_found_and_mended(name, problem, build, store):
    BARS[:100].to_parquet("bars.parquet")
    part = build("bars.parquet", pipelines=PIPELINES).manifest.table(name).parts[-1]
    data = store.files.read(part.path)
    if problem == "missing":
        store.files.delete([part.path])
    else:
        flipped = data[:30] + bytes([data[30] ^ 1]) + data[31:]
        store.files.write(part.path, data[:-9] if problem == "truncated" else flipped)
    assert [(found.path, found.problem) for found in fs.check_files()] == [(part.path, problem)]
    if problem != "altered":
        with pytest.raises(fs.FeaturestoreError, match="check files"):
            fs.load().sql(f"SELECT * FROM {name}")
    assert fs.build().version == 1
    assert store.files.read(part.path) == data


def test_bars_that_no_source_can_give_again_are_reported(build, store):
    store.files.delete([build(BARS[:100]).manifest.table("bars").parts[0].path])
    with pytest.raises(fs.FeaturestoreError, match="restore it from a copy"):
        fs.build()


def test_a_read_only_install_with_no_home_builds(home):
    """With no cache locator, Numba behaves as it does when it can write nowhere."""
    BARS[:60].to_parquet("bars.parquet")
    code = "from numba.core import caching; caching.CacheImpl._locator_classes = []; import featurestore as fs; "
    code += "fs.build(universe='all', source='bars.parquet', pipelines='visibility')"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(table(fs.load(), "visibility")) == 60


class Operations(RuleBasedStateMachine):
    """Each version that is kept reads as it did when it was made, and the newest equals a rebuild."""

    def __init__(self, root):
        super().__init__()
        self.store, self.truth, self.days = f"{root}/{uuid.uuid4().hex}", market(days=200, start="2019-10-01"), 30
        self.seen, self.tagged = {}, set()

    def build(self, store):
        source = self.truth[self.truth.groupby("symbol").cumcount() < self.days]
        return fs.build(
            universe="all", source=source, store=store, pipelines="indicators", indicators={"columns": ["rsi_14"]}
        )

    def record(self):
        snapshot = self.build(self.store)
        self.seen.setdefault(snapshot.version, table(snapshot, "indicators"))
        with tempfile.TemporaryDirectory() as fresh:
            assert parts(snapshot) == parts(self.build(fresh))

    @rule(days=st.integers(0, 40))
    def append(self, days):
        self.days += days
        self.record()

    @rule(row=st.integers(0, 29))
    def correct(self, row):
        self.truth.loc[row, ["close", "high"]] += 0.5
        self.record()

    @rule(writes=st.integers(0, 25))
    def die(self, writes):
        backend = type(Store.open(self.store).files)
        self.days, left, real = self.days + 3, threading.Semaphore(writes), backend.write

        def write(*arguments, **options):
            if not left.acquire(blocking=False):
                raise OSError(errno.ENOSPC, "No space left on device")
            real(*arguments, **options)

        with mock.patch.object(backend, "write", write), pytest.raises(OSError, match="No space"):
            self.build(self.store)
            raise OSError("No space was needed")
        if head := Store.open(self.store).head("all"):
            self.seen.setdefault(head.version, table(fs.load(store=self.store), "indicators"))

    @precondition(lambda self: self.seen)
    @rule(pick=st.integers(0, 9))
    def tag(self, pick):
        self.tagged.add(version := sorted(self.seen)[pick % len(self.seen)])
        fs.tag(f"all@{version}", f"v{version}", store=self.store)

    @precondition(lambda self: self.seen)
    @rule(keep=st.integers(1, 2))
    def collect(self, keep):
        fs.gc(keep=keep, apply=True, store=self.store)
        self.seen = {version: self.seen[version] for version in {*sorted(self.seen)[-keep:], *self.tagged}}

    @invariant()
    def versions_never_change(self):
        assert Store.open(self.store).versions("all") == sorted(self.seen)
        for version, values in self.seen.items():
            assert table(fs.load(f"all@{version}", store=self.store), "indicators").equals(values)


def test_any_mix_of_operations(store):
    few = settings(max_examples=2 if store.files.remote else 6, stateful_step_count=10)
    run_state_machine_as_test(lambda: Operations(store.root), settings=few)
