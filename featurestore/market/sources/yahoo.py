"""Yahoo Finance, through yfinance."""

from datetime import date, timedelta
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from featurestore.errors import first_line
from featurestore.market import calendars
from featurestore.market.sources.service import Outage, Source, Throttled, UnknownSymbol
from featurestore.market.symbols import yahoo_spelling

COLUMNS = {name: name.lower() for name in ("Open", "High", "Low", "Close", "Volume")}
COLUMNS |= {"Dividends": "dividend", "Stock Splits": "split"}
# For intraday bars: how many days back Yahoo serves, and how many in one request.
REACH = {"1m": (29, 7), "5m": (59, 59), "15m": (59, 59), "30m": (59, 59), "1h": (729, 729)}


class Yahoo(Source):
    """Prices come split-adjusted to today, so every request runs to today and its splits are multiplied back."""

    name = "yahoo"
    basis = "split-adjusted"
    pause = 0.3
    session: ClassVar[Any] = None

    def bars(self, symbol: str, start: date, interval: str) -> pd.DataFrame:
        tomorrow = calendars.now().astype("M8[D]").item() + timedelta(2)
        reach, page = REACH.get(interval, (100_000, 100_000))
        start = max(start, tomorrow - timedelta(reach + 1))
        starts = [start + timedelta(days) for days in range(0, (tomorrow - start).days, page)]
        pages = [
            self.request(partial(self._page, symbol, first, min(first + timedelta(page), tomorrow), interval))
            for first in starts
        ]
        pages = [page for page in pages if len(page)]
        if not pages:
            return pd.DataFrame({"date": []})
        frame = pd.concat(pages)
        return frame[~frame.index.duplicated(keep="last")].rename_axis("date").reset_index()

    def _page(self, symbol: str, start: date, end: date, interval: str) -> pd.DataFrame:
        import yfinance as yf
        from yfinance.exceptions import YFPricesMissingError, YFRateLimitError, YFTzMissingError

        yf.data.YfData.cache_get.cache_clear()  # It remembers failed replies too, which would defeat a retry.
        hidden, yf.config.debug.hide_exceptions = yf.config.debug.hide_exceptions, False
        try:
            ticker = yf.Ticker(yahoo_spelling(symbol), session=self.session)
            frame = ticker.history(start=str(start), end=str(end), interval=interval, auto_adjust=False, keepna=False)
            return _tidy(ticker, frame, interval)
        except YFRateLimitError as error:
            raise Throttled("Yahoo answers 429, too many requests") from error
        except (YFTzMissingError, YFPricesMissingError):
            return self._explain(symbol, start, end, interval)
        except Exception as error:  # yfinance lets its HTTP library's and the JSON parser's errors through.
            raise Outage(f"Yahoo failed: {first_line(error).partition('crumb=')[0]}") from error
        finally:
            yf.config.debug.hide_exceptions = hidden

    def _explain(self, symbol: str, start: date, end: date, interval: str) -> pd.DataFrame:
        """yfinance words an unknown symbol, an empty range and a server error alike; the status tells them apart."""
        import yfinance as yf

        first, last = (int(pd.Timestamp(day, tz="UTC").timestamp()) for day in (start, end))
        try:
            reply = yf.data.YfData().get(
                f"https://query2.finance.yahoo.com/v8/finance/chart/{yahoo_spelling(symbol)}",
                params={"period1": first, "period2": last, "interval": interval},
            )
            chart = reply.json()["chart"]
        except yf.exceptions.YFRateLimitError as error:
            raise Throttled("Yahoo answers 429, too many requests") from error
        except Exception as error:
            raise Outage(f"Yahoo failed: {type(error).__name__}") from error
        if reply.status_code == 404:
            raise UnknownSymbol(symbol)
        no_rows = reply.status_code == 200 and chart["result"] and not chart["result"][0].get("timestamp")
        if no_rows or (reply.status_code == 400 and "doesn't exist" in str(chart["error"])):
            return pd.DataFrame()
        raise Outage(f"Yahoo failed with status {reply.status_code}")


def _tidy(ticker: Any, history: pd.DataFrame, interval: str) -> pd.DataFrame:
    frame = history.reindex(columns=list(COLUMNS)).rename(columns=COLUMNS).astype(float)
    if frame.empty:
        return frame
    frame["dividend"] += history.get("Capital Gains", 0)
    described = ticker._price_history._history_metadata  # The public property makes a second request.
    if described.get("currency") in ("GBp", "ZAc", "ILA"):  # quoted in hundredths
        frame[["open", "high", "low", "close", "dividend"]] /= 100
    if listed := described.get("firstTradeDate"):
        frame["listed"] = (pd.Timestamp(listed, unit="s") if isinstance(listed, int) else listed).date()
    if interval == "1d":
        _undo_moved_events(ticker, frame)
    return frame


def _undo_moved_events(ticker: Any, frame: pd.DataFrame) -> None:
    """yfinance moves an event on a day with no bar back to the bar before, which did not know of it yet."""
    days = frame.index.tz_localize(None).to_numpy("M8[D]")
    before_gap = np.append(np.busday_count(days[:-1], days[1:]) > 1, False)
    for column, attribute in (("split", "splits"), ("dividend", "dividends")):
        if (before_gap & (frame[column] > 0)).any():
            events = getattr(ticker, attribute)
            true_days = events.index.tz_localize(None).to_numpy("M8[D]")
            values = frame[column].to_numpy(copy=True)
            for row in np.flatnonzero(before_gap & (values > 0)):
                if days[row] not in true_days:
                    values[row], values[row + 1] = 0.0, values[row]
            frame[column] = values
