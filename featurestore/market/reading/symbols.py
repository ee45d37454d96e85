"""Reading a column of symbols."""

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.errors import FeaturestoreError
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array


def read_symbols(name: str, column: pa.Array, keys: Array | None = None) -> tuple[list[str], Array]:
    """Give each symbol of a column its one spelling.

    Parameters
    ----------
    name : str
        The file's name, for messages.
    column : pyarrow.Array, shape (rows,)
    keys : ndarray, shape (rows,), optional
        Each row's date or time. Two spellings of one symbol that share a key are taken to be two tickers, and are
        refused.

    Returns
    -------
    symbols : list of str
        The canonical symbols, sorted.
    codes : ndarray of int32, shape (rows,)
        Each row's position in `symbols`.

    Examples
    --------
    >>> read_symbols("a.csv", pa.array(["ko", "BRK-B", "ko"]))
    (['BRK.B', 'KO'], array([1, 0, 1], dtype=int32))
    """
    try:
        encoded = column.dictionary_encode()
        spellings = encoded.dictionary.cast(pa.string())
    except pa.ArrowException:
        raise FeaturestoreError(f"{name}: the symbol column holds {column.type}; make it text.") from None
    indices = encoded.indices.fill_null(0).to_numpy()
    used = np.bincount(indices, minlength=len(spellings)) > 0
    written = [None] if column.null_count else spellings.filter(used).to_pylist()
    canonicals = [canonical(text or "") for text in written]
    if "" in canonicals:
        raise FeaturestoreError(f"{name} has a row with no symbol; fill it in, or delete the row.")
    if garbled := next((symbol for symbol in canonicals if not symbol.isprintable()), None):
        raise FeaturestoreError(f"{name}: the symbol {garbled[:40]!r} has a line break or a control code; mend it.")
    symbols, code_of_spelling = np.unique(np.array(canonicals, object), return_inverse=True)
    position = np.cumsum(used) - 1
    codes = code_of_spelling.astype(np.int32)[position][indices]
    if keys is not None and len(symbols) < len(written):
        rows = pd.DataFrame({"code": codes, "key": keys, "spelling": position[indices]}).drop_duplicates()
        if len(shared := rows[rows.duplicated(["code", "key"], keep=False)].sort_values(["code", "key"])):
            first, second = (str(written[spelling]) for spelling in shared["spelling"][:2])
            raise two_spellings(name, first, second)
    return symbols.tolist(), codes


def two_spellings(name: str, first: str, second: str) -> FeaturestoreError:
    """The error for two tickers that would become one symbol."""
    return FeaturestoreError(
        f"{name}: {first!r} and {second!r} have different rows for the same dates, but both are spellings of "
        f"{canonical(first)}; rename one of them, or remove it."
    )
