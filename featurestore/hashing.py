"""Content hashes: the first 128 bits of SHA-256, so `sha256sum` can check any of them."""

import hashlib
import json
from pathlib import Path


def hash_bytes(data: bytes | memoryview) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of some bytes."""
    return hashlib.sha256(data).hexdigest()[:32]


def hash_file(path: Path) -> str:
    """Return `hash_bytes` of a file's content, without holding it in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def hash_values(*values: object) -> str:
    """Hash JSON-like values, whatever the order of their keys."""
    return hash_bytes(json.dumps(values, sort_keys=True, default=str).encode())


def text_id(text: str) -> str:
    """Give the short hash by which a prompt, a reply or a headline is joined to what was computed from it."""
    return hash_bytes(text.encode())[:16]
