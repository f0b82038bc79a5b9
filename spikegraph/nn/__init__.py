"""SIGHT, its layer, and the plain network it is measured against."""

from spikegraph.nn.conv import SightConv
from spikegraph.nn.sight import Sight

__all__ = ["Sight", "SightConv"]
