"""`check drift`: whether the newest rows still look like those that a run was trained on.

Each number that the model reads is sorted into the deciles of its training values, with further bins for values
beyond the training range and for nulls. The population stability index (PSI) compares the newest rows' shares of
those bins with the training shares. A few weeks of a slow feature differ from its whole history even when nothing is
wrong, so the limit is set from the PSIs of equally long stretches of the training dates.

An image, a graph or a vector is first reduced to a few numbers: its mean, its spread, and its projections on some fixed
random directions. Nothing is fitted for that, so the training rows have no advantage over the newest.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pandas as pd

from featurestore.datasets.readers import Batch, Reader, WindowReader
from featurestore.datasets.scalers import Scaler
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.records import Run
from featurestore.locations import Location
from featurestore.numeric.arrays import Array
from featurestore.snapshot import Snapshot, load, opened
from featurestore.training.definitions import require_same_inputs
from featurestore.training.prediction import restore_model

USUAL_LIMIT = 0.25  # The customary PSI for a major shift.
MARGIN = 1.5  # How far the newest rows must exceed the most unusual stretch of the training dates.
SMALLEST_SHARE = 1e-4
MOST_ROWS, CHUNK_CELLS = 200_000, 16_000_000
FEWEST_ROWS, MOST_CELLS = 20_000, 2_000_000_000  # Fewer rows are sampled of inputs as large as images.
PROJECTIONS = 4
BINS = 13  # Below the training range, ten deciles, above the range, and null.


def check_drift(
    run: Run | Location,
    snapshot: Snapshot | str | None = None,
    *,
    days: int = 21,
    store: Location = None,
    cache: Location = None,
) -> pd.DataFrame:
    """Compare the members' newest rows with the training rows of a run's last fold.

    Parameters
    ----------
    run : Run, str or Path
        The run, or its folder.
    snapshot : Snapshot or str, optional
        The version whose newest rows are checked. By default, the newest version of the run's dataset.
    days : int, default 21
        How many of the newest session dates to check.
    store, cache : str or Path, optional
        Where the run's dataset is, if it has moved.

    Returns
    -------
    DataFrame
        A row for each number that the model reads, the worst first: `input`, `column`, `psi`, its `limit`, whether it
        has `drifted`, and the median and the share of nulls in the training rows and in the newest.
        An input of images, graphs or vectors has the rows `mean`, `spread` and `projection_1` to `projection_4`, and
        a sequence of events also has `count`.

    Examples
    --------
    >>> fs.check_drift("runs/first").query("drifted").column.tolist()
    []
    """
    if days < 1:
        raise FeaturestoreError(f"Check at least one day; got {days}.")
    run = Run.open(run)
    now = opened(snapshot) if snapshot else load(run.dataset, store=store or run.store, cache=cache)
    beside = now.store.recorded_version(run.record["version"], run.record["content"])
    then = Snapshot(now.store, beside) if beside else run.snapshot(store, cache)
    model = restore_model(run)
    new_samples = model.dataset(now)
    require_same_inputs(run, model, new_samples)
    old_samples = new_samples if then.manifest == now.manifest else model.dataset(then)
    old, new = old_samples.index, new_samples.index

    fold = run.folds()[-1][1]
    first, last = map(np.datetime64, fold["dates"]["train"][:2])
    trained = np.flatnonzero(old.member & (old.date >= first) & (old.date <= last))
    trained_dates = np.unique(old.date[trained])
    newest = np.flatnonzero(new.member & (new.date >= np.unique(new.date[new.member])[-days:][0]))
    rows = []
    for name, reader in old_samples.loaded.readers.items():
        other = new_samples.loaded.readers[name]
        # Rows with a null input are no samples, but they count here: a feed that has stopped is a drift.
        if isinstance(reader, WindowReader) and isinstance(other, WindowReader):
            used = _sampled(trained[old.age[trained] >= reader.length - 1])
            before, after = _seen(reader, used), _seen(other, _sampled(newest[new.age[newest] >= other.length - 1]))
            columns = list(reader.columns)
        else:
            scaler = fold["scalers"].get(name)
            example = reader.read("x", np.flatnonzero(reader.ready)[:1], scaler)
            columns, size = list(_summary(example)), max(example["x"].size, 1)
            most = int(np.clip(MOST_CELLS // size, FEWEST_ROWS, MOST_ROWS))
            used = _sampled(trained, most)
            before = _summarised(reader, used, scaler, len(columns), size)
            after = _summarised(other, _sampled(newest, most), scaler, len(columns), size)
        # Dates that are left over join the last stretch. Alone, their few rows would set a limit that nothing reaches.
        stretch = np.minimum(trained_dates.searchsorted(old.date[used]) // days, max(len(trained_dates) // days - 1, 0))
        for column, was, has in zip(columns, before.T, after.T, strict=True):
            rows.append({"input": name, "column": column, **_compare(was, has, stretch)})
    if not rows:
        raise FeaturestoreError(f"{run.title} reads no input, so there is nothing to compare.")
    found = pd.DataFrame(rows)
    return found.iloc[np.argsort(-(found["psi"] / found["limit"]), kind="stable")].reset_index(drop=True)


def _sampled(rows: Array, most: int = MOST_ROWS) -> Array:
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _summarised(reader: Reader, rows: Array, scaler: Scaler | None, width: int, size: int) -> Array:
    """The `_summary` of each row's input of `size` values, as (rows, width). It is NaN where the input is missing."""
    found, ready = np.full((len(rows), width), np.nan, np.float32), np.flatnonzero(reader.ready[rows])
    step = CHUNK_CELLS // (4 * size) + 1
    for chunk in (ready[start : start + step] for start in range(0, len(ready), step)):
        found[chunk] = np.column_stack(list(_summary(reader.read("x", rows[chunk], scaler)).values()))
    return found


def _summary(batch: Batch) -> dict[str, Array]:
    """Reduce each sample of the input `x` to a few numbers. With a mask, the items that are present are averaged."""
    values, mask, counts = batch["x"], batch.get("x_mask"), {}
    if mask is None:
        flat = values.reshape(len(values), -1).astype(float)
    else:
        present = mask.reshape(len(mask), -1)
        count = present.sum(axis=1)
        total = np.einsum("sij,si->sj", values.reshape(*present.shape, -1), present.astype(np.float32))
        flat, counts = total / np.where(count, count, np.nan)[:, None], {"count": count} if mask.ndim > 1 else {}
    projected = {f"projection_{at}": line for at, line in enumerate(_directions(flat.shape[1]) @ flat.T, 1)}
    return {"mean": flat.mean(axis=1), "spread": flat.std(axis=1), **projected, **counts}


@lru_cache(maxsize=1)
def _directions(size: int) -> Array:
    return np.random.default_rng(0).normal(size=(PROJECTIONS, size)) / np.sqrt(size)


def _seen(reader: WindowReader, rows: Array) -> Array:
    """What the model sees at the last bar of each row's window, before any fitted scaler, as (rows, columns)."""
    if reader.scale != "window" or not len(rows):
        return reader.values[rows]

    def chunks() -> Iterator[Array]:
        size = max(CHUNK_CELLS // (reader.length * len(reader.columns)), 1)
        for start in range(0, len(rows), size):
            yield reader.read("x", rows[start : start + size], None)["x"][:, -1].copy()

    return np.where(np.isnan(reader.values[rows]), np.nan, np.concatenate(list(chunks())))


def _compare(before: Array, after: Array, stretch: Array) -> dict[str, float | bool]:
    """Compare one column's training values and newest values. `stretch` numbers the training rows' stretches."""
    known = before[np.isfinite(before)].astype(float)
    edges = np.quantile(known, np.linspace(0, 1, 11)) if len(known) else np.zeros(11)

    def bins(values: Array) -> Array:
        decile = 1 + edges[1:-1].searchsorted(values)
        return np.select([np.isnan(values), values < edges[0], values > edges[-1]], [BINS - 1, 0, BINS - 2], decile)

    counts = np.bincount(stretch * BINS + bins(before), minlength=(stretch.max() + 1) * BINS).reshape(-1, BINS)
    # Nulls at the start are a feature's warm-up. They must not pass for a usual share of nulls.
    warmed_up = counts[np.argmax(counts[:, -1] <= counts.sum(axis=1) / 100) :]
    expected = warmed_up.sum(axis=0)
    psi = float(_psi(np.bincount(bins(after), minlength=BINS), expected))
    limit = max(USUAL_LIMIT, MARGIN * float(_psi(warmed_up[warmed_up.any(axis=1)], expected).max()))
    return {
        "psi": psi,
        "limit": limit,
        "drifted": psi > limit,
        "training_median": edges[5] if len(known) else np.nan,
        "newest_median": pd.Series(after, dtype=float).median(),
        "training_nulls": float(np.isnan(before).mean()),
        "newest_nulls": float(np.isnan(after).mean()) if len(after) else 1.0,
    }


def _psi(counts: Array, expected: Array) -> Array:
    """The population stability index of counts by bin, along the last axis."""
    actual, usual = (
        np.maximum(given / np.maximum(given.sum(axis=-1, keepdims=True), 1), SMALLEST_SHARE)
        for given in (counts, expected)
    )
    return ((actual - usual) * np.log(actual / usual)).sum(axis=-1)
