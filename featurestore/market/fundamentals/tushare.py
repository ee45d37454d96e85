"""Tushare's daily valuation figures, and its financial statements by the date of their announcement."""

import datetime
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.errors import FeaturestoreError
from featurestore.market.fundamentals.figures import (
    FigureKey,
    Item,
    Loaded,
    by_symbol,
    figures_table,
    joined,
    laid_over,
    schema,
)
from featurestore.market.sources.service import Outage, Throttled
from featurestore.market.sources.tushare import FUND, Tushare
from featurestore.market.symbols import is_index
from featurestore.numeric.arrays import Rows

ZONE = "Asia/Shanghai"
# Tushare publishes a day's figures between 15:00 and 17:00 in Beijing, which is 09:00 UTC.
PUBLISHED = np.timedelta64(9, "h")
OVERLAP = datetime.timedelta(10)
IN_TEN_THOUSANDS = ("total_share", "float_share", "free_share", "total_mv", "circ_mv")
DAILY_ITEMS = (
    Item("turnover_rate", "Volume over the floating shares, in per cent", ("turnover_rate",), "none"),
    Item("volume_ratio", "Volume over its recent mean", ("volume_ratio",), "none"),
    Item("pe", "Price over last year's earnings", ("pe",), "none"),
    Item("pe_ttm", "Price over trailing earnings", ("pe_ttm",), "none"),
    Item("pb", "Price over book value", ("pb",), "none"),
    Item("ps", "Price over sales", ("ps",), "none"),
    Item("dv_ratio", "Dividend yield, in per cent", ("dv_ratio",), "none"),
    Item("total_share", "Shares outstanding", ("total_share",), "shares"),
    Item("float_share", "Floating shares", ("float_share",), "shares"),
    Item("free_share", "Freely floating shares", ("free_share",), "shares"),
    Item("total_mv", "Market value, in yuan", ("total_mv",)),
    Item("circ_mv", "Market value of the floating shares, in yuan", ("circ_mv",)),
)
STATEMENT_ITEMS = (
    Item("revenue", "Revenue", ("income", "total_revenue")),
    Item("cost_of_revenue", "Cost of revenue", ("income", "oper_cost")),
    Item("operating_income", "Operating income", ("income", "operate_profit")),
    Item("income_tax", "Income tax expense", ("income", "income_tax")),
    Item("net_income", "Net income of the parent's shareholders", ("income", "n_income_attr_p")),
    Item("eps", "Basic earnings per share", ("income", "basic_eps"), "per-share"),
    Item("operating_cash_flow", "Cash flow from operations", ("cashflow", "n_cashflow_act")),
    Item("capex", "Capital expenditure", ("cashflow", "c_pay_acq_const_fiolta")),
    Item("assets", "Total assets", ("balancesheet", "total_assets"), is_balance=True),
    Item("cash", "Cash", ("balancesheet", "money_cap"), is_balance=True),
    Item("inventory", "Inventory", ("balancesheet", "inventories"), is_balance=True),
    Item("liabilities", "Total liabilities", ("balancesheet", "total_liab"), is_balance=True),
    Item(
        "equity", "Equity of the parent's shareholders", ("balancesheet", "total_hldr_eqy_exc_min_int"), is_balance=True
    ),
    Item("shares", "Shares outstanding", ("balancesheet", "total_share"), "shares", is_balance=True),
)


def load_daily_basic(stored: pa.Table | None, symbols: Collection[str], bars_of: Callable[[str], Rows]) -> Loaded:
    """Download `daily_basic` for each stock, from its first bar or from shortly before its last stored row."""
    numbers = {item.name: pa.float64() for item in DAILY_ITEMS}
    columns = pa.schema({"symbol": pa.string(), "known_at": pa.timestamp("us", "UTC")} | numbers)

    def download(service: Tushare, symbol: str, have: pa.Table | None) -> pa.Table:
        start = have["known_at"][-1].as_py().date() - OVERLAP if have else bars_of(symbol)["date"][0].item()
        reply = service.paged("daily_basic", symbol, start, "1d")
        if reply.empty:
            return columns.empty_table()
        reply = reply.drop_duplicates("trade_date").sort_values("trade_date")
        values = reply.reindex(columns=list(numbers)).astype(float)
        values[list(IN_TEN_THOUSANDS)] *= 10_000
        known_at = pd.to_datetime(reply["trade_date"], utc=True) + PUBLISHED
        return pa.Table.from_pandas(values.assign(symbol=symbol, known_at=known_at), columns, preserve_index=False)

    return _load(stored, columns, symbols, download)


def load_statements(stored: pa.Table | None, symbols: Collection[str]) -> Loaded:
    """Download each stock's consolidated income statements, cash flows and balance sheets."""

    def download(service: Tushare, symbol: str, have: pa.Table | None) -> pa.Table:
        endpoints = dict.fromkeys(item.sources[0] for item in STATEMENT_ITEMS)
        replies = {endpoint: service.query(endpoint, ts_code=symbol) for endpoint in endpoints}
        figures = [_figures(replies[item.sources[0]], item) for item in STATEMENT_ITEMS]
        return figures_table(symbol, figures, STATEMENT_ITEMS, ZONE)

    return _load(stored, schema(STATEMENT_ITEMS), symbols, download)


def _figures(reply: pd.DataFrame, item: Item) -> dict[FigureKey, float]:
    """Date each figure by its actual announcement. Flows run from the first of January.

    A correction that keeps the date of the original is left out, since it was not known on that date.
    """
    reply = reply.reindex(columns=["f_ann_date", "ann_date", "end_date", "update_flag", item.sources[1]])
    reply = reply.assign(announced=reply["f_ann_date"].fillna(reply["ann_date"]))
    reply = reply.dropna(subset=["announced", "end_date", item.sources[1]]).sort_values("update_flag", ascending=False)
    announced, ends = (
        pd.to_datetime(reply[name].astype("str")).dt.strftime("%F") for name in ("announced", "end_date")
    )
    counted = item.unit == "shares"  # A Chinese balance sheet is not restated for a later bonus issue.
    return {
        (day, end, "" if item.is_balance else f"{end[:4]}-01-01", counted): float(value)
        for day, end, value in zip(announced, ends, reply[item.sources[1]], strict=True)
    }


def _load(
    stored: pa.Table | None,
    columns: pa.Schema,
    symbols: Collection[str],
    download: Callable[[Tushare, str, pa.Table | None], pa.Table],
) -> Loaded:
    stocks: Sequence[str] = [
        symbol
        for symbol in sorted(symbols)
        if symbol.endswith((".SH", ".SZ", ".BJ")) and not is_index(symbol) and not FUND.fullmatch(symbol)
    ]
    if not stocks:
        raise FeaturestoreError("Tushare's fundamentals are for Chinese stocks, and the dataset has none.")
    service, companies, problems = Tushare(), by_symbol(stored, columns), []
    try:
        for symbol in stocks:
            if len(new := download(service, symbol, companies.get(symbol))):
                companies[symbol] = laid_over(companies.get(symbol), new.replace_schema_metadata())
    except (Throttled, Outage) as error:
        problems.append(f"Not all fundamentals were refreshed ({error}); run the build again for the rest.")
    if not companies:
        raise FeaturestoreError(" ".join(problems) or "Tushare has no fundamentals for the dataset's symbols.")
    return Loaded(joined(companies, columns), problems=problems)
