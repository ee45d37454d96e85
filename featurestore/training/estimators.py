"""A scikit-learn estimator as a model. It is saved with skops, so loading a run unpickles nothing."""

import sys
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from featurestore.datasets.dataset import Dataset
from featurestore.datasets.labels import Direction
from featurestore.errors import FeaturestoreError, first_line
from featurestore.numeric.arrays import Array
from featurestore.progress import Progress
from featurestore.training.general import GeneralModel, GeneralSettings
from featurestore.training.model import Curve, EnsembleFit
from featurestore.training.objects import is_users
from featurestore.training.settings import Settings
from featurestore.training.targets import each_label

FILE = "estimator.skops"
# Beyond what skops trusts, a saved estimator may hold objects of these packages, and of the user's imported modules.
TRUSTED = ("sklearn.", "lightgbm.", "xgboost.", "catboost.", "numpy.dtype", "numpy.random.", "collections.")


class EstimatorSettings(GeneralSettings):
    """`parameters` go to the estimator's `set_params`. Each may also be given as a setting of its own."""

    parameters: dict[str, Any] = Field(default_factory=dict)


class Estimator(GeneralModel):
    """Fits a clone of `template` on the flattened inputs. A saved run needs no template, since it holds the fit."""

    name = "estimator"
    template: ClassVar[Any] = None
    Settings: ClassVar[type[Settings]] = EstimatorSettings
    libraries = ("scikit-learn",)

    @classmethod
    def parameter_names(cls) -> Mapping[str, str]:
        return {name: name for name in (cls.template.get_params() if cls.template is not None else ())}

    def default_label(self) -> str:
        from sklearn.base import is_classifier

        return "direction" if self.template is not None and is_classifier(self.template) else "return"

    def fit(self, train: Dataset, valid: Dataset, fit: EnsembleFit, progress: Progress) -> Curve:
        from sklearn.base import clone, is_classifier
        from skops import io

        estimator = clone(self.template).set_params(**self.settings.parameters)
        unseeded = [
            name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, fit.seed))
        if is_classifier(estimator) and [type(label) for label in each_label(self.label())] != [Direction]:
            raise FeaturestoreError(f"{self.name} is a classifier, which learns one direction; give label='direction'.")
        batch = train.to_numpy()
        weights, target = self.weights(batch), fit.target.encode(batch)
        keyword = f"{estimator.steps[-1][0]}__sample_weight" if hasattr(estimator, "steps") else "sample_weight"
        try:
            with progress.stage("fit"):
                labels = target.astype(int) if is_classifier(estimator) else target
                estimator.fit(self.flattened(batch), labels, **({} if weights is None else {keyword: weights}))
            fit.write(FILE, io.dumps(estimator))
        except (TypeError, ValueError) as error:
            raise FeaturestoreError(f"{self.name} could not be fitted and saved ({first_line(error)}).") from error
        return []

    def predict(self, dataset: Dataset, fit: EnsembleFit) -> Array:
        from scipy.special import expit
        from sklearn.base import is_classifier

        estimator = _load(fit)
        if not len(dataset):
            return np.zeros(0)
        x = self.flattened(batch := dataset.to_numpy())
        if not is_classifier(estimator):
            return fit.target.decode(estimator.predict(x), batch)
        if hasattr(estimator, "predict_proba"):
            return estimator.predict_proba(x)[:, estimator.classes_ == 1].sum(axis=1)
        return expit(estimator.decision_function(x))


def wrap_estimator(estimator: Any) -> type[Estimator]:
    """Make a model of an estimator, or of an estimator's class with its default arguments."""
    template = estimator() if isinstance(estimator, type) else estimator
    return type(type(template).__name__, (Estimator,), {"name": type(template).__name__, "template": template})


def _load(fit: EnsembleFit) -> Any:
    from skops import io

    data = fit.read(FILE)
    kinds = io.get_untrusted_types(data=data)
    for kind in kinds:
        if not kind.startswith(TRUSTED) and not is_users(sys.modules.get(kind.rpartition(".")[0])):
            raise FeaturestoreError(
                f"The saved estimator holds a {kind}, which is not trusted; if it is your own, import it first."
            )
    return io.loads(data, trusted=kinds)
