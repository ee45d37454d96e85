"""The refusals that reading a folder, or a file in pieces, has to tell apart."""

from featurestore.errors import FeaturestoreError

# Why a file is skipped. Each completes "Skipped NAME, which ...".
EMPTY, UNRELATED, UNKNOWN_FORMAT = "is empty", "is not a table of bars", "is not in a format that can be read"


class NoData(FeaturestoreError):
    """The file is empty, or is not the kind of table that was asked for. In a folder, it is skipped by name."""

    def __init__(self, message: str, reason: str = UNRELATED) -> None:
        super().__init__(message)
        self.reason = reason


class AmbiguousValue(FeaturestoreError):
    """The file does not show its date order or its decimal mark. Another file of the same layout may."""


class BadCell(FeaturestoreError):
    """A cell that cannot be read. `row` counts from 0 in the table that was given, which may be a piece of a file."""

    def __init__(self, problem: str, row: int) -> None:
        super().__init__(f"{problem} (data row {row + 1:,}); mend or blank it.")
        self.problem, self.row = problem, row


def no_rows(name: str) -> NoData:
    """The error for a file that is empty, or has only a header."""
    return NoData(f"{name} has no rows; export it again.", EMPTY)
