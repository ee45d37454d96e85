"""The reply cache. Each raw reply is durable before anything uses it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from featurestore.caches import Database
from featurestore.llm.model import Model
from featurestore.llm.replies import UNFINISHED, Reply, read_reply

COLUMNS = (
    "key TEXT{}, text TEXT, model TEXT, input_tokens INT, output_tokens INT, "
    "created TEXT, server TEXT, request TEXT, reply TEXT"
)
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS replies ({COLUMNS.format(" PRIMARY KEY")});
CREATE TABLE IF NOT EXISTS faulty ({COLUMNS.format("")});
CREATE TABLE IF NOT EXISTS batches (token TEXT PRIMARY KEY, id TEXT, created REAL);
CREATE TABLE IF NOT EXISTS batched (key TEXT PRIMARY KEY, token TEXT, prompt TEXT);
CREATE INDEX IF NOT EXISTS batched_by_token ON batched (token)"""
QUEUE_LIMITS = "CREATE TABLE IF NOT EXISTS queue_limits (server TEXT, model TEXT, tokens INT, UNIQUE (server, model))"
PAID_ATTEMPTS = 2


@dataclass(frozen=True)
class Failure:
    """How a prompt has failed so far: its latest `fault`, and how many times a faulty reply was paid for."""

    fault: str
    paid: int

    @property
    def is_final(self) -> bool:
        """Whether the prompt is no longer asked. An unfinished reply is the server's fault, so it gets one more try."""
        return self.paid >= PAID_ATTEMPTS + (self.fault == UNFINISHED)


class ReplyCache(Database):
    """`replies.sqlite` in a cache folder: good replies, failures, and the prompts that wait in batches."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "replies.sqlite", SCHEMA)

    def texts(self, keys: Sequence[str]) -> dict[str, str]:
        """Return the good reply of each key that has one."""
        return self.lookup("replies", "text", keys)

    def save(self, replies: Iterable[tuple[Model, str, Reply]], created: str | None = None) -> int:
        """Store (model, prompt, reply) triples.

        A request's first good reply stands for ever. Returns how many are new.
        """
        created = created or _now()
        added = 0
        with self.transaction() as connection:
            for model, prompt, reply in replies:
                row = (
                    model.key(prompt),
                    reply.fault or reply.text,
                    model.name,
                    reply.input_tokens,
                    reply.output_tokens,
                )
                changed = connection.execute(
                    "INSERT OR IGNORE INTO "
                    f"{'faulty' if reply.fault else 'replies'} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*row, created, model.server, json.dumps(model.body(prompt)), reply.raw),
                ).rowcount
                added += 0 if reply.fault else changed
        return added

    def usual_output_tokens(self, model: str) -> float | None:
        """Return the mean billed length of a model's latest replies."""
        recent = "SELECT output_tokens FROM replies WHERE model = ? ORDER BY rowid DESC LIMIT 200"
        rows = self.read(f"SELECT avg(output_tokens) FROM ({recent})", model)
        return rows[0][0] if rows else None

    def recent_replies(self, model: Model) -> list[Reply]:
        """Return the latest replies of this model on this server, good and faulty, whatever their settings."""
        query = (
            "SELECT reply FROM {} WHERE server = ? AND model = ? AND reply IS NOT NULL ORDER BY rowid DESC LIMIT 200"
        )
        tables = ("replies", "faulty")
        return [
            read_reply(raw) for table in tables for (raw,) in self.read(query.format(table), model.server, model.name)
        ]

    def save_errors(self, model: Model, errors: dict[str, str]) -> None:
        """Record prompts for which the server gave an error and no reply, so that later runs ask them last."""
        if errors:
            self.write(
                "INSERT INTO faulty (key, text, model, created, server) VALUES (?, ?, ?, ?, ?)",
                [(model.key(prompt), why, model.name, _now(), model.server) for prompt, why in errors.items()],
            )

    def failures(self, model: Model, prompts: Iterable[str]) -> dict[str, Failure]:
        """Return the record of each of `prompts` that has failed before."""
        query = "SELECT key, text, reply IS NOT NULL FROM faulty WHERE server = ? AND model = ? ORDER BY rowid"
        by_key: dict[str, Failure] = defaultdict(lambda: Failure("", 0))
        for key, fault, paid in self.read(query, model.server, model.name):
            by_key[key] = Failure(fault, by_key[key].paid + paid)
        return {prompt: by_key[key] for prompt in prompts if (key := model.key(prompt)) in by_key} if by_key else {}

    def forget_failures(self) -> int:
        """Let every prompt that has failed be asked again. Returns how many there were."""
        rows = self.read("SELECT DISTINCT key FROM faulty WHERE key NOT IN (SELECT key FROM replies)")
        if rows:
            self.write("DELETE FROM faulty", [()])
        return len(rows)

    def open_batch(
        self, token: str, model: Model, prompts: Sequence[str], batch_id: str | None, created: float
    ) -> None:
        """Record that `prompts` wait in a batch. Its `batch_id` is None until the server confirms it."""
        with self.transaction() as connection:
            connection.execute("INSERT INTO batches VALUES (?, ?, ?)", (token, batch_id, created))
            connection.executemany(
                "INSERT OR IGNORE INTO batched VALUES (?, ?, ?)", [(model.key(text), token, text) for text in prompts]
            )

    def close_batch(self, token: str, *, collected: bool) -> None:
        """Release a batch's prompts. A collected batch stays on record, so that it is never adopted again."""
        with self.transaction() as connection:
            connection.execute("DELETE FROM batched WHERE token = ?", (token,))
            if not collected:
                connection.execute("DELETE FROM batches WHERE token = ?", (token,))

    def waiting_prompts(self, model: Model) -> list[str]:
        """Return the prompts that wait in this model's batches."""
        return [prompt for key, prompt in self.read("SELECT key, prompt FROM batched") if key == model.key(prompt)]

    def queue_limit(self, model: Model) -> int | None:
        """Return how many input tokens the server queues for this model, if it has refused a batch as too large."""
        with self.transaction() as connection:
            connection.execute(QUEUE_LIMITS)
            query = "SELECT max(tokens) FROM queue_limits WHERE server = ? AND model = ?"
            return connection.execute(query, (model.server, model.name)).fetchone()[0]

    def set_queue_limit(self, model: Model, tokens: int) -> None:
        """Remember how many input tokens the server queues for this model."""
        with self.transaction() as connection:
            connection.execute(QUEUE_LIMITS)
            connection.execute("REPLACE INTO queue_limits VALUES (?, ?, ?)", (model.server, model.name, tokens))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
