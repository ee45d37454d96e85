"""The Batch API: half the price, and results within a day, which a later run collects."""

import json
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final

import openai

from featurestore.llm.budget import BATCH_RATE, Meter, Price, most_cost
from featurestore.llm.cache import ReplyCache
from featurestore.llm.model import Model

MAX_REQUESTS = 50_000
MAX_BYTES = 190_000_000
FINAL = ("completed", "failed", "expired", "cancelled")
ENDPOINT: Final = "/v1/chat/completions"


@dataclass
class Batches:
    """A batch is recorded under a token of ours before it is created, so a crash cannot submit it twice."""

    api: openai.OpenAI
    model: Model
    cache: ReplyCache
    faults: Counter[str] = field(default_factory=Counter)

    def submit(self, prompts: Sequence[str], meter: Meter, price: Price | None) -> str | None:
        """Submit as many as the caps allow. Returns the cap that held back the rest, if one did."""
        allowed, cap = [], None
        for prompt in prompts:
            most = BATCH_RATE * most_cost(price, self.model.most_input_tokens(prompt), self.model.max_tokens)
            if cap := meter.reserve(most, wait=False):
                break
            allowed.append(prompt)
        for lines in self._files(allowed):
            file = self.api.files.create(file=("requests.jsonl", b"".join(lines.values())), purpose="batch")
            token = uuid.uuid4().hex
            with self.cache.transaction() as connection:
                connection.execute("INSERT INTO batches VALUES (?, NULL, ?)", (token, time.time()))
                connection.executemany(
                    "INSERT INTO batched VALUES (?, ?, ?)", [(self.model.key(p), token, p) for p in lines]
                )
            batch = self.api.batches.create(
                input_file_id=file.id,
                endpoint=ENDPOINT,
                completion_window="24h",
                metadata={"featurestore": token},
            )
            self.cache.write("UPDATE batches SET id = ? WHERE token = ?", [(batch.id, token)])
        return cap

    def collect(self, keys: Sequence[str]) -> None:
        """Save the results of each ended batch that holds any of `keys`. What got no reply may be asked again."""
        for token in sorted(set(self.cache.lookup("batched", "token", keys).values())):
            batch = self._find(token)
            if batch and batch.status not in FINAL:
                continue
            prompts = dict(self.cache.read("SELECT key, prompt FROM batched WHERE token = ?", token))
            if batch:
                self._save(batch, prompts)
            with self.cache.transaction() as connection:
                for table in ("batched", "batches"):
                    connection.execute(f"DELETE FROM {table} WHERE token = ?", (token,))

    def _save(self, batch: openai.types.Batch, prompts: dict[str, str]) -> None:
        """Expired and cancelled batches hold paid results too."""
        replies = []
        try:
            output = self.api.files.content(batch.output_file_id).content if batch.output_file_id else b""
        except openai.NotFoundError:  # The server deletes results after 30 days.
            output = b""
        for result in map(json.loads, filter(bytes.strip, output.splitlines())):
            response = result.get("response") or {}
            if response.get("status_code") == 200 and not result.get("error") and result["custom_id"] in prompts:
                replies.append(
                    (self.model, prompts[result["custom_id"]], self.model.read(json.dumps(response["body"])))
                )
        self.cache.save(replies)
        self.faults.update(reply.fault for _, _, reply in replies if reply.fault)
        if lost := len(prompts) - len(replies):
            errors = batch.errors.data if batch.errors and batch.errors.data else []
            self.faults[f"lost in a batch that {batch.status}" + (f" ({errors[0].code})" if errors else "")] += lost

    def _find(self, token: str) -> openai.types.Batch | None:
        ((known, created),) = self.cache.read("SELECT id, created FROM batches WHERE token = ?", token)
        if known:
            return self.api.batches.retrieve(known)
        for batch in self.api.batches.list(limit=100):
            if (batch.metadata or {}).get("featurestore") == token:
                self.cache.write("UPDATE batches SET id = ? WHERE token = ?", [(batch.id, token)])
                return batch
            if batch.created_at < created - 86_400:
                break
        return None

    def _files(self, prompts: Sequence[str]) -> Iterator[dict[str, bytes]]:
        lines: dict[str, bytes] = {}
        size = 0
        for prompt in prompts:
            request = {
                "custom_id": self.model.key(prompt),
                "method": "POST",
                "url": ENDPOINT,
                "body": self.model.body(prompt),
            }
            line = json.dumps(request).encode() + b"\n"
            if len(lines) == MAX_REQUESTS or size + len(line) > MAX_BYTES:
                yield lines
                lines, size = {}, 0
            lines[prompt], size = line, size + len(line)
        if lines:
            yield lines
