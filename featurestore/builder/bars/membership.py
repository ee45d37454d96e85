"""Get a recipe's members, sectors and renames.

Where the recipe names the same list as before and that list has gone, cannot be downloaded or looks half written, the
copy in the previous version is used.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from featurestore.builder.recipe import Recipe
from featurestore.errors import FeaturestoreError
from featurestore.market import calendars, lists, members
from featurestore.market import renames as renaming
from featurestore.market.list_files import ListFile, read_members, read_renames, read_sectors, signs_of_a_cut
from featurestore.market.members import ALWAYS, OPEN, MembershipInterval
from featurestore.market.renames import SHIPPED_RENAMES, Rename, Spans
from featurestore.market.sources.service import Outage
from featurestore.market.universes import INDICES
from featurestore.store.integrity import damage
from featurestore.store.manifest import Manifest
from featurestore.store.parts import read_parts
from featurestore.store.versions import Store

LONGEST_WITHOUT_CHANGE = np.timedelta64(270, "D")


@dataclass(frozen=True)
class Membership:
    """A dataset's universe, under the tickers that its bars have.

    Parameters
    ----------
    listed : list of MembershipInterval, or None
        The intervals as the list gives them. None if the universe has no list.
    listed_sectors : dict
        The sector of each ticker, as its list gives it.
    known_renames : list of Rename
        All renames that have happened.
    spans : mapping
        The first and last date of each ticker's stored and delivered bars.
    apart : collection of Rename
        The renames whose two tickers have turned out to be different series.
    kept : collection of str
        Tickers whose stored bars stay, though the list may no longer name them.
    settled : dict
        How each list was read.
    downloaded : bool
        Whether a list was asked for over the network.
    notes, problems : list of str
        What to tell the user. A problem makes the build exit with 1.
    """

    listed: list[MembershipInterval] | None
    listed_sectors: dict[str, str]
    known_renames: list[Rename]
    spans: Spans
    apart: Collection[Rename] = ()
    kept: Collection[str] = ()
    settled: dict[str, Any] = field(default_factory=dict)
    downloaded: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def with_bars(self, spans: Spans, apart: Collection[Rename] = ()) -> "Membership":
        """Give the same lists for other bars, such as those that a download has brought."""
        return replace(self, spans=spans, apart=apart)

    @cached_property
    def renames(self) -> list[Rename]:
        """The renames that the bars, the members and the user's own data follow."""
        return [one for one in renaming.renames_in_force(self.known_renames, self.spans) if one not in self.apart]

    @cached_property
    def intervals(self) -> list[MembershipInterval] | None:
        """The intervals under the tickers of their bars, or None if the universe has no list."""
        if self.listed is None:
            return None
        return members.renamed(self.listed, self.known_renames, self.spans, self.renames)

    @cached_property
    def sectors(self) -> dict[str, str]:
        """Each ticker's sector. A company has it under all of its tickers."""
        sectors = dict(self.listed_sectors)
        pairs = [(one.old, one.new) for one in self.known_renames if one not in self.apart]
        for source, target in (*pairs, *((new, old) for old, new in reversed(pairs))):
            if source in sectors:
                sectors.setdefault(target, sectors[source])
        return sectors

    @property
    def facts(self) -> dict[str, Any]:
        """What the version's manifest keeps under `market`."""
        return {"renames": renaming.to_json(self.renames), "lists": self.settled}

    def tickers(self, start: np.datetime64 | None = None) -> set[str]:
        """Give the tickers whose bars the listed universe needs from `start` on.

        Those are its members, their former tickers that have bars, and the later tickers that may get some.
        """
        wanted = {symbol for symbol, _, end in self.intervals or () if start is None or end > start}
        for rename in self.known_renames:
            wanted |= {rename.new} if rename.old in wanted else set()
        for rename in reversed(self.known_renames):
            wanted |= {rename.old} if rename.new in wanted and rename.old in self.spans else set()
        return wanted | set(self.kept)


def load_membership(
    recipe: Recipe, previous: Manifest | None, store: Store | None, cache: Path, *, frozen: bool, spans: Spans
) -> Membership:
    """Read or download a recipe's lists.

    Parameters
    ----------
    recipe : Recipe
        Its `universe`, `members`, `sectors` and `renames` say which lists.
    previous : Manifest, optional
        The version that the build starts from. With None, as under `--reload`, any list is taken as it is.
    store : Store
        The store that holds `previous`.
    cache : Path
        The folder for downloads.
    frozen : bool
        Whether to keep the previous version's lists wherever the recipe names the same ones.
    spans : mapping
        The first and last date of each ticker's stored and delivered bars.

    Returns
    -------
    Membership
    """
    loader = _Loader(recipe, previous, store, cache, frozen)
    renames = loader.renames()
    listed, kept = loader.members(renames), []
    if listed is not None and loader.is_remembered("universe", "members"):
        # A list that is edited in place may have lost rows unnoticed, so that alone never drops stored bars.
        former = {*(one.symbol for one in loader.stored[0]), *loader.before.get("kept", [])} & spans.keys()
        kept = sorted(former - Membership(listed, {}, renames, spans).tickers())
        loader.settled |= {"kept": kept} if kept else {}
    sectors = loader.sectors()
    return Membership(
        listed, sectors, renames, spans, (), kept, loader.settled, loader.downloaded, loader.notes, loader.problems
    )


class _Loader:
    """Reads the three lists of one build, and collects what is to be said about them."""

    def __init__(
        self, recipe: Recipe, previous: Manifest | None, store: Store | None, cache: Path, frozen: bool
    ) -> None:
        self.recipe, self.previous, self.cache, self.frozen = recipe, previous, cache, frozen
        self.index = INDICES.get(recipe.universe)
        self.before: Mapping[str, Any] = previous.market.get("lists", {}) if previous else {}
        self.stored: tuple[list[MembershipInterval], dict[str, str]] = ([], {})
        if previous and store:
            parts = previous.tables.get("candidates", previous.table("members")).parts
            self.stored = self.stored if damage(store, parts[0]) else members.from_table(read_parts(store, parts))
        self.members_file: lists.MemberFile | None = None
        self.settled: dict[str, Any] = {}
        self.downloaded = False
        self.notes: list[str] = []
        self.problems: list[str] = []

    def is_remembered(self, *keys: str) -> bool:
        previous = self.previous
        return previous is not None and all(previous.recipe.get(key) == getattr(self.recipe, key) for key in keys)

    def renames(self) -> list[Rename]:
        if self.recipe.renames:
            file = self._read("renames", read_renames, has_copy="content" in self.before.get("renames", {}))
            if file:
                self.settled["renames"]["content"] = renaming.to_json(file.content)
            found = renaming.from_json(self.settled["renames"]["content"])
        else:
            found = read_renames(SHIPPED_RENAMES).content if self.index and self.index.calendar == "XNYS" else []
        today = calendars.now().astype("M8[D]")
        return [rename for rename in found if rename.date <= today or rename.date == OPEN]

    def members(self, renames: list[Rename]) -> list[MembershipInterval] | None:
        listed_before = self.previous and self.previous.market["listed"] and self.is_remembered("universe", "members")
        stored = self.stored[0] if listed_before else []
        if self.recipe.members not in (None, "tushare"):
            file = self._read("members", read_members, has_copy=bool(stored), fault=lambda new: _shrunk(new, stored))
        elif self.index:
            file = None if self.frozen and stored else self._download(stored)
        else:
            return None
        if file is None:
            self._keep_settled("members")
            return stored
        self.members_file, intervals = file, file.content
        if file.form == "dated lists":  # They say nothing about the time before the first of them.
            first = min(one.start for one in intervals)
            intervals = members.joined([*intervals, *(one._replace(end=min(one.end, first)) for one in stored)])
        if self.index and self.index.calendar == "XSHG" and "opt-in" in file.sheet.headers:
            intervals = lists.mended_csi_list(intervals, self.index.size)
        return self._up_to_date(intervals, renames, stored) if self.downloaded else intervals

    def sectors(self) -> dict[str, str]:
        stored = self.stored[1] if self.is_remembered("sectors", "members") else {}
        if self.recipe.sectors:
            file = self._read("sectors", read_sectors, has_copy=bool(stored))
            return stored | (file.content if file else {})
        if self.recipe.members not in (None, "tushare"):
            if self.members_file is None:
                return stored
            has_sectors = "sector" in self.members_file.sheet.columns
            return read_sectors(Path(str(self.recipe.members)), self.settled["members"]).content if has_sectors else {}
        if not self.index or self.frozen:
            return stored if self.index else {}
        try:
            return stored | lists.index_sectors(self.recipe.universe, self.cache)
        except Outage as error:
            self.notes.append(f"Sectors were not refreshed, because {error}; --sectors takes a file.")
            return stored

    def _read[Content](
        self,
        key: str,
        read: Callable[[Path, Mapping[str, Any]], ListFile[Content]],
        *,
        has_copy: bool,
        fault: Callable[[ListFile[Content]], str | None] = lambda file: None,
    ) -> ListFile[Content] | None:
        """Read the file that the recipe names under `key`. None means that the stored copy is to be used."""
        path, replaceable = Path(getattr(self.recipe, key)), has_copy and self.is_remembered(key)
        before = self.before.get(key, {}) if self.is_remembered(key) else {}
        if replaceable and (self.frozen or not path.exists()):
            self._keep_settled(key)
            return None
        file = read(path, before)
        if replaceable and (reason := (before and signs_of_a_cut(file, before)) or fault(file)):
            self.problems.append(
                f"{path.name} {reason}, so it may be half written, and the stored {key} were kept; export it again, "
                f"or if it is right, give it to --{key} under another file name."
            )
            self._keep_settled(key)
            return None
        self._accept(key, file)
        return file

    def _download(self, stored: list[MembershipInterval]) -> lists.MemberFile | None:
        self.downloaded, name = True, self.recipe.universe
        try:
            file = lists.index_members(name, self.cache, tushare=bool(self.recipe.members))
            if reason := _shrunk(file, stored):
                raise Outage(f"the downloaded list {reason}")
        except Outage as error:
            if not stored:
                raise FeaturestoreError(f"Cannot get the members of {name} ({error}); give --members FILE.") from error
            self.notes.append(f"Kept the stored members, because {error}.")
            return None
        self._accept("members", file)
        return file

    def _up_to_date(
        self, history: list[MembershipInterval], renames: list[Rename], stored: list[MembershipInterval]
    ) -> list[MembershipInterval]:
        """Continue a downloaded history that lags behind its index, or else say that it does."""
        known_until = members.last_change(history)
        try:
            present = lists.present_members(self.recipe.universe, self.cache)
        except Outage:  # The same file has the sectors, whose note names the outage.
            present = {}
            if members.last_change(stored) > known_until:
                return stored
        if max(present.values(), default=ALWAYS) > known_until:
            self.notes.append(
                f"The member history ends on {known_until}; later entries come from the list of present members, "
                "and later exits are dated no earlier than they can have been known."
            )
            return lists.brought_up_to_date(members.renamed(history, renames, {}), present, stored)
        if self.index and self.index.reviewed and calendars.now() - known_until > LONGEST_WITHOUT_CHANGE:
            self.notes.append(f"The member list has no change after {known_until}; --members takes a newer file.")
        return history

    def _accept(self, key: str, file: ListFile[Any]) -> None:
        self.settled[key] = file.settled
        if any(self.before.get(key, {}).get(name) != file.settled[name] for name in ("form", "rows")):
            self.notes.append(file.note(key.capitalize()))

    def _keep_settled(self, key: str) -> None:
        self.settled |= {key: self.before[key]} if key in self.before else {}


def _shrunk(file: lists.MemberFile, stored: list[MembershipInterval]) -> str | None:
    """Say so if a list has under half of the stored symbols. Of dated lists, only the newest is compared."""
    new, old = (
        len({one.symbol for one in intervals if file.form != "dated lists" or one.end == OPEN})
        for intervals in (file.content, stored)
    )
    return f"names {new:,} symbols, and named {old:,}" if 2 * new < old else None
