"""Tell the user how a file of events was read, and what became of each of its rows and columns."""

from dataclasses import dataclass, field

import pyarrow as pa

from featurestore.errors import some
from featurestore.formatting import counted
from featurestore.market.events.files import EventPiece
from featurestore.market.events.settings import EventOptions, Settled


@dataclass
class Ledger:
    """Counts of a file's rows by their outcome. `reread` counts stored rows, and `symbols` are all that it names."""

    added: int = 0
    corrected: int = 0
    repeated: int = 0
    duplicates: int = 0
    reread: int = 0
    skipped: int = 0
    symbols: set[str] = field(default_factory=set)

    def note(self, sample: EventPiece, with_bars: set[str]) -> str:
        """Put the counts into words."""
        outcomes = {
            "added": self.added,
            "corrected": self.corrected,
            "stored already": self.repeated,
            "left out as identical to another row": self.duplicates,
        }
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items() if count)
        without_bars = sorted(self.symbols - with_bars)
        remarks = [
            (True, f"{sample.name} has {counted(sum(outcomes.values()), 'row')}: {counts}."),
            (self.reread, f"The new way of reading it changed {self.reread:,} stored rows."),
            (len(without_bars), f"Stored for symbols without bars: {some(without_bars)}."),
            (self.skipped, f"Empty lines, titles and footers passed over: {self.skipped:,}."),
        ]
        for reason in dict.fromkeys(sample.unused.values()):
            headers = [header for header in sample.unused if sample.unused[header] == reason]
            remarks.append((True, f"Unused, because {reason}: {some(headers, 20)}."))
        return " ".join(remark for applies, remark in remarks if applies)


def reading_note(sample: EventPiece, options: EventOptions, settled: Settled) -> str:
    """Say how the times, the numbers and the headers were understood."""
    zone = "their own zone" if sample.stamps.zoned else options.tz or "the zone of each symbol's exchange"
    times = "plain dates, known at the end of the day" if sample.stamps.is_date.all() else "times"
    found = [f"{options.known_at} has {times} in {zone}" + (f", {settled.date_order}" if settled.date_order else "")]
    headers = {name: header for header, name in settled.names.items()}
    for kind, wanted in (("numbers", True), ("text", False)):
        names = [
            name if headers.get(name, name).lower() == name else f"{name} (from {headers[name]!r})"
            for name, values in sample.values.items()
            if pa.types.is_floating(values.type) == wanted and name != "text_id"
        ]
        found += [f"columns of {kind}: {some(names, 20)}"] if names else []
    found += ["decimal commas"] if settled.decimal == "," else []
    return f"{sample.name} was read as follows: {'; '.join(found)}."
