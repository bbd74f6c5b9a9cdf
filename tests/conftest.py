import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import vcnac
from vcnac.model.config import ModelConfig
from vcnac.model.weights import build_model, save_model

# Two test processes run side by side, and OpenMP's threads are very slow when they share a core.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

# onnxruntime lags behind new Pythons.
collect_ignore = [] if find_spec("onnxruntime") else ["test_export.py", "test_realtime.py"]

TINY = ModelConfig(width=32, stream_blocks=1, attention_heads=2, patch_width=8)


@pytest.fixture(scope="session")
def codec():
    return vcnac.load(device="cpu")


@pytest.fixture(scope="session")
def first_codec():
    return vcnac.load("v1", device="cpu")


def lively_model(config, spread=0.03):
    """An untrained model in which every path carries signal."""
    torch.manual_seed(0)
    model = build_model(config)
    for parameter in model.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=spread)
    return model


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "model.safetensors"
    save_model(lively_model(TINY), path)
    return path


@pytest.fixture(scope="session")
def shared():
    """Public recordings that are too large for the repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs ../shared/data")
    return folder
