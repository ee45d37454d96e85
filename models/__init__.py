"""The shipped models. Each file holds a network and the dataset that it asks for."""

from .boosted import Boosted
from .cirgnn import Cirgnn
from .classical import Arima, LastPrice, Ridge, SupportVectors, VectorAutoregression
from .estimate import Estimate
from .msgformer import Msgformer
from .scaled import PriceImageCnn, ScaledCnn, ScaledTrees
from .sequence import AttentiveLstm, Cnn, InvertedTransformer, Lstm, Mtgnn, Transformer
from .transformer_cnn import TransformerCnn

__all__ = [  # noqa: RUF022
    "Cirgnn", "Estimate", "Msgformer", "TransformerCnn", "ScaledTrees", "ScaledCnn", "PriceImageCnn",
    "LastPrice", "Ridge", "VectorAutoregression", "Arima", "SupportVectors", "Boosted",
    "Lstm", "AttentiveLstm", "Cnn", "Transformer", "InvertedTransformer", "Mtgnn",
]  # fmt: skip
