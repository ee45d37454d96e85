"""Bring a dataset's SEC statements up to date, from a folder of companyfacts files or from the SEC itself."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, some
from featurestore.formatting import counted
from featurestore.hashing import hash_bytes, hash_values
from featurestore.market.fundamentals.companyfacts import CompanyFacts, read_companyfacts
from featurestore.market.fundamentals.edgar import Edgar
from featurestore.market.fundamentals.figures import Item, Loaded, by_symbol, joined, laid_over, schema
from featurestore.market.fundamentals.sec_items import STANDARD
from featurestore.market.fundamentals.splits import with_split_factors
from featurestore.market.renames import Rename, later_tickers
from featurestore.market.sources.service import Outage, Throttled, UnknownSymbol
from featurestore.market.symbols import canonical
from featurestore.numeric.arrays import Rows

FILE_NAME = re.compile(r"(?:companyfacts[_-])?(.+?)\.json(?:\.gz)?", re.IGNORECASE)


def load_sec(
    source: Path | None,
    items: Sequence[Item],
    stored: pa.Table | None,
    state: Mapping[str, Any],
    *,
    symbols: Collection[str],
    bars_of: Callable[[str], Rows],
    renames: Sequence[Rename],
    cache: Path,
    frozen: bool = False,
) -> Loaded:
    """Read the files of a dataset's companies, and lay them over the stored rows.

    Parameters
    ----------
    source : Path, optional
        A folder of `SYMBOL.json` files, or one such file. With None, they are downloaded.
    items : sequence of Item
        The columns to make.
    stored : pyarrow.Table, optional
        The previous version's rows. A company whose file has gone keeps its rows.
    state : mapping
        The previous load's `state`. A file that has not changed since is not parsed again.
    symbols : collection of str
        The symbols that have bars.
    bars_of : callable
        Gives a symbol's bars.
    renames : sequence of Rename
        The ticker changes that the bars follow.
    cache : Path
        The folder for downloads.
    frozen : bool
        Whether to read nothing, and keep the stored rows.

    Returns
    -------
    Loaded
    """
    latest = {one.old: later_tickers(one, renames)[-1] for one in renames if one.old not in symbols}
    companies = {}
    for symbol, rows in by_symbol(stored, schema(items)).items():
        companies[latest.get(symbol, symbol)] = rows.set_column(
            0, "symbol", pa.repeat(latest.get(symbol, symbol), len(rows))
        )
    problems: list[str] = []
    paths = {} if frozen else _files(source, latest) if source else _download(symbols, cache, problems)
    digests, remarks, reading = dict(state), defaultdict(list), hash_values([vars(item) for item in items])
    remarks["files of symbols without bars, which are unused"] = sorted(paths.keys() - set(symbols))
    read = sorted(paths.keys() & set(symbols))
    for symbol in read:
        digests[symbol] = hash_values(hash_bytes(data := paths[symbol].read_bytes()), reading)[:16]
        if state.get(symbol) == digests[symbol] and stored is not None:
            continue
        facts = read_companyfacts(symbol, paths[symbol].name, data, items)
        if limit := _limit(facts):
            remarks[limit].append(symbol)
        if facts.is_foreign and not facts.currency:
            remarks["foreign filers, whose eps and shares do not fit the price of a depositary receipt"].append(symbol)
        if len(facts.rows) and not facts.currency:
            companies[symbol] = laid_over(companies.get(symbol), facts.rows)
    for symbol in companies.keys() & set(symbols):
        companies[symbol] = with_split_factors(companies[symbol], bars_of(symbol))
    rows = joined(companies, schema(items))
    remarks["symbols without statements"] = sorted(set(symbols) - companies.keys())
    remarks["figures restated for splits that the prices already allow for"] = sorted(
        set(rows["symbol"].filter(pc.not_equal(rows["split_factor"], 1)).to_pylist())
    )
    said = "".join(f"; {remark}: {some(names)}" for remark, names in remarks.items() if names)
    if not companies:
        raise FeaturestoreError(
            " ".join(problems) or f"No SEC statements were found{said}. Name each file SYMBOL.json, after its symbol."
        )
    for item in items:
        if item not in STANDARD and rows[item.name].null_count == len(rows):
            raise FeaturestoreError(f"None of the companies reports the tag {item.sources[0]}; check its spelling.")
    changed = sum(state.get(symbol) != digests[symbol] for symbol in read)
    return Loaded(rows, [f"Read {counted(changed, 'companyfacts file')}{said}."] if changed else [], problems, digests)


def _files(source: Path, latest: Mapping[str, str]) -> dict[str, Path]:
    if not source.exists():
        raise FeaturestoreError(f"There is no folder {source}; check the path, or leave it out to download the files.")
    paths: dict[str, Path] = {}
    for path in sorted(source.iterdir()) if source.is_dir() else [source]:
        match = None if path.name.startswith(".") else FILE_NAME.fullmatch(path.name)
        if match and paths.setdefault(symbol := canonical(match[1]), path) != path:
            raise FeaturestoreError(f"{paths[symbol].name} and {path.name} are both {symbol}; delete one.")
    return {latest[symbol]: path for symbol, path in paths.items() if symbol in latest} | {
        symbol: path for symbol, path in paths.items() if symbol not in latest
    }


def _download(symbols: Collection[str], cache: Path, problems: list[str]) -> dict[str, Path]:
    """Download each company's file, and stop at the first failure that retries do not mend."""
    edgar, paths = Edgar(cache), {}
    try:
        for symbol, number in edgar.company_numbers(sorted(symbols)).items():
            with suppress(UnknownSymbol):
                paths[symbol] = edgar.facts(number)
    except (Throttled, Outage) as error:
        problems.append(f"Not all SEC statements were refreshed, because {error}; run the build again for the rest.")
    return paths


def _limit(facts: CompanyFacts) -> str | None:
    if facts.currency:
        return f"not supported, since they report in {facts.currency}{' under IFRS' * facts.uses_ifrs}"
    return "IFRS filers, whose yearly flows are in ttm() alone" if facts.uses_ifrs else None
