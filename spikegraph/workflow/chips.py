"""Take a run towards a chip: export it, deploy it, and estimate its cost."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spikegraph import atomic
from spikegraph.errors import InputError
from spikegraph.export.assessment import chip_fit, quantisation
from spikegraph.export.bundling import make_bundle
from spikegraph.export.deployment import Deployment, deploy_bundle
from spikegraph.profiling.profile import Profile, profile_model
from spikegraph.runs import Run, load_run
from spikegraph_hardware import rules
from spikegraph_hardware.bundle import Bundle
from spikegraph_hardware.storage import bundle_bytes, read_bundle


def _bundle(run: Run) -> Bundle:
    return make_bundle(run.model, run.data, run.calibrator, run.seed)


def export_bundle(run: Run, path: str | Path, *, force: bool = False) -> dict[str, Any]:
    """Round the run to integers, check the chip's registers, and write one file.

    An existing `path` is replaced only with `force`. Returns what `spikegraph export --json` prints: the path as
    `bundle`, what the network needs as `chip`, and what rounding lost as `quantisation`.
    """
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a bundle is one file. Try {path / 'bundle.npz'}.")
    if path.exists() and not force:
        raise InputError(f"{path} already exists. Choose another name, or replace it with --force.")
    bundle = _bundle(run)
    counts = rules.check(bundle.network)
    atomic.write_bytes(path, bundle_bytes(bundle))
    return {"bundle": str(path), "chip": chip_fit(bundle.network), "quantisation": quantisation(bundle, counts)}


def deploy(
    source: Run | Bundle | str | Path,
    *,
    target: str = "graph",
    nodes: Sequence[str | int] | None = None,
    timeout: float | None = None,
    progress: bool = True,
) -> Deployment:
    """Run the network in Lava's simulator, and compare every layer's spikes with the integer reference.

    Args:
        source: A run or a bundle, or the path of either.
        target: "graph", a custom Process for each layer, or "stock", Lava's own Processes alone.
        nodes: Ids of the nodes to classify. Left out, all of them.
        timeout: Seconds after which Lava is stopped. Left out, it is stopped after ten minutes with no progress.
        progress: Whether to show a progress bar.
    """
    if isinstance(source, str | Path):
        if not Path(source).exists():
            raise InputError(f"There is no run or bundle at {source}. `spikegraph train` makes a run.")
        source = load_run(source) if Path(source).is_dir() else read_bundle(source)
    bundle = _bundle(source) if isinstance(source, Run) else source
    return deploy_bundle(bundle, target, nodes, timeout, progress)


def profile(run: Run, *, costs: Sequence[str | Path] = ()) -> Profile:
    """Count the run's spikes and operations on its graph, and estimate their energy.

    Args:
        costs: Names of built-in cost models, or paths of JSON files. Left out, every built-in one.
    """
    return profile_model(run.model, run.data, run.seed, [costs] if isinstance(costs, str | Path) else costs)
