"""Any TA-Lib function as features. Its unit, and whether it reads later bars, are found by running it."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import talib
from talib import abstract

from featurestore.arrays import Array
from featurestore.builder.features import Feature, made_up_bars
from featurestore.errors import FeaturestoreError, first_line, unknown
from featurestore.store.manifest import Unit


def parse_name(name: str) -> dict[str, Any] | None:
    """`cci_14` or `ULTOSC_7_14_28` as the table that `talib_features` takes; None if TA-Lib has no such function."""
    match = re.fullmatch(r"(.+?)((?:_\d+)*)", name)
    if not match or match[1].upper() not in talib.get_functions():
        return None
    keys, values = list(abstract.Function(match[1]).parameters), [int(value) for value in match[2].split("_")[1:]]
    if len(values) > len(keys):
        raise FeaturestoreError(f"{name} has too many numbers; {match[1].upper()} takes {', '.join(keys) or 'none'}.")
    return {"function": match[1], "name": name.lower(), **dict(zip(keys, values, strict=False))}


def talib_features(table: Mapping[str, Any]) -> list[Feature]:
    """A feature for each output. `table` has `function`, and optionally `name`, `inputs` and parameters."""
    given = dict(table)
    function = str(given.pop("function", "")).upper()
    if function not in talib.get_functions():
        raise unknown("TA-Lib function", function, talib.get_functions())
    described = abstract.Function(function)
    usual = [
        name for names in described.input_names.values() for name in ([names] if isinstance(names, str) else names)
    ]
    name, inputs = given.pop("name", None), given.pop("inputs", usual)
    inputs = [inputs] if isinstance(inputs, str) else list(inputs)
    if len(inputs) != len(usual):
        raise FeaturestoreError(f"{function} takes {len(usual)} inputs, not {len(inputs)}; the usual ones are {usual}.")
    for key in given:
        if key not in described.parameters:
            raise unknown("parameter", key, [*described.parameters, "name", "inputs"], function)
    name = name or "_".join([function.lower(), *(re.sub(r"\W", "p", str(value)) for value in given.values())])
    settings = ", ".join(f"{key}={value}" for key, value in (dict(described.parameters) | given).items())
    outputs = described.output_names
    return [
        _feature(
            name if len(outputs) == 1 else f"{name}_{output.lower()}",
            f"TA-Lib's {function}({settings})" + (f", {output}" if len(outputs) > 1 else ""),
            _caller(function, given, index),
            tuple(inputs),
        )
        for index, output in enumerate(outputs)
    ]


def _caller(function: str, parameters: Mapping[str, Any], output: int) -> Callable[..., Array]:
    described = abstract.Function(function)
    try:
        described.set_parameters(dict(parameters))
        warm_up = described.lookback
    except Exception as error:  # TA-Lib raises bare exceptions.
        raise FeaturestoreError(f"{function} refuses {dict(parameters)} ({first_line(error)}); mend them.") from error
    if warm_up < 0:
        raise FeaturestoreError(f"{function} refuses {dict(parameters)}; a parameter is out of its range.")

    def call(*series: Array) -> Array:
        result = getattr(talib, function)(*series, **parameters)
        values = np.array(result[output] if isinstance(result, tuple) else result, float)
        values[:warm_up] = np.nan  # Integer outputs warm up as zeros.
        values[np.isinf(values)] = np.nan
        return values

    return call


def _feature(name: str, definition: str, call: Callable[..., Array], inputs: tuple[str, ...]) -> Feature:
    def trial(price: float = 1.0, shares: float = 1.0, rows: int | None = None) -> Array:
        bars = made_up_bars(price, shares)
        return call(
            *(
                bars["volume" if "volume" in source else source if source in bars else "close"][:rows]
                for source in inputs
            )
        )

    plain = trial()
    if not all(np.array_equal(trial(rows=rows), plain[:rows], equal_nan=True) for rows in range(400, 410)):
        raise FeaturestoreError(f"{definition} revises its past values, which would leak the future; leave it out.")
    unit: Unit = "none"
    if np.nansum(np.abs(plain)):
        doubled = [np.allclose(trial(*scale), 2 * plain, equal_nan=True) for scale in ((2, 1), (1, 2))]
        unit = "price" if doubled == [True, False] else "shares" if doubled == [False, True] else "none"
    return Feature(
        name,
        definition,
        lambda frame: frame.by_listing(call, *(frame[source] for source in inputs)),
        inputs,
        unit,
        None,
    )
