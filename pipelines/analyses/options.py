"""The options of an `analyses` table."""

import datetime
from pathlib import Path
from typing import Any, get_args

from pydantic import Field

from featurestore.plugin import Context, Options

from .masking import Mask, Masked, read_names

CLIENT_OPTIONS = {"max_tokens", "parameters", "price", "concurrency", "requests_per_minute", "tokens_per_minute"}


class AnalysisOptions(Options):
    llm: str | None = None
    llm_url: str | None = None
    llm_key_env: str | None = None
    prompt: str | None = None
    input: str | None = None
    reveal: bool = False
    mask: bool | tuple[Masked, ...] = False
    names: str | None = None
    knowledge_cutoff: datetime.date | None = None
    max_tokens: int = Field(1024, gt=0)
    parameters: dict[str, Any] = Field(default_factory=dict)
    price: tuple[float, float] | None = None
    concurrency: int = Field(8, gt=0, le=512)
    requests_per_minute: float | None = Field(None, gt=0)
    tokens_per_minute: float | None = Field(None, gt=0)

    def with_shared_model(self, context: Context) -> "AnalysisOptions":
        """A named table that has a prompt and no server takes the model under `[analyses]`, unless it names another."""
        shared = context.options.get("analyses", {})
        if self.llm_url or not (self.llm or self.prompt) or self.llm not in (None, shared.get("llm", self.llm)):
            return self
        of_model = {"llm", "llm_url", "llm_key_env", "knowledge_cutoff", *CLIENT_OPTIONS}
        inherited = {key: value for key, value in shared.items() if key in of_model}
        return AnalysisOptions.parse(inherited | self.model_dump(exclude_unset=True), context.table)

    def masking(self, context: Context) -> tuple[Mask, dict[str, str]]:
        """Make the mask. Also give the text of the file of names, by its path."""
        masked = get_args(Masked) if self.mask is True else self.mask or ()
        if not self.names or "names" not in masked:
            return Mask(masked), {}
        text = context.previous.read_text(Path(self.names))
        return Mask(masked, read_names(text, Path(self.names).name)), {self.names: text}
