"""`@fs.feature`: a feature from a function of pandas objects."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np
import pandas as pd

from featurestore.builder.plugins.features import Feature, Frame, Scope
from featurestore.errors import FeaturestoreError, first_line
from featurestore.numeric.arrays import Array
from featurestore.signatures import parameters_of
from featurestore.store.manifest import Unit

# A function with a look-back sees a long listing in pieces of this many bars. Each follows its look-back and a margin,
# of which the last quarter must come out as it did in the previous piece.
PIECE_BARS, MARGIN_BARS = 2048, 256


def feature(
    function: Callable[..., Any] | None = None,
    *,
    unit: Unit = "none",
    lookback: int | None = None,
    scope: Scope = "symbol",
    inputs: Mapping[str, str] | None = None,
) -> Any:
    """Make a function a column of the `features` table. Each argument is the feature of that name, adjusted.

    Parameters
    ----------
    unit : {"none", "price", "shares"}
        The unit of the result.
    lookback : int, optional
        How many earlier bars the function reads. Leave it out if it reads them all. With a look-back and the
        `symbol` scope, it is given a long listing in overlapping pieces, so that an update needs only the last one.
    scope : {"symbol", "date"}
        With `symbol`, each argument is one listing's Series. With `date`, it is a DataFrame of time by symbol that
        holds NaN wherever the symbol was not a member.
    inputs : mapping, optional
        The feature for an argument, where that is not its name: `{"score": "view.score"}`.

    Returns
    -------
    Feature

    Examples
    --------
    >>> @feature(lookback=20)
    ... def reversal(close):
    ...     return -close.pct_change(20)
    """
    if unit not in get_args(Unit) or scope not in get_args(Scope):
        raise FeaturestoreError(f"A feature's unit is one of {get_args(Unit)}, and its scope one of {get_args(Scope)}.")

    def define(function: Callable[..., Any]) -> Feature:
        name = function.__name__
        sources = tuple((inputs or {}).get(argument, argument) for argument in parameters_of(function))

        def call(*arguments: Any) -> Array:
            try:
                result = function(*arguments)
                if isinstance(result, pd.Series | pd.DataFrame) and result.ndim == arguments[0].ndim:
                    result = result.reindex_like(arguments[0])
                return np.asarray(result, float).reshape(arguments[0].shape)
            except Exception as error:
                raise FeaturestoreError(
                    f"The feature {name} ({function.__code__.co_filename}, from "
                    f"line {function.__code__.co_firstlineno}) "
                    f"failed with {type(error).__name__}: {first_line(error)}; "
                    "it must give one number for each row of its inputs."
                ) from error

        def compute(frame: Frame) -> Array:
            if scope == "date":
                return _over_members(call, frame, sources)
            return _over_listings(call, frame, sources, name, lookback)

        tail = None if lookback is None or scope == "date" else PIECE_BARS + MARGIN_BARS + lookback
        definition = (inspect.getdoc(function) or f"The plug-in function {name}").splitlines()[0]
        return Feature(name, definition, compute, sources, unit, lookback, scope, tail=tail)

    return define(function) if function else define


def _over_listings(
    call: Callable[..., Array], frame: Frame, inputs: tuple[str, ...], name: str, lookback: int | None
) -> Array:
    """Call a function on each listing, or on each of its pieces.

    The rounding of a running sum depends on where it began. So pieces are cut by the listing's age, and an update
    cuts them where a rebuild does.
    """
    result, dropped = np.full(len(frame), np.nan), np.broadcast_to(frame.carry.dropped, len(frame))
    size, lead = (len(frame), 0) if lookback is None else (PIECE_BARS, lookback + MARGIN_BARS)
    for run in frame.listings:
        born, follows = run.start - int(dropped[run.start]), False
        for start in range(born, run.stop, size):
            first, stop = max(start - lead, born), min(start + size, run.stop)
            if first < run.start:  # This piece was computed before the checkpoint from which the frame goes on.
                continue
            index = pd.DatetimeIndex(frame.bars["time"][first:stop], tz="UTC", name="time")
            values = call(*(pd.Series(frame[source][first:stop], index, name=source) for source in inputs))
            shared = MARGIN_BARS // 4
            if follows and _mostly_differ(result[start - shared : start], values[: start - first][-shared:]):
                raise FeaturestoreError(
                    f"The feature {name} reads more than its look-back of {lookback} bars; "
                    "raise its `lookback`, or leave that out if it reads all earlier bars."
                )
            result[start:stop], follows = values[start - first :], True
    return result


def _mostly_differ(first: Array, second: Array) -> bool:
    """Compare two results, allowing for rounding, and for the few ties that rounding decides."""
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return bool(np.isclose(first, second, rtol=0, atol=1e-6 * scale + 1e-12, equal_nan=True).mean() < 0.5)


def _over_members(call: Callable[..., Array], frame: Frame, inputs: tuple[str, ...]) -> Array:
    times, row = np.unique(frame.bars["time"], return_inverse=True)
    cells = row[frame.member], frame.bars["symbol"][frame.member]
    panels = []
    for name in inputs:
        panel = np.full((len(times), len(frame.symbols)), np.nan)
        panel[cells] = frame[name][frame.member]
        panels.append(pd.DataFrame(panel, pd.DatetimeIndex(times, tz="UTC", name="time"), frame.symbols))
    result = np.full(len(frame), np.nan)
    result[frame.member] = call(*panels)[cells]
    return result
