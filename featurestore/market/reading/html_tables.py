"""Reading the tables of an HTML page, as pandas' `to_html` writes them, into rows of text."""

from html.parser import HTMLParser

MAX_SPAN = 1000


class _Tables(HTMLParser):
    """Collects the text of each cell. A merged cell is followed by empty ones, as in a workbook."""

    def __init__(self) -> None:
        super().__init__()
        self.finished: list[list[list[str]]] = []
        self.rows: list[list[str]] = []
        self.span = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th") and self.rows:
            span = dict(attrs).get("colspan") or ""
            self.span = min(int(span), MAX_SPAN) if span.isdecimal() else 1
            self.rows[-1] += [""] * self.span

    def handle_endtag(self, tag: str) -> None:
        if tag in ("td", "th", "tr", "table"):
            self.span = 0
        if tag == "table":
            self.finished.append(self.rows)
            self.rows = []

    def handle_data(self, data: str) -> None:
        if self.span and self.rows[-1]:
            self.rows[-1][-self.span] += data


def html_tables(text: str) -> list[list[list[str]]]:
    """Find the cells of each table in a page.

    Raises
    ------
    OSError
        If the page stops inside a table.

    Examples
    --------
    >>> html_tables("<table><tr><th colspan=2>Close</th></tr></table>")
    [[['Close', '']]]
    """
    parser = _Tables()
    parser.feed(text)
    if parser.rows:
        raise OSError("it stops inside a table")
    return parser.finished
