"""What is predicted: the targets, splits, batches, head, loss and scores."""

from torch_geometric.data import Data

from spikegraph.data.sets.graphs import Graphs
from spikegraph.nn.model import Model
from spikegraph.nn.set_sight import SetSight
from spikegraph.tasks.base import Task
from spikegraph.tasks.graphs import GraphClassification
from spikegraph.tasks.nodes import NodeClassification


def task_for(data: Data | Graphs, model: Model) -> Task:
    """The one place where a task is chosen, and where its data is checked against the model."""
    if isinstance(model, SetSight):
        return GraphClassification(data, model)
    return NodeClassification(data, model.in_channels, model.out_channels)
