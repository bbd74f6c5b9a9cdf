"""Padded batches of tensors are coded as their clips are alone, on the model's device.

Nothing here needs PyAV or pyarrow, so that it runs on a bare GPU machine.
"""

import copy
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import vcnac
from vcnac import Codes
from vcnac.dsp.rates import PAD, frame_count
from vcnac.layouts import MONO, layout_named
from vcnac.runtime import chunks, padded
from vcnac.runtime.resampling import Stretch, at_model_rate, convert

RATE = 48_000
MODELS = {"v1": "v1", "v2": "v2", "waveform": Path(__file__).parent / "frozen/waveform.safetensors"}
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))
on_each_device = pytest.mark.parametrize("device", ["cpu", CUDA])


@cache
def load(name="v2", device="cpu"):
    return vcnac.load(MODELS[name], device)


@pytest.fixture
def latents():
    pytest.importorskip("pyarrow")
    return pytest.importorskip("vcnac.tokens")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CPU_CHUNK", 16)
    monkeypatch.setattr(chunks, "GPU_CHUNK", 16)


def voices(batch, channels, samples, rate=RATE):
    """Gliding harmonics over a little noise."""
    generator = torch.Generator().manual_seed(0)
    time = torch.arange(samples) / rate
    cycles = (100 + 100 * torch.rand(batch, channels, 1, generator=generator)) * time * (1 + time / 4)
    noise = torch.randn(batch, channels, samples, generator=generator)
    return sum(torch.sin(2 * torch.pi * k * cycles) / (10 * k) for k in range(1, 12)) + noise / 300


def spectral_distance(one, other):
    window = torch.hann_window(1024, device=one.device)
    a, b = (torch.stft(x.flatten(0, 1), 1024, window=window, return_complex=True).abs() for x in (one, other))
    return ((a + 0.1).log() - (b + 0.1).log()).square().mean()


def own_latent(codec, tokens):
    stages = codec.model.skeleton.quantiser.stages
    entries = torch.stack(
        [row % len(s.codebook) for s, row in zip(stages, tokens.unbind(1), strict=False)], -1
    )
    return codec.model.skeleton.quantiser.decode(entries).detach()


@on_each_device
@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100, 96000])
def test_resampling_on_the_device_is_soxrs(device, rate):
    audio = torch.randn(2, 3001, generator=torch.Generator().manual_seed(0)) / 4
    expected = np.empty((2, -(-3001 * RATE // rate)), np.float32)
    convert(Stretch(audio.numpy(), rate), Stretch(expected, RATE))
    found = at_model_rate(audio.to(device), rate).cpu()[:, : expected.shape[1]]
    np.testing.assert_allclose(found, expected, atol=5e-6)


@on_each_device
@pytest.mark.parametrize(
    ("name", "layout", "rate"),
    [("v2", "mono", 16000), ("v2", "quad", RATE), ("v1", "stereo", 44100), ("waveform", "mono", RATE)],
)
def test_each_clip_is_encoded_as_it_is_alone(device, name, layout, rate, small_chunks):
    codec, lengths = load(name, device), [rate // 10, rate * 7 // 10, 1, rate // 9]
    audio = voices(4, layout_named(layout).channels, rate, rate).to(device)
    for row, length in zip(audio, lengths, strict=True):
        row[:, length:] = torch.nan
    tokens = codec.encode_batch(audio, rate, torch.tensor(lengths, device=device), codebooks=8, layout=layout)
    assert tokens.shape == (4, 8, 25) and tokens.device == audio.device and not tokens.is_inference()
    same = []
    for row, length, found in zip(audio, lengths, tokens.cpu(), strict=True):
        frames = frame_count(length, rate)
        alone = codec.encode(row[:, :length], rate, codebooks=8, layout=layout).tokens
        assert (found[:, frames:] == PAD).all()
        same += (found[:, :frames] == alone).all(0).tolist()
    assert sum(same) >= len(same) - 2  # floating-point ties


@on_each_device
@pytest.mark.parametrize(
    ("name", "layout", "output", "vbr"),
    [
        ("v2", "mono", None, True),
        ("v2", "quad", "stereo", False),
        ("v2", "7.1", None, False),
        ("v1", "stereo", None, False),
        ("waveform", "stereo", "mono", False),
    ],
)
def test_each_clip_is_decoded_as_it_is_alone(device, name, layout, output, vbr, small_chunks):
    codec, audio = load(name, device), voices(1, layout_named(layout).channels, (20 if vbr else 5) * 1920)[0]
    audio[:, 10_000:25_000] = 0
    whole = codec.encode(audio, RATE, layout=layout, vbr=vbr).tokens
    clips = [whole[..., :2], whole, whole[..., :0], whole[..., 1:4]]
    tokens = torch.stack([F.pad(clip, (0, 22 - clip.shape[-1]), value=PAD) for clip in clips]).to(device)
    decoded = codec.decode_batch(tokens, layout, output)
    assert decoded.device == tokens.device and not decoded.requires_grad and not decoded.is_inference()
    for clip, found in zip(clips, decoded.cpu(), strict=True):
        alone = codec.decode(Codes(clip, layout), layout=output)
        torch.testing.assert_close(found, F.pad(alone, (0, 22 * 1920 - alone.shape[1])), atol=2e-4, rtol=0)


@on_each_device
def test_the_callers_precision_and_threads_change_nothing(device, small_chunks, monkeypatch, request):
    codec, audio = load("v2", device), voices(3, 2, 4000, 16000).to(device).half()
    tokens = codec.encode_batch(audio.float(), 16000)
    decoded = codec.decode_batch(tokens, "stereo", "mono")
    monkeypatch.setattr(padded, "worker_count", lambda: 2)
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(codec.encode_batch(audio.requires_grad_(), 16000), tokens)
        torch.testing.assert_close(codec.decode_batch(tokens.short(), "stereo", "mono"), decoded)


@pytest.mark.parametrize("name", ["v2", "waveform"])
def test_no_audio_or_token_is_read_by_the_host(name, monkeypatch):
    """A tensor on the meta device has no values, so any trip through the host fails."""
    model, autocast = copy.deepcopy(load(name).model).to("meta"), torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda device, enabled: autocast("cpu", enabled=enabled))
    audio = padded.PaddedAudio(torch.empty(2, 1, 1600, device="meta"), 16000, [1600, 900], MONO)
    tokens = padded.encode_padded(model, audio, 8, effort=1)
    decoded = padded.decode_padded(model, padded.PaddedTokens(tokens[:, None], [3, 2], MONO, None), MONO)
    assert decoded.is_meta and decoded.shape == (2, 1, 3 * 1920)


@on_each_device
@pytest.mark.parametrize("name", MODELS)
def test_a_loss_on_the_audio_moves_the_latent_and_not_the_weights(device, name, small_chunks):
    codec, audio = load(name, device), voices(2, 1, 18 * 1920).to(device)
    tokens = codec.encode_batch(audio, RATE, [18 * 1920, 9000], codebooks=5)
    latent = own_latent(codec, tokens).requires_grad_()
    decoded = codec.decode_batch(tokens, "mono", latent=latent)
    torch.testing.assert_close(decoded, codec.decode_batch(tokens, "mono"), atol=1e-4, rtol=0)

    loss = spectral_distance(decoded, audio)
    loss.backward()
    assert latent.grad.any(-1).sum(1).tolist() == [18, 5]
    assert all(weight.grad is None for weight in codec.model.parameters())
    with torch.no_grad():
        step = 0.05 * latent.grad / latent.grad.norm()
        moved = codec.decode_batch(tokens, "mono", latent=latent - step)
        assert 0.5 < (loss - spectral_distance(moved, audio)) / (step * latent.grad).sum() < 2


def test_latents_heed_neither_autocast_nor_the_mode_in_which_the_codec_was_loaded(latents):
    with torch.inference_mode():
        codec = vcnac.load("v1", "cpu")
    tokens = codec.encode_batch(voices(1, 1, 3 * 1920), RATE)
    with torch.autocast("cpu"):
        latent = latents.quantised_latent(codec, tokens)
    assert latent.equal(latents.quantised_latent(codec, tokens))
    codec.decode_batch(tokens, "mono", latent=latent.requires_grad_()).square().sum().backward()
    assert latent.grad.any()


@on_each_device
@pytest.mark.parametrize("name", ["v1", "v2"])
def test_the_unrounded_latent_decodes_like_its_tokens(device, name, latents):
    codec, audio = load(name, device), voices(2, 1, 12 * 1920).to(device)
    lengths = [12 * 1920, 9000]
    tokens, latent = latents.encode_latents(codec, audio, RATE, lengths)
    assert torch.equal(tokens, codec.encode_batch(audio, RATE, lengths, codebooks=tokens.shape[1]))
    quantised = latents.quantised_latent(codec, tokens)
    assert not latent[1, 5:].any() and not quantised[1, 5:].any()
    assert 0 < (latent - quantised).square().sum() < 0.3 * quantised.square().sum()
    free, rounded = (codec.decode_batch(tokens, "mono", latent=each)[:1] for each in (latent, quantised))
    assert spectral_distance(free, audio[:1]) < 1.3 * spectral_distance(rounded, audio[:1])


AUDIO, TOKENS = voices(2, 1, 100), torch.ones(2, 3, 4, dtype=torch.long)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda c: c.encode(AUDIO, RATE), "encode_batch and decode_batch, or .* a list"),
        (lambda c: c.decode(TOKENS), "decode_batch"),
        (lambda c: c.encode_batch(AUDIO[:, 0], RATE), r"audio\[:, None\]"),
        (lambda c: c.encode_batch(AUDIO[:0], RATE), "none of them 0"),
        (lambda c: c.encode_batch(AUDIO.mT, RATE), "transpose"),
        (lambda c: c.encode_batch(list(AUDIO), RATE), "not a list"),
        (lambda c: c.encode_batch(AUDIO.short(), RATE), "floating point"),
        (lambda c: c.encode_batch(AUDIO / torch.tensor([1, 0])[:, None, None], RATE), "item 1 .*NaN"),
        (lambda c: c.encode_batch(AUDIO.numpy() - 99, RATE), "peaks at"),
        (lambda c: c.encode_batch(AUDIO, RATE, [100]), "lengths must be 2"),
        (lambda c: c.encode_batch(AUDIO, RATE, 100), "lengths must be 2"),
        (lambda c: c.encode_batch(AUDIO, RATE, [100, 101]), "from 1 to 100"),
        (lambda c: c.encode_batch(AUDIO, RATE, torch.tensor([1.0, 0.5])), "whole numbers"),
        (lambda c: c.encode_batch(AUDIO, 44101), "44101 Hz"),
        (lambda c: c.encode_batch(AUDIO, RATE, layout="stereo"), "2 channels, not 1"),
        (lambda c: c.encode_batch(AUDIO.repeat(1, 8, 1), RATE, layout="7.1"), "7.1 has several"),
        (lambda c: c.encode_batch(AUDIO, RATE, codebooks=1000), "codebooks"),
        (lambda c: c.decode_batch(TOKENS[0], "mono"), r"\[batch, codebooks, frames\]"),
        (lambda c: c.decode_batch(TOKENS, "7.1"), "2 groups"),
        (lambda c: c.decode_batch(TOKENS.float(), "mono"), "integers"),
        (lambda c: c.decode_batch(TOKENS * 5000, "mono"), "outside codebook 1"),
        (lambda c: c.decode_batch(TOKENS, "mono", latent=torch.ones(2, 256, 4)), r"\[2, 4, 256\]"),
        (lambda c: c.decode_batch(TOKENS, "mono", latent=torch.ones(2, 4, 256) / 0), "infinite"),
        (lambda c: load("v1").decode_batch(F.pad(TOKENS, (0, 0, 0, 1), value=PAD), "mono"), "vary"),
    ],
)
def test_wrong_arguments_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(load())
