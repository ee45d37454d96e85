"""The probe of a declared `tail`: values that go on from a checkpoint must equal those from whole histories."""

import numpy as np

from featurestore.builder.jobs.job import equal_values
from featurestore.builder.leaks.probe import Prober
from featurestore.builder.plugins.carry import Carry, NeedsHistory
from featurestore.builder.plugins.stages import Pipeline, stored_values
from featurestore.numeric.arrays import ages, changes, take

NEW_ROWS = 20


def changed_by_resuming(prober: Prober, pipeline: Pipeline, tail: int) -> list[str]:
    """Name the columns that change when each symbol's last rows follow only the `tail` rows before them."""
    to_go = ages(changes(prober.bars["symbol"][::-1]))[::-1]
    old, held = to_go >= NEW_ROWS, to_go < NEW_ROWS + tail
    if held.all():
        return []
    whole, before, after = (prober.frame(pipeline, take(prober.bars, rows)) for rows in (slice(None), old, held))
    before.carry = Carry(kept=np.flatnonzero(held[old]))
    stored_values(pipeline, before, np.array([len(before) - 1]))
    after.carry = Carry(np.flatnonzero(old[held]), whole.age[held] - after.age, received=before.carry.saved)
    try:
        resumed = stored_values(pipeline, after, np.flatnonzero(~old[held]))
    except NeedsHistory:
        return []
    expected = stored_values(pipeline, whole, np.flatnonzero(~old))
    return [name for name in expected if not equal_values(expected[name], resumed[name]).all()]
