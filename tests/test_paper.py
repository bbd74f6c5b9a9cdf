"""The paper's presets and its ablations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import TINY, lively_model
from sounds import RATE, clip, film, music, round_trip, si_sdr, speech
from torch.utils.flop_counter import FlopCounterMode

import vcnac
from vcnac.audio import write_audio
from vcnac.layouts import MONO, STEREO
from vcnac.model.state import StreamingState
from vcnac.model.waveform.snake import REACH_FRAMES
from vcnac.model.weights import build_model
from vcnac.train import monitor
from vcnac.train.batches import TrainingBatch
from vcnac.train.config import preset_named
from vcnac.train.objective import Objective
from vcnac.train.optimiser import Optimiser
from vcnac.train.run import open_run

SMALL = preset_named("paper-small")


@pytest.fixture(scope="module")
def small():
    torch.manual_seed(0)
    return vcnac.Codec(build_model(SMALL.model).eval(), "0" * 32)


def test_the_paper_preset_has_about_160_million_parameters():
    with torch.device("meta"):
        model = build_model(preset_named("paper").model)
    assert 155e6 < sum(parameter.numel() for parameter in model.parameters()) < 165e6
    sizes = [tuple(stage.codebook.shape) for stage in model.skeleton.quantiser.stages]
    assert sizes == [(16384, 16)] + [(4096, 16)] * 25


def test_the_whole_recipe_steps_through_every_layout_and_then_codes(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "CLIPS", 1)
    monkeypatch.setattr(monitor, "SECONDS", 1)
    write_audio(tmp_path / "a.wav", music(), RATE, STEREO)
    narrow = {"width": 32, "attention_heads": 1, "encoder_width": 1, "decoder_width": 32}
    settings = {"model": narrow, "discriminator_width": 1, "steps": 4, "frames": 3, "batch_clips": [1, 1, 1]}
    with open_run(tmp_path / "run", tmp_path, preset="paper", settings=settings) as trainer:
        networks = [trainer.model.stream_encoder, trainer.model.stream_decoder, trainer.discriminators]
        before = [torch.nn.utils.parameters_to_vector(network.parameters()) for network in networks]
        assert np.isfinite(list(trainer.steps())).all()
    for network, old in zip(networks, before, strict=True):
        assert (torch.nn.utils.parameters_to_vector(network.parameters()) != old).float().mean() > 0.8
    assert round_trip(vcnac.load(tmp_path / "run"), film(0.11)).shape == (6, 5280)


@pytest.mark.parametrize("decoder_width", [128, 96], ids=["equal widths", "the paper's proportions"])
def test_an_untrained_model_already_passes_some_of_its_input(decoder_width):
    torch.manual_seed(0)
    model = build_model(replace(SMALL.model, decoder_width=decoder_width)).eval()
    noise = np.random.default_rng(0).normal(0, 0.1, RATE).astype(np.float32)
    assert si_sdr(noise, round_trip(vcnac.Codec(model, ""), noise)) > -27  # chance is about -47 dB


def test_training_learns_phase_and_keeps_the_tokens_varied():
    torch.manual_seed(0)
    model = build_model(SMALL.model)
    objective, optimiser = (
        Objective(model, replace(SMALL, loss=replace(SMALL.loss, downmix=0))),
        Optimiser(model, SMALL),
    )
    audio, rng, length = np.concatenate([speech(3), music(3)[:1]]), np.random.default_rng(0), 3 * 1920
    for step, start in enumerate(rng.integers(2 * RATE - length, size=50)):
        loss = sum(
            objective(TrainingBatch(torch.from_numpy(audio[:, None, start : start + length]))).terms.values()
        )
        loss.backward()
        optimiser.update(step, loss)
    codec, unseen = vcnac.Codec(model.eval(), ""), audio[0, 2 * RATE :]
    codes = codec.encode(unseen, RATE)
    assert si_sdr(unseen, codec.decode(codes)) > -12
    assert len(codes.tokens[0].unique()) > 8


def test_the_convolutions_see_no_further_than_stated(small):
    model, middle = small.model, REACH_FRAMES + 1
    audio = (torch.randn(1, 1, (2 * middle + 1) * 1920) / 10).requires_grad_()
    streams = model.analyse(audio)
    decoded = model.synthesise(streams, 1)
    assert decoded.shape == audio.shape
    (heard,) = torch.autograd.grad(streams[:, :, middle].sum(), audio, retain_graph=True)
    (read,) = torch.autograd.grad(decoded[..., middle * 1920 : (middle + 1) * 1920].sum(), streams)
    for reach in (heard.view(-1, 1920).any(1), read[0, 0].any(1)):
        assert reach[middle] and not reach[0] and not reach[-1]


def test_pieces_give_what_the_whole_gives(small):
    audio = music(0.9)
    codes = small.encode(audio, RATE)
    encoder, decoder = small.encoder(RATE, "stereo"), small.decoder(RATE, "stereo")
    tokens = torch.cat([*map(encoder.push, np.array_split(audio, 3, 1)), encoder.flush()], 1)
    assert (tokens == codes.tokens).float().mean() > 0.98
    pieces = torch.cat([*map(decoder.push, codes.tokens.split(8, 1)), decoder.flush()], 1)
    assert torch.allclose(pieces[:, : codes.samples], small.decode(codes), atol=1e-4)


def test_the_decoder_itself_renders_other_layouts(small):
    codes = small.encode(music(0.2), RATE)
    assert small.decode(codes, layout="mono").shape == (1, 9600)
    assert small.decode(codes, layout="5.1").any(1).all()


def test_silence_and_the_limit_on_codebooks(small):
    assert not round_trip(small, np.zeros(5000, np.float32)).any()
    with pytest.raises(ValueError, match="1 to 26"):
        small.encode(music(0.1), RATE, bitrate=12)


def test_mono_is_a_sixth_of_the_branch_work_of_surround(small):
    def work(channels):
        with FlopCounterMode(display=False) as counter:
            small.model.synthesise(small.model.analyse(torch.zeros(1, channels, 1920)), channels)
        return counter.get_total_flops()

    assert work(6) == 6 * work(1) > 0


@pytest.mark.parametrize("base", [TINY, SMALL.model], ids=["spectral", "waveform"])
@pytest.mark.parametrize(
    "ablation",
    [{"attention": False}, {"embeddings": False}, {"concatenate": True, "attention": False}],
    ids=["no attention", "no embeddings", "concatenation"],
)
def test_each_ablation_trains_and_codes(base, ablation):
    model = lively_model(replace(base, **ablation))
    terms = Objective(model, SMALL)(TrainingBatch(torch.from_numpy(music(0.13))[None], 26, MONO)).terms
    sum(terms.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    assert model.skeleton.embedding_out.grad.any() == ablation.get("embeddings", True)
    assert round_trip(vcnac.Codec(model.eval(), ""), clip(2, 0.1)).shape == (2, 4800)


@pytest.mark.parametrize("attention", [True, False])
def test_no_attention_leaves_no_path_between_refined_channels(tiny_model, attention):
    trained = vcnac.load(tiny_model).model
    model = build_model(replace(TINY, attention=attention))
    model.load_state_dict(trained.state_dict(), strict=False)
    encoding, _, detail = model.analyse(torch.from_numpy(music(0.14))[None], 26, StreamingState())
    posterior, state, second = (
        detail.focused,
        detail.hidden,
        torch.tensor([0.0, 1]).view(2, 1, 1),
    )
    changed = replace(posterior, mean=posterior.mean + second[..., None]), state * (1 - second)
    first, again = (
        model.finisher(*inputs, encoding.analysis.guide.level, StreamingState())[0].log_variance[:, 0]
        for inputs in ((posterior, state), changed)
    )
    assert torch.allclose(first, again, atol=1e-5) != attention
