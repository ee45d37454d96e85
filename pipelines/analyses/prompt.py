"""Filling in a template for each bar."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from featurestore.llm import with_images
from featurestore.plugin import FACTORS, Array, Context, Feature, FeaturestoreError, Frame, Reference, text_id

from ..own_data.as_of import LatestValue
from .items import Items
from .masking import Mask
from .state import STATES
from .template import IDENTIFYING, EventsCall, Template


class Prompt:
    """A template, with what it reads: features, columns, events, images, the words of state.py, `symbol` and `date`.

    `revealed` names what could tell a model which company or which day it is looking at.
    """

    def __init__(self, template: Template, mask: Mask, context: Context) -> None:
        self.template, self.variables = template, template.variables
        kinds: Any = "number", "category", "text", "list"
        try:
            self.inputs = {
                name: context.input(f"state_{name}" if name in STATES else name, *kinds)
                for name in self.variables
                if name not in IDENTIFYING
            }
            self.events = [Items(call, fields, mask, context) for call, fields in template.events.items()]
            self.images = [context.column(name, "image") for name in template.images]
        except FeaturestoreError as error:
            raise FeaturestoreError(f"In the prompt {template.name}: {error}") from None
        self.revealed = [
            name for name in self.variables if name in IDENTIFYING or _is_level(self.inputs[name], context)
        ]
        self.revealed += dict.fromkeys(f"the events of {call.table}" for call in template.events)
        self._plain = lru_cache(maxsize=8192)(self._fill)

    def render(self, frame: Frame, rows: Array) -> dict[str, pa.Array | Array]:
        """Give each row's `prompt` and `prompt_id`, and how many events were `cut`.

        A row gets no prompt if a variable or an image is null, or if the template reads events and the row has none.
        """
        coded = [self._coded(name, frame, rows) for name in self.variables]
        values = np.column_stack([np.zeros(len(rows)), *(numbers for numbers, _ in coded)]) + 0.0
        ready = ~np.isnan(values).any(axis=1)

        def arguments(row: list[float]) -> tuple[object, ...]:
            return tuple(map(_argument, self.variables, row[1:], (words for _, words in coded), strict=False))

        if self.events or self.images:
            return self._render_each(frame, rows, ready, lambda at: arguments(values[at].tolist()))
        # Most rows repeat another's values, so each distinct set is filled in once.
        packed = pa.FixedSizeBinaryArray.from_buffers(
            pa.binary(values[0].nbytes), ready.sum(), [None, pa.py_buffer(values[ready])]
        )
        encoded = packed.dictionary_encode()
        distinct = np.frombuffer(b"".join(encoded.dictionary.to_pylist())).reshape(-1, values.shape[1])
        return _columns([self._plain(arguments(row)) for row in distinct.tolist()], encoded.indices.to_numpy(), ready)

    def _render_each(
        self, frame: Frame, rows: Array, ready: Array, arguments: Callable[[int], tuple[object, ...]]
    ) -> dict[str, pa.Array | Array]:
        found = {one.call: one.at(frame, rows) for one in self.events}
        images = [frame.column(one, rows).to_pylist() for one in self.images]
        if found:
            ready = ready & np.any([list(map(bool, items)) for items, _ in found.values()], axis=0)
        for column in images:
            ready = ready & np.array([image is not None for image in column], bool)

        def events(at: int, *given: Any, **named: Any) -> tuple[SimpleNamespace, ...]:
            return found[EventsCall(*given, **named)][0][at]

        filled = [
            self._fill(arguments(at), partial(events, at), [column[at] for column in images])
            for at in np.flatnonzero(ready).tolist()
        ]
        cut = {"cut": np.where(ready, sum(cut for _, cut in found.values()), np.nan)} if found else {}
        return _columns(filled, np.arange(len(filled)), ready) | cut

    def _coded(self, name: str, frame: Frame, rows: Array) -> tuple[Array, Sequence[object] | None]:
        """Give a variable as numbers, and the words that they index if it is text."""
        if name in IDENTIFYING:
            return frame.bars[name][rows].astype(np.int64).astype(float), frame.symbols if name == "symbol" else None
        found = self.inputs[name]
        if isinstance(found, Reference):
            if found.column.kind == "list":
                lists = frame.column(found, rows).to_pylist()
                places = [np.nan if one is None else at for at, one in enumerate(lists)]
                return np.array(places, float), [_Listed(one or ()) for one in lists]
            texts = frame.column(found, rows).cast(pa.string()).dictionary_encode()
            return texts.indices.cast(pa.float64()).to_numpy(zero_copy_only=False), texts.dictionary.to_pylist()
        values = frame[found.key][rows]
        traded = values / frame.bars[FACTORS[found.unit]][rows] if found.unit in FACTORS else values
        return traded, STATES[name].labels if name in STATES else None

    def _fill(
        self, arguments: tuple[object, ...], events: Callable[..., object] | None = None, images: Sequence[bytes] = ()
    ) -> tuple[str, str]:
        functions = {"events": events, "image": lambda column: ""}
        text = self.template.fill(functions | _nested(dict(zip(self.variables, arguments, strict=True))))
        prompt = with_images(text, images)
        return text_id(prompt), prompt


class _Listed(tuple[object, ...]):
    """A list that can be a cache's key, and prints as `a, b`."""

    def __str__(self) -> str:
        return ", ".join(map(str, self))


def _columns(filled: list[tuple[str, str]], which: Array, ready: Array) -> dict[str, pa.Array]:
    """Make the two columns from hashes and prompts. `which` picks one for each row that is `ready`."""
    position = {pair: index for index, pair in enumerate(dict.fromkeys(filled))}
    code = np.zeros(len(ready), np.int32)
    code[ready] = np.array([position[pair] for pair in filled], np.int32)[which]
    indices = pa.array(code, mask=~ready)
    return {
        name: pa.DictionaryArray.from_arrays(indices, pa.array([pair[side] for pair in position], pa.string()))
        for side, name in enumerate(("prompt_id", "prompt"))
    }


def _argument(name: str, value: float, words: Sequence[object] | None) -> object:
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
    if isinstance(feature, Reference) or isinstance(feature.compute, LatestValue):  # Added data is no price.
        return False
    if feature.unit != "none" or feature.scope == "date":
        return feature.unit != "none"
    return not np.allclose(context.trial(feature), context.trial(feature, 4, 16), rtol=1e-4, atol=1e-9, equal_nan=True)
