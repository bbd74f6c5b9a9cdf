"""Variable rates, and groups that share a rate. The model is untrained: rate control does not ask it."""

import io

import numpy as np
import pytest
import torch
from conftest import TINY, lively_model
from hypothesis import given, settings
from hypothesis import strategies as st
from sounds import RATE, clip, speech

import vcnac
from vcnac import container
from vcnac.audio import read_audio, write_audio
from vcnac.dsp.rates import PAD, Rate, counts_of, frame_bits, frame_count
from vcnac.files import DecodeOptions, decode_file, encode_file, read_codes
from vcnac.layouts import MONO, layout_named
from vcnac.runtime.rate_control import VariableRate, rate_control
from vcnac.runtime.resampling import Stretch
from vcnac.storage.settings import updated
from vcnac.tokens import crop, pad_batch, quantised_latent, write_store
from vcnac.train.config import preset_named

quick = settings(max_examples=6, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def varying():
    """Without pulses, whose phase magnifies rounding."""
    sizes = {name: getattr(TINY, name) for name in ("width", "attention_heads", "patch_width")}
    config = updated(preset_named("v2").model, sizes | {"closed_loop": {"pulse_tokens": (0, 1)}})
    return vcnac.Codec(lively_model(config, 0.003).eval(), "0" * 32)


def talk(seconds, seed):
    """Phrases at any level, parted by room tone or digital silence."""
    rng, phrase, parts = np.random.default_rng(seed), speech(3).ravel(), []
    while sum(map(len, parts)) < seconds * RATE:
        parts += [phrase * rng.uniform(0.1, 1), rng.normal(0, rng.choice([0, 1e-4]), rng.integers(3 * RATE))]
    return np.concatenate(parts)[None, : round(seconds * RATE)].astype(np.float32)


def allotted(codec, audio, layout, rate, piped=False):
    """The counts that `audio` gets, and the bitrate of its file."""
    control, stretch = rate_control(codec.model, layout, rate), Stretch(audio, RATE)
    frames = range(frame_count(stretch.stop, RATE))
    if not piped:
        control.survey(stretch, frames)
    tokens = control.allot(stretch, frames, frames.stop)
    header = container.Header(codec.model_id, layout, RATE, control.codebooks, varies=True)
    header.first_samples.extend(bytes(header.edge_bytes))
    writer = container.Writer(io.BytesIO(), header)
    writer.write(tokens.reshape(header.shape(-1)))
    writer.finish(stretch.stop)
    return counts_of(tokens), 8 * writer.size * RATE / stretch.stop / 1000


@quick
@given(seed=st.integers(0, 99), bitrate=st.just(7.85) | st.floats(3, 48), piped=st.booleans())
def test_a_file_s_average_is_within_two_percent(varying, seed, bitrate, piped):
    audio = talk(61 if piped else 5.01, seed)
    assert allotted(varying, audio, MONO, Rate(bitrate, vbr=True), piped)[1] == pytest.approx(bitrate, 0.02)


@pytest.mark.parametrize("piped", [False, True])
def test_pauses_and_digital_silence_cost_next_to_nothing(varying, piped):
    phrase, room = speech(3).ravel(), np.random.default_rng(0).normal(0, 1e-4, 2 * RATE)
    audio = np.concatenate([phrase, room, phrase, 0 * room, phrase])[None]
    (counts,), _ = allotted(varying, audio, MONO, Rate(vbr=True), piped)
    assert 1 <= counts[80:120].min() <= counts[80:120].max() <= 5
    assert counts[201:249].tolist() == [1] + [0] * 47


@settings(quick, max_examples=12)
@given(seed=st.integers(0, 999), rate=st.sampled_from([16_000, 44_100, RATE]), bitrate=st.floats(0.7, 48))
def test_only_digital_silence_after_digital_silence_gets_no_tokens(varying, seed, rate, bitrate):
    rng, layout = np.random.default_rng(seed), layout_named("discrete 2")
    levels, offsets = (
        rng.choice([0, 0, 0, 1e-9, 1e-4, 0.1], (2, 12, 1)),
        rng.choice([0, 0, 0, 0.1], (2, 12, 1)),
    )
    audio = (rng.normal(size=(2, 12, rate // 5)) * levels + offsets).reshape(2, -1).astype(np.float32)
    control, stretch = rate_control(varying.model, layout, Rate(bitrate, vbr=True)), Stretch(audio, rate)
    counts = counts_of(control.allot(stretch, range(60), 60))
    # The model's window reaches into each neighbour.
    sounds = np.pad(audio.reshape(2, 60, -1).any(-1), [(0, 0), (1, 1)])
    sounds = sounds[:, :-2] | sounds[:, 1:-1] | sounds[:, 2:]
    has_stopped = ~sounds & np.pad(sounds, [(0, 0), (1, 0)])[:, :-1]
    assert (counts[sounds] >= 1).all() and (counts[has_stopped] == 1).all()
    assert not counts[~sounds & ~has_stopped].any()


@pytest.mark.parametrize("silence", [30, 55])
def test_a_pipe_that_ends_in_long_silence_keeps_its_average(varying, silence):
    audio = np.pad(np.tile(speech(3).ravel(), (1, 12)), [(0, 0), (0, silence * RATE)])
    assert allotted(varying, audio, MONO, Rate(vbr=True), piped=True)[1] == pytest.approx(7.85, 0.02)


def test_a_stream_waits_through_silence_and_gives_the_same_counts_in_any_pieces(varying, monkeypatch):
    monkeypatch.setattr(VariableRate, "look_ahead", 5)
    audio = np.pad(speech(0.6), [(0, 0), (0, RATE)])
    counts = []
    for pieces in (1, 20):
        encoder = varying.encoder(RATE, "mono", vbr=True, gather=1)
        early = torch.cat([*map(encoder.push, np.array_split(audio, pieces, 1))], -1)
        assert early.shape[-1] == 39 - 20
        counts.append(counts_of(torch.cat([early, encoder.flush()], -1)).tolist())
    assert counts[0] == counts[1] and counts[0][16:] == [1] + [0] * 23


def test_the_counts_and_the_framing_take_under_two_percent(varying):
    counts, bitrate = allotted(varying, np.tile(speech(3).ravel(), (1, 20)), MONO, Rate(vbr=True))
    assert bitrate < 1.02 * frame_bits(counts).mean() * 25 / 1000


def test_groups_share_a_constant_rate_by_need(varying):
    audio = np.zeros((8, 10 * RATE), np.float32)
    audio[0, : 5 * RATE], audio[6, 5 * RATE :] = (
        np.tile(speech(2.5).ravel(), 2),
        np.tile(speech(2.5).ravel(), 2),
    )
    counts, bitrate = allotted(varying, audio, layout_named("7.1"), Rate())
    assert (counts.sum(0) == 52).all() and 15.7 < bitrate < 1.02 * 15.7
    assert counts[0, :120].min() > 45 and counts[1, 130:].min() > 45
    uneven = np.array([[1], [0.003]]) * speech(2).ravel()
    assert allotted(varying, uneven, layout_named("discrete 2"), Rate())[0][1].min() >= 13


@pytest.mark.parametrize(("layout", "vbr"), [("stereo", True), ("6.1", False), ("ambisonic 1", True)])
def test_clips_streams_and_files_agree(varying, tmp_path, layout, vbr):
    layout = layout_named(layout)
    audio = np.tile(clip(2, 0.6), (4, 1))[: layout.channels]
    audio[:, :9000] = audio[:, -1000:] = 0  # A file would ease an edge that sounds.
    codes = varying.encode(audio, RATE, layout=layout, bitrate=12, vbr=vbr)
    assert codes.counts.shape == (*codes.tokens.shape[:-2], 15) and len(codes.counts.unique()) > 1
    assert codes.bitrate == pytest.approx(12, 0.06)
    decoded = varying.decode(codes)

    encoder = varying.encoder(RATE, layout, bitrate=12, vbr=vbr, gather=4)
    tokens = torch.cat([*map(encoder.push, np.array_split(audio, 5, 1)), encoder.flush()], -1)
    assert torch.equal(counts_of(tokens), codes.counts) and (tokens == codes.tokens).float().mean() > 0.9
    decoder = varying.decoder(RATE, layout)
    streamed = torch.cat([*map(decoder.push, codes.tokens.split(6, -1)), decoder.flush()], 1)
    torch.testing.assert_close(streamed, decoded, atol=1e-4 * decoded.abs().max(), rtol=0)

    source, coded, back = (tmp_path / name for name in ("a.wav", "a.vcn", "b.wav"))
    write_audio(source, audio, RATE, layout)
    encode_file(varying, source, coded, bitrate=12, vbr=vbr)
    assert torch.equal(read_codes(coded).counts, codes.counts)
    decode_file(varying, coded, back, DecodeOptions(start=0.2))
    wanted = varying.decode(read_codes(coded))[:, 9600:]
    np.testing.assert_allclose(read_audio(back)[0], wanted, atol=1e-4 * wanted.abs().max())


def test_the_token_helpers_keep_counts_and_groups(varying, tmp_path):
    wide = varying.encode(np.tile(clip(2, 0.2), (4, 1)), RATE, layout="7.1")
    assert torch.equal(crop(wide, 1, 3).counts, wide.counts[:, 1:4])
    batch = pad_batch([wide, crop(wide, 0, 2)])
    assert torch.equal(batch.tokens[0], wide.tokens) and (batch.tokens[1, ..., 2:] == PAD).all()
    assert quantised_latent(varying, wide).shape[:2] == (2, 5)
    write_store(tmp_path, [("a", wide), ("b", varying.encode(speech(0.2), RATE))])
    store = vcnac.TokenStore(tmp_path)
    assert store.codebooks == 26 and torch.equal(store[0].tokens, wide.tokens)


def test_v1_refuses_varying_counts_by_name():
    v1 = vcnac.load("v1", "cpu")
    with pytest.raises(ValueError, match=r"variable bitrate.*v1"):
        v1.encode(speech(0.2), RATE, vbr=True)
    with pytest.raises(ValueError, match=r"vary.*v1"):
        v1.decode(vcnac.Codes([[1, 1], [1, PAD]], "mono"))
    with pytest.raises(ValueError, match="outside codebook 0"):
        vcnac.Codes([[PAD], [1]], "mono")
