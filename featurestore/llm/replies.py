"""Reading a server's reply: its text, whether it finished normally, and the tokens that it bills."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

NORMAL_ENDINGS = {"stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete"}
CODE_BLOCK = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
CUT_OFF, REFUSED, EMPTY, OFF_SCHEMA, UNFINISHED = "cut off", "refused", "empty", "off its schema", "unfinished"


@dataclass(frozen=True)
class Reply:
    """One reply of a Chat Completions server.

    Attributes
    ----------
    raw, text : str
        The whole response body, and the message in it.
    fault : str or None
        Why the reply is no answer. A faulty reply is kept for the record, and is never a cache hit.
    input_tokens, output_tokens : int or None
        What is billed, with thinking counted as output. None if the server does not say.
    hidden_tokens : int
        The part of `output_tokens` that is outside ``completion_tokens``, which ``max_tokens`` may not limit.
    """

    raw: str
    text: str
    fault: str | None
    input_tokens: int | None = None
    output_tokens: int | None = None
    hidden_tokens: int = 0


def read_reply(raw: str, conforms: Callable[[str], bool] | None = None) -> Reply:
    """Read a response body, however malformed. `conforms` checks the text against the reply schema, if there is one."""
    try:
        body = json.loads(raw)
    except ValueError, RecursionError:
        body = None
    choices = _field(body, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    content = _field(choice, "message", "content")
    text = content.strip().encode(errors="replace").decode() if isinstance(content, str) else ""
    if conforms and (fenced := CODE_BLOCK.fullmatch(text)):  # So answers a model whose server ignores schemas.
        text = fenced[1].strip()
    ending = str(_field(choice, "finish_reason")).lower()

    fault = None
    if _field(choice, "message", "refusal") or ending == "content_filter":
        fault = REFUSED
    elif ending in ("length", "max_tokens", "model_length"):
        fault = CUT_OFF
    elif _field(body, "error") or _field(choice, "error") or (text and ending not in NORMAL_ENDINGS):
        fault = UNFINISHED
    elif not text:
        fault = EMPTY
    elif conforms and not conforms(text):
        fault = OFF_SCHEMA
    return Reply(raw, text, fault, *_billed_tokens(_field(body, "usage")))


def _billed_tokens(usage: Any) -> tuple[int | None, int | None, int]:
    """Return the input, output and hidden tokens. Gemini and xAI count thinking only in ``total_tokens``."""
    prompt, completion, total = (_count(usage, f"{name}_tokens") for name in ("prompt", "completion", "total"))
    thinking = _count(usage, "completion_tokens_details", "reasoning_tokens") or _count(usage, "reasoning_tokens")
    output = max(completion + thinking if thinking > completion else completion, total - prompt)
    return prompt or None, output or None, output - completion


def _count(usage: Any, *path: str) -> int:
    value = _field(usage, *path)
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def _field(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
