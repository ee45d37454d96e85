"""The data of a symbol's chart. Its size depends on the width of the screen, not on the length of the history.

The chart's x axis counts the symbol's bars from 0, so that nights, weekends and halts leave no gaps.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.datasets.columns import select
from featurestore.errors import FeaturestoreError
from featurestore.market import checks
from featurestore.market.events.settings import EVERY_SYMBOL
from featurestore.numeric.arrays import Array
from featurestore.snapshot import Snapshot
from featurestore.store.manifest import FACTORS, KEYS, is_link

FIRST_VIEW_BARS = 150
MOST_CANDLES = 400
MOST_OVERLAYS = 8
PRICES = ("open", "high", "low", "close")


def candles(snapshot: Snapshot, symbol: str, columns: Sequence[str], first: int | None, stop: int | None) -> Any:
    """Read the bars from number `first` to before `stop`, with half as many again on each side to pan into.

    Prices and shares are adjusted to the units of the symbol's last bar. If there are too many bars to draw, each
    candle merges `step` of them, and shows the columns' values at its last.
    """
    reader, overlays = snapshot.by_symbol, dict(select(snapshot.manifest, columns, "number"))
    if len(overlays) > MOST_OVERLAYS:
        raise FeaturestoreError(
            f"A chart shows at most {MOST_OVERLAYS} columns; remove {len(overlays) - MOST_OVERLAYS}."
        )
    total = sum(span.rows for span in reader.spans(symbol))
    stop = total if stop is None else min(max(stop, 1), total)
    first = min(max(stop - FIRST_VIEW_BARS if first is None else first, 0), stop - 1)
    step, margin = -(-(stop - first) // MOST_CANDLES), (stop - first) // 2
    low, high = max(first - margin, 0) // step * step, min(stop + margin, total)
    spans, names = reader.spans(symbol, low, high), ["time", "date", *PRICES, "volume", "split", "adjustment"]
    names += FACTORS.values()
    bars = {name: values.to_numpy() for name, values in zip(names, reader.pick("bars", names, spans), strict=True)}
    newest = reader.pick("bars", list(FACTORS.values()), reader.spans(symbol, total - 1))
    scale: dict[str, Any] = {
        unit: bars[factor] / last[0].as_py() for (unit, factor), last in zip(FACTORS.items(), newest, strict=True)
    }
    starts = np.arange(0, high - low, step)
    ends = np.append(starts[1:], high - low) - 1
    prices = {name: bars[name] * scale["price"] for name in PRICES}
    lines = []
    for label, (table, column) in overlays.items():
        values = reader.pick(table, [column.name], spans)[0].cast(pa.float64(), safe=False).to_numpy()
        lines.append({"name": label, "unit": column.unit, "y": (values * scale.get(column.unit, 1))[ends]})
    return {
        "total": total,
        "first": first,
        "stop": stop,
        "step": step,
        "start": _addresses(snapshot, bars, [first - low])[0],
        "end": _addresses(snapshot, bars, [stop - 1 - low])[0],
        "x": low + (starts + ends) / 2,
        "times": _addresses(snapshot, bars, ends),
        "labels": _labels(snapshot, symbol, bars, ends),
        "open": prices["open"][starts],
        "high": np.fmax.reduceat(prices["high"], starts),
        "low": np.fmin.reduceat(prices["low"], starts),
        "close": prices["close"][ends],
        "volume": np.add.reduceat(np.nan_to_num(bars["volume"] * scale["shares"]), starts),
        "lines": lines,
        "marks": _marks(snapshot, symbol, bars, low, step),
    }


def _is_daily(snapshot: Snapshot) -> bool:
    return snapshot.manifest.market["interval"] == "1d"


def _addresses(snapshot: Snapshot, bars: dict[str, Array], rows: Any) -> list[str]:
    """How a page's address names some bars: by date, or by their time in UTC."""
    if _is_daily(snapshot):
        return bars["date"][rows].astype(str).tolist()
    return np.datetime_as_string(bars["time"][rows], "s", "UTC").tolist()


def _labels(snapshot: Snapshot, symbol: str, bars: dict[str, Array], rows: Array) -> list[str]:
    if _is_daily(snapshot):
        return _addresses(snapshot, bars, rows)
    local = pd.DatetimeIndex(bars["time"][rows], tz="UTC").tz_convert(snapshot.by_symbol.calendars.of(symbol).zone)
    return local.strftime("%Y-%m-%d %H:%M").tolist()


def _marks(snapshot: Snapshot, symbol: str, bars: dict[str, Array], low: int, step: int) -> list[dict[str, Any]]:
    """Mark the splits, the dividends, and each candle during which events became known."""
    split, marks = bars["split"], []
    for row in np.flatnonzero(np.abs(split - 1) > 1e-9).tolist():
        marks.append({"kind": "split", "x": low + row, "text": f"{split[row]:g} new shares for each old one"})
    for row in np.flatnonzero(np.abs(bars["adjustment"] / split - 1) > 1e-6).tolist()[-MOST_CANDLES:]:
        share = 1 - split[row] / bars["adjustment"][row]
        marks.append({"kind": "dividend", "x": low + row, "text": f"{share:.2%} of the price"})
    for table, events in symbol_events(snapshot, symbol).items():
        known_at = events["known_at"].to_numpy()
        begin, end = known_at.searchsorted(bars["time"][[0, -1]], "right")
        rows = bars["time"].searchsorted(known_at[begin:end])
        _, firsts, counts = np.unique(rows // step, return_index=True, return_counts=True)
        texts = events["text"].take(begin + firsts).to_pylist() if "text" in events.column_names else [""] * len(firsts)
        for row, count, text in zip(rows[firsts].tolist(), counts.tolist(), texts, strict=True):
            marks.append({"kind": table, "x": low + row, "text": f"{count:,} new. {str(text or '')[:90]}"})
    return marks


def symbol_events(snapshot: Snapshot, symbol: str) -> dict[str, pa.Table]:
    """Each table's events about a symbol or the whole market, in order of `known_at`."""
    reader = snapshot.by_symbol

    def read() -> dict[str, pa.Table]:
        found = {}
        for name, table in snapshot.manifest.tables.items():
            if table.grain == "event":
                shown = [column.name for column in table.columns if not is_link(column) and column.kind != "vector"]
                events = reader.whole(name, [*table.keys, *shown])
                own = pc.is_in(events["symbol"], pa.array([symbol, EVERY_SYMBOL]))
                found[name] = events.filter(own).sort_by("known_at")
        return found

    return reader.remember(("events", symbol), read, lambda found: sum(table.nbytes for table in found.values()))


def symbol_faults(snapshot: Snapshot, symbol: str) -> list[dict[str, Any]]:
    """What `featurestore check data` finds in one symbol, each with `x`, the number of its bar."""
    reader = snapshot.by_symbol

    def check() -> list[dict[str, Any]]:
        names = [*KEYS[1:], *(column.name for column in snapshot.manifest.table("bars").columns)]
        columns = reader.pick("bars", names, reader.spans(symbol))
        rows = {name: values.to_numpy() for name, values in zip(names, columns, strict=True)}
        stored = checks.findings([symbol], rows | {"symbol": np.zeros(len(rows["time"]), int)}, reader.calendars.of)
        faults = reader.whole("faults")
        aside = checks.set_aside(faults.filter(pc.equal(faults["symbol"], symbol)).to_pandas(date_as_object=False))
        found = pd.concat([stored, aside]).astype({"date": "M8[s]", "serious": bool}).sort_values("date")
        days = found["date"].to_numpy("M8[D]")
        x = np.minimum(rows["date"].searchsorted(days), len(rows["date"]) - 1)
        return found.assign(date=days.astype(str), x=x).to_dict("records")

    return reader.remember(("faults", symbol), check, lambda found: 500 * len(found))
