"""Commands that take a run towards a chip."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from spikegraph.cli import chip_text, output
from spikegraph.cli.app import Force, Json, Pictures, RunFolder
from spikegraph_hardware.errors import LavaError


def export(
    run: RunFolder,
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="The file to write, such as cora.npz.")],
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Round a run to the chip's integers, check its registers, write a bundle, and report what it needs and lost."""
    from spikegraph.runs import load_run
    from spikegraph.workflow import chips

    output.show(chips.export_bundle(load_run(run), out, force=force), as_json, chip_text.describe_export)


def deploy(
    source: Annotated[Path, typer.Argument(metavar="RUN_OR_BUNDLE", help="A run's folder or a bundle.")],
    target: Annotated[
        str, typer.Option(help="graph: a custom Process for each layer. stock: Lava's own Processes alone.")
    ] = "graph",
    node: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Run only this node's neighbourhood. Repeatable.")
    ] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop Lava after this long.")] = None,
    as_json: Json = False,
) -> None:
    """Run the network in Lava's simulator, and compare every layer's spikes with the integer reference.

    Uses $SPIKEGRAPH_LAVA_PYTHON, or an installed Lava, or else installs one in your cache, once.
    """
    from spikegraph.workflow import chips

    deployment = chips.deploy(source, target=target, nodes=node or None, timeout=timeout).summary()
    output.show(deployment, as_json, chip_text.describe_deployment)
    require_exact(deployment)


def profile(
    run: RunFolder,
    costs: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME_OR_FILE", help="45nm, 45nm-int8, loihi1, or a JSON file of your own. Repeatable."),
    ] = None,
    out: Pictures = None,
    node: Annotated[
        str | None, typer.Option(metavar="ID", help="Whose spikes to draw. Default: the first node.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Count spikes, synaptic operations and neuron updates, and estimate their energy beside a GCN's."""
    from spikegraph.data.records import Names
    from spikegraph.runs import load_run
    from spikegraph.workflow import chips

    loaded = load_run(run)
    names = Names.of(loaded.data)
    node = names.nodes[0 if node is None else names.row_of(node)]
    counted, pictures = chips.profile(loaded, costs=costs or ()), []
    if out:
        from spikegraph.report import activity, canvas

        drawings = {"raster": partial(activity.raster, counted, node), "rates": partial(activity.rates, counted)}
        pictures = canvas.save_pictures(out, {**drawings, "energy": partial(activity.energy, counted)})
    output.show(counted.summary() | {"pictures": pictures}, as_json, chip_text.describe_profile)


def require_exact(deployment: output.Result) -> None:
    if deployment["spikes_mismatched"]:
        raise LavaError(f"{deployment['spikes_mismatched']:,} of Lava's spikes differ from the integer reference.")
