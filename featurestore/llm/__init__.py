"""LLM replies that are paid for once: planned, capped, cached and replayed."""

from featurestore.llm.budget import Plan
from featurestore.llm.client import Client
from featurestore.llm.transfer import export_cache, import_cache

__all__ = ["Client", "Plan", "export_cache", "import_cache"]
