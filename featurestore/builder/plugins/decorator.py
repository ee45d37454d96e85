"""`@fs.feature`: a feature from a function of pandas objects."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np
import pandas as pd

from featurestore.builder.plugins.features import Feature, Frame, Scope
from featurestore.errors import FeaturestoreError, first_line
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import Unit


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
        How many earlier bars the function reads. Leave it out if it reads them all.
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
        sources = tuple((inputs or {}).get(argument, argument) for argument in inspect.signature(function).parameters)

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

        apply = _over_listings if scope == "symbol" else _over_members
        definition = (inspect.getdoc(function) or f"The plug-in function {name}").splitlines()[0]
        return Feature(name, definition, lambda frame: apply(call, frame, sources), sources, unit, lookback, scope)

    return define(function) if function else define


def _over_listings(call: Callable[..., Array], frame: Frame, inputs: tuple[str, ...]) -> Array:
    result = np.empty(len(frame))
    for run in frame.listings:
        index = pd.DatetimeIndex(frame.bars["time"][run], tz="UTC", name="time")
        result[run] = call(*(pd.Series(frame[name][run], index, name=name) for name in inputs))
    return result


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
