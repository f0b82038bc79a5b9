"""From a neuron's description to its snnTorch module, and back."""

from collections.abc import Callable
from typing import Any

import snntorch
import torch
from snntorch.surrogate import ATan
from torch import Tensor, nn

from spikegraph.errors import InputError
from spikegraph.neurons.pair import Neuron

Step = Callable[[Tensor], Tensor]  # one iteration of a population: its input to its spikes
_REQUIRED = {"reset_mechanism": "zero", "init_hidden": False, "inhibition": False, "state_quant": False}


def _arctan_spike(overshoot: Tensor) -> Tensor:
    """snnTorch's default surrogate. Its own is a closure, which cannot be pickled."""
    return ATan.apply(overshoot, 2.0)


def build(neuron: Neuron) -> nn.Module:
    module = snntorch.Leaky(float(neuron.beta), float(neuron.threshold), _arctan_spike, reset_mechanism="zero")
    # snnTorch lists every neuron for `utils.reset`, which would reach this model and keep it alive.
    snntorch.SpikingNeuron.instances.remove(module)
    return module


def describe(module: Any, role: str) -> Neuron:
    """Refuses what the table, a saved run or the chip could not reproduce."""
    faults = [
        f"{name}={getattr(module, name)!r}"
        for name, value in _REQUIRED.items()
        if getattr(module, name, value) != value
    ]
    faults += [f"a learned {name}" for name, _ in module.named_parameters()]
    faults += [f"a {name} for each neuron" for name, value in module.state_dict().items() if value.numel() != 1]
    faults += ["a graded_spikes_factor"] * bool(torch.as_tensor(getattr(module, "graded_spikes_factor", 1) != 1).any())
    if faults or type(module) is not snntorch.Leaky:
        raise InputError(
            f"The {role} population cannot be a {' with '.join([type(module).__name__, *faults[:1]])}. "
            "Use snntorch.Leaky(beta, threshold, reset_mechanism='zero')."
        )
    return Neuron(module.beta.item(), module.threshold.item())


def fingerprint(module: nn.Module) -> tuple[object, ...]:
    """Changes when the module does. Reading a value off the CPU would stall the device, so its identity serves."""
    values = (each.tolist() if each.is_cpu else (each.data_ptr(), each._version) for each in module.buffers())
    return module, *values, *(getattr(module, name, None) for name in (*_REQUIRED, "spike_grad"))


def from_rest(module: nn.Module, like: Tensor) -> Step:
    """The state is kept here. A module would keep its last voltage, and an autograd graph that deepcopy refuses."""
    state = [torch.zeros_like(like)]

    def step(current: Tensor) -> Tensor:
        spikes, *state[:] = module(current, *state)
        module.mem = module.reset = like.new_zeros(0)
        return spikes

    return step
