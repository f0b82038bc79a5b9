"""Commands that take a run towards a chip."""

from pathlib import Path
from typing import Annotated

import typer

from spikegraph.cli import output
from spikegraph.cli.app import Force, Json, RunFolder
from spikegraph_hardware.errors import LavaError


def export(
    run: RunFolder,
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="The file to write, such as cora.npz.")],
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Round a run to the chip's integers, check its registers, write a bundle, and report what it needs and lost."""
    from spikegraph import workflow
    from spikegraph.runs import load_run

    output.show(workflow.export_bundle(load_run(run), out, force=force), as_json, output.describe_export)


def deploy(
    source: Annotated[Path, typer.Argument(metavar="RUN_OR_BUNDLE", help="A run's folder or a bundle.")],
    target: Annotated[str, typer.Option(help="graph: a custom Process for each layer. stock: Lava's own Processes alone.")] = "graph",
    node: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Run only this node's neighbourhood. Repeatable.")
    ] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop Lava after this long.")] = None,
    as_json: Json = False,
) -> None:
    """Run the network in Lava's simulator, and compare every layer's spikes with the integer reference.

    Uses $SPIKEGRAPH_LAVA_PYTHON, or an installed Lava, or else installs one in your cache, once.
    """
    from spikegraph import workflow

    deployment = workflow.deploy(source, target=target, nodes=node or None, timeout=timeout).summary()
    output.show(deployment, as_json, output.describe_deployment)
    require_exact(deployment)


def require_exact(deployment: output.Result) -> None:
    if deployment["spikes_mismatched"]:
        raise LavaError(f"{deployment['spikes_mismatched']:,} of Lava's spikes differ from the integer reference.")
