"""The time zone written after a time: an offset, a name such as US/Eastern, or an abbreviation such as EST."""

import re

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array

OFFSET = r"(?:GMT|UTC)? ?([+-])(\d\d?):?(\d\d)?"
# A clock, and then a zone. Java adds the zone's name in brackets and JavaScript in parentheses, after the offset.
ZONED_TIME = (
    r"^(.*(?:\d:\d\d(?::\d\d)?|T\d{4,6})(?:[.,]\d+)?(?: ?[AaPp][Mm]\b)?) ?"
    r"((?:GMT|UTC)? ?[+-]\d\d?(?::?\d\d)?|[A-Za-z]+(?:/[\w+-]+)+|(?![AaPp][Mm]$)[A-Z][A-Za-z]*)"
    r"(?: UTC| ?\[.*\]| \(.*\))?$"
)
# CST and IST are missing because each names several zones.
HOURS_FROM_UTC = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11},
}
REGIONS = {"ET": "America/New_York", "CT": "America/Chicago", "PT": "America/Los_Angeles"}


def split_zone(texts: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Separate each time from the zone that follows it.

    Returns
    -------
    clocks, zones : pandas.Series
        The text without its zone, and the zone, which is missing where there was none.

    Examples
    --------
    >>> [part[0] for part in split_zone(pd.Series(["20240304 09:30:00 US/Eastern"]))]
    ['20240304 09:30:00', 'US/Eastern']
    """
    parts = texts.str.extract(ZONED_TIME)
    return parts[0].fillna(texts), parts[1]


def to_utc(name: str, local: Array, zones: pd.Series) -> Array:
    """Convert wall-clock times to UTC, each by its own zone.

    A time that a clock change repeats or skips takes its later reading, so that nothing is known too early.

    Parameters
    ----------
    name : str
        The file's name, for messages.
    local : ndarray of datetime64[us], shape (rows,)
    zones : pandas.Series of str, shape (rows,)

    Returns
    -------
    ndarray of datetime64[us], shape (rows,)
    """
    instants = local.copy()
    for zone, rows in zones.groupby(zones).indices.items():
        if (minutes := _minutes_from_utc(zone)) is not None:
            instants[rows] -= np.timedelta64(minutes, "m")
            continue
        try:
            aware = pd.DatetimeIndex(local[rows]).tz_localize(
                REGIONS.get(zone, zone), ambiguous=False, nonexistent="shift_forward"
            )
        except KeyError, ValueError, OSError:
            raise FeaturestoreError(
                f"{name}: {zone!r} does not name one time zone; write an offset, or a name such as America/Chicago."
            ) from None
        instants[rows] = aware.tz_convert(None).to_numpy("M8[us]")
    return instants


def _minutes_from_utc(zone: str) -> int | None:
    if zone in HOURS_FROM_UTC:
        return 60 * HOURS_FROM_UTC[zone]
    match = re.fullmatch(OFFSET, zone)
    if not match or int(match[2]) > 14 or int(match[3] or 0) > 59:
        return None
    return int(f"{match[1]}1") * (60 * int(match[2]) + int(match[3] or 0))
