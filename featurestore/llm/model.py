"""A request to a model, the key that it is cached under, and what counts as a reply."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from featurestore.errors import FeaturestoreError, first_line
from featurestore.hashing import hash_bytes, hash_values

if TYPE_CHECKING:
    import openai

OPENAI = "https://api.openai.com/v1"
OWN_PARAMETERS = {"model", "messages", "n", "stream", "max_tokens", "max_completion_tokens", "response_format"}
TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Reply:
    """`fault` says why a reply is no answer. A faulty one is kept for the record, and is never a hit."""

    raw: str
    text: str
    fault: str | None
    input_tokens: int | None
    output_tokens: int | None


@dataclass(frozen=True)
class Model:
    """`settings` is the whole request but for the prompt, which comes as its last message."""

    server: str
    settings: dict[str, Any]

    @classmethod
    def of(
        cls, name: str, url: str | None, system: str | None, schema: Any, max_tokens: int, parameters: dict[str, Any]
    ) -> "Model":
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
        # OpenAI's reasoning models refuse the old name of the length cap, and other servers may ignore the new one.
        cap = "max_completion_tokens" if server == OPENAI else "max_tokens"
        settings = {
            "model": name,
            "messages": [{"role": "system", "content": system}] if system else [],
            cap: max_tokens,
        }
        if schema is not None:
            described = {"name": "reply", "schema": _strict(schema), "strict": True}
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

    def body(self, prompt: str) -> dict[str, Any]:
        return self.settings | {"messages": [*self.settings["messages"], {"role": "user", "content": prompt}]}

    def key(self, prompt: str) -> str:
        return hash_bytes(self._prefix + prompt.encode())

    @cached_property
    def _prefix(self) -> bytes:
        return hash_values(self.server, self.settings).encode()

    def most_input_tokens(self, prompt: str) -> int:
        """A token is at least one byte, and the JSON around the messages outweighs a chat template's marks."""
        return len(json.dumps(self.body(prompt), ensure_ascii=False).encode())

    def read(self, raw: str) -> Reply:
        text, fault, usage = "", None, {}
        try:
            body = json.loads(raw)
            usage = {key: value for key, value in (body.get("usage") or {}).items() if isinstance(value, int)}
            choice = body["choices"][0]
            text = (choice["message"].get("content") or "").strip().encode(errors="replace").decode()
            if choice["message"].get("refusal") or choice.get("finish_reason") == "content_filter":
                fault = "refused"
            elif choice.get("finish_reason") == "length":
                fault = "cut off"
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        fault = fault or ("empty" if not text else None if self._conforms(text) else "off its schema")
        return Reply(raw, text, fault, usage.get("prompt_tokens"), usage.get("completion_tokens"))

    @cached_property
    def _conforms(self) -> Callable[[str], bool]:
        if self.schema is None:
            return lambda text: True
        from jsonschema import Draft202012Validator
        from referencing import Registry

        validator = Draft202012Validator(self.schema, registry=Registry())  # An empty registry fetches no $ref.

        def conforms(text: str) -> bool:
            try:
                return bool(validator.is_valid(json.loads(text)))
            except Exception:  # not JSON, or a reference that leads nowhere
                return False

        return conforms

    def connect(self, key_env: str | None) -> "openai.OpenAI":
        """A client that carries no credential but the one named for this server."""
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


def _strict(schema: Any) -> dict[str, Any]:
    """Strict mode wants every property required and no others allowed."""
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise FeaturestoreError(f"The reply schema is not valid ({first_line(error)}); mend it.") from None
    if not isinstance(schema, dict) or not schema.get("properties"):
        raise FeaturestoreError("A reply schema describes an object; give it `properties`.")
    return {"type": "object", "required": list(schema["properties"]), "additionalProperties": False} | schema
