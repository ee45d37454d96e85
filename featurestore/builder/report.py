"""What a build tells its caller."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from featurestore.errors import FeaturestoreError
from featurestore.progress import Advance, Progress
from featurestore.store.manifest import Manifest


@dataclass
class Report:
    """`new` says whether a version was made. `problems` are what the build was asked for and could not do."""

    manifest: Manifest
    new: bool = False
    amendments: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class IncompleteBuild(FeaturestoreError):
    """A build made a readable version, but some symbols or replies are still missing.

    Parameters
    ----------
    report : Report
        What the build did. Its `manifest` is the version, and its `problems` say what is left.

    Examples
    --------
    >>> try:  # doctest: +SKIP
    ...     fs.build(name="sp500", max_calls=100)
    ... except fs.IncompleteBuild as error:
    ...     print(error.report.problems)
    """

    def __init__(self, report: Report) -> None:
        super().__init__(" ".join(report.problems))
        self.report = report


class Stopwatch(Progress):
    """Passes progress on, and adds up each stage's time."""

    def __init__(self, shown: Progress) -> None:
        self._shown = shown
        self.seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Advance]:
        started = time.perf_counter()
        with self._shown.stage(name, total) as advance:
            yield advance
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - started

    def say(self, message: str) -> None:
        self._shown.say(message)


@dataclass(frozen=True)
class TablePlan:
    """What a build would do for one table.

    Attributes
    ----------
    table : str
        The table's name.
    rows : int or None
        How many rows it would compute. None if that depends on answers that no costly step has given yet.
    why : str
        The reason.
    calls : int or None
        For a costly step, how many inputs are in no cache.
    dollars, most_dollars : float or None
        Their likely and their greatest price, if it is known.
    paid : bool
        Whether the step costs money.
    """

    table: str
    rows: int | None
    why: str
    calls: int | None = None
    dollars: float | None = None
    most_dollars: float | None = None
    paid: bool = False


@dataclass(frozen=True)
class BuildPlan:
    """What `build --dry-run` found: a plan for each table, in the order of building, and notes on the sources."""

    name: str
    tables: tuple[TablePlan, ...]
    notes: tuple[str, ...] = ()
