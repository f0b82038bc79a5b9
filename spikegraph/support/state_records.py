"""Settings inside a `state_dict`, as the bytes of JSON: safetensors and `weights_only` take tensors alone."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

KEY = "_extra_state"  # where torch puts what `get_extra_state` returns


def encode(record: Mapping[str, Any]) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(record).encode()), dtype=torch.uint8)


def decode(tensor: Tensor) -> dict[str, Any]:
    return json.loads(bytes(tensor.to(torch.uint8).tolist()))
