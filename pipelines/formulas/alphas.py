"""Qlib's Alpha158 and Alpha360, as formulas. They equal Qlib's wherever its window is full."""

from featurestore.plugin import Context, Options

from .pipeline import FormulaTable

EPS = " + 1e-12"
RANGE = f"(high - low{EPS})"
CANDLE = {
    "KMID": "(close - open) / open",
    "KLEN": "(high - low) / open",
    "KMID2": f"(close - open) / {RANGE}",
    "KUP": "(high - greater(open, close)) / open",
    "KUP2": f"(high - greater(open, close)) / {RANGE}",
    "KLOW": "(less(open, close) - low) / open",
    "KLOW2": f"(less(open, close) - low) / {RANGE}",
    "KSFT": "(2 * close - high - low) / open",
    "KSFT2": f"(2 * close - high - low) / {RANGE}",
    **{f"{name.upper()}0": f"{name} / close" for name in ("open", "high", "low", "vwap")},
}
UP, DOWN = "mean(close > ref(close, 1), {n})", "mean(close < ref(close, 1), {n})"
SWING = "abs(close / ref(close, 1) - 1) * volume"


def _gains_and_losses(prefix: str, x: str) -> dict[str, str]:
    gains, losses = f"sum(greater(delta({x}, 1), 0), {{n}})", f"sum(greater(-delta({x}, 1), 0), {{n}})"
    moves = f"(sum(abs(delta({x}, 1)), {{n}}){EPS})"
    tops = {"P": gains, "N": losses, "D": f"({gains} - {losses})"}
    return {f"{prefix}SUM{letter}": f"{top} / {moves}" for letter, top in tops.items()}


WINDOWED = {
    "ROC": "ref(close, {n}) / close",
    "MA": "mean(close, {n}) / close",
    "STD": "std(close, {n}) / close",
    "BETA": "slope(close, {n}) / close",
    "RSQR": "rsquare(close, {n})",
    "RESI": "resi(close, {n}) / close",
    "MAX": "max(high, {n}) / close",
    "MIN": "min(low, {n}) / close",
    "QTLU": "quantile(close, {n}, 0.8) / close",
    "QTLD": "quantile(close, {n}, 0.2) / close",
    "RANK": "rank(close, {n})",
    "RSV": "(close - min(low, {n})) / (max(high, {n}) - min(low, {n})" + EPS + ")",
    "IMAX": "idxmax(high, {n}) / {n}",
    "IMIN": "idxmin(low, {n}) / {n}",
    "IMXD": "(idxmax(high, {n}) - idxmin(low, {n})) / {n}",
    "CORR": "corr(close, log(volume + 1), {n})",
    "CORD": "corr(close / ref(close, 1), log(volume / ref(volume, 1) + 1), {n})",
    "CNTP": UP,
    "CNTN": DOWN,
    "CNTD": f"{UP} - {DOWN}",
    **_gains_and_losses("", "close"),
    "VMA": "mean(volume, {n}) / (volume" + EPS + ")",
    "VSTD": "std(volume, {n}) / (volume" + EPS + ")",
    "WVMA": f"std({SWING}, {{n}}) / (mean({SWING}, {{n}}){EPS})",
    **_gains_and_losses("V", "volume"),
}
ALPHA158 = CANDLE | {f"{name}{n}": text.format(n=n) for name, text in WINDOWED.items() for n in (5, 10, 20, 30, 60)}
ALPHA360 = {
    f"{name.upper()}{lag}": f"ref({name}, {lag}) / " + (f"(volume{EPS})" if name == "volume" else "close")
    for name in ("close", "open", "high", "low", "vwap", "volume")
    for lag in range(59, -1, -1)
}


class Alpha158(FormulaTable):
    name = "alpha158"
    formulas = ALPHA158

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.store_formulas(self.formulas, context)


class Alpha360(Alpha158):
    name = "alpha360"
    formulas = ALPHA360
