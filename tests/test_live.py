"""Streams change rate, lose frames and share calls of the model."""

import re
import runpy
import select
import socket

import numpy as np
import pytest
import torch
from sounds import EXAMPLES, RATE, clip, decibels, music, si_sdr, speech

import vcnac
from vcnac.audio import read_audio, write_audio
from vcnac.dsp.rates import FRAME_SAMPLES, PAD, counts_of
from vcnac.packets import JitterBuffer, pack


@pytest.fixture(params=["codec", "first_codec"])
def either(request):
    return request.getfixturevalue(request.param)


def decoded(decoder, pieces):
    """A number stands for so many lost frames."""
    parts = [decoder.conceal(piece) if isinstance(piece, int) else decoder.push(piece) for piece in pieces]
    return torch.cat([*parts, decoder.flush()], 1)


def coded_at(codec, audio, counts):
    encoder, pieces = codec.encoder(RATE, "mono", gather=1), []
    for count, block in zip(counts, np.split(audio, len(counts), 1), strict=True):
        encoder.set_rate(count)
        pieces.append(encoder.push(block))
        assert len(pieces[-1]) == count == encoder.codebooks
    return [*pieces, encoder.flush()]


def test_a_change_of_rate_makes_no_click(either):
    tone = (0.3 * np.sin(2 * np.pi * 220 * np.arange(RATE * 4 // 5) / RATE)).astype(np.float32)[None]

    def roughness(pieces):
        audio = decoded(either.decoder(RATE, "mono"), pieces).numpy()
        assert si_sdr(tone, audio) > 10
        return np.abs(np.diff(audio[0, 4 * FRAME_SAMPLES : -2 * FRAME_SAMPLES], 2)).max()

    low, high = (either.encode(tone, RATE, codebooks=count).tokens for count in (13, 40))
    steady = max(map(roughness, ([low], [high], [high[:13]])))
    assert roughness(coded_at(either, tone, [40, 13, 40, 26, 13])) < 2 * steady
    cut = [frame[: (13, 40, 20)[number % 3]] for number, frame in enumerate(high.split(1, 1))]
    assert roughness(cut) < 2 * steady


def test_frames_of_any_counts_decode_alike_singly_and_together(either):
    tokens = either.encode(speech(0.4), RATE).tokens
    counts = torch.tensor([26, 26, 3, 9, 9, 0, 0, 26, 1, 13])
    padded = tokens.where(torch.arange(26)[:, None] < counts, PAD)
    singly = [frame[:count] if count else 1 for frame, count in zip(tokens.split(1, 1), counts, strict=True)]
    together = decoded(either.decoder(RATE, "mono"), [padded[:, :0], padded])
    assert together.shape == (1, 10 * FRAME_SAMPLES)
    assert torch.allclose(decoded(either.decoder(RATE, "mono", gather=1), singly), together, atol=1e-4)


def test_groups_share_a_new_rate_by_what_they_hold_now(codec):
    audio = np.zeros((2, RATE * 4 // 5), np.float32)
    audio[0, : RATE // 4], audio[1, RATE // 4 :] = speech(0.25), speech(0.55)
    encoder = codec.encoder(RATE, "discrete 2", gather=1)
    assert (counts_of(encoder.push(audio[:, : RATE // 2])).sum(0) == 52).all()
    encoder.set_rate(bitrate=7.9)
    counts = counts_of(encoder.push(audio[:, RATE // 2 :]))
    assert (counts.sum(0) == 26).all() and (counts[1] > 2 * counts[0]).all()


def test_a_lost_frame_keeps_time_fades_and_is_forgotten(either):
    tokens = either.encode(music(5.4), RATE).tokens
    whole = decoded(either.decoder(RATE, "stereo"), [tokens])
    heard = decoded(either.decoder(RATE, "stereo"), [tokens[:, :10], 25, tokens[:, 35:]])
    assert heard.shape == whole.shape
    assert decibels(heard[:, 30 * FRAME_SAMPLES : 34 * FRAME_SAMPLES]) < decibels(whole) - 20
    settled = (35 + either.context_frames) * FRAME_SAMPLES
    assert settled < whole.shape[1] and torch.allclose(heard[:, settled:], whole[:, settled:], atol=1e-3)


def test_a_model_that_cannot_conceal_repeats_a_frame_once(first_codec):
    tokens = first_codec.encode(speech(0.2), RATE).tokens
    repeated = torch.cat([tokens, tokens[:, -1:], 0 * tokens[:, :2]], 1)
    heard, expected = (decoded(first_codec.decoder(RATE, "mono"), x) for x in ([tokens, 2, 1], [repeated]))
    assert torch.allclose(heard, expected, atol=1e-4)


@pytest.mark.parametrize("layout", ["mono", "7.1"])
def test_a_stream_that_starts_with_a_loss_starts_in_silence(either, layout):
    heard = decoded(either.decoder(16000, layout), [0, 2])
    assert heard.shape[1] == 1280 and heard.abs().max() < 1e-4


def test_what_a_stream_refuses_leaves_it_as_it_was(either):
    tokens = either.encode(speech(0.2), RATE).tokens
    decoder, encoder = either.decoder(RATE, "mono"), either.encoder(RATE, "mono")
    for wrong in (
        lambda: decoder.push(np.zeros((500, 1), int)),
        lambda: decoder.push(np.zeros((2, 26, 1), int)),
        lambda: decoder.conceal(-1),
        lambda: encoder.set_rate(500),
        lambda: encoder.set_rate(13, bitrate=4),
        lambda: vcnac.step([decoder, decoder]),
    ):
        with pytest.raises(ValueError):
            wrong()
    assert torch.equal(torch.cat([encoder.push(speech(0.2)), encoder.flush()], 1), tokens)
    assert torch.equal(decoded(decoder, [tokens]), decoded(either.decoder(RATE, "mono"), [tokens]))


def test_a_variable_rate_stays_and_two_models_do_not_step_together(codec, first_codec):
    with pytest.raises(ValueError, match="variable rate"):
        codec.encoder(RATE, "mono", vbr=True).set_rate(13)
    with pytest.raises(ValueError, match="one codec"):
        vcnac.step([codec.decoder(RATE, "mono"), first_codec.decoder(RATE, "mono")])


CALLERS = [  # Channels, sample rate, codebooks, and the ticks at which each takes part.
    (1, RATE, 26, range(8)),
    (1, RATE, 26, range(2, 6)),
    (1, RATE, 9, range(3, 8)),
    (1, 16000, 60, [0, 1, 2, 5, 6, 7]),
    (1, 16000, 26, range(1, 8)),
    (2, 44100, 26, range(4, 8)),
    (2, 44100, 26, range(1, 7)),
]


def stepped(streams, inputs):
    """Each stream's results. Its input is a dictionary from a tick to a piece, or to None if lost."""
    results = {stream: [] for stream in streams}
    for tick in range(8):
        present = {stream: own[tick] for stream, own in zip(streams, inputs, strict=True) if tick in own}
        for stream, piece in present.items():
            stream.feed_lost() if piece is None else stream.feed(piece)
        for stream, result in zip(present, vcnac.step(present), strict=True):
            results[stream].append(result)
    return [torch.cat([*own, stream.flush()], -1) for stream, own in results.items()]


def test_streams_that_step_together_get_what_they_get_alone(either):
    encoders, decoders, sounds, frames, alone, heard = [], [], [], [], [], []
    for number, (channels, rate, codebooks, ticks) in enumerate(CALLERS):
        layout = ("mono", "stereo")[channels - 1]
        audio = clip(channels)[:, 5000 * number :][:, : len(ticks) * rate // 25]
        alone.append(either.encode(audio, rate, codebooks=codebooks).tokens)
        pieces = list(alone[-1].split(1, 1))
        pieces[number % 4], pieces[3] = None, pieces[3][:7]
        heard.append(decoded(either.decoder(rate, layout), [1 if x is None else x for x in pieces]))
        encoders.append(either.encoder(rate, layout, codebooks, gather=1))
        decoders.append(either.decoder(rate, layout, gather=1))
        sounds.append(dict(zip(ticks, np.split(audio, len(ticks), 1), strict=True)))
        frames.append(dict(zip(ticks, pieces, strict=True)))

    results = stepped(encoders + decoders, sounds + frames)
    # A floating-point tie may change a token, and so the detail of the frames after it.
    same = [(found == wanted).all(0) for found, wanted in zip(results, alone, strict=False)]
    assert all(own[0] for own in same) and torch.cat(same).float().mean() > 0.8
    for found, wanted in zip(results[len(CALLERS) :], heard, strict=True):
        assert torch.allclose(found, wanted, atol=1e-4)


def test_streams_at_any_positions_and_rates_share_one_call(codec, monkeypatch):
    decoders = [codec.decoder(RATE, "mono", gather=1) for _ in range(3)]
    tokens = codec.encode(speech(0.2), RATE).tokens
    decoders[0].push(tokens[:, :4])
    decoders[0].feed(tokens[:, 4:]), decoders[1].feed(tokens[:9, :1]), decoders[2].feed_lost()
    calls, decode = [], codec.model.decode
    monkeypatch.setattr(codec.model, "decode", lambda x, *rest: calls.append(len(x)) or decode(x, *rest))
    vcnac.step(decoders)
    assert calls == [3] and vcnac.step([]) == []


def test_the_udp_example_mends_most_of_what_is_lost(tmp_path, capsys):
    source, output = tmp_path / "said.wav", tmp_path / "heard.wav"
    write_audio(source, said := speech(1.6), RATE, vcnac.layouts.MONO)
    runpy.run_path(EXAMPLES / "udp_link.py")["main"](str(source), str(output), "0.3")
    concealed, frames = map(int, re.findall(r"\d+", capsys.readouterr().out))
    assert frames == 40 and 0 < concealed < 8
    assert si_sdr(said, read_audio(output)[0]) > 0


def test_the_udp_example_takes_the_widest_packets_and_conceals_those_of_another_layout(codec):
    example, buffer = runpy.run_path(EXAMPLES / "udp_link.py"), JitterBuffer()
    wide = torch.ones(64, 26, 1, dtype=torch.long)
    with socket.socket(type=socket.SOCK_DGRAM) as inbox:
        inbox.bind(("127.0.0.1", 0))
        inbox.setblocking(False)
        inbox.sendto(example["NUMBER"].pack(0) + pack(wide), inbox.getsockname())
        assert select.select([inbox], [], [], 10)[0]
        example["receive"](inbox, buffer)
    tokens = buffer.take()
    assert tokens.equal(wide)
    _, was_lost = example["play"](codec.decoder(RATE, "mono"), tokens)
    assert was_lost
