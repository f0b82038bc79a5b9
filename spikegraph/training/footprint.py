"""How much memory training takes. The factors err on the low side, so that no job which fits is refused."""

import torch

from spikegraph.data.checks import stored_values
from spikegraph.data.records import Graph
from spikegraph.nn.sight import Sight
from spikegraph.support.memory import require_room

_BYTES_AN_ENTRY = 20  # a feature's rate, key, spikes and mean
_BYTES_A_NEURON = 20  # its messages, mean rate, input current, residual and dropout
_BYTES_AN_EDGE = 64  # while the adjacency is sorted
_BYTES_A_WEIGHT = 24  # itself, its update, Adam's two moments, the average and the best
_BYTES_A_LOGIT = 48  # its copies in float64, while a calibrator is fitted


def require_room_to_calibrate(nodes: int, classes: int, folds: int = 1) -> None:
    what = f"Calibrating {classes:,} classes on {nodes:,} nodes"
    advice = "Train with `cross_fit=False`." if folds > 1 else "Merge the rarest classes, or leave their labels empty."
    require_room(_BYTES_A_LOGIT * nodes * classes * folds, what, advice)


def require_room_to_train(model: Sight, graph: Graph) -> None:
    settings, device, x, edges = model.settings, model.device, graph.x, graph.edge_index.shape[1]
    room = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None
    weights = _BYTES_A_WEIGHT * sum(each.numel() for each in model.parameters())
    require_room(weights, "Training these layers", "Make them narrower, as with `hidden=(64, 32)`.", room)
    if settings.batch_size:
        require_room(_BYTES_AN_EDGE * edges, f"Sampling from {edges:,} edges", "Train on a part of the graph.")
        return
    if x.layout == torch.strided:
        sample = x[:: max(1, len(x) // 256)]
        entries = int(sample.count_nonzero()) * len(x) // len(sample)
    else:
        entries = stored_values(x).numel()
    neurons = x.shape[0] * sum(settings.hidden) * (settings.steps if settings.backpropagates else 1)
    whole = _BYTES_AN_ENTRY * entries + _BYTES_A_NEURON * neurons + _BYTES_AN_EDGE * edges
    advice = "Train on sampled neighbourhoods, as with `batch_size=1024`."
    require_room(weights + whole, f"Training on all {x.shape[0]:,} nodes at once", advice, room)
