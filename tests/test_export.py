"""The ONNX graphs against PyTorch, at lengths that the export never saw."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from commands import exit_status
from sounds import EXAMPLES, RATE, music, si_sdr
from torch.torch_version import TorchVersion

import vcnac
from vcnac.files.export import Decoder, Encoder
from vcnac.layouts import STEREO

CODEBOOKS = 9  # each further stage makes the export slower


@pytest.fixture(scope="module", params=["v1", pytest.param("v2", marks=pytest.mark.slow)])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def codec(model):
    return vcnac.load(model, "cpu")


@pytest.fixture(scope="module")
def graphs(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    options = "--model", model, "--layout", "stereo", "--codebooks", CODEBOOKS
    assert exit_status("export", "-o", folder, *options) == 0
    return folder


@pytest.fixture(scope="module")
def sessions(graphs):
    return [onnxruntime.InferenceSession(graphs / f"{kind}-stereo.onnx") for kind in ("encoder", "decoder")]


@pytest.mark.parametrize("samples", [1, 1920, 1921, 50_000])
def test_both_graphs_match_pytorch_at_full_scale(codec, sessions, samples):
    audio = music()[:, :samples]
    audio = audio / np.abs(audio).max()
    codes = codec.encode(audio, RATE, codebooks=CODEBOOKS)
    (tokens,) = sessions[0].run(None, {"audio": audio})
    (decoded,) = sessions[1].run(None, {"tokens": codes.tokens.numpy()})
    assert tokens.shape == codes.tokens.shape
    assert (tokens == codes.tokens.numpy()).mean() > 0.95
    assert np.abs(decoded - codec.decode(vcnac.Codes(codes.tokens, "stereo")).numpy()).max() < 1e-3


def test_silence_stays_silent_and_the_sound_after_it_is_coded(codec, sessions):
    audio = np.concatenate([np.zeros((2, RATE // 2), np.float32), music(1.5)], 1)
    (decoded,) = sessions[1].run(None, {"tokens": sessions[0].run(None, {"audio": audio})[0]})
    expected = codec.decode(codec.encode(audio, RATE, codebooks=CODEBOOKS))
    assert not decoded[:, : RATE // 4].any()
    assert si_sdr(audio, decoded) == pytest.approx(si_sdr(audio, expected), abs=0.3)


def test_the_example_decodes_without_pytorch(codec, graphs, tmp_path):
    codes = codec.encode(music(1), RATE, codebooks=CODEBOOKS)
    np.save(tmp_path / "tokens.npy", codes.tokens)
    program = "import sys; sys.modules['torch'] = None\n" + (EXAMPLES / "onnx_decode.py").read_text()
    files = graphs / "decoder-stereo.onnx", tmp_path / "tokens.npy", tmp_path / "audio.npy"
    subprocess.run([sys.executable, "-c", program, *files], check=True)
    assert np.abs(np.load(files[2]) - codec.decode(codes).numpy()).max() < 1e-3


def test_a_graph_names_its_model_and_no_path(codec, graphs, sessions):
    described = sessions[1].get_modelmeta().custom_metadata_map
    assert described == {"model": codec.model_id, "layout": "stereo", "codebooks": str(CODEBOOKS)}
    assert str(Path(vcnac.__file__).parent).encode() not in (graphs / "decoder-stereo.onnx").read_bytes()


def test_a_graph_that_is_wrong_or_does_not_load_is_not_written(graphs, tiny_model, tmp_path, monkeypatch):
    for kind in (Encoder, Decoder):
        graph = (graphs / f"{kind.__name__.lower()}-stereo.onnx").read_bytes()
        for exported, message in ((graph, "wrong results"), (graph[:1000], "cannot run")):
            monkeypatch.setattr(kind, "_exported", lambda _, exported=exported: exported)
            with pytest.raises(ValueError, match=message):
                kind(vcnac.load(tiny_model, "cpu"), STEREO, CODEBOOKS).save(tmp_path / "graph.onnx")
    assert not list(tmp_path.iterdir())


def test_a_pytorch_that_cannot_export_is_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.9.1+cpu"))
    assert exit_status("export", "-o", tmp_path / "onnx") == 1
    assert "needs PyTorch 2.11" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--layout stereo", "--force"),
        ("--layout quad", "mono, stereo or 5.1"),
        ("--codebooks 428", "1 to 427"),
    ],
)
def test_mistakes_are_named_before_any_work(graphs, capsys, arguments, message):
    assert exit_status("export", "-o", graphs, *arguments.split()) == 1
    assert message in capsys.readouterr().err
