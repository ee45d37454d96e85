import io
import signal
import subprocess
import threading

import pandas as pd
import pyarrow as pa
import pytest
import requests
from openapi_spec_validator import validate

import featurestore as fs
from featurestore.server import answers
from support import command, market

BARS = market(days=40)


def build(days, **settings):
    return fs.build(name="main", universe="all", source=BARS.groupby("symbol").head(days), pipelines=[], **settings)


def test_latest_gives_rows_with_their_time_and_version(client, rich):
    stored = rich.sql("SELECT * FROM indicators WHERE date = '2020-09-02'").set_index("symbol")
    expected = [
        {
            "symbol": s,
            "time": "2020-09-02T20:00:00+00:00",
            "date": "2020-09-02",
            "rsi_14": stored.rsi_14[s],
            "version": 2,
        }
        for s in ("CCC", "AAA")
    ]
    for _ in range(2):  # The second answer comes from memory.
        assert client.get("/api/main/latest?symbols=CCC,AAA&columns=rsi_14").json() == expected
    (old,) = client.get("/api/main@paper/latest?symbols=aaa&columns=amount").json()
    assert (old["date"], old["version"], old["amount"]) == ("2020-09-01", 1, None)
    (row,) = client.get("/api/main/latest?symbols=AAA&columns=charts.png,why.vector,view.stance").json()
    assert row["charts.png"].startswith("iVBOR") and len(row["why.vector"]) == 16


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/api/mian/latest", 404, "did you mean 'main'"),
        ("/api/main@9/latest", 404, "no version 9"),
        ("/api/main/latest?symbols=AAB", 404, "Unknown symbol"),
        ("/api/main/latest?columns=clsoe", 404, "did you mean"),
        ("/api/main/latest?format=xml", 422, "format"),
        ("/api/main/read?start=soon", 400, "no date"),
        ("/api/main/runs/frist/scores", 404, "did you mean 'first'"),
    ],
)
def test_a_wrong_request_names_its_cause(client, path, status, cause):
    answer = client.get(path)
    assert answer.status_code == status and cause in answer.json()["detail"]


def test_sql_comes_as_json_csv_or_arrow_and_a_large_answer_as_arrow(client, monkeypatch):
    query = "SELECT 1 AS a, 2 AS a, sum(3) AS total, 1.50 AS exact, 'nan'::DOUBLE AS none, '=1+1' AS text"
    assert client.sql(query).json() == [{"a": 1, "a_1": 2, "total": 3, "exact": 1.5, "none": None, "text": "=1+1"}]
    assert pd.read_csv(io.StringIO(client.sql(query, params={"format": "csv"}).text)).text[0] == "'=1+1"
    assert pa.ipc.open_stream(client.sql(query, headers={"Accept": answers.ARROW}).content).read_all().num_rows == 1
    assert client.sql("SELECT * FROM bars WHERE false").json() == []
    monkeypatch.setattr(answers, "MOST_JSON_ROWS", 1000)
    assert pa.ipc.open_stream(client.sql("FROM bars").content).read_all().num_rows == 6 * 170 - 1
    assert client.sql("FROM bars", params={"format": "json"}).status_code == 406


def test_an_as_of_join_reads_only_what_was_known(client):
    history = client.get("/api/main/read?symbols=BBB&columns=close&start=2020-03-02&end=2020-03-03").json()
    times = ["2020-03-03 15:59", "2020-03-03 16:00", "2019-01-01 10:00"]
    body = {"events": [{"symbol": "BBB", "time": time} for time in times], "columns": ["close"]}
    joined = client.post("/api/main/asof", json=body).json()
    assert [row["close"] for row in joined] == [history[0]["close"], history[1]["close"], None]


def test_a_runs_scores_are_those_of_predict(client, rich):
    listed = {run["run"]: run for run in client.get("/api/main/runs").json()}
    expected = fs.predict(listed["first"]["folder"], rich)
    found = client.get("/api/main/runs/first/scores").json()
    assert [(row["symbol"], row["score"]) for row in found] == list(zip(expected.symbol, expected.score, strict=True))
    assert len(client.get("/api/main/runs/first/scores?date=2020-08&symbols=BBB").json()) == 21


def test_the_openapi_document_is_valid_and_describes_the_api(client):
    validate(document := client.get("/openapi.json").json())
    assert {"/api/{name}/latest", "/api/{name}/sql", "/api/{name}/asof"} < document["paths"].keys()
    assert [dataset["name"] for dataset in client.get("/api").json()] == ["main"]
    assert [entry["tags"] for entry in client.get("/api/main/versions").json()] == [[], ["paper"]]
    assert client.get("/api/main@1").json()["version"] == 1


def test_a_version_is_served_once_it_commits_and_no_answer_mixes_two(store, serving):
    build(30)
    seen, done = [], threading.Event()
    with serving(store) as client:

        def poll():
            while not done.wait(0.05):
                seen.append(requests.get(f"{client.url}/api/main/latest?symbols=AAA,BBB,CCC&columns=close").json())

        (poller := threading.Thread(target=poll)).start()
        try:
            for days in (31, 32):
                build(days)
                assert client.get("/api/main/latest?columns=close").json()[0]["version"] == days - 29
        finally:
            done.set()
            poller.join()
        assert client.sql("SELECT count(*) AS n FROM bars").json() == [{"n": 96}]
        fs.drop("main", apply=True)
        assert client.get("/api/main/latest").status_code == 404
        build(10)
        assert client.get("/api/main/latest?symbols=AAA&columns=close").json()[0]["close"] == BARS.close[9]
    assert seen
    for rows in seen:
        assert [row["close"] for row in rows] == BARS.groupby("symbol").close.nth(28 + rows[0]["version"]).tolist()


def test_the_command_prints_its_address_writes_nothing_and_stops_cleanly(home):
    build(30)
    before = {path: path.stat().st_mtime_ns for path in home.rglob("*")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command("serve", "--port", "0"), **pipes) as process:
        try:
            address = next(word for word in process.stdout.readline().split() if word.startswith("http://127.0.0.1:"))
            assert len(requests.get(f"{address}/api/main/latest").json()) == 3
            with pytest.raises(fs.FeaturestoreError, match="another --port"):
                fs.serve(port=int(address.rpartition(":")[2]))
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[0], process.returncode) == ("", 0)
    assert before == {path: path.stat().st_mtime_ns for path in home.rglob("*")}
