"""Turning what the user names into factors: formulas, stored columns, files of formulas and tables of scores."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore.config import read_text, read_toml
from featurestore.datasets.columns import Located, select
from featurestore.errors import FeaturestoreError
from featurestore.evaluation.records import Run
from featurestore.evaluation.score_files import read_scores
from featurestore.evaluation.scores import as_table, match_scores, numbers, time_column
from featurestore.numeric.arrays import Array
from featurestore.pipelines.formulas.direct import SETS, Calculator
from featurestore.snapshot import Snapshot
from featurestore.store.manifest import match_column

MOST_FACTORS = 5000
BATCH_BYTES = 70_000_000
TABLE_FILE = re.compile(r"(?i).*\.(parquet|pq|feather|xlsx|(csv|tsv)(\.gz)?)")
FORMULA_FILE = re.compile(r"(?i).*\.(txt|toml)")
NAMED_LINE = re.compile(r"([^\W\d][\w#]*)\s*[=:](?!=)\s*(.+)")


@dataclass(frozen=True)
class Factor:
    """One factor. It has a `formula`, a stored `column`, or the `rows` and `values` of a table's scores.

    A `shipped` formula is in our own spelling, whatever the dialect of the user's.
    """

    name: str
    formula: str | None = None
    column: Located | None = None
    rows: Array | None = None
    values: Array | None = None
    shipped: bool = False

    @property
    def definition(self) -> str:
        return self.formula or (self.column[1].definition if self.column else "a table of scores")


def read_factors(given: Any, snapshot: Snapshot) -> list[Factor]:
    """Return the factors that `given` names, in order. `featurestore.factors` lists its forms."""
    found: dict[str, Factor] = {}
    for factor in _factors(given, snapshot):
        known = found.setdefault(factor.name, factor)
        if known is not factor and (factor.rows is not None or known.definition != factor.definition):
            raise FeaturestoreError(f"Two factors are called {factor.name}; name them in a dict, or rename one.")
        if len(found) > MOST_FACTORS:
            raise FeaturestoreError(f"A screen holds at most {MOST_FACTORS:,} factors; divide it.")
    if not found:
        raise FeaturestoreError("There are no factors to test; give formulas, columns, a file or a table of scores.")
    return list(found.values())


def _factors(given: Any, snapshot: Snapshot) -> Iterator[Factor]:
    if isinstance(given, Run):
        yield from _from_table(given.predictions[["symbol", "time", "score"]], snapshot, given.title)
    elif isinstance(given, pd.DataFrame | pd.Series):
        yield from _from_table(as_table(given), snapshot, given.name if isinstance(given, pd.Series) else None)
    elif isinstance(given, str | Path):
        yield from _from_text(str(given), snapshot)
    elif isinstance(given, Mapping):
        # Formulas can name each other, so a column that another formula names is computed as one too.
        words = {word for item in given.values() if isinstance(item, str) for word in re.findall(r"\w+", item)}
        for name, item in given.items():
            inner = list(_factors(item, snapshot))
            if isinstance(item, str) and len(inner) == 1 and item != name and (name in words or item in given):
                inner = [Factor(name, item)] if inner[0].column and not item.endswith("*") else inner
            for one in inner:
                yield replace(one, name=str(name) if len(inner) == 1 else f"{name}.{one.name}")
    elif isinstance(given, Sequence | pd.Index):
        for item in given:
            yield from _factors(item, snapshot)
    else:
        raise FeaturestoreError(f"A factor is a formula, a column's name, a file or a DataFrame; got {given!r:.60}.")


def _from_text(text: str, snapshot: Snapshot) -> Iterator[Factor]:
    manifest, (table, _, prefix) = snapshot.manifest, text.removesuffix("*").partition(".")
    columns = list(manifest.columns("bar"))
    if text in SETS or (table in SETS and table not in manifest.tables and re.fullmatch(r"\w+\.\w*\*?", text)):
        pattern = re.escape(prefix) + (".*" if text in SETS or text.endswith("*") else "")
        found = [
            Factor(name, formula, shipped=True) for name, formula in SETS[table].items() if re.fullmatch(pattern, name)
        ]
        if not found:
            raise FeaturestoreError(f"No formula of {table} matches {text}; `{table}.*` takes them all.")
        yield from found
    elif re.fullmatch(r"\w+\.\w*\*", text) or match_column(columns, text, ["number"]):
        yield from (Factor(name, column=column) for name, column in select(manifest, [text], "number"))
    elif TABLE_FILE.fullmatch(text):
        yield from _from_table(read_scores(Path(text), snapshot, any_columns=True), snapshot, Path(text).stem)
    elif FORMULA_FILE.fullmatch(text):
        yield from _from_file(Path(text))
    elif len(text) < 255 and (Path(text) / "run.json").is_file():
        yield from _factors(Run.open(text), snapshot)
    else:
        yield Factor(text, text)


def _from_file(path: Path) -> Iterator[Factor]:
    """Read a recipe's `[formulas]`, or lines of `FORMULA` or `NAME = FORMULA`. The unnamed ones are numbered."""
    if path.suffix.lower() == ".toml":
        table = read_toml(path)
        for name, formula in table.get("formulas", table).items():
            if not isinstance(formula, str):
                raise FeaturestoreError(f"{path.name}: {name} is not a formula; put the formulas under [formulas].")
            yield Factor(name, formula)
        return
    lines = [line.strip() for line in read_text(path).splitlines()]
    stem = re.sub(r"\W", "_", path.stem)
    for number, line in enumerate((line for line in lines if line and not line.startswith("#")), 1):
        named = NAMED_LINE.fullmatch(line)
        yield Factor(named[1], named[2]) if named else Factor(f"{stem}_{number}", line)


def _from_table(table: pd.DataFrame, snapshot: Snapshot, name: object) -> Iterator[Factor]:
    """The factor is the column `score`, under `name` if there is one. Without it, every numeric column is a factor."""
    keys = table[["symbol", time_column(table)]]
    others = [column for column in table.select_dtypes(["number", "bool"]) if column not in ("symbol", "time", "date")]
    if "score" not in table and not others:
        raise FeaturestoreError("The table has no column of numbers beside its symbols and times; add the scores.")
    matched = match_scores(keys.assign(score=0.0), snapshot.index)
    for column in ["score"] if "score" in table else others:
        label = name if name and column == "score" else column
        yield Factor(str(label), rows=matched.row, values=numbers(table, column)[matched.source])


def batches(factors: Sequence[Factor], snapshot: Snapshot, dialect: str | None) -> Iterator[list[Array]]:
    """Check all the formulas at once. Return an iterator of the factors' values for every row, a batch at a time."""
    index, calculator = snapshot.index, Calculator(snapshot.index)
    parsed: dict[str, Any] = {}
    for shipped in (True, False):
        formulas = {f.name: f.formula for f in factors if f.formula is not None and f.shipped == shipped}
        parsed |= calculator.parse(formulas, None if shipped else dialect)

    def values(batch: Sequence[Factor]) -> list[Array]:
        computed, stored = [f.name for f in batch if f.name in parsed], {f.name: f.column for f in batch if f.column}
        found = dict(zip(computed, calculator.evaluate([parsed[name] for name in computed]), strict=True))
        found |= zip(stored, index.matrix(list(stored.values())).T, strict=True)
        return [found[factor.name] if factor.rows is None else _spread(factor, len(index)) for factor in batch]

    size = max(BATCH_BYTES // (len(index) * (4 if all(factor.rows is None for factor in factors) else 8)), 1)
    return (values(factors[first : first + size]) for first in range(0, len(factors), size))


def _spread(factor: Factor, rows: int) -> Array:
    values = np.full(rows, np.nan)
    values[factor.rows] = factor.values
    return values
