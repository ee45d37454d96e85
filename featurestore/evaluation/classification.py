"""How well probabilities of a rise classify, always beside the forecast of the majority class."""

import numpy as np

from featurestore.numeric.arrays import Array

METRICS = ("accuracy", "mcc", "f1", "auc")


def classification_metrics(probability: Array, rose: Array) -> dict[str, float | None]:
    """Compare probabilities with what happened. A probability over one half forecasts a rise.

    Parameters
    ----------
    probability : ndarray of shape (samples,)
        The forecast probability of a rise.
    rose : ndarray of shape (samples,)
        1 or 0. A sample with NaN on either side, as in a dead zone, is left out.

    Returns
    -------
    dict
        `accuracy`, `mcc` (Matthews' correlation), `f1` of the rises, and `auc`. `majority_accuracy` and `majority_f1`
        are those of always forecasting the commoner class of these samples, whose MCC is 0 and AUC one half.
        `classified` counts the samples. A figure that is undefined is None.

    Examples
    --------
    >>> classification_metrics(np.array([0.9, 0.6, 0.2]), np.array([1, 0, 0]))["mcc"]
    0.5
    """
    from sklearn import metrics

    known = ~np.isnan(probability) & ~np.isnan(rose.astype(float))
    probability, truth = probability[known], rose[known] > 0.5
    if not len(truth):
        return {**dict.fromkeys([*METRICS, "majority_accuracy", "majority_f1"]), "classified": 0}
    said, share = probability > 0.5, float(truth.mean())
    both = 0 < share < 1
    return {
        "accuracy": float((said == truth).mean()),
        "mcc": float(metrics.matthews_corrcoef(truth, said)) if both else None,
        "f1": float(metrics.f1_score(truth, said, zero_division=0)),
        "auc": float(metrics.roc_auc_score(truth, probability)) if both else None,
        "majority_accuracy": max(share, 1 - share),
        "majority_f1": 2 * share / (1 + share) if share >= 0.5 else 0.0,
        "classified": len(truth),
    }
