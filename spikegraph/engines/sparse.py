"""A sparse matrix by rows: the form of both the adjacency and the input rates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where the entries are. Kept apart from the values, so that one transposition serves every epoch."""

    offsets: Tensor  # [rows + 1]; row r holds the entries offsets[r]:offsets[r + 1]
    columns: Tensor  # [entries]
    width: int

    @classmethod
    def from_sorted(cls, rows: Tensor, columns: Tensor, height: int, width: int) -> "Pattern":
        return cls(torch.searchsorted(rows, torch.arange(height + 1, device=rows.device)), columns, width)

    @property
    def height(self) -> int:
        return len(self.offsets) - 1

    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.columns))

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        """The transposed pattern, and the order in which it holds this one's entries."""
        columns, order = self.columns.sort(stable=True)
        return Pattern.from_sorted(columns, self.rows()[order], self.width, self.height), order


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    pattern: Pattern
    values: Tensor

    def __matmul__(self, dense: Tensor) -> Tensor:
        if torch.is_grad_enabled() and dense.requires_grad and not self.values.requires_grad:
            return _Product.apply(self, dense)
        # embedding_bag is a sparse-dense product that every torch device has, with a fixed order of summation.
        return embedding_bag(
            self.pattern.columns,
            dense.contiguous(),
            self.pattern.offsets,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )

    def t(self) -> "SparseMatrix":
        pattern, order = self.pattern.transposed
        return SparseMatrix(pattern, self.values.index_select(0, order))

    def with_values(self, values: Tensor) -> "SparseMatrix":
        return SparseMatrix(self.pattern, values)

    def take_rows(self, rows: Tensor) -> "SparseMatrix":
        starts = self.pattern.offsets[rows]
        lengths = self.pattern.offsets[rows + 1] - starts
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        shift = torch.repeat_interleave(starts - offsets[:-1], lengths)
        entries = torch.arange(len(shift), device=rows.device) + shift
        return SparseMatrix(Pattern(offsets, self.pattern.columns[entries], self.pattern.width), self.values[entries])

    def without_empty_columns(self) -> tuple["SparseMatrix", Tensor]:
        """The matrix with its used columns renumbered from 0 in order, and their old numbers."""
        kept, columns = self.pattern.columns.unique(return_inverse=True)
        return SparseMatrix(Pattern(self.pattern.offsets, columns, len(kept)), self.values), kept


class _Product(torch.autograd.Function):
    """embedding_bag's own backward pass sorts the entries at every call. This one uses the kept transposition."""

    @staticmethod
    def forward(context: Any, matrix: SparseMatrix, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ dense

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix.t() @ gradients[0]
