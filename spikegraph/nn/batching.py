"""How several graphs or recordings become one input of a model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from spikegraph.data.records import Graph
from spikegraph.data.sets.graphs import side_by_side
from spikegraph.engines.matrices import DenseMatrix
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.model import Model
from spikegraph.support.errors import InputError
from spikegraph_hardware.batching import in_batches
from spikegraph_hardware.binning import Binning, Timing, binned, compressed

_BATCH_NODES = 2**13
_SAMPLED_CELLS = 2**22


class BatchingModel(Model):
    """A model that also takes the members of a set, side by side."""

    origin: Tensor  # of a stateful model: each input's value at rest

    @property
    def timing(self) -> Timing:
        return Timing() if self.layout is None else self.layout.timing

    def require_fit(self, member: Graph, name: str) -> Graph:
        if self.layout and (wanted := self.layout.misfit(member.x.shape, self.in_channels, self.stateful)):
            raise InputError(f"{name} has x of shape {list(member.x.shape)}, and the model was trained on {wanted}.")
        return member

    def fit_inputs(self, members: Sequence[Graph]) -> None:
        """Fit the encoder to several graphs."""
        if not self.stateful:
            return self.encoder.fit(torch.cat([each.x for each in members]).to(self.device))
        stride = self.timing.stride
        sample = members[:: max(1, sum(each.x.numel() for each in members) // stride // _SAMPLED_CELLS)]
        rows = np.concatenate([binned(each.x.numpy(), stride).reshape(-1, self.in_channels) for each in sample])
        origin = np.where(rows.min(0) < 0, np.median(rows, axis=0), 0).astype(np.float32)
        self.origin.copy_(torch.from_numpy(origin))
        return self.encoder.fit(torch.from_numpy(compressed(rows, origin)).float().to(self.device))

    def binning(self) -> Binning:
        origin, low, high = (each.cpu().numpy().copy() for each in (self.origin, self.encoder.low, self.encoder.high))
        return Binning(self.timing.stride, origin, low, high, self.encoder.peak_rate)

    def prepared(self, member: Graph) -> Graph:
        """The form that `batch` takes, which for a recording is its input spikes. It is worth keeping."""
        return replace(member, x=torch.from_numpy(self.binning()(member.x.numpy()))) if self.stateful else member

    def batch(self, members: Sequence[Graph]) -> EncodedGraph:
        """Prepared graphs side by side, as one."""
        joined = side_by_side(members).to(self.device)
        rates = DenseMatrix.of(joined.x.flatten(1)) if self.stateful else self.features(joined.x)
        ids, lengths = self.ids(joined), [each.x.shape[1] if self.stateful else 1 for each in members]
        sizes, steps = [each.nodes for each in members], self.timing.steps_in_windows(np.array(lengths))
        return EncodedGraph(rates, ids, self.adjacencies(self.adjacency(joined)), *map(ids.new_tensor, (sizes, steps)))

    def batches(self, members: Sequence[Graph]) -> Iterator[EncodedGraph]:
        """Of graphs as they were loaded, in their order, some thousands of nodes at a time."""
        return (self.batch([*map(self.prepared, members[batch])]) for batch in in_batches(members, _BATCH_NODES))

    @torch.no_grad()
    def outputs(self, members: Sequence[Graph], seed: int, engine: str = "auto") -> Tensor:
        """[rows, windows, classes] on the CPU."""
        return torch.cat([self.run(each, seed=seed, engine=engine)[0].cpu() for each in self.batches(members)])
