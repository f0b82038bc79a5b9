"""Commands that make and score runs."""

from pathlib import Path
from typing import Annotated

import typer

from spikegraph import calibration, folder
from spikegraph.cli import chip_text, output, run_text
from spikegraph.cli.app import Device, Engine, Force, Json, Overrides, RunFolder, parse_overrides
from spikegraph.cli.hardware import require_exact
from spikegraph.data.named import NAMES
from spikegraph.errors import require_choice
from spikegraph.settings import BACKBONES, PRESETS, from_preset
from spikegraph.terminal import notice

_CALIBRATORS = f"One of: {', '.join(calibration.names())}."


def demo(
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Keep the run in this folder.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Train, calibrate and run in Lava, on a graph of handwritten digits that needs no download."""
    if out:
        folder.check_writable(out, force)
    notice("Training SIGHT on scikit-learn's digits, each joined to its nearest neighbours.")
    from spikegraph.data.loading import load
    from spikegraph.workflow import chips, models

    run = models.train(load("digits"), calibrator="simi-mailbox")
    if out:
        run.save(out, force=force)
    notice("Running the trained network in Lava.")
    deployment = chips.deploy(run).summary()

    def describe(result: output.Result) -> None:
        run_text.describe_run(result)
        chip_text.describe_deployment(result["deploy"])

    output.show(models.summary(run) | {"run": out and str(out), "deploy": deployment}, as_json, describe)
    require_exact(deployment)


def train(
    graph: Annotated[str, typer.Argument(help=f"A dataset: {', '.join(NAMES)}.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to write the run to.")],
    preset: Annotated[str, typer.Option(help=f"One of: {', '.join(PRESETS)}.")] = "default",
    backbone: Annotated[str, typer.Option(help=f"One of: {', '.join(BACKBONES)}.")] = "gcn",
    calibrator: Annotated[str, typer.Option(help=_CALIBRATORS)] = calibration.DEFAULT,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Fixes the weights, the spikes and any split.")] = 0,
    device: Device = "cpu",
    engine: Engine = "auto",
    epochs: Annotated[int | None, typer.Option(min=1, help="Train for at most this many epochs.")] = None,
    overrides: Overrides = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Train SIGHT on a graph, calibrate it on the validation nodes, and save the run."""
    settings = parse_overrides(overrides) | {"backbone": backbone} | ({"epochs": epochs} if epochs else {})
    from_preset(preset, **settings)
    require_choice("calibrator", calibrator, calibration.names())
    folder.check_writable(out, force)
    from spikegraph.data.loading import load
    from spikegraph.devices import find_device
    from spikegraph.workflow import models

    chosen = find_device(device)
    data = load(graph, seed=seed)
    run = models.train(data, preset=preset, calibrator=calibrator, seed=seed, device=chosen, engine=engine, **settings)
    run.save(out, force=force)
    output.show(models.summary(run) | {"run": str(out)}, as_json, run_text.describe_run)


def calibrate(
    run: RunFolder,
    method: Annotated[str, typer.Option(help=_CALIBRATORS)],
    as_json: Json = False,
) -> None:
    """Fit another calibrator on a run's validation nodes, and keep it in the run."""
    from spikegraph.runs import load_run
    from spikegraph.workflow import models

    calibrated = models.calibrate(load_run(run), method)
    calibrated.save(run, force=True)
    output.show(models.summary(calibrated) | {"run": str(run)}, as_json, run_text.describe_run)


def evaluate(run: RunFolder, engine: Engine = "auto", as_json: Json = False) -> None:
    """Run a saved model again, and score it on the test nodes: accuracy, ECE with its floor, NLL and Brier."""
    from spikegraph.runs import load_run
    from spikegraph.workflow import models

    scored = models.evaluate(load_run(run), engine=engine)
    output.show(models.summary(scored) | {"run": str(run)}, as_json, run_text.describe_run)
