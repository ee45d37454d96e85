"""Whether a dataset has reached the latest finished session."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from featurestore.market.calendars import last_close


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
        day, close = last_close(calendar)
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
