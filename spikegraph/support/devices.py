"""Choose a torch device by name."""

import torch

from spikegraph.support.errors import InputError


def find_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"Unknown device {name!r}. Try cpu, cuda or cuda:1.") from None
    try:
        torch.zeros(1, device=device).item()
    except Exception as error:  # each back end has its own way to be absent
        reason = " ".join(str(error).split())[:400]
        raise InputError(
            f"The device {name} is not available to torch {torch.__version__} here: {reason} "
            "Install the build of torch that suits the card and its driver, as docs/scale.md says, or use cpu."
        ) from error
    return device
