"""A list is coded as its items are alone, in few calls of the model, however the chunks are run."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch
from sounds import RATE, film, music, si_sdr, speech

import vcnac
from vcnac.runtime import chunks, resampling
from vcnac.runtime.chunks import Handover
from vcnac.runtime.devices import exact_turn_on_gpu


@pytest.fixture(params=["side by side", "in turn"])
def schedule(request, monkeypatch):
    """Returns what switches to two threads and small chunks, run as on a CPU or as on a GPU."""
    threads, settings = torch.get_num_threads(), [2]
    torch.set_num_threads(1)

    def switch():
        # Only pretended: on a busy machine, an operation split over two threads is very slow.
        monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
        monkeypatch.setattr(torch, "set_num_threads", settings.append)
        monkeypatch.setattr(chunks, "CPU_CHUNK", 30)
        monkeypatch.setattr(resampling, "PIECE_SAMPLES", 10_000)
        if request.param == "in turn":
            monkeypatch.setattr(chunks, "run", chunks.run_in_turn)

    yield switch
    monkeypatch.undo()
    torch.set_num_threads(threads)
    assert settings[-1] == 2


def spy_on(model, method, monkeypatch, observe):
    real = getattr(model, method)

    def spy(given, count, state, *rest):
        observe(given, state)
        return real(given, count, state, *rest)

    monkeypatch.setattr(model, method, spy)


@pytest.mark.parametrize("rate", [RATE, 44100])
def test_each_clip_is_encoded_as_it_is_alone(codec, schedule, rate):
    clips = [speech(0.3)[0], torch.from_numpy(music(0.9)), film(0.2), speech(0.35)[:, ::-1].astype(float)]
    alone = [codec.encode(audio, rate) for audio in clips]
    schedule()
    for audio, codes, expected in zip(clips, codec.encode(clips, rate), alone, strict=True):
        assert (codes.layout, codes.samples) == (expected.layout, expected.samples)
        # A floating-point tie may change a token, and so the detail of the frames after it.
        assert (codes.tokens[:5] == expected.tokens[:5]).float().mean() > 0.97
        scores = [si_sdr(audio, decoded) for decoded in codec.decode([codes, expected])]
        assert scores[0] == pytest.approx(scores[1], abs=0.15)


@pytest.mark.parametrize("layout", [None, "stereo"])
def test_each_item_is_decoded_as_it_is_alone(codec, schedule, layout):
    tokens = codec.encode(music(0.8), RATE).tokens
    coded = [
        vcnac.Codes(tokens, "stereo", 44100, 35_000),
        vcnac.Codes(tokens[:, :6], "mono"),
        vcnac.Codes(tokens[:, 2:7], "mono", 8000, 1501),
        vcnac.Codes(tokens[:, 4:10], "mono", 96000),
        vcnac.Codes(tokens[:9, :6], "mono"),
        vcnac.Codes(tokens[:, :1], "quad"),
        vcnac.Codes(tokens[:, 1:2], "5.1"),
        vcnac.Codes(tokens[:, :0], "stereo"),
    ]
    alone = [codec.decode(codes, layout=layout) for codes in coded]
    schedule()
    for decoded, expected in zip(codec.decode(coded, layout=layout), alone, strict=True):
        torch.testing.assert_close(decoded, expected, atol=1e-4, rtol=0)


def test_short_clips_share_calls_and_are_hardly_padded(codec, monkeypatch):
    shapes = []
    spy_on(codec.model, "decode", monkeypatch, lambda tokens, state: shapes.append(tokens.shape))
    monkeypatch.setattr(chunks, "CPU_CHUNK", 100)
    lengths = [*np.random.default_rng(0).integers(1, 8, 40), 60]
    codec.decode([vcnac.Codes(np.ones((1, frames), int), "mono") for frames in lengths])
    sizes = [clips * frames for clips, frames, _ in shapes]
    assert len(sizes) <= 6 and max(sizes) <= 100
    assert sum(sizes) < 1.25 * (sum(lengths) + 2 * len(lengths))  # Two more frames bring out the last one.


def test_a_models_margins_count_towards_a_batchs_size(codec, monkeypatch):
    sizes = []

    def encode(audio, codebooks, state, effort, counts):
        sizes.append(audio.numel() // 1920)
        return torch.zeros(len(audio), 1, codebooks, dtype=torch.long)

    monkeypatch.setattr(codec.model, "margin", 11 * 1920)  # as in the waveform presets
    monkeypatch.setattr(codec.model, "encode", encode)
    codec.encode([speech(0.04)] * 100, RATE)
    assert max(sizes) <= chunks.CPU_CHUNK


def test_what_finished_chunks_held_is_let_go(codec, schedule, monkeypatch):
    alive, counts = weakref.WeakValueDictionary(), []

    def observe(tokens, state):
        alive[id(state.after)] = state.after
        counts.append(len(alive))

    spy_on(codec.model, "decode", monkeypatch, observe)
    schedule()
    codec.decode([vcnac.Codes(np.ones((1, 15), int), "mono")] * 14)
    assert len(counts) == 14 and max(counts) <= 7


def test_a_failed_chunk_does_not_leave_the_others_waiting(codec, schedule, monkeypatch):
    def fail_at_first(audio, state):
        if not isinstance(state.before, Handover):
            raise MemoryError

    spy_on(codec.model, "encode", monkeypatch, fail_at_first)
    schedule()
    with pytest.raises(MemoryError):
        codec.encode(film(2), RATE)


def test_a_chunk_waits_for_one_tensor_and_not_for_the_whole_chunk_before_it():
    handover, tensor = Handover(), torch.ones(1)
    with ThreadPoolExecutor(2) as pool, closing(handover):
        early, never = (pool.submit(handover.__getitem__, name) for name in ("early", "never"))
        handover["early"] = tensor
        assert early.result(60) is tensor and not never.done()
    assert isinstance(never.exception(), KeyError)


def test_a_wrong_item_is_named_by_its_place(codec):
    with pytest.raises(ValueError, match=r"item 1 of the list: .*NaN"):
        codec.encode([speech(0.1), np.array([0, np.nan])], RATE)
    with pytest.raises(ValueError, match=r"item 0 of the list: .*takes Codes"):
        codec.decode([np.zeros((26, 4), int)] * 2)


def test_an_empty_list_gives_an_empty_list(codec):
    assert codec.encode([], RATE) == codec.decode([]) == []


def test_tf32_is_off_only_while_the_model_runs():
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    with exact_turn_on_gpu():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == "tf32" and torch.backends.cudnn.allow_tf32
