"""The means that the papers report: SIGHT's Tables 1 and 3 to 6, and Simi-Mailbox's Tables 2, 6, 7 and 13."""

import json
from functools import cache
from importlib import resources


@cache
def _figures() -> dict[str, dict[str, float]]:
    return json.loads(resources.files(__package__).joinpath("papers.json").read_bytes())


def reported(*key: str) -> dict[str, float]:
    return _figures().get(" ".join(key), {})
