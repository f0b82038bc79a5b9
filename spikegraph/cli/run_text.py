"""A run, as a person reads it."""

from spikegraph.cli.output import Result, line, score_table


def describe_run(result: Result) -> None:
    training, calibrator = result["training"], result["calibrator"]
    size = f"{result['nodes']:,} nodes, {result['edges']:,} edges, {result['features']:,} features"
    line("Graph", f"{result['graph'] or 'unnamed'}: {size}, {len(result['classes'])} classes")
    line(
        "Training",
        f"{training['preset']} preset, seed {result['seed']}; best of {training['epochs']} epochs was "
        f"{training['best_epoch']}; {training['seconds']:.1f} s, {training['engine']} engine on {training['device']}",
    )
    settings = ", ".join(f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}" for name, value in calibrator["settings"].items())
    line("Calibrator", f"{calibrator['method']} ({settings})")
    if result["test"]:
        rows = {"uncalibrated": result["uncalibrated"], calibrator["method"]: result["test"]}
        score_table(f"{result['test']['nodes']:,} test nodes", rows)
    else:
        line("Test", "The graph has no test nodes to score.")
    if result.get("run"):
        line("Run", result["run"])
