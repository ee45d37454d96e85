"""Reading writes nothing, and a version is kept for exactly as long as a run that uses it exists."""

import shutil

import pytest

import featurestore as fs
from support import market, released

BARS = market(days=100)


@pytest.fixture
def nights(build):
    """Three versions, and a function that trains on the first."""
    first, *_ = (build(BARS, pipelines=[], end=end) for end in ("2020-05-20", "2020-05-21", "2020-05-22"))
    return lambda out=None: fs.train("lightgbm", first, columns="close", epochs=1, horizon=1, out=out)


def test_reading_writes_nothing(nights, home):
    run = nights()
    before, snapshot = released.contents(home / "store"), fs.load("all@2")
    train, test = snapshot.dataset({"x": fs.Window(["close"])}, fs.Return(1)).split(test=0.3)
    _ = train.to_pandas(), next(test.batches()), fs.materialize({"train": train}, out="export")
    _ = fs.predict(run, snapshot), fs.evaluate(run.predictions, snapshot), fs.gc(keep=1), fs.bundle(run, "b.zip")
    assert released.contents(home / "store") == before
    assert fs.gc(keep=1).versions == ("all@2",)


def test_gc_names_the_run_and_frees_its_version_once_it_is_deleted(store, nights, home, cli):
    run = nights("elsewhere/mine")
    assert f"Kept all@1 for the run {home}/elsewhere/mine" in cli("gc", "--keep", 1, "--apply")[1]
    assert ([entry.version for entry in fs.log()], run.snapshot().version, fs.log()[1].tags) == ([3, 1], 1, ())
    shutil.rmtree(home / "elsewhere")
    assert fs.gc(keep=1, apply=True).versions == ("all@1",)
    assert store.files.names("datasets/all/runs") == []


def test_a_renamed_or_moved_run_still_holds_its_version(nights, home):
    nights("runs/a")
    (home / "runs/a").rename(home / "runs/b")
    assert fs.gc(keep=1, apply=True).runs == {"all@1": (f"{home}/runs/b",)}
    (home / "far/away").mkdir(parents=True)
    (home / "runs/b").rename(home / "far/away/c")
    assert fs.gc(keep=1, apply=True).runs == {"all@1": (f"{home}/runs/a (since moved)",)}
    shutil.rmtree(home / "far")
    assert fs.gc(keep=1).versions == ("all@1",)


def test_a_copied_project_is_held_by_its_own_run_alone(nights, home):
    nights("run")
    for name in ("store", "run"):
        shutil.copytree(home / name, home / "copy" / name)
    assert fs.gc(keep=1, store="copy/store").runs == {"all@1": (f"{home}/copy/run",)}
    shutil.rmtree(home / "copy/run")
    assert (fs.gc(keep=1, store="copy/store").protected, fs.gc(keep=1).protected) == ((), ("all@1",))


def test_a_damaged_or_unfinished_run_holds_its_version(nights, home):
    (nights("run").folder / "metrics.json").unlink()
    assert fs.gc(keep=1).runs == {"all@1": (f"{home}/run",)}
    (home / "run/run.json").write_text("{")
    assert fs.gc(keep=1).runs == {"all@1": (f"{home}/run (unreadable)",)}


def test_a_run_on_another_machine_holds_its_version_until_it_is_forgotten(nights, home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "trainer")
        shutil.rmtree(nights("run").folder)
    assert fs.gc(keep=1, apply=True).runs == {"all@1": (f"{home}/run (on trainer)",)}
    with pytest.raises(fs.FeaturestoreError, match="Unknown run"):
        fs.gc(forget=["typo"])
    fs.gc(forget=["run"], apply=True)
    assert fs.gc(keep=1).versions == ("all@1",)
