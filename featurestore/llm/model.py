"""A model with its settings: the request that it stands for, its cache key, and a connection to its server."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from featurestore.errors import FeaturestoreError
from featurestore.hashing import hash_bytes, hash_values
from featurestore.llm import schemas
from featurestore.llm.attachments import message_content
from featurestore.llm.replies import Reply, read_reply

if TYPE_CHECKING:
    import openai

OPENAI = "https://api.openai.com/v1"
OWN_PARAMETERS = {"model", "messages", "n", "stream", "max_tokens", "max_completion_tokens", "response_format"}
TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Model:
    """A model on a server. `settings` is the whole request but for the prompt, which comes as its last message.

    Cache keys are made from `settings`, so its form must never change. `dialects.py` spells it for each server.
    """

    server: str
    settings: dict[str, Any]

    @classmethod
    def of(
        cls, name: str, url: str | None, system: str | None, schema: Any, max_tokens: int, parameters: dict[str, Any]
    ) -> "Model":
        """Check the arguments of a `Client`, and turn them into settings."""
        server = (url or OPENAI).rstrip("/")
        address = urlsplit(server)
        if address.scheme not in ("http", "https") or not address.hostname or "@" in address.netloc or address.query:
            raise FeaturestoreError(
                "--llm-url must be like http://127.0.0.1:8000/v1, with no key in it; "
                "name a key's variable with --llm-key-env."
            )
        if taken := OWN_PARAMETERS & parameters.keys():
            raise FeaturestoreError(
                f"The parameter {taken.pop()!r} is set for you, to keep the caps hard; leave it out."
            )
        cap = "max_completion_tokens" if server == OPENAI else "max_tokens"
        settings = {
            "model": name,
            "messages": [{"role": "system", "content": system}] if system else [],
            cap: max_tokens,
        }
        if schema is not None:
            described = {"name": "reply", "schema": schemas.checked(schema), "strict": True}
            settings["response_format"] = {"type": "json_schema", "json_schema": described}
        return cls(server, settings | parameters)

    @property
    def name(self) -> str:
        return self.settings["model"]

    @property
    def max_tokens(self) -> int:
        return self.settings.get("max_completion_tokens") or self.settings["max_tokens"]

    @property
    def schema(self) -> dict[str, Any] | None:
        return self.settings.get("response_format", {}).get("json_schema", {}).get("schema")

    @cached_property
    def identity(self) -> str:
        """A hash of the server and the settings."""
        return hash_values(self.server, self.settings)

    def body(self, prompt: str) -> dict[str, Any]:
        """Return the request for a prompt, in the form that the cache records."""
        return self.settings | {
            "messages": [*self.settings["messages"], {"role": "user", "content": message_content(prompt)}]
        }

    def key(self, prompt: str) -> str:
        """Return the key under which the reply to a prompt is cached."""
        return hash_bytes((self.identity + prompt).encode())

    def read(self, raw: str) -> Reply:
        """Read a response body, and check it against the reply schema."""
        return read_reply(raw, self._conforms)

    @cached_property
    def _conforms(self) -> Callable[[str], bool] | None:
        return None if self.schema is None else schemas.validator(self.schema)

    def connect(self, key_env: str | None) -> "openai.OpenAI":
        """Return a client that carries no credential but the one named for this server."""
        import openai

        if self.server == OPENAI and os.environ.get("OPENAI_BASE_URL", OPENAI).rstrip("/") not in (OPENAI, ""):
            raise FeaturestoreError("OPENAI_BASE_URL is set, but a server is part of a recipe; give it as --llm-url.")
        variable = key_env or ("OPENAI_API_KEY" if self.server == OPENAI else None)
        key = os.environ.get(variable, "").strip() if variable else "no-key"
        if not key:
            wanted = "the variable that --llm-key-env names" if key_env else "OPENAI_API_KEY"
            raise FeaturestoreError(f"New replies from {self.name} need a key; set {wanted}.")
        ambient = ["OpenAI-Organization", "OpenAI-Project"]
        ambient += [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        headers: Any = {} if self.server == OPENAI else dict.fromkeys(filter(None, ambient), openai.Omit())
        headers["Authorization"] = f"Bearer {key}"
        return openai.OpenAI(
            api_key=key, base_url=self.server, max_retries=0, timeout=TIMEOUT_SECONDS, default_headers=headers
        )
