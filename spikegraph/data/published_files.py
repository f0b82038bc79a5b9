"""Named datasets that are read from their authors' files, as PyG has no class for Arxiv, nor these Twitch features."""

import json
import zipfile
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.utils import index_to_mask, to_undirected

from spikegraph.data.checks import SPLITS
from spikegraph.data.downloads import TWITCH_LANGUAGES

_TWITCH_FEATURES = 3170


def arxiv(folder: Path) -> Data:
    """ogbn-arxiv with its split by year. Citations are made undirected, as is usual."""
    with zipfile.ZipFile(folder / "arxiv.zip") as archive:

        def table(name: str) -> Tensor:
            with archive.open(f"arxiv/{name}.csv.gz") as file:
                return torch.tensor(pd.read_csv(file, header=None, compression="gzip").to_numpy())

        x = table("raw/node-feat").float().contiguous()
        parts = zip(SPLITS, ("train", "valid", "test"), strict=True)
        masks = {mask: index_to_mask(table(f"split/time/{part}").flatten(), len(x)) for mask, part in parts}
        return Data(x, to_undirected(table("raw/edge").t()), y=table("raw/node-label").flatten(), **masks)


def _twitch_language(folder: Path, language: str) -> Data:
    def file(suffix: str) -> Path:
        return folder / language / f"{language}{suffix}"

    mature = pd.read_csv(file("_target.csv")).drop_duplicates("new_id").sort_values("new_id")["mature"]
    x = torch.zeros(len(mature), _TWITCH_FEATURES)
    for node, features in json.loads(file(".json").read_bytes()).items():
        x[int(node), features] = 1
    edges = torch.tensor(pd.read_csv(file("_edges.csv")).to_numpy()).t()
    return Data(x, to_undirected(edges), y=torch.tensor(mature.to_numpy()).long())


def twitch(folder: Path) -> Data:
    joined = Batch.from_data_list([_twitch_language(folder, language) for language in TWITCH_LANGUAGES])
    return Data(joined.x, joined.edge_index, y=joined.y, language=joined.batch, class_names=["not mature", "mature"])


READERS = {"arxiv": arxiv, "twitch": twitch}
