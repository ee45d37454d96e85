"""The real openai client, against a made-up server."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

import featurestore as fs
from featurestore.llm import batches, calls, model
from support.servers import completion

PROMPTS = [f"prompt {number}" for number in range(40)]
REPLIES = [f"Reply to: {prompt}" for prompt in PROMPTS]


@pytest.fixture
def client(fake_openai, monkeypatch):
    monkeypatch.setattr(calls, "BACKOFF_SECONDS", 0.001)
    return lambda name="gpt-6-luna", **settings: fs.llm.Client(name, **{"url": fake_openai.url} | settings)


def error(status, code, headers=(), message="No."):
    return status, {"error": {"message": message, "code": code, "type": code}}, dict(headers)


def test_a_repeat_hits_and_any_change_misses(client, fake_openai):
    assert client().ask(PROMPTS * 2, max_calls=40) == REPLIES * 2
    assert client().ask(PROMPTS) == REPLIES
    assert len(fake_openai.calls) == 40
    changes = [
        {"name": "other"},
        {"url": "http://127.0.0.1:1/v1"},
        {"parameters": {"temperature": 0}},
        {"max_tokens": 7},
        {"system": "Be brief."},
        {"schema": {"properties": {"a": {"type": "string"}}}},
    ]
    assert [client(**change).cached(PROMPTS[:1]) for change in changes] == [[None]] * 6
    assert fake_openai.calls[0].keys() == {"model", "messages", "max_tokens"}


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (completion("Half a", "length"), "cut off"),
        (completion(None, refusal="No"), "refused"),
        (completion(" "), "empty"),
        (completion("Half a", "error"), "unfinished"),
        (completion("Half a", None), "unfinished"),
        (completion("Let me look", "tool_calls"), "unfinished"),
        (completion("Half a") | {"error": {"code": 502}}, "unfinished"),
        ({}, "empty"),
        (b"<html>", "empty"),
    ],
)
def test_a_reply_that_is_no_answer_is_never_a_hit(reply, fault, client, fake_openai):
    fake_openai.script = [(200, reply)]
    with pytest.raises(fs.FeaturestoreError, match=f"1 {fault}"):
        client().ask(PROMPTS[:1], max_calls=5)
    assert client().ask(PROMPTS[:1], max_calls=5) == REPLIES[:1]


def test_a_run_of_bad_replies_stops_the_spending(client, fake_openai):
    with pytest.raises(fs.FeaturestoreError, match="10 off its schema"):
        client(schema={"properties": {"a": {"type": "number"}}}, concurrency=1).ask(PROMPTS, max_calls=40)
    assert len(fake_openai.calls) == 10


def test_caps_are_hard_under_concurrency(client, fake_openai):
    fake_openai.latency, fake_openai.script = 0.02, [(500, {})] * 2
    with pytest.raises(fs.FeaturestoreError, match="--max-calls 7"):
        client(concurrency=32).ask(PROMPTS, max_calls=7)
    assert len(fake_openai.calls) == 7
    with pytest.raises(fs.FeaturestoreError, match="--budget 2 "):
        client("priced", concurrency=32, max_tokens=50, price=(1000, 1000)).ask(PROMPTS, budget=2)
    assert 1.3 < (len(fake_openai.calls) - 7) * 0.15 <= 2


def test_an_unknown_price_needs_max_calls(client, fake_openai):
    with pytest.raises(fs.FeaturestoreError, match="price of local is unknown"):
        client("local").ask(PROMPTS, budget=5)
    assert not fake_openai.calls
    assert client("local").plan(PROMPTS).dollars is None


def test_throttling_waits_as_told_and_costs_no_call(client, fake_openai):
    fake_openai.script = [error(429, "rate_limit_exceeded", {"retry-after": "0.3"})]
    started = time.monotonic()
    assert client().ask(PROMPTS[:3], max_calls=3) == REPLIES[:3]
    assert time.monotonic() - started >= 0.3


def test_a_rate_limit_spaces_the_calls(client):
    started = time.monotonic()
    client(requests_per_minute=1200).ask(PROMPTS[:9], max_calls=9)
    assert time.monotonic() - started >= 0.4


def test_exhausted_quota_stops_the_run(client, fake_openai):
    fake_openai.script = [(200, completion("Paid")), error(429, "insufficient_quota")]
    with pytest.raises(fs.FeaturestoreError, match=r"39 of 40 .* out of credit"):
        client(concurrency=1).ask(PROMPTS, budget=9)
    assert (len(fake_openai.calls), client().cached(PROMPTS[:2])) == (2, ["Paid", None])


def test_the_openai_key_goes_to_openai_alone_unless_it_is_named(client, fake_openai, monkeypatch, home):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-secret")
    client().ask(PROMPTS[:1], max_calls=1)
    assert "secret" not in str(fake_openai.headers[0])
    client(key_env="OPENAI_API_KEY").ask(PROMPTS[:2], max_calls=1)
    assert fake_openai.headers[1]["authorization"] == "Bearer sk-secret"

    fake_openai.script = [error(403, "denied", message="The key sk-secret may not")]
    with pytest.raises(fs.FeaturestoreError, match=r"The key \*\*\* may not"):
        client(key_env="OPENAI_API_KEY").ask(PROMPTS[:3], max_calls=1)
    monkeypatch.setattr(model, "OPENAI", fake_openai.url)
    client(url=None).ask(PROMPTS[:1], max_calls=1)
    assert fake_openai.headers[-1]["authorization"] == "Bearer sk-secret"
    assert "max_completion_tokens" in fake_openai.calls[-1]
    assert not any(b"secret" in path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "http://me:sk-secret@127.0.0.1/v1"},
        {"url": "http://127.0.0.1/v1?key=sk-secret"},
        {"key_env": "sk-secret"},
        {"key_env": "gsk_secretAbc123"},
        {"key_env": "secret0123456789abcdef0123456789"},
    ],
)
def test_a_key_cannot_get_into_a_recipe(settings, client):
    with pytest.raises(fs.FeaturestoreError) as refused:
        client(**settings)
    assert "secret" not in str(refused.value)


def asking(url):
    code = (
        f"import featurestore as fs; fs.llm.Client('gpt-6-luna', url={url!r}, "
        f"concurrency=4).ask({PROMPTS!r}, max_calls=99)"
    )
    return subprocess.Popen([sys.executable, "-c", code])


def test_a_kill_loses_at_most_the_calls_in_flight(client, fake_openai):
    fake_openai.latency, process = 0.05, asking(fake_openai.url)
    while len(fake_openai.calls) < 20 and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert client().ask(PROMPTS, max_calls=99) == REPLIES
    assert len(fake_openai.calls) <= 44


def test_two_processes_never_buy_the_same_reply(fake_openai):
    fake_openai.latency = 0.05
    assert [process.wait() for process in [asking(fake_openai.url), asking(fake_openai.url)]] == [0, 0]
    assert len(fake_openai.calls) == 40


def test_batches_are_split_kept_and_collected_later(client, fake_openai, monkeypatch):
    monkeypatch.setattr(batches, "MAX_REQUESTS", 15)
    for _ in range(2):
        with pytest.raises(fs.FeaturestoreError, match="40 wait in a batch"):
            client().ask(PROMPTS, budget=1, batch=True)
    with pytest.raises(fs.FeaturestoreError, match="40 wait in a batch"):
        client().ask(PROMPTS, budget=1)
    fake_openai.finish()
    assert client().ask(PROMPTS) == REPLIES
    assert (len(fake_openai.batches), fake_openai.calls) == (3, [])


@pytest.mark.parametrize(("status", "lose", "again"), [("expired", 6, 6), ("completed", 1, 1), ("failed", 0, 40)])
def test_only_what_a_batch_lost_is_asked_again(status, lose, again, client, fake_openai):
    with pytest.raises(fs.FeaturestoreError):
        client().ask(PROMPTS, budget=1, batch=True)
    fake_openai.finish(status, lose)
    assert client().ask(PROMPTS, budget=1) == REPLIES
    assert len(fake_openai.calls) == again


def test_a_batch_whose_creation_went_unconfirmed_is_found_again(client, fake_openai):
    fake_openai.lose_next_batch_reply = True
    for message in ("answers 500", "9 wait in a batch"):
        with pytest.raises(fs.FeaturestoreError, match=message):
            client().ask(PROMPTS[:9], max_calls=9, batch=True)
    assert len(fake_openai.batches) == 1


@pytest.mark.parametrize("name", ["replies.parquet", "replies.jsonl"])
def test_a_cache_moves_whole_or_not_at_all(name, client, home):
    client(system="Hi").ask(PROMPTS, max_calls=40)
    assert fs.llm.export_cache(name) == 40
    with pytest.raises(fs.FeaturestoreError, match="exists"):
        fs.llm.export_cache(name)
    (home / f"cut-{name}").write_bytes((home / name).read_bytes()[:-30])
    with pytest.raises(fs.FeaturestoreError, match="not a whole cache export"):
        fs.llm.import_cache(f"cut-{name}", cache="other")
    assert [fs.llm.import_cache(name, cache="other") for _ in range(2)] == [40, 0]
    assert client(system="Hi", cache="other").ask(PROMPTS) == REPLIES


def test_a_cache_of_a_newer_format_is_refused(client, home):
    client().ask(PROMPTS[:1], max_calls=1)
    with closing(sqlite3.connect(home / "cache/replies.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(fs.FeaturestoreError, match="format 99"):
        client().cached(PROMPTS)


def test_a_server_that_ignores_schemas_has_the_schema_put_in_the_system_message(fake_openai):
    def reply(body):
        told = body["messages"][0]["role"] == "system" and '"score"' in body["messages"][0]["content"]
        return completion('```json\n{"score": 1}\n```' if told else "Quite good.")

    fake_openai.reply = reply
    schema = {"properties": {"score": {"type": "number"}}}
    client = fs.llm.Client("m", url=fake_openai.url, schema=schema, concurrency=1)
    with pytest.raises(fs.FeaturestoreError, match="1 of 3 new prompts"):
        client.ask(["a", "b", "c"], max_calls=9)
    assert client.ask(["a", "b", "c"], max_calls=9) == ['{"score": 1}'] * 3
    assert len(fake_openai.calls) == 4
