"""From labels as they were written to classes."""

import re
from collections.abc import Iterable
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spikegraph.data.readers.source import natural_order

_WHOLE = re.compile(r"^(-?\d+)[.,]0+$")


def _meaning(label: str) -> str:
    """The same for 1 and 1.0, and for an accent as one character or two. Programs vary these, where people do not."""
    return _WHOLE.sub(r"\1", normalize("NFC", label))


def classes_of(labels: Iterable[str]) -> list[str]:
    """Each in its shortest spelling. An empty label is none."""
    spellings = sorted({label for label in labels if label.strip()}, key=lambda label: (len(label), label))
    return natural_order({_meaning(label): label for label in reversed(spellings)}.values())


def class_numbers(labels: Iterable[str], classes: list[str]) -> NDArray:
    """Each label's place in `classes`, or -1."""
    codes, distinct = pd.factorize(pd.Series(list(labels), dtype=object))
    places = {_meaning(name): place for place, name in enumerate(classes)}
    places |= {name: place for place, name in enumerate(classes)}
    return np.array([places.get(label, places.get(_meaning(label), -1)) for label in distinct], np.int64)[codes]
