"""Reports and bundles."""

import os
import shutil
import subprocess
import zipfile

import pytest

import featurestore as fs
from support import market
from support.servers import completion

HOSTILE = "<script>document.title='run'</script><img src=x onerror=\"document.title='run'\"> $x^$"


@pytest.fixture
def snapshot(build, fake_openai, encoder, home):
    market(["AAA", "BBB", "<B>C", "DDD"], 300).to_parquet("bars.parquet")
    (home / "p.j2").write_text("{{ trend }}")
    fake_openai.reply = lambda body: completion(HOSTILE + body["messages"][0]["content"])
    llm = {"llm": "gpt-6-luna", "llm_url": fake_openai.url, "prompt": "p.j2", "max_calls": 9, "encoder": encoder}
    return build("bars.parquet", pipelines="indicators,visibility,analyses,embeddings", **llm)


def test_reports_have_their_sections_and_text_stays_text(snapshot, cli, home):
    run = fs.train("cirgnn", snapshot, epochs=2, max_samples=64)
    assert cli("report", run.folder, "--out", "run.html")[0] == cli("report", "--out", "data.html")[0] == 0
    pages = {name: (home / f"{name}.html").read_text() for name in ("run", "data")}
    assert all(
        title in pages["run"]
        for title in (
            "last price",
            "Forecasts of",
            "IC over time",
            "drawdown",
            "Training",
            "Learned relations",
        )
    )
    assert "Deciles" not in pages["run"]  # Four symbols do not make ten groups.
    assert all(
        title in pages["data"]
        for title in ("survivorship", "Data checks", "Distributions in indicators", "LLM spend", "&lt;script&gt;")
    )
    assert not any(tag in page for page in pages.values() for tag in ("<script", "<B>", "<img src=x"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_shows_hostile_text_and_runs_none_of_it(snapshot, home):
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking "
        "disable-component-update disable-sync dump-dom"
    )
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={home / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    page = subprocess.run(
        [*command, fs.report(snapshot, home / "r.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<title>all@1</title>" in page
    assert "&lt;script&gt;document.title" in page


@pytest.mark.parametrize("with_bars", [True, False])
def test_a_bundle_gives_the_same_metrics_in_an_empty_folder(with_bars, snapshot, fake_openai, cli, home):
    run = fs.train("transformer-cnn", snapshot, chart=False, epochs=2, max_samples=200)
    assert cli("bundle", run.folder, "--out", "b.zip", *["--bars"] * with_bars)[0] == 0
    (home / "bars.parquet").rename(home / "moved.parquet")
    (home / "p.j2").unlink()
    fake_openai.calls.clear()
    command = ("reproduce", "b.zip", "--store", "empty/store", "--cache", "empty/cache", "--out", "empty/run")
    assert with_bars or "give --source" in cli(*command)[1]
    code, said = cli(*command, *["--source", "moved.parquet"] * (not with_bars))
    assert (code, "identical" in said, fake_openai.calls) == (0, True, []), said
    assert fs.Run.open("empty/run").predictions.equals(run.predictions)


def test_a_bundles_code_runs_only_when_trusted_and_its_paths_stay_in_the_store(build, home):
    (home / "p.py").write_text("import featurestore as fs\n@fs.feature\ndef f(close): return close.pct_change()\n")
    fs.bundle(fs.train("lightgbm", build(market(), plugins="p.py"), columns="f", epochs=3), "b.zip", bars=True)
    (home / "p.py").unlink()
    with pytest.raises(fs.FeaturestoreError, match="--trust-code"):
        fs.reproduce("b.zip", store="other")
    assert fs.reproduce("b.zip", store="other", trust_code=True).differences == {}
    with zipfile.ZipFile("b.zip") as good, zipfile.ZipFile("bad.zip", "w") as bad:
        for name in good.namelist():
            bad.writestr(
                name.replace("parts/members", "../members"), good.read(name).replace(b"parts/members", b"../members")
            )
    with pytest.raises(fs.FeaturestoreError, match="no part"):
        fs.reproduce("bad.zip", store="third", trust_code=True)
