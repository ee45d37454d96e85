"""A training step of three papers' networks, beside the same equations computed one at a time."""

import sys

import torch

from .harness import TESTS, best

TARGETS = {"cirgnn": 2.05, "estimate": 2.06, "msgformer": 1.45}


def networks(bench):
    sys.path.append(str(TESTS))
    from support.plain_networks import PLAIN, example

    for name, target in TARGETS.items():
        network, batch = example(name, dates=4)
        optimiser = torch.optim.Adam(network.parameters(), 1e-4)

        def step(forward, network=network, batch=batch, optimiser=optimiser):
            optimiser.zero_grad()
            forward(network, **batch).square().mean().backward()
            optimiser.step()

        forms = type(network).forward, PLAIN[name]
        rounds = [[best(lambda form=form: step(form), 2) for form in forms] for _ in range(5)]  # They take turns.
        ours, plain = map(min, zip(*rounds, strict=True))
        bench.compare(f"Train `{name}` on a CPU, in steps", 1 / ours, "its plain form", 1 / plain, target)
