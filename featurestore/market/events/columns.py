"""Name the columns of a user's table, and tell its numbers from its text."""

import re
from collections.abc import Collection, Mapping
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.market.events.settings import KEYS
from featurestore.market.reading.numbers import blanked, is_text
from featurestore.numeric.arrays import Array

RESERVED = (*KEYS, "time", "date", "period", "text", "text_id")
NUMBER = r"^[-+−(]?\pS?[-+−]?\s?\.?\d[\d.,'\s\pZ]*([eE][-+]?\d+|[kKmMbBtT%)-]|\s?\pS)?$"
DOTTED_DATE = r"^\d\d?\.\d\d?\.\d+$|^\d{4}\.\d\d?\.\d\d?$"
# As a float, a code would lose its leading zeros, and a long identifier its last digits.
IDENTIFIER = r"^0\d{2,}$|^\d{17,}$"
SAVED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?|column 1|\.\.\.1")


def plain_name(header: str) -> str:
    """Spell a header as a column's name: `EPS (adj.)` gives `eps_adj`, and `Close Time` gives `close_time`."""
    name = re.sub(r"^(?=\d)", "_", re.sub(r"\W+", "_", header.strip().lower()).strip("_") or "column")
    return f"given_{name}" if name in RESERVED else name


def column_names(headers: Collection[str], settled: Mapping[str, str]) -> dict[str, str]:
    """Give each header a column of its own, and the same column in every file.

    Parameters
    ----------
    headers : collection of str
        The headers of one file.
    settled : mapping
        The column of each header that earlier files had.

    Returns
    -------
    dict
        `settled`, with the new headers added. A header takes over the column of an earlier file's header that differs
        only in case and spacing. Any other header whose name is taken gets a number.

    Examples
    --------
    >>> column_names(["Margin", "Margin %"], {})
    {'Margin': 'margin', 'Margin %': 'margin_2'}
    """
    names = dict(settled)
    for header in headers:
        if header in names:
            continue
        in_this_file = {names[other] for other in headers if other in names}
        respelled = [
            name for other, name in settled.items() if _words(other) == _words(header) and name not in in_this_file
        ]
        base, taken = plain_name(header), set(names.values())
        numbered = (base if number == 1 else f"{base}_{number}" for number in count(1))
        names[header] = respelled[0] if respelled else next(name for name in numbered if name not in taken)
    return names


def _words(header: str) -> list[str]:
    return header.casefold().replace("_", " ").split()


def as_text(file: str, header: str, values: pa.Array) -> pa.Array:
    """Give a column as strings, with null for an empty cell."""
    try:
        texts = values.cast(pa.string())
    except pa.ArrowException:
        raise FeaturestoreError(
            f"{file}: the column {header!r} holds {values.type}; make it numbers or text."
        ) from None
    return pc.if_else(pc.equal(texts, ""), None, texts)


def is_filled(values: pa.Array) -> Array:
    """Say which cells have anything in them."""
    return np.asarray(pc.not_equal(values, "").fill_null(False) if is_text(values) else values.is_valid())


def is_row_numbers(header: str, values: pa.Array) -> bool:
    """Say whether a column is the unnamed index that pandas or R saved with a table. It differs in every export."""
    if not SAVED_INDEX.fullmatch(header):
        return False
    return pa.types.is_integer(values.type) or (is_text(values) and pc.all(pc.utf8_is_digit(values)).as_py())


def holds_numbers(values: pa.Array, texts: pa.Array) -> bool:
    """Say whether a column is mostly numbers, so that one typo is reported and does not turn it into text."""
    if pa.types.is_temporal(values.type):
        return False
    if not is_text(values) and not pa.types.is_integer(values.type):
        return True
    texts = blanked(texts)
    if pc.any(pc.match_substring_regex(texts, f"{DOTTED_DATE}|{IDENTIFIER}")).as_py():
        return False
    return pc.mean(pc.match_substring_regex(texts, NUMBER).cast(pa.int8())).as_py() > 0.5
