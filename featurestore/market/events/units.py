"""The units of a user's columns. A split changes a value per share and a number of shares, and leaves the others."""

import re
from typing import Literal

from featurestore.errors import unknown

EventUnit = Literal["per-share", "shares", "money", "none"]
UNITS: tuple[EventUnit, ...] = ("per-share", "shares", "money", "none")
ADJUSTED_UNITS: dict[str, EventUnit] = {"adjusted-per-share": "per-share", "adjusted-shares": "shares"}
# Which splits a column's values allow for: none after they were "published", the same as the source's prices
# ("adjusted"), or those that the company's own filings show and the bars do not ("filed").
SplitBasis = Literal["published", "adjusted", "filed"]
# The words in a column's name that show its unit. The first match counts, so `eps_growth` has none.
WORDS: dict[EventUnit, str] = {
    "none": "pct|percent|percentage|ratio|rate|growth|yoy|qoq|yield|margin|score|rank|rating|sentiment|tone|return|"
    "surprise_pct|sue|zscore|count|flag|id|analysts|pe|pb|ps|roe|roa|beta|prob|probability|weight|signal|alpha",
    "per-share": r"eps|dps|bvps|cfps|navps|epspxq|epsfxq|per_share|pershare|price|每股\w*",
    "shares": r"shares|shrout|total_share|float_share|\w*股本",
    "money": r"revenue|revenues|sales|net_income|ebit|ebitda|assets|liabilities|debt|capex|"
    r"market_cap|mcap|净利润|营业收入",
}


def implied_unit(name: str) -> EventUnit | None:
    """Give the unit that a column's name shows, or None if it shows none.

    Examples
    --------
    >>> [implied_unit(name) for name in ("eps_adj", "eps_growth", "shares_sold", "value")]
    ['per-share', 'none', 'shares', None]
    """
    return next((unit for unit, words in WORDS.items() if re.search(rf"(^|_)({words})(_|$)", name)), None)


def given_unit(text: str) -> EventUnit:
    """Read a unit as a user wrote it, such as `per share`.

    Parameters
    ----------
    text : str
        The unit. An unknown one is refused, with the nearest valid one.

    Returns
    -------
    str
        Its standard spelling.

    Examples
    --------
    >>> given_unit("per share")
    'per-share'
    """
    for unit in UNITS:
        if unit == _spelled(text):
            return unit
    raise unknown("unit", text, UNITS)


def given_unit_and_basis(text: str) -> tuple[EventUnit, SplitBasis]:
    """Read the unit of a user's own column, which may also say that the values are adjusted like the prices.

    Examples
    --------
    >>> given_unit_and_basis("adjusted per share"), given_unit_and_basis("shares")
    (('per-share', 'adjusted'), ('shares', 'published'))
    """
    if (spelled := _spelled(text)) in ADJUSTED_UNITS:
        return ADJUSTED_UNITS[spelled], "adjusted"
    if spelled not in UNITS:
        raise unknown("unit", text, [*UNITS, *ADJUSTED_UNITS])
    return given_unit(text), "published"


def _spelled(text: str) -> str:
    return re.sub(r"[ _]", "-", text.strip().lower())
