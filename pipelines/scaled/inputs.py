"""The chart-scaled columns as a dataset's input."""

from dataclasses import dataclass

from featurestore import Window
from featurestore.plugin import Array, BarIndex, Batch, Input, Reader, Scaler

from .windows import CHANNELS, scaled_formulas


@dataclass(frozen=True)
class ScaledWindow(Input):
    """A window of the table `scaled`, unranked, as [B, length, 6] float32.

    The six channels are open, high, low, close, mean close and traded value.

    Parameters
    ----------
    length : {5, 20}
        The number of bars.

    Examples
    --------
    >>> snap.dataset({"x": fs.ScaledWindow(20)}, fs.Rank(5))  # doctest: +SKIP
    """

    length: int = 20

    def open(self, index: BarIndex) -> Reader:
        if "scaled" not in index.manifest.tables:
            raise index.lacks("chart-scaled windows", "scaled")
        return _Reshaped(Window(list(scaled_formulas(self.length)), scale=None).open(index), self.length)


class _Reshaped(Reader):
    def __init__(self, flat: Reader, length: int) -> None:
        self.flat, self.length, self.ready = flat, length, flat.ready
        self.located = flat.located

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        return {name: self.flat.read(name, rows, None)[name].reshape(len(rows), self.length, len(CHANNELS))}
