"""What spikegraph raises and warns of."""

from collections.abc import Collection


class InputError(ValueError):
    """A graph, file or setting that cannot be used. The message names the cause."""


class DivergenceError(InputError):
    """Training reached values that are not finite."""


class DriftWarning(UserWarning):
    """A new graph is unlike the one that the model was trained on."""


class SilentLayerWarning(UserWarning):
    """A layer fired no spike, so the predictions do not depend on the graph."""


def require_choice(what: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")
    return value
