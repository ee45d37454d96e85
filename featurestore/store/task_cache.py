"""Which parts each finished task gave. This cache only saves time: without it, a build computes them again."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from featurestore.store.integrity import damage
from featurestore.store.manifest import Manifest, Part
from featurestore.store.versions import Store


@dataclass(frozen=True)
class TaskCache:
    """`intact` lists the parts that are known to be sound; any other is hashed before it is reused.

    `known` has the part of each task of a dataset's last build, which saves opening a file for each of them.
    """

    store: Store
    intact: Collection[str] = ()
    known: Mapping[str, Part] = field(default_factory=dict)

    @classmethod
    def after(cls, store: Store, base: Manifest | None, intact: Collection[str]) -> "TaskCache":
        """Open the cache for a build that starts from `base`, of whose parts `intact` are sound."""
        if base is None:
            return cls(store, intact)
        parts = {_place(part): part for part in base.parts() if part.path in intact}
        try:
            noted = json.loads(store.files.read(_note(store, base.name)) or b"")
            return cls(store, intact, {key: parts[place] for key, place in noted.items() if place in parts})
        except ValueError:
            return cls(store, intact)

    def note_build(self, name: str, finished: Mapping[str, Part]) -> None:
        """List in one file the part of each task of a dataset's build, for `after`."""
        noted = {key: _place(part) for key, part in finished.items()}
        self.store.files.write(_note(self.store, name), json.dumps(noted).encode(), durable=False)

    def recall(self, key: str) -> list[Part] | None:
        """The parts that a task gave, or None if it has not run or any of them is missing or damaged."""
        if key in self.known:
            return [self.known[key]]
        parts = self.entry(key)
        if parts is None or any(part.path not in self.intact and damage(self.store, part) for part in parts):
            return None
        return parts

    def record(self, key: str, parts: Sequence[Part] = ()) -> None:
        """Note the parts that a finished task gave."""
        self.store.files.write(f"tasks/{key}", json.dumps(parts, default=vars).encode(), durable=False)

    def entry(self, key: str) -> list[Part] | None:
        """The parts that were noted for a task, unchecked. A damaged note counts as none."""
        try:
            return [Part(**fields) for fields in json.loads(self.store.files.read(f"tasks/{key}") or b"")]
        except ValueError, TypeError:
            return None


def _note(store: Store, name: str) -> str:
    return f"{store.folder(name)}/tasks"


def _place(part: Part) -> str:
    """A closed year can have the same bytes as its only month had, so a path alone does not name a part."""
    return f"{part.path} {part.period}"
