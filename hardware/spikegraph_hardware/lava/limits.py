"""What Lava's simulator can hold of a stock circuit. Checked before anything is built."""

from spikegraph_hardware.chip import size_of
from spikegraph_hardware.circuit import Schematic
from spikegraph_hardware.errors import BundleError

# Lava's channels hold 64 messages each, which overflows Docker's 64 MB of shared memory.
CHANNEL_MESSAGES = 2
MAX_SHARED_BYTES = 56 * 2**20
MAX_SYNAPSES = 20_000_000  # Lava visits every one at every tick
MAX_INPUT_BYTES = 2**30  # a RingBuffer holds its input densely, a word for each channel and tick
PROBED = ("output", "prediction", "error")


def shared_bytes(circuit: Schematic) -> int:
    """Each connection between Processes is a channel of 4-byte words. A probe or a feed adds one of 8-byte words."""
    size = {name: population.size for name, population in circuit.populations.items()}
    words = sum(
        size[each.source] + sum(size[name.rstrip("*")] for name in each.targets) for each in circuit.projections
    )
    words += sum(3 * neurons for name, neurons in size.items() if name.rpartition(".")[2] in PROBED)
    words += 2 * size["input"]
    return 4 * words * CHANNEL_MESSAGES


def excess(circuit: Schematic) -> str | None:
    """What it needs, if the simulator cannot hold it."""
    fit, shared = size_of(circuit), shared_bytes(circuit)
    held = 4 * circuit.populations["input"].size * circuit.ticks
    if fit.synapses <= MAX_SYNAPSES and shared <= MAX_SHARED_BYTES and held <= MAX_INPUT_BYTES:
        return None
    return (
        f"{fit.neurons:,} neurons, {fit.synapses:,} synapses (limit {MAX_SYNAPSES:,}), {shared >> 20:,} MB of shared "
        f"memory (limit {MAX_SHARED_BYTES >> 20}) and {held >> 20:,} MB of input (limit {MAX_INPUT_BYTES >> 20:,})"
    )


def require_simulable(circuit: Schematic, what: str, advice: str) -> None:
    if needs := excess(circuit):
        raise BundleError(f"{what} is too large for the stock target: it needs {needs}. {advice}")
