"""A model's file and a run's folder and settings may come from anyone."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import safetensors.torch
import torch
from conftest import TINY
from sounds import RATE, music, speech
from torch.nn.modules.module import register_module_parameter_registration_hook

import vcnac
from vcnac.model import shipped, weights
from vcnac.model.config import ModelConfig
from vcnac.storage.settings import read_toml
from vcnac.train.checkpoint import Checkpoint
from vcnac.train.run import starting_point

FROZEN = Path(__file__).parent / "frozen"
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
    description = json.dumps({"version": 1, "config": config})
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


def test_a_later_version_asks_for_an_upgrade(tmp_path):
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "m", {"vcnac-model": '{"version": 99}'})
    with pytest.raises(ValueError, match="upgrade vcnac"):
        vcnac.load(tmp_path / "m")


def test_any_flipped_bit_in_a_model_or_a_checkpoint_is_noticed(tmp_path):
    weights.save_model(vcnac.load(FROZEN / "run").model, tmp_path / "model.safetensors")
    Checkpoint.load(FROZEN / "run").save(tmp_path)
    for name, load in (("model", vcnac.load), ("checkpoint", Checkpoint.load)):
        load(tmp_path)
        path = tmp_path / f"{name}.safetensors"
        whole = path.read_bytes()
        in_header = [whole.index(text) + len(text) - 1 for text in (b"sha256", b"0.35", b'version\\": 2')]
        for place in (*in_header, *range(len(whole) - 1, 0, -len(whole) // 7)):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
            with pytest.raises(ValueError, match=name):
                load(tmp_path)


def test_a_damaged_shipped_model_is_refused(tmp_path, monkeypatch):
    path = shutil.copy(shipped.shipped_path("v1"), tmp_path)
    with Path(path).open("r+b") as file:
        file.seek(5_000_000)
        file.write(bytes(4096))
    for module in (shipped, weights):
        monkeypatch.setattr(module, "shipped_path", lambda name: tmp_path / f"{name}.safetensors")
    with pytest.raises(ValueError, match="install vcnac again"):
        vcnac.load("v1")


def test_weights_and_output_that_are_not_finite_are_errors(tmp_path):
    codec = vcnac.load(FROZEN / "run", "cpu")
    codes = codec.encode(speech(0.1), RATE)
    codec.model.shaper.head.bias.data.fill_(1e6)  # too large for half precision
    with pytest.raises(ValueError, match=r"not written: shaper\.head\.bias is not finite"):
        weights.save_model(codec.model, tmp_path / "m")
    codec.model.shaper.head.bias.data.fill_(float("nan"))
    with pytest.raises(ValueError, match="decoded audio is not finite"):
        codec.decode(codes)
    description = json.dumps({"version": 1, "config": asdict(codec.model.config)})
    safetensors.torch.save_file(codec.model.state_dict(), tmp_path / "m", {"vcnac-model": description})
    with pytest.raises(ValueError, match=r"damaged: shaper\.head\.bias is not finite"):
        vcnac.load(tmp_path / "m")


@pytest.mark.parametrize("model", ["v1", FROZEN / "waveform.safetensors"], ids=["spectral", "waveform"])
@pytest.mark.parametrize(("dtype", "device"), [(torch.float64, "cpu"), (torch.bfloat16, "meta")])
def test_a_program_s_default_dtype_and_device_change_nothing(model, dtype, device):
    def coded():
        codec = vcnac.load(model, "cpu")
        codes = codec.encode(music(0.2), 44100)
        return codes.tokens, codec.decode(codes), codec.decoder(RATE, "stereo").push(codes.tokens[:, :1])

    expected = coded()
    torch.set_default_dtype(dtype)
    try:
        with torch.device(device):
            found = coded()
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_forked_worker_codes_after_its_parent_has_loaded():
    program = """
import multiprocessing, numpy, torch, vcnac
torch.set_num_threads(2)
codec = vcnac.load(device="cpu")
def work(samples):
    return codec.decode(codec.encode(numpy.ones(samples) / 9, 48000)).shape
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work, [9000]).get(60) == (1, 9000)
assert torch.get_num_threads() == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"OMP_NUM_THREADS": "2"})


def test_training_refuses_a_folder_with_another_programs_log(tmp_path):
    (tmp_path / "log.jsonl").write_text("{}\n")
    with pytest.raises(ValueError, match=r"log\.jsonl but no checkpoint"):
        starting_point(tmp_path, None, {}, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_toml_saved_on_windows(encoding, tmp_path):
    (tmp_path / "a.toml").write_bytes("steps = 3\r\npath = 'D:\\Études'\r\n".encode(encoding))
    assert read_toml(tmp_path / "a.toml") == {"steps": 3, "path": "D:\\Études"}
