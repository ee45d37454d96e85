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
    """Hash JSON-like values, whatever the order of their keys.

    Parameters
    ----------
    *values : object
        Numbers, texts, and lists or dicts of them. Anything else is hashed as its `str`.

    Returns
    -------
    str
        32 hexadecimal digits.

    Examples
    --------
    >>> hash_values({"a": 1, "b": 2}) == hash_values({"b": 2, "a": 1})
    True
    """
    return hash_bytes(json.dumps(values, sort_keys=True, default=str).encode())


def text_id(text: str) -> str:
    """Give the short hash by which a prompt, a reply or a headline is joined to what was computed from it.

    Parameters
    ----------
    text : str
        The text.

    Returns
    -------
    str
        The first 16 hexadecimal digits of the SHA-256 of its UTF-8 bytes.

    Examples
    --------
    >>> text_id("abc")
    'ba7816bf8f01cfea'
    """
    return hash_bytes(text.encode())[:16]
