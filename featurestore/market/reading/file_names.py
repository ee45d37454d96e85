"""What a file's path says about its rows: a Hive partition, a symbol, or the period that it covers."""

import re
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np

from featurestore.market.reading import headers
from featurestore.market.sources.paths import SUFFIXES

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
YEAR = r"(?:19|20)\d\d"
MONTH_NAME = rf"(?:{'|'.join(MONTHS)})[a-z]*"
ONE_PERIOD = rf"(?:{YEAR}(?:[-_.]?(?:\d\d(?:[-_.]?\d\d)?|Q[1-4]|{MONTH_NAME}))?|{MONTH_NAME}[-_ ]?{YEAR})"
# A dot may not follow, since 2020.HK is a ticker.
PERIOD = re.compile(rf"(?:^|[-_ .])({ONE_PERIOD})(?:(?:[-_ ]+|[-_ ]to[-_ ])({ONE_PERIOD}))?(?=$|[-_ ])", re.IGNORECASE)
INTERVAL = r"\d{1,3}(?:[smhdw]|min|mins|minute|hour|day)|(?-i:[MHD]\d\d?)|daily|hourly|minute|monthly"
FILLER = r"data|bars|prices|history|ohlcv?|klines|candles"
DESCRIPTION = re.compile(rf"(?:(?:^|[-_ .]+)(?:{INTERVAL}|(?-i:{FILLER})))+[-_ .]*$", re.IGNORECASE)
NUMBERED_PART = re.compile(r"(?:^|[-_.])(?:part|chunk)[-_.]?\d+.*$|^data_\d+$|^[0-9a-f]{32}-\d+$| \(\d+\)$")
# A nightly file repeats a few earlier days, and a zone can move a bar across midnight.
OVERLAP, ZONE_SLACK = np.timedelta64(10, "D"), np.timedelta64(1, "D")


def stem(path: PurePath) -> str:
    """A file's name without the suffixes of its format: ``BRK.B`` for ``BRK.B.csv.gz``."""
    name = path.name
    while (dot := name.rfind(".")) > 0 and name[dot:].lower() in SUFFIXES:
        name = name[:dot]
    return name


def partitions(path: PurePath) -> dict[str, tuple[str, str | None]]:
    """The symbol and the date in a path's ``key=value`` folders, each with the key as it was written.

    Examples
    --------
    >>> partitions(PurePath("bars/ticker=%5EGSPC/year=2024/part-0.parquet"))
    {'symbol': ('ticker', '^GSPC')}
    """
    found: dict[str, tuple[str, str | None]] = {}
    for folder in path.parts[:-1]:
        key, equals, value = folder.partition("=")
        if equals and (meant := headers.meaning(key, "bars")) and meant[0] in ("symbol", "date"):
            found[meant[0]] = key, None if value in ("__HIVE_DEFAULT_PARTITION__", "NULL") else unquote(value)
    return found


def day_in_name(path: PurePath) -> str | None:
    """The one day that a file is named for, as in ``bars_20240304.csv``."""
    match = PERIOD.search(stem(path))
    span = _span(match[1]) if match and not match[2] else None
    return str(span[0]) if span and span[0] == span[1] else None


def symbol_in_name(path: PurePath, first: np.datetime64, last: np.datetime64) -> str:
    """Find the symbol of a file that has no symbol column.

    It is the file's name, without a period that the rows confirm. So ``ES_202403`` stays whole if it holds a year
    of bars, as a futures contract does. If nothing is left of the name, the nearest folder gives the symbol.

    Parameters
    ----------
    path : pathlib.PurePath
    first, last : numpy.datetime64
        The dates of the file's earliest and latest rows.

    Examples
    --------
    >>> days = np.datetime64("2024-12-01"), np.datetime64("2024-12-31")
    >>> [symbol_in_name(PurePath(path), *days) for path in ("KO-1d-2024-12.csv", "KO/2024/12.csv", "KO-2023.csv")]
    ['KO', 'KO', 'KO-2023']
    """
    name = stem(path)
    if re.fullmatch(r"[A-Z][A-Z0-9]*(?:\.[A-Z]+)?", name) and not PERIOD.search(name):
        return name  # Most files are named for a ticker and no more.
    names = [name, *(stem(folder) for folder in path.parents if folder.name)]
    if match := re.match(rf"(\d\d?/){{1,2}}(?={YEAR}/)", "/".join(names)):  # KO/2024/12/31.csv
        names = names[match[0].count("/") :]
    for depth, part in enumerate(names):
        left = NUMBERED_PART.sub("", _without_period(part, first, last))
        # A name such as data.csv is the symbol itself, unless its folder is written like a ticker.
        in_ticker_folder = depth + 1 < len(names) and re.fullmatch(r"[A-Z0-9^][A-Z0-9.=-]*", names[depth + 1])
        if left != part or depth or (in_ticker_folder and part.islower() and DESCRIPTION.match(part)):
            left = DESCRIPTION.sub("", left) or (
                "" if depth + 1 < len(names) and _may_go_up(left, names[depth + 1]) else left
            )
        if left and "=" not in left[:-2]:
            return left
    return name


def _may_go_up(description: str, folder: str) -> bool:
    """A folder of one symbol's files, named for nothing but `data`, should not take its parent's name."""
    return not re.fullmatch(FILLER, description) or not folder.islower()


def _without_period(name: str, first: np.datetime64, last: np.datetime64) -> str:
    for match in PERIOD.finditer(name):
        begins, ends = _span(match[1]), _span(match[2] or match[1])
        before, after = name[: match.start()], name[match.end() :]
        if not begins or not ends or (before and NUMBERED_PART.sub("", DESCRIPTION.sub("", after))):
            continue
        within = begins[0] - OVERLAP <= first and last <= ends[1] + ZONE_SLACK
        # A whole history is often named for the day on which it was downloaded.
        downloaded = re.fullmatch(r"\d{4}-\d\d-\d\d", match[1]) and -ZONE_SLACK <= ends[1] - last <= OVERLAP
        if (within and last >= begins[0] - OVERLAP) or downloaded:
            return (before + after).strip("-_ .")
    return name


def _span(period: str) -> tuple[np.datetime64, np.datetime64] | None:
    """The first and last day of a year, a quarter, a month or a day. None if there is no such date."""
    text = period.lower()
    digits = re.sub(r"\D", "", text)
    month = next((number for number, name in enumerate(MONTHS, 1) if name in text), None)
    length = 1
    if "q" in text:
        month, length = 3 * int(digits[4]) - 2, 3
    parts = [digits[:4], f"{month:02}"] if month else [digits[:4], digits[4:6], digits[6:8]]
    try:
        start = np.datetime64("-".join(filter(None, parts)))
    except ValueError:
        return None
    return start.astype("M8[D]"), (start + length).astype("M8[D]") - 1
