"""Reading files of bars without building a store."""

from pathlib import Path

import numpy as np
import pandas as pd

from featurestore.market.raw import REJECTIONS, RawBars
from featurestore.market.sources.files import Hints, read_files
from featurestore.market.sources.paths import source_files

HEADER = "date,open,high,low,close,volume"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def pieces(source, settled=None, **hints):
    """Everything that the reader yields. `settled` is a layout from an earlier read."""
    known = {settled.key: settled} if settled else {}
    return list(read_files(source_files(str(Path(source).absolute())), Hints(**hints), known.get))


def layout_of(source, settled=None, **hints):
    return [piece for piece in pieces(source, settled, **hints) if isinstance(piece, RawBars)][-1].layout


def as_frame(bars):
    frame = pd.DataFrame(dict(bars.rows)).drop(columns=["file", "saved"])
    reasons = np.array(REJECTIONS)[bars.rows.get("rejected", np.zeros(len(bars), int))]
    return frame.assign(symbol=np.array(bars.symbols)[frame.symbol], rejected=reasons)


def rows_of(source, settled=None, **hints):
    """The rows that were read, in order of symbol and stamp."""
    frames = [as_frame(piece) for piece in pieces(source, settled, **hints) if isinstance(piece, RawBars)]
    return pd.concat(frames).sort_values(["symbol", "stamp"], kind="stable", ignore_index=True)


def closes(source, settled=None, **hints):
    """Each usable row as (symbol, stamp, close), with the stamp as short text."""
    rows = rows_of(source, settled, **hints).query("rejected == ''")
    stamps = rows.stamp.astype(str).str.removesuffix(" 00:00:00")
    return list(zip(rows.symbol, stamps, rows.close, strict=True))
