"""A user's own costly step is run once for each distinct input."""

import io

import pytest
from PIL import Image

import featurestore as fs
from support import market, parts, table

BARS = market(days=70, start="2019-10-15")
PLUGIN = '''
import io, pathlib
import featurestore as fs
from PIL import Image

def count(values):
    with pathlib.Path("seen").open("a") as log:
        log.write("x" * len(values))

class Length(fs.CostlyStep):
    """Counts words."""
    name, input, batch_size = "length", "analyses.text", 4
    columns = (fs.Column("words", "The number of words"),)

    def run(self, values):
        if pathlib.Path("broken").exists() and pathlib.Path("seen").exists():
            raise OSError("the service is down")
        count(values)
        return {"words": [len(text.split()) for text in values]}

class Look(fs.CostlyStep):
    name, input, kinds = "look", "png", ("image",)
    columns = (fs.Column("ink", "Pixels drawn"), fs.Column("size", "Width and height", "vector", width=2))

    def run(self, values):
        count(values)
        images = [Image.open(io.BytesIO(png)) for png in values]
        return {"ink": [sum(image.histogram()[1:]) for image in images], "size": [image.size for image in images]}
'''


@pytest.fixture
def seen(home):
    (home / "mine.py").write_text(PLUGIN)
    return lambda: len((home / "seen").read_text())


def test_each_text_is_computed_once_whatever_the_dataset_or_the_docstring(build, seen, home):
    settings = {"plugins": "mine.py", "pipelines": "analyses,length", "formulas": {"f": "2 * length.words"}}
    build(BARS, end="2019-12-31", **settings)
    snapshot = build(BARS, **settings)
    texts = table(snapshot, "analyses").text
    assert table(snapshot, "formulas").f.dropna().tolist() == (2 * texts.dropna().str.split().str.len()).tolist()
    assert seen() == texts.nunique()
    (home / "mine.py").write_text(PLUGIN.replace("Counts words.", "Other prose.").replace("[1:]", "[2:]"))
    assert parts(build(BARS, store=home / "other", **settings)) == parts(snapshot)
    assert fs.check_leaks(store=home / "other").leaks == ()
    assert seen() == texts.nunique()
    (home / "mine.py").write_text(PLUGIN.replace("len(text.split())", "7"))
    assert set(table(fs.build(), "formulas").f.dropna()) == {14}
    assert seen() == 2 * texts.nunique()


def test_a_failed_step_keeps_its_finished_batches(build, seen, home):
    (home / "broken").touch()
    with pytest.raises(fs.FeaturestoreError, match="The step length failed with OSError: the service is down"):
        build(BARS, plugins="mine.py", pipelines="analyses,length")
    (home / "broken").unlink()
    assert build(BARS, plugins="mine.py", pipelines="analyses,length").manifest.table("length").rows == seen() > 4


def test_a_step_reads_images(build, seen):
    settings = {"plugins": "mine.py", "pipelines": "charts,look", "formulas": {"f": "ink"}}
    planned = {one.table: one.calls for one in build(BARS, dry_run=True, **settings).tables}
    build(BARS, end="2019-12-31", **settings)
    snapshot = build(BARS, **settings)
    charts = table(snapshot, "charts").png.dropna()
    expected = [sum(Image.open(io.BytesIO(png)).histogram()[1:]) for png in charts]
    assert table(snapshot, "formulas").f.dropna().tolist() == expected
    assert seen() == len(charts) == planned["look"] == 66
    dataset = snapshot.dataset(inputs={"x": fs.Vector("look")}, label=fs.Return(1))
    assert next(iter(dataset.batches(4)))["x"].tolist() == [[112, 112]] * 4
