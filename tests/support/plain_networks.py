"""CIRGNN, ESTIMATE and MSGformer computed step by step, as their equations are written, from a network's own weights.

The models fold several of these steps together for speed. Tests compare the outputs, and a benchmark the times.
"""

import torch
from torch.nn import functional

from featurestore.training.registry import find_model


def example(name, stocks=624, dates=2, **settings):
    """A network and one random training batch. In ESTIMATE's panel, as in the S&P 500's, a third is absent."""
    torch.manual_seed(0)
    fitted, size = {}, 32
    if name == "cirgnn":
        batch = {"x": torch.randn(size, 30, 11), "graph": (torch.rand(size, 11, 30, 30) < 0.2).float()}
    elif name == "msgformer":
        batch = {"x": torch.randn(size, 96, 5)}
    else:
        mask = (torch.arange(stocks) % 3 > 0) & (torch.rand(dates, stocks) < 0.98)
        batch = {"x": torch.randn(dates, stocks, 20, 32) * mask[..., None, None], "mask": mask}
        edges = functional.one_hot(torch.randint(11, (stocks, 2)), 11).flatten(1).float()
        fitted = {"incidence": edges, "weights": torch.full([22], 1 / 22)}
    return find_model(name).of(settings).network({"x": list(batch["x"].shape[-2:])}, fitted), batch


def mix_hop(layer, x, graph, retain):
    graph = graph + torch.eye(graph.shape[-1])
    graph, hops = graph / graph.sum(-1, keepdim=True), [x]
    for _ in range(layer.depth):
        hops.append(torch.lerp((graph @ hops[-1].flatten(2)).view_as(x), x, retain))
    return layer.project(torch.cat(hops, dim=-1))


def cirgnn(network, x, graph):
    graph, backbone = network.relations(x, graph), network.backbone
    x = functional.pad(x.transpose(1, 2), (backbone.length - x.shape[1], 0))
    skips, state = backbone.first_skip(x[:, backbone.node]), backbone.start(x[..., None])
    for layer, dilation in zip(backbone.layers, (1, 2, 4), strict=True):
        length, kernels = state.shape[2] - 6 * dilation, layer.temporal.kernels
        taps = torch.cat([state[:, :, tap * dilation :][:, :, :length] for tap in range(7)], dim=-1)
        weight = torch.cat([functional.pad(own.weight, (taps.shape[-1] - own.in_features, 0)) for own in kernels])
        both = functional.linear(taps, weight, torch.cat([own.bias for own in kernels]))
        gated = functional.dropout(both[..., 0::2].tanh() * both[..., 1::2].sigmoid(), 0.3, network.training)
        mixed = mix_hop(layer.along, gated, graph, backbone.retain)
        mixed = mixed + mix_hop(layer.against, gated, graph.mT, backbone.retain)
        state = layer.norm(mixed + state[:, :, -length:])
        skips = skips + layer.skip(gated[:, backbone.node].flatten(1))
    return backbone.head(skips + backbone.last_skip(state[:, backbone.node].flatten(1)))


def estimate(network, x, mask):
    days, lstm, hawkes = functional.pad(network.embed(x.transpose(0, 1)), (0, 0, 2, 0)), network.lstm, network.attention
    x = network.local(torch.cat([days[:, :, :-2], days[:, :, 1:-1], days[:, :, 2:]], dim=-1))
    weights = lstm.generate(lstm.memory).view(-1, 48, 64).expand(len(x), -1, -1) / 3
    driven = (x.flatten(1, 2) @ weights[:, :32] + lstm.bias).unflatten(1, x.shape[1:3])
    state = cell = x.new_zeros(*x.shape[:2], 16)
    states = []
    for step in driven.unbind(2):
        enter, forget, new, leave = (step + state @ weights[:, 32:]).chunk(4, dim=-1)
        cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
        states.append(state := leave.sigmoid() * cell.tanh())
    states = torch.stack(states, dim=2)
    weighted = (states * hawkes.query(states[..., -1:, :])).sum(-1, keepdim=True).softmax(-2) * states
    decay = torch.exp(-functional.softplus(hawkes.decay) * torch.arange(states.shape[-2]).flip(0)[:, None])
    z = (weighted + hawkes.excitation * weighted.relu() * decay).sum(-2).transpose(0, 1)
    return network.head(network.dropout(torch.cat([z, network.graph(z, mask)], -1) if network.graph else z)).squeeze(-1)


def msgformer(network, x):
    def dropout(values):
        return functional.dropout(values, network.decoder.dropout.p, network.training)

    def variable_graph(block, x):
        nodes = block.spread(x).unflatten(-1, (-1, 16)).transpose(1, 2).contiguous()
        mixed = functional.gelu(mix_hop(block.hop, nodes, (block.ends[0] @ block.ends[1].T).relu().softmax(-1), 0.3))
        return block.norm(x + block.gather(mixed.transpose(1, 2).flatten(2)))

    def attention(block, x, periods):
        segment = torch.arange(x.shape[1]) // periods[:, None]
        allowed = (segment[:, :, None] == segment[:, None]).tril()[:, None]
        query, key, value = block.project(x).unflatten(-1, (3, 8, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, allowed).transpose(1, 2).flatten(2)
        x = block.norms[0](x + dropout(block.out(attended)))
        return block.norms[1](x + dropout(block.feed(x)))

    x = network.embed(x.transpose(1, 2)).transpose(1, 2) + network.positions
    for block in network.blocks:
        amplitudes, frequencies = torch.fft.rfft(x, dim=1).abs().mean(-1)[:, 1:].topk(3)
        scales = [
            attention(block.attention, variable_graph(graph, x), x.shape[1] // (frequencies[:, scale] + 1))
            for scale, graph in enumerate(block.graphs)
        ]
        x = x + (torch.stack(scales, dim=-1) * amplitudes.softmax(-1)[:, None, None]).sum(-1)
    for layer in network.encoder:
        attended = layer.self_attn(x, x, x, need_weights=False)[0]
        x = layer.norm1(x + dropout(attended))
        x = layer.norm2(x + dropout(layer.linear2(dropout(layer.linear1(x).relu()))))
    return network.head(network.decoder(x[:, -1:], x)[:, -1])


PLAIN = {"cirgnn": cirgnn, "estimate": estimate, "msgformer": msgformer}
