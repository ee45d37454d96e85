"""Any TA-Lib function as features. Its unit, and whether it reads later bars, are found by running it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from featurestore.plugin import (
    DEGREES,
    Array,
    Degree,
    Feature,
    FeaturestoreError,
    Unit,
    first_line,
    made_up_bars,
    unit_for,
    unknown,
)


@dataclass(frozen=True)
class Bound:
    """One output of a function, with its parameters set. `usual` names the bars that it normally takes."""

    definition: str
    usual: list[str]
    call: Callable[..., Array]
    parameters: Mapping[str, float]

    def trial(self, scales: Sequence[float] = (), rows: int | None = None) -> Array:
        bars = made_up_bars()
        series = [bars.get(name, bars["close"])[:rows] for name in self.usual]
        return self.call(*(values * scale for values, scale in zip(series, scales or [1] * len(series), strict=True)))

    def degree(self, inputs: Sequence[Degree]) -> Degree:
        """The output's powers of price and of shares, given those of the inputs; zero where no power fits."""
        plain, found = self.trial(), []
        for axis in (0, 1):
            doubled = self.trial([2.0 ** degree[axis] for degree in inputs])
            found.append(
                next((p for p in (0, 1, 2, -1) if np.allclose(doubled, 2.0**p * plain, atol=0, equal_nan=True)), 0)
            )
        return found[0], found[1]


@cache
def function_groups() -> dict[str, str]:
    """Give the group of each TA-Lib function. The library is slow to import, and most builds do not need it."""
    import talib

    return {name: group for group, names in talib.get_function_groups().items() for name in names}


def signature(function: str) -> tuple[list[str], list[str], list[str]]:
    """The names of a function's usual inputs, its parameters and its outputs."""
    from talib import abstract

    if function.upper() not in function_groups():
        raise unknown("TA-Lib function", function, function_groups())
    described = abstract.Function(function)
    usual = [
        name for names in described.input_names.values() for name in ([names] if isinstance(names, str) else names)
    ]
    return usual, list(described.parameters), [name.lower() for name in described.output_names]


def bind(function: str, parameters: Mapping[str, Any], output: int) -> Bound:
    import talib
    from talib import abstract

    function, (usual, keys, outputs) = function.upper(), signature(function)
    for key in parameters.keys() - keys:
        raise unknown("parameter", key, keys, function)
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

    settings = ", ".join(f"{key}={value}" for key, value in described.parameters.items())
    definition = f"TA-Lib's {function}({settings})" + (f", {outputs[output]}" if outputs[1:] else "")
    bound = Bound(definition, usual, call, dict(described.parameters))
    plain = bound.trial()
    if not all(np.array_equal(bound.trial(rows=rows), plain[:rows], equal_nan=True) for rows in range(400, 410)):
        raise FeaturestoreError(
            f"{bound.definition} revises its past values, which would leak the future; leave it out."
        )
    return bound


def parse_name(name: str) -> dict[str, Any] | None:
    """`cci_14` or `ULTOSC_7_14_28` as the table that `talib_features` takes; None if TA-Lib has no such function."""
    match = re.fullmatch(r"(.+?)((?:_\d+)*)", name)
    if not match or match[1].upper() not in function_groups():
        return None
    keys, values = signature(match[1])[1], [int(value) for value in match[2].split("_")[1:]]
    if len(values) > len(keys):
        raise FeaturestoreError(f"{name} has too many numbers; {match[1].upper()} takes {', '.join(keys) or 'none'}.")
    return {"function": match[1], "name": name.lower(), **dict(zip(keys, values, strict=False))}


def talib_features(table: Mapping[str, Any], unit_of: Callable[[str], Unit]) -> dict[str, Callable[[], Feature]]:
    """Name and define a feature for each output. `table` has `function`, and may have `name`, `inputs` and options."""
    given = dict(table)
    function = str(given.pop("function", ""))
    usual, _, outputs = signature(function)
    name, inputs = given.pop("name", None), given.pop("inputs", usual)
    inputs = (inputs,) if isinstance(inputs, str) else tuple(inputs)
    if len(inputs) != len(usual):
        raise FeaturestoreError(f"{function} takes {len(usual)} inputs, not {len(inputs)}; the usual ones are {usual}.")
    name = name or "_".join([function.lower(), *(re.sub(r"\W", "p", str(value)) for value in given.values())])
    names = [f"{name}_{output}" if outputs[1:] else name for output in outputs]

    def feature(index: int) -> Feature:
        bound, degrees = bind(function, given, index), [DEGREES[unit_of(source)] for source in inputs]
        return Feature(
            names[index],
            bound.definition,
            lambda frame: frame.by_listing(bound.call, *(frame[source] for source in inputs)),
            inputs,
            unit_for(bound.degree(degrees)),
            None,
        )

    return {name: partial(feature, index) for index, name in enumerate(names)}
