"""Features to firing rates."""

import numpy as np
import torch
from torch import Tensor, nn

from spikegraph.data.checks import check_feature_shape, check_finite_features
from spikegraph.engines.sparse import Pattern, SparseMatrix


def nonzero_entries(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Rows, columns and float32 values of a dense or sparse matrix, in row order."""
    if x.layout != torch.strided:
        x = x.to_sparse_coo().coalesce()
        (rows, columns), values = x.indices(), x.values().float()
    else:
        flat = x.float().flatten()
        if x.is_cpu:  # NumPy scans several times faster than torch
            positions = torch.from_numpy(np.flatnonzero(flat.detach().numpy() != 0))
        else:
            positions = flat.nonzero().flatten()
        rows = positions // x.shape[1]
        columns, values = positions - rows * x.shape[1], flat.index_select(0, positions)
    check_finite_features(rows, columns, values)
    return rows, columns.contiguous(), values


class Encoder(nn.Module):
    """Scales each feature to [0, 1] by its fitted range, clips it, and multiplies by `peak_rate`.

    Until `fit` is called the range is [0, 1].
    """

    low: Tensor
    high: Tensor

    def __init__(self, in_channels: int, peak_rate: float) -> None:
        super().__init__()
        self.peak_rate = peak_rate
        self.register_buffer("low", torch.zeros(in_channels))
        self.register_buffer("high", torch.ones(in_channels))

    @torch.no_grad()
    def fit(self, x: Tensor) -> None:
        check_feature_shape(x, len(self.low))
        _, columns, values = nonzero_entries(x)
        has_zero = torch.bincount(columns, minlength=len(self.low)) < x.shape[0]
        for bound, reduction, start in ((self.low, "amin", torch.inf), (self.high, "amax", -torch.inf)):
            bound.copy_(torch.where(has_zero, 0.0, start)).scatter_reduce_(0, columns, values, reduction)
        # A constant feature has no range, yet through the adjacency it still tells a node's degree.
        constant = self.low == self.high
        self.low -= constant * self.low.abs()

    def forward(self, x: Tensor) -> SparseMatrix:
        """Each feature's probability of a spike at one step, [nodes, features]."""
        check_feature_shape(x, len(self.low))
        rows, columns, values = nonzero_entries(x)
        signed = (self.low < 0).nonzero().flatten()
        if len(signed):
            rows, columns, values = _with_whole_columns(rows, columns, values, signed, x.shape)
        # Halved, so that a range as wide as float32 itself cannot overflow.
        low, span = self.low / 2, self.high / 2 - self.low / 2
        scaled = (values / 2 - low.index_select(0, columns)) / span.where(span > 0, torch.inf).index_select(0, columns)
        pattern = Pattern.from_sorted(rows, columns, *x.shape)
        return SparseMatrix(pattern, scaled.clamp(0, 1) * self.peak_rate)

    def extra_repr(self) -> str:
        return f"{len(self.low)}, peak_rate={self.peak_rate}"


def _with_whole_columns(
    rows: Tensor, columns: Tensor, values: Tensor, whole: Tensor, shape: torch.Size
) -> tuple[Tensor, Tensor, Tensor]:
    """Give the zeros of the `whole` columns entries too: where a feature can be negative, a zero fires."""
    nodes, width = shape
    if len(values) == nodes * width:
        return rows, columns, values
    added = (torch.arange(nodes, device=rows.device)[:, None] * width + whole).flatten()
    positions, place = torch.cat([rows * width + columns, added]).unique(return_inverse=True)
    return positions // width, positions % width, values.new_zeros(len(positions)).index_put((place[: len(values)],), values)
