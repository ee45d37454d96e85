"""The sections of a dataset's report."""

import io
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from featurestore.datasets.one_bar import written_texts
from featurestore.llm.budget import cost, listed_price
from featurestore.llm.cache import ReplyCache
from featurestore.llm.model import Model
from featurestore.reports.page import Section, plotted
from featurestore.snapshot import Snapshot
from featurestore.store.parts import distinct

SAMPLE_ROWS, MOST_COLUMNS, GALLERY = 20_000, 24, 4


def summary(snapshot: Snapshot) -> list[str]:
    """Write the lines that open the report: what the version covers, and its caveats."""
    market = snapshot.manifest.market
    span = f"{market['symbols']:,} symbols, {market['interval']} bars, {market['first_date']} to {market['last_date']}."
    return [span, *snapshot.manifest.caveats]


def sections(snapshot: Snapshot, cache: Path) -> Iterator[Section]:
    """Make the report's sections: coverage, tables, data checks, LLM spending, distributions and a few bars."""
    index, tables, rng = snapshot.index, snapshot.manifest.tables, np.random.default_rng(0)
    coverage = snapshot.sql("SELECT date, members, members - unpriced AS priced FROM coverage ORDER BY date")
    note = "The gap between the lines is the members that have no prices."
    yield plotted(
        "Coverage and survivorship",
        note,
        lambda axes: axes.plot(coverage.date, coverage[["members", "priced"]], label=["members", "with prices"]),
    )
    yield Section(
        "Tables",
        rows=[
            ("table", "rows", "MB"),
            *((name, f"{table.rows:,}", table.bytes / 1e6) for name, table in tables.items()),
        ],
    )
    faults = [
        (fault, f"{len(found):,}", found.symbol.iloc[0], found.date.iloc[0].date())
        for fault, found in snapshot.check_data().groupby("fault")
    ]
    yield Section(
        "Data checks",
        "" if faults else "No faults.",
        rows=[("fault", "count", "such as", "on"), *faults] if faults else (),
    )
    yield from (spending(snapshot, name, cache) for name, table in tables.items() if "server" in table.lineage)
    rows = rng.integers(0, len(index), SAMPLE_ROWS)
    for name, table in tables.items():
        numbers = [column.name for column in table.columns if column.kind == "number" and column.unit == "none"]
        if numbers and name != "bars" and snapshot.manifest.reaches_bars(name):
            shown = numbers[:: -(-len(numbers) // MOST_COLUMNS)]
            values = dict(zip(shown, index.take(name, shown, rows), strict=True))
            note, lines = (
                f"{len(shown)} of its columns, from the 1st to the 99th percentile of a sample.",
                -(-len(shown) // 4),
            )
            yield plotted(
                f"Distributions in {name}",
                note,
                partial(_histograms, columns=values),
                (lines, 4),
                1.05 * lines + 0.2,
            )
    for row in rng.choice(np.flatnonzero(index.age >= min(60, index.age.max())), GALLERY):
        symbol = index.symbols[index.symbol[row]]
        snapshot.show(symbol, f"{index.time[row]}Z").save(png := io.BytesIO(), "PNG")
        texts = " ".join(filter(None, written_texts(index, int(row)).values()))
        yield Section(f"{symbol} on {index.date[row]}", texts[:600], png.getvalue())


def _histograms(grid: Any, columns: dict[str, Any]) -> None:
    for axes in np.ravel(grid)[len(columns) :]:
        axes.set_axis_off()
    for axes, (name, column) in zip(np.ravel(grid), columns.items(), strict=False):
        if len(values := column.drop_null().to_numpy().astype(float)):
            axes.hist(
                values,
                bins=30,
                range=tuple(np.quantile(values, [0.01, 0.99]) + np.array([-1e-6, 1e-6]) * (1 + np.abs(values).max())),
            )
        axes.set_title(name, fontsize=7)
        axes.tick_params(labelsize=6, left=False, labelleft=False)


def spending(snapshot: Snapshot, name: str, cache: Path) -> Section:
    """Add up the cached replies' tokens for a table that an LLM wrote."""
    manifest, table = snapshot.manifest, snapshot.manifest.table(name)
    (link,) = table.keys
    prompt = link.removesuffix("_id")
    prompts = distinct(snapshot.store, manifest.table(table.source or name).parts, link, [prompt])[prompt]
    replies = [reply for reply in reply_costs(snapshot, name, prompts.to_pylist(), cache) if reply]
    dollars = [reply.dollars for reply in replies if reply.dollars is not None]
    rows = [
        ("distinct prompts", f"{len(prompts):,}"),
        ("with a reply in this cache", f"{len(replies):,}"),
        ("input tokens", f"{sum(reply.input_tokens for reply in replies):,}"),
        ("output tokens", f"{sum(reply.output_tokens for reply in replies):,}"),
        ("dollars, at the listed price", f"{sum(dollars):,.4f}" if dollars else "unknown"),
    ]
    return Section("LLM spend", f"For the table {name}.", rows=[(table.lineage["request"]["model"], ""), *rows])


class ReplyCost(NamedTuple):
    """One reply's tokens, and their dollars at the listed price if the model has one."""

    input_tokens: int
    output_tokens: int
    dollars: float | None


def reply_costs(snapshot: Snapshot, name: str, prompts: Sequence[str], cache: Path) -> list[ReplyCost | None]:
    """Look up what the reply to each prompt of an LLM's table cost. It is None if the cache has no such reply."""
    lineage = snapshot.manifest.table(name).lineage
    model, replies = Model(lineage["server"], lineage["request"]), ReplyCache(cache)
    keys = list(map(model.key, prompts))
    read, written = (replies.lookup("replies", f"coalesce({side}_tokens, 0)", keys) for side in ("input", "output"))
    price = _given_price(snapshot.manifest.recipe, model.name) or listed_price(model.name)
    return [
        ReplyCost(read[key], written[key], cost(price, read[key], written[key]) if price else None)
        if key in read
        else None
        for key in keys
    ]


def _given_price(options: dict[str, Any], model: str) -> Any:
    """Find the price that a recipe gives for a model, in whichever of its tables names that model."""
    if options.get("llm") == model and options.get("price"):
        return options["price"]
    prices = (_given_price(inner, model) for inner in options.values() if isinstance(inner, dict))
    return next(filter(None, prices), None)
