"""Numbers as people write them: decimal commas, thousands marks, currency signs, `24.8M`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array

BLANKS = pa.array(["", "-", "--", "—", "–", ".", "null", "none", "nan", "na", "n/a", "#n/a", "nat", "<na>", "\\n"])
DECORATION = r"[\s\x{a0}\x{202f}'’$€£¥￥₹₩元]|^[A-Z]{2,3}\b|\b[A-Z]{3}$"
MULTIPLES = {"k": 3, "m": 6, "b": 9, "t": 12, "万": 4, "亿": 8, "%": -2}


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def blanked(column: pa.Array) -> pa.Array:
    """Text in which every way of writing "nothing" is null."""
    return pc.if_else(pc.is_in(pc.utf8_lower(column), BLANKS.cast(column.type)), None, column)


def read_numbers(
    name: str, columns: Mapping[str, pa.Array], decimal: str | None, judged_by: Sequence[str] = ("close",)
) -> dict[str, Array]:
    """Columns as float64, with NaN for blanks. One decimal mark serves the whole file.

    A comma that could be either mark is an error in the columns `judged_by`; in others, such as volume, it
    groups thousands.
    """
    numbers, texts = {}, {}
    for column, values in columns.items():
        if not is_text(values):
            try:
                numbers[column] = _floats(values)
            except pa.ArrowException:
                raise FeaturestoreError(f"{name}: the {column} column holds {values.type}; make it numbers.") from None
        else:
            texts[column] = values
    if decimal != ",":
        with suppress(pa.ArrowInvalid):
            return numbers | {column: _floats(values) for column, values in texts.items()}
    given, texts = texts, {column: _undecorated(values) for column, values in texts.items()}
    decimal = decimal or _decimal_mark(name, texts, judged_by)
    return numbers | {column: _parse(name, column, given[column], values, decimal) for column, values in texts.items()}


def _floats(values: pa.Array) -> Array:
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _undecorated(values: pa.Array) -> pa.Array:
    values = pc.replace_substring(pc.replace_substring_regex(blanked(values), DECORATION, ""), "−", "-")
    return pc.utf8_lower(
        blanked(pc.replace_substring_regex(values, r"^\((.+)\)$|^(.+)-$", r"-\1\2"))
    )  # An accountant's minus


def _first(values: pa.Array, pattern: str, wanted: bool = True) -> str | None:
    index = pc.index(pc.match_substring_regex(values, pattern), wanted).as_py()
    return None if index < 0 else values[index].as_py()


def _decimal_mark(name: str, texts: Mapping[str, pa.Array], judged_by: Sequence[str]) -> str:
    """A mark is the decimal one if, anywhere, it cannot be grouping thousands, or the other one must be."""
    proofs = {}
    for mark, other in (".,", ",."):
        proof = (
            rf"[{mark}](\d{{1,2}}|\d{{4,}})(\D*$|e)|(^-?0|\d{{4}})[{mark}]|[{other}]\d+[{mark}]|[{other}]\d+[{other}]"
        )
        if example := next(filter(None, (_first(values, proof) for values in texts.values())), None):
            proofs[mark] = example
    if len(proofs) == 2:
        raise FeaturestoreError(f"{name} mixes decimal marks ({proofs['.']} and {proofs[',']}); use one throughout.")
    if proofs:
        return next(iter(proofs))
    if example := next(filter(None, (_first(texts[column], ",") for column in judged_by if column in texts)), None):
        raise FeaturestoreError(f"{name}: the comma in {example} may mark decimals or thousands; give --decimal , or .")
    return "."


def _parse(name: str, column: str, given: pa.Array, values: pa.Array, decimal: str) -> Array:
    group = "," if decimal == "." else "."
    number = rf"^[-+]?((\d+|\d{{1,3}}([{group}]\d{{2,3}})*[{group}]\d{{3}})([{decimal}]\d*)?|[{decimal}]\d+)"
    if bad := _first(values, rf"{number}(e[-+]?\d+|[{''.join(MULTIPLES)}])?$|^-?inf$", wanted=False):
        row = pc.index(values, bad).as_py()
        bad = given[row].as_py()[:40]
        raise FeaturestoreError(
            f"{name}: the {column} {bad!r} is not a number (data row {row + 1:,}); mend or blank it."
        )
    values = pc.replace_substring(pc.replace_substring(values, group, ""), decimal, ".")
    for suffix, exponent in MULTIPLES.items():
        values = pc.replace_substring(values, suffix, f"e{exponent}")
    return _floats(values)


def tick(values: Array) -> float:
    """The last decimal place that the values are written to, or 0 where they are not rounded."""
    sample = values[:: max(1, len(values) // 2000)]
    sample = sample[np.isfinite(sample)]
    return next((10.0**-places for places in range(2, 7) if (np.round(sample, places) == sample).all()), 0.0)
