"""The Python API: shapes, rates, layouts and refusals."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sounds import RATE, clip, decibels, film, music, speech

import vcnac
from vcnac.dsp import rates


@pytest.fixture(scope="module")
def tiny(tiny_model):
    return vcnac.load(tiny_model, device="cpu")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    samples=st.integers(1, 6000),
    rate=st.sampled_from([8000, 11025, 16000, 22050, 35467, 44100, 48000, 96000, 192000]),
    channels=st.sampled_from([1, 2, 6]),
)
@example(samples=1, rate=192000, channels=2)
@example(samples=1919, rate=48000, channels=1)
@example(samples=1920, rate=48000, channels=6)
@example(samples=1921, rate=48000, channels=1)
@example(samples=1418, rate=35467, channels=1)
@example(samples=1419, rate=35467, channels=1)
def test_any_length_returns_exactly(tiny, samples, rate, channels):
    audio = np.random.default_rng(samples).uniform(-0.5, 0.5, (channels, samples))
    codes = tiny.encode(audio, rate)
    assert codes.tokens.shape == (26, -(-samples * 25 // rate))
    assert (codes.sample_rate, codes.samples) == (rate, samples)
    decoded = tiny.decode(codes)
    assert decoded.shape == (channels, samples)
    assert decoded.isfinite().all()


def test_a_frame_is_314_bits_in_every_layout(codec):
    assert sum(rates.token_bits(26)) == 314
    for channels, layout in ((1, "mono"), (2, "stereo"), (6, "5.1")):
        codes = codec.encode(clip(channels, 1), RATE)
        assert (codes.layout, codes.bitrate, codes.tokens.shape) == (layout, 7.85, (26, 25))
        assert codes.tokens[0].max() < 16384 and codes.tokens[1:].max() < 4096 and codes.tokens.min() >= 0


def test_tokens_and_layout_are_all_that_decoding_needs(codec):
    codes = codec.encode(music(1), RATE)
    bare = vcnac.Codes(codes.tokens.numpy().astype(np.uint16), layout="stereo")
    assert torch.equal(codec.decode(bare), codec.decode(codes))


def test_in_v1_a_lower_rate_is_a_prefix_of_a_higher_one(first_codec):
    tokens = first_codec.encode(music(0.5), RATE, codebooks=80).tokens
    for codebooks in (1, 4, 10, 26, 45):
        assert torch.equal(
            first_codec.encode(music(0.5), RATE, codebooks=codebooks).tokens, tokens[:codebooks]
        )


def test_any_tokens_decode_at_every_prefix(codec):
    tokens = torch.randint(4096, (80, 3), generator=torch.Generator().manual_seed(0))
    tokens[0] += 8192
    for codebooks in range(1, 81):
        decoded = codec.decode(vcnac.Codes(tokens[:codebooks], "stereo"))
        assert decoded.shape == (2, 3 * 1920) and decoded.isfinite().all() and decoded.any()


@pytest.mark.parametrize(("bitrate", "codebooks"), [(0.35, 1), (4, 13), (7.85, 26), (8, 27), (24, 80)])
def test_bitrate_picks_the_nearest_number_of_codebooks(tiny, bitrate, codebooks):
    assert len(tiny.encode(speech(0.1), RATE, bitrate=bitrate).tokens) == codebooks


def test_a_tuple_is_a_batch_too(tiny):
    batch = tiny.encode((speech(0.1)[0], speech(0.1)[0]), RATE)
    assert [decoded.shape for decoded in tiny.decode(tuple(batch))] == [(1, 4800)] * 2


def test_numpy_integers_do_not_overflow(tiny):
    assert vcnac.Codes(np.zeros((1, 90_000), int), "mono", np.int32(RATE)).samples == 3600 * RATE
    assert tiny.decode(tiny.encode(speech(0.1), np.uint32(RATE))).shape == (1, 4800)


def test_loading_leaves_the_random_state_alone(tiny_model):
    state = torch.get_rng_state()
    vcnac.load(tiny_model)
    assert torch.equal(torch.get_rng_state(), state)


def test_other_layouts_follow_bs775(codec):
    codes = codec.encode(film(0.5), RATE)
    left, right, centre, _, left_rear, right_rear = codec.decode(codes)
    stereo = torch.stack([left + (centre + left_rear) * 0.5**0.5, right + (centre + right_rear) * 0.5**0.5])
    assert torch.allclose(codec.decode(codes, layout="stereo"), stereo, atol=1e-5)
    assert torch.allclose(codec.decode(codes, layout="mono")[0], stereo.sum(0) * 0.5**0.5, atol=1e-5)

    codes = codec.encode(speech(0.5), RATE)
    surround = codec.decode(codes, layout="5.1")
    assert torch.equal(surround[2], codec.decode(codes)[0])
    assert not surround[[0, 1, 3, 4, 5]].any()


def test_quad_rides_in_surround(codec):
    quad = np.zeros((4, RATE), np.float32)
    quad[3] = speech(1)
    decoded = codec.decode(codec.encode(quad, RATE, layout="quad"))
    assert len(decoded) == 4 and decibels(decoded, 1).argmax() == 3


@pytest.mark.parametrize(
    ("audio", "options", "message"),
    [
        (np.zeros((100, 2)), {}, "transpose"),
        (np.zeros((8, 100)), {}, "mono, stereo or 5.1"),
        (np.zeros((1, 2, 100)), {}, r"\[channels, samples\]"),
        (np.zeros(0), {}, "no samples"),
        (np.zeros(100, np.int16), {}, "floating point"),
        (np.array([0, np.nan]), {}, "NaN"),
        (np.array([0, -np.inf]), {}, "infinite"),
        (np.array([0, 32767.0]), {}, "full scale is 1"),
        (np.zeros(100), {"layout": "stereo"}, "2 channels, not 1"),
        (np.zeros(100), {"layout": "9.9"}, "not supported"),
        (np.zeros(100), {"bitrate": 64}, "0.35 to 24.05"),
        (np.zeros(100), {"bitrate": float("nan")}, "not possible"),
        (np.zeros(100), {"codebooks": 81}, "1 to 80"),
        (np.zeros(100), {"codebooks": 2.5}, "whole number"),
        (np.zeros(100), {"codebooks": 8, "bitrate": 4}, "not both"),
        (np.zeros(100), {"effort": 0}, "effort"),
        (np.zeros(100), {"sample_rate": 0}, "sample rate"),
    ],
)
def test_wrong_arguments_are_named(tiny, audio, options, message):
    with pytest.raises(ValueError, match=message):
        tiny.encode(audio, **{"sample_rate": RATE} | options)


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        (np.zeros((26, 4)), {}, "integers"),
        (torch.zeros(26, 4), {}, "integers"),
        (np.zeros((0, 4), int), {}, "1 or more"),
        (np.zeros(4, int), {}, r"\[codebooks, frames\]"),
        ([[0, 16384]], {}, "frame 1 is outside codebook 0"),
        ([[0], [4096]], {}, "outside codebook 1"),
        ([[-1]], {}, "outside"),
        ([[0, 0]], {"samples": 1920}, "cannot hold"),
        ([[0]], {"layout": "9.9"}, "not supported"),
    ],
)
def test_wrong_codes_are_named(tokens, options, message):
    with pytest.raises(ValueError, match=message):
        vcnac.Codes(tokens, **{"layout": "mono"} | options)


@pytest.mark.parametrize("device", ["abacus", "meta", "hpu"])
def test_a_wrong_device_is_named(tiny_model, device):
    with pytest.raises(ValueError, match=f"cannot use the device '{device}'"):
        vcnac.load(tiny_model, device=device)
