"""Every request here goes to the test's own server, and names only the test's own files."""

import sys

import duckdb
import pytest

import featurestore as fs
from featurestore.server import sql_worker
from featurestore.server.sandbox import SqlLimits

TOKEN = "made-up-token-for-a-test"


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "localhost@other.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_hosts_and_sites_are_refused(client, headers):
    assert client.get("/api/main/latest", headers=headers).status_code == 403
    assert client.sql("SELECT 1", headers=headers).status_code == 403


def test_its_own_pages_are_answered_and_may_run_only_its_own_scripts(client):
    answer = client.get("/", headers={"Origin": client.url, "Sec-Fetch-Site": "same-origin"})
    assert answer.ok and "script-src 'self';" in answer.headers["Content-Security-Policy"]
    assert client.get("/api", headers={"Host": "localhost:8000"}).ok
    assert client.post("/api/main/sql", data=iter([b"{}"])).status_code == 411


def test_another_name_or_address_needs_a_token(rich, serving, cli, monkeypatch):
    monkeypatch.setattr("featurestore.server.process._listening", lambda *address: pytest.fail("It would listen."))
    for flags in (["--host", "0.0.0.0"], ["--host", ""], ["--allow-host", "proxy.example"]):
        status, said = cli("serve", *flags)
        assert status == 1 and "FEATURESTORE_TOKEN" in said
    with pytest.raises(fs.FeaturestoreError, match="easy to guess"):
        fs.serve(token="abc")
    with serving(rich.store, token=TOKEN, hosts=["proxy.example"]) as client:
        assert client.get("/api").status_code == client.get("/", auth=("me", "wrong")).status_code == 401
        assert client.get("/api", headers={"Authorization": f"Bearer {TOKEN}", "Host": "proxy.example"}).ok
        assert client.get("/", auth=("anyone", TOKEN)).ok


REFUSED = [
    "SELECT * FROM read_csv('{private}')",
    "SELECT * FROM '{private}'",
    "SELECT * FROM '{other_version}'",
    "SELECT * FROM glob('{folder}/*')",
    "SELECT * FROM '{url}/openapi.json'",
    "SELECT * FROM query('SELECT 1')",
    "SELECT * FROM enable_logging()",
    "COPY (SELECT 1) TO '{folder}/new.csv'",
    "COPY (SELECT 1) TO '{part}'",
    "WITH a AS (COPY (SELECT 1) TO '{part}') SELECT * FROM a",
    "ATTACH '{folder}/new.duckdb'",
    "LOAD '{folder}/made_up.duckdb_extension'",
    "INSTALL '{folder}/made_up.duckdb_extension'",
    "SET enable_external_access = true",
    "SELECT 1; DROP VIEW bars",
    "CREATE TABLE t AS SELECT 1",
    "",
]


def test_sql_reads_only_the_versions_tables_and_writes_nothing(client, rich, home):
    (private := home / "private.csv").write_text("word\nhidden\n")
    old = set(fs.load("main@1", store=rich.store.root).manifest.parts()) - set(rich.manifest.parts())
    address = rich.store.files.address
    places = {"private": private, "folder": home, "url": client.url, "other_version": address(old.pop().path)}
    for query in REFUSED:
        answer = client.sql(query.format(part=address(rich.manifest.table("bars").parts[0].path), **places))
        assert answer.status_code == 400 and "hidden" not in answer.text, query
    assert not list(home.glob("new.*")) and fs.check_files(store=rich.store.root) == []
    allowed = "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < 3) FROM t, range(2);"
    assert len(client.sql(allowed).json()) == 6
    assert client.sql("DESCRIBE view").ok and "close" in client.sql("SELECT clsoe FROM bars").json()["detail"]


def test_duckdb_itself_is_confined_behind_the_check_of_the_syntax(rich, home):
    (home / "private.csv").write_text("word\nhidden\n")
    store, manifest = rich.store, rich.manifest
    connection = sql_worker.confined(str(store.root), str(store.cache), manifest.ref, manifest.content(), 100)
    for query in ("FROM read_text('private.csv')", "COPY bars TO 'new.csv'", "SET enable_external_access = true"):
        with pytest.raises((duckdb.PermissionException, duckdb.InvalidInputException)):
            connection.execute(query)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit of memory")
def test_a_query_past_a_limit_is_stopped_and_the_next_one_runs(rich, serving):
    with serving(rich.store, limits=SqlLimits(seconds=2, megabytes=50, rows=500)) as client:
        for query, limit in [
            ("FROM bars", "500 rows"),
            ("SELECT length(repeat('x', 2_000_000_000))", "memory limit"),
            ("SELECT sum(hash(range)) FROM range(1_000_000_000_000)", "time limit"),
        ]:
            assert limit in client.sql(query).json()["detail"]
        assert client.sql("SELECT count(*) AS n FROM members").json() == [{"n": 6}]


def test_a_formula_is_never_taken_for_a_file(client, home):
    (home / "private.txt").write_text("hidden_word + 1\n")
    for name in ("private.txt", home / "private.txt"):
        answer = client.get("/datasets/main/formula", params={"formula": str(name)})
        assert answer.status_code == 400 and "hidden_word" not in answer.text
