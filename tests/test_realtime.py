"""A traced codec's streams get what the plain one's do."""

import numpy as np
import pytest
import torch
from sounds import RATE, clip, speech

import vcnac
from vcnac.dsp.rates import FRAME_SAMPLES
from vcnac.realtime import traced
from vcnac.tokens import encode_latents

CASES = {"v2": ("mono", 1, 1, [26, 9, 1]), "v1": ("stereo", 2, 2, [26] * 3)}
"""The layout, its channels, `gather`, and each stream's codebooks."""


@pytest.fixture(scope="module", params=CASES)
def case(request):
    plain, (layout, _, gather, _) = vcnac.load(request.param, "cpu"), CASES[request.param]
    return plain, traced(plain, layout, gather=gather), *CASES[request.param]


def stepped(streams, inputs):
    """Each joins one step after the one before. A piece that is a number stands for so many lost frames."""
    results = {stream: [] for stream in streams}
    for tick in range(len(streams) + len(inputs[0]) - 1):
        present = {
            stream: pieces[tick - start]
            for start, (stream, pieces) in enumerate(zip(streams, inputs, strict=True))
            if 0 <= tick - start < len(pieces)
        }
        for stream, piece in present.items():
            stream.feed_lost(piece) if isinstance(piece, int) else stream.feed(piece)
        for stream, result in zip(present, vcnac.step(present), strict=True):
            results[stream].append(result)
    return [torch.cat(pieces, -1) for pieces in results.values()]


def test_streams_join_leave_and_lose_frames_without_pytorch(case, monkeypatch):
    plain, fast, layout, channels, gather, counts = case
    cuts = plain.model.margin + gather * FRAME_SAMPLES * np.arange(1, 6)
    sounds = [np.split(clip(channels)[:, start:], cuts, 1)[:-1] for start in (0, 5000, 10_000)]

    def encoded(codec):
        return stepped([codec.encoder(RATE, layout, count, gather=gather) for count in counts], sounds)

    def decoded(codec):
        return stepped([codec.decoder(44100, layout, first_frame=7, gather=gather) for _ in counts], frames)

    tokens = encoded(plain)
    frames = [list(each.split(gather, -1)) for each in tokens]
    frames[0][3] = frames[1][2] = frames[2][4] = gather
    heard = decoded(plain)
    monkeypatch.setattr(plain.model, "encode", None), monkeypatch.setattr(plain.model, "decode", None)

    # A floating-point tie may change a token, and so the detail of the frames after it.
    same = [(found == wanted).all(0) for found, wanted in zip(encoded(fast), tokens, strict=True)]
    assert all(own[0] for own in same) and torch.cat(same).float().mean() > 0.7
    assert heard[0].abs().max() > 0.01
    for found, wanted in zip(decoded(fast), heard, strict=True):
        assert torch.allclose(found, wanted, atol=1e-3)


def test_a_stream_carries_on_through_calls_that_were_not_traced(case):
    plain, fast, layout, channels, gather, _ = case
    tokens = plain.encode(clip(channels)[:, : 7 * gather * FRAME_SAMPLES], RATE, codebooks=40).tokens
    pieces = tokens.split([gather, 3 * gather, gather, gather, gather], -1)
    pieces = [piece[:count] for piece, count in zip(pieces, [26, 26, 26, 40, 26], strict=True)]
    decoders = (codec.decoder(RATE, layout, gather=1) for codec in (fast, plain))
    found, wanted = (torch.cat([*map(decoder.push, pieces), decoder.flush()], 1) for decoder in decoders)
    assert torch.allclose(found, wanted, atol=1e-3)


def test_it_is_still_the_whole_codec(case):
    plain, fast, _, channels, gather, _ = case
    for audio, effort in (clip(channels)[:, : gather * FRAME_SAMPLES], 4), (speech(0.2), 1):
        found, wanted = (codec.encode(audio, RATE, effort=effort) for codec in (fast, plain))
        assert found.tokens.equal(wanted.tokens) and found.model == wanted.model


def test_it_gives_latents_for_a_clip_of_the_traced_length(case):
    plain, fast, _, channels, gather, _ = case
    audio = clip(channels)[None, :, : gather * FRAME_SAMPLES]
    found, wanted = (encode_latents(codec, audio, RATE) for codec in (fast, plain))
    assert found.tokens.equal(wanted.tokens) and found.latent.equal(wanted.latent)


@pytest.mark.parametrize("wrong", [{"layout": "moon"}, {"codebooks": 500}, {"codebooks": 2.5}, {"gather": 0}])
def test_wrong_settings_are_refused(codec, wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        traced(codec, **{"layout": "mono"} | wrong)
