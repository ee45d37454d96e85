"""Encoders and networks on CUDA. The encoders have random weights of real architectures, so nothing is downloaded."""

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

WORDS = [f"w{number}" for number in range(5000)]
TEXTS, CHART_BARS, PLAIN_BATCH, SAMPLES = 50_000, 1500, 64, 4096
NETWORKS = ("lstm", "cirgnn", "msgformer", "jkx-cnn")


def cuda(bench):
    if not torch.cuda.is_available():
        print("skipped cuda: this machine has no CUDA device", file=sys.stderr)
        return
    source = simulated.write_bars(bench.folder / "few.parquet", 4, CHART_BARS)
    for job in (texts, images, training):
        job(bench, source)


def texts(bench, source):
    folder, rng = bench.folder / "bert", np.random.default_rng(0)
    vocabulary = {word: at for at, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    (tokenizer := transformers.BertTokenizer(vocab=vocabulary)).save_pretrained(folder)
    (model := transformers.BertModel(transformers.BertConfig())).save_pretrained(folder)
    written = [" ".join(np.take(WORDS, rng.integers(0, len(WORDS), size))) for size in rng.integers(10, 60, TEXTS)]
    news = pd.read_parquet(source, columns=["symbol", "date"]).sample(TEXTS, replace=True, random_state=0)
    news.assign(text=written).to_parquet(file := bench.folder / "news.parquet", index=False)
    data = {"news": {"file": str(file), "known_at": "date", "text": "text"}}
    snapshot = _build(bench, "texts", source=source, pipelines=[], data=data, embeddings={"encoder": str(folder)})
    plain = _plain_rate(model, lambda some: tokenizer(some, padding=True, return_tensors="pt"), written[:5000])
    ours = TEXTS / snapshot.report.seconds["news_embeddings"]
    bench.compare("CUDA: embed texts of 10 to 60 tokens with BERT-base", ours, "transformers", plain, 2)


def images(bench, source):
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 256})
    small = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6)
    models = {"DINOv2-small": transformers.Dinov2Model(small)}
    models["ResNet-50"] = transformers.ResNetModel(transformers.ResNetConfig())
    for name, model in models.items():
        model.save_pretrained(folder := bench.folder / f"{name}-weights")
        processor.save_pretrained(folder)
        tables = {"look": {"pipeline": "embeddings", "input": "charts.png", "encoder": str(folder)}}
        snapshot = _build(bench, name.lower().replace("-", "_"), source=source, pipelines="charts", tables=tables)
        files = snapshot.sql("SELECT png FROM charts WHERE png IS NOT NULL").png.tolist()
        fastest = transformers.AutoImageProcessor.from_pretrained(folder)

        def pixels(some, fastest=fastest):
            return fastest([Image.open(io.BytesIO(file)).convert("RGB") for file in some], return_tensors="pt")

        ours, plain = len(files) / snapshot.report.seconds["look"], _plain_rate(model, pixels, files[:1000])
        bench.compare(f"CUDA: embed charts with {name}", ours, "transformers", plain, 2)


def training(bench, source):
    """The second epoch of each network, at its own batch size, beside the same machine's CPU."""
    snapshot = _build(bench, "networks", source=source, pipelines="indicators,visibility,jkx")
    for name in NETWORKS:
        rates = []
        for device, samples in (("cuda", SAMPLES), ("cpu", SAMPLES // 8)):
            settings = {"epochs": 2, "max_samples": samples, "seeds": 1, "valid": 0.02, "test": 0.02}
            run = fs.train(name, snapshot, device=device, out=bench.folder / f"{name}-{device}", **settings)
            rates.append(samples / next(iter(run.curves().values()))[-1]["seconds"])
        bench.compare(f"CUDA: train `{name}`, in samples", rates[0], "the CPU", rates[1])


def _plain_rate(model, prepare, items):
    """Items a second through plain transformers on the same card, in fp32."""
    model = model.cuda().eval()

    def embed(some):
        with torch.inference_mode():
            return model(**prepare(some).to("cuda")).pooler_output.cpu()

    embed(items[:PLAIN_BATCH])
    starts = range(0, len(items), PLAIN_BATCH)
    return len(items) / best(lambda: [embed(items[at : at + PLAIN_BATCH]) for at in starts], 1)


def _build(bench, name, **recipe):
    places = {"store": bench.folder / name, "cache": bench.folder / f"{name}-cache"}
    return fs.build(name=name, universe="all", **places, **recipe)
