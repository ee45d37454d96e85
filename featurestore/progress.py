"""How long-running work reports itself. This base is silent; the command line draws bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Progress:
    """Receives the stages of long-running work. Subclass it to show them; this class shows nothing.

    Examples
    --------
    >>> class Printed(Progress):
    ...     def say(self, message):
    ...         print(message)
    >>> fs.build(universe="demo", progress=Printed())  # doctest: +SKIP
    """

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Advance]:
        """Run one stage of `total` units; the callable that it yields counts the finished ones."""
        yield lambda done: None

    def say(self, message: str) -> None:
        """Tell the user something now, before the work ends."""


SILENT = Progress()
