"""The named universes, and what `--universe` can mean. Imports nothing heavy."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from featurestore.errors import FeaturestoreError, unknown
from featurestore.market.symbols import canonical

LISTS = "unliftedq/index-constitution/main/history"


@dataclass(frozen=True)
class Index:
    """`members` and `sectors` are paths on GitHub; `codes` name the index at Tushare."""

    size: int
    calendar: str
    members: str | None = None
    sectors: str | None = None
    codes: tuple[str, ...] = ()


US_SECTORS = "datasets/s-and-p-500-companies/main/data/constituents.csv"
INDICES = {
    "sp500": Index(500, "XNYS", "fja05680/sp500/master/sp500_ticker_start_end.csv", US_SECTORS),
    "djia": Index(30, "XNYS", f"{LISTS}/dow30.csv", US_SECTORS),
    "csi300": Index(300, "XSHG", f"{LISTS}/csi300.csv", codes=("000300.SH", "399300.SZ")),
    "csi500": Index(500, "XSHG", f"{LISTS}/csi500.csv", codes=("000905.SH",)),
    "sse50": Index(50, "XSHG", codes=("000016.SH",)),
}
NAMES = (*INDICES, "demo", "all")


def listed_symbols(universe: str) -> list[str] | None:
    """The symbols of `AAPL,MSFT`, or None for a named universe. A near miss of a name is an error."""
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
