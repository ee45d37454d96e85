"""A run's folder, read back."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from featurestore import disk
from featurestore.errors import FeaturestoreError
from featurestore.formats import require_format
from featurestore.hashing import hash_bytes
from featurestore.locations import Location, absolute, store_root
from featurestore.market.reading.dates import read_stamps
from featurestore.market.reading.numbers import read_numbers
from featurestore.market.reading.tables import read_sheet
from featurestore.market.sources.files import read_symbols
from featurestore.snapshot import Snapshot, load


def write_json(path: Path, value: object) -> None:
    disk.write(path, json.dumps(value, indent=1, allow_nan=False).encode())


@dataclass(frozen=True, repr=False)
class Run:
    """`record` is its run.json: the model, its settings, and the version that it was trained on."""

    folder: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, run: "Run | Location") -> "Run":
        if isinstance(run, Run):
            return run
        folder = absolute(run or ".")
        if not (folder / "run.json").is_file():
            raise FeaturestoreError(f"{folder} is no run; give the folder that `featurestore train` printed.")
        record = json.loads((folder / "run.json").read_text())
        require_format(record["format"], f"The run {folder}")
        if not (folder / "metrics.json").is_file():
            raise FeaturestoreError(f"The run {folder} is unfinished; give its `train` command again to resume it.")
        return cls(folder, record)

    def __repr__(self) -> str:
        return f"<run of {self.title} in {self.folder}>"

    @property
    def title(self) -> str:
        """The model and the settings that were changed, less the seed. Your own has a mark of its file's text."""
        name, code = self.record["name"], self.record["code"]
        changed = [f"{key}={value}" for key, value in self.record["changed"].items() if key != "seed"]
        return " ".join([f"{name}#{hash_bytes(code.encode())[:4]}" if code else name, *changed])

    @property
    def dataset(self) -> str:
        return self.record["version"].partition("@")[0]

    @property
    def store(self) -> Location:
        """Where it was trained; or the default store, once that folder has gone."""
        root = store_root(self.record["store"])
        return None if isinstance(root, Path) and not root.exists() else root

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return json.loads((self.folder / "metrics.json").read_text())

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "predictions.parquet")

    def folds(self) -> list[tuple[Path, dict[str, Any]]]:
        places = sorted(self.folder.glob("fold-*"), key=lambda place: int(place.name[5:]))
        return [(place, json.loads((place / "fold.json").read_text())) for place in places]

    def curves(self) -> dict[str, list[dict[str, float]]]:
        paths = [path for place, _ in self.folds() for path in sorted(place.glob("seed-*/curve.json"))]
        return {path.parent.relative_to(self.folder).as_posix(): json.loads(path.read_text()) for path in paths}

    def snapshot(self, store: Location = None) -> Snapshot:
        """The very version that it was trained on."""
        found = load(self.record["version"], store=store or self.store)
        if found.manifest.content() != self.record["content"]:
            raise FeaturestoreError(
                f"{found.manifest.ref} in {found.store.root} is not the data of this run; give --store."
            )
        return found


def read_scores(path: Path, at: str | None, store: Location) -> tuple[pd.DataFrame, Snapshot, dict[str, Any]]:
    """A run's scores or a file's, the version to trade them on, and the trading settings that they imply."""
    if not path.is_file():
        run = Run.open(path)
        return run.predictions, load(at, store=store) if at else run.snapshot(store), {"hold": run.record["horizon"]}
    sheet = read_sheet(path, "scores")
    sheet.require("symbol", "time", "score", cure="rename its headers")
    symbols, code = read_symbols(sheet.name, sheet.columns["symbol"])
    stamps, zoned = read_stamps(sheet.name, sheet.columns["time"])
    scores = read_numbers(sheet.name, {"score": sheet.columns["score"]}, None, ["score"])
    times = pd.DatetimeIndex(stamps, tz="UTC" if zoned else None)
    return pd.DataFrame({"symbol": pd.Index(symbols)[code], "time": times, **scores}), load(at, store=store), {}
