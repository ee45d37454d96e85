"""Companies' statements, as they were filed: from the SEC's companyfacts files, or from Tushare.

Each source gives a table with a row for each filing date and reported period (figures.py). Quarters and trailing years
are worked out from those rows when they are put on the bars, by events/periods.py.
"""

from featurestore.market.fundamentals.figures import FILED_COLUMNS, Item, Loaded
from featurestore.market.fundamentals.sec import load_sec
from featurestore.market.fundamentals.sec_items import sec_items
from featurestore.market.fundamentals.tushare import DAILY_ITEMS, STATEMENT_ITEMS, load_daily_basic, load_statements

__all__ = [
    "DAILY_ITEMS",
    "FILED_COLUMNS",
    "STATEMENT_ITEMS",
    "Item",
    "Loaded",
    "load_daily_basic",
    "load_sec",
    "load_statements",
    "sec_items",
]
