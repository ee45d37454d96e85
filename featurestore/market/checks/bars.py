"""Find missing bars, impossible bars, and prices that stand still."""

from collections.abc import Iterator

import numpy as np

from featurestore.market.calendars import Sessions
from featurestore.market.checks.series import Finding
from featurestore.numeric.arrays import Rows, changes, lagged, runs

LONG_RUN = 5


def bar_faults(bars: Rows, sessions: Sessions) -> Iterator[Finding]:
    """Check one listing's bars against its calendar, and each bar against itself.

    Only an impossible bar is serious, since halts and thin trading produce the others too.
    """
    dates, session = bars["date"], sessions.find(bars["date"])
    missing = np.diff(session, prepend=session[0]) - 1
    for row in np.flatnonzero(missing > 0):
        yield Finding(dates[row], "gap", f"no bars in the {missing[row]} sessions before", serious=False)

    starts = np.flatnonzero(changes(dates))
    if len(starts) < len(dates):
        hours = ((sessions.close - sessions.resume) + (sessions.pause - sessions.open))[session[starts]].astype(float)
        counts = np.diff(starts, append=len(dates))
        usual = np.median(counts / hours) * hours
        for day in np.flatnonzero(counts < usual / 2):
            detail = f"{counts[day]} bars, where about {usual[day]:.0f} are usual"
            yield Finding(dates[starts[day]], "short session", detail, serious=False)

    top, bottom = np.maximum(bars["open"], bars["close"]), np.minimum(bars["open"], bars["close"])
    for row in np.flatnonzero((top - bars["high"] > 1e-6 * np.abs(top)) | (bars["low"] - bottom > 1e-6 * np.abs(top))):
        yield Finding(dates[row], "impossible bar", "its open or close lies outside its high and low")

    unmoved = (bars["high"] == bars["low"]) & (bars["close"] == lagged(bars["close"]))
    for fault, applies in (("stale run", unmoved), ("zero-volume run", bars["volume"] == 0)):
        for run in runs(applies):
            if applies[run.start] and run.stop - run.start >= LONG_RUN:
                yield Finding(dates[run.start], fault, f"{run.stop - run.start} bars", serious=False)
