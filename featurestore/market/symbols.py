"""One spelling for each symbol, and the market that a spelling implies."""

import re
import unicodedata

SUFFIX_SPELLINGS = {"SS": "SH", "XSHG": "SH", "XSHE": "SZ"}
SUFFIX_CALENDARS = {
    **dict.fromkeys(("SH", "SZ", "BJ"), "XSHG"),
    **{"L": "XLON", "DE": "XETR", "PA": "XPAR", "AS": "XAMS", "SW": "XSWX", "MI": "XMIL", "MC": "XMAD"},
    **{"T": "XTKS", "HK": "XHKG", "KS": "XKRX", "TO": "XTSE", "AX": "XASX", "SA": "BVMF", "ST": "XSTO"},
}
CRYPTO = re.compile(r".+(USDT|USDC|BUSD|[-_](USD|EUR|BTC|ETH))")


def canonical(symbol: str) -> str:
    """`brk-b` is BRK.B; `600519.SS`, `SH600519` and `sh.600519` are 600519.SH."""
    # Spreadsheets keep leading zeros behind an apostrophe, and fixed-width exports pad with NULs.
    symbol = unicodedata.normalize("NFKC", symbol).strip("\0 \t\r\n").lstrip("'").upper()
    if match := re.fullmatch(r"(SH|SZ|BJ)\.?(\d{6})", symbol):
        return f"{match[2]}.{match[1]}"
    if match := re.fullmatch(r"(\d{6})\.(\w+)", symbol):
        return f"{match[1]}.{SUFFIX_SPELLINGS.get(match[2], match[2])}"
    return symbol.replace("-", ".") if re.fullmatch(r"[A-Z]{1,5}-[A-C]", symbol) else symbol


def yahoo_spelling(symbol: str) -> str:
    if re.fullmatch(r"[A-Z]{1,5}\.[A-C]", symbol):
        return symbol.replace(".", "-")
    return re.sub(r"^(\d{6})\.SH$", r"\1.SS", symbol)


def implied_calendar(symbol: str) -> str | None:
    """None for a plain ticker, which could trade anywhere."""
    if CRYPTO.fullmatch(symbol):
        return "24/7"
    if symbol.endswith(("=X", "=F")):
        return "weekdays"
    return SUFFIX_CALENDARS.get(symbol.rpartition(".")[2]) if "." in symbol else None
