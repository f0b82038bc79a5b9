"""Datasets known by name. All but `digits` are downloaded once, and most are read by PyG."""

import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path

from spikegraph.support.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Data


class Published(NamedTuple):
    folder: str  # also the name of the PyG class, where there is one
    name: str | None = None  # the class's `name` argument


PUBLISHED = {
    **{name.lower(): Published("Planetoid", name) for name in ("Cora", "CiteSeer", "PubMed")},
    **{name.lower(): Published("Amazon", name) for name in ("Photo", "Computers")},
    **{name.lower(): Published("Coauthor", name) for name in ("CS", "Physics")},
    **{name: Published("WebKB", name) for name in ("texas", "wisconsin", "cornell")},
    **{name: Published("WikipediaNetwork", name) for name in ("chameleon", "squirrel")},
    "minesweeper": Published("HeterophilousGraphDataset", "Minesweeper"),
    **{name.lower(): Published(name) for name in ("CoraFull", "Actor", "Reddit", "Arxiv", "twitch")},
}
NAMES = ("digits", *PUBLISHED)
DIRECTED = ("texas", "wisconsin", "cornell", "chameleon", "squirrel", "actor")
# Sets of graphs from Morris et al. 2020. Any other of theirs is "tu:NAME".
_TU_NAMES = "MUTAG PROTEINS NCI1 NCI109 IMDB-BINARY IMDB-MULTI ENZYMES DD PTC_MR COLLAB REDDIT-BINARY Mutagenicity"
_TU = {name.lower(): name for name in _TU_NAMES.split()}
SET_NAMES = ("swipes", *_TU)


def unknown(name: str) -> InputError:
    return InputError(
        f"Unknown dataset {name!r}, and there is no such file. The datasets are: {', '.join((*NAMES, *SET_NAMES))}."
    )


def data_root() -> Path:
    return Path(os.environ.get("SPIKEGRAPH_DATA") or user_cache_path("spikegraph") / "data").expanduser()


def digits() -> "Data":
    """scikit-learn's 1,797 handwritten digits, each joined to its eight nearest neighbours."""
    import torch
    from sklearn.datasets import load_digits
    from torch_geometric.data import Data
    from torch_geometric.utils import to_undirected

    pixels, labels = load_digits(return_X_y=True)
    x = torch.tensor(pixels, dtype=torch.float32)
    # Squared distances between these small whole numbers are exact, so ties fall alike on every machine.
    norms = x.square().sum(1)
    distances = (norms[:, None] + norms - 2 * x @ x.t()).fill_diagonal_(torch.inf)
    nearest = distances.argsort(dim=1, stable=True)[:, :8]
    edge_index = torch.stack([nearest.flatten(), torch.arange(len(x)).repeat_interleave(8)])
    return Data(x=x, edge_index=to_undirected(edge_index), y=torch.tensor(labels, dtype=torch.long))


def read(name: str) -> "Data":
    data = digits() if name == "digits" else _downloaded(name, PUBLISHED[name])
    data.name = name
    return data


def is_set(name: str) -> bool:
    return name.lower() in SET_NAMES or bool(re.fullmatch(r"tu:\w[\w.-]*", name, re.IGNORECASE))


def read_set(name: str) -> Any:
    if name.lower() == "swipes":
        from spikegraph.data.sets.generated import swipes

        return swipes()
    published = _TU.get(name.lower().removeprefix("tu:"), name[len("tu:") :])
    attributes = published != "PROTEINS"  # its published scores, and ours, are without its one optional attribute
    return _downloaded(published, Published("TUDataset", published), lambda dataset: dataset, use_node_attr=attributes)


def _downloaded(name: str, source: Published, pick: Callable[[Any], Any] = itemgetter(0), **options: Any) -> Any:
    from torch_geometric import datasets

    from spikegraph.data import downloads
    from spikegraph.data.published_files import READERS

    folder = data_root() / source.folder
    arguments = [str(folder), source.name] if source.name else [str(folder)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Without the lock PyG lets one process read the cache that another is still writing.
        with FileLock(folder / f".{name}.lock"), redirect_stdout(sys.stderr):
            unfinished = folder / f".{name}.unfinished"
            interrupted = unfinished.exists()
            unfinished.touch()
            for place, address in (missing := downloads.missing(folder, source.name or name)).items():
                downloads.fetch(folder, place, address)
            if interrupted or missing:
                for processed in (folder / (source.name or "")).glob("**/processed"):
                    shutil.rmtree(processed)
            data = (
                READERS[name](folder)
                if name in READERS
                else pick(getattr(datasets, source.folder)(*arguments, **options))
            )
            unfinished.unlink()
            return data
    except Exception as error:  # requests, PyG and each file format raise their own kinds
        raise InputError(
            f"{name} is missing or damaged in {folder}. Could not download or read it ({type(error).__name__}: "
            f"{error}). Check the network, or set SPIKEGRAPH_DATA to a writable folder that holds the dataset."
        ) from error
