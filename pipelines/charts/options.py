"""How a user describes a chart. The `charts` table, both renderers and `fs.Chart` all take this description."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from featurestore.plugin import FeaturestoreError, Options, unknown

Colour = Annotated[str, StringConstraints(pattern=r"^#[0-9a-fA-F]{6}$")]
Side = Annotated[int, Field(ge=8, le=1024)]


def _named(given: Any) -> Any:
    """Let a column's name stand for a table that has only that key."""
    return {"column": given} if isinstance(given, str) else given


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


class _Part(Options):
    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        """Name the key that is wrong inside this part, where the general error would name only the outer one."""
        if isinstance(given, Mapping):
            for key in given.keys() - cls.model_fields.keys():
                raise unknown("key", key, cls.model_fields, f"a chart's {cls.__name__.lower()}")
            if "column" in cls.model_fields and "column" not in given:
                raise FeaturestoreError(f"A chart's {cls.__name__.lower()} needs the key column; add it.")
        return given


class Colours(_Part):
    """The colours of the background and the prices, as `#rrggbb`. `line` is that of the style "line"."""

    background: Colour | None = None
    rise: Colour | None = None
    fall: Colour | None = None
    line: Colour | None = None


class Overlay(_Part):
    """A line over the prices. By default, Bollinger bands go behind the prices and other lines in front."""

    column: str
    colour: Colour | None = None
    behind: bool | None = None


class Panel(_Part):
    """A panel below the prices. Several columns share its axis, and `height` is its share of the whole chart."""

    column: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)]
    height: float = Field(default=0.2, gt=0, lt=1)
    style: Literal["line", "bars"] | None = None
    range: tuple[float, float] | None = None
    colour: Annotated[tuple[Colour, ...], BeforeValidator(_listed)] = ()


class ChartOptions(Options):
    """The description of a chart. `size` is the side of a square, or the height and the width."""

    size: Side | tuple[Side, Side] = 112
    window: int = Field(default=30, ge=2)
    style: Literal["candles", "ohlc", "line"] = "candles"
    grey: bool = False
    colours: Colours = Colours()
    overlays: Annotated[tuple[Annotated[Overlay, BeforeValidator(_named)], ...], BeforeValidator(_listed)] = (
        Overlay(column="sma_20"),
        Overlay(column="bb_upper_20"),
        Overlay(column="bb_lower_20"),
    )
    panels: Annotated[tuple[Annotated[Panel, BeforeValidator(_named)], ...], BeforeValidator(_listed)] = (
        Panel(column=("volume",)),
        Panel(column=("rsi_14",)),
    )
    renderer: Literal["fast", "mplfinance"] = "fast"
