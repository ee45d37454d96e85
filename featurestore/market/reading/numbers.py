"""Reading numbers as people write them: decimal commas, thousands marks, currency signs, `24.8M`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.market.reading.errors import AmbiguousValue, BadCell
from featurestore.numeric.arrays import Array

BLANKS = pa.array(["", "-", "--", "—", "–", ".", "null", "none", "nan", "na", "n/a", "n.a.", "nat", "<na>", "\\n"])
DECORATION = r"[\s\x{a0}\x{202f}'’$€£¥￥₹₩元]|^[A-Z]{2,3}\b|\b[A-Z]{3}$"
MULTIPLES = {"k": 3, "m": 6, "b": 9, "t": 12, "万": 4, "亿": 8, "%": -2}
FIRST_ROWS = 200


def is_text(column: pa.Array) -> bool:
    """Whether an Arrow column holds strings."""
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def blanked(column: pa.Array) -> pa.Array:
    """Replace every way of writing "no value" in a column of text with null.

    Examples
    --------
    >>> blanked(pa.array(["1", "n/a", "#N/A N/A"])).to_pylist()
    ['1', None, None]
    """
    lower = pc.utf8_lower(column)
    # Bloomberg follows the marker with a reason, as in "#N/A Field Not Applicable".
    blank = pc.or_(pc.is_in(lower, BLANKS.cast(column.type)), pc.starts_with(lower, "#n/a"))
    return pc.if_else(blank, None, column)


def is_blank(column: pa.Array) -> Array:
    """Say which cells of a column of any type have no value."""
    return np.asarray((blanked(column) if is_text(column) else column).is_null(nan_is_null=True))


def decimal_mark(
    name: str, columns: Mapping[str, pa.Array], judged_by: Sequence[str] = ("close",), settled: str | None = None
) -> str | None:
    """Find the decimal mark that a file's numbers use. One mark serves the whole file.

    A mark is the decimal one if, anywhere, it cannot be grouping thousands, or the other mark must be.

    Parameters
    ----------
    name : str
        The file's name, for messages.
    columns : mapping of str to pyarrow.Array
        The columns that hold numbers. Only those of text are looked at.
    judged_by : sequence of str
        The columns in which a comma that could be either mark is refused. In others, such as volume, it groups
        thousands.
    settled : {".", ","}, optional
        The mark that earlier files of this source used. A file that contradicts it is refused.

    Returns
    -------
    {".", ","} or None
        None if neither the file nor `settled` shows the mark.

    Examples
    --------
    >>> decimal_mark("a.csv", {"close": pa.array(["1.234,5"])})
    ','
    """
    texts = {column: values for column, values in columns.items() if is_text(values)}
    # Nearly every file proves its mark in its first rows, and has no other mark anywhere.
    heads = (values[:FIRST_ROWS] for values in texts.values())
    if (
        settled != ","
        and any(_first(head, r"^\d+\.(\d\d?|\d{4,})$") for head in heads)
        and not any(map(has_comma, texts.values()))
    ):
        return "."
    texts = {column: _undecorated(values) for column, values in texts.items()}
    proofs = {}
    for mark, other in (".,", ",."):
        proof = (
            rf"[{mark}](\d{{1,2}}|\d{{4,}})(\D*$|e)|(^-?0|\d{{4}})[{mark}]|[{other}]\d+[{mark}]|[{other}]\d+[{other}]"
        )
        if example := next(filter(None, (_first(values, proof) for values in texts.values())), None):
            proofs[mark] = example
    if len(proofs) == 2:
        raise FeaturestoreError(f"{name} mixes decimal marks ({proofs['.']} and {proofs[',']}); use one throughout.")
    for mark, example in proofs.items():
        if settled and settled != mark:
            raise FeaturestoreError(
                f"{name}: {example} has the decimal mark {mark!r}, but this source has used {settled!r}; "
                f"export it as before, or give --decimal {mark}"
            )
        return mark
    commas = (_first(texts[column], ",") for column in judged_by if column in texts)
    if not settled and (example := next(filter(None, commas), None)):
        raise AmbiguousValue(f"{name}: the comma in {example} may mark decimals or thousands; give --decimal , or .")
    return settled


def read_numbers(
    name: str, columns: Mapping[str, pa.Array], decimal: str | None, judged_by: Sequence[str] = ("close",)
) -> dict[str, Array]:
    """Read columns of numbers.

    Parameters
    ----------
    name : str
        The file's name, for messages.
    columns : mapping of str to pyarrow.Array
        Text or numbers.
    decimal : {".", ","} or None
        The decimal mark. With None, `decimal_mark` finds it from the columns `judged_by`.
    judged_by : sequence of str
        As in `decimal_mark`.

    Returns
    -------
    dict of str to ndarray of float64, each of shape (rows,)
        NaN marks a blank.

    Examples
    --------
    >>> read_numbers("a.csv", {"volume": pa.array(["24.8M", "-"])}, ".")["volume"].tolist()
    [24800000.0, nan]
    """
    numbers, texts = {}, {}
    for column, values in columns.items():
        if is_text(values):
            texts[column] = values
            continue
        try:
            numbers[column] = _floats(values)
        except pa.ArrowException:
            raise FeaturestoreError(f"{name}: the {column} column holds {values.type}; make it numbers.") from None
    if decimal != ",":
        with suppress(pa.ArrowInvalid):
            return numbers | {column: _floats(values) for column, values in texts.items()}
    decimal = decimal or decimal_mark(name, texts, judged_by) or "."
    return numbers | {column: _parse(name, column, values, decimal) for column, values in texts.items()}


def has_comma(values: pa.Array) -> bool:
    """Whether any cell has a comma. The column's bytes are searched at once, which is far quicker than each cell."""
    data = values.buffers()[2]
    return data is not None and bool((np.frombuffer(data, np.uint8) == ord(",")).any())


def _floats(values: pa.Array) -> Array:
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _undecorated(values: pa.Array) -> pa.Array:
    values = pc.replace_substring(pc.replace_substring_regex(blanked(values), DECORATION, ""), "−", "-")
    signed = pc.replace_substring_regex(values, r"^\((.+)\)$|^(.+)-$", r"-\1\2")  # Accountants write (5) or 5-.
    return pc.utf8_lower(blanked(signed))


def _first(values: pa.Array, pattern: str, wanted: bool = True) -> str | None:
    index = pc.index(pc.match_substring_regex(values, pattern), wanted).as_py()
    return None if index < 0 else values[index].as_py()


def _parse(name: str, column: str, given: pa.Array, decimal: str) -> Array:
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return _floats(blanked(given))
    values = _undecorated(given)
    group = "," if decimal == "." else "."
    number = rf"^[-+]?((\d+|\d{{1,3}}([{group}]\d{{2,3}})*[{group}]\d{{3}})([{decimal}]\d*)?|[{decimal}]\d+)"
    if bad := _first(values, rf"{number}(e[-+]?\d+|[{''.join(MULTIPLES)}])?$|^-?inf$", wanted=False):
        row = pc.index(values, bad).as_py()
        bad = given[row].as_py()[:40]
        raise BadCell(f"{name}: the {column} {bad!r} is not a number", row)
    values = pc.replace_substring(pc.replace_substring(values, group, ""), decimal, ".")
    for suffix, exponent in MULTIPLES.items():
        values = pc.replace_substring(values, suffix, f"e{exponent}")
    return _floats(values)


def tick(values: Array) -> float:
    """The last decimal place that some prices are written to, such as 0.01, or 0 if they are not rounded.

    Examples
    --------
    >>> tick(np.array([10.25, 10.5]))
    0.01
    """
    sample = values[:: max(1, len(values) // 2000)]
    sample = sample[np.isfinite(sample)]
    return next((10.0**-places for places in range(2, 7) if (np.round(sample, places) == sample).all()), 0.0)
