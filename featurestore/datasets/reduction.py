"""Reduce a vector to its first principal components, which a split fits on its training rows alone."""

from collections.abc import Iterator

import numpy as np

from featurestore.datasets.readers import Batch, Reader
from featurestore.datasets.scalers import Scaler
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import qualified

# More rows than this hardly change the leading components, and a fit takes rows times width squared.
MAX_FIT_ROWS = 50_000
CHUNK_VALUES = 4_000_000


class ReducedReader(Reader):
    """Projects the vectors of another reader, as (samples, components). A bar that has no vector keeps its zeros.

    The projection is the input's scaler, so it is saved with a run and used again for every later prediction.
    """

    def __init__(self, vectors: Reader, components: int) -> None:
        self.ready, self.located = vectors.ready, vectors.located
        self._vectors, self._components, self._name = vectors, components, qualified(*vectors.located[0])
        self._width = vectors.read("x", np.zeros(0, np.intp), None)["x"].shape[-1]
        self._arrays: tuple[Scaler, Array, Array] | None = None
        if components > self._width:
            raise FeaturestoreError(f"{self._name} is {self._width} wide, so it cannot give {components} components.")

    def fit(self, rows: Array) -> Scaler:
        rows = self._with_a_vector(rows)
        if len(rows) <= self._components:
            raise FeaturestoreError(
                f"Only {len(rows)} training samples have {self._name}, too few for {self._components} components; "
                "ask for fewer, or train on more dates."
            )
        if len(rows) > MAX_FIT_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(rows, MAX_FIT_ROWS, replace=False))
        mean = sum(batch["x"].sum(axis=0, dtype=float) for batch in self._chunks(rows)) / len(rows)
        scatter = np.zeros((self._width, self._width))
        for batch in self._chunks(rows):
            centred = batch["x"] - mean
            scatter += centred.T @ centred
        variances, axes = np.linalg.eigh(scatter)
        variances, axes = variances[::-1][: self._components], axes.T[::-1][: self._components]
        # An axis has no direction of its own. Making its largest weight positive gives the same one on any machine.
        axes = axes * np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
        shares = variances.clip(0) / (scatter.trace() or 1)
        return {"method": "pca", "mean": np.asarray(mean).tolist(), "axes": axes.tolist(), "explained": shares.tolist()}

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        mean, axes = self._projection(scaler)
        reduced, present = [], []
        for batch in self._chunks(rows):
            reduced.append(((batch["x"] - mean) @ axes).astype(np.float32))
            if "x_mask" in batch:
                reduced[-1][~batch["x_mask"]] = 0
                present.append(batch["x_mask"])
        return {name: np.concatenate(reduced)} | ({f"{name}_mask": np.concatenate(present)} if present else {})

    def _chunks(self, rows: Array) -> Iterator[Batch]:
        size = CHUNK_VALUES // self._width + 1
        return (self._vectors.read("x", rows[start : start + size], None) for start in range(0, len(rows) or 1, size))

    def _with_a_vector(self, rows: Array) -> Array:
        """Leave out the rows whose vector is masked, or has a missing number."""
        whole = [np.isfinite(batch["x"]).all(axis=1) & batch.get("x_mask", True) for batch in self._chunks(rows)]
        return rows[np.concatenate(whole)]

    def _projection(self, scaler: Scaler | None) -> tuple[Array, Array]:
        """Give a scaler's mean and its axes, of shape (width, components). The last ones are kept."""
        if not scaler:
            raise FeaturestoreError(
                f"The components of {self._name} are fitted on training rows; split the dataset and read its parts, "
                "or use `with_scalers`."
            )
        arrays = self._arrays
        if arrays is None or arrays[0] is not scaler:
            if np.shape(scaler.get("axes", ())) != (self._components, self._width):
                raise FeaturestoreError("The saved components were fitted on other vectors; split the dataset again.")
            arrays = self._arrays = scaler, np.array(scaler["mean"]), np.array(scaler["axes"]).T
        return arrays[1:]
