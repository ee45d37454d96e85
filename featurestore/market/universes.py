"""The named universes, and what `--universe` can mean. Imports nothing heavy."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from featurestore.errors import FeaturestoreError, unknown
from featurestore.market.symbols import canonical

LISTS = "unliftedq/index-constitution/main/history"


@dataclass(frozen=True)
class Index:
    """A named index.

    Parameters
    ----------
    size : int
        About how many members it has.
    calendar : str
        Its exchange's calendar.
    members, sectors, present : str, optional
        Paths on GitHub of its history, of its members' sectors, and of its present members with their dates of entry.
    codes : tuple of str
        Its codes at Tushare.
    reviewed : bool
        Whether its members change at least twice a year, so that a list without changes is out of date.
    """

    size: int
    calendar: str
    members: str | None = None
    sectors: str | None = None
    present: str | None = None
    codes: tuple[str, ...] = ()
    reviewed: bool = True


US_SECTORS = "datasets/s-and-p-500-companies/main/data/constituents.csv"
INDICES = {
    "sp500": Index(500, "XNYS", "fja05680/sp500/master/sp500_ticker_start_end.csv", US_SECTORS, US_SECTORS),
    "djia": Index(30, "XNYS", f"{LISTS}/dow30.csv", US_SECTORS, reviewed=False),
    "csi300": Index(300, "XSHG", f"{LISTS}/csi300.csv", codes=("000300.SH", "399300.SZ")),
    "csi500": Index(500, "XSHG", f"{LISTS}/csi500.csv", codes=("000905.SH",)),
    "sse50": Index(50, "XSHG", codes=("000016.SH",)),
}
NAMES = (*INDICES, "demo", "all")


def listed_symbols(universe: str) -> list[str] | None:
    """Give the symbols of a universe such as `AAPL,MSFT`, or None for a named one. A misspelt name is refused."""
    if universe in NAMES:
        return None
    near = get_close_matches(universe.lower(), INDICES, cutoff=0.75)
    wordy = re.fullmatch(r"[a-z&]+\d+|[a-z]{6,}", universe) and not re.fullmatch(r"s[hz]\d{6}|\w+usdt", universe)
    if "," not in universe and (wordy or (near and len(universe) > 4)):
        raise unknown("universe", universe, NAMES)
    symbols = sorted({canonical(symbol) for symbol in universe.split(",")} - {""})
    if not symbols:
        raise FeaturestoreError("--universe is empty; give a name such as sp500, or symbols such as AAPL,MSFT.")
    return symbols
