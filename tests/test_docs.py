"""Every example in the manual runs, page by page and in order.

The services are the tests' stand-ins, the encoder is a tiny one, and the files that a page takes for the reader's own
are made up. A block marked `file=NAME` is saved under that name. A command must succeed, unless its comment says
`exits with 1`. Blocks of `bash` and `crontab` belong to the reader's machine, and are not run.

A `text` block shows what the block before it prints. Its lines must all be printed, in that order; `...` stands for
anything, and durations, sizes and moments may differ. In a block marked `text varies`, any number and the order of
the lines may differ, as a model's scores do between processors. One marked `text unchecked` comes from data or services
that the tests lack.
"""

import json
import re
import shlex
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest
import requests
from distributed import LocalCluster

import featurestore as fs
from featurestore.llm import model
from featurestore.market.universes import INDICES
from featurestore.pipelines.embeddings import encoder as encoders
from featurestore.server import process
from support import market, minutes
from support.servers import completion

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What `.ci/run` itself does, and the benchmarks.
SET_UP = ("make", "pip", "pytest", "python3", "python")
SYMBOLS = ["AAPL", "MSFT", "IBM", "XOM"]


def blocks(page):
    return re.findall(r"^```(\w+)(?: (\S+))?\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def steady_lines(text, mark):
    """The lines of some output, less what changes from one run to the next."""
    text = re.sub(r"[\d,.]+ (s|min|[kMG]?B)\b|\d{4}-\d\d-\d\dT[\d:+]+", "#", text)
    text = re.sub(r"[-+]?\d[\d,]*(\.\d+)?(e[-+]\d+)?", "#", text) if mark == "varies" else text
    return [" ".join(line.split()) for line in text.splitlines() if line.strip() not in ("", "...")]


def missing_line(shown, printed, mark=""):
    """The first shown line that was not printed in its turn, if any."""
    lines = steady_lines(printed, mark)
    remaining = lines if mark == "varies" else iter(lines)
    for line in steady_lines(shown, mark):
        pattern = ".*".join(re.escape(piece.strip()) for piece in line.split("..."))
        if not any(re.fullmatch(pattern, other) for other in remaining):
            return line
    return None


def made_up_reply(request):
    """An LLM's reply that depends on the prompt, and follows the request's schema if it has one."""
    prompt = request["messages"][-1]["content"]
    if "response_format" not in request:
        return completion(f"Reply to: {prompt}")
    fields = request["response_format"]["json_schema"]["schema"]["properties"]
    by_type = {"number": len(prompt) % 10 / 10, "integer": 1, "boolean": True, "string": f"Reply to: {prompt}"}
    return completion(
        json.dumps({name: field.get("enum", [by_type[field["type"]]])[0] for name, field in fields.items()})
    )


def datasets_for(text):
    """The datasets that a page uses without building them itself."""
    used = [name for name in ("demo", "sp500") if re.search(rf'(--at|--name) {name}|["/]{name}["/]', text)]
    return tuple(name for name in used if not re.search(rf"--universe {name}(?!.*--name)", text))


@pytest.fixture(scope="session")
def with_dataset(tmp_path_factory):
    """Put the named datasets in the current folder's store. Each set is built once, and copied for later pages."""
    saved = {}

    def provide(names):
        if names in saved:
            shutil.copytree(saved[names], "data")
            fs.refresh_catalogs()
        elif names:
            for name in names:
                fs.build(universe=name)
            saved[names] = shutil.copytree("data", tmp_path_factory.mktemp("manual") / "data")

    return provide


@pytest.fixture
def world_of_the_manual(home, fake_yahoo, fake_github, fake_openai, classifier, tiny_encoders, clock, monkeypatch):
    bars = market(SYMBOLS, 330, "2019-06-03")
    clock(bars.date.max() + pd.Timedelta("23h"))
    fake_yahoo.serve(bars)
    monkeypatch.setitem(INDICES, "sp500", replace(INDICES["sp500"], size=len(SYMBOLS)))
    sectors = "symbol,sector\n" + "".join(f"{symbol},Sector {at % 2}\n" for at, symbol in enumerate(SYMBOLS))
    fake_github[Path(INDICES["sp500"].members).name] = (
        "symbol,start\n" + ",2015-01-02\n".join([*SYMBOLS, ""])
    ).encode()
    fake_github[Path(INDICES["sp500"].sectors).name] = sectors.encode()
    load, stand_ins = encoders.Encoder.__init__, {"texts": classifier, "images": tiny_encoders["dinov2"]}

    def load_a_tiny_one(self, name, revision, settings):
        load(self, stand_ins.get(self.reads, tiny_encoders["chronos"]), None, settings)

    monkeypatch.setattr(encoders.Encoder, "__init__", load_a_tiny_one)
    monkeypatch.setattr(model, "OPENAI", fake_openai.url)
    fake_openai.reply = made_up_reply
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    monkeypatch.delenv("FEATURESTORE_STORE")
    # `serve` starts on a free port, and returns at once.
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: None)
    listening = process._listening
    monkeypatch.setattr(process, "_listening", lambda host, port: listening(host, 0))
    own = {"symbol": "AAPL", "announced": ["2019-07-30"], "released": "2019-07-30", "published": "2019-07-30 14:00"}
    pd.DataFrame(own | {"quarter": "2019Q2", "eps": 2.18})[["symbol", "announced", "quarter", "eps"]].to_csv(
        "earnings.csv", index=False
    )
    pd.DataFrame(own | {"rate": 2.25})[["released", "rate"]].to_csv("rates.csv", index=False)
    headlines = bars.assign(
        published=bars.date + pd.Timedelta("14h"), headline="Sales " + (bars.volume % 700).astype(str)
    )
    headlines[["symbol", "published", "headline"]].sample(frac=0.7, random_state=0).to_csv("headlines.csv", index=False)
    bars[bars.date < bars.date.max()].to_csv("bars.csv", index=False)
    bars[bars.date == bars.date.max()].to_csv("today.csv", index=False)
    minutes("2019-06-03").to_csv("minutes.csv", index=False)
    (home / "sectors.csv").write_text(sectors)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, world_of_the_manual, with_dataset, home, cli, request, monkeypatch, capsys):
    text, ran, printed, namespace = page.read_text(), 0, "", {}
    with_dataset(datasets_for(text))
    with ExitStack() as stack:
        for language, mark, code in blocks(page):
            if language == "text":
                assert mark == "unchecked" or missing_line(code, printed, mark) is None, printed
                continue
            printed = ""
            if mark:
                (home / mark.removeprefix("file=")).write_text(code)
            elif language == "python":
                exec(compile(code, page.name, "exec"), namespace)
                printed = capsys.readouterr().out
            lines = code.replace("\\\n", "").splitlines() if language == "sh" else []
            for line in lines:
                words = shlex.split(line, comments=True)
                assert words[0] in ("featurestore", *SET_UP)
                if any(word.startswith("s3://") for word in words):
                    monkeypatch.setenv("AWS_ENDPOINT_URL", url := request.getfixturevalue("moto"))
                    requests.put(f"{url}/my-bucket").raise_for_status()
                if "--scheduler" in words:
                    cluster = LocalCluster(host="127.0.0.1", processes=True, dashboard_address=None, n_workers=1)
                    words[words.index("--scheduler") + 1] = stack.enter_context(cluster).scheduler_address
                if words[0] == "featurestore":
                    status, said = cli(*words[1:])
                    assert status == line.endswith("# exits with 1"), (words, said)
                    printed += said
            ran += language in ("sh", "python")
    assert ran


def test_the_notebook_runs_in_a_kernel_and_prints_what_it_shows(home):
    def printed(notebook):
        return "".join(output.text for cell in notebook.cells for output in cell.get("outputs", []))

    notebook = nbformat.read(ROOT / "docs/notebook.ipynb", as_version=4)
    shown = printed(notebook)
    nbclient.execute(notebook, cwd=str(home))
    assert shown
    assert missing_line(shown, printed(notebook), "varies") is None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_each_file_is_used(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    examples = "".join(code for language, mark, code in blocks(page) if language != "text")
    for language, mark, _ in blocks(page):
        if language == "text":
            assert mark in ("", "varies", "unchecked")
        else:
            assert mark.removeprefix("file=") in examples if mark else language in ("sh", "python", "crontab", "bash")


@pytest.mark.parametrize(
    ("shown", "mark", "missing"),
    [
        ("Built demo@1 in 38.1 s: ...\n...\nIC   0.031", "", None),
        ("IC 0.031\nbars 12,154 1 MB", "", "bars 12,154 #"),
        ("bars 12,155 426 kB", "", "bars 12,155 #"),
        ("IC -0.5", "", "IC -0.5"),
        ("IC -0.5\nbars 12 1 MB", "varies", None),
        ("AUC 0.031", "varies", "AUC #"),
    ],
)
def test_shown_output_must_have_been_printed(shown, mark, missing):
    assert missing_line(shown, "Built demo@1 in 2.0 s: 5 symbols.\nbars  12,154  426 kB\nIC 0.031", mark) == missing


def test_the_readme_and_the_site_list_every_page_in_one_order():
    in_site = re.findall(r"- ([\w-]+\.md)", (ROOT / "mkdocs.yml").read_text())
    in_readme = re.findall(r"([\w-]+\.md)\) \|", (ROOT / "README.md").read_text().partition("## Manual")[2])
    assert in_readme == in_site
    assert set(in_site) == {page.name for page in PAGES[1:]} | {"CHANGELOG.md"}
