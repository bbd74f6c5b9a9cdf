"""A model as one safetensors file: half-precision weights, its tables, and its config."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from vcnac.atomic import atomic_write
from vcnac.model.base import Model
from vcnac.model.config import ModelConfig
from vcnac.model.spectral import SpectralModel
from vcnac.model.waveform import WaveformModel
from vcnac.settings import updated

FILE_NAME = "model.safetensors"
SHIPPED = Path(__file__).parents[1] / "weights" / "default.safetensors"
VERSION = 1


def build_model(config: ModelConfig) -> Model:
    return SpectralModel(config) if config.streams == "spectral" else WaveformModel(config)


def save_model(model: Model, path: Path) -> None:
    tensors = {name: t.half() if t.is_floating_point() else t for name, t in model.state_dict().items()}
    description = json.dumps({"version": VERSION, "config": asdict(model.config)})
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, {"vcnac-model": description}))


def load_model(path: Path) -> tuple[Model, str]:
    """The model in a weights file or a training run's folder, and its id: half of the file's SHA-256."""
    path = path / FILE_NAME if path.is_dir() else path
    with path.open("rb") as file:
        model_id = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    description, tensors = read_described(path, "model", VERSION)
    with torch.random.fork_rng([]):  # loading must not change what a seeded program draws next
        model = build_model(updated(ModelConfig(), description["config"]))
    if {name: t.shape for name, t in model.state_dict().items()} != {
        name: t.shape for name, t in tensors.items()
    }:
        raise ValueError(f"{path} is damaged: its weights do not match its config")
    model.load_state_dict(tensors)
    return model.eval(), model_id


def read_described(path: Path, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The JSON description and the tensors in a model or a checkpoint."""
    try:
        with safetensors.safe_open(path, "pt") as stored:
            description = json.loads((stored.metadata() or {})[f"vcnac-{kind}"])
            if description["version"] != version:
                raise ValueError(
                    f"{path} is a {kind} of version {description['version']}; upgrade vcnac to load it"
                )
            return description, {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is not a vcnac {kind}, or is damaged") from error
