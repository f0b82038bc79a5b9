"""What spikegraph raises and warns of."""

from collections.abc import Collection


class InputError(ValueError):
    """A graph, file or setting that cannot be used. The message names the cause."""


class SilentLayerWarning(UserWarning):
    """A layer fired no spike, so the predictions do not depend on the graph."""


def require_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")
