"""A run, its predictions and an explanation, as a person reads them."""

from spikegraph.cli.output import Result, line, list_pictures, score_table, table
from spikegraph.terminal import percent


def describe_run(result: Result) -> None:
    training, calibrator = result["training"], result["calibrator"]
    size = f"{result['nodes']:,} nodes, {result['edges']:,} edges, {result['features']:,} features"
    line("Graph", f"{result['graph'] or 'unnamed'}: {size}, {len(result['classes'])} classes")
    how = "best of {epochs} epochs was {best_epoch}; {seconds:.1f} s, {engine} engine on {device}".format_map(training)
    line("Training", f"{training['preset']} preset, seed {result['seed']}; {how}")
    settings = ", ".join(
        f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in calibrator["settings"].items()
    )
    line("Calibrator", f"{calibrator['method']} ({settings})")
    for each in training["self_training"]:
        gained = f"{each['pseudo_labels']:,} pseudo-labels, validation accuracy {percent(each['validation_accuracy'])}"
        line(f"Round {each['round']}", gained)
    if "rows" in result:
        _describe_comparison(result["rows"])
    elif result["test"]:
        rows = {"uncalibrated": result["uncalibrated"], calibrator["method"]: result["test"]}
        rows |= {"shifted nodes": result["ood"]} if result["ood"] else {}
        score_table(f"{result['test']['nodes']:,} test nodes", rows)
    else:
        line("Test", "The graph has no test nodes to score.")
    if result.get("run"):
        line("Run", result["run"])
    list_pictures(result)


def _describe_comparison(rows: list[Result]) -> None:
    def cells(row: Result) -> list[str]:
        test = row["test"]
        fractions = [percent(test[key]) for key in ("accuracy", "ece", "ece_floor", "classwise_ece", "kde_ece")]
        losses = f"{test['nll']:.3f}", f"{test['brier']:.3f}"
        return [row["method"] + "*" * row["can_change_class"], *fractions, *losses, f"{row['seconds']:.1f}"]

    table(("test nodes", "accuracy", "ECE", "floor", "by class", "KDE", "NLL", "Brier", "fit, s"), map(cells, rows))
    line("", "* can change a node's class. To choose by these scores is to fit to the test nodes; `auto` does not.")


def describe_predictions(result: Result) -> None:
    sets = "" if result["mean_set_size"] is None else f", {result['mean_set_size']:.2f} classes a set"
    line("Predicted", f"{result['nodes']:,} nodes, mean confidence {percent(result['mean_confidence'])}{sets}")
    line("File", result["out"])


def describe_explanation(result: Result) -> None:
    line("Node", result["node"])
    line("Prediction", f"{result['prediction']} at {percent(result['confidence'])}; next is {result['runner_up']}")
    names = {
        "features": [each["feature"] for each in result["features"]],
        "neighbours": [f"{each['node']} ({each['prediction']})" for each in result["neighbours"]],
        "edges": [" – ".join(each["ends"]) for each in result["edges"]],
    }
    for kind, listed in names.items():
        rows = [
            (name, f"{100 * each['support']:+.2f}", f"{each['doubt']:+.4f}")
            for name, each in zip(listed, result[kind], strict=True)
        ]
        table((kind, "support", "doubt"), rows or [("none matters", "", "")])
    line("Support", "the points by which the class's probability falls without it")
    line("Doubt", "the nats by which the entropy falls without it")
    errors = ("mismatch", "residual", "error_rate")
    cells = ([f"{one[name]:.3g} ({one[f'{name}_percentile']:.0%})" for name in errors] for one in result["layers"])
    table(("(nodes below)", *errors), ((f"layer {depth}", *row) for depth, row in enumerate(cells, start=1)))
    list_pictures(result)
