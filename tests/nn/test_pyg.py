"""SightConv as a GNN researcher would use it."""

import copy

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import GCNConv, SAGEConv, to_hetero
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csc_tensor, to_torch_csr_tensor

import spikegraph as sg
from graphs import fitted

every_backbone = pytest.mark.parametrize("backbone", ["gcn", "sage", "gat"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def drive(conv, x, edges):
    values, adjacency = conv.read_inputs(x, edges, None, None)
    return conv.propagate(values @ conv.weight, adjacency)


@every_backbone
def test_every_form_of_a_directed_graph_gives_one_result(backbone, data):
    edges = data.edge_index[:, ::3]
    weights = torch.randint(1, 5, edges.shape[1:]).float()
    for module in (sg.SightConv(24, 8, backbone=backbone), fitted(data, backbone=backbone, epochs=4)):
        expected = module(data.x, edges, weights)
        assert module(data.x, EdgeIndex(edges.contiguous(), sparse_size=(240, 240)), weights).equal(expected)
        for sparse in (to_torch_coo_tensor, to_torch_csr_tensor, to_torch_csc_tensor):
            assert (module(data.x, sparse(edges.flip(0), weights, 240)) == expected).float().mean() > 0.995
        assert not module(data.x, edges.flip(0), weights).equal(expected)


@every_backbone
def test_two_sides_that_are_the_same_nodes_give_the_whole_graphs_drive(backbone, data):
    conv = sg.SightConv(24, 8, backbone=backbone)
    torch.testing.assert_close(drive(conv, (data.x, data.x), data.edge_index), drive(conv, data.x, data.edge_index))


def test_a_bipartite_drive_is_sageconvs():
    x, edges = (torch.rand(5, 3), torch.rand(4, 7)), torch.tensor([[0, 1, 4, 2], [0, 0, 1, 2]])
    conv, theirs = sg.SightConv((3, 7), 8, backbone="sage"), SAGEConv((3, 7), 8)
    theirs.lin_l.weight.data, theirs.lin_r.weight.data = conv.weight.data[:3, :8].t(), conv.weight.data[3:, 8:].t()
    theirs.lin_l.bias.data = conv.bias.data
    torch.testing.assert_close(drive(conv, x, edges), theirs(x, edges))
    assert conv((x[0], None), edges, size=(5, 4)).shape == (4, 8)
    assert conv(tuple(each.expand(2, -1, -1) for each in x), edges).shape == (2, 4, 8)
    with pytest.raises(sg.InputError, match="5 sources and 4 targets"):
        conv(x, edges.flip(0))
    with pytest.raises(sg.InputError, match="in_channels"):
        conv((x[0], x[0]), edges)


@every_backbone
def test_to_hetero_gives_each_edge_type_a_layer_that_learns(backbone):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = (sg.SightConv(width, 8, backbone=backbone) for width in (-1, (-1, -1)))

        def forward(self, x, edge_index):
            return self.second(self.first(x, edge_index), edge_index)

    x = {"user": torch.rand(6, 3), "item": torch.rand(9, 5)}
    buys = torch.stack([torch.randint(6, (20,)), torch.randint(9, (20,))])
    edges = {
        ("user", "buys", "item"): buys,
        ("item", "sold", "user"): buys.flip(0),
        ("user", "knows", "user"): buys % 6,
    }
    model = to_hetero(Model(), (list(x), list(edges)))
    output = model(x, edges)
    assert {name: each.shape for name, each in output.items()} == {"user": (6, 8), "item": (9, 8)}
    sum(each.sum() for each in output.values()).backward()
    assert all(each.grad.any() for name, each in model.named_parameters() if name.endswith("weight"))


def test_a_lazy_layer_takes_its_width_from_its_input_or_from_a_state_dict(data):
    conv = sg.SightConv(-1, 8)
    other, optimiser = copy.deepcopy(conv), torch.optim.SGD(conv.parameters(), lr=1.0)
    other.load_state_dict(conv.state_dict())
    conv(data.x, data.edge_index).sum().backward()
    before = conv.weight.clone()
    optimiser.step()
    assert before.shape == (24, 8)
    assert not conv.weight.equal(before)
    other.load_state_dict(conv.state_dict())
    assert other(data.x, data.edge_index).equal(conv(data.x, data.edge_index))


def test_an_edge_mask_scales_messages_as_in_gcnconv(data):
    conv, theirs = sg.SightConv(24, 8), GCNConv(24, 8)
    theirs.lin.weight.data, theirs.bias.data = conv.weight.data.t(), conv.bias.data
    edges = torch.cat([torch.tensor([[3], [3]]), data.edge_index], 1)
    unmasked, both = drive(conv, data.x, edges), torch.nn.ModuleList([conv, theirs])
    set_masks(both, torch.randn(edges.shape[1]), edges)
    torch.testing.assert_close(drive(conv, data.x, edges), theirs(data.x, edges))
    clear_masks(both)
    assert drive(conv, data.x, edges).equal(unmasked)


@every_backbone
def test_gnnexplainer_weighs_the_edges_that_reach_the_node(backbone, data):
    model = fitted(data, backbone=backbone, epochs=8)
    task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs=5), "model", task, "attributes", "object")
    before, found = model(data.x, data.edge_index), explainer(data.x, data.edge_index, index=9)
    assert found.edge_mask[data.edge_index[1] == 9].all()
    assert 0 < found.edge_mask.count_nonzero() < data.num_edges / 4
    assert model(data.x, data.edge_index).equal(before)


@every_backbone
@pytest.mark.parametrize("engine", ["fused", "tensor", "snntorch"])
def test_half_precision_changes_no_spike(backbone, engine, data):
    conv = sg.SightConv(24, 8, backbone=backbone, beta=0.875)
    for module in (conv, fitted(data, backbone=backbone, epochs=4)):
        expected = module(data.x, data.edge_index, engine=engine)
        assert module(data.x.bfloat16(), data.edge_index, engine=engine).equal(expected)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            found = module(data.x.bfloat16(), data.edge_index, engine=engine)
        found.sum().backward()
        assert found.equal(expected)
    half = conv.bfloat16()(data.x.bfloat16(), data.edge_index, engine=engine)
    assert half.equal(conv.float()(data.x, data.edge_index, engine=engine).bfloat16())
