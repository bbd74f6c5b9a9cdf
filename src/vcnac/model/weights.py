"""A model as one safetensors file: half-precision weights, its tables, and its config."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vcnac.errors import naming
from vcnac.model.base import Model
from vcnac.model.config import ModelConfig, stored_config
from vcnac.model.shipped import SHIPPED, file_id, model_path, shipped_path
from vcnac.model.spectral import ClosedLoopModel, OpenLoopModel
from vcnac.model.waveform import WaveformModel
from vcnac.storage.tensors import read_described, write_described

_MISMATCH = "its weights do not match its config"


def build_model(config: ModelConfig) -> Model:
    """An untrained model."""
    model = _of_kind(config)
    model.initialise()
    return model


def _of_kind(config: ModelConfig) -> Model:
    if config.streams == "waveform":
        return WaveformModel(config)
    return ClosedLoopModel(config) if config.closed_loop else OpenLoopModel(config)


def save_model(model: Model, path: Path) -> None:
    write_described(path, "model", {"config": asdict(model.config)}, _stored_tensors(model))


def is_saved(model: Model, path: Path) -> bool:
    """Whether the file holds these weights. Saving them again in a newer format would change their id."""
    try:
        _, stored = read_described(path, "model")
    except (ValueError, OSError):
        return False
    tensors = _stored_tensors(model)
    return stored.keys() == tensors.keys() and all(stored[name].equal(tensors[name]) for name in stored)


def _stored_tensors(model: Model) -> dict[str, Tensor]:
    return {name: (t.half() if t.is_floating_point() else t).cpu() for name, t in model.state_dict().items()}


def load_model(model: str | Path | None) -> tuple[Model, str]:
    """The model that `model_path` finds, and its id."""
    path = model_path(model)
    model_id = file_id(path)
    if path == shipped_path(path.stem) and model_id != SHIPPED.get(path.stem, model_id):
        raise ValueError(f"{path} is damaged: it is not the model that was shipped; install vcnac again")
    description, tensors = read_described(path, "model")
    with naming(path):
        return _restored(stored_config(description.get("config")), tensors).eval(), model_id


def _restored(config: ModelConfig, tensors: dict[str, Tensor]) -> Model:
    # Loading must not change what a seeded program draws next.
    with torch.random.fork_rng([]), _usual_defaults(), _BlankLayers(sum(t.numel() for t in tensors.values())):
        model = _of_kind(config)
    if {name: t.shape for name, t in model.state_dict().items()} != {
        name: t.shape for name, t in tensors.items()
    }:
        raise ValueError(_MISMATCH)
    model.load_state_dict(tensors)
    return model


@contextmanager
def _usual_defaults() -> Iterator[None]:
    """The fixed tables are computed as the model is built, and must not follow the program's defaults."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.device("cpu"):
            yield
    finally:
        torch.set_default_dtype(dtype)


class _BlankLayers(TorchFunctionMode):
    """Layers built in this mode skip their random start, and may hold `budget` weights between them.

    So a small file cannot claim a huge model. The meta device would not do: the model computes its fixed
    tables as it is built, and those are not stored.
    """

    def __init__(self, budget: int) -> None:
        super().__init__()
        self._budget = budget

    def __torch_function__(
        self, func: Callable, types: object, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (nn.init.kaiming_uniform_, nn.init.uniform_, nn.init.normal_):
            return kwargs["tensor"]
        if func is torch.empty:
            unallocated: dict[str, Any] = kwargs | {"device": "meta"}
            self._budget -= func(*args, **unallocated).numel()
            if self._budget < 0:
                raise ValueError(_MISMATCH)
        return func(*args, **kwargs)
