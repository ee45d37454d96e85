"""Choosing which row of a file is its header, and which header is which of our columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from featurestore.errors import FeaturestoreError, unknown
from featurestore.market.reading import headers
from featurestore.market.reading.cells import Cells

PRICES = ("open", "high", "low", "close")
INDEX_HEADERS = re.compile(r"|unnamed: 0(_level_\d)?|_?index|level_0|__index_level_0__|x|v1|\.\.\.1", re.IGNORECASE)
NUMBER = re.compile(r"[-+\d.,:/ ]*")
REPEAT_NUMBER = re.compile(r" #\d+$")
DATE_LIKE = re.compile(r"\d{8}|\d+\W+\w+\W+\d|[A-Za-z]{3}\W+\d+\W+\d|\d{4}-\d\d$|\d+年|[1-6]\d{4}(\.\d+)?$")


@dataclass(frozen=True)
class ColumnRules:
    """How to find the columns of one kind of table.

    Attributes
    ----------
    kind : str
        A section of headers.toml: ``bars``, ``members``, ``data``, ``scores`` or ``renames``.
    positions : mapping of str to int
        Our columns by position, from ``--columns date,open,_,close``.
    named : mapping of str to str
        Our columns by header, from ``--columns close=Last``. An empty header leaves the column out.
    """

    kind: str
    positions: Mapping[str, int] = field(default_factory=dict)
    named: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, kind: str, columns: str | None = None) -> "ColumnRules":
        """Make the rules for a kind of table and the user's ``--columns``.

        Examples
        --------
        >>> ColumnRules.parse("bars", "date,_,close").positions
        {'date': 0, 'close': 2}
        """
        positions, named = {}, {}
        # A header may hold a comma, so in the named form only a comma before `name=` separates.
        items = re.split(r",(?=[^,=]*=)" if re.match(r"[^,]*=", columns or "") else ",", columns or "")
        for position, item in enumerate(items):
            name, equals, header = (piece.strip() for piece in item.partition("="))
            if name in ("", "_"):
                continue
            if not (known := headers.meaning(name, kind)):
                raise unknown("column", name, headers.aliases(kind), "--columns")
            if equals:
                named[known[0]] = header
            else:
                positions[known[0]] = position
        if positions and named:
            raise FeaturestoreError("--columns mixes two forms; give either date,open,high,... or close=Last,date=Day.")
        return cls(kind, positions, named)

    def score(self, cells: Sequence[str]) -> int:
        """Count the columns that a row would name if it were the header."""
        if len(cells) > 1 and INDEX_HEADERS.fullmatch(cells[0]) and re.match(r"\W*[^\W\d]", cells[1]):
            cells = ["date", *cells[1:]]
        words = [cell for cell in cells if not NUMBER.fullmatch(cell)]
        found = {meant[0] for cell in words if (meant := headers.meaning(cell, self.kind))}
        if self.kind == "bars":
            found |= {field for cell in words if (field := field_of(cell))}
        theirs = {headers.plain(header) for header in self.named.values() if header}
        return len(found) + len(theirs and theirs.intersection(map(headers.plain, cells)))

    def header_row(self, rows: Sequence[Sequence[str]]) -> int | None:
        """Find the row that names the most columns. None if no row names enough to be a header."""
        scores = [self.score(row) for row in rows]
        best = max(scores, default=0)
        return scores.index(best) if best >= (2 if self.kind == "bars" else 1) else None

    def choose(self, name: str, columns: Mapping[str, pa.Array], settled: Mapping[str, str]) -> dict[str, str]:
        """Find the header of each of our columns.

        The user's choice comes first, then the `settled` one, and only without that the spelling of the headers. Two
        headers with an equal claim, such as ``Close (USD)`` and ``Close (EUR)``, are refused unless they hold the
        same values.
        """
        names = list(columns)
        if self.positions:
            if max(self.positions.values()) >= len(names):
                raise FeaturestoreError(f"--columns names more columns than the {len(names)} in {name}; shorten it.")
            return {ours: names[position] for ours, position in self.positions.items()}
        chosen = {ours: _headers_like(theirs, names, name) for ours, theirs in self.named.items() if theirs}
        free = [header for header in names if not any(header in claims for claims in chosen.values())]
        found = {ours: [header] for ours, header in settled.items() if header in free} or self._by_spelling(free)
        chosen = {ours: claims for ours, claims in found.items() if ours not in self.named} | chosen
        for ours, (first, *rivals) in chosen.items():
            if rival := next((rival for rival in rivals if not columns[rival].equals(columns[first])), None):
                raise _two_claims(name, ours, first, rival, self.kind)
        return {ours: claims[0] for ours, claims in chosen.items()}

    def _by_spelling(self, names: Sequence[str]) -> dict[str, list[str]]:
        vendors = {}
        for ours, theirs in headers.conventions(names).get("columns", {}).items() if self.kind == "bars" else ():
            vendors[ours] = [
                header
                for header in names
                if theirs == (header if len(theirs) == 1 else headers.plain(headers.without_unit(header)))
            ]
        free = [header for header in names if not any(header in claims for claims in vendors.values())]
        found = headers.candidates([REPEAT_NUMBER.sub("", header) for header in free], self.kind)
        named = {ours: [free[position] for position in positions] for ours, positions in found.items()}
        return named | {ours: claims for ours, claims in vendors.items() if claims}


def field_of(header: str) -> str | None:
    """The bar column in a header that also holds a ticker, such as ``KO.Open``."""
    split = split_ticker(header)
    meant = split and headers.meaning(split[0], "bars")
    return meant[0] if meant and meant[0] in PRICES else None


def split_ticker(header: str) -> tuple[str, str] | None:
    """Split ``KO.Open`` or ``Adj Close_KO`` into the field and the ticker. The longest field wins."""
    if not re.search("(?i)open|high|low|close|volume|adjusted|dividend|split|gains|amount", header) or len(header) > 60:
        return None
    splits = [
        pair
        for mark in re.finditer(r"[._ :|-]+", header)
        for pair in ((header[: mark.start()], header[mark.end() :]), (header[mark.end() :], header[: mark.start()]))
        if len(pair[0]) > 2 and pair[1] and (headers.meaning(pair[0], "bars") or pair[0].lower() == "capital gains")
    ]
    return max(splits, key=lambda pair: len(pair[0]), default=None)


def with_index_named(cells: Cells) -> pa.Table:
    """Call the first column ``date`` if it has no real header and holds dates, as a saved DataFrame's index does."""
    table, names = cells.table, cells.table.column_names
    if cells.names_are_final or "date" in map(headers.plain, names):
        return table
    for position in dict.fromkeys((0, len(names) - 1)) if names else ():  # Parquet and Feather put the index last.
        if INDEX_HEADERS.fullmatch(names[position]):
            sample = [str(value) for value in table[position][:20].to_pylist() if value not in (None, "")]
            if all(map(str.isdigit, sample)) and "date" in headers.candidates(names, "bars"):
                continue  # Row numbers of five or eight digits look like dates.
            if 2 * sum(bool(DATE_LIKE.match(value)) for value in sample) > len(sample):
                return table.rename_columns([*names[:position], "date", *names[position + 1 :]])
    return table


def _headers_like(header: str, names: Sequence[str], name: str) -> list[str]:
    """Find a header that the user named: exactly if possible, and otherwise by ever plainer spellings."""
    for spell in (str.strip, lambda text: headers.plain(text, True), headers.plain):
        if alike := [other for other in names if spell(other) == spell(header)]:
            return alike
    raise unknown("column", header, names, name)


def _two_claims(name: str, ours: str, first: str, second: str, kind: str) -> FeaturestoreError:
    if first == REPEAT_NUMBER.sub("", second):
        cure = "give one row per symbol and date, or one file per symbol" if kind == "bars" else "rename one"
        return FeaturestoreError(f"{name} has several {ours} columns; {cure}.")
    cure = f"choose one with --columns '{ours}={first}'" if kind == "bars" else "rename one"
    return FeaturestoreError(f"{name}: both {first!r} and {second!r} could be the {ours} column; {cure}.")
