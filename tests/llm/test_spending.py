"""Nothing is paid for twice, past the cap, or in vain."""

import json

import pytest

import featurestore as fs
from featurestore.llm import Allowance
from featurestore.llm.dialects import Dialect
from support import market
from support.servers import completion

PROMPTS = [f"prompt {number}" for number in range(40)]
REPLIES = [f"Reply to: {prompt}" for prompt in PROMPTS]
NESTED = {"properties": {"views": {"type": "array", "items": {"properties": {"score": {"type": "number"}}}}}}


@pytest.fixture
def client(fake_openai):
    return lambda **settings: fs.llm.Client("gpt-6-luna", **{"url": fake_openai.url} | settings)


def submit(client, prompts=PROMPTS):
    with pytest.raises(fs.FeaturestoreError, match="wait in a batch") as waiting:
        client.ask(prompts, budget=1, batch=True)
    return str(waiting.value)


@pytest.mark.parametrize(
    "usage",
    [
        {"completion_tokens": 10, "total_tokens": 5100},
        {"completion_tokens": 10, "completion_tokens_details": {"reasoning_tokens": 4990}},
        {"completion_tokens": 5000},
    ],
)
def test_thinking_counts_against_the_budget(usage, client, fake_openai):
    fake_openai.latency = 0.01
    fake_openai.reply = lambda body: completion("Yes") | {"usage": {"prompt_tokens": 100} | usage}
    for _ in range(2):
        fake_openai.calls.clear()
        with pytest.raises(fs.FeaturestoreError, match=r"--budget 0\.25 "):
            client(price=(0, 10), max_tokens=20, concurrency=32).ask(PROMPTS, budget=0.25)
        assert 3 <= len(fake_openai.calls) <= 5  # Each call bills $0.05.


def test_one_allowance_caps_several_clients(client, fake_openai):
    allowance = Allowance(max_calls=50)
    assert client().fetch(PROMPTS, allowance) is None
    assert "30 of 40" in client(system="Hi").fetch(PROMPTS, allowance)
    assert len(fake_openai.calls) == 50


@pytest.mark.parametrize(("ending", "tries"), [("length", 2), ("content_filter", 2), ("error", 3)])
def test_prompts_that_always_fail_block_nothing_and_are_given_up(ending, tries, client, fake_openai):
    bad = [f"bad {number}" for number in range(25)]
    good = fake_openai.reply
    fake_openai.reply = lambda body: completion("No", ending) if "bad" in str(body) else good(body)
    for night in range(1, 7):
        with pytest.raises(fs.FeaturestoreError) as failed:
            client().ask(bad + PROMPTS[: 30 + night], budget=1)
        assert client().cached(PROMPTS[: 30 + night]) == REPLIES[: 30 + night]
    assert len(fake_openai.calls) == 25 * tries + 36
    assert "25 keep failing" in str(failed.value)
    assert (client().plan(bad).new, client().plan(bad).failed) == (0, 25)

    fake_openai.reply = good
    assert fs.llm.retry_failed() == 25
    assert client().ask(bad[:1], max_calls=1) == ["Reply to: bad 0"]


def test_the_keys_of_format_1_still_hold():
    model = fs.llm.Client("m", url="https://x.openai.azure.com/openai/v1", schema=NESTED).model
    assert model.key("Rate it.") == "d995c8ffa3bdccb6a9442e81e20da288"


@pytest.mark.parametrize(
    ("host", "cap", "form"),
    [
        ("eu.api.openai.com", "max_completion_tokens", "json_schema"),
        ("mine.openai.azure.com", "max_completion_tokens", "json_schema"),
        ("api.deepseek.com", "max_tokens", "json_object"),
        ("notapi.openai.com.example", "max_tokens", "json_schema"),
    ],
)
def test_requests_are_spelled_for_the_host(host, cap, form):
    model = fs.llm.Client("m", url=f"https://{host}/v1", schema=NESTED).model
    body = Dialect.of(model).body(model, "Rate it.")
    assert (body.keys(), body["response_format"]["type"]) == ({"model", "messages", "response_format", cap}, form)


def test_a_schema_is_strict_at_every_level_and_a_refused_spelling_is_changed(client, fake_openai):
    fake_openai.reply = lambda body: completion('{"views": []}')
    fake_openai.script = [
        (400, {"error": {"message": "Use 'max_completion_tokens' instead."}}),
        (400, {"error": {"message": "This response_format type is unavailable now"}}),
    ]
    client(schema=NESTED, concurrency=1).ask(PROMPTS[:2], max_calls=2)
    first, _, _, last = fake_openai.calls
    inner = first["response_format"]["json_schema"]["schema"]["properties"]["views"]["items"]
    assert (inner["required"], inner["additionalProperties"]) == (["score"], False)
    assert (last["max_completion_tokens"], last["response_format"]) == (1024, {"type": "json_object"})
    assert '"score"' in last["messages"][0]["content"]


@pytest.mark.parametrize(
    ("garble", "lost"),
    [(lambda data: data[:-40], 1), (lambda data: b"\xff[]\n7\n{}\n" + data[9:], 1), (lambda data: b"<html>", 40)],
)
def test_a_garbled_batch_costs_only_its_bad_lines(garble, lost, client, fake_openai):
    submit(client())
    fake_openai.finish()
    output = fake_openai.batches["batch0"]["output_file_id"]
    fake_openai.files[output] = garble(fake_openai.files[output])
    assert client().ask(PROMPTS, budget=1) == REPLIES
    assert len(fake_openai.calls) == lost


def test_a_vanished_batch_is_asked_again(client, fake_openai):
    submit(client())
    fake_openai.batches.clear()
    assert client().ask(PROMPTS, budget=1) == REPLIES


def test_a_batch_is_found_on_the_server_from_another_cache(client, fake_openai):
    submit(client())
    submit(client(cache="other"))
    fake_openai.finish()
    assert client(cache="third").ask(PROMPTS, budget=1, batch=True) == REPLIES
    assert len(fake_openai.batches) == 1


def test_a_store_finds_its_batch_from_any_working_folder(fake_openai, home, monkeypatch):
    monkeypatch.delenv("FEATURESTORE_CACHE")
    settings = {"pipelines": "analyses", "llm": "gpt-6-luna", "llm_url": fake_openai.url}
    with pytest.raises(fs.FeaturestoreError, match="wait in a batch"):
        fs.build(name="d", source=market(days=70), universe="all", budget=1, batch=True, **settings)
    fake_openai.finish()
    (home / "elsewhere").mkdir()
    monkeypatch.chdir(home / "elsewhere")
    assert fs.build(name="d").manifest.table("texts").rows > 0
    assert (len(fake_openai.batches), fake_openai.calls) == (1, [])


def test_a_batch_reports_its_error_file(client, fake_openai):
    submit(client(), PROMPTS[:1])
    error = {"code": "context_length_exceeded", "message": "Too long."}
    line = {"custom_id": client().model.key(PROMPTS[0]), "response": {"status_code": 400, "body": {"error": error}}}
    fake_openai.files["errors"] = json.dumps(line).encode()
    fake_openai.batches["batch0"] |= {"status": "completed", "error_file_id": "errors"}
    with pytest.raises(fs.FeaturestoreError, match="context_length_exceeded: Too long"):
        client().ask(PROMPTS[:1])


def test_batches_shrink_to_fit_the_queue(client, fake_openai):
    submit(client())
    error = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached. Limit: 400 enqueued tokens."}
    fake_openai.batches["batch0"] |= {"status": "failed", "errors": {"data": [error]}}
    for _ in range(2):
        assert "queues only about 400 tokens" in submit(client())
        fake_openai.finish()
    submit(client())
    sizes = [len(fake_openai.files[batch["input_file_id"]].splitlines()) for batch in fake_openai.batches.values()]
    assert sizes == [40, 16, 16, 8]


@pytest.mark.parametrize("key", ["gsk_FAKEfake0123456789abcdef", "AKIA0123456789FAKE0123", "SHORT", "sk-fake"])
def test_a_key_given_as_a_variable_name_is_refused_before_anything_is_stored(key, home, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "SHORT")
    with pytest.raises(fs.FeaturestoreError, match="name of an environment variable") as refused:
        fs.build(name="d", source=market(days=5), universe="all", pipelines=[], llm_key_env=key)
    assert key not in str(refused.value)
    assert not (home / "store").exists()
    fs.llm.check_key_variable("UNSET_GPT4O_API_KEY_2")
