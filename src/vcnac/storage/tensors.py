"""Named tensors and a JSON description in one safetensors file: how models and checkpoints are stored."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from vcnac.storage.atomic import atomic_write

VERSION = 2
"""Version 1 is the same without the checksum."""


def write_described(path: Path, kind: str, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    tensors = {name: tensor.cpu() for name, tensor in tensors.items()}
    if name := _first_not_finite(tensors):
        raise ValueError(f"{path} was not written: {name} is not finite")
    description = description | {"version": VERSION}
    # One key holds it all: safetensors writes several in any order, which would change a model's id.
    sealed = json.dumps(description | {"sha256": _checksum(description, tensors)})
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, {f"vcnac-{kind}": sealed}))


def read_described(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as stored:
            description = json.loads((stored.metadata() or {})[f"vcnac-{kind}"])
            if (version := description["version"]) not in (1, VERSION):
                raise ValueError(f"{path} is a {kind} of version {version}; upgrade vcnac to load it")
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        checksum = description.pop("sha256", None)
        if (checksum or version > 1) and checksum != _checksum(description, tensors):
            raise ValueError(f"{path} is damaged: its checksum does not match")
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} is not a vcnac {kind}, or is damaged") from error
    if name := _first_not_finite(tensors):
        raise ValueError(f"{path} is damaged: {name} is not finite")
    return description, tensors


def _checksum(description: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    listing = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([description, listing], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _first_not_finite(tensors: dict[str, Tensor]) -> str | None:
    # A sum in double precision cannot overflow, and is much faster than `isfinite`.
    return next((name for name, t in tensors.items() if not t.sum(dtype=torch.float64).isfinite()), None)
