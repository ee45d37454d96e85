"""The losses that a user's network can choose by name."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Loss = Literal["auto", "mse", "mae", "huber", "cross_entropy", "ic", "rank"]
BY_DATE = ("ic", "rank")
OF_SAMPLES: dict[str, Callable[..., Tensor]] = {
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
    "cross_entropy": functional.binary_cross_entropy_with_logits,
}


def named_loss(name: str, output: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """Compute a loss for one label.

    Parameters
    ----------
    name : str
        "mse", "mae", "huber" or "cross_entropy", which takes logits. "ic" is one less the correlation of a date's
        outputs with its labels, and "rank" is RankNet's logistic loss over all pairs of a date's samples.
    output, target : Tensor of shape (samples,)
        For "ic" and "rank", the samples of one date.
    weight : Tensor of shape (samples,), optional
        Each sample's weight. A pair's is the product of its two.

    Returns
    -------
    Tensor
        A scalar.
    """
    weight = torch.ones_like(target) if weight is None else weight
    share = weight / weight.sum().clamp_min(1e-30)
    if name == "ic":
        a, b = (values - (share * values).sum() for values in (output, target))
        return 1 - (share * a * b).sum() / ((share * a * a).sum() * (share * b * b).sum() + 1e-12).sqrt()
    if name == "rank":
        pairs = (target[:, None] > target) * share[:, None] * share
        return (functional.softplus(output - output[:, None]) * pairs).sum() / pairs.sum().clamp_min(1e-30)
    return (OF_SAMPLES[name](output, target, reduction="none") * share).sum()
