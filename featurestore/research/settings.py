"""The checked settings of a screen of factors."""

import datetime
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from featurestore.builder.plugins.options import Options
from featurestore.evaluation.settings import read_date


class Screening(Options):
    """`featurestore.factors` describes each setting."""

    horizons: tuple[Annotated[int, Field(gt=0, le=10_000)], ...] = Field(min_length=1, max_length=20)
    quantiles: int = Field(ge=2, le=100)
    cost: float = Field(ge=0, lt=1)
    holdout: datetime.date | None
    start: datetime.date | None
    end: datetime.date | None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Check the settings. The horizons come out sorted and distinct, and a date may be in any usual form."""
        dates = {name: read_date(name, given[name]) for name in ("holdout", "start", "end")}
        settings = cls.parse({**given, **dates, "horizons": np.atleast_1d(given["horizons"]).tolist()}, "factors")
        return settings.model_copy(update={"horizons": tuple(sorted(set(settings.horizons)))})
