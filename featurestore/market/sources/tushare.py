"""Tushare Pro, through its client."""

import os
import re
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import ClassVar

import pandas as pd

from featurestore import disk
from featurestore.errors import FeaturestoreError, first_line
from featurestore.hashing import hash_values
from featurestore.market import calendars
from featurestore.market.sources.service import Outage, Source, Throttled, UnknownSymbol
from featurestore.market.symbols import is_index

FUND = re.compile(r"5\d{5}\.SH|1[568]\d{4}\.SZ")
# Calendar days to a request: safely under the row caps, because the client hides that a reply was cut.
PAGE_DAYS = {"1d": 5000, "1h": 1500, "30m": 800, "15m": 400, "5m": 150, "1m": 30}
FUND_PAGE_DAYS, FUND_ROWS = 2500, 1000
FREQUENCIES = {"1h": "60min", "30m": "30min", "15m": "15min", "5m": "5min", "1m": "1min"}


class Tushare(Source):
    """Bars of Chinese stocks, funds and indices, as traded, with their adjustment factors."""

    name = "tushare"
    stamp = "end"
    pause = 0.31  # 200 calls a minute, the allowance of the lowest tier that has factors
    backoff = 7.0  # Three waits outlast a one-minute limit.
    url: ClassVar[str] = "https://api.waditu.com/dataapi"  # The client's default sends the token in clear text.

    def __init__(self) -> None:
        import tushare

        self._token = os.environ.get("TUSHARE_TOKEN", "").strip()
        if not self._token:
            raise FeaturestoreError("Tushare needs a token; set TUSHARE_TOKEN, or give --source yahoo or a file.")
        self._client = tushare.pro_api(self._token)
        self._client._DataApi__http_url = self.url

    def bars(self, symbol: str, start: date, interval: str) -> pd.DataFrame:
        """Download a symbol's bars from `start` to now, with volume in shares and amount in yuan."""
        index, fund = is_index(symbol), FUND.fullmatch(symbol)
        if interval == "1d":
            frame = self.paged("index_daily" if index else "fund_daily" if fund else "daily", symbol, start, "1d")
            frame = frame.assign(date=frame["trade_date"], volume=frame["vol"] * 100, amount=frame["amount"] * 1000)
        else:
            frame = self.paged("idx_mins" if index else "stk_mins", symbol, start, interval)
            frame = frame.assign(date=frame["trade_time"], volume=frame["vol"])
        columns = ["open", "high", "low", "close", "volume", "amount", *(["pre_close"] if "pre_close" in frame else [])]
        frame = frame[columns].astype(float).round(4).assign(date=pd.to_datetime(frame["date"]).dt.as_unit("us"))
        if frame.empty and not index and not self._exists(symbol):
            raise UnknownSymbol(symbol)
        bars = frame.drop(columns="pre_close", errors="ignore").sort_values("date")
        if frame.empty or index:
            return bars
        factors = self._factors(symbol, start)
        if len(factors):  # Factors have dates that bars lack, so they are joined by date.
            return bars.assign(adj_factor=factors.reindex(bars["date"].dt.normalize(), method="ffill").to_numpy())
        if fund:  # Not every fund has factors. Its previous close then shows its distributions.
            return frame.sort_values("date")
        raise Outage(f"Tushare gave bars of {symbol} but no adjustment factors")

    def _exists(self, symbol: str) -> bool:
        if FUND.fullmatch(symbol):
            return not self.query("fund_basic", ts_code=symbol).empty
        return not self.query("stock_basic", ts_code=symbol, list_status="L,D,P").empty

    def _factors(self, symbol: str, start: date) -> pd.Series:
        if not FUND.fullmatch(symbol):
            rows = self.paged("adj_factor", symbol, start, "1d")
        elif len(rows := self.query("fund_adj", ts_code=symbol)) >= FUND_ROWS:  # Most funds fit in one reply.
            rows = self.paged("fund_adj", symbol, start, "1d")
        if rows.empty:
            return pd.Series()
        by_date = pd.Series(rows["adj_factor"].to_numpy(float), pd.to_datetime(rows["trade_date"])).sort_index()
        by_date = by_date[~by_date.index.duplicated()]
        return by_date[(by_date != 1) | (by_date.cummax() == 1)]  # Stretches are sometimes reset to 1 in error.

    def paged(self, endpoint: str, symbol: str, start: date, interval: str) -> pd.DataFrame:
        """Call an endpoint for one symbol, in windows of dates from `start` to today."""
        today, days = _today(), FUND_PAGE_DAYS if endpoint.startswith("fund_") else PAGE_DAYS[interval]
        pages = []
        for offset in range(0, max((today - start).days, 0) + 1, days):
            first = start + timedelta(offset)
            last = min(first + timedelta(days - 1), today)
            span = {"start_date": f"{first:%Y%m%d}", "end_date": f"{last:%Y%m%d}"}
            if interval != "1d":
                span = {
                    "start_date": f"{first} 00:00:00",
                    "end_date": f"{last} 23:59:59",
                    "freq": FREQUENCIES[interval],
                }
            pages.append(self.query(endpoint, ts_code=symbol, **span))
        return pd.concat(pages, ignore_index=True)

    def index_members(self, codes: tuple[str, ...], cache: Path) -> pd.DataFrame:
        """Download an index's monthly lists, which may be filed under any of `codes`. Past months stay in `cache`."""
        lists = []
        for month in pd.period_range("2005-01", _today(), freq="M"):
            path = cache / f"{hash_values(codes, month)}.parquet"
            if path.exists():
                lists.append(pd.read_parquet(path))
                continue
            span = {"start_date": f"{month.start_time:%Y%m%d}", "end_date": f"{month.end_time:%Y%m%d}"}
            replies = (self.query("index_weight", index_code=code, **span) for code in codes)
            found = next((reply for reply in replies if len(reply)), pd.DataFrame(columns=["con_code", "trade_date"]))
            lists.append(found[["con_code", "trade_date"]].astype("str"))
            if (_today() - month.end_time.date()).days > 62:
                disk.write(path, lists[-1].to_parquet())
        return pd.concat(lists, ignore_index=True)

    def query(self, endpoint: str, **parameters: str) -> pd.DataFrame:
        """Call one endpoint, with pacing and retries."""
        return self.request(partial(self._query, endpoint, parameters))

    def _query(self, endpoint: str, parameters: dict[str, str]) -> pd.DataFrame:
        try:
            return self._client.query(endpoint, **parameters)
        except Exception as error:  # The client raises a bare Exception with the server's words.
            raise _classified(
                endpoint, first_line(error).replace(self._token, "***"), type(error) is Exception
            ) from None


def _today() -> date:
    return calendars.now().astype("M8[D]").item() + timedelta(1)  # Beijing may already be a day ahead.


def _classified(endpoint: str, message: str, from_server: bool) -> FeaturestoreError:
    if "最多访问" in message or "频率" in message:  # First, because this message mentions permission too.
        return Throttled(f"Tushare limits the rate of {endpoint}: {message}")
    if from_server and "token" in message.lower():
        return FeaturestoreError("Tushare refuses the token; check TUSHARE_TOKEN.")
    if "权限" in message:
        loss = ", and without factors splits and dividends would look like losses" if "adj" in endpoint else ""
        return FeaturestoreError(
            f"Your Tushare token may not call {endpoint}{loss}; raise its points, or give --source yahoo or a file."
        )
    return Outage(f"Tushare failed: {message}")
