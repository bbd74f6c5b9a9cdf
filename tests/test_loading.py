"""A model's file and a run's folder and settings may come from anyone."""

import json
from dataclasses import asdict

import pytest
import safetensors.torch
import torch
from conftest import TINY
from torch.nn.modules.module import register_module_parameter_registration_hook

from vcnac.model import weights
from vcnac.model.config import ModelConfig
from vcnac.storage.settings import read_toml
from vcnac.train.plan import starting_point

WAVEFORM = ModelConfig(streams="waveform", width=32, attention_heads=2, encoder_width=2, decoder_width=32)


@pytest.mark.parametrize("config", [TINY, WAVEFORM], ids=["spectral", "waveform"])
def test_a_loaded_model_is_the_saved_one_with_all_its_tables(config, tmp_path):
    saved = weights.build_model(config)
    weights.save_model(saved, tmp_path / "m")
    loaded, _ = weights.load_model(tmp_path / "m")
    found, expected = (model.state_dict() | dict(model.named_buffers()) for model in (loaded, saved))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("streams", ["spectral", "waveform"])
def test_a_small_file_cannot_claim_a_huge_model(streams, tiny_model, tmp_path):
    tensors = safetensors.torch.load_file(tiny_model)
    config = asdict(ModelConfig(streams=streams, width=1024, fused_blocks=8, decoder_width=2048))
    description = json.dumps({"version": weights.VERSION, "config": config})
    safetensors.torch.save_file(tensors, tmp_path / "m", {"vcnac-model": description})
    sizes = []
    with (
        register_module_parameter_registration_hook(lambda _, name, tensor: sizes.append(tensor.numel())),
        pytest.raises(ValueError, match="m: its weights do not match its config"),
    ):
        weights.load_model(tmp_path / "m")
    assert sum(sizes) < 2 * sum(tensor.numel() for tensor in tensors.values())


@pytest.mark.parametrize("description", ["[]", "3", '{"version": 1}', "[" * 99_999], ids=range(4))
def test_a_description_of_another_shape_is_refused_by_name(description, tmp_path):
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "odd", {"vcnac-model": description})
    with pytest.raises(ValueError, match="odd"):
        weights.load_model(tmp_path / "odd")


def test_training_refuses_a_folder_with_another_programs_log(tmp_path):
    (tmp_path / "log.jsonl").write_text("{}\n")
    with pytest.raises(ValueError, match=r"log\.jsonl but no checkpoint"):
        starting_point(tmp_path, None, {}, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_toml_saved_on_windows(encoding, tmp_path):
    (tmp_path / "a.toml").write_bytes("steps = 3\r\npath = 'D:\\Études'\r\n".encode(encoding))
    assert read_toml(tmp_path / "a.toml") == {"steps": 3, "path": "D:\\Études"}
