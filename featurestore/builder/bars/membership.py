"""Getting a recipe's members and sectors. A list named as before that cannot be had is the previous version's."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featurestore.builder.bars.request import IngestRequest
from featurestore.errors import FeaturestoreError
from featurestore.market import lists, members
from featurestore.market.members import SHIPPED_RENAMES, MembershipInterval
from featurestore.market.sources.service import Outage
from featurestore.market.universes import INDICES


@dataclass
class Membership:
    """With `frozen`, nothing is fetched. `downloaded` says afterwards whether a list was asked for."""

    context: IngestRequest
    frozen: bool
    notes: list[str]
    downloaded: bool = False

    def __post_init__(self) -> None:
        self.recipe = recipe = self.context.recipe
        self.index = recipe.universe if recipe.universe in INDICES else None
        self.file = Path(recipe.members) if recipe.members and recipe.members != "tushare" else None

    def spells(self, held: list[MembershipInterval] | None) -> list[MembershipInterval] | None:
        """None where the universe has no list."""
        if held is not None and self._from_version(self.file, "universe", "members", "renames"):
            return held
        if self.file:
            return members.read_spells(self.file)
        if not self.index:
            return None
        self.downloaded = True
        try:
            return lists.index_spells(self.index, self.context.cache, tushare=bool(self.recipe.members))
        except Outage as error:
            if held is None or not self._remembered("universe", "members"):
                raise FeaturestoreError(
                    f"Cannot get the members of {self.index} ({error}); give --members FILE."
                ) from error
            self.notes.append(f"Kept the stored members, because {error}.")
            return held

    def renamed(
        self, spells: list[MembershipInterval], priced: dict[str, np.datetime64]
    ) -> tuple[list[MembershipInterval], set[str]]:
        """The spells under today's tickers, and all the former tickers."""
        shipped = self.index and INDICES[self.index].calendar == "XNYS"
        file = self.recipe.renames or (SHIPPED_RENAMES if shipped else None)
        changes = members.read_renames(Path(file)) if file else []
        return members.renamed(spells, changes, priced) if changes else spells, {old for _, old, _ in changes}

    def sectors(self, held: dict[str, str]) -> dict[str, str]:
        own, listed = Path(self.recipe.sectors) if self.recipe.sectors else None, self.file
        if held and self._from_version(own or listed, "sectors", "members"):
            return held
        if source := own or (listed if listed and listed.exists() and members.has_sectors(listed) else None):
            return members.read_sectors(source)
        if not self.index or listed or self.frozen:
            return {}
        try:
            return held | lists.index_sectors(self.index, self.context.cache)
        except Outage as error:
            self.notes.append(f"Sectors were not refreshed, because {error}; --sectors takes a file.")
            return held

    def _remembered(self, *keys: str) -> bool:
        previous = self.context.previous
        return previous is not None and all(previous.recipe.get(key) == getattr(self.recipe, key) for key in keys)

    def _from_version(self, path: Path | None, *keys: str) -> bool:
        return self._remembered(*keys) and (self.frozen or (path is not None and not path.exists()))
