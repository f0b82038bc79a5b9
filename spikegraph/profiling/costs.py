"""What each operation costs."""

import json
from dataclasses import dataclass, fields
from pathlib import Path

from spikegraph.errors import InputError
from spikegraph.profiling.events import Operations


@dataclass(frozen=True)
class Costs:
    """Picojoules for one operation."""

    add: float
    multiply_add: float
    active_update: float
    inactive_update: float

    def joules(self, operations: Operations) -> float:
        return 1e-12 * sum(getattr(self, each.name) * getattr(operations, f"{each.name}s") for each in fields(self))


# At 45 nm (Horowitz 2014) an update is a multiplication for the decay and a comparison, priced as a multiply-add.
# Loihi 1 (Davies et al. 2018) has one price for a synaptic operation.
COST_MODELS = {
    "45nm": Costs(add=0.9, multiply_add=4.6, active_update=4.6, inactive_update=4.6),
    "45nm-int8": Costs(add=0.03, multiply_add=0.23, active_update=0.23, inactive_update=0.23),
    "loihi1": Costs(add=23.6, multiply_add=23.6, active_update=81, inactive_update=52),
}
HEADLINE = "45nm"


def read_costs(path: Path) -> Costs:
    names = [each.name for each in fields(Costs)]
    expected = f"A cost file is a JSON object of picojoules with the keys {', '.join(names)}."
    try:
        prices = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError) as error:
        raise InputError(f"Could not read {path} ({error}). {expected} Built in: {', '.join(COST_MODELS)}.") from error
    if not isinstance(prices, dict) or set(prices) != set(names):
        raise InputError(f"{path} has {sorted(prices) if isinstance(prices, dict) else 'no keys'}. {expected}")
    for name, price in prices.items():
        if type(price) not in (int, float) or not 0 <= price < 1e30:
            raise InputError(f"{path}: {name} must be a number of picojoules, at least 0, not {price!r}.")
    return Costs(**prices)
