"""Which tables can go on from a checkpoint, and which checkpoints a build reads and writes.

A checkpoint follows one block of one bucket, and its key hashes the keys of that block's tasks. So it is found only
while the bars, code and options that led to it are unchanged. A build leaves two for each bucket. One lies before the
open period, for the next append. The other lies before the open year (for minute bars, month), whose short periods are
computed once more as one when it closes.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from featurestore.builder.jobs.job import Group
from featurestore.builder.jobs.tasks import Task
from featurestore.builder.jobs.worker import WorkerContext
from featurestore.builder.plugins.features import extended
from featurestore.hashing import hash_values
from featurestore.store.manifest import INCOMPLETE, Manifest, Part

# Tables whose tails are up to this long share a checkpoint. Longer ones do so within a factor of two.
SHORT_TAIL = 127
FEW_BARS = 50_000


def is_worthwhile(draft: Manifest, tail: int) -> bool:
    """Say whether a dataset is so long that going on from tails of this length saves time."""
    return draft.table("bars").rows > max(FEW_BARS, 4 * tail * int(draft.market["symbols"]))


def groups(worker: WorkerContext, tables: Iterable[str]) -> list[Group]:
    """Sort some pipelines' tables by their scope, and by how much history they need."""
    found: dict[tuple[int, bool], dict[str, int]] = {}
    for name in tables:
        tail, across = declared_tail(worker, name), worker.graph.pipelines[name].scope == "date"
        tail *= is_worthwhile(worker.draft, tail)
        found.setdefault((tail and max(tail, SHORT_TAIL).bit_length(), across), {})[name] = tail
    return [Group(tuple(tails), max(tails.values()), across) for (_, across), tails in found.items()]


def declared_tail(worker: WorkerContext, name: str) -> int:
    """Give how many rows of each symbol a table needs in a checkpoint, or 0 if it needs whole histories."""
    node, pipeline = worker.graph.nodes[name], worker.graph.pipelines[name]
    earlier = extended(pipeline.tail, (feature.tail for feature in node.features))
    if (
        earlier is None
        or node.requires.events
        or (pipeline.scope == "date" and pipeline.cross_sections is None)
        or INCOMPLETE in worker.draft.table(name).lineage
    ):
        return 0
    return earlier + 1


@dataclass(frozen=True)
class GroupCheckpoints:
    """The checkpoints of one group. `buckets` has each bucket's blocks in order, and `existing` the stored keys."""

    group: Group
    tasks: dict[tuple[str, Part], Task]
    buckets: dict[int, list[Part]]
    existing: Collection[str]

    @cached_property
    def wanted(self) -> dict[Part, str]:
        """The keys of those that this build should leave, by the block that each follows."""
        if not self.group.tail:
            return {}
        periods = {block.period for blocks in self.buckets.values() for block in blocks}
        newest = max(periods)
        first_short = min(period for period in periods if len(period) == len(newest))
        return self._before(first_short, list(self.buckets)) | self._before(newest, list(self.buckets))

    def latest(self, period: str, buckets: Sequence[int]) -> dict[Part, str]:
        """Find the latest moment, not after the start of `period`, at which all these buckets have a checkpoint."""
        earlier = {block.period for bucket in buckets for block in self.buckets[bucket] if block.period < period}
        for start in sorted({period, *earlier}, reverse=True) if self.group.tail and self.existing else ():
            if all(key in self.existing for key in self._before(start, buckets[:1]).values()):
                found = self._before(start, buckets)
                if all(key in self.existing for key in found.values()):
                    return found
        return {}

    def _before(self, period: str, buckets: Sequence[int]) -> dict[Part, str]:
        """Give each bucket's last block before a period, with the key of the checkpoint that follows it."""
        blocks = (next((one for one in reversed(self.buckets[at]) if one.period < period), None) for at in buckets)
        return {
            block: hash_values(self.group.tail, [self.tasks[name, block].key for name in self.group.tables])
            for block in blocks
            if block
        }
