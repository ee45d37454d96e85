"""Whether a dataset has reached the latest finished session."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from featurestore.market.calendars import last_close


def staleness(market: Mapping[str, Any]) -> list[str]:
    """Why a dataset lacks its calendar's latest finished session, if it does."""
    day, close = last_close(market["calendar"])
    if np.datetime64(market["last_time"]) < close:
        return [f"The bars end on {market['last_date']}, before the close of {day}; run again once the source has it."]
    (_, unpriced, count), (_, before, _) = market["unpriced"]["last"], market["unpriced"]["previous"]
    if unpriced - before > count / 10:
        return [f"{unpriced} of {count} members have no bar on {day}; run again once the source has them."]
    return []
