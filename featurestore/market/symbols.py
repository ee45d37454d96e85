"""One spelling for each symbol, and the trading calendar that a spelling or a time zone implies."""

import re
import unicodedata
from functools import lru_cache

SUFFIX_SPELLINGS = {"SS": "SH", "XSHG": "SH", "XSHE": "SZ"}
# Each calendar's time zone, ticker suffixes and indices. Where two share a zone, the zone implies the first.
EXCHANGES = {
    "XNYS": ("America/New_York", "US ^GSPC ^SPX ^DJI ^IXIC ^NDX ^RUT ^NYA ^OEX ^VIX"),
    "XTSE": ("America/Toronto", "TO V CN NE ^GSPTSE"),
    "XMEX": ("America/Mexico_City", "MX ^MXX"),
    "BVMF": ("America/Sao_Paulo", "SA ^BVSP"),
    "XBUE": ("America/Argentina/Buenos_Aires", "BA ^MERV"),
    "XSGO": ("America/Santiago", "SN ^IPSA"),
    "XBOG": ("America/Bogota", ""),
    "XLON": ("Europe/London", "L IL UK ^FTSE ^FTMC ^FTAS"),
    "XDUB": ("Europe/Dublin", "IR ^ISEQ"),
    "XETR": ("Europe/Berlin", "DE ^GDAXI ^MDAXI ^STOXX ^STOXX50E"),
    "XFRA": ("Europe/Berlin", "F"),
    "XSTU": ("Europe/Berlin", "SG BE MU"),
    "XDUS": ("Europe/Berlin", "DU"),
    "XHAM": ("Europe/Berlin", "HM HA"),
    "XPAR": ("Europe/Paris", "PA ^FCHI ^N100"),
    "XAMS": ("Europe/Amsterdam", "AS ^AEX"),
    "XBRU": ("Europe/Brussels", "BR ^BFX"),
    "XLIS": ("Europe/Lisbon", "LS"),
    "XSWX": ("Europe/Zurich", "SW ^SSMI"),
    "XWBO": ("Europe/Vienna", "VI ^ATX"),
    "XMIL": ("Europe/Rome", "MI"),
    "XMAD": ("Europe/Madrid", "MC ^IBEX"),
    "XSTO": ("Europe/Stockholm", "ST ^OMX"),
    "XOSL": ("Europe/Oslo", "OL"),
    "XCSE": ("Europe/Copenhagen", "CO ^OMXC25"),
    "XHEL": ("Europe/Helsinki", "HE ^OMXH25"),
    "XICE": ("Atlantic/Reykjavik", "IC"),
    "XTAL": ("Europe/Tallinn", "TL"),
    "XRIS": ("Europe/Riga", "RG"),
    "XLIT": ("Europe/Vilnius", "VS"),
    "XWAR": ("Europe/Warsaw", "WA"),
    "XPRA": ("Europe/Prague", ""),
    "XBUD": ("Europe/Budapest", "BD"),
    "XBSE": ("Europe/Bucharest", "RO"),
    "ASEX": ("Europe/Athens", "AT"),
    "XIST": ("Europe/Istanbul", "IS"),
    "XMOS": ("Europe/Moscow", "ME"),
    "XTAE": ("Asia/Jerusalem", "TA"),
    "XSAU": ("Asia/Riyadh", "SR"),
    "XJSE": ("Africa/Johannesburg", "JO"),
    "XBOM": ("Asia/Kolkata", "NS BO ^NSEI ^NSEBANK ^BSESN"),
    "XBKK": ("Asia/Bangkok", "BK"),
    "XKLS": ("Asia/Kuala_Lumpur", "KL ^KLSE"),
    "XSES": ("Asia/Singapore", "SI ^STI"),
    "XIDX": ("Asia/Jakarta", "JK ^JKSE"),
    "XPHS": ("Asia/Manila", "PS"),
    "XSHG": ("Asia/Shanghai", "SH SZ BJ"),
    "XHKG": ("Asia/Hong_Kong", "HK ^HSI ^HSCE"),
    "XTAI": ("Asia/Taipei", "TW TWO ^TWII"),
    "XKRX": ("Asia/Seoul", "KS KQ ^KS11 ^KQ11 ^KS200"),
    "XTKS": ("Asia/Tokyo", "T JP ^N225"),
    "XASX": ("Australia/Sydney", "AX ^AXJO ^AORD"),
    "XNZE": ("Pacific/Auckland", "NZ ^NZ50"),
}
SUFFIX_CALENDARS = {mark: calendar for calendar, (_, marks) in EXCHANGES.items() for mark in marks.split()}
ZONE_CALENDARS = {zone: calendar for calendar, (zone, _) in reversed(EXCHANGES.items())} | {"America/Chicago": "XNYS"}
CRYPTO = re.compile(r".+(USDT|USDC|BUSD|[-_](USD|EUR|BTC|ETH))")
# The US tapes mark a preferred share, a right or a when-issued line in lower case: TpC is not the ticker TPC.
MARKED_ISSUE = re.compile(r"[A-Z]{1,5}p[A-Z]w?|[A-Z]{2,5}(p|r|w|rw)")


@lru_cache(maxsize=65_536)
def canonical(symbol: str) -> str:
    """Give the one spelling under which a symbol is stored.

    Parameters
    ----------
    symbol : str
        A ticker as a vendor or a user wrote it.

    Returns
    -------
    str
        The ticker in upper case, with a dot before a share class or an exchange. A lower-case letter that marks
        another security stays.

    Examples
    --------
    >>> [canonical(symbol) for symbol in ("brk-b", "600519.SS", "sh.600519", "BCpC", "bcpc")]
    ['BRK.B', '600519.SH', '600519.SH', 'BCpC', 'BCPC']
    """
    # Spreadsheets keep leading zeros behind an apostrophe, and fixed-width exports pad with NULs.
    symbol = unicodedata.normalize("NFKC", symbol).strip("\0 \t\r\n").lstrip("'")
    if MARKED_ISSUE.fullmatch(symbol):
        return symbol
    symbol = symbol.upper()
    if match := re.fullmatch(r"(SH|SZ|BJ)\.?(\d{6})", symbol):
        return f"{match[2]}.{match[1]}"
    if match := re.fullmatch(r"(\d{6})\.(\w+)", symbol):
        return f"{match[1]}.{SUFFIX_SPELLINGS.get(match[2], match[2])}"
    return symbol.replace("-", ".") if re.fullmatch(r"[A-Z]{1,5}-[A-C]", symbol) else symbol


def is_index(symbol: str) -> bool:
    """Whether a canonical symbol is spelt as an index: with Yahoo's ``^``, or with a code of the Chinese exchanges'."""
    return bool(re.fullmatch(r"\^.+|000\d{3}\.SH|399\d{3}\.SZ|899\d{3}\.BJ", symbol))


def yahoo_spelling(symbol: str) -> str:
    """Spell a canonical symbol as Yahoo does: `BRK-B`, `600519.SS`, and `BC-PC` for the preferred share `BCpC`."""
    if MARKED_ISSUE.fullmatch(symbol):
        return re.sub(r"(?<=[A-Z])(?=[a-z])", "-", symbol, count=1).upper()
    if re.fullmatch(r"[A-Z]{1,5}\.[A-C]", symbol):
        return symbol.replace(".", "-")
    return re.sub(r"^(\d{6})\.SH$", r"\1.SS", symbol)


def implied_calendar(symbol: str) -> str | None:
    """Give the calendar that a canonical symbol's spelling implies.

    Parameters
    ----------
    symbol : str
        A ticker, perhaps with its exchange's suffix, or an index as Yahoo spells it.

    Returns
    -------
    str or None
        None for a plain ticker, which could trade anywhere.

    Examples
    --------
    >>> [implied_calendar(symbol) for symbol in ("INFY.NS", "^N225", "BTC-USD", "KO")]
    ['XBOM', 'XTKS', '24/7', None]
    """
    if CRYPTO.fullmatch(symbol):
        return "24/7"
    if symbol.endswith(("=X", "=F")):
        return "weekdays"
    if "." in symbol:
        return SUFFIX_CALENDARS.get(symbol.rpartition(".")[2])
    return SUFFIX_CALENDARS.get(symbol) if symbol.startswith("^") else None
