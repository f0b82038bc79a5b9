"""The networks that `bench speed` times, each as a forward pass and a training epoch over the whole graph."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

from spikegraph.benchmarks.methods import untrained
from spikegraph.data.records import Graph
from spikegraph.engines.base import Layer
from spikegraph.engines.loop import LoopEngine
from spikegraph.neurons.dynamics import emitted, iterate
from spikegraph.neurons.pair import Pair
from spikegraph.nn.sight import Sight
from spikegraph.settings import PRESETS
from spikegraph.tasks import task_for
from spikegraph.training.loop import start

Works = dict[str, Callable[[], object]]
_WARM_EPOCHS = 20  # so that the spike rates are those of a network that is learning


class JellyEngine(LoopEngine):
    """The same loop on SpikingJelly's neurons."""

    def __init__(self, pair: Pair) -> None:
        self.pair = pair

    def _settle(self, drive: Tensor) -> Tensor:
        from spikingjelly.activation_based.neuron import LIFNode

        # Theirs fire at the threshold, and ours above it.
        neurons = (self.pair.error, self.pair.prediction)
        steps = (LIFNode(1 / (1 - each.beta), False, each.threshold + 1e-6, 0.0).eval() for each in neurons)
        return emitted(self.pair, iterate(self.pair, drive, *steps))

    def respond(self, layer: Layer, messages: Tensor) -> Tensor:
        return super().respond(replace(layer, settle=self._settle), messages)


def gcn(data: Data, preset: str) -> Works:
    """PyG's layers at the preset's widths, with the adjacency cached, and dropout on the hidden layers alone."""
    widths = (data.num_features, *PRESETS[preset]["hidden"])
    convs = [GCNConv(*pair, cached=True) for pair in pairwise(widths)]
    layers = nn.ModuleList([*convs, nn.Linear(widths[-1], int(data.y.max()) + 1)])
    optimiser = torch.optim.Adam(layers.to(data.x.device).parameters(), fused=True)

    def logits(training: bool) -> Tensor:
        x = data.x
        for conv in convs:
            x = dropout(conv(x, data.edge_index).relu(), 0.5, training)
        return layers[-1](x)

    @torch.enable_grad()
    def epoch() -> None:
        optimiser.zero_grad()
        cross_entropy(logits(True), data.y).backward()
        optimiser.step()

    return {"forward": lambda: logits(False), "epoch": epoch}


def sight(data: Data, preset: str, engine: str, warm: bool = True, **settings: Any) -> Works:
    """`epoch` has a label at every node. `fit_epoch` is what `fit` does: the labelled nodes' receptive field."""
    everywhere = copy(data).update({"train_mask": torch.ones_like(data.train_mask)})
    model = untrained(f"sight-{preset}", data, **settings).to(data.x.device)
    assert isinstance(model, Sight)
    graphs = {"epoch": everywhere, "fit_epoch": data}
    states = {name: start(model, task_for(each, model), 0) for name, each in graphs.items()}
    for _ in range(_WARM_EPOCHS if warm else 0):
        states["fit_epoch"].run_epoch(0)
    if engine == "spikingjelly":
        jelly = JellyEngine(model.layers[0].populations.pair)
        return {"forward": lambda: replace(model.simulate(model.encode(Graph.of(data)), 0), engine=jelly).activity}
    for state in states.values():
        state.learner.engine = engine
    epochs: Works = {name: partial(state.run_epoch, 0) for name, state in states.items()}
    return {"forward": lambda: model(data.x, data.edge_index, seed=0, engine=engine)} | epochs


def contender(method: str, data: Data, preset: str, **options: Any) -> Works:
    return gcn(data, preset) if method == "gcn" else sight(data, preset, method, **options)
