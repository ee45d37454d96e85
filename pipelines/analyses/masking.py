"""Hiding tickers, company names and dates from a model that may remember what followed them.

Masking goes by patterns and by the user's list of names. It makes recall harder, and cannot rule it out.
"""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from featurestore.plugin import FeaturestoreError, canonical

Masked = Literal["tickers", "names", "dates"]
THIS, OTHER, TICKER, DATE = "[this company]", "[a company]", "[ticker]", "[date]"

# Capitals that are words of the trade, and so are not taken for tickers.
NOT_TICKERS = frozenset(
    """AI AM PM US USA UK EU UN CEO CFO COO CTO EPS PE IPO ETF GDP CPI PMI SEC FDA FTC DOJ FED FOMC ECB OPEC NYSE USD
    EUR GBP JPY CNY GAAP EBIT ROE YOY QOQ FY RSI MACD URL RT TV OK BUY SELL HOLD NEW NOT""".split()  # noqa: SIM905
)
# These edges, unlike \b, also hold beside Chinese characters.
BEFORE, AFTER = r"(?<![A-Za-z0-9_])", r"(?![A-Za-z0-9_])"
TICKERS = re.compile(
    rf"\$ ?(?P<tag>[A-Za-z]{{1,6}}(?:[.-][A-Za-z]{{1,2}})?){AFTER}"
    rf"|{BEFORE}(?P<code>[0369]\d{{5}}(?:\.(?:SH|SZ|SS|BJ))?|\d{{4,5}}\.(?:HK|T)|[A-Z]{{2,5}}(?:\.[A-Z]{{1,2}})?){AFTER}"
)
COMPANY_FORM = r"(?:,? (?:Inc|Corp|Corporation|Co|Company|Ltd|Limited|plc|Group|Holdings)\b\.?)*"
UNLISTED_COMPANY = re.compile(r"(?:[A-Z][\w&'-]* ){0,2}[A-Z][\w&'-]*,? (?:Inc|Corp|Corporation|Ltd|plc|PLC)\b\.?")
MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)"
)
DAY, YEAR = r"[0-3]?\d(?:st|nd|rd|th)?", r"(?:19|20)\d\d"
DATES = re.compile(
    rf"{YEAR}年(?:\d\d?月)?(?:\d\d?日)?|\d\d?月(?:\d\d?日)?|(?<![$€£¥.,]){BEFORE}(?:"
    rf"{YEAR}[-/.]\d\d?[-/.]\d\d?(?:T[\d:]+Z?)?|\d\d?[-/.]\d\d?[-/.]{YEAR}|\d\d?/\d\d?(?:/\d\d)?"
    rf"|{MONTH}\.? {DAY}(?: ?,? {YEAR})?|{DAY}[ -](?:of )?{MONTH}(?:\.?,?[ -]{YEAR})?|{MONTH}\.?,? {YEAR}"
    rf"|(?:Q[1-4]|[1-4]Q|H[12]|FY) ?'?(?:{YEAR}|\d\d)|{YEAR} ?Q[1-4]|{YEAR}(?![.,]?\d|%)"
    rf"|january|february|april|june|july|august|september|october|november|december|(?-i:March)){AFTER}",
    re.IGNORECASE,
)


class Mask:
    """Replaces what identifies a text. `names` gives each symbol's company names."""

    def __init__(self, masked: Collection[Masked] = (), names: Mapping[str, Sequence[str]] | None = None) -> None:
        self.masked = masked
        self._symbol_of = {
            name.strip().casefold(): canonical(symbol)
            for symbol, listed in (names or {}).items()
            for name in listed
            if name.strip()
        }
        if "names" in masked and not self._symbol_of:
            raise FeaturestoreError('Masking company names needs a list; set names = "FILE", a CSV of symbol,name.')
        # A name in Latin letters must be a whole word, but Chinese has no spaces.
        patterns = [
            BEFORE * name[0].isascii() + re.escape(name) + AFTER * name[-1].isascii()
            for name in sorted(self._symbol_of, key=len, reverse=True)
        ]
        self._names = re.compile(rf"(?P<name>{'|'.join(patterns)}){COMPANY_FORM}", re.IGNORECASE)

    def __call__(self, text: str, symbol: str | None = None) -> str:
        """Mask a text. Its own `symbol`, if it has one, is told apart from other companies."""
        if "names" in self.masked:
            text = self._names.sub(
                lambda m: THIS if symbol and self._symbol_of.get(m["name"].casefold()) == symbol else OTHER, text
            )
            text = UNLISTED_COMPANY.sub(OTHER, text)
        if "dates" in self.masked:
            text = DATES.sub(DATE, text)
        if "tickers" in self.masked:
            if symbol:  # A short ticker in lower case is usually a word, such as `it` or `low`.
                spelled = "|".join(map(re.escape, dict.fromkeys([symbol, symbol.replace(".", "-")])))
                own = rf"(?i:\$ ?(?:{spelled})){AFTER}|{BEFORE}(?{'i' if len(symbol) > 3 else ''}:{spelled}){AFTER}"
                text = re.sub(own, THIS, text)
            text = TICKERS.sub(lambda m: m[0] if m["code"] in NOT_TICKERS else TICKER, text)
        return text


def read_names(text: str, file: str) -> dict[str, list[str]]:
    """Read a CSV of `symbol,name`, in which a symbol may have several rows."""
    header, *rows = [row for row in csv.reader(io.StringIO(text)) if row] or [[]]
    if [cell.strip().lower() for cell in header[:2]] != ["symbol", "name"] or any(len(row) < 2 for row in rows):
        raise FeaturestoreError(f"{file} must have the columns symbol and name, in that order; mend it.")
    names: dict[str, list[str]] = {}
    for symbol, name, *_ in rows:
        names.setdefault(symbol, []).append(name)
    return names
