"""What a header means: the column that it names and the unit that it gives, by the tables in headers.toml."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

BRACKETS = r"[(\[].*[)\]]"
# In a crypto pair, the currency that comes earlier here is the one in which the other is priced.
QUOTE_CURRENCIES = ("currency", "quote", "usd", "usdt", "usdc", "busd", "eur", "gbp", "jpy", "krw", "cny", "btc", "eth")
LOTS = ("lot", "lots", "手")
SHARES_AND_MONEY = (
    "shares",
    "share",
    "股",
    "株",
    "元",
    "円",
    "원",
    "usd",
    "cny",
    "rmb",
    "yuan",
    "rs",
    "inr",
    "in",
    "of",
)
SHARES_PER_LOT = 100


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("headers.toml").read_text("utf-8"))


@lru_cache(maxsize=4096)
def plain(header: str, keep_brackets: bool = False) -> str:
    """Reduce a header to the letters that carry its meaning. A per-cent sign stays, since it changes the meaning.

    Examples
    --------
    >>> plain("1. Open"), plain("<OPEN>"), plain("Open (USD)"), plain("Open (%)")
    ('open', 'open', 'open', 'open%')
    """
    header = re.sub(r"^\s*\d+\.\s", "", unicodedata.normalize("NFKD", header))
    if not keep_brackets:
        header = re.sub(BRACKETS, lambda match: "%" * ("%" in match[0]), header)
    return "".join(char for char in header.casefold() if char.isalnum() or char == "%")


@cache
def aliases(kind: str) -> dict[str, list[str]]:
    """The plain spellings of each column in a kind of table, which is a section of headers.toml."""
    return {name: [plain(alias) for alias in listed] for name, listed in _tables()[kind].items()}


@cache
def _ranked_aliases(kind: str) -> dict[str, tuple[str, int]]:
    return {alias: (name, listed.index(alias)) for name, listed in aliases(kind).items() for alias in listed}


@lru_cache(maxsize=4096)
def meaning(header: str, kind: str) -> tuple[str, int] | None:
    """The column that a header names, and the header's rank among the names of that column (lower is better).

    The whole header is tried first, so that ``Close (adj)`` is not taken for ``Close``.

    Examples
    --------
    >>> meaning("Close (adj)", "bars")[0], meaning("Close (USD)", "bars")[0]
    ('adj_close', 'close')
    """
    known = _ranked_aliases(kind)
    for penalty, spelling in enumerate((plain(header, True), plain(header), plain(without_unit(header)))):
        if spelling in known and (penalty < 2 or known[spelling][0] in ("volume", "amount")):
            name, rank = known[spelling]
            return name, 2 * rank + bool(penalty)
    return None


def candidates(headers: Sequence[str], kind: str) -> dict[str, list[int]]:
    """For each column that the headers name, the positions of its best-ranked headers. Several mean a tie."""
    ranked: dict[str, list[tuple[int, int]]] = {}
    by_currency = _volumes_by_currency(headers) if kind == "bars" else {}
    for position, header in enumerate(headers):
        if found := by_currency.get(position) or meaning(header, kind):
            ranked.setdefault(found[0], []).append((found[1], position))
    return {
        name: [position for rank, position in ranked[name] if rank == min(ranked[name])[0]]
        for name in aliases(kind)
        if name in ranked
    }


def _volumes_by_currency(headers: Sequence[str]) -> dict[int, tuple[str, int]]:
    """Tell ``Volume ADA`` from ``Volume USDT``. The one in the quote currency is the traded amount."""
    found = {}
    for position, header in enumerate(headers):
        match = re.fullmatch(r"(?i:volume)[ _]*[ _(]([A-Z0-9]{2,10}|Currency|[a-z]{3,4})\)?", header.strip())
        currency = match[1].lower() if match else ""
        is_currency = match and (match[1].isupper() or currency in QUOTE_CURRENCIES)
        if (
            is_currency
            and currency not in (*_multiples(), *LOTS, "shares")
            and not re.search(r"MA|AVG|RATIO\b|\d$", header[6:])
        ):
            found[position] = (
                QUOTE_CURRENCIES.index(currency) if currency in QUOTE_CURRENCIES else len(QUOTE_CURRENCIES)
            )
    if not found:
        return {}
    last_rank = 1000  # A header that says only "Volume" or "Amount" wins.
    quote = min(found, key=found.__getitem__)
    has_quote = found[quote] < (len(QUOTE_CURRENCIES) if len(found) > 1 else QUOTE_CURRENCIES.index("btc"))
    return {position: ("amount" if has_quote and position == quote else "volume", last_rank) for position in found}


@cache
def _multiples() -> dict[str, float]:
    return {word: float(multiple) for multiple, words in _tables()["multiples"].items() for word in words}


@cache
def _unit_pattern() -> re.Pattern[str]:
    """Match one word of a unit. Latin words must stand alone, and Chinese ones need not."""
    words = sorted((*_multiples(), *LOTS, *SHARES_AND_MONEY), key=len, reverse=True)
    alone = "|".join(word for word in words if word.isascii())
    return re.compile(rf"(?<![a-z0-9])(?:{alone})(?![a-z0-9])|{'|'.join(word for word in words if not word.isascii())}")


def _split_unit(header: str) -> tuple[str, str]:
    """Separate a header from the unit in its brackets, or from the words of a unit at its end."""
    header = unicodedata.normalize("NFKC", header).casefold()
    if match := re.search(BRACKETS, header):
        return header.replace(match[0], ""), re.sub(r"(?<=\d)[,' ](?=\d)|(?<![a-z])x(?= ?\d)", "", match[0])
    match = re.search(rf"(?<=.)(?:[\W_]*(?:{_unit_pattern().pattern}))+\W*$", header)
    return (header[: match.start()], match[0]) if match else (header, "")


def without_unit(header: str) -> str:
    """A header without its unit: ``turnover`` for ``TURNOVER_LACS``."""
    return _split_unit(header)[0]


@lru_cache(maxsize=4096)
def unit(header: str) -> float | None:
    """The number by which a volume or an amount must be multiplied, if its header gives a unit.

    Examples
    --------
    >>> unit("成交量(万手)"), unit("Turnover (Rs. Cr)"), unit("Volume (shares)"), unit("Volume")
    (1000000.0, 10000000.0, 1.0, None)
    """
    words = [word for word in _unit_pattern().findall(_split_unit(header)[1]) if word not in ("in", "of")]
    scale = 1.0
    for word in words:
        scale *= SHARES_PER_LOT if word in LOTS else _multiples().get(word, 1.0)
    return scale if words else None


def conventions(headers: Iterable[str]) -> dict[str, Any]:
    """What a vendor's set of headers implies, from every rule in headers.toml that it meets.

    Examples
    --------
    >>> conventions(["open_time", "close"])["stamp"]
    'start'
    """
    present = {spelling for header in headers for spelling in (plain(header), plain(without_unit(header)))}
    found: dict[str, Any] = {}
    for rule in _tables()["conventions"]:
        if present.issuperset(map(plain, rule["when"])) and present.isdisjoint(map(plain, rule.get("unless", ()))):
            found |= rule
    return found
