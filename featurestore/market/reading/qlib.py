"""Reading Qlib's data folder: `calendars/day.txt`, and a file `features/SYMBOL/FIELD.day.bin` for each field.

Such a file is little-endian float32. Its first number is the position of its first date in the calendar, and one value
for each date follows. Qlib stores prices multiplied by `factor`, and volume divided by it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from featurestore.errors import FeaturestoreError
from featurestore.market.raw import PRICES, VALUES, Layout, RawBars, SkippedFile
from featurestore.market.reading.dates import parse_stamps
from featurestore.market.reading.inputs import refusing_damage
from featurestore.market.reading.layouts import Settled, layout_key
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Array

FREQUENCIES = ("day", "1min", "5min", "15min", "30min", "60min")
FLOAT32_ERROR = 3e-7
HAS_FRACTIONS_BELOW = 2**23  # Every larger float32 is a whole number.
VOLUME_AS_STORED, VOLUME_TIMES_FACTOR = "volume", "volume times factor"
SYMBOLS_SAMPLED = 50


@dataclass(frozen=True)
class QlibFolder:
    """One frequency of a Qlib folder. `fields` has, for each symbol's folder, the file of each field."""

    calendar: Path
    fields: Mapping[Path, Mapping[str, Path]]


def find_qlib_folders(paths: Sequence[Path]) -> tuple[list[QlibFolder], list[Path]]:
    """Pick the Qlib folders out of a list of files. Returns them, and the files that lie outside them."""
    binaries = [path for path in paths if path.name.endswith(".bin") and path.parent.parent.name == "features"]
    folders, roots = [], dict.fromkeys(path.parents[2] for path in binaries)
    for root in roots:
        inside = [path for path in binaries if path.parents[2] == root]
        present = {path.name.split(".")[-2] for path in inside}
        frequency = next((name for name in FREQUENCIES if name in present), min(present))
        fields: dict[Path, dict[str, Path]] = {}
        for path in inside:
            if path.name.endswith(f".{frequency}.bin"):
                fields.setdefault(path.parent, {})[path.name.split(".")[0].lower()] = path
        folders.append(QlibFolder(root / "calendars" / f"{frequency}.txt", fields))
    own = {root / name for root in roots for name in ("calendars", "instruments", "features")}
    return folders, [path for path in paths if not own or own.isdisjoint(path.parents[:2])]


def read_qlib(folder: QlibFolder, settled: Settled) -> Iterator[RawBars | SkippedFile]:
    """Read each symbol of a Qlib folder as traded prices, with Qlib's factor as `adj_factor`."""
    with refusing_damage(f"calendars/{folder.calendar.name}"):
        lines = folder.calendar.read_text("utf-8-sig").strip().splitlines()
    if len(set(map(len, lines))) > 1:
        raise FeaturestoreError(f"calendars/{folder.calendar.name} has a line that is cut off; dump it again.")
    calendar = parse_stamps(folder.calendar.name, pa.array(lines, pa.string())).local
    layout = _layout(folder, settled)
    for symbol_folder, files in folder.fields.items():
        name = f"features/{symbol_folder.name}"
        if files.keys().isdisjoint(PRICES):
            yield SkippedFile(name, "has no prices")
            continue
        start, values = _read_fields(name, {field: files[field] for field in (*VALUES, "factor") if field in files})
        stamps = calendar[start : start + len(values["close"])]
        if len(stamps) < len(values["close"]) or np.isnat(stamps).any():
            raise FeaturestoreError(f"{name} has more dates than calendars/{folder.calendar.name}; dump it again.")
        rows = {field: values.get(field, np.full(len(stamps), np.nan)) for field in VALUES}
        if (factor := values.get("factor")) is not None:
            factor = np.where(factor > 0, factor, np.nan)
            rows |= {field: _as_quoted(rows[field] / factor) for field in PRICES} | {"adj_factor": factor}
            if layout.columns.get("volume") == VOLUME_TIMES_FACTOR:
                rows["volume"] = _as_quoted(rows["volume"] * factor)
        saved = np.datetime64(files["close"].stat().st_mtime_ns // 1000, "us")
        rows |= {
            "stamp": stamps,
            "offset": np.full(len(stamps), np.nan, np.float32),
            "saved": np.full(len(stamps), saved),
        }
        rows |= dict.fromkeys(("symbol", "file"), np.zeros(len(stamps), np.int32))
        yield RawBars([canonical(symbol_folder.name.removeprefix("_qlib_"))], rows, layout, (name,))


def _layout(folder: QlibFolder, settled: Settled) -> Layout:
    fields = sorted({field for files in folder.fields.values() for field in files})
    key = layout_key(f"{field}.{folder.calendar.stem}.bin" for field in fields)
    columns = {field: field for field in VALUES if field in fields}
    if "factor" in fields:
        columns["adj_factor"] = "factor"
        known = settled(key)
        if "volume" in fields:
            columns["volume"] = known.columns["volume"] if known and not known.borrowed else _volume_basis(folder)
    unused = tuple(field for field in fields if field not in (*VALUES, "factor"))
    return Layout(key, columns, unused, basis="traded" if "factor" in fields else "unknown")


def _volume_basis(folder: QlibFolder) -> str:
    """Some folders keep volume as traded, against Qlib's rule. Only traded volumes are whole numbers."""
    stored, restored = [np.empty(0)], [np.empty(0)]
    for symbol_folder, files in list(folder.fields.items())[:SYMBOLS_SAMPLED]:
        if files.keys() >= {*PRICES, "volume", "factor"}:
            _, values = _read_fields(
                f"features/{symbol_folder.name}", {field: files[field] for field in (*PRICES, "volume", "factor")}
            )
            telling = values["factor"] != 1
            stored.append(values["volume"][telling])
            restored.append((values["volume"] * values["factor"])[telling])
    return (
        VOLUME_AS_STORED
        if _are_whole(np.concatenate(stored), 0) and not _are_whole(np.concatenate(restored), FLOAT32_ERROR)
        else VOLUME_TIMES_FACTOR
    )


def _are_whole(volumes: Array, tolerance: float) -> bool:
    # Above this size, the tolerance would let any number pass.
    limit = min(HAS_FRACTIONS_BELOW, 0.1 / tolerance) if tolerance else HAS_FRACTIONS_BELOW
    small = volumes[(volumes > 0) & (volumes < limit)]
    return len(small) > 0 and bool((np.abs(small - np.round(small)) <= tolerance * small).mean() > 0.95)


def _read_fields(name: str, files: Mapping[str, Path]) -> tuple[int, dict[str, Array]]:
    """Read a symbol's fields, which must all cover the same dates. Returns their start in the calendar too."""
    if missing := [field for field in PRICES if field not in files]:
        raise FeaturestoreError(f"{name} has no {' or '.join(missing)} file; dump it again with all four prices.")
    with refusing_damage(name):
        contents = {field: path.read_bytes() for field, path in files.items()}
    shapes = {(len(content), content[:4]) for content in contents.values()}
    size = min(shapes)[0]
    if len(shapes) > 1 or size % 4 or size < 8:
        shortest = min(contents, key=lambda field: len(contents[field]))
        raise FeaturestoreError(
            f"{name}/{files[shortest].name} is cut off, or covers other dates than the other fields; dump it again."
        )
    numbers = {field: np.frombuffer(content, "<f4").astype(float) for field, content in contents.items()}
    start = numbers["close"][0]
    if not (start >= 0 and start.is_integer()):
        raise FeaturestoreError(f"{name} does not start with a position in the calendar; dump it again.")
    return int(start), {field: values[1:] for field, values in numbers.items()}


def _as_quoted(values: Array) -> Array:
    """Undo float32's error where a round number lies within it: 17.709999 was quoted as 17.71."""
    quoted = values
    for places in (4, 3, 2, 0):
        rounded = np.round(values, places)
        quoted = np.where(np.abs(rounded - values) <= FLOAT32_ERROR * np.abs(values), rounded, quoted)
    return quoted
