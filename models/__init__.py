"""The shipped models. Each file holds a network and the dataset that it asks for, and is imported only when named."""

MODELS = {
    "ranker": "ranker:Ranker",
    "cirgnn": "cirgnn:Cirgnn",
    "estimate": "estimate:Estimate",
    "msgformer": "msgformer:Msgformer",
    "transformer-cnn": "transformer_cnn:TransformerCnn",
    "scaled-trees": "boosted:ScaledTrees",
    "scaled-cnn": "scaled:ScaledCnn",
    "jkx-cnn": "scaled:PriceImageCnn",
    "lightgbm": "boosted:Boosted",
    "last-price": "classical:LastPrice",
    "ridge": "classical:Ridge",
    "var": "classical:VectorAutoregression",
    "arima": "classical:Arima",
    "svr": "classical:SupportVectors",
    "lstm": "sequence:Lstm",
    "alstm": "sequence:AttentiveLstm",
    "cnn": "sequence:Cnn",
    "transformer": "sequence:Transformer",
    "itransformer": "sequence:InvertedTransformer",
    "mtgnn": "sequence:Mtgnn",
}
