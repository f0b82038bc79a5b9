"""A node's result does not depend on its row."""

import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch, Data

import spikegraph as sg
from graphs import communities, levels
from spikegraph.settings import PRESETS


def named(data, prefix):
    data.node_ids = [f"{prefix}{row}" for row in range(data.num_nodes)]
    return data


def shuffled(data):
    order = torch.randperm(data.num_nodes, generator=torch.Generator().manual_seed(1))
    other = Data(data.x[order], order.argsort()[data.edge_index])
    if "node_ids" in data:
        other.node_ids = [data.node_ids[row] for row in order]
    return other, order


def measured(data):
    data.x = data.x * torch.rand(data.x.shape, generator=torch.Generator().manual_seed(0))
    return data


def quick(data, preset, **settings):
    if preset == "paper":  # through its three layers, one drive that rounds the other way would reach many nodes
        settings |= {"hidden": (16,), "steps": 8}
    return sg.train(data, preset=preset, epochs=8, calibrator="temperature", progress=False, **settings)


def same_rows(one, other):
    """Sums in another order may round a rare drive the other way."""
    return torch.isclose(torch.as_tensor(one), torch.as_tensor(other), atol=1e-4).all(1).float().mean() >= 0.98


def numbers(table):
    return table.select_dtypes("number").to_numpy(copy=True)


@pytest.mark.parametrize("preset", PRESETS)
def test_shuffled_rows_give_every_column_of_predict_again(preset):
    data = measured(named(communities(), "n") if preset == "paper" else communities())
    run, (other, order) = quick(data, preset), shuffled(data)
    table = sg.predict(run)
    assert table["spread"].mean() > 1e-4
    assert same_rows(numbers(sg.predict(run, other)), numbers(table)[order])


def test_the_released_draws_are_keyed_by_row():
    data = measured(named(communities(), "n"))
    run, (other, order) = quick(data, "paper", keyed_by="row"), shuffled(data)
    assert not same_rows(numbers(sg.predict(run, other, scores=False)), numbers(sg.predict(run, scores=False))[order])


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("with_names", [False, True])
def test_a_graph_placed_second_in_a_batch_gets_its_own_results(preset, with_names):
    graphs = [measured(communities(90, seed=1)), measured(communities())]
    graphs = list(map(named, graphs, "ab")) if with_names else graphs
    run = quick(graphs[1], preset)
    together = sg.predict(run, Batch.from_data_list(graphs), scores=False)
    assert same_rows(numbers(together)[90:], numbers(sg.predict(run, scores=False)))


def test_forward_takes_the_ids_and_a_saved_run_keeps_them(tmp_path):
    data = communities()
    data.n_id = 7 * torch.arange(240) + 3
    run, (other, order) = quick(data, "paper"), shuffled(data)
    whole = run.model.infer(data.x, data.edge_index, node_ids=data.n_id, chunk_size=100)
    assert same_rows(run.model(other.x, other.edge_index, node_ids=data.n_id[order]).detach(), whole[order])
    run.save(tmp_path / "run")
    pd.testing.assert_frame_equal(sg.predict(sg.load_run(tmp_path / "run")), sg.predict(run))
    with pytest.raises(sg.InputError, match="one id for each of the 240"):
        run.model(data.x, data.edge_index, node_ids=["a"])


def test_a_graded_spike_is_the_rate_in_255ths_at_any_seed():
    model = sg.Sight(3, 2, hidden=(4,))
    x, edges = torch.tensor([[0.0, 0.2, 1.0], [0.5, 1.0, 0.001]]), torch.tensor([[0], [1]])
    graph = model.encode(sg.data.records.Graph(x, edges))
    assert model.simulate(graph, 0).stack.source.tolist() == [0, 51, 255, 128, 255, 0]
    assert levels(model, x, edges, seed=1)[0].equal(levels(model, x, edges, seed=2)[0])
