"""Encoders of texts and images, beside the libraries that people would otherwise use.

Our time is that of the table in a real build: reading the inputs, the model, the cache and writing the parts. Neither
side's time includes loading the model.
"""

import io
import sys

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image

import featurestore as fs

from . import simulated
from .harness import best

TWEETS, TEXT_MODEL = "stocknet/tweets.parquet", "sentence-transformers/all-MiniLM-L6-v2"
VISION_MODELS = ("facebook/dinov2-small", "microsoft/resnet-50")
SAMPLE_TWEETS, CHART_BARS = 4000, 96


def tweets(bench):
    """Both sides get the same distinct tweets, so leaving out duplicates earns nothing here."""
    if not bench.data:
        print("skipped tweets: give --data", file=sys.stderr)
        return
    from sentence_transformers import SentenceTransformer

    sample = pd.read_parquet(bench.data / TWEETS).drop_duplicates("text").sample(SAMPLE_TWEETS, random_state=0)
    sample.to_parquet(file := bench.folder / "tweets.parquet")
    snapshot = _build(
        bench,
        "tweets",
        source=bench.data / "stocknet/prices.parquet",
        pipelines=[],
        data={"tweets": {"file": str(file), "known_at": "created_at", "text": "text"}},
        embeddings={"encoder": TEXT_MODEL, "pooling": "mean", "max_length": 256},
    )
    stored = snapshot.sql("SELECT text, vector FROM tweets JOIN tweets_embeddings USING (text_id)")
    peer, theirs = SentenceTransformer(TEXT_MODEL), []
    peer.encode(["warm up"])
    seconds = best(lambda: theirs.append(peer.encode(stored.text.tolist(), convert_to_tensor=True)), 1)
    _compare(bench, "distinct tweets", snapshot, "tweets_embeddings", stored, "sentence-transformers", theirs, seconds)


def images(bench):
    source = simulated.write_bars(bench.folder / "few.parquet", 2, CHART_BARS)
    for number, name in enumerate(VISION_MODELS):
        tables = {"look": {"pipeline": "embeddings", "input": "charts.png", "encoder": name, "crop": True}}
        snapshot = _build(bench, f"images{number}", source=source, pipelines="charts", tables=tables)
        stored = snapshot.sql(
            "SELECT png, vector FROM charts JOIN look_inputs USING (symbol, time) JOIN look USING (png_id)"
        )
        theirs, seconds = _plain_transformers(name, stored.png.tolist())
        _compare(bench, f"charts with {name}", snapshot, "look", stored, "transformers", theirs, seconds)


def _plain_transformers(name, files):
    """Give the vectors of fp32 in batches of 8, and the seconds that they took."""
    processor, model = (
        transformers.AutoImageProcessor.from_pretrained(name),
        transformers.AutoModel.from_pretrained(name),
    )

    def embed(some):
        pictures = [Image.open(io.BytesIO(file)).convert("RGB") for file in some]
        with torch.inference_mode():
            return model(**processor(pictures, return_tensors="pt")).pooler_output.flatten(1)

    embed(files[:8])
    vectors = []
    return vectors, best(lambda: vectors.extend(embed(files[at : at + 8]) for at in range(0, len(files), 8)), 1)


def _build(bench, name, **recipe):
    return fs.build(
        name=name, universe="all", store=bench.folder / name, cache=bench.folder / f"{name}-cache", **recipe
    )


def _compare(bench, what, snapshot, table, stored, peer, theirs, seconds):
    cosine = torch.cosine_similarity(torch.tensor(np.stack(stored.vector)), torch.cat(theirs).cpu()).min()
    precision = snapshot.manifest.table(table).lineage["precision"]
    job = f"Embed {len(stored):,} {what}, {precision}; least cosine to fp32 {cosine:.4f}"
    bench.compare(job, len(stored) / snapshot.report.seconds[table], peer, len(stored) / seconds, 2)
