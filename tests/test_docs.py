"""Every Python example in the manual runs, on the demo."""

import re
from pathlib import Path

import pytest

import featurestore as fs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def demo_store(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("demo")
    return fs.build(universe="demo", encoder=encoder, store=folder / "store", cache=folder / "cache").store.root


@pytest.mark.parametrize(
    "code", [pytest.param(code, id=page.name) for page in PAGES for code in blocks(page, "python")]
)
def test_python_examples_run(code, demo_store, monkeypatch):
    monkeypatch.setenv("FEATURESTORE_STORE", str(demo_store))
    exec(compile(code, "example", "exec"), names := {})
    assert "fs" in names


def test_the_files_in_the_manual_work(home, cli):
    for name, page, language in (
        ("mine.py", "plugins", "python"),
        ("my.py", "models", "python"),
        ("r.toml", "features", "toml"),
        ("s.toml", "datasets", "toml"),
        ("p.j2", "llm", "jinja"),
    ):
        (home / name).write_text(blocks(ROOT / "docs" / f"{page}.md", language)[0])
    commands = [
        "build r.toml --universe all --source sample --start 2007-01-01 --plugins "
        "mine.py --pipelines indicators,charts,bodies",
        "check leaks",
        "materialize s.toml --out export",
        "train my.py:Net --epochs 1",
        "llm plan --llm gpt-6-luna --prompt p.j2",
    ]
    for command in commands:
        code, said = cli(*command.split())
        assert code == 0, said


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
