"""What a carried network did on some recordings, and whether it fits the chip's registers."""

from numpy.typing import NDArray

from spikegraph_hardware import reference, rules
from spikegraph_hardware.activity import DECLARED_BITS, Registers
from spikegraph_hardware.carried.network import CarriedLayer, CarriedNetwork, Step
from spikegraph_hardware.network import UNIT

POPULATIONS = "gathered", "traces", "scaled", "error", "prediction"  # of a layer in the circuit, and fields of a Step
# The error's current stays in its LIF. With a bit more, the inhibition between recordings could not clear it.
_DECLARED_BITS = {"trace": 16, "error_current": 17} | {name: DECLARED_BITS[name] for name in ("total", "neuron_input")}


def check_parameters(layer: CarriedLayer, place: str) -> None:
    neurons = layer.neurons
    rules.DECAY.check(neurons.current_decay - 1, place, "A chip's current always leaks, so alpha must be below 1.")
    rules.DECAY.check(neurons.decay, place, "Raise beta above 0.")
    rules.THRESHOLD.check([neurons.threshold, neurons.error_threshold], place)
    rules.BIAS.check(layer.bias, place, "Train with a lower learning_rate.")
    rules.WEIGHT.check(layer.weight, place)
    rules.EXCITATORY_WEIGHT.check([*layer.keep, *layer.take, *layer.gain], place)
    rules.WEIGHT_EXPONENT.check([-layer.gather_shift, -layer.sum_shift - 1], place)
    rules.PRODUCT_SHIFT.check(layer.gain_shift, place, "The weights are too large. Train with a lower learning_rate.")


class CarriedActivity(Registers):
    """Attributes:
    sent: For each layer and population, at how many steps each neuron sent something.
    """

    declared_bits = _DECLARED_BITS

    def __init__(self, network: CarriedNetwork) -> None:
        self._layers, self._ranges = network.layers, [reference.Ranges() for _ in network.layers]
        self.sent: list[dict[str, NDArray]] = [{} for _ in network.layers]

    def add(self, steps: list[Step]) -> None:
        for layer, ranges, sent, step in zip(self._layers, self._ranges, self.sent, steps, strict=True):
            drive = step.scaled + layer.bias
            reference.widen(ranges, "neuron_input", drive.min() - UNIT, drive.max() + layer.neurons.gamma)
            for name, values in (("trace", step.gathered), ("total", step.total), ("error_current", step.current)):
                reference.widen(ranges, name, values.min(), values.max())
            for name in POPULATIONS:
                sent[name] = sent.get(name, 0) + (getattr(step, name) != 0)

    def extremes(self) -> list[dict[str, tuple[int, ...]]]:
        return [dict(ranges) for ranges in self._ranges]
