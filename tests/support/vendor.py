"""A simulated vendor: a true history, delivered in pieces, in random layouts, and sometimes wrong or cut short."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import featurestore as fs
from featurestore.store.parts import read_parts
from support import PRICES, sessions

STYLES = ("events", "factor", "previous close", "split-adjusted", "adjusted")
DAYS = 140
OLD, NEW = "OLD", "NEW"


def true_history(rng):
    """Bars as traded, with each one's split, dividend and step. A halted bar is flat and has no volume."""
    frames = []
    for symbol in ("AAA", "BBB", "CCC", OLD):
        first, last = (rng.integers(0, 50), DAYS) if symbol == "BBB" else (0, DAYS)
        last = rng.integers(60, DAYS) if symbol == "CCC" else last
        halt, close, rows = rng.integers(10, DAYS) + np.arange(rng.integers(0, 8)), rng.uniform(60, 300), []
        for day in range(first, last):
            split = rng.choice([2, 3, 1.5, 0.2] if close < 40 else [2, 3, 1.5]) if rng.random() < 0.012 else 1.0
            dividend = round(close * rng.uniform(0.004, 0.03), 2) if split == 1 and rng.random() < 0.03 else 0.0
            if day == first or (day in halt and day > first + 2):
                split, dividend = 1.0, 0.0
            before = (close - dividend) / split
            if day in halt and day > first + 2:
                rows.append((day, close, close, close, close, 0, 1.0, 0.0, close, 1.0))
                continue
            opened = round(before * np.exp(rng.normal(0, 0.004)), 2)
            step, close = close / before, round(opened * np.exp(rng.normal(0, 0.015)), 2)
            high, low = max(opened, close) * rng.uniform(1.002, 1.02), min(opened, close) / rng.uniform(1.002, 1.02)
            volume = rng.integers(1000, 9000) * 600
            rows.append((day, opened, round(high, 2), round(low, 2), close, volume, split, dividend, before, step))
        columns = ["day", *PRICES, "volume", "split", "dividend", "pre_close", "step"]
        frames.append(pd.DataFrame(rows, columns=columns).assign(symbol=symbol))
    history = pd.concat(frames, ignore_index=True).astype({"volume": float})
    history["factor"] = history.groupby("symbol").step.cumprod()
    history["shares"] = history.groupby("symbol").split.cumprod()
    return history.assign(date=sessions(DAYS, "2021-08-02")[history.day])


class Vendor:
    """Delivers one history to one store, and checks the store against it after every delivery."""

    def __init__(self, seed, folder):
        self.rng = rng = np.random.default_rng(seed)
        self.folder, self.style, self.truth = Path(folder), STYLES[seed % len(STYLES)], true_history(rng)
        self.published = self.truth.copy()  # What the nightly file says, which one-off corrections do not change.
        self.suffix = rng.choice([".csv", ".csv", ".csv", ".parquet", ".jsonl"])
        self.separator, self.newline = rng.choice([",", ";", "\t"]), rng.choice(["\n", "\r\n"])
        self.encoding, self.dates = (
            rng.choice(["utf-8", "utf-8-sig"]),
            str(rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%Y%m%d"])),
        )
        self.flat_halts, self.renamed_on = rng.random() < 0.5, int(rng.integers(50, DAYS))
        self.order = [["symbol", "day"], ["day", "symbol"]][rng.integers(2)], rng.random() < 0.8
        self.today, self.complete, self.version = 40, -1, 0
        self.outcomes = Counter()
        day = sessions(DAYS, "2021-08-02")[self.renamed_on].date()
        (self.folder / "renames.csv").write_text(f"date,old,new\n{day},{OLD},{NEW}\n")

    def run(self, deliveries):
        """Make up to that many deliveries, and count how they ended."""
        self.deliver(0)
        while self.outcomes.total() < deliveries and self.today < DAYS - 1:
            if (chance := self.rng.random()) < 0.12:
                self.correct_by_file()
                continue
            self.today = min(self.today + int(self.rng.choice([1, 1, 1, 2, 6])), DAYS - 1)
            first = max(self.complete + 1 - int(self.rng.choice([0, 0, 1, 2, 3, 10, DAYS])), 0)
            self.deliver(first, correct=chance < 0.3, cut=chance > 0.85)
        return self.outcomes

    def deliver(self, first, correct=False, cut=False):
        """The nightly file, from the day `first` to today."""
        before = self.truth.copy(), self.published.copy()
        if correct and (row := self.pick(first)) is not None:
            self.change(row, self.truth, self.published)
        path = self.write("bars", self.published[self.published.day.between(first, self.today)])
        if cut:
            path.write_bytes(path.read_bytes()[: self.rng.integers(path.stat().st_size)])
        settings = {"universe": "all", "source": path, "renames": self.folder / "renames.csv", "pipelines": []}
        outcome = self.build(**({} if self.version else settings))
        if outcome == "built" and not cut:
            self.complete = self.today
        elif correct:  # The correction may or may not have been taken, so the vendor now gives all its history.
            assert outcome != "refused" or self.agrees(before[0])
            self.deliver(0)
            return
        assert outcome == "built" or cut or first > max(self.complete - 10, 0), "a long overlap must be enough"
        assert self.agrees(self.truth)

    def correct_by_file(self):
        """A one-off file corrects one stored bar, and the nightly file goes on repeating the old value."""
        if (row := self.pick(0)) is not None and self.complete == self.today:
            corrected = self.truth.copy()
            self.change(row, corrected)
            path = self.write(f"fix{'x' * self.outcomes.total()}", corrected.loc[[row]])
            if self.build(source=path) == "built":
                self.truth = corrected
            if self.truth is not corrected or self.rng.random() < 0.5:
                path.unlink()
            assert self.agrees(self.truth)

    def pick(self, first):
        """A stored bar whose close is no action's reference, and which no one-off file has corrected."""
        truth = self.truth
        quiet = (truth.step.shift(-1) == 1) & (truth.volume > 0) & (truth.volume.shift(-1) > 0)
        untouched = (truth[[*PRICES, "volume"]] == self.published[[*PRICES, "volume"]]).all(axis=1)
        rows = truth.index[quiet & untouched & truth.day.between(first, self.complete - 1)]
        return self.rng.choice(rows) if len(rows) else None

    def change(self, row, *histories):
        column = self.rng.choice(["high", "volume"] + ["close"] * (self.style != "previous close"))
        bar = histories[0].loc[row]
        value = {"high": round(bar.high * 1.03, 2), "volume": bar.volume + 60_000, "close": bar.low}[column]
        for history in histories:
            history.loc[row, column] = value

    def as_written(self, rows):
        """Rows in the vendor's style, in today's units and under today's tickers."""
        now = self.truth[self.truth.day <= self.today].groupby("symbol")[["factor", "shares"]].last()
        rows = rows[self.flat_halts | (rows.volume > 0)].sort_values(self.order[0], ascending=self.order[1])
        now = now.reindex(rows.symbol).set_axis(rows.index)
        adjusted, later = rows.factor / now.factor, now.shares / rows.shares
        table = rows[["symbol", "date", *PRICES, "volume"]].copy()
        if self.style == "events":
            table = table.assign(dividend=rows.dividend, split=rows.split)
        elif self.style == "factor":
            table["adj_factor"] = (rows.factor * 3.7).round(8)
        elif self.style == "previous close":
            table["pre_close"] = rows.pre_close.round(6)
        else:
            scale = adjusted if self.style == "adjusted" else 1 / later
            table = table.assign(**rows[PRICES].mul(scale, axis=0).round(4), volume=(rows.volume * later).round())
            # A vendor of adjusted prices says so, by an adjusted close or by listing its splits without one.
            table["Stock Splits"] = rows.split.where(rows.split != 1, 0)
            if self.style == "split-adjusted":
                table["Adj Close"], table["Dividends"] = (rows.close * adjusted).round(6), rows.dividend / later
        return table.replace({OLD: NEW}) if self.today >= self.renamed_on else table

    def write(self, name, rows):
        table, path = self.as_written(rows), self.folder / f"{name}{self.suffix}"
        if self.suffix == ".parquet":
            table.to_parquet(path, index=False)
        elif self.suffix == ".jsonl":
            table.assign(date=table.date.dt.strftime(self.dates)).to_json(path, orient="records", lines=True)
        else:
            decimal = "," if self.separator == ";" else "."
            text = table.to_csv(
                index=False, sep=self.separator, decimal=decimal, date_format=self.dates, lineterminator=self.newline
            )
            path.write_bytes(text.encode(self.encoding))
        return path

    def build(self, **settings):
        places = {"store": self.folder / "store", "cache": self.folder / "cache"}
        try:
            fs.build(**settings, **places)
            outcome = "built"
        except fs.IncompleteBuild:
            outcome = "held back"
        except fs.FeaturestoreError:
            outcome = "refused"
        self.snapshot = fs.load(**places)
        assert outcome != "refused" or self.snapshot.version == self.version
        self.version = self.snapshot.version
        self.outcomes[outcome] += 1
        return outcome

    def agrees(self, truth):
        """Every stored bar is a true one, and every true bar up to the last whole delivery is stored."""
        stored = read_parts(self.snapshot.store, self.snapshot.manifest.table("bars").parts)
        stored = stored.to_pandas(date_as_object=False).astype({"symbol": str, "date": truth.date.dtype})
        assert not {OLD, NEW} <= set(stored.symbol)
        both = truth[truth.volume > 0].merge(
            stored.replace({NEW: OLD}), "outer", ["symbol", "date"], suffixes=("", "_stored"), indicator=True
        )
        assert not (both._merge == "right_only").any()
        assert not ((both._merge == "left_only") & (both.day <= self.complete)).any()
        following = both.symbol == both.symbol.shift()
        for name in (*PRICES, "volume"):
            ours, theirs = both[f"{name}_stored"], both[name]
            if self.style in STYLES[:3]:
                np.testing.assert_array_equal(ours.dropna(), theirs[ours.notna()], name)
            if name == "volume":
                ratio = ours * both.volume_factor / (theirs / both.shares)
            else:
                ratio = ours * both.price_factor / (theirs * both.factor)
            drift = (ratio / ratio.shift() - 1)[following].abs()
            assert not (drift > 1e-3).any(), both.loc[[drift.idxmax() - 1, drift.idxmax()]].T
        return True
