"""Whether a dataset has reached the latest finished session."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from featurestore.market import calendars
from featurestore.market.periods import by_period
from featurestore.numeric.arrays import DAY


def staleness(market: Mapping[str, Any]) -> list[str]:
    """Why a dataset is behind, if it is.

    Each calendar's members are held to that calendar's latest finished session. They are behind if none has its
    bar, if a tenth more of them lack it than lacked the bar before, or if most lack it. Members that the source has
    never priced do not count towards "most".

    Parameters
    ----------
    market : Mapping
        A manifest's `market`.
    """
    problems = []
    for calendar, reached in market.get("reached", {}).items():
        day, close = _last_due(calendar, market.get("interval", "1d"))
        members, priced = reached["members"], reached["priced"]
        if np.datetime64(reached["time"]) < close:
            problems.append(
                f"The bars end on {reached['date']}, before the close of {day}; run again once the source has it."
            )
        elif reached["lost"] > members / 10 or priced < min(members, reached["most_priced"]) / 2:
            problems.append(
                f"{members - priced} of {members} members have no bar on {day}; run again once the source has them."
            )
    return problems


def _last_due(calendar: str, interval: str) -> tuple[np.datetime64, np.datetime64]:
    """The date and close of the latest finished session or, for longer bars, week or month."""
    day, close = calendars.last_close(calendar)
    periods = by_period(calendars.sessions(calendar, day - 40 * DAY, day), interval)
    last = periods.close.searchsorted(close, side="right") - 1
    return periods.date[last], periods.close[last]
