"""Find the stored columns that a reader names, and list a version's tables and columns."""

import re
from collections import Counter
from collections.abc import Iterable

import pandas as pd

from featurestore.errors import FeaturestoreError, unknown
from featurestore.store.manifest import Column, Kind, Manifest, match_column, qualified

Located = tuple[str, Column]


def select(manifest: Manifest, names: Iterable[str], *kinds: Kind) -> list[tuple[str, Located]]:
    """Find the columns that some names stand for, among those with a value for each bar.

    Parameters
    ----------
    manifest : Manifest
        The version.
    names : iterable of str
        Each is `TABLE.COLUMN`, a bare name that is unique, or a pattern such as `alpha158.*` or `alpha158.MA*`.
    *kinds : str
        The kinds that will do. By default, any.

    Returns
    -------
    list of (str, (str, Column))
        Each column's label, and its table and description. The label is the name as given. For a pattern it is the
        column's bare name, unless another selected column has that name too.
    """
    found: list[tuple[str, Located]] = []
    answering_to: dict[str, list[Located]] = {}  # Without it, a thousand names would take a million comparisons.
    for table, column in manifest.columns("bar"):
        spellings = _spellings(table, column)
        for name in {column.name, *spellings, *(full.partition(".")[0] for full in spellings)}:
            answering_to.setdefault(name, []).append((table, column))
    for name in names:
        if not isinstance(name, str):
            raise FeaturestoreError(f"A column is given by its name, such as 'close'; got {name!r}.")
        if name.endswith("*"):
            found += [(column.name, (table, column)) for table, column in _matching(manifest, name, kinds)]
        else:
            located = match_column(answering_to.get(name, ()), name, kinds) or _unmatched(manifest, name, kinds)
            found.append((name, located))
    tables = Counter(label for label, _ in {(label, table) for label, (table, _) in found})
    return [(qualified(*located) if tables[label] > 1 else label, located) for label, located in found]


def default_column(manifest: Manifest, candidates: list[Located], what: str) -> Located:
    """Choose the column for an input that names none.

    A table that `--pipelines` made comes before those of `[tables.NAME]`, so that adding one changes no program.
    """
    preferred = [pair for pair in candidates if pair[0] in manifest.recipe["pipelines"]] or candidates
    if not preferred:
        raise FeaturestoreError(f"{manifest.ref} has no {what}; build a table of them, or name one of `snap.columns`.")
    if len(preferred) > 1:
        choices = " or ".join(qualified(*pair) for pair in preferred)
        raise FeaturestoreError(f"{manifest.ref} has several tables of {what}; name {choices}.")
    return preferred[0]


def text_vectors(manifest: Manifest, name: str | None) -> Located:
    """Find the vector column that embeds some texts.

    `name` may stand for the vectors, or for the table or the column of texts. None means the texts of each bar.
    """
    columns = list(manifest.columns())
    vectors = [pair for pair in columns if pair[1].kind == "vector"]
    embedded = [(pair, text) for pair in vectors if (text := embedded_text(manifest, *pair))]
    if name is None:
        per_bar = [pair for pair, _ in embedded if manifest.reaches_bars(pair[0])]
        return default_column(manifest, per_bar, "text embeddings for each bar")
    if any(_is_called(name, *pair) for pair in vectors):
        return manifest.find(name, "vector", grain=None)
    if found := [pair for pair, text in embedded if _is_called(name, *text)]:
        return default_column(manifest, found, f"embeddings of {name}")
    if text := match_column(columns, name, ["text"]):
        raise FeaturestoreError(
            f'No table embeds {qualified(*text)}; add one to the recipe, with `input = "{qualified(*text)}"`.'
        )
    raise unknown("text data", name, [qualified(*text).partition(".")[0] for _, text in embedded], manifest.ref)


def embedded_text(manifest: Manifest, table: str, vector: Column) -> Located | None:
    """Find the text column that a vector column was computed from, if it was computed from one."""
    described = manifest.tables[table]
    sources = [described.source] if described.source else described.reads
    texts = [pair for pair in manifest.columns() if pair[0] in sources and pair[1].kind in ("text", "category")]
    return next((pair for pair in texts if any(_is_called(name, *pair) for name in vector.inputs)), None)


def list_tables(manifest: Manifest) -> pd.DataFrame:
    """List a version's tables. See `Snapshot.tables`."""
    rows = [
        (name, table.grain, table.rows, len(table.columns), table.bytes, table.keys, table.reads)
        for name, table in manifest.tables.items()
    ]
    for name, view in manifest.views.items():
        table, width = manifest.tables[view.table], len(view.columns) + len(view.constants)
        rows.append((name, table.grain, table.rows, width, 0, table.keys, (view.table, view.lookup)))
    return pd.DataFrame(rows, [row[0] for row in rows], ["table", "grain", "rows", "columns", "bytes", "keys", "reads"])


def list_columns(manifest: Manifest) -> pd.DataFrame:
    """List a version's columns. See `Snapshot.columns`."""
    facts = ["kind", "unit", "lookback", "width", "inputs", "definition"]
    columns = list(manifest.columns())
    rows = [(table, column.name, *(getattr(column, fact) for fact in facts)) for table, column in columns]
    listed = pd.DataFrame(rows, [qualified(*pair) for pair in columns], ["table", "column", *facts])
    return listed.astype({"lookback": "Int64", "width": "Int64"})


def _spellings(table: str, column: Column) -> tuple[str, ...]:
    return f"{table}.{column.name}", *column.aliases


def _is_called(name: str, table: str, column: Column) -> bool:
    """Whether `name` is the column's bare name, one of its qualified names, or the table in one of those."""
    return name == column.name or any(name in (full, full.partition(".")[0]) for full in _spellings(table, column))


def _unmatched(manifest: Manifest, name: str, kinds: tuple[Kind, ...]) -> Located:
    """Raise the error that best explains why no column of the bars has a name."""
    if other := next((pair for pair in manifest.columns("event") if _is_called(name, *pair)), None):
        raise FeaturestoreError(
            f"{qualified(*other)} has a value for each event, not for each bar; read it with SQL, or pool vectors "
            f"with fs.Text({manifest.root(other[0])!r})."
        )
    family = re.fullmatch(r"(\w+_)\d+", name)
    for table, column in manifest.columns("bar"):
        if family and re.fullmatch(rf"{family[1]}\d+", column.name) and column.kind in (kinds or ["number"]):
            raise FeaturestoreError(
                f"{manifest.ref} has no {name}; did you mean {column.name!r} of {table}? "
                "If not, add it to the recipe and build again."
            )
    return manifest.find(name, *kinds)


def _matching(manifest: Manifest, pattern: str, kinds: tuple[Kind, ...]) -> list[Located]:
    table, _, prefix = pattern[:-1].partition(".")
    found = [
        (home, column)
        for home, column in manifest.columns("bar")
        if (not kinds or column.kind in kinds)
        and any(full.startswith(f"{table}.{prefix}") for full in _spellings(home, column))
    ]
    if not found:
        if table not in manifest.views:
            manifest.table(table)
        raise FeaturestoreError(f"No column matches {pattern}; `featurestore info --table {table}` lists them.")
    return found
