"""The base class of a recipe's tables of options."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from featurestore.errors import FeaturestoreError, unknown


class Options(BaseModel):
    """The options of a pipeline: a pydantic model that a table of the recipe fills in. Unknown keys are refused.

    Examples
    --------
    >>> class GapOptions(Options):
    ...     bars: int = 1
    >>> GapOptions.parse({"bars": 5}, "gaps").bars
    5
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    nested: ClassVar[int] = 0
    """How many levels of further tables it holds, which an error then names."""

    @classmethod
    def parse(cls, settings: Mapping[str, Any], table: str = "") -> Self:
        """Check a table's settings. An error names the table and the key.

        Parameters
        ----------
        settings : mapping
            The keys and values that the recipe gives.
        table : str
            The table's name, for the error.

        Returns
        -------
        Options
        """
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            problem = error.errors()[0]
            *outer, key = [part for part in problem["loc"] if isinstance(part, str)][: 1 + cls.nested]
            table = ".".join(outer) or table
            if problem["type"] == "missing":
                raise FeaturestoreError(f"[{table}] needs the key {key}; add it.") from None
            if problem["type"] == "extra_forbidden":
                raise unknown("recipe key", key, cls.model_fields, table and f"[{table}]") from None
            message = problem["msg"][0].lower() + problem["msg"][1:]
            raise FeaturestoreError(
                f"{table and table + '.'}{key} cannot be {problem['input']!r}: {message}."
            ) from None
