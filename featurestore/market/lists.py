"""Downloading the member and sector lists of the named indices."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from featurestore import disk
from featurestore.errors import FeaturestoreError
from featurestore.market import calendars, members
from featurestore.market.members import MembershipInterval
from featurestore.market.sources.service import Outage
from featurestore.market.sources.tushare import Tushare
from featurestore.market.universes import INDICES

GITHUB = "https://raw.githubusercontent.com/"
FRESH_SECONDS = 20 * 3600
Content = TypeVar("Content")


def index_spells(name: str, cache: Path, *, tushare: bool = False) -> list[MembershipInterval]:
    """An index's history, checked against its known size. Raises Outage if it cannot be had."""
    index = INDICES[name]

    def checked(spells: list[MembershipInterval]) -> list[MembershipInterval]:
        count = members.headcount(spells, np.array([calendars.now()], "M8[D]"))[0]
        if abs(count - index.size) > index.size / 10:
            raise Outage(f"the downloaded list has {count} members today, not about {index.size}")
        return spells

    if index.members and not tushare:
        return _download(index.members, cache, lambda path: checked(members.read_spells(path)))
    if not index.codes:
        raise FeaturestoreError(f"Tushare has no member list of {name}; leave out --members, or give a file.")
    lists = Tushare().index_members(index.codes, cache / "lists")
    # A list that was cut short would end the spells of all that it lacks.
    lists = lists[lists.groupby("trade_date")["con_code"].transform("size") >= 0.9 * index.size]
    return checked(members.read_spells(lists) if len(lists) else [])


def index_sectors(name: str, cache: Path) -> dict[str, str]:
    location = INDICES[name].sectors
    return _download(location, cache, members.read_sectors) if location else {}


def _download(location: str, cache: Path, read: Callable[[Path], Content]) -> Content:
    """A copy replaces the cached one only once it has been read without fault."""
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
            return read(temporary)
        except FeaturestoreError as error:
            raise Outage(str(error).replace(temporary.name, location)) from error
