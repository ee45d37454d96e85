"""Prompt templates: sandboxed Jinja2 over one bar's features, under an optional TOML header."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from jinja2 import StrictUndefined, TemplateError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.features import Feature, Frame, made_up_bars
from featurestore.builder.recipe import Options
from featurestore.errors import FeaturestoreError, first_line, unknown
from featurestore.hashing import hash_bytes
from featurestore.locations import shipped
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import FACTORS
from featurestore.tomls import parse_toml

from .state import STATES

IDENTIFYING = ("symbol", "date")
MAX_CHARACTERS = 100_000


class Header(Options):
    system: str | None = None


def text_id(text: str) -> str:
    return hash_bytes(text.encode())[:16]


class Prompt:
    """A template's variables are features, the words of state.py, and `symbol` and `date`."""

    def __init__(self, name: str, context: Context) -> None:
        self.name = Path(name).name
        self.source = context.read(Path(name)) if Path(name).is_absolute() else _shipped(name)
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
        self.variables = sorted(meta.find_undeclared_variables(tree))
        if not self.variables:
            raise FeaturestoreError(f"The prompt {self.name} has no variable; use features, as in {{{{ rsi_14 }}}}.")
        self.features = {
            name: context.feature(f"state_{name}" if name in STATES else name, (self.name,))
            for name in self.variables
            if name not in IDENTIFYING
        }
        self.revealed = [
            name for name in self.variables if name in IDENTIFYING or _is_level(self.features[name], context)
        ]
        self._text = lru_cache(maxsize=8192)(self._fill)

    def render(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        """Each row's `prompt` and `prompt_id`; null where a variable has no value. Each distinct one is filled once."""
        values = np.column_stack([self._numbers(name, frame, rows) for name in self.variables]) + 0.0
        ready = ~np.isnan(values).any(axis=1)
        packed = pa.FixedSizeBinaryArray.from_buffers(
            pa.binary(values[0].nbytes), ready.sum(), [None, pa.py_buffer(values[ready])]
        )
        encoded = packed.dictionary_encode()
        distinct = np.frombuffer(b"".join(encoded.dictionary.to_pylist())).reshape(-1, len(self.variables))
        filled = [self._text(self._arguments(row, frame)) for row in distinct.tolist()]
        position = {pair: index for index, pair in enumerate(dict.fromkeys(filled))}
        code = np.zeros(len(rows), np.int32)
        code[ready] = np.array([position[pair] for pair in filled], np.int32)[encoded.indices.to_numpy()]
        indices = pa.array(code, mask=~ready)
        return {
            name: pa.DictionaryArray.from_arrays(indices, pa.array([pair[side] for pair in position], pa.string()))
            for side, name in enumerate(("prompt_id", "prompt"))
        }

    def _numbers(self, name: str, frame: Frame, rows: Array) -> Array:
        if name in IDENTIFYING:
            return frame.bars[name][rows].astype(np.int64).astype(float)
        feature = self.features[name]
        values = frame[feature.name][rows]
        return values / frame.bars[FACTORS[feature.unit]][rows] if feature.unit in FACTORS else values

    def _arguments(self, row: list[float], frame: Frame) -> tuple[object, ...]:
        def argument(name: str, value: float) -> object:
            if name in STATES:
                return STATES[name].labels[int(value)]
            if name in IDENTIFYING:
                return frame.symbols[int(value)] if name == "symbol" else np.datetime64(int(value), "D").item()
            return float(f"{value:.10g}")  # Rounding noise would make equal prompts differ, and be paid twice.

        return tuple(map(argument, self.variables, row))

    def _fill(self, arguments: tuple[object, ...]) -> tuple[str, str]:
        try:
            text = self._template.render(dict(zip(self.variables, arguments, strict=True))).strip()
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


def _is_level(feature: Feature, context: Context) -> bool:
    """Whether a feature depends on the size of prices or volumes, whatever unit it declares."""
    if feature.unit != "none" or feature.scope == "date":
        return feature.unit != "none"
    plain, scaled = (Frame(["?"], made_up_bars(*scale), context.feature)[feature.name] for scale in ((1, 1), (4, 16)))
    return not np.allclose(plain, scaled, rtol=1e-4, atol=1e-9, equal_nan=True)
