"""Yahoo Finance, through yfinance."""

from collections.abc import Mapping
from datetime import date, timedelta
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from featurestore.errors import first_line
from featurestore.market import calendars
from featurestore.market.sources.service import Outage, Source, Throttled, UnknownSymbol
from featurestore.market.symbols import ZONE_CALENDARS, implied_calendar, yahoo_spelling
from featurestore.numeric.arrays import DAY
from featurestore.numeric.point_in_time import latest_known

COLUMNS = {name: name.lower() for name in ("Open", "High", "Low", "Close", "Volume")}
COLUMNS |= {"Dividends": "dividend", "Stock Splits": "split"}
# For intraday bars: how many days back Yahoo serves, and how many in one request.
REACH = {"1m": (29, 7), "5m": (59, 59), "15m": (59, 59), "30m": (59, 59), "1h": (729, 729)}
# Currencies in which Yahoo quotes prices in hundredths, with the main unit of each.
HUNDREDTHS = {"GBp": "GBP", "ZAc": "ZAR", "ILA": "ILS"}
INSTRUMENT_CALENDARS = {"CRYPTOCURRENCY": "24/7", "CURRENCY": "weekdays", "FUTURE": "weekdays"}
SUNDAY_ZONES = ("Asia/Qatar", "Asia/Kuwait", "Africa/Cairo")
# A capital gain of this share of the price stands out from a fund's daily moves.
VISIBLE_GAIN = 0.03


class Yahoo(Source):
    """Bars from Yahoo Finance.

    Yahoo adjusts prices for splits up to today. So every download runs to today, and its splits are multiplied back.
    """

    name = "yahoo"
    basis = "split-adjusted"
    pause = 0.3
    session: ClassVar[Any] = None

    def bars(self, symbol: str, start: date, interval: str) -> pd.DataFrame:
        """Download a symbol's bars from `start` to now, with its splits, its distributions and its calendar."""
        spans = _request_spans(start, calendars.now().astype("M8[D]").item(), interval)
        pages = [self.request(partial(self._page, symbol, first, end, interval)) for first, end in spans]
        pages = [page for page in pages if len(page)]
        if not pages:
            return pd.DataFrame({"date": []})
        frame = pd.concat(pages)
        frame = frame[~frame.index.duplicated(keep="last")]
        return self._with_converted_dividends(symbol, frame).rename_axis("date").reset_index()

    def _with_converted_dividends(self, symbol: str, frame: pd.DataFrame) -> pd.DataFrame:
        """Convert dividends that are paid in another currency, at the last exchange rate before the ex-date."""
        pairs, dividends = frame.pop("currency_pair"), frame["dividend"].to_numpy(copy=True)
        days = frame.index.tz_localize(None).to_numpy("M8[D]")
        for pair in pairs[pairs != ""].unique():
            rows = np.flatnonzero(pairs == pair)
            first, last = days[rows[0]].item() - timedelta(10), days[rows[-1]].item()
            try:
                rates = self.request(partial(self._page, pair, first, last, "1d")).dropna()
            except UnknownSymbol:
                rates = pd.DataFrame()
            known_on = rates.index.tz_localize(None).to_numpy("M8[D]") + DAY if len(rates) else days[:0]
            if ((found := latest_known(known_on, days[rows])) < 0).any():
                raise Outage(f"Yahoo has a dividend of {symbol} in {pair[:3]}, and no rate {pair} to convert it")
            dividends[rows] *= rates["close"].to_numpy()[found]
        return frame.assign(dividend=dividends)

    def _page(self, symbol: str, start: date, end: date, interval: str) -> pd.DataFrame:
        import yfinance as yf
        from yfinance.exceptions import YFPricesMissingError, YFRateLimitError, YFTzMissingError

        yf.data.YfData.cache_get.cache_clear()  # It remembers failed replies too, which would defeat a retry.
        hidden, yf.config.debug.hide_exceptions = yf.config.debug.hide_exceptions, False
        try:
            ticker = yf.Ticker(yahoo_spelling(symbol), session=self.session)
            frame = ticker.history(start=str(start), end=str(end), interval=interval, auto_adjust=False, keepna=False)
            return _tidy(symbol, ticker, frame, interval)
        except YFRateLimitError as error:
            raise Throttled("Yahoo answers 429, too many requests") from error
        except YFTzMissingError, YFPricesMissingError:
            return self._explain(symbol, start, end, interval)
        except Exception as error:  # yfinance lets its HTTP library's and the JSON parser's errors through.
            raise Outage(f"Yahoo failed: {first_line(error).partition('crumb=')[0]}") from error
        finally:
            yf.config.debug.hide_exceptions = hidden

    def _explain(self, symbol: str, start: date, end: date, interval: str) -> pd.DataFrame:
        """Ask again directly, since yfinance raises one error for an unknown symbol, an empty range and an outage."""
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


def _request_spans(start: date, today: date, interval: str) -> list[tuple[date, date]]:
    """Split the time from `start` to now into requests, of which each begins in the past in every time zone."""
    end = today + timedelta(2)  # The end is exclusive, and the exchange may be a day ahead of UTC.
    reach, length = REACH.get(interval, (100_000, 100_000))
    start = min(max(start, today - timedelta(reach - 1)), today - timedelta(1))
    ends = [end - timedelta(days) for days in range(0, (end - start).days, length)]
    return [(max(start, last - timedelta(length)), last) for last in reversed(ends)]


def _tidy(symbol: str, ticker: Any, history: pd.DataFrame, interval: str) -> pd.DataFrame:
    """Give yfinance's frame our columns, in the main unit of its currency."""
    frame = history.reindex(columns=list(COLUMNS)).rename(columns=COLUMNS).astype(float)
    if frame.empty:
        return frame
    described = ticker._price_history._history_metadata  # The public property makes a second request.
    paid = ticker._price_history._dividends
    if "Capital Gains" in history:
        frame["dividend"] = _distributions(frame, history["Capital Gains"])
    if listed := described.get("firstTradeDate"):
        frame["listed"] = (pd.Timestamp(listed, unit="s") if isinstance(listed, int) else listed).date()
    frame["calendar"] = _calendar(symbol, described)
    if interval == "1d":
        _undo_moved_events(ticker, frame)
    quoted_in = described.get("currency") or ""
    paid_in = _dividend_currencies(frame, paid, quoted_in)
    frame[["open", "high", "low", "close"]] /= 100 if quoted_in in HUNDREDTHS else 1
    frame["dividend"] /= np.where(np.isin(paid_in, list(HUNDREDTHS)), 100, 1)
    target, sources = HUNDREDTHS.get(quoted_in, quoted_in), [HUNDREDTHS.get(name, name) for name in paid_in]
    frame["currency_pair"] = [f"{source}{target}=X" if target and source != target else "" for source in sources]
    return frame


def _distributions(frame: pd.DataFrame, gains: pd.Series) -> pd.Series:
    """Give a fund's whole payout on each bar.

    Yahoo's dividend usually includes the capital gain of that day. It does not where it is the smaller of the two, or
    where the price visibly falls by both.
    """
    dividends, previous = frame["dividend"], frame["close"].shift()
    falls_by_both = (gains > VISIBLE_GAIN * previous) & (previous - frame["close"] > dividends + 0.6 * gains)
    return dividends + gains.where((dividends < 0.999 * gains) | falls_by_both, 0.0)


def _dividend_currencies(frame: pd.DataFrame, paid: Any, quoted_in: str) -> list[str]:
    """Name the currency of each bar's dividend. `paid` is yfinance's list, which has currencies if Yahoo gave any."""
    currencies = [quoted_in] * len(frame)
    if isinstance(paid, pd.DataFrame) and len(rows := np.flatnonzero(frame["dividend"] > 0)):
        nearest = paid["currency"].iloc[paid.index.get_indexer(frame.index[rows], method="nearest")]
        for row, currency in zip(rows, nearest.fillna(""), strict=True):
            currencies[row] = currency or quoted_in
    return currencies


def _calendar(symbol: str, described: Mapping[str, Any]) -> str:
    """Choose a symbol's calendar. An exchange that has none gets days that end at midnight UTC, after its close."""
    zone = described.get("exchangeTimezoneName", "")
    known = implied_calendar(symbol) or INSTRUMENT_CALENDARS.get(described.get("instrumentType", ""))
    return known or ZONE_CALENDARS.get(zone) or ("24/7" if zone in SUNDAY_ZONES else "weekdays")


def _undo_moved_events(ticker: Any, frame: pd.DataFrame) -> None:
    """Move an event on a day with no bar to the next bar. yfinance puts it on the bar before, which is too early."""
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
