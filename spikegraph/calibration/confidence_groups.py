"""The grouping that the Simi-Mailbox paper compares with: by confidence alone."""

import torch
from torch import Tensor

from spikegraph.calibration.readout import Readout
from spikegraph.calibration.simi_mailbox import SimiMailbox


class ConfidenceGroups(SimiMailbox):
    """Simi-Mailbox with the same affinity at every node. It has the same options."""

    name = "confidence-groups"
    _hops = 0

    def _affinity(self, readout: Readout) -> Tensor:
        return torch.zeros_like(readout.logits[:, 0])
