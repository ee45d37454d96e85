"""The reply cache. Each raw reply is durable before anything uses it."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from featurestore.caches import Database
from featurestore.llm.model import Model, Reply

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


class ReplyCache(Database):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "replies.sqlite", SCHEMA)

    def texts(self, keys: Sequence[str]) -> dict[str, str]:
        return self.lookup("replies", "text", keys)

    def save(self, replies: Iterable[tuple[Model, str, Reply]], created: str | None = None) -> int:
        """Store (model, prompt, reply) triples.

        A request's first good reply stands for ever. Returns how many are new.
        """
        created = created or datetime.now(UTC).isoformat(timespec="seconds")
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
        recent = "SELECT output_tokens FROM replies WHERE model = ? ORDER BY rowid DESC LIMIT 200"
        rows = self.read(f"SELECT avg(output_tokens) FROM ({recent})", model)
        return rows[0][0] if rows else None
