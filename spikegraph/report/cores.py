"""Pictures of a placement: how full each core is, and the spikes between cores."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.sparse import csr_matrix

from spikegraph.report.canvas import BLUE, GREY, ORANGE, axes
from spikegraph_hardware.placement import Cores

_MOST_CELLS = 128  # along a side of the traffic picture; beyond, a cell holds several cores
_MOST_CHIP_LINES = 16


def fill(placement: Cores, ax: Axes | None = None) -> Axes:
    ax, chip, edges = axes(ax), placement.chip, np.arange(placement.cores + 1) - 0.5
    ax.stairs(placement.neurons / chip.neurons_a_core, edges, fill=True, color=BLUE, alpha=0.45, label="neurons")
    ax.stairs(placement.synapses / chip.synapses_a_core, edges, color=ORANGE, linewidth=1.5, label="synapse memory")
    ax.axhline(1, color=GREY, linestyle=":")
    for first in range(chip.cores, placement.cores if placement.chips <= _MOST_CHIP_LINES else 0, chip.cores):
        ax.axvline(first - 0.5, color=GREY, linewidth=0.6)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlim=edges[[0, -1]], xlabel="core", ylabel="share of a core’s limit")
    ax.set_title(f"{placement.cores:,} cores on {placement.chips:,} chip(s)", loc="left")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 0.99), ncols=2, frameon=False)
    return ax


def traffic(spikes: csr_matrix, ax: Axes | None = None) -> Axes:
    """`spikes` is what `Cores.traffic` gave."""
    ax, pairs, cores = axes(ax), spikes.tocoo(), spikes.shape[0]
    edges = np.arange(0, cores + (size := -(-cores // _MOST_CELLS)), size) - 0.5
    counts = np.histogram2d(pairs.row, pairs.col, [edges, edges], weights=pairs.data)[0]
    mesh = ax.pcolormesh(
        edges, edges, np.ma.masked_equal(counts, 0), cmap="Blues", norm=LogNorm(1, max(counts.max(), 10))
    )
    ax.figure.colorbar(mesh, ax=ax, label="spikes")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(aspect="equal", xlabel="to core", ylabel="from core")
    ax.set_title(f"{int(counts.sum()):,} spikes between cores", loc="left")
    return ax
