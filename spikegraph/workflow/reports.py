"""Gather a run's numbers for its pictures and its HTML report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from spikegraph import atomic, calibration
from spikegraph.errors import InputError
from spikegraph.export.assessment import chip_fit
from spikegraph.profiling.profile import profile_of
from spikegraph.report import activity, cores, doubt, page, reliability
from spikegraph.runs import Run
from spikegraph.uncertainty.output import Output
from spikegraph.workflow import chips, models, predictions, sources
from spikegraph_hardware import rules
from spikegraph_hardware.circuit import Circuit
from spikegraph_hardware.errors import BundleError, LavaError
from spikegraph_hardware.placement import Placement

_LEAST_CERTAIN = 15

Drawings = dict[str, Callable[..., object]]


def calibration_pictures(run: Run, output: Output) -> Drawings:
    index, labels = output.task.split("test" if len(output.task.split("test").rows) else "validation")
    probabilities, edges = output.probabilities(run.calibrator), output.task.links
    has_clusters = run.calibrator.name in ("simi-mailbox", "confidence-groups")
    grouping = run.calibrator if has_clusters else output.fit(calibration.create("simi-mailbox"))
    compared = {"uncalibrated": output.logits.softmax(1)[index], run.calibrator.name: probabilities[index]}
    return {
        "reliability": partial(reliability.reliability, compared, labels),
        "gaps": partial(reliability.affinity_gaps, output.logits, edges, index, labels, probabilities),
        "clusters": partial(reliability.clusters, grouping, output.logits, edges),
    }


def write_report(run: Run, path: str | Path, *, lava: bool | dict[str, Any] = True, force: bool = False) -> Path:
    """Write one self-contained HTML file, and return its path.

    Args:
        lava: Whether to run the network in Lava for the check, or the summary of a deployment that has been run.
        force: Replace `path` whatever it holds. An earlier report is replaced anyway.
    """
    path = Path(path)
    atomic.require_replaceable(path, page.SIGNATURE, force)
    table, output = predictions.predict(run), run.output()
    unlabelled = table[~(run.data.train_mask | run.data.val_mask).numpy()]
    doubtful = (unlabelled if len(unlabelled) else table).nlargest(_LEAST_CERTAIN, "probably_wrong")
    pictures = calibration_pictures(run, output)
    tempered = table.assign(confidence=(output.logits / run.calibrator.temperature).softmax(1).amax(1).numpy())
    pictures |= {error: partial(doubt.error_against_confidence, tempered, error) for error in ("mismatch", "residual")}
    sections: dict[str, Any] = dict.fromkeys(("profile", "chip", "failure"))
    sections["deployment"] = lava if isinstance(lava, dict) else None
    try:
        model = sources.exported(run, None, {})
        assert model.graph is not None
        profile = profile_of(model.bundle, model.graph)
        sections["profile"] = profile.summary()
        pictures |= {name: partial(getattr(activity, name), profile) for name in ("rates", "energy")}
        pictures["raster"] = partial(activity.raster, profile, doubtful["node"].iloc[0])
        network = model.bundle.require_recording().network
        placement, fired = Placement(Circuit(network)), rules.check(network)
        pictures |= {
            "fill": partial(cores.fill, placement),
            "traffic": partial(cores.traffic, placement.traffic(fired)),
        }
        sections["chip"] = chip_fit(model.bundle, placement, fired)
        if lava is True:
            sections["deployment"] = chips.deploy(run).summary()
    except (InputError, BundleError, LavaError) as error:  # the rest of the report still stands
        sections["failure"] = str(error)
    sections |= {"run": models.summary(run), "doubtful": doubtful.to_dict("records")}
    atomic.write_bytes(path, page.render(pictures, **sections))
    return path
