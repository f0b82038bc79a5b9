"""What a layer's neurons are. These records describe, and never execute."""

from dataclasses import dataclass

from spikegraph.settings import Decay, Emission, Gamma, Group, Iterations, NeuronSettings, Threshold


@dataclass(frozen=True)
class Neuron(Group):
    """v = beta * v + input. It spikes when v > threshold, and v then starts from 0."""

    beta: Decay
    threshold: Threshold


@dataclass(frozen=True)
class Pair(Group):
    """Two populations that start from rest with Z = P, the drive, and run `iterations` times:

    E = P - Z;   U = P + gamma * error(E);   Z = prediction(U)
    """

    error: Neuron
    prediction: Neuron
    gamma: Gamma
    iterations: Iterations
    emit: Emission

    @classmethod
    def from_settings(cls, settings: NeuronSettings) -> "Pair":
        neuron = Neuron(settings.beta, settings.threshold)
        return cls(neuron, neuron, settings.gamma, settings.iterations, settings.emit)

    @property
    def top_level(self) -> int:
        """The level that stands for a rate of 1."""
        return self.iterations if self.emit == "count" else 1

    @property
    def onset(self) -> float:
        """The drive above which the prediction population fires unaided."""
        return self.prediction.threshold / sum(self.prediction.beta**age for age in range(self.iterations))
