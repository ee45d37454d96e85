"""Read one company's companyfacts file, the SEC's JSON of every figure that it has filed."""

import gzip
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa

from featurestore.errors import FeaturestoreError, first_line
from featurestore.market.fundamentals.figures import FigureKey, Item, figures_table
from featurestore.market.fundamentals.sec_items import COVER_SHARES, STANDARD

SEC_ZONE = "America/New_York"
# Reports, and their amendments. Proxy statements and prospectuses repeat figures, often at the wrong scale.
REPORT_FORMS = ("10-", "20-F", "40-F", "6-K", "8-K")
FACT_UNITS = {"USD": "money", "USD/shares": "per-share", "shares": "shares"}


class _Fact(msgspec.Struct, gc=False):
    end: str
    val: float | None
    filed: str
    start: str | None = None
    form: str | None = None


class _Concept(msgspec.Struct, gc=False):
    units: dict[str, list[_Fact]]


@dataclass(frozen=True)
class CompanyFacts:
    """One company's `rows`, with what limits them.

    `currency` is set if it is not the dollar. A company `is_foreign` if it files on form 20-F, as those do whose shares
    trade as depositary receipts.
    """

    rows: pa.Table
    currency: str | None
    uses_ifrs: bool
    is_foreign: bool


def read_companyfacts(symbol: str, name: str, data: bytes, items: Sequence[Item]) -> CompanyFacts:
    """Read the figures of some items.

    Parameters
    ----------
    symbol : str
        The company's symbol.
    name : str
        The file's name, for messages.
    data : bytes
        Its JSON, which may be gzipped.
    items : sequence of Item
        The columns to make.

    Returns
    -------
    CompanyFacts
        A figure has a row for its first filing, and one for each later filing that changes it.
    """
    tags = tuple(dict.fromkeys(tag for item in items for tag in item.sources))
    try:
        taxonomies = _decoder(tags).decode(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).facts
        concepts: dict[str, dict[str, list[_Fact]]] = {}
        for taxonomy in taxonomies.values():  # A company that moves between US GAAP and IFRS has some tags in both.
            for tag, concept in zip(tags, msgspec.structs.astuple(taxonomy), strict=True):
                for unit, facts in concept.units.items() if concept else ():
                    concepts.setdefault(tag, {}).setdefault(unit, []).extend(facts)
        rows = figures_table(symbol, [_figures(name, item, concepts) for item in items], items, SEC_ZONE)
        for column in ("period", "period_start"):
            rows[column].cast(pa.date32())
    except (msgspec.MsgspecError, ValueError, EOFError, OSError, zlib.error) as error:
        raise FeaturestoreError(
            f"{name} is no whole companyfacts file ({first_line(error)}); download it again."
        ) from None
    currencies = {unit: len(facts) for unit, facts in concepts.get("Assets", {}).items()}
    currency = max(currencies, key=currencies.__getitem__, default="USD")
    forms = {fact.form or "" for facts in concepts.get("Assets", {}).values() for fact in facts}
    is_foreign = any(form.startswith("20-F") for form in forms)
    return CompanyFacts(rows, None if currency == "USD" else currency, "ifrs-full" in taxonomies, is_foreign)


@lru_cache(maxsize=4)
def _decoder(tags: tuple[str, ...]) -> Any:
    """Make a decoder of only some tags, which passes over the rest of the file without building anything."""
    taxonomy = msgspec.defstruct("Taxonomy", [(tag, _Concept | None, None) for tag in tags])
    return msgspec.json.Decoder(msgspec.defstruct("CompanyFacts", [("facts", dict[str, taxonomy])]))  # type: ignore[valid-type]


def _figures(name: str, item: Item, concepts: dict[str, dict[str, list[_Fact]]]) -> dict[FigureKey, float]:
    """Merge an item's tags. For one period, a worse tag never replaces a better one, and a repeat adds nothing."""
    facts = [
        (fact.filed, -rank, order, fact, tag == COVER_SHARES)
        for rank, tag in enumerate(item.sources)
        for order, fact in enumerate(_in_unit(name, item, concepts.get(tag, {})))
        if fact.end <= fact.filed and fact.val is not None and (not fact.form or fact.form.startswith(REPORT_FORMS))
    ]
    facts.sort()
    figures: dict[FigureKey, float] = {}
    best: dict[tuple[str, str], tuple[int, float | None]] = {}
    for filed, quality, _, fact, on_cover in facts:
        period = (fact.end, fact.start or "")
        earlier = best.get(period)
        if earlier is None or quality >= earlier[0]:
            best[period] = (quality, fact.val)
            if earlier is None or fact.val != earlier[1]:
                figures[(filed, *period, on_cover)] = fact.val  # type: ignore[assignment]
    return figures


def _in_unit(name: str, item: Item, units: dict[str, list[_Fact]]) -> list[_Fact]:
    """Choose a tag's facts in the item's unit. Other currencies are left out, since the prices are in dollars."""
    for unit, facts in units.items():
        if FACT_UNITS.get(unit, "none" if "/" not in unit and not unit.isupper() else None) == item.unit:
            return facts
    other = next((unit for unit in units if unit in FACT_UNITS or not unit[:3].isupper()), None)
    if other and item not in STANDARD:
        raise FeaturestoreError(
            f"{name} gives {item.sources[0]} in {other}; give --unit {item.name}={FACT_UNITS.get(other, 'none')}."
        )
    return []
