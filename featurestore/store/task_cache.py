"""Which parts each finished task gave. This cache only saves time: without it, a build computes them again."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from featurestore.store.integrity import damage
from featurestore.store.manifest import Part
from featurestore.store.versions import Store


@dataclass(frozen=True)
class TaskCache:
    """`intact` lists the parts that are known to be sound; any other is hashed before it is reused."""

    store: Store
    intact: Collection[str] = ()

    def recall(self, key: str) -> list[Part] | None:
        """The parts that a task gave, or None if it has not run or any of them is missing or damaged."""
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
        except (ValueError, TypeError):
            return None
