"""Prompt templates: sandboxed Jinja2 over one bar's features, under an optional TOML header."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
from jinja2 import StrictUndefined, TemplateError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from featurestore.plugin import (
    FACTORS,
    Array,
    Context,
    Feature,
    FeaturestoreError,
    Frame,
    Options,
    Reference,
    first_line,
    parse_toml,
    shipped,
    text_id,
    unknown,
)

from .state import STATES

IDENTIFYING = ("symbol", "date")
MAX_CHARACTERS = 100_000


class Header(Options):
    system: str | None = None


class Prompt:
    """A template over features, columns of numbers or text, the words of state.py, `symbol` and `date`."""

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
        self.variables = _variables(tree)
        if not self.variables:
            raise FeaturestoreError(f"The prompt {self.name} has no variable; use features, as in {{{{ rsi_14 }}}}.")
        try:
            self.inputs = {
                name: context.input(f"state_{name}" if name in STATES else name, "number", "category", "text")
                for name in self.variables
                if name not in IDENTIFYING
            }
        except FeaturestoreError as error:
            raise FeaturestoreError(f"In the prompt {self.name}: {error}") from None
        self.revealed = [
            name for name in self.variables if name in IDENTIFYING or _is_level(self.inputs[name], context)
        ]
        self._text = lru_cache(maxsize=8192)(self._fill)

    def render(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        """Each row's `prompt` and `prompt_id`; null where a variable has no value. Each distinct one is filled once."""
        numbers, words = zip(*(self._coded(name, frame, rows) for name in self.variables), strict=True)
        values = np.column_stack(numbers) + 0.0
        ready = ~np.isnan(values).any(axis=1)
        packed = pa.FixedSizeBinaryArray.from_buffers(
            pa.binary(values[0].nbytes), ready.sum(), [None, pa.py_buffer(values[ready])]
        )
        encoded = packed.dictionary_encode()
        distinct = np.frombuffer(b"".join(encoded.dictionary.to_pylist())).reshape(-1, len(self.variables))
        filled = [self._text(tuple(map(_argument, self.variables, row, words))) for row in distinct.tolist()]
        position = {pair: index for index, pair in enumerate(dict.fromkeys(filled))}
        code = np.zeros(len(rows), np.int32)
        code[ready] = np.array([position[pair] for pair in filled], np.int32)[encoded.indices.to_numpy()]
        indices = pa.array(code, mask=~ready)
        return {
            name: pa.DictionaryArray.from_arrays(indices, pa.array([pair[side] for pair in position], pa.string()))
            for side, name in enumerate(("prompt_id", "prompt"))
        }

    def _coded(self, name: str, frame: Frame, rows: Array) -> tuple[Array, Sequence[str] | None]:
        """Give a variable as numbers, and the words that they index if it is text."""
        if name in IDENTIFYING:
            return frame.bars[name][rows].astype(np.int64).astype(float), frame.symbols if name == "symbol" else None
        found = self.inputs[name]
        if isinstance(found, Reference):
            texts = frame.column(found, rows).cast(pa.string()).dictionary_encode()
            return texts.indices.cast(pa.float64()).to_numpy(zero_copy_only=False), texts.dictionary.to_pylist()
        values = frame[found.key][rows]
        traded = values / frame.bars[FACTORS[found.unit]][rows] if found.unit in FACTORS else values
        return traded, STATES[name].labels if name in STATES else None

    def _fill(self, arguments: tuple[object, ...]) -> tuple[str, str]:
        try:
            text = self._template.render(_nested(dict(zip(self.variables, arguments, strict=True)))).strip()
        except Exception as error:  # A template is code, and can fail in any way.
            raise FeaturestoreError(f"The prompt {self.name} failed ({first_line(error)}); mend it.") from error
        if not 0 < len(text) <= MAX_CHARACTERS:
            raise FeaturestoreError(
                f"The prompt {self.name} gave {len(text):,} characters; the limits are 1 and 100,000."
            )
        return text_id(text), text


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


def _argument(name: str, value: float, words: Sequence[str] | None) -> object:
    if words is not None:
        return words[int(value)]
    if name == "date":
        return np.datetime64(int(value), "D").item()
    return float(f"{value:.10g}")  # Rounding noise would make equal prompts differ, and be paid for twice.


def _nested(arguments: dict[str, object]) -> dict[str, object]:
    """Turn `{"view.score": 1}` into a `view` that has the attribute `score`."""
    nested: dict[str, object] = {}
    for name, value in arguments.items():
        table, dot, column = name.partition(".")
        if dot:
            setattr(nested.setdefault(table, SimpleNamespace()), column, value)
        else:
            nested[name] = value
    return nested


def _is_level(feature: Feature | Reference, context: Context) -> bool:
    """Say whether a number depends on the size of prices or volumes, whatever unit it declares."""
    if isinstance(feature, Reference):
        return False
    if feature.unit != "none" or feature.scope == "date":
        return feature.unit != "none"
    return not np.allclose(context.trial(feature), context.trial(feature, 4, 16), rtol=1e-4, atol=1e-9, equal_nan=True)
