"""Temperature scaling (Guo et al. 2017)."""

from torch import Tensor

from spikegraph.calibration.base import Calibrator, Labelled, Readout


class Temperature(Calibrator):
    """softmax(z / T), with the T of least NLL."""

    name = "temperature"

    def _fit(self, readout: Readout, known: Labelled) -> dict[str, Tensor]:
        return {}
