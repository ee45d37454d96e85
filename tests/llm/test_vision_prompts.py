import base64
import io

import pytest
from PIL import Image

import featurestore as fs
from featurestore.pipelines.analyses.planning import prompts_of
from support import market
from support.servers import completion

BARS = market(["AAA"], days=53)


def picture(colour, side=1024):
    Image.new("RGB", (side, side), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def attached(call):
    text, image = call["messages"][-1]["content"]
    kind, _, data = image["image_url"]["url"].partition(",")
    assert (text, kind) == ({"type": "text", "text": "A breakout?"}, "data:image/png;base64")
    return base64.b64decode(data)


@pytest.fixture
def server(fake_openai):
    usage = {"usage": {"prompt_tokens": 775, "completion_tokens": 1}}
    fake_openai.reply = lambda body: completion(f"{len(attached(body))} bytes") | usage
    return fake_openai


@pytest.fixture
def client(server):
    return fs.llm.Client("gpt-4o", url=server.url, price=[1, 0], max_tokens=10)


def test_each_bar_sends_its_own_chart_once_and_replays_it(build, server, home):
    (home / "see.j2").write_text('A breakout?{{ image("charts.png") }}')
    analyses = {"prompt": "see.j2", "llm": "gpt-4o", "llm_url": server.url, "price": [1, 0]}
    settings = {"pipelines": "charts,analyses", "analyses": analyses}
    (planned,) = [table for table in build(BARS, dry_run=True, **settings).tables if table.paid]
    assert (planned.calls, server.calls) == (5, [])
    assert planned.dollars * 1e6 == pytest.approx(5 * 255, rel=0.1)

    snapshot = build(BARS, budget=1, **settings)
    stored = snapshot.sql("SELECT png, text FROM charts JOIN analyses USING (symbol, time) WHERE png NOTNULL")
    assert sorted(map(attached, server.calls)) == sorted(map(bytes, stored.png))
    assert stored.text.tolist() == [f"{len(png)} bytes" for png in stored.png]
    build(BARS, store=home / "other", **settings)
    assert (prompts_of("all")[0].replay().prompts, len(server.calls), fs.check_leaks(cuts=1).leaks) == (5, 5, ())


def test_the_image_is_part_of_the_cache_key_and_survives_an_export(client, server, home):
    red, blue = (fs.llm.with_images("A breakout?", [picture(colour)]) for colour in ("red", "blue"))
    client.ask([red, red], max_calls=9)
    assert (client.plan([red]).new, client.plan([blue]).new, len(server.calls)) == (0, 1, 1)
    fs.llm.export_cache("replies.jsonl")
    fs.llm.import_cache("replies.jsonl", cache=home / "other")
    other = fs.llm.Client("gpt-4o", url=server.url, max_tokens=10, cache=home / "other")
    assert [text is not None for text in other.cached([red, blue])] == [True, False]


def test_a_plan_counts_an_images_pixels_and_not_its_bytes(client):
    text = client.plan(["A breakout?"]).input_tokens
    plans = [client.plan([fs.llm.with_images("A breakout?", [picture("red", side)])]) for side in (112, 1024)]
    assert [plan.input_tokens - text for plan in plans] == [255, 765]


def test_the_budget_holds_when_images_are_nearly_all_of_the_bill(client, server):
    prompts = [fs.llm.with_images("A breakout?", [picture((shade, 0, 0))]) for shade in range(8)]
    with pytest.raises(fs.FeaturestoreError, match="budget"):
        client.ask(prompts, budget=3000 / 1e6)
    assert 0 < 775 * len(server.calls) <= 3000
