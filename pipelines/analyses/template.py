"""A prompt's file: sandboxed Jinja2 under an optional TOML header, and what it asks to be given."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, TemplateError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from featurestore.plugin import Context, FeaturestoreError, Options, first_line, parse_toml, shipped, unknown

IDENTIFYING = ("symbol", "date")
FUNCTIONS = {"events": 'events("news", bars=1, limit=20)', "image": 'image("charts.png")'}
MAX_CHARACTERS = 100_000


class Header(Options):
    system: str | None = None


@dataclass(frozen=True)
class EventsCall:
    """One `events(...)` of a template: a table's events of the last `bars` bars, and at most the newest `limit`."""

    table: str
    bars: int = 1
    limit: int | None = None


class Template:
    """A parsed template.

    Attributes
    ----------
    variables : list of str
        The names that it reads, such as `rsi_14` and `view.score`.
    events : dict
        Each distinct call of `events`, with the attributes that a loop over it reads of its items.
    images : list of str
        The columns that it attaches with `image`.
    """

    def __init__(self, name: str, context: Context) -> None:
        self.name = Path(name).name
        self.source = context.previous.read_text(Path(name)) if Path(name).is_absolute() else _shipped(name)
        match = re.match(r"\s*\+\+\+[ \t]*\n(.*?)^\+\+\+[ \t]*\n(.*)", self.source, re.DOTALL | re.MULTILINE)
        jinja = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        jinja.globals = {"range": jinja.globals["range"]}
        del jinja.filters["random"]  # A prompt must come out the same every time.
        above = self.source.count("\n", 0, match.start(1)) if match else 0  # so that an error's line is the file's
        header = parse_toml("\n" * above + match[1], f"The header of the prompt {self.name}") if match else {}
        try:
            tree = jinja.parse(match[2] if match else self.source)
            self._template = jinja.from_string(tree)
        except (TemplateError, RecursionError) as error:
            line = f", line {error.lineno}," if isinstance(error, TemplateError) and hasattr(error, "lineno") else ""
            raise FeaturestoreError(
                f"The prompt {self.name}{line} is not valid ({first_line(error)}); mend it."
            ) from error
        self.schema: dict[str, Any] | None = header.pop("schema", None)
        self.system = Header.parse(header, self.name).system
        self.events: dict[EventsCall, set[str]] = {}
        self.images: list[str] = []
        called = {self._note_call(call, tree) for call in tree.find_all(nodes.Call)}
        self.variables = [name for name in _variables(tree) if name not in called]
        if not (self.variables or self.events or self.images):
            raise FeaturestoreError(f"The prompt {self.name} has no variable; use features, as in {{{{ rsi_14 }}}}.")

    def fill(self, values: Mapping[str, object]) -> str:
        """Fill it in. A value is only ever printed, so a text that looks like a template stays text."""
        try:
            text = self._template.render(values).strip()
        except Exception as error:  # A template is code, and can fail in any way.
            raise FeaturestoreError(f"The prompt {self.name} failed ({first_line(error)}); mend it.") from error
        if not (text or self.images) or len(text) > MAX_CHARACTERS:
            cure = " Give events() a `limit`, or shorten each text with `| truncate`." if text and self.events else ""
            raise FeaturestoreError(
                f"The prompt {self.name} gave {len(text):,} characters; the limits are 1 and 100,000.{cure}"
            )
        return text

    def _note_call(self, call: nodes.Call, tree: nodes.Template) -> str | None:
        """Record a call of `events` or `image`, and give its function's name."""
        if not isinstance(call.node, nodes.Name) or (function := call.node.name) not in FUNCTIONS:
            return None
        try:
            arguments, keywords = (
                [one.as_const() for one in call.args],
                {k.key: k.value.as_const() for k in call.kwargs},
            )
            if function == "image":
                (column,) = arguments
                self.images += [str(column)] if column not in self.images else []
                return function
            asked = EventsCall(*arguments, **keywords)
            counts = [asked.bars, 1 if asked.limit is None else asked.limit]
            if not isinstance(asked.table, str) or not all(type(count) is int and count > 0 for count in counts):
                raise ValueError
        except nodes.Impossible, TypeError, ValueError:
            raise FeaturestoreError(
                f"In the prompt {self.name}, write {FUNCTIONS[function]}, with a plain name and numbers from 1."
            ) from None
        fields = self.events.setdefault(asked, set())
        for loop in tree.find_all(nodes.For):
            if isinstance(loop.target, nodes.Name) and call in [loop.iter, *loop.iter.find_all(nodes.Call)]:
                item = nodes.Name(loop.target.name, "load")
                fields |= {node.attr for node in loop.find_all(nodes.Getattr) if node.node == item}
        return function


def _shipped(name: str) -> str:
    known = {path.stem: path for path in shipped("prompts").glob("*.j2")}
    if name not in known:
        raise unknown("prompt", name, known.keys() - {"rules"})
    return known[name].read_text("utf-8")


def _variables(tree: nodes.Template) -> list[str]:
    """List a template's variables: `view.score`, but only the first name of `date.year` or `trend.upper()`."""
    free, methods = meta.find_undeclared_variables(tree), {id(call.node) for call in tree.find_all(nodes.Call)}
    dotted = {
        id(node.node): f"{node.node.name}.{node.attr}"
        for node in tree.find_all(nodes.Getattr)
        if isinstance(node.node, nodes.Name)
        and node.node.name not in IDENTIFYING
        and id(node) not in methods
        and not node.attr.startswith("__")
    }
    found = {dotted.get(id(node), node.name) for node in tree.find_all(nodes.Name) if node.name in free}
    if both := sorted(name for name in found if "." in name and name.partition(".")[0] in found):
        raise FeaturestoreError(f"A prompt cannot use both {both[0]} and {both[0].partition('.')[0]}; use one of them.")
    return sorted(found)
