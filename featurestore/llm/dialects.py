"""How a request is spelled for a particular server. The spelling is never part of the cache key."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from featurestore.llm.attachments import image_size, prompt_of, split_images
from featurestore.llm.image_tokens import image_tokens
from featurestore.llm.model import Model
from featurestore.llm.replies import OFF_SCHEMA
from featurestore.llm.schemas import strict_form

OPENAI_DOMAINS = ("api.openai.com", "openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com")


@dataclass(frozen=True)
class Dialect:
    """The spellings that a server accepts.

    Attributes
    ----------
    length_cap : str
        OpenAI's reasoning models refuse ``max_tokens``, and other servers may ignore ``max_completion_tokens``.
    takes_schema : bool
        If False, the server is asked for any JSON object, and the schema is put in the system message.
    ignores_schema : bool
        If True, the schema is sent as usual and is also put in the system message, where the model can see it.
    """

    length_cap: str
    takes_schema: bool
    ignores_schema: bool = False

    @classmethod
    def of(cls, model: Model) -> "Dialect":
        """Return what is known about the model's server from its address."""
        length_cap = "max_completion_tokens" if is_openai(model) else "max_tokens"
        return cls(length_cap, takes_schema=not _is_under(model.server, "deepseek.com"))

    def after_refusal(self, model: Model, message: str) -> "Dialect":
        """Return the dialect that a server's 400 error asks for, or this one if the error is about something else."""
        if self.length_cap == "max_tokens" and "max_completion_tokens" in message:
            return replace(self, length_cap="max_completion_tokens")
        if model.schema and ("response_format" in message or "json_schema" in message):
            return replace(self, takes_schema=False)
        return self

    def after_faults(self, model: Model, faults: Iterable[str | None]) -> "Dialect":
        """Return the dialect for a server that gave these replies. One that enforces a schema is never off it."""
        return replace(self, ignores_schema=True) if OFF_SCHEMA in faults and not is_openai(model) else self

    def body(self, model: Model, prompt: str) -> dict[str, Any]:
        """Return the request to send."""
        body = model.body(prompt)
        body.pop("max_tokens", None)
        body.pop("max_completion_tokens", None)
        body[self.length_cap] = model.max_tokens
        if model.schema is None:
            return body
        if self.takes_schema:
            strict = strict_form(model.schema)
            described = {"name": "reply", "schema": strict or model.schema, "strict": strict is not None}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
            if not self.ignores_schema:
                return body
        else:
            body["response_format"] = {"type": "json_object"}
        *system, question = body["messages"]
        instruction = f"Reply with one JSON object that follows this JSON schema: {json.dumps(model.schema)}"
        content = "\n\n".join([*(message["content"] for message in system), instruction])
        messages = [{"role": "system", "content": content}, question]
        return body | {"messages": messages}


def is_openai(model: Model) -> bool:
    """Say whether the server is OpenAI's, one of its regional hosts, or Azure OpenAI."""
    return "max_completion_tokens" in model.settings or _is_under(model.server, *OPENAI_DOMAINS)


def most_input_tokens(body: dict[str, Any]) -> int:
    """Bound a request's input: a token is at least one byte, and the JSON outweighs a chat template's marks."""
    *earlier, last = body["messages"]
    text, urls = split_images(prompt_of(last["content"]))
    written = body | {"messages": [*earlier, last | {"content": text}]}
    images = sum(image_tokens(body["model"], *image_size(url)) for url in urls)
    return len(json.dumps(written, ensure_ascii=False).encode()) + images


def _is_under(server: str, *domains: str) -> bool:
    return f".{urlsplit(server).hostname}".endswith(tuple(f".{domain}" for domain in domains))
