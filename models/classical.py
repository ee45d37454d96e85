"""Baselines with no network. Each is pooled over the symbols, and keeps its fit as plain arrays."""

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from featurestore import Price
from featurestore.plugin import Array, Curve, Dataset, EnsembleFit, Progress

from .baseline import Baseline, NaiveSettings

Weights = dict[str, Array]
WEIGHTS = "weights.safetensors"
LAGS = 5
SCORING_ROWS = 16_384


class LastPrice(Baseline):
    """The naive forecast: the price stays where it is."""

    name = "last-price"
    Settings = NaiveSettings

    def unused_settings(self) -> dict[str, str]:
        return super().unused_settings() | dict.fromkeys(["max_samples", "seeds"], "since it fits nothing")

    def fit(self, train: Dataset, valid: Dataset, fit: EnsembleFit, progress: Progress) -> Curve:
        return []

    def predict(self, dataset: Dataset, fit: EnsembleFit) -> Array:
        return dataset.index.bars("close")[dataset.ordered] * isinstance(self.label(), Price)


class OneStepModel(Baseline):
    """A model that is fitted in one step, on up to `most` windows. The validation rows choose among its candidates."""

    most = 200_000
    from_last = True
    """Whether the fit in hand measures a price from the last one. Those of release 0.1.0 do not."""

    def candidates(self, x: Array, y: Array) -> list[Weights]:
        """Fit windows [samples, length, columns] to labels [samples], once for each choice of hyperparameters."""
        raise NotImplementedError

    def apply(self, weights: Weights, x: Array) -> Array:
        """Forecast [samples] from windows [samples, length, columns]."""
        raise NotImplementedError

    def fit(self, train: Dataset, valid: Dataset, fit: EnsembleFit, progress: Progress) -> Curve:
        rng = np.random.default_rng(fit.seed)
        batches = [part.read(np.sort(rng.permutation(part.rows)[: self.most])) for part in (train, valid)]
        sets = [(batch["x"], fit.target.encode(batch).astype(float)) for batch in batches]
        candidates = self.candidates(*sets[0])
        curve = [
            {
                name: float(np.mean((self.apply(weights, x) - y) ** 2))
                for name, (x, y) in zip(("train", "valid"), sets, strict=True)
            }
            for weights in candidates
        ]
        best = candidates[int(np.argmin([step["valid"] for step in curve]))]
        fit.write(
            WEIGHTS,
            save({name: np.ascontiguousarray(values) for name, values in best.items()}),
        )
        return curve

    def predict(self, dataset: Dataset, fit: EnsembleFit) -> Array:
        try:
            weights = load(fit.read(WEIGHTS))
        except SafetensorError:
            raise fit.damaged(WEIGHTS) from None
        self.from_last = fit.target.from_last
        batches = map(dataset.read, np.array_split(dataset.ordered, 1 + len(dataset) // SCORING_ROWS))
        return np.concatenate([fit.target.decode(self.apply(weights, batch["x"]), batch) for batch in batches])


class Ridge(OneStepModel):
    """Ridge regression on the flattened window."""

    name = "ridge"
    lags: int | None = None
    penalties: tuple[float, ...] = (1e-4, 1e-3, 1e-2, 0.1, 1, 10)

    def candidates(self, x: Array, y: Array) -> list[Weights]:
        flat = self._flat(x)
        mean = flat.mean(axis=0)
        flat -= mean
        gram, moment = flat.T @ flat / len(y), flat.T @ y / len(y)
        slopes = [np.linalg.solve(gram + penalty * np.eye(len(gram)), moment) for penalty in self.penalties]
        return [{"slopes": slope, "intercept": np.array([y.mean() - mean @ slope])} for slope in slopes]

    def apply(self, weights: Weights, x: Array) -> Array:
        return self._flat(x) @ weights["slopes"] + weights["intercept"]

    def _flat(self, x: Array) -> Array:
        recent = x[:, -(self.lags or x.shape[1]) :]
        return recent.reshape(len(x), recent.shape[1] * recent.shape[2]).astype(float)


class VectorAutoregression(Ridge):
    """The forecast variable's equation of a VAR(5), by least squares."""

    name = "var"
    lags, penalties = LAGS, (1e-9,)


class Arima(OneStepModel):
    """ARIMA(5, 1, 1) of a price, or ARMA(5, 1) of a series that is already a change, by conditional least squares."""

    name = "arima"
    libraries = ("scipy",)
    most = 50_000

    def candidates(self, x: Array, y: Array) -> list[Weights]:
        from scipy.optimize import least_squares

        bounds = ([-np.inf] * (LAGS + 1) + [-0.99], [np.inf] * (LAGS + 1) + [0.99])
        return [
            {
                "terms": least_squares(
                    lambda terms: self.apply({"terms": terms}, x) - y, np.zeros(LAGS + 2), bounds=bounds
                ).x
            }
        ]

    def apply(self, weights: Weights, x: Array) -> Array:
        series, integrated = x[:, :, self.channel].astype(float), isinstance(self.label(), Price)
        changes, (constant, *slopes, moving) = np.diff(series) if integrated else series, weights["terms"]
        expected, error = np.zeros(len(x)), np.zeros(len(x))
        for step in range(LAGS, changes.shape[1] + 1):
            expected = constant + changes[:, step - LAGS : step] @ slopes + moving * error
            error = changes[:, step] - expected if step < changes.shape[1] else error
        return expected + (integrated and not self.from_last) * series[:, -1]


class SupportVectors(OneStepModel):
    """Support vector regression with an RBF kernel."""

    name = "svr"
    libraries = ("scikit-learn",)
    most = 5000  # Its cost grows faster than the square of the samples.

    def candidates(self, x: Array, y: Array) -> list[Weights]:
        from sklearn.svm import SVR

        gamma = 1 / max(x[0].size * float(x.var()), 1e-12)
        machine = SVR(gamma=gamma).fit(x.reshape(len(x), -1), y)
        return [
            {
                "support": machine.support_vectors_,
                "weights": machine.dual_coef_[0],
                "constants": np.array([gamma, machine.intercept_[0]]),
            }
        ]

    def apply(self, weights: Weights, x: Array) -> Array:
        from sklearn.metrics.pairwise import rbf_kernel

        flat, (gamma, intercept) = x.reshape(len(x), weights["support"].shape[1]).astype(float), weights["constants"]
        pieces = [
            rbf_kernel(flat[start : start + 4096], weights["support"], gamma) @ weights["weights"]
            for start in range(0, len(x), 4096)
        ]
        return np.concatenate([np.zeros(0), *pieces]) + intercept
