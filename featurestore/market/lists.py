"""Download the member and sector lists of the named indices, and mend their known faults."""

import datetime
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from featurestore import disk
from featurestore.errors import FeaturestoreError
from featurestore.market import calendars
from featurestore.market.list_files import ListFile, read_members, read_sectors
from featurestore.market.members import ALWAYS, OPEN, MembershipInterval, headcount, joined, last_change
from featurestore.market.sources.service import Outage
from featurestore.market.sources.tushare import Tushare
from featurestore.market.universes import INDICES, Index
from featurestore.numeric.arrays import DAY

GITHUB = "https://raw.githubusercontent.com/"
FRESH_SECONDS = 20 * 3600
FRIDAY_DATING_BEGAN = np.datetime64("2021-01-01")
MemberFile = ListFile[list[MembershipInterval]]


def index_members(name: str, cache: Path, *, tushare: bool = False) -> MemberFile:
    """Download an index's history.

    Parameters
    ----------
    name : str
        A key of `INDICES`.
    cache : Path
        The cache folder, in which a download stays fresh for 20 hours.
    tushare : bool
        Whether to ask Tushare, even if GitHub has a list.

    Returns
    -------
    ListFile

    Raises
    ------
    Outage
        If the list cannot be downloaded, or does not have about the index's size today.
    """
    index = INDICES[name]

    def checked(file: MemberFile) -> MemberFile:
        if not _has_size(file.content, index):
            raise Outage(f"the downloaded list has {_count_today(file.content)} members today, not about {index.size}")
        return file

    if index.members and not tushare:
        return _download(index.members, cache, lambda path: checked(read_members(path)))
    if not index.codes:
        raise FeaturestoreError(f"Tushare has no member list of {name}; leave out --members, or give a file.")
    lists = Tushare().index_members(index.codes, cache / "lists")
    # A list that was cut short would end the intervals of all the members that it lacks.
    lists = lists[lists.groupby("trade_date")["con_code"].transform("size") >= 0.9 * index.size]
    if lists.empty:
        raise Outage(f"Tushare gave no list of about {index.size} members")
    file = checked(read_members(lists))
    return replace(file, sheet=replace(file.sheet, name="Tushare"))


def index_sectors(name: str, cache: Path) -> dict[str, str]:
    """Download the sectors of an index's present members, if it has such a list. Raises Outage on failure."""
    location = INDICES[name].sectors
    return _download(location, cache, read_sectors).content if location else {}


def present_members(name: str, cache: Path) -> dict[str, np.datetime64]:
    """Download the day on which each present member joined, if the index has a whole list of them."""
    index = INDICES[name]
    if not index.present:
        return {}
    intervals = _download(index.present, cache, read_members).content
    return {one.symbol: one.start for one in intervals} if _has_size(intervals, index) else {}


def brought_up_to_date(
    history: Sequence[MembershipInterval], present: Mapping[str, np.datetime64], stored: Sequence[MembershipInterval]
) -> list[MembershipInterval]:
    """Continue a history with a newer list of the present members.

    That list says when each member joined, and not when the others left. A missing member is taken to have stayed
    until the latest entry, since to guess an earlier day would drop it with hindsight.

    Parameters
    ----------
    history : sequence of MembershipInterval
        The history, under today's tickers.
    present : mapping
        The day on which each present member joined.
    stored : sequence of MembershipInterval
        The previous version's intervals, whose exits stay as they were.

    Returns
    -------
    list of MembershipInterval
        `history` itself, if no member joined after its last change.
    """
    known_until, latest_entry = last_change(history), max(present.values(), default=ALWAYS)
    if latest_entry <= known_until:
        return list(history)
    still_open = {one.symbol for one in history if one.end == OPEN}
    exits = {one.symbol: one.end for one in stored if known_until < one.end < OPEN}
    ended = [
        one._replace(end=exits.get(one.symbol, latest_entry)) if one.end == OPEN and one.symbol not in present else one
        for one in history
    ]
    entries = [(symbol, max(day, known_until), OPEN) for symbol, day in present.items() if symbol not in still_open]
    passed_through = [one for one in stored if one.start > known_until and one.symbol not in present]
    return joined([*ended, *entries, *(one._replace(end=min(one.end, latest_entry)) for one in passed_through)])


def mended_csi_list(intervals: Sequence[MembershipInterval], size: int) -> list[MembershipInterval]:
    """Mend the two known faults of the published CSI 300 and CSI 500 lists.

    From 2021 they date a regular review on its Friday, though it takes effect after that day's close. And a few rows
    have no start. Each of those is given the start that best keeps the index at its size.
    """

    def effective(day: np.datetime64) -> np.datetime64:
        date = datetime.date.fromisoformat(str(day))
        return day + 3 * DAY if day >= FRIDAY_DATING_BEGAN and date.weekday() == 4 and date.month in (6, 12) else day

    moved = [MembershipInterval(symbol, effective(start), effective(end)) for symbol, start, end in intervals]
    dated = [one for one in moved if one.start != ALWAYS]
    undated = sorted((one for one in moved if one.start == ALWAYS), key=lambda one: one.end)
    if len(undated) > size / 10:
        return moved
    days = np.unique([day for one in moved for day in one[1:] if day != ALWAYS])
    for one in undated:
        earlier = days[days < one.end]
        lengths = np.diff(np.append(earlier, one.end)).astype(int)
        # For each possible start: the days on which it fills a vacancy, less those on which it is one too many.
        fit = np.cumsum(np.where(headcount(dated, earlier) < size, lengths, -lengths)[::-1])[::-1]
        dated += [one._replace(start=earlier[fit.argmax()])] if fit.max(initial=0) > 0 else []
    return joined(dated)


def _count_today(intervals: Sequence[MembershipInterval]) -> int:
    return int(headcount(intervals, np.array([calendars.now()], "M8[D]"))[0])


def _has_size(intervals: Sequence[MembershipInterval], index: Index) -> bool:
    return abs(_count_today(intervals) - index.size) <= index.size / 10


def _download[Content](location: str, cache: Path, read: Callable[[Path], Content]) -> Content:
    """Read a list from the cache or from GitHub. A download replaces the cached copy only if it can be read."""
    import requests

    path = cache / "lists" / location.replace("/", "_")
    if path.exists() and time.time() - path.stat().st_mtime < FRESH_SECONDS:
        return read(path)
    try:
        reply = requests.get(GITHUB + location, timeout=30)
        reply.raise_for_status()
    except requests.RequestException as error:
        raise Outage(f"{GITHUB + location} gave {type(error).__name__}") from error
    path.parent.mkdir(parents=True, exist_ok=True)
    with disk.replacing(path) as temporary:
        temporary.write_bytes(reply.content)
        try:
            read(temporary)
        except FeaturestoreError as error:
            raise Outage(str(error).replace(temporary.name, location)) from error
    return read(path)
