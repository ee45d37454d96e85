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
from featurestore.datasets.dataset import Dataset
from featurestore.datasets.inputs import ChartReader, WindowReader
from featurestore.datasets.qlib import write_qlib
from featurestore.errors import FeaturestoreError, unknown
from featurestore.formats import FORMAT
from featurestore.hashing import hash_file
from featurestore.progress import SILENT, Advance, Progress

Splits = Mapping[str, Dataset]


def write(splits: Splits, out: str | Path, format: str = "parquet", progress: Progress = SILENT) -> dict[str, Any]:
    """Write the splits into a new or empty folder, which appears whole or not at all. Returns the card."""
    if format not in WRITERS:
        raise unknown("format", format, WRITERS)
    out = require_free(Path(out))
    out.parent.mkdir(parents=True, exist_ok=True)
    next(iter(splits.values())).protect()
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

    def with_images(chunk: pa.Table, dataset: Dataset) -> pa.Table:
        images = [name for name, reader in dataset.loaded.readers.items() if isinstance(reader, ChartReader)]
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


def _write_npy(splits: Splits, folder: Path, advance: Advance) -> None:
    for name, dataset in splits.items():
        (folder / name).mkdir()
        symbols = np.array(dataset.index.symbols)  # fixed-width text, which loads without pickle
        with ExitStack() as stack:
            files = {}
            for rows in tables.chunks(dataset):
                batch = (
                    dataset.read(rows)
                    | tables.label_dates(dataset, rows)
                    | {"symbol": symbols[dataset.index.symbol[rows]]}
                )
                for key, values in batch.items():
                    values = values.astype("U8") if values.dtype == object else values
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
    return {"type": type(spec).__name__, **asdict(spec)} if is_dataclass(spec) and not isinstance(spec, type) else None


def _card(splits: Splits, format: str, folder: Path) -> dict[str, Any]:
    first = next(iter(splits.values()))
    loaded, manifest = first.loaded, first.index.manifest
    windows = [reader for reader in loaded.readers.values() if isinstance(reader, WindowReader)]
    return {
        "format": FORMAT,
        "layout": format,
        "version": manifest.ref,
        "recipe": manifest.recipe,
        "caveats": manifest.caveats,
        "inputs": {name: described(spec) for name, spec in loaded.inputs.items()},
        "label": described(loaded.label),
        "definitions": {
            name: asdict(column) for w in windows for name, (_, column) in zip(w.columns, w.located, strict=True)
        },
        "splits": {
            name: {"samples": len(part), "first": str(part.days[0]), "last": str(part.days[-1])}
            for name, part in splits.items()
        },
        "scalers": {} if format == "qlib" else first.scalers,
        "sha256_128": {
            path.relative_to(folder).as_posix(): hash_file(path) for path in sorted(folder.rglob("*")) if path.is_file()
        },
    }
