"""The interface of a market-data service, and the download that paces, retries and resumes it."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from featurestore import disk
from featurestore.errors import FeaturestoreError
from featurestore.hashing import hash_values
from featurestore.market import calendars
from featurestore.market.raw import Basis, RawBars, Stamp
from featurestore.market.sources.files import Hints, read_frame
from featurestore.progress import Progress

Outcome = Literal["data", "empty", "unknown", "throttled", "outage"]
GIVE_UP_AFTER = 3


class UnknownSymbol(FeaturestoreError):
    """A `Source` raises this if its service has no such symbol. The request is not repeated.

    Examples
    --------
    >>> error = UnknownSymbol("The desk does not list XYZ.")
    """


class Throttled(FeaturestoreError):
    """A `Source` raises this if its service asks for fewer requests. `Source.request` waits and tries again.

    Examples
    --------
    >>> error = Throttled("The desk answered 429.")
    """


class Outage(FeaturestoreError):
    """A `Source` raises this if its service fails. `Source.request` waits and tries again.

    Examples
    --------
    >>> error = Outage("The desk answered 503.")
    """


class Source:
    """A service that gives one symbol's bars at a time. A plug-in subclasses it, and a recipe names it.

    Attributes
    ----------
    name : str
        What `--source` calls it.
    basis : str
        How its prices are adjusted. By default they are as traded.
    stamp : str
        Whether an intraday bar is stamped at its start or at its end.
    pause : float
        The seconds between requests.
    backoff : float
        The seconds before the first retry. Each later wait is three times as long.
    attempts : int
        The most tries of one request.

    Examples
    --------
    >>> class Desk(Source):
    ...     name = "desk"
    ...
    ...     def bars(self, symbol, start, interval):
    ...         return self.request(lambda: pd.read_csv(f"https://desk.example/{symbol}.csv?from={start}"))
    """

    name: ClassVar[str]
    basis: ClassVar[Basis] = "traded"
    stamp: ClassVar[Stamp] = "start"
    pause: ClassVar[float] = 0.0
    backoff: ClassVar[float] = 2.0
    attempts: ClassVar[int] = 4
    _ready = 0.0

    def bars(self, symbol: str, start: date, interval: str) -> pd.DataFrame:
        """Download one symbol's bars. It may raise `UnknownSymbol`, `Throttled` or `Outage`.

        Parameters
        ----------
        symbol : str
            The symbol.
        start : date
            The first date that is wanted. The bars run from it to now.
        interval : str
            The length of a bar, such as "1d".

        Returns
        -------
        DataFrame
            The columns date, open, high, low, close and volume (in shares). Optional columns are amount, dividend,
            split, adj_factor, adj_close and pre_close; `listed`, the first trading day of the symbol's present
            holder; and `calendar`, its exchange's.
        """
        raise NotImplementedError

    def request[Result](self, call: Callable[[], Result]) -> Result:
        """Make one request: `pause` seconds after the last, and again with back-off while it is throttled or down.

        Parameters
        ----------
        call : callable
            Makes the request, and raises `Throttled` or `Outage` if it should be tried again.

        Returns
        -------
        object
            What `call` returned.
        """

        def paced() -> Result:
            time.sleep(max(0.0, self._ready - time.monotonic()))
            self._ready = time.monotonic() + self.pause
            return call()

        return Retrying(
            retry=retry_if_exception_type((Throttled, Outage)),
            wait=wait_exponential(self.backoff, exp_base=3),
            stop=stop_after_attempt(self.attempts),
            reraise=True,
        )(paced)


@dataclass
class Download:
    bars: Iterable[RawBars] = ()
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    reason: str = ""

    def having(self, *outcomes: Outcome) -> list[str]:
        return [symbol for symbol, outcome in self.outcomes.items() if outcome in outcomes]


def download(
    source: Source, starts: Mapping[str, date], interval: str, calendar: str, spool: Path, progress: Progress
) -> Download:
    """Fetch each symbol from its start. Replies wait in `spool`, so a run that is cut off goes on from there."""
    result, paths, failures = Download(), {}, 0
    failure: Outcome = "outage"
    session = calendars.last_close(calendar)[1] if interval == "1d" else calendars.now().astype("M8[h]")
    with progress.stage("download", len(starts)) as advance:
        for symbol, start in starts.items():
            path = spool / f"{hash_values(source.name, symbol, interval, session)}.parquet"
            frame = _spooled(path, start)
            try:
                if frame is None and failures < GIVE_UP_AFTER:
                    frame, failures = _fetch(source, symbol, start, interval, path), 0
            except (Throttled, Outage) as error:
                failure = "throttled" if isinstance(error, Throttled) else "outage"
                result.reason, failures = str(error), failures + 1
            if frame is None:
                result.outcomes[symbol] = failure
            elif frame.empty:
                result.outcomes[symbol] = "unknown" if frame.attrs["unknown"] else "empty"
            else:
                result.outcomes[symbol] = "data"
                paths[symbol] = path
            advance(1)
    result.bars = (_raw_bars(source, symbol, interval, pd.read_parquet(path)) for symbol, path in paths.items())
    return result


def _spooled(path: Path, start: date) -> pd.DataFrame | None:
    frame = pd.read_parquet(path) if path.exists() else None
    return frame if frame is not None and frame.attrs["start"] <= str(start) else None


def _fetch(source: Source, symbol: str, start: date, interval: str, path: Path) -> pd.DataFrame:
    asked = str(calendars.now())
    try:
        frame, unknown = source.bars(symbol, start, interval), False
    except UnknownSymbol:
        frame, unknown = pd.DataFrame({"date": []}), True
    frame.attrs = {"start": str(start), "asked": asked, "unknown": unknown}
    disk.write(path, frame.to_parquet())
    return frame


def _raw_bars(source: Source, symbol: str, interval: str, frame: pd.DataFrame) -> RawBars:
    raw = read_frame(frame.assign(symbol=symbol), Hints(), np.datetime64(frame.attrs["asked"], "us"))
    return replace(
        raw,
        layout=replace(raw.layout, key=source.name, unused=(), basis=source.basis, stamp=source.stamp),
        files=(source.name,),
        interval=interval,
        listed={symbol: np.datetime64(frame["listed"].iloc[0], "D")} if "listed" in frame else {},
        calendars={symbol: str(frame["calendar"].iloc[0])} if "calendar" in frame else {},
    )
