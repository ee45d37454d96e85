"""Batches of text sequences."""

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

import featurestore as fs

from .harness import best

BARS, PER_BAR, WIDTH, SIZE, SAMPLES = 5, 30, 384, 64, 2048
# The values of the vectors do not change the time that a batch takes, so no encoder is run.
VECTORS = f"""
import numpy as np, featurestore as fs

class Noise(fs.CostlyStep):
    name = "noise"
    columns = (fs.Column("vector", "Random", "vector", width={WIDTH}),)

    def run(self, values):
        return {{"vector": [np.random.default_rng(int(text[1:])).integers(0, 9, {WIDTH}).tolist() for text in values]}}
"""


def with_events(bench):
    """Four events to a bar on average, very unevenly shared among the symbols, as posts about stocks are."""
    bars, rng = pd.read_parquet(bench.source), np.random.default_rng(0)
    bars = bars[bars.date.isin(sorted(bars.date.unique())[-250:])]
    symbols = bars.symbol.value_counts().index[:20]
    bars, weights = bars[bars.symbol.isin(symbols)], 1 / np.arange(1, 21)
    first, last, count = pd.Timestamp(bars.date.min()), pd.Timestamp(bars.date.max()), 4 * len(bars)
    events = {
        "symbol": rng.choice(symbols, count, p=weights / weights.sum()),
        "at": pd.to_datetime(rng.integers(first.timestamp(), last.timestamp(), count), unit="s", utc=True),
        "count_of_likes": 1,
        "body": [f"n{number}" for number in range(count)],
    }
    pd.DataFrame(events).to_parquet(bench.folder / "posts.parquet")
    (bench.folder / "noise.py").write_text(VECTORS)
    return fs.build(
        name="posts",
        source=bars,
        universe="all",
        pipelines=[],
        plugins=[str(bench.folder / "noise.py")],
        data={"posts": {"file": str(bench.folder / "posts.parquet"), "known_at": "at"}},
        tables={"vectors": {"pipeline": "noise", "input": "posts.body"}},
    )


def text_sequences(bench):
    """The peer gets each sample's sequence ready made. It is read as its manual shows, and faster through Arrow."""
    import datasets

    datasets.disable_progress_bars()
    dataset = with_events(bench).dataset({"x": fs.Text("vectors", bars=BARS, per_bar=PER_BAR)})
    dataset = dataset.only(np.sort(np.random.default_rng(0).choice(dataset.rows, SAMPLES, replace=False)))
    ours = SAMPLES / best(lambda: [len(batch["x"]) for batch in dataset.batches(SIZE, shuffle=True)], 5)
    whole = dataset.to_numpy()
    mask = whole["x_mask"].reshape(SAMPLES, -1)
    beside = {
        name: pa.FixedSizeListArray.from_arrays(whole[name].ravel(), BARS * PER_BAR) for name in ("x_mask", "x_age")
    }
    offsets = np.append(0, mask.sum(axis=1).cumsum()) * WIDTH
    forms = {
        "padded": pa.FixedSizeListArray.from_arrays(whole["x"].ravel(), BARS * PER_BAR * WIDTH),
        "unpadded": pa.LargeListArray.from_arrays(offsets, whole["x"][whole["x_mask"]].ravel()),
    }
    batches = np.random.default_rng(0).permutation(SAMPLES).reshape(-1, SIZE).tolist()
    job = f"Shuffled text sequences, {BARS} x {PER_BAR} x {WIDTH}, {mask.mean():.0%} filled"
    # No reader can make a padded batch faster than the memory for it can be written.
    buffers = np.ones((4, SIZE, BARS, PER_BAR, WIDTH), np.float32).view(np.uint8)
    filling = SAMPLES / best(lambda: [buffers[number % 4].fill(0) for number in range(len(batches))], 5)
    bench.compare(job, ours, "one thread that only fills each batch with zeros", filling)
    for form, vectors in forms.items():
        datasets.Dataset(pa.table({"x": vectors, **beside})).save_to_disk(bench.folder / form)
        stored = datasets.load_from_disk(bench.folder / form).with_format("arrow")
        theirs = SAMPLES / best(lambda stored=stored: [len(tensors(stored[rows])) for rows in batches])
        bench.compare(job, ours, f"Hugging Face datasets, {form}, through Arrow", theirs, 10)
    shaped = datasets.Dataset.from_dict(
        {"x": whole["x"]}, datasets.Features(x=datasets.Array3D(whole["x"].shape[1:], "float32"))
    )
    datasets.concatenate_datasets([shaped, datasets.Dataset(pa.table(beside))], axis=1).save_to_disk(
        bench.folder / "shaped"
    )
    stored = datasets.load_from_disk(bench.folder / "shaped").with_format("torch")
    theirs = 8 * SIZE / best(lambda: [len(stored[rows]["x"]) for rows in batches[:8]])
    bench.compare(job, ours, 'Hugging Face datasets, Array3D with_format("torch")', theirs, 10)


def tensors(table):
    values, mask, age = (
        table[name].combine_chunks().flatten().to_numpy(zero_copy_only=False) for name in ("x", "x_mask", "x_age")
    )
    if len(values) < len(mask) * WIDTH:
        items, values = values, np.zeros((len(mask), WIDTH), np.float32)
        values[mask] = items.reshape(-1, WIDTH)
    return [torch.from_dlpack(array.reshape(len(table), BARS, PER_BAR, -1)) for array in (values, mask, age)]
