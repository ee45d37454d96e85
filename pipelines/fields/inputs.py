"""`fs.Field`: Gramian angular fields, Markov transition fields and recurrence plots, made for each batch."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from featurestore.plugin import Array, BarIndex, Batch, Frame, Input, Reader, Scaler, input_names

from ..on_demand import OnDemand
from ..windows import traded_factors, whole_windows
from .matrices import LONGEST, FieldKind, FieldOptions, matrices


@dataclass(frozen=True)
class Field(Input):
    """Each column's last `window` bars as a square matrix, as [B, columns, window, window] float32.

    Nothing is stored. Prices and share counts are restated to the last bar, and a window with a null is no sample.

    Parameters
    ----------
    columns : sequence of str
        Any columns of numbers.
    window : int
        How many bars, from 2 to 1,024.
    kind : {"gasf", "gadf", "mtf", "recurrence"}
        The Gramian angular summation or difference field, from -1 to 1; the Markov transition field, from 0 to 1; or
        the recurrence plot, which holds distances in the column's own units.
    bins : int, optional
        The quantile bins of a Markov transition field. By default 8.
    threshold : float, optional
        Make a recurrence plot 1 where a distance is below this share of the window's greatest, and 0 elsewhere.

    Examples
    --------
    >>> snap.dataset({"angles": fs.Field(["close", "volume"], 30), "moves": fs.Field(["close"], 30, kind="mtf")})
    """

    columns: Sequence[str]
    window: int = 30
    _: KW_ONLY
    kind: FieldKind = "gasf"
    bins: int | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", input_names(self.columns, self.window, LONGEST))
        self._options()

    def open(self, index: BarIndex) -> Reader:
        return FieldReader(index, self.columns, self._options())

    def _options(self) -> FieldOptions:
        given = {"kind": self.kind, "window": self.window, "bins": self.bins, "threshold": self.threshold}
        return FieldOptions.parse(given, "Field")


class FieldReader(Reader):
    """Holds some series for all bars, and makes each window's matrices from them."""

    def __init__(self, index: BarIndex, columns: Sequence[str], options: FieldOptions) -> None:
        source = OnDemand(index)
        features = [source.preview.context.feature(name) for name in columns]

        def compute(frame: Frame) -> list[Array]:
            return [*(frame[one.key] for one in features), *(traded_factors(frame, one) for one in features)]

        self._options, (self._values, self._factors) = options, np.split(source.series(features, compute), 2)
        self.ready, self.located = (
            whole_windows(self._values, index.age, options.window),
            source.stored_columns(features),
        )

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        return {name: matrices(self._options, self._values, self._factors, rows)}
