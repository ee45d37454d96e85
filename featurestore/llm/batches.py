"""The Batch API: half the price, and results within a day, which a later run collects."""

import json
import math
import re
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import openai

from featurestore.llm.attachments import prompt_of
from featurestore.llm.budget import BATCH_RATE, BYTES_PER_TOKEN, Meter, Price, most_cost, most_output_tokens
from featurestore.llm.cache import ReplyCache
from featurestore.llm.calls import redacted
from featurestore.llm.dialects import Dialect, most_input_tokens
from featurestore.llm.model import Model

MAX_REQUESTS = 50_000
MAX_BYTES = 190_000_000
FINAL = ("completed", "failed", "expired", "cancelled")
ENDPOINT: Final = "/v1/chat/completions"
QUEUE_FULL = "token_limit_exceeded"
DAY = 86_400
RESULTS_KEPT_DAYS = 30
OVERDUE_DAYS = 7


@dataclass
class Batches:
    """One model's batches. Each is recorded under a token before it is created, so a crash cannot submit it twice.

    `faults` counts the prompts that got no answer, by the reason.
    """

    api: openai.OpenAI
    model: Model
    cache: ReplyCache
    faults: Counter[str] = field(default_factory=Counter)

    def submit(self, prompts: Sequence[str], meter: Meter, price: Price | None) -> str | None:
        """Submit as many prompts as the caps and the server's queue allow. Returns what held back the rest, or None."""
        dialect = Dialect.of(self.model)
        output_tokens = most_output_tokens(self.model.max_tokens, self.cache.recent_replies(self.model))
        queued = sum(map(self._queued_tokens, self.cache.waiting_prompts(self.model)))
        limit = self.cache.queue_limit(self.model) or math.inf
        allowed, reason = {}, None
        for prompt in prompts:
            body, tokens = dialect.body(self.model, prompt), self._queued_tokens(prompt)
            if queued and queued + tokens > limit:
                reason = f"the server queues only about {limit:,} tokens at a time"
                break
            if reason := meter.reserve(
                BATCH_RATE * most_cost(price, most_input_tokens(body), output_tokens), wait=False
            ):
                break
            request = {"custom_id": self.model.key(prompt), "method": "POST", "url": ENDPOINT, "body": body}
            allowed[prompt], queued = json.dumps(request).encode() + b"\n", queued + tokens
        for lines in _files(allowed):
            self._create(lines)
        return reason

    def collect(self, prompts: Sequence[str]) -> None:
        """Save the results of each ended batch that holds any of `prompts`. What got no reply may be asked again."""
        keys = list(map(self.model.key, prompts))
        for token in sorted(set(self.cache.lookup("batched", "token", keys).values())):
            ((known, created),) = self.cache.read("SELECT id, created FROM batches WHERE token = ?", token)
            batch = self._retrieve(known) if known else self._search(token, created)
            held = dict(self.cache.read("SELECT key, prompt FROM batched WHERE token = ?", token))
            if batch and batch.get("status") in FINAL:
                self._save(batch, held)
                self.cache.close_batch(token, collected=True)
            elif batch is None or time.time() - created > OVERDUE_DAYS * DAY:
                if known:
                    self.faults["lost in a batch that the server no longer has"] += len(held)
                self.cache.close_batch(token, collected=False)

    def adopt(self) -> None:
        """Record the server's batches of this model and these settings that were submitted from another cache."""
        for batch in self._listed(since=time.time() - RESULTS_KEPT_DAYS * DAY):
            labels = batch.get("metadata") or {}
            token = labels.get("featurestore")
            if labels.get("settings") != self.model.identity or not token or batch.get("status") == "failed":
                continue
            if not self.cache.read("SELECT 1 FROM batches WHERE token = ?", token):
                prompts = []
                for request in self._lines(batch.get("input_file_id")):
                    match request:
                        case {"body": {"messages": [*_, {"content": str() | [{"text": str()}, *_] as content}]}}:
                            prompts.append(prompt_of(content))
                self.cache.open_batch(token, self.model, prompts, batch["id"], batch["created_at"])

    def _create(self, lines: dict[str, bytes]) -> None:
        file = self.api.files.create(file=("requests.jsonl", b"".join(lines.values())), purpose="batch")
        token = uuid.uuid4().hex
        self.cache.open_batch(token, self.model, list(lines), None, time.time())
        try:
            batch = self.api.batches.create(
                input_file_id=file.id,
                endpoint=ENDPOINT,
                completion_window="24h",
                metadata={"featurestore": token, "settings": self.model.identity},
            )
        except openai.APIStatusError as error:
            if error.status_code < 500 and error.status_code != 408:  # The batch was certainly not created.
                self.cache.close_batch(token, collected=False)
            if error.code == QUEUE_FULL:
                self._learn_queue_limit(str(error), list(lines))
            raise
        self.cache.write("UPDATE batches SET id = ? WHERE token = ?", [(getattr(batch, "id", None), token)])

    def _save(self, batch: dict[str, Any], prompts: dict[str, str]) -> None:
        """Save an ended batch's replies and failures. Expired and cancelled batches hold paid results too."""
        replies, errors = {}, {}
        for result in [*self._lines(batch.get("error_file_id")), *self._lines(batch.get("output_file_id"))]:
            if (prompt := prompts.get(str(result.get("custom_id")))) is None:
                continue
            match result:
                case {"response": {"status_code": 200, "body": body}} if not result.get("error"):
                    replies[prompt] = self.model.read(redacted(json.dumps(body), self.api))
                case {"error": dict(error)} | {"response": {"body": {"error": dict(error)}}}:
                    errors[prompt] = f"failed in a batch ({self._describe(error)})"
        self.cache.save((self.model, prompt, reply) for prompt, reply in replies.items())
        self.cache.save_errors(self.model, {prompt: why for prompt, why in errors.items() if prompt not in replies})

        lost = f"lost in a batch that {'was ' * (batch['status'] == 'cancelled')}{batch['status']}"
        match batch:
            case {"errors": {"data": [dict(error), *_]}}:
                lost += f" ({self._describe(error)})"
                if error.get("code") == QUEUE_FULL:
                    self._learn_queue_limit(str(error.get("message")), list(prompts.values()))
        faults = (
            replies[prompt].fault if prompt in replies else errors.get(prompt, lost) for prompt in prompts.values()
        )
        self.faults.update(filter(None, faults))

    def _describe(self, error: dict[str, Any]) -> str:
        words = ": ".join(str(error[part]) for part in ("code", "message") if error.get(part))
        return " ".join(redacted(words, self.api).split())[:150]

    def _queued_tokens(self, prompt: str) -> int:
        return most_input_tokens(self.model.body(prompt)) // BYTES_PER_TOKEN

    def _learn_queue_limit(self, message: str, refused: list[str]) -> None:
        """Remember the limit that the server states, or else half of what it refused."""
        tried = sum(map(self._queued_tokens, refused))
        stated = re.search(r"Limit: (\d[\d,]*)", message)
        limit = int(stated[1].replace(",", "")) if stated else math.inf
        self.cache.set_queue_limit(self.model, max(1, int(limit if limit < tried else tried // 2)))

    def _retrieve(self, batch_id: str) -> dict[str, Any] | None:
        """Return a batch, None if the server has lost it, or an empty record if its answer cannot be read."""
        try:
            return _fields(self.api.batches.retrieve(batch_id))
        except json.JSONDecodeError:
            return {}
        except openai.APIStatusError as error:
            if error.status_code in (404, 410):
                return None
            raise

    def _search(self, token: str, created: float) -> dict[str, Any] | None:
        """Find a batch whose creation was never confirmed."""
        for batch in self._listed(since=created - DAY):
            if (batch.get("metadata") or {}).get("featurestore") == token:
                self.cache.write("UPDATE batches SET id = ? WHERE token = ?", [(batch["id"], token)])
                return batch
        return None

    def _listed(self, since: float) -> Iterator[dict[str, Any]]:
        for batch in map(_fields, self.api.batches.list(limit=100)):
            if (batch.get("created_at") or 0) < since:
                return
            yield batch

    def _lines(self, file_id: str | None) -> Iterator[dict[str, Any]]:
        """Yield the whole lines of a file on the server. A garbled line costs only its own request."""
        try:
            content = self.api.files.content(file_id).content if file_id else b""
        except openai.NotFoundError:  # The server deletes files after 30 days.
            return
        for line in content.splitlines():
            try:
                record = json.loads(line)
            except ValueError:
                continue
            if isinstance(record, dict):
                yield record


def _fields(batch: object) -> dict[str, Any]:
    return batch.to_dict(warnings=False) if isinstance(batch, openai.BaseModel) else {}


def _files(requests: dict[str, bytes]) -> Iterator[dict[str, bytes]]:
    """Split the request lines into files within the server's limits."""
    lines: dict[str, bytes] = {}
    size = 0
    for prompt, line in requests.items():
        if len(lines) == MAX_REQUESTS or size + len(line) > MAX_BYTES:
            yield lines
            lines, size = {}, 0
        lines[prompt], size = line, size + len(line)
    if lines:
        yield lines
