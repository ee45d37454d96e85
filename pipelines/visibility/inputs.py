"""`fs.Graph`, which reads stored graphs or makes them for each batch, and `fs.edge_list`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, get_args

import numpy as np

from featurestore.plugin import (
    Array,
    BarIndex,
    Batch,
    Feature,
    FeaturestoreError,
    Frame,
    GraphReader,
    Input,
    Reader,
    Scaler,
    input_names,
    select,
    unknown,
)

from ..on_demand import OnDemand
from ..windows import whole_windows
from .masks import LONGEST_WINDOW, REACH, GraphKind, window_graphs
from .pipeline import Visibility, graph_series

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Graph(Input):
    """Each series' visibility graph over the last `length` bars, as [B, series, length, length] float32.

    Parameters
    ----------
    series : sequence of str
        Stored graph columns. With `kind`, any columns of numbers.
    length : int
        How many bars, up to 1,024. Beyond the 65 that a stored column holds, graphs are made from its series.
    kind : {"natural", "horizontal"}, optional
        Make this kind of graph on demand, with no table.

    Examples
    --------
    >>> snap.dataset({"stored": fs.Graph(["close"], 30), "made": fs.Graph(["rsi_14"], 120, kind="horizontal")})
    """

    series: Sequence[str]
    length: int
    _: KW_ONLY
    kind: GraphKind | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "series", input_names(self.series, self.length, LONGEST_WINDOW))
        if self.kind not in (None, *get_args(GraphKind)):
            raise unknown("kind of graph", self.kind, get_args(GraphKind))

    def open(self, index: BarIndex) -> Reader:
        if self.kind:
            source = OnDemand(index)
            features = [source.preview.context.feature(name) for name in self.series]
            return MadeGraphReader(source, features, [self.kind] * len(features), self.length)
        located = [place for _, place in select(index.manifest, self.series, "graph")]
        if self.length <= REACH + 1:
            return GraphReader(index, located, self.length)
        source = OnDemand(index)
        tables = {stage.table: stage for stage in source.preview.stages if isinstance(stage, Visibility)}
        for table, column in located:
            if table not in tables:
                raise FeaturestoreError(
                    f"{table}.{column.name} holds graphs of up to {REACH + 1} bars; shorten the input."
                )
        features = [tables[table].series[column.name] for table, column in located]
        reader = MadeGraphReader(source, features, [tables[table].options.kind for table, _ in located], self.length)
        reader.located = located
        return reader


class MadeGraphReader(Reader):
    """Holds some series for all bars, and makes each window's graphs from them."""

    def __init__(self, source: OnDemand, features: list[Feature], kinds: list[GraphKind], length: int) -> None:
        def compute(frame: Frame) -> list[Array]:
            values, scales = zip(*(graph_series(frame, feature, slice(None)) for feature in features), strict=True)
            return [*values, *scales]

        self._values, self._scales = np.split(source.series(features, compute), 2)
        self._horizontal, self._length = np.array([kind == "horizontal" for kind in kinds]), length
        self.ready, self.located = (
            whole_windows(self._values, source.index.age, length),
            source.stored_columns(features),
        )

    def read(self, name: str, rows: Array, scaler: Scaler | None) -> Batch:
        out = np.zeros((len(rows), len(self._values), self._length, self._length), np.float32)
        window_graphs(self._values, self._scales, rows, self._horizontal, out)
        return {name: out}


def edge_list(graphs: "Tensor | Array") -> tuple["Tensor", "Tensor"]:
    """Turn a batch of adjacency matrices into the one large graph that PyTorch Geometric's layers take.

    Bar `t` of graph `g` is the node `g * length + t`, so a window's features are `x.reshape(-1, columns)`.

    Parameters
    ----------
    graphs : Tensor or ndarray of shape (..., length, length)
        Such as `batch["graph"][:, 0]`. Leading axes are flattened, so each series of each sample is one graph.

    Returns
    -------
    edge_index : Tensor of shape (2, edges)
        int64, with each edge in both directions, on the device of `graphs`.
    batch : Tensor of shape (nodes,)
        Each node's graph, for pooling.

    Examples
    --------
    >>> edge_index, graph_of = fs.edge_list(batch["graph"][:, 0])
    >>> global_mean_pool(conv(batch["x"].flatten(0, 1), edge_index), graph_of)
    """
    import torch

    dense = torch.as_tensor(graphs)
    if dense.ndim < 2 or dense.shape[-1] != dense.shape[-2]:
        raise FeaturestoreError(f"Adjacency matrices are square; got the shape {tuple(dense.shape)}.")
    length = dense.shape[-1]
    nodes = dense.reshape(-1, length)
    source, bar = nodes.nonzero(as_tuple=True)
    return torch.stack([source, source - source % length + bar]), torch.arange(
        len(nodes), device=dense.device
    ) // length
