"""Temperature scaling (Guo et al. 2017)."""

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State
from spikegraph.calibration.inputs import Labelled
from spikegraph_hardware.calibration.readout import Readout


class Temperature(Calibrator):
    """softmax(z / T), with the T of least NLL."""

    name = "temperature"

    def _fit(self, readout: Readout, known: Labelled) -> State:
        return {}
