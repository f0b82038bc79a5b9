"""`sg.load`."""

from torch_geometric.data import Data

from spikegraph.data import named
from spikegraph.data.checks import SPLITS
from spikegraph.data.splits import add_split
from spikegraph.errors import require_choice

# Named graphs with no public split are semi-supervised benchmarks, which label few nodes.
NAMED_TRAIN_SHARE, NAMED_VAL_SHARE = 0.1, 0.1


def load(graph: str, *, seed: int = 0) -> Data:
    """A named dataset as a PyG `Data` with `train_mask`, `val_mask` and `test_mask`.

    A public split is kept. Where there are several, `seed` picks one; where there is none, it seeds a
    stratified one.
    """
    name = graph.lower()
    require_choice("dataset", name, named.NAMES)
    data = named.read(name)
    if "train_mask" not in data:
        add_split(data, NAMED_TRAIN_SHARE, NAMED_VAL_SHARE, seed)
    for split in SPLITS:
        if data[split].dim() == 2:
            data[split] = data[split][:, seed % data[split].shape[1]]
        data[split] = data[split].bool()
    data.name = name
    return data
