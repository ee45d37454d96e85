"""`materialize`: a dataset's splits as files for other tools, with a card that says what they are."""

import json
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from featurestore.datasets import tables
from featurestore.datasets.images import ImageReader
from featurestore.datasets.qlib import write_qlib
from featurestore.datasets.readers import WindowReader
from featurestore.datasets.samples import Samples
from featurestore.errors import FeaturestoreError, unknown
from featurestore.formats import FORMAT
from featurestore.hashing import hash_file
from featurestore.numeric.arrays import Array
from featurestore.progress import SILENT, Advance, Progress
from featurestore.store.manifest import qualified

Splits = Mapping[str, Samples]


def write(splits: Splits, out: str | Path, format: str = "parquet", progress: Progress = SILENT) -> dict[str, Any]:
    """Write the splits into a new or empty folder, which appears whole or not at all. Returns the card."""
    if format not in WRITERS:
        raise unknown("format", format, WRITERS)
    if empty := [name for name, part in splits.items() if not len(part)]:
        raise FeaturestoreError(f"The split {empty[0]} has no samples; leave it out, or widen its dates.")
    out = require_free(Path(out))
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        (folder := Path(scratch) / "export").mkdir()
        with progress.stage("export", sum(map(len, splits.values()))) as advance:
            WRITERS[format](splits, folder, advance)
        card = _card(splits, format, folder)
        (folder / "card.json").write_text(json.dumps(card, indent=1, default=str))
        if out.exists():
            out.rmdir()
        shutil.move(folder, out)
    return card


def require_free(out: Path) -> Path:
    """Refuse a folder that holds anything, and give its absolute path."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FeaturestoreError(f"{out} exists and is not empty; give --out a new folder.")
    return out.resolve()


def _write_parquet(
    splits: Splits, folder: Path, advance: Advance, convert: Callable[..., pa.Table] | None = None
) -> None:
    for name, dataset in splits.items():
        with ExitStack() as stack:
            writer = None
            for chunk in tables.arrow_chunks(dataset):
                chunk = convert(chunk, dataset) if convert else chunk
                path = folder / f"{name}.parquet"
                writer = writer or stack.enter_context(
                    pq.ParquetWriter(path, chunk.schema, compression="zstd", use_dictionary=["symbol", "label_status"])
                )
                writer.write_table(chunk)
                advance(len(chunk))


def _write_hugging_face(splits: Splits, folder: Path, advance: Advance) -> None:
    """Parquet with charts marked as images, and the header by which `datasets.load_dataset` finds the splits."""

    def with_images(chunk: pa.Table, dataset: Samples) -> pa.Table:
        images = [name for name, reader in dataset.loaded.readers.items() if isinstance(reader, ImageReader)]
        for name in images:
            fields = [chunk[name].combine_chunks(), pa.nulls(len(chunk), pa.string())]
            chunk = chunk.set_column(
                chunk.column_names.index(name), name, pa.StructArray.from_arrays(fields, ["bytes", "path"])
            )
        described = {"info": {"features": {name: {"_type": "Image"} for name in images}}}
        return chunk.replace_schema_metadata({"huggingface": json.dumps(described)})

    _write_parquet(splits, folder, advance, with_images)
    files = "".join(
        f"  - split: {'validation' if name == 'valid' else name}\n    path: {name}.parquet\n" for name in splits
    )
    header = f"---\nconfigs:\n- config_name: default\n  data_files:\n{files.replace('split: all', 'split: train')}---\n"
    (folder / "README.md").write_text(f"{header}\nSamples from featurestore; card.json gives their definitions.\n")


def _plain(values: Array) -> Array:
    """Make an array loadable without pickle. Times become text that ends in Z, since datetime64 has no zone."""
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, "s", "UTC").astype("U20")
    return values.astype("U8") if values.dtype == object else values


def _write_npy(splits: Splits, folder: Path, advance: Advance) -> None:
    """Write a folder for each split, with a file for each key of a batch."""
    for name, dataset in splits.items():
        (folder / name).mkdir()
        symbols = np.array(dataset.index.symbols)  # fixed-width text, which loads without pickle
        with ExitStack() as stack:
            files = {}
            for rows in tables.chunks(dataset):
                keys = {"symbol": symbols[dataset.index.symbol[rows]], "time": dataset.index.time[rows]}
                for key, given in (dataset.values(rows) | tables.label_dates(dataset, rows) | keys).items():
                    values = _plain(given)
                    if key not in files:
                        files[key] = stack.enter_context((folder / name / f"{key}.npy").open("wb"))
                        header = np.lib.format.header_data_from_array_1_0(values) | {
                            "shape": (len(dataset), *values.shape[1:])
                        }
                        np.lib.format.write_array_header_1_0(files[key], header)
                    values.tofile(files[key])
                advance(len(rows))


WRITERS: dict[str, Callable[[Splits, Path, Advance], None]] = {
    "parquet": _write_parquet,
    "npy": _write_npy,
    "hf": _write_hugging_face,
    "qlib": write_qlib,
}


def described(spec: object) -> dict[str, Any] | None:
    """Describe an input or a label as plain data: its type and its arguments."""
    return {"type": type(spec).__name__, **asdict(spec)} if is_dataclass(spec) and not isinstance(spec, type) else None


def _card(splits: Splits, format: str, folder: Path) -> dict[str, Any]:
    first = next(iter(splits.values()))
    loaded, manifest = first.loaded, first.index.manifest
    definitions: dict[str, Any] = {}
    for reader in loaded.readers.values():
        labels = reader.columns if isinstance(reader, WindowReader) else [qualified(*pair) for pair in reader.located]
        definitions |= {label: asdict(column) for label, (_, column) in zip(labels, reader.located, strict=True)}
    return {
        "format": FORMAT,
        "layout": format,
        "version": manifest.ref,
        "recipe": manifest.recipe,
        "caveats": manifest.caveats,
        "inputs": {name: described(spec) for name, spec in loaded.inputs.items()},
        "label": described(loaded.label),
        "definitions": definitions,
        "splits": {
            name: {"samples": len(part), "first": str(part.days[0]), "last": str(part.days[-1])}
            for name, part in splits.items()
        },
        "scalers": {} if format == "qlib" else first.scalers,
        "sha256_128": {
            path.relative_to(folder).as_posix(): hash_file(path) for path in sorted(folder.rglob("*")) if path.is_file()
        },
    }
