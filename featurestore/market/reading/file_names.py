"""What a file's path says about its rows: a Hive partition, a symbol, or the period that it covers."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np

from featurestore.market.reading import headers
from featurestore.market.sources.paths import SUFFIXES
from featurestore.numeric.arrays import DAY, later_period

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
YEAR = r"(?:19|20)\d\d"
MONTH_NAME = rf"(?:{'|'.join(MONTHS)})[a-z]*"
ONE_PERIOD = (
    rf"(?:{YEAR}(?:[-_.]?(?:\d\d(?:[-_.]?\d\d)?|Q[1-4]|M\d\d|{MONTH_NAME}))?|(?:{MONTH_NAME}[-_ ]?|\d\d[-_]){YEAR})"
)
# A dot may not follow, since 2020.HK is a ticker.
PERIOD = re.compile(rf"(?:^|[-_ .])({ONE_PERIOD})(?:(?:[-_ ]+|[-_ ]to[-_ ])({ONE_PERIOD}))?(?=$|[-_ ])", re.IGNORECASE)
INTERVAL = r"\d{1,3}(?:[smhdw]|min|mins|minute|hour|day)|(?-i:[MHD]\d\d?)|daily|hourly|minute|monthly"
FILLER = r"data|bars|prices|history|ohlcv?|klines|candles"
DESCRIPTION = re.compile(rf"(?:(?:^|[-_ .]+)(?:{INTERVAL}|(?-i:{FILLER})))+[-_ .]*$", re.IGNORECASE)
NUMBERED_PART = re.compile(r"(?:^|[-_.])(?:part|chunk)[-_.]?\d+.*$|^data_\d+$|^[0-9a-f]{32}-\d+$| \(\d+\)$")
TICKER = re.compile(r"[A-Z0-9^][A-Z0-9.=-]*")
PARTITION = re.compile(r"\w+=(?![XF]$)")  # Yahoo's currencies and futures end in =X and =F.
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


def symbol_in_name(path: PurePath, first: np.datetime64, last: np.datetime64, default: str | None = None) -> str:
    """Find the symbol of a file that has no symbol column.

    It is the file's name, without a period that the rows confirm. So ``ES_202403`` stays whole if it holds a year
    of bars, as a futures contract does. If nothing is left of the name, the nearest folder gives the symbol.

    Parameters
    ----------
    path : pathlib.PurePath
    first, last : numpy.datetime64
        The dates of the file's earliest and latest rows.
    default : str, optional
        The symbol to use if the path names none, as ``bars/2024-12.csv`` does not.

    Examples
    --------
    >>> days = np.datetime64("2024-12-01"), np.datetime64("2024-12-31")
    >>> [symbol_in_name(PurePath(path), *days) for path in ("KO-1d-2024-12.csv", "KO/2024/12.csv", "KO-2023.csv")]
    ['KO', 'KO', 'KO-2023']
    """
    name = stem(path)
    if name[0].isalpha() and re.fullmatch(r"[A-Z0-9]+(?:\.[A-Z]+)?", name) and not PERIOD.search(name):
        return name  # Most files are named for a ticker and no more.
    folders = [stem(folder) for folder in path.parents if folder.name and not PARTITION.match(folder.name)]
    if own := _without_part(name, folders, first, last):
        return own
    for folder in folders:
        if re.fullmatch(FILLER, folder):
            return default or folder
        if (
            left := DESCRIPTION.sub("", _without_period(folder, first, last))
            if not re.fullmatch(r"\d\d?", folder)
            else ""
        ):
            return left
    return default or name


def _without_part(name: str, folders: Sequence[str], first: np.datetime64, last: np.datetime64) -> str:
    """Remove from a file's name whatever says only which part of a symbol's history it holds."""
    if re.match(rf"(\d\d?/){{1,2}}{YEAR}/", "/".join([name, *folders, ""])):  # KO/2024/12/31.csv
        return ""
    left = NUMBERED_PART.sub("", _without_period(name, first, last))
    # A name such as data.csv is the symbol itself, unless its folder is written like a ticker.
    is_generic = name.islower() and DESCRIPTION.match(name) and folders and TICKER.fullmatch(folders[0])
    return DESCRIPTION.sub("", left) if left != name or is_generic else name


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
    text = re.sub(r"^(\d\d)[-_](\d{4})$", r"\2-\1", period.lower())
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
    return start.astype("M8[D]"), later_period(start, length).astype("M8[D]") - DAY
