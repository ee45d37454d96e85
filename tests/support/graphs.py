"""A model that scores prompts, and the templates that ask it."""

import json
import zlib

from .servers import completion

HEADER = """+++
[schema.properties]
score = { type = "number" }
stance = { type = "string", enum = ["up", "down"] }
reason = { type = "string" }
+++
"""


def score_of(prompt):
    return zlib.crc32(prompt.encode()) % 1000 / 1000


def scoring(server):
    """Make a fake OpenAI server answer each prompt with fields that depend on the prompt alone."""

    def reply(body):
        score = score_of(body["messages"][-1]["content"])
        return completion(
            json.dumps({"score": score, "stance": "up" if score > 0.5 else "down", "reason": f"r{score}"})
        )

    server.reply = reply
    return server


def asking(server, folder, name, template):
    """A `[tables.NAME]` that sends a template to the server."""
    (folder / f"{name}.j2").write_text(HEADER + template)
    return {"pipeline": "analyses", "prompt": f"{name}.j2", "llm": "m", "llm_url": server.url, "price": [1, 2]}
