"""Whole, chunked and streamed audio agree; the delay and the receptive field are as stated."""

import numpy as np
import pytest
import soxr
import torch
from sounds import RATE, clip, decibels, music, si_sdr, speech

import vcnac
from vcnac.model.state import POSITION, StreamingState
from vcnac.runtime.resampling import Stretch, convert

LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1"}


def cut(data, rng, longest):
    edges = np.cumsum(rng.integers(0, longest, data.shape[1]))
    return np.split(np.asarray(data), edges[edges < data.shape[1]], 1)


@pytest.mark.parametrize(("channels", "rate"), [(1, 16000), (2, 44100), (6, 48000)])
def test_pieces_of_any_size_give_what_the_whole_gives(codec, channels, rate):
    rng, audio = np.random.default_rng(0), clip(channels, 1.5)
    codes = codec.encode(audio, rate)
    whole = codec.decode(codes)

    encoder = codec.encoder(rate, LAYOUTS[channels])
    tokens = torch.cat([*map(encoder.push, cut(audio, rng, 9000)), encoder.flush()], 1)
    # A floating-point tie may change a token, and so the detail of the frames after it.
    assert (tokens[:5] == codes.tokens[:5]).all(0).float().mean() >= 0.97
    streamed = codec.decode(vcnac.Codes(tokens, codes.layout, rate, codes.samples))
    assert si_sdr(audio, streamed) == pytest.approx(si_sdr(audio, whole), abs=0.15)

    decoder = codec.decoder(rate, LAYOUTS[channels])
    decoded = torch.cat([*map(decoder.push, cut(codes.tokens, rng, 6)), decoder.flush()], 1)
    assert torch.allclose(decoded[:, : codes.samples], whole, atol=1e-4)


@pytest.mark.parametrize(
    ("rate", "options", "milliseconds"),
    [(RATE, {"gather": 1}, 105), (RATE, {}, 265), (44100, {}, 270), (8000, {}, 290)],
)
def test_the_delay_is_as_stated(codec, rate, options, milliseconds):
    encoder, decoder = codec.encoder(rate, "mono", **options), codec.decoder(rate, "mono", **options)
    behind, delays = 0, []
    for piece in np.split(speech(1)[:, : rate // 1000 * 600], 600, 1):
        behind += piece.shape[1]
        delays.append(behind)
        behind -= decoder.push(encoder.push(piece)).shape[1]
    assert 1000 * max(delays) / rate == pytest.approx(milliseconds, abs=1)


@pytest.mark.parametrize("codebooks", [26, 80])
def test_a_late_start_catches_up_within_the_context(tiny_model, codebooks):
    codec, start = vcnac.load(tiny_model), 5
    codes = codec.encode(music(2.5), RATE, codebooks=codebooks)
    decoder = codec.decoder(RATE, "stereo", first_frame=start)
    late = torch.cat([decoder.push(codes.tokens[:, start:]), decoder.flush()], 1)
    error = (late[:, : codes.samples - start * 1920] - codec.decode(codes)[:, start * 1920 :]).abs()
    settled = error[:, codec.context_frames * 1920 :]
    assert error.max() > 1e-3 and settled.numel() and settled.max() < 1e-5


@pytest.mark.parametrize("rate", [RATE, 35467])
def test_a_stream_matches_the_whole_an_hour_after_its_start(codec, rate):
    """Only positions grow with time, so the stream is wound on instead of played."""
    tokens = codec.encode(speech(1), RATE).tokens
    streamed, joined = codec.decoder(rate, "mono"), codec.decoder(rate, "mono", first_frame=90_000)
    whole = torch.cat([joined.push(tokens), joined.flush()], 1)
    streamed._frames_done = streamed._histories[1].state[POSITION][0] = 90_000
    pieces = torch.cat([*map(streamed.push, tokens.split(7, 1)), streamed.flush()], 1)
    assert whole.abs().max() > 0.01
    assert torch.allclose(pieces[:, -whole.shape[1] :][:, 200:], whole[:, 200:], atol=1e-4)


@pytest.mark.parametrize("name", ["v1", "v2"])
@torch.no_grad()
def test_the_states_of_streams_at_different_positions_join_into_one_batch(name):
    codec = vcnac.load(name, "cpu")
    tokens = codec.encode(music(0.6), RATE).tokens.T[None]
    states, alone = [StreamingState(), StreamingState()], []
    for state, frames in zip(states, (3, 8), strict=True):
        codec.model.decode(tokens[:, :frames], 2, state)
        alone.append(codec.model.decode(tokens[:, frames : frames + 4], 2, StreamingState(state.after)))
    joined = {name: torch.cat([state.after[name] for state in states]) for name in states[0].after}
    together = codec.model.decode(torch.cat([tokens[:, 3:7], tokens[:, 8:12]]), 2, StreamingState(joined))
    assert name != "v1" or joined[POSITION].tolist() == [3, 8]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=0)


def test_decoding_survives_a_machine_that_rounds_differently(codec):
    codes = codec.encode(music(1), RATE)
    other = vcnac.load(device="cpu")
    generator = torch.Generator().manual_seed(0)
    for parameter in other.model.parameters():
        parameter.data *= 1 + 1e-4 * torch.randn(parameter.shape, generator=generator)
    expected = codec.decode(codes)
    # That is a thousand times float32's rounding, and the pulses' phase sums the pitch over a second.
    assert decibels(expected) - decibels(other.decode(codes) - expected) > 45


def test_a_flushed_stream_takes_no_more(codec):
    encoder = codec.encoder(RATE, "mono")
    assert encoder.flush().shape == (26, 0)
    with pytest.raises(ValueError, match="flushed"):
        encoder.push(speech(0.1))


def test_an_interrupted_stream_refuses_to_go_on(codec, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    encoder = codec.encoder(RATE, "mono")
    monkeypatch.setattr(codec.model, "encode", interrupt)
    with pytest.raises(KeyboardInterrupt):
        encoder.push(speech(0.5))
    with pytest.raises(ValueError, match="interrupted"):
        encoder.push(speech(0.5))


def test_a_refused_piece_and_a_reused_buffer_leave_the_stream_as_it_was(codec):
    audio, encoder = speech(0.1), codec.encoder(RATE, "mono")
    buffer = audio.copy()
    assert encoder.push(buffer).shape == (26, 0)
    buffer[:] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        encoder.push(buffer)
    assert torch.equal(encoder.flush(), codec.encode(audio, RATE).tokens)


@pytest.mark.parametrize("options", [{"gather": 0}, {"gather": 0.5}, {"first_frame": -1}])
def test_wrong_stream_arguments_are_named(codec, options):
    with pytest.raises(ValueError, match="whole number"):
        codec.decoder(RATE, "mono", **options)


@pytest.mark.parametrize("rate", [1000, 8000, 35467, 44100, 192000])
def test_resampling_any_stretch_gives_what_resampling_the_whole_does(rate):
    for source_rate, target_rate in ((rate, RATE), (RATE, rate)):
        noise = np.random.default_rng(0).uniform(-1, 1, (2, 2 * source_rate)).astype(np.float32)
        after_silence = np.pad(noise, ((0, 0), (source_rate, 0)))
        whole = Stretch(soxr.resample(after_silence.T, source_rate, target_rate).T, target_rate, -target_rate)
        for start in (0, target_rate + 17, whole.stop - 300):
            part = Stretch(np.empty((2, 300), np.float32), target_rate, start)
            convert(Stretch(noise, source_rate), part)
            np.testing.assert_allclose(part.samples, whole.part(start, part.stop).samples, atol=2e-5)
