"""A task's key covers exactly the code that can change its result."""

import subprocess
import sys
from pathlib import Path

import pytest

import featurestore as fs
from featurestore import fingerprints
from featurestore.builder import first_run
from featurestore.builder.graph import lineage
from featurestore.builder.graph.planner import plan_of_version
from featurestore.numeric.kernels import is_first_run
from featurestore.precompile import precompile
from support import market, table

ROOT = Path(__file__).parents[2]
PLUGIN = '''
from pathlib import Path
import featurestore as fs
from featurestore.builder import first_run
from featurestore.numeric.kernels import is_first_run
from featurestore.precompile import precompile
from helpers import scale

@fs.feature(lookback=0)
def scaled(close):
    """The close, scaled."""
    return close * scale.FACTOR

class Bodies(fs.Pipeline):
    name = "bodies"
    columns = (fs.Column("body", "Close less open", inputs=("open", "close"), lookback=0),)

    def compute(self, frame, rows):
        return {"body": frame["close"][rows] - frame["open"][rows]}
'''


def computed(snapshot):
    return snapshot.report.seconds.keys() & snapshot.manifest.tables.keys() - {"bars"}


def test_an_edit_to_a_plug_in_or_its_helper_recomputes_what_uses_it(build, home):
    (home / "helpers").mkdir()
    (helper := home / "helpers" / "scale.py").write_text("FACTOR = 2\n")
    (plugin := home / "mine.py").write_text(PLUGIN)
    tables = {"a": {"pipeline": "formulas", "x": "scaled + 1"}, "b": {"pipeline": "formulas", "y": "bodies.body + 1"}}
    build(market(), plugins="mine.py", pipelines="indicators,bodies", tables=tables)
    fs.build()
    helper.write_text("FACTOR = 3\n")
    assert computed(edited := fs.build()) == {"features", "a"}
    assert table(edited, "features").scaled.tolist() == pytest.approx((3 * table(edited).close).tolist())
    plugin.write_text(PLUGIN.replace("The close, scaled.", "Other words.") + "# A comment.\n")
    assert computed(fs.build()) == set()
    plugin.write_text(PLUGIN.replace('] - frame["open"]', '] + frame["open"]'))
    assert computed(fs.build()) == {"bodies", "b"}


@pytest.mark.parametrize(
    ("file", "edit", "tables"),
    [
        ("pipelines/charts/raster.py", lambda text: text.replace('"""', '"""Other words. ', 1) + "# More.\n", set()),
        ("featurestore/store/s3/bucket.py", None, set()),
        ("featurestore/market/sources/yahoo.py", None, set()),
        ("featurestore/market/reading/tables.py", None, set()),
        ("featurestore/datasets/dataset.py", None, set()),
        ("pipelines/charts/layout.py", None, {"charts"}),
        ("featurestore/png/scanlines.py", None, {"charts", "embeddings"}),
        ("pipelines/visibility/masks.py", None, {"visibility"}),
        ("pipelines/analyses/state.py", None, {"prompts"}),
        ("pipelines/indicators/families.py", None, {"indicators", "visibility", "charts", "prompts"}),
    ],
)
def test_an_edit_to_the_package_changes_only_the_keys_of_what_runs_it(file, edit, tables, full, monkeypatch):
    def identities():
        lineage._engine_hash.cache_clear()
        graph = plan_of_version(full.store, full.manifest)
        return {name: lineage.lineage(graph, name)["identity"] for name in graph.nodes}

    def summary(path, source, only):
        if path == ROOT / file:
            return fingerprints._summarise((edit or (lambda text: text + "X = 1\n"))(source.decode()).encode(), only)
        return real(path, source, only)

    assert (ROOT / file).exists()
    before, real = identities(), fingerprints._summary
    with monkeypatch.context() as patch:
        patch.setattr(fingerprints, "_summary", summary)
        after = identities()
    assert {name for name in before if before[name] != after[name]} == tables
    assert identities() == before


def test_the_disk_cache_does_not_serve_a_kernel_whose_callee_changed(home):
    (home / "outer.py").write_text(
        "from featurestore.plugin import kernel\nfrom inner import f\n@kernel\ndef g(): return f()\n"
    )
    printed = []
    for value in (1, 22):
        (home / "inner.py").write_text(f"from featurestore.plugin import kernel\n@kernel\ndef f(): return {value}\n")
        printed.append(subprocess.check_output([sys.executable, "-c", "import outer; print(outer.g())"], text=True))
    assert printed == ["1\n", "22\n"]
    assert list(home.glob("__pycache__/outer.g*.nbc"))


def test_a_feature_that_a_plug_in_reads_without_listing_it_is_still_in_its_key(build, home):
    (home / "mine.py").write_text(
        "import featurestore as fs\nclass Copy(fs.Pipeline):\n"
        "    name, columns = 'copy', (fs.Column('same', 'A copy'),)\n"
        "    def compute(self, frame, rows): return {'same': frame['level'][rows]}\n"
    )
    build(market(), plugins="mine.py", pipelines="copy", formulas={"level": "close / close"})
    assert set(table(fs.build(formulas={"level": "2 * close / close"}), "copy").same) == {2}


def test_a_first_build_leaves_no_process_or_file_behind(build, home, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(first_run, "is_first_run", lambda: True)
    monkeypatch.setattr(
        subprocess, "Popen", lambda *given, **options: started.append(popen(*given, **options)) or started[-1]
    )
    build(market())
    (process,) = (process for process in started if "featurestore.precompile" in process.args)
    assert process.poll() is not None
    assert not Path(process.args[-1]).exists()


def test_precompiling_runs(home):
    precompile(home)
    assert not is_first_run()
    assert fs.load(store=home / "store").manifest.table("charts").rows > 0
