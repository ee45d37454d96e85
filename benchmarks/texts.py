"""Prompts, the reply cache, calls and embeddings."""

import json

import numpy as np
import torch
import transformers

import featurestore as fs
from featurestore.pipelines.analyses.planning import prompts_of
from featurestore.pipelines.embeddings.embedder import DEFAULTS
from featurestore.pipelines.embeddings.encoder import best_precision
from featurestore.pipelines.embeddings.text_encoder import TextEncoder

from .harness import best, llm_server

LATENCY, CONCURRENCY = 0.25, 32


def llm(bench):
    plan = prompts_of(bench.snapshot.name, llm="gpt-6-luna")[0].plan()
    bench.add(
        "Rows for each call, with the prompt `state`",
        f"{plan.rows:,} rows, {plan.prompts:,} calls",
        "",
        f"{plan.rows / plan.prompts:,.0f}x",
        "1000x" + ", missed" * (plan.rows < 1000 * plan.prompts),
    )

    client = fs.llm.Client("cached", url="http://127.0.0.1:1/v1")
    prompts = [f"{number} " + "word " * 100 for number in range(100_000)]
    reply = client.model.read(json.dumps({"choices": [{"message": {"content": "word " * 100}}]}))
    client.cache.save((client.model, prompt, reply) for prompt in prompts)
    bench.compare("Cache hits, in bulk", len(prompts) / best(lambda: client.ask(prompts)), "the aim", 50_000, 1)

    with llm_server(LATENCY) as url:
        client = fs.llm.Client("gpt-6-luna", url=url, concurrency=CONCURRENCY)
        client.ask(["warm up"], max_calls=1)
        ours = 1280 / best(lambda: client.ask(prompts[:1280], budget=9), 1)
    bench.compare(
        f"Calls, {CONCURRENCY} at a time, each taking {LATENCY} s", ours, "their limit", CONCURRENCY / LATENCY, 0.9
    )


def embeddings(bench):
    texts = bench.snapshot.sql("SELECT text FROM texts ORDER BY text_id LIMIT 256").text.tolist()
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(bench.encoder),
        transformers.AutoModel.from_pretrained(bench.encoder),
    )
    encoder, ours, theirs = TextEncoder(bench.encoder, None, DEFAULTS["text"] | {"precision": best_precision()}), {}, []

    def plain():
        with torch.inference_mode():
            for start in range(0, len(texts), 32):
                theirs.append(
                    model(**tokenizer(texts[start : start + 32], padding=True, return_tensors="pt")).last_hidden_state[
                        :, 0
                    ]
                )

    def sorted_by_length():
        for indices, vectors in encoder.encode(texts):
            ours.update(zip(indices, vectors, strict=True))

    rates = [len(texts) / best(run, 1) for run in (sorted_by_length, plain)]
    cosine = torch.cosine_similarity(
        torch.from_numpy(np.stack([ours[n] for n in range(len(texts))])), torch.cat(theirs)
    ).min()
    bench.compare(
        f"Embed distinct texts, {best_precision()}; least cosine to fp32 {cosine:.4f}",
        rates[0],
        "transformers",
        rates[1],
        2,
    )
