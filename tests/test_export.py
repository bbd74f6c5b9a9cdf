"""The ONNX graphs against PyTorch, at lengths that the export never saw."""

import copy
import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from commands import exit_status
from sounds import EXAMPLES, RATE, music, si_sdr

import vcnac
from vcnac.dsp.rates import PAD
from vcnac.export.folder import write_graphs
from vcnac.export.graphs import KINDS, DecoderStep, EncoderStep
from vcnac.export.translation import translated
from vcnac.layouts import MONO, STEREO, SURROUND
from vcnac.model.shipped import shipped_path
from vcnac.model.state import StreamingState


@pytest.fixture(scope="module", params=["v1", pytest.param("v2", marks=pytest.mark.slow)])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def codec(model):
    return vcnac.load(model, "cpu")


@pytest.fixture(scope="module")
def graphs(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    assert exit_status("export", "-o", folder, "--model", model, "--layout", "stereo") == 0
    return folder


@pytest.fixture(scope="module")
def sessions(graphs):
    return [onnxruntime.InferenceSession(graphs / f"{kind}-stereo.onnx") for kind in ("encoder", "decoder")]


@pytest.mark.parametrize("samples", [1, 1920, 1921, 50_000])
def test_both_graphs_match_pytorch_at_full_scale(codec, sessions, samples):
    audio = music()[:, :samples]
    audio = audio / np.abs(audio).max()
    codes = codec.encode(audio, RATE)
    (tokens,) = sessions[0].run(None, {"audio": audio})
    (decoded,) = sessions[1].run(None, {"tokens": codes.tokens.numpy()})
    assert tokens.shape == codes.tokens.shape
    assert (tokens == codes.tokens.numpy()).mean() > 0.95
    assert np.abs(decoded - codec.decode(vcnac.Codes(codes.tokens, "stereo")).numpy()).max() < 1e-3


def test_silence_stays_silent_and_the_sound_after_it_is_coded(codec, sessions):
    audio = np.concatenate([np.zeros((2, RATE // 2), np.float32), music(1.5)], 1)
    (decoded,) = sessions[1].run(None, {"tokens": sessions[0].run(None, {"audio": audio})[0]})
    expected = codec.decode(codec.encode(audio, RATE))
    assert not decoded[:, : RATE // 4].any()
    assert si_sdr(audio, decoded) == pytest.approx(si_sdr(audio, expected), abs=0.3)


def example_decodes(name, graph, tokens, folder):
    np.save(folder / "tokens.npy", tokens)
    program = "import sys; sys.modules['torch'] = None\n" + (EXAMPLES / name).read_text()
    subprocess.run([sys.executable, "-c", program, graph, "tokens.npy", "audio.npy"], check=True, cwd=folder)
    return np.load(folder / "audio.npy")


def test_the_examples_decode_without_pytorch(codec, graphs, tmp_path):
    alone = shutil.copy(graphs / "decoder-stereo.onnx", tmp_path)
    for name, graph, rate in [
        ("onnx_decode.py", alone, {}),
        ("onnx_stream.py", graphs / "stream-decoder-stereo.json", {"codebooks": 40}),
        ("onnx_stream.py", graphs / "stream-decoder-stereo.json", {"vbr": codec.model.varies_counts}),
    ]:
        codes = codec.encode(music(1.6), RATE, **rate)
        decoded = example_decodes(name, graph, codes.tokens, tmp_path)
        assert np.abs(decoded - codec.decode(codes).numpy()).max() < 1e-3


def test_the_largest_streaming_decoder_takes_every_count(codec, graphs):
    most = codec.model.max_codebooks
    session = onnxruntime.InferenceSession(graphs / f"stream-decoder-stereo-{most}.onnx")
    state = {name: x.numpy() for name, x in DecoderStep(codec, STEREO, most).example(1).items()}
    tokens = codec.encode(music(0.2), RATE, codebooks=most).tokens
    # Within, and at each end of, the guide, the envelope and the rounds.
    for count in (1, 5, 6, 7, 8, 13, 14, 25, 26, 27, 52, 53, most):
        padded = F.pad(tokens[:count], (0, 0, 0, most - count), value=PAD)
        (audio,) = session.run(["audio"], state | {"tokens": padded.numpy()})
        with torch.inference_mode():
            expected = codec.model.decode(tokens[:count].T[None], 2, StreamingState())[0]
        assert np.abs(audio - expected.numpy()).max() < 1e-3, count


def test_even_the_largest_graphs_have_few_enough_nodes_to_load_quickly(graphs):
    assert (
        max(len(onnx.load(path, load_external_data=False).graph.node) for path in graphs.glob("*.onnx"))
        < 7000
    )


def test_a_whole_clip_graph_is_plain_onnx_and_names_its_model_and_no_path(codec, graphs, sessions):
    described = sessions[1].get_modelmeta().custom_metadata_map
    assert described == {"model": codec.model_id, "layout": "stereo", "codebooks": "26"}
    assert {node.domain for node in onnx.load(graphs / "decoder-stereo.onnx").graph.node} == {""}
    assert str(Path(vcnac.__file__).parent).encode() not in (graphs / "decoder-stereo.onnx").read_bytes()


def test_the_streaming_graphs_share_their_weights_and_a_decoder_needs_only_its_own(model, graphs):
    decoder, encoder = (
        json.loads((graphs / f"stream-{x}-stereo.json").read_bytes()) for x in ("decoder", "encoder")
    )
    assert len(decoder["weights"]) == 1 and encoder["weights"][:1] == decoder["weights"]
    assert sum(file["bytes"] for file in encoder["weights"]) < 1.5 * shipped_path(model).stat().st_size
    assert all(graph["bytes"] < 2**20 for graph in decoder["graphs"])
    for file in encoder["weights"] + encoder["graphs"]:
        assert hashlib.sha256((graphs / file["file"]).read_bytes()).hexdigest() == file["sha256"]


def test_the_default_model_and_the_paper_s_pass_their_checks(tmp_path):
    paper = vcnac.load(Path(__file__).parent / "frozen" / "waveform.safetensors", "cpu")
    graphs = [kind(vcnac.load(device="cpu"), SURROUND, 26) for kind in (EncoderStep, DecoderStep)]
    write_graphs([*graphs, DecoderStep(paper, MONO, 26), EncoderStep(paper, STEREO, 26)], tmp_path)
    assert len(list(tmp_path.glob("*.onnx"))) == 4


def test_a_later_export_to_the_same_folder_leaves_earlier_graphs_working(tiny_model, first_codec, tmp_path):
    earlier = DecoderStep(vcnac.load(tiny_model, "cpu"), MONO, 5)
    for graph in (earlier, DecoderStep(first_codec, STEREO, 5)):
        write_graphs([graph], tmp_path, replace=False)
    earlier.check(tmp_path / earlier.file_name)


@pytest.mark.parametrize("kind", KINDS.values())
def test_a_graph_that_is_wrong_or_does_not_load_is_not_written(first_codec, tmp_path, kind):
    graph, other = (kind(first_codec, MONO, 3) for _ in range(2))
    other.model = copy.deepcopy(graph.model)
    for parameter in other.model.skeleton.quantiser.parameters():
        parameter.data = parameter.data.flip(0)
    for graph.exported, message in ((other.exported, "wrong results"), (onnx.ModelProto, "cannot run")):
        with pytest.raises(ValueError, match=message):
            write_graphs([graph], tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.fft.irfft(torch.fft.rfft(x.unfold(-1, 12, 6)) * x[0, :7]),
        lambda x: torch.atan2(x, x.flip(0)).cumsum(1)[:, 1:] % 3 + x.shape[-1],
        lambda x: torch.view_as_real(torch.fft.ifft(torch.fft.fft(x.unflatten(1, (-1, 6))) * x[:1, :6])),
        lambda x: (x * 9).long() // 4 + (x * 9).long() % 5 + torch.arange(x.shape[1]),
        lambda x: F.softplus(x * 30, beta=2).clamp(min=1e-12).log(),
        lambda x: x[..., None] * x[0, :, None].cos() * x[:, None, :5] + torch.arange(2.0)[:, None, None],
        lambda x: x[..., None].expand(-1, -1, 3).flatten(1),
        lambda x: torch.cat([x[..., None][..., :0].flatten(0, 1), x.flatten()[:, None]], -1),
        lambda x: x.index_select(-1, (x[0] > 0).long() * 5),
        lambda x: torch.fft.irfft(torch.fft.rfft(x.unfold(-1, 15, 3)), 15) * x[0, :15],
        lambda x: torch.stack([x, x.cos()], 1) + torch.stack(x.unbind(0)[::-1]) * torch.stack(x.unbind(0)),
        lambda x: x[:1, None].permute(2, 1, 0).sum(1)[:, 0] + x[None].permute(2, 0, 1).mean(1).T,
        lambda x: x.unflatten(1, (-1, 6))[(x[0, :4] > 0).long(), :, torch.arange(4)],
    ],
)
def test_operators_match_pytorch_at_a_length_that_was_not_traced(function):
    graph = translated(lambda given: {"y": function(given["x"])}, lambda n: {"x": torch.ones(2, 6 * n + 12)})
    x = torch.randn(2, 60, generator=torch.Generator().manual_seed(0))
    (y,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"x": x.numpy()})
    np.testing.assert_allclose(y, function(x), atol=1e-3)


def stages(x, kept=False):
    """They carry two tensors, of which one grows, and read an unbound input and a constant of their own."""
    total, trail, totals = x, x[:1], []
    for row, signs in zip(x.repeat(10, 1).unbind(), torch.arange(40.0).view(20, 2, 1).cos(), strict=True):
        total = (total * 0.9 + row * signs).sin()
        trail = torch.cat([trail, total.amax(0, keepdim=True)])
        totals.append(total)
    return torch.cat([trail, *totals]) if kept else trail


@pytest.mark.parametrize(("kept", "loops"), [(False, 1), (True, 0)])
def test_stages_become_a_loop_unless_later_nodes_read_inside_it(kept, loops):
    graph = translated(lambda given: {"y": stages(given["x"], kept)}, lambda n: {"x": torch.ones(2, n)})
    onnx.checker.check_model(graph)
    assert [node.op_type for node in graph.graph.node].count("Loop") == loops
    x = torch.randn(2, 7, generator=torch.Generator().manual_seed(0))
    (y,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"x": x.numpy()})
    np.testing.assert_allclose(y, stages(x, kept), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "depends on a tensor's values"),
        (lambda x: sum(x.unbind(1)), "depends on the number of frames"),
        (lambda x: (y := x + 1)[0].mul_(2) + y, "through a view"),
        (lambda x: x.lgamma(), "lgamma"),
    ],
)
def test_code_that_no_graph_can_follow_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        translated(lambda given: {"y": function(given["x"])}, lambda n: {"x": torch.ones(2, n)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--layout stereo", "--force"),
        ("--layout quad", "mono, stereo or 5.1"),
        ("--only both", "stream-decoder"),
        ("--codebooks 428", "1 to 427"),
    ],
)
def test_mistakes_are_named_before_any_work(graphs, capsys, arguments, message):
    assert exit_status("export", "-o", graphs, *arguments.split()) == 1
    assert message in capsys.readouterr().err
