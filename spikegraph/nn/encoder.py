"""Features to firing rates."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from spikegraph.engines.base import Draws, SpikeSource
from spikegraph.engines.matrices import DenseMatrix, Matrix, Pattern, SparseMatrix
from spikegraph.settings import InputSettings
from spikegraph_hardware.encoder import TOP_GRADE

_DENSE_FROM = 0.25  # the fraction of cells in use
_SAMPLED_ROWS = 256
_SAMPLED_CELLS = 2**20
_WORDS = 16


def top_count(settings: InputSettings) -> int:
    """The input spike that stands for a rate of 1."""
    return TOP_GRADE if settings.encoding == "graded" else 1


def spike_source(settings: InputSettings, rates: Tensor, keys: Callable[[], Tensor]) -> SpikeSource:
    if settings.encoding == "graded":
        return (rates * TOP_GRADE).round_().to(torch.uint8)
    return Draws(keys(), rates, settings.encoding == "stratified")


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
    return rows, columns.contiguous(), values


def rows_of(x: Tensor, rows: Tensor | slice) -> Tensor:
    """Some rows of a dense, memory-mapped or sparse matrix."""
    if isinstance(rows, slice):
        if x.layout == torch.strided:
            return x[rows]
        rows = torch.arange(*rows.indices(x.shape[0]), device=x.device)
    return (x if x.layout == torch.strided else x.to_sparse_coo()).index_select(0, rows)


def sample_of_rows(x: Tensor, count: int | None = None) -> Tensor:
    """Evenly spaced rows, dense and in float32."""
    count = count or max(_SAMPLED_ROWS, _SAMPLED_CELLS // x.shape[1])
    return rows_of(x, slice(None, None, max(1, x.shape[0] // count))).to_dense().float()


def mostly_present(x: Tensor, whole_columns: Tensor | bool = False) -> bool:
    """Whether a dense matrix would hold x more cheaply than a list of entries, going by a sample of rows."""
    if x.layout != torch.strided:
        return False
    sample = x[:: max(1, len(x) // _SAMPLED_ROWS)]
    return bool(((sample != 0) | whole_columns).count_nonzero() > _DENSE_FROM * sample.numel())


class FeatureEncoder(nn.Module):
    """Scales each feature to [0, 1] by its fitted range, clips it, and multiplies by `peak_rate`.

    The range is from the least value to the greatest. With `range_sd`, that of a feature which most nodes have ends
    so many standard deviations from its mean, or a few outliers would leave the rest at nearly one rate.
    Until `fit` is called the range is [0, 1].
    """

    low: Tensor
    high: Tensor

    def __init__(self, in_channels: int, peak_rate: float, range_sd: float = 0.0) -> None:
        super().__init__()
        self.peak_rate, self.range_sd = peak_rate, range_sd
        self.dropout_scale = 1.0
        self.keeps_range = False  # through `fit`, in a warm start from weights that were learnt on it
        self.register_buffer("low", torch.zeros(in_channels))
        self.register_buffer("high", torch.ones(in_channels))

    @torch.no_grad()
    def fit(self, x: Tensor) -> None:
        if not self.keeps_range:
            self._fit_range(x)
        self.measure_dropout_scale(x)

    def _fit_range(self, x: Tensor) -> None:
        if x.layout == torch.strided:  # scanned in place: it may be memory-mapped
            self.low.copy_(x.amin(0))
            self.high.copy_(x.amax(0))
        else:
            _, columns, values = nonzero_entries(x)
            has_zero = torch.bincount(columns, minlength=len(self.low)) < x.shape[0]
            for bound, reduction, start in ((self.low, "amin", torch.inf), (self.high, "amax", -torch.inf)):
                bound.copy_(torch.where(has_zero, 0.0, start)).scatter_reduce_(0, columns, values, reduction)
        if self.range_sd:
            self._narrow(sample_of_rows(x))
        # A constant feature has no range, yet through the adjacency it still tells a node's degree.
        constant = self.low == self.high
        self.low -= constant * self.low.abs()

    def _narrow(self, sample: Tensor) -> None:
        common = (2 * sample.sign().abs_().sum(0) > len(sample)).nonzero().flatten()
        if len(common):
            # On the CPU, since Apple's GPUs have no float64.
            spread, mean = torch.std_mean(sample[:, common].cpu().double(), dim=0, correction=0)
            reach = (self.range_sd * spread).where(spread > 0, torch.inf)
            self.low[common] = self.low[common].maximum((mean - reach).to(self.low))
            self.high[common] = self.high[common].minimum((mean + reach).to(self.high))

    def measure_dropout_scale(self, x: Tensor) -> None:
        """Dropout's noise grows with a feature's mean square, but what the feature tells lies in its variance.

        The two are equal for a rare word, and far apart for a measurement. A node with few features can spare fewer.
        """
        rates = self.rates(sample_of_rows(x))
        signal = (rates - rates.mean(0)).square_().sum() / rates.square().sum().clamp_min(1e-30)
        self.dropout_scale = signal.item() * min(1.0, rates.sign().sum().item() / len(rates) / _WORDS)

    def dropout_for(self, fraction: float) -> float:
        """The dropout that does to these features what `fraction` does to a bag of words."""
        odds = self.dropout_scale * fraction / (1 - fraction)
        return odds / (1 + odds)

    def forward(self, x: Tensor) -> Matrix:
        """Each feature's rate, [nodes, features]."""
        signed = self.low < 0
        if mostly_present(x, signed):
            return DenseMatrix.of(self.rates(x.float()))
        if x.layout == torch.sparse_csr and not x.requires_grad and not signed.any():
            pattern = Pattern(x.crow_indices().long(), x.col_indices().long(), x.shape[1])
            return SparseMatrix(pattern, self.rates(x.values().float(), pattern.columns))
        rows, columns, values = nonzero_entries(x)
        if signed.any():
            rows, columns, values = _with_whole_columns(rows, columns, values, signed.nonzero().flatten(), x.shape)
        return SparseMatrix(Pattern.from_sorted(rows, columns, *x.shape), self.rates(values, columns))

    def rates(self, values: Tensor, columns: Tensor | None = None) -> Tensor:
        # Halved, so that a range as wide as float32 itself cannot overflow.
        low, span = self.low / 2, self.high / 2 - self.low / 2
        span = span.where(span > 0, torch.inf)
        if columns is not None:
            low, span = low.index_select(0, columns), span.index_select(0, columns)
        scaled = (values / 2).sub_(low).div_(span)
        return scaled.clamp_(0, 1).mul_(self.peak_rate)

    def extra_repr(self) -> str:
        return f"{len(self.low)}, peak_rate={self.peak_rate}"


def _with_whole_columns(
    rows: Tensor, columns: Tensor, values: Tensor, whole: Tensor, shape: torch.Size
) -> tuple[Tensor, Tensor, Tensor]:
    """Give the zeros of the `whole` columns entries too: where a feature can be negative, a zero fires."""
    nodes, width = shape
    added = (torch.arange(nodes, device=rows.device)[:, None] * width + whole).flatten()
    positions, place = torch.cat([rows * width + columns, added]).unique(return_inverse=True)
    values = values.new_zeros(len(positions)).index_put((place[: len(values)],), values)
    return positions // width, positions % width, values
