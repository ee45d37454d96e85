"""LLM replies that are paid for once: planned, capped, cached and replayed."""

from featurestore.llm.attachments import split_images, with_images
from featurestore.llm.budget import Allowance, Plan
from featurestore.llm.client import Client, retry_failed
from featurestore.llm.keys import check_key_variable
from featurestore.llm.transfer import export_cache, import_cache

__all__ = [
    "Allowance",
    "Client",
    "Plan",
    "check_key_variable",
    "export_cache",
    "import_cache",
    "retry_failed",
    "split_images",
    "with_images",
]
