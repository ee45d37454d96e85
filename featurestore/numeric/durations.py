"""Read a length of time that a user wrote, such as `90D`."""

import re

import numpy as np
import pandas as pd

from featurestore.errors import FeaturestoreError


def duration(given: object) -> np.timedelta64:
    """Read a length of time.

    Parameters
    ----------
    given : str or timedelta
        A length such as "90D", "12h" or "30min". A bare number and "1M" are refused, because pandas would read them
        as nanoseconds and as one minute.

    Returns
    -------
    timedelta64
        The length in microseconds.

    Examples
    --------
    >>> bool(duration("2D") == np.timedelta64(48, "h"))
    True
    """
    text = re.sub(r"(?<=\d)\s*([dw])$", lambda unit: unit[1].upper(), str(given))
    length = pd.NaT if re.fullmatch(r"[-+\d.]*(\s*[mM])?", text) else pd.to_timedelta(text, errors="coerce")
    if pd.isna(length) or length < pd.Timedelta(0):
        raise FeaturestoreError(f"{given!r} is no length of time; write it as 90D, 12h or 30min.")
    return length.as_unit("us").to_timedelta64()
