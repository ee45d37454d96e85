"""What a build says about its sources: how each was read, what became of its rows, and what the user must do."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from featurestore.builder.bars.fetching import FetchResult
from featurestore.builder.bars.layering import Layered
from featurestore.builder.bars.records import Records, SourceRecord
from featurestore.errors import some
from featurestore.formatting import counted
from featurestore.market.ledger import REASONS, Ledger
from featurestore.numeric.arrays import Array


def changes(state: Layered, ledger: Ledger, newcomers: Sequence[str]) -> Iterator[str]:
    """Notes on what all the sources together did to the bars."""
    aside = {reason: count for reason, count in ledger.counts.items() if reason in REASONS}
    if aside:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in aside.items())
        yield f"Set aside {counted(sum(aside.values()), 'row')} ({reasons}); they are in the table `faults`."
    for reason, rows in ledger.findings().items():
        if REASONS[reason].stored:
            yield f"On {counted(len(rows), 'bar')} ({_examples(rows)}), {REASONS[reason].detail}."
    if unfinished := ledger.counts["unfinished"]:
        yield f"Left out {counted(unfinished, 'unfinished bar')}."
    if newcomers:
        yield f"New symbols: {some(newcomers)}."
    if corrected := ledger.counts["corrected"]:
        yield f"Corrected {counted(corrected, 'stored bar')}."
    if state.rescaled:
        yield f"The source has rescaled {some(state.rescaled)}; the new bars are chained to the stored ones."


def skipped(fetched: FetchResult) -> Iterator[str]:
    """Notes that name the files of a source that hold no bars."""
    files = fetched.bars.skipped if fetched.bars else []
    for reason in dict.fromkeys(file.reason for file in files):
        names = [file.name for file in files if file.reason == reason]
        yield f"Skipped {some(names)}, {'each of which' if names[1:] else 'which'} {reason}."


def account(fetched: FetchResult, state: Layered, before: Records) -> str:
    """One source's ledger, and how it was read if that is new."""
    name, bars = fetched.source.name, fetched.bars
    assert bars
    outcomes = [f"{count:,} {outcome}" for outcome, count in state.ledgers[name].counts.items()]
    remarks = f"; {counted(bars.remarks, 'other line')} held no bar" if bars.remarks else ""
    lines = [f"Read {counted(bars.rows, 'row')} from {Path(name).name}: {', '.join(outcomes)}{remarks}."]
    earlier, settled = (records.get(name, SourceRecord()).conventions for records in (before, state.records))
    for key, conventions in settled.items():
        if key not in earlier or earlier[key].describe() != conventions.describe():
            lines += [f"  {line}" for line in conventions.describe()]
    return "\n".join(lines)


def idle_sessions(idle: Array, symbols: int, calendar: str, since: str | None) -> list[str]:
    """Say which new sessions have no bar at all. With one or two symbols, that may be a halt."""
    days = [day for day in map(str, idle) if since is None or day > since]
    if symbols < 3 or not days:
        return []
    return [
        f"No member has a bar on {counted(len(days), 'session')} of {calendar} ({some(days, 3)}); give those days too."
    ]


def problems(ledger: Ledger) -> Iterator[str]:
    """Why rows were held back that the dataset needs, each with its cure."""
    for name, rows in ledger.findings().items():
        if (reason := REASONS[name]).cure:
            symbols = some(rows["symbol"].unique())
            if name == "conflict":
                yield f"The source contradicts the stored bars of {symbols}, so its rows were set aside; {reason.cure}."
            else:
                held = f"{counted(len(rows), 'row')} of {symbols} from {rows['date'].min().date()}"
                yield f"Held back {held}: {reason.detail}; {reason.cure}."


def _examples(rows: pd.DataFrame) -> str:
    return some((f"{symbol} on {day.date()}" for symbol, day in zip(rows["symbol"], rows["date"], strict=True)), 3)
