"""Drawing a version's graph of tables as text."""

from collections.abc import Iterator, Mapping, Sequence


def draw_graph(reads: Mapping[str, Sequence[str]]) -> list[str]:
    """Draw each table under the last-built table that it reads, and name its other inputs beside it.

    Examples
    --------
    >>> print(*draw_graph({"bars": [], "prompts": ["bars"], "texts": ["prompts"], "f": ["bars", "texts"]}), sep="\\n")
    bars
    `- prompts
       `- texts
          `- f (also reads bars)
    """
    parents: dict[str, str | None] = {}
    while waiting := [table for table in reads if table not in parents]:
        # Two tables can each read a different column of the other, and then neither is ever ready.
        table = min(waiting, key=lambda table: sum(source not in parents for source in reads[table]))
        parents[table] = next((source for source in reversed(parents) if source in reads[table]), None)

    def branch(table: str, first: str, rest: str) -> Iterator[str]:
        others = [source for source in reads[table] if source != parents[table]]
        yield first + table + (f" (also reads {', '.join(others)})" if others else "")
        children = [child for child, parent in parents.items() if parent == table]
        for child in children:
            last = child == children[-1]
            yield from branch(child, rest + ("`- " if last else "|- "), rest + ("   " if last else "|  "))

    return [line for table, parent in parents.items() if parent is None for line in branch(table, "", "")]
