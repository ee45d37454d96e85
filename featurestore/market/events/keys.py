"""Give a file's rows their keys: one symbol each, under its latest ticker, and the instant at which it became known."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from featurestore.market.events.chunks import KEY_TYPES
from featurestore.market.events.files import EventPiece
from featurestore.market.events.settings import Settled
from featurestore.market.renames import Rename, current_tickers
from featurestore.market.symbols import canonical
from featurestore.market.timing import converted

SEPARATORS = re.compile(r"[,;|]")


def one_symbol_a_row(piece: EventPiece, known: Collection[str]) -> EventPiece:
    """Repeat each row that names several symbols, once for each. A cell that is a `known` ticker stays whole."""
    lists = [[cell] if cell in known else _listed_symbols(cell) for cell in piece.symbols]
    if all(listed == [cell] for listed, cell in zip(lists, piece.symbols, strict=True)):
        return piece
    symbols = sorted({symbol for listed in lists for symbol in listed})
    position = {symbol: code for code, symbol in enumerate(symbols)}
    codes = pa.array([[position[symbol] for symbol in listed] for listed in lists]).take(piece.codes)
    rows, stamps = codes.value_parent_indices().to_numpy(), piece.stamps
    return replace(
        piece,
        symbols=symbols,
        codes=codes.flatten().to_numpy(),
        stamps=replace(stamps, values=stamps.values[rows], local=stamps.local[rows], is_date=stamps.is_date[rows]),
        values={name: column.take(rows) for name, column in piece.values.items()},
    )


def _listed_symbols(cell: str) -> list[str]:
    """Split a cell at its separators. A list that pandas saved as CSV also has brackets and quotes."""
    bracketed = cell.startswith("[")
    names = (name.strip(" []'\"" if bracketed else " ") for name in SEPARATORS.split(cell))
    return list(dict.fromkeys(canonical(name) for name in names if name)) or [cell]


def timed(piece: EventPiece, settled: Settled) -> pa.Table:
    """Give the rows with `known_at` as an instant."""
    stamps = piece.stamps.values + piece.stamps.is_date * np.timedelta64(1, "D")
    if not piece.stamps.zoned:
        zones = [settled.zones.get(symbol, settled.zone or "UTC") for symbol in piece.symbols]
        for zone in set(zones):
            stamps = converted(stamps, (np.array(zones) == zone)[piece.codes], zone, "UTC", late=True)
    keys = {"symbol": pa.array(piece.symbols).take(piece.codes), "known_at": pa.array(stamps, KEY_TYPES["known_at"])}
    return pa.table(keys | piece.values)


def renamed(rows: pa.Table, renames: Sequence[Rename]) -> pa.Table:
    """File each row under its company's latest ticker."""
    if not renames:
        return rows
    encoded = rows["symbol"].combine_chunks().dictionary_encode()
    names, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    names, codes = current_tickers(names, codes, rows["known_at"].to_numpy(), renames)
    return rows.set_column(0, "symbol", pa.array(names, pa.string()).take(codes))
