"""Formulas on a stored version, with no build: to try them out, and as labels."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from featurestore import Snapshot
from featurestore.plugin import WORKERS, Array, BarIndex, FeaturestoreError, Label, Path, Preview, unknown

from .alphas import ALPHA158, ALPHA360
from .pipeline import parse_all, requirements_of
from .program import evaluate

SETS = {"alpha158": ALPHA158, "alpha360": ALPHA360}
CHUNK_ROWS = 65_536


def compute(formulas: Mapping[str, str] | str, snapshot: Snapshot) -> pd.DataFrame:
    """The values that a build would store, indexed by symbol and time. `formulas` may be one, or a set's name.

    fs.compute({"mom": "cs_rank(ref(close, 21) / ref(close, 252))"}, snap)
    """
    named = SETS.get(formulas, {"value": formulas}) if isinstance(formulas, str) else formulas
    index = snapshot.index
    return pd.DataFrame(_values(named, index).T, index.keys(slice(None)), list(named), copy=False)


@dataclass(frozen=True, init=False)
class Formula(Label):
    """A formula's value `horizon` bars later:
    `Formula("max(high, 5) / ref(close, 5) - 1", 5)` is the best gain on the way.

    It is null where the symbol has no bar at the horizon, since its windows would then reach back too far.
    """

    text: str = ""

    def __init__(self, text: str, horizon: int) -> None:
        super().__init__(horizon)
        object.__setattr__(self, "text", text)

    def value(self, index: BarIndex, path: Path) -> Array:
        whole = path.exit == np.arange(len(index)) + self.horizon
        return np.where(whole, _values({"label": self.text}, index)[0][path.exit], np.nan)


def _values(formulas: Mapping[str, str], index: BarIndex) -> Array:
    preview = Preview(index.store, index.manifest)
    values = parse_all(formulas, preview.context)
    required = requirements_of(values.values())
    for symbol in required.symbols - set(index.symbols):
        raise unknown("symbol", symbol, index.symbols, index.manifest.ref)
    if required.sectors and not index.membership[1]:
        raise FeaturestoreError(f"{index.manifest.ref} has no sectors; build it with --sectors FILE.")
    terms = [value.traded().term for value in values.values()]
    bars = preview.bars(index)
    out = np.empty((len(terms), len(index)), np.float32)

    def run(start: int, stop: int) -> None:
        """Some rows, from the whole history of their symbols."""
        first, last = index.starts[index.symbol[start]], index.starts[index.symbol[stop - 1] + 1]
        frame = preview.frame(index, bars, slice(first, last))
        with np.errstate(all="ignore"):
            evaluate(terms, frame, np.arange(start - first, stop - first), out[:, start:stop])

    cuts = np.array([0, len(index)]) if any(value.across for value in values.values()) else _cuts(index)
    index.membership  # noqa: B018 - loaded once, before the threads ask for it
    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(run, cuts[:-1], cuts[1:]))
    return out


def _cuts(index: BarIndex) -> Array:
    """Between symbols, unless that would leave a thread with nothing to do."""
    cuts = np.union1d(index.starts[index.starts.searchsorted(np.arange(0, len(index), CHUNK_ROWS))], len(index))
    return cuts if len(cuts) > WORKERS else np.unique(np.linspace(0, len(index), WORKERS + 1).astype(int))
