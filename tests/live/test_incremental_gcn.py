import torch

from spikegraph.benchmarks.incremental_gcn import IncrementalGcn
from spikegraph.data.records import Graph
from spikegraph.nn.baselines import Baseline


def test_the_rival_computes_pygs_gcn_and_its_count_is_the_one_worked_out_by_hand():
    model = Baseline(3, 2, features="raw", hidden=(4,))
    for parameter in model.parameters():
        torch.nn.init.uniform_(parameter, 0.1, 1, torch.Generator().manual_seed(0))  # so that no ReLU is off
    x = torch.arange(1.0, 16).view(5, 3)
    before, new = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), torch.tensor([[2, 3], [3, 2]])
    rival, after = IncrementalGcn(model, Graph(x, before)), torch.cat([before, new], dim=1)
    # Nodes 2 and 3 send again along 2 + 1 edges, self-loops included. Then 1, 2 and 3 do, along 3 + 2 + 1.
    assert rival.multiply_adds_to(after.numpy()) == (3 + 4) * 4 + 3 * 4 * 2 + (6 + 4) * 2
    torch.testing.assert_close(torch.tensor(rival.logits).float(), model(x, after))
