"""Which versions use each part, kept in one file so that `gc` reads only the manifests that are new to it.

The file only saves time. It names each manifest's size and date, and is made anew if any of them has changed.
"""

import json
from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from featurestore.errors import FeaturestoreError
from featurestore.store.versions import Store

EVERY = 16
CHUNK = 64


@dataclass
class Uses:
    """An index of the parts that a dataset's versions use.

    Attributes
    ----------
    versions : dict
        For each version, oldest first: its manifest file's size and date, and when the version was created.
    spans : list
        Each is a first version, a last version, and the paths of parts that every version in that range uses.
    """

    versions: dict[int, tuple[int, int, str]] = field(default_factory=dict)
    spans: list[tuple[int, int, list[str]]] = field(default_factory=list)

    @classmethod
    def of(cls, store: Store, name: str) -> "Uses":
        """Read a dataset's saved index, and bring it up to date from the manifests that it lacks."""
        listed = store.files.stats(f"{store.folder(name)}/versions")
        present = {version: listed[f"{version:06}.json"] for version in store.numbers(listed)}
        uses = cls._saved(store, name)
        newest = max(uses.versions, default=0)
        if any(uses.versions.get(version, ())[:2] != found for version, found in present.items() if version <= newest):
            uses, newest = cls(), 0
        fresh = [version for version in present if version > newest]
        for start in range(0, len(fresh), CHUNK):
            for manifest in store.files.map(
                lambda version: store.manifest(name, version), fresh[start : start + CHUNK]
            ):
                uses._extend(newest, newest := manifest.version, {part.path for part in manifest.parts()})
                uses.versions[newest] = (*present[newest], manifest.created)
        uses.versions = {version: uses.versions[version] for version in present}
        return uses

    def parts(self, versions: Collection[int]) -> set[str]:
        """The paths of the parts that any of some versions uses."""
        return {path for _, _, paths in self._spans_of(versions) for path in paths}

    def save(self, store: Store, name: str) -> None:
        """Write the index to the store."""
        state = {"versions": list(self.versions.items()), "spans": self._spans_of(self.versions)}
        store.files.write(f"{store.folder(name)}/uses", json.dumps(state, separators=(",", ":")).encode())

    @classmethod
    def _saved(cls, store: Store, name: str) -> "Uses":
        try:
            state = json.loads(store.files.read(f"{store.folder(name)}/uses") or b"")
            return cls({version: tuple(facts) for version, facts in state["versions"]}, state["spans"])
        except ValueError, KeyError, TypeError:
            return cls()

    def _spans_of(self, versions: Collection[int]) -> list[tuple[int, int, list[str]]]:
        """The spans that include any of some versions, each cut off at the newest of those versions."""
        ordered = [*sorted(versions), 1 << 62]
        newest = max(versions, default=0)
        return [
            (first, min(last, newest), paths)
            for first, last, paths in self.spans
            if ordered[bisect_left(ordered, first)] <= last
        ]

    def _extend(self, previous: int, version: int, used: set[str]) -> None:
        """Add a version. Spans are sorted by their ends, so those that reach the previous version come last."""
        ended, going_on = [], []
        while self.spans and self.spans[-1][1] == previous:
            first, _, paths = self.spans.pop()
            ended.append((first, previous, [path for path in paths if path not in used]))
            going_on.append((first, version, [path for path in paths if path in used]))
        new = sorted(used.difference(*(paths for _, _, paths in going_on)))
        self.spans += [span for span in (*ended, *going_on, (version, version, new)) if span[2]]


def keep_up(store: Store, name: str, version: int) -> None:
    """Save the index after every sixteenth version, so that neither a build nor `gc` reads many manifests."""
    if version % EVERY == 0:
        with suppress(OSError, FeaturestoreError):  # The version stands, and gc names a damaged manifest.
            Uses.of(store, name).save(store, name)
