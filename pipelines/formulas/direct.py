"""Formulas on a stored version, with no build: to try them out, and as labels."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from featurestore.plugin import WORKERS, Array, BarIndex, FeaturestoreError, Label, Path, Preview, unknown

from .alphas import ALPHA158, ALPHA360
from .parser import parse
from .pipeline import requirements_of
from .program import evaluate
from .scheduler import evaluate_whole
from .values import Value

if TYPE_CHECKING:
    from featurestore import Snapshot

SETS = {"alpha158": ALPHA158, "alpha360": ALPHA360}
CHUNK_ROWS = 65_536


def compute(
    formulas: Mapping[str, str] | Sequence[str] | str, snapshot: "Snapshot", *, dialect: str | None = None
) -> pd.DataFrame:
    """Compute formulas on a stored version, giving the values that a build would store.

    Parameters
    ----------
    formulas : mapping, sequence of str, or str
        Formulas by name, each of which may name the earlier ones and any stored column of numbers. In a sequence, each
        is its own name. A single formula is named ``value``. ``"alpha158"`` and ``"alpha360"`` give those sets.
    snapshot : Snapshot
        The version, from `load`.
    dialect : {"native", "alpha101"}, optional
        How the formulas are spelled.

    Returns
    -------
    DataFrame of shape (bars, formulas)
        float32 in traded units, indexed by symbol and time, with NaN for null.

    Examples
    --------
    >>> fs.compute({"mom": "cs_rank(ref(close, 21) / ref(close, 252))"}, snap)  # doctest: +SKIP
    >>> fs.compute("rank(-ts_rank(returns, 5.5))", snap, dialect="alpha101")  # doctest: +SKIP
    """
    if isinstance(formulas, str):
        named, dialect = (SETS[formulas], None) if formulas in SETS else ({"value": formulas}, dialect)
    elif isinstance(formulas, Mapping | pd.Series):
        named = dict(formulas.items())
    elif isinstance(formulas, Iterable):
        named = {str(text): text for text in formulas}
    else:
        raise FeaturestoreError("Give a formula, a list of them, or a dictionary of them by name.")
    if not hasattr(snapshot, "manifest"):
        raise FeaturestoreError("Formulas are computed on a dataset; give fs.load(NAME) after the formulas.")
    calculator = Calculator(snapshot.index)
    values = calculator.evaluate(list(calculator.parse(named, dialect).values()))
    return pd.DataFrame(values.T, snapshot.index.keys(slice(None)), list(named), copy=False)


@dataclass(frozen=True, init=False)
class Formula(Label):
    """A label that is a formula's value `horizon` bars later.

    It is null where the symbol has no bar at the horizon, since its windows would then reach back too far.

    Parameters
    ----------
    text : str
        The formula.
    horizon : int
        How many bars ahead it is computed.

    Examples
    --------
    >>> best_gain = Formula("max(high, 5) / ref(close, 5) - 1", 5)
    """

    text: str = ""

    def __init__(self, text: str, horizon: int) -> None:
        super().__init__(horizon)
        object.__setattr__(self, "text", text)

    def value(self, index: BarIndex, path: Path) -> Array:
        calculator = Calculator(index)
        (values,) = calculator.evaluate([calculator.parse({"label": self.text})["label"]])
        return np.where(path.exit == np.arange(len(index)) + self.horizon, values[path.exit], np.nan)


class Calculator:
    """Computes formulas on one version, whose bars it reads once.

    Parameters
    ----------
    index : BarIndex
        The version's ``snapshot.index``.
    """

    def __init__(self, index: BarIndex) -> None:
        self._index, self._preview = index, Preview(index.store, index.manifest)

    def parse(self, formulas: Mapping[str, str], dialect: str | None = None) -> dict[str, Value]:
        """Parse formulas, each of which may name the earlier ones, and check that the version has what they need."""
        index, values = self._index, dict[str, Value]()
        for name, text in formulas.items():
            values[name] = parse(name, text, self._preview.context, values, dialect)
        required = requirements_of(values.values())
        for symbol in sorted(required.symbols - set(index.symbols)):
            raise unknown("symbol", symbol, index.symbols, index.manifest.ref)
        if required.sectors and not index.membership[1]:
            raise FeaturestoreError(f"{index.manifest.ref} has no sectors; build it with --sectors FILE.")
        return values

    def evaluate(self, values: Sequence[Value]) -> Array:
        """Return the float32 values of parsed formulas, with shape (formulas, bars), in the order of the index."""
        out = self._evaluate(values)
        if self._preview.awaits_answers(name for value in values for name in value.inputs):
            for guess in (False, True):  # As in a build, a value that a missing reply could change is null.
                out[out != self._evaluate(values, guess)] = np.nan
        return out

    def _evaluate(self, values: Sequence[Value], guess: bool | None = None) -> Array:
        out = np.empty((len(values), len(self._index)), np.float32)
        if across := [at for at, value in enumerate(values) if value.across]:
            terms = [values[at].traded().term for at in across]
            frame = self._preview.frame(self._index, self._bars, guess=guess)
            evaluate_whole(terms, frame, [out[at] for at in across], WORKERS)
        if own := [at for at, value in enumerate(values) if not value.across]:
            self._evaluate_by_symbol(values, own, out, guess)
        return out

    @cached_property
    def _bars(self) -> dict[str, Array]:
        self._index.membership  # noqa: B018 - loaded once, before the threads ask for it
        return self._preview.bars(self._index)

    def _evaluate_by_symbol(
        self, values: Sequence[Value], positions: list[int], out: Array, guess: bool | None
    ) -> None:
        """Fill some lines of `out` with formulas that read no other symbol, a few symbols at a time."""
        index, bars, terms = self._index, self._bars, [values[at].traded().term for at in positions]

        def run(start: int, stop: int) -> None:
            first, last = index.starts[index.symbol[start]], index.starts[index.symbol[stop - 1] + 1]
            frame = self._preview.frame(index, bars, slice(first, last), guess)
            rows = np.arange(start - first, stop - first)
            with np.errstate(all="ignore"):
                if len(terms) == len(out):
                    evaluate(terms, frame, rows, out[:, start:stop])
                else:
                    out[positions, start:stop] = evaluate(terms, frame, rows, np.empty((len(terms), len(rows)), "f4"))

        cuts = _cuts(index)
        with ThreadPoolExecutor(WORKERS) as pool:
            list(pool.map(run, cuts[:-1], cuts[1:]))


def _cuts(index: BarIndex) -> Array:
    """Return the bounds of the chunks of rows. They fall between symbols, unless that would leave a thread idle."""
    cuts = np.union1d(index.starts[index.starts.searchsorted(np.arange(0, len(index), CHUNK_ROWS))], len(index))
    return cuts if len(cuts) > WORKERS else np.unique(np.linspace(0, len(index), WORKERS + 1).astype(int))
