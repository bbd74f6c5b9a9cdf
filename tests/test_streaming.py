"""Whole, chunked and streamed audio agree; the delay and the receptive field are as stated."""

import numpy as np
import pytest
import torch
from sounds import RATE, clip, decibels, music, si_sdr, speech

import vcnac
from vcnac import chunks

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


def test_audio_comes_out_at_most_65_ms_after_it_went_in(codec):
    encoder, decoder = codec.encoder(RATE, "mono"), codec.decoder(RATE, "mono")
    behind, delays = 0, []
    for piece in np.split(speech(0.3), 60, 1):
        behind += piece.shape[1]
        delays.append(behind)
        behind -= decoder.push(encoder.push(piece)).shape[1]
    assert max(delays) == 65 * RATE // 1000


@pytest.mark.parametrize("codebooks", [26, 80])
def test_a_late_start_catches_up_within_the_context(tiny_model, codebooks):
    codec, start = vcnac.load(tiny_model), 5
    codes = codec.encode(music(2.5), RATE, codebooks=codebooks)
    decoder = codec.decoder(RATE, "stereo", first_frame=start)
    late = torch.cat([decoder.push(codes.tokens[:, start:]), decoder.flush()], 1)
    error = (late[:, : codes.samples - start * 1920] - codec.decode(codes)[:, start * 1920 :]).abs()
    settled = error[:, codec.context_frames * 1920 :]
    assert error.max() > 1e-3 and settled.numel() and settled.max() < 1e-5


def test_decoding_survives_a_machine_that_rounds_differently(codec):
    codes = codec.encode(music(1), RATE)
    other = vcnac.load(device="cpu")
    generator = torch.Generator().manual_seed(0)
    for parameter in other.model.parameters():
        parameter.data *= 1 + 1e-4 * torch.randn(parameter.shape, generator=generator)
    expected = codec.decode(codes)
    assert decibels(expected) - decibels(other.decode(codes) - expected) > 60


def test_a_flushed_stream_takes_no_more(codec):
    encoder = codec.encoder(RATE, "mono")
    assert encoder.flush().shape == (26, 0)
    with pytest.raises(ValueError, match="flushed"):
        encoder.push(speech(0.1))


def test_a_stream_keeps_its_number_of_codebooks(codec):
    decoder = codec.decoder(RATE, "mono")
    decoder.push(np.zeros((26, 1), int))
    with pytest.raises(ValueError, match="26 codebooks, not 13"):
        decoder.push(np.zeros((13, 1), int))


@pytest.fixture
def two_threads(monkeypatch):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    monkeypatch.setattr(chunks, "CHUNK_STREAM_FRAMES", 14)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(threads)


def test_chunks_that_run_side_by_side_give_what_one_gives(codec, request):
    codes = codec.encode(music(1), RATE)
    whole = codec.decode(codes)
    request.getfixturevalue("two_threads")
    assert (codec.encode(music(1), RATE).tokens[:5] == codes.tokens[:5]).float().mean() > 0.97
    assert torch.allclose(codec.decode(codes), whole, atol=1e-4)


def test_a_failed_chunk_does_not_leave_the_others_waiting(two_threads):
    def work(start, stop, past):
        if start == 0:
            raise MemoryError
        return past.prepend(torch.zeros(stop - start), 1, 0)

    stream = chunks.Chunks(torch.device("cpu"))
    with pytest.raises(MemoryError):
        stream.run(work, 100, 1)
    with pytest.raises(RuntimeError, match="earlier chunk"):
        stream.run(lambda start, stop, past: work(1, 2, past), 1, 1)
