"""The 150 chart-scaled columns, the trees' base features, and their ranks within each date."""

from featurestore.plugin import Context, Options

from ..formulas.pipeline import FormulaTable

CHANNELS = ("open", "high", "low", "close", "mean", "value")


def scaled_formulas(window: int) -> dict[str, str]:
    """`s20_close_3` is the close of 3 bars ago within the 20-bar range. The oldest bar comes first."""
    bottom, span, busiest = (
        f"min(low, {window})",
        f"(max(high, {window}) - min(low, {window}))",
        f"max(amount, {window})",
    )
    formulas = {}
    for lag in range(window - 1, -1, -1):
        for channel in CHANNELS[:-1]:
            price = f"mean(close, {window})" if channel == "mean" else channel
            formulas[f"s{window}_{channel}_{lag}"] = (
                f"where({span} > 0, (ref({price}, {lag}) - {bottom}) / {span}, 0.5)"
            )
        formulas[f"s{window}_value_{lag}"] = f"where({busiest} > 0, ref(amount, {lag}) / {busiest}, 0)"
    return formulas


SCALED = scaled_formulas(5) | scaled_formulas(20)
BASE = {f"base_return_{n}": f"close / ref(close, {n}) - 1" for n in (1, 2, 5, 21, 63, 126)} | {
    "base_volatility": "std(close / ref(close, 1), 21)",
    "base_value": "mean(amount, 21)",
    "base_average_gap": "close / mean(close, 21) - 1",
    "base_range": "(max(high, 21) - min(low, 21)) / close",
}


class Scaled(FormulaTable):
    name = "scaled"

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.store_formulas(BASE | SCALED, context)


class ScaledRanks(FormulaTable):
    name = "scaled_ranks"

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.store_formulas(
            {f"rank_{name}": f"cs_centred_rank({text})" for name, text in (BASE | SCALED).items()}, context
        )
