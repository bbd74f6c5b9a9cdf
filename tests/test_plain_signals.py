"""Signals whose right result is obvious, through the default model at the default rate."""

import numpy as np
import pytest
import soxr
from pesq import pesq
from scipy import signal
from sounds import RATE, decibels, eventful, round_trip, speech

TIME = np.arange(RATE // 2) / RATE


def tone_errors(codec, channels, tones):
    """In dB, for each (speaker, hertz)."""
    audio = np.zeros((channels, len(TIME)))
    for phase, (speaker, hertz) in enumerate(tones):
        audio[speaker] += 0.1 * np.sin(2 * np.pi * hertz * TIME + phase)
    source, decoded = (np.fft.rfft(x * np.hanning(len(TIME))) for x in (audio, round_trip(codec, audio)))
    near = [(speaker, np.abs(np.fft.rfftfreq(len(TIME), 1 / RATE) - hertz) < 30) for speaker, hertz in tones]
    return np.array([decibels(abs(decoded[at])) - decibels(abs(source[at])) for at in near])


@pytest.mark.parametrize(
    ("channels", "tones"),
    [
        (6, [(0, 440), (2, 1000)]),
        (6, [(0, 1000), (1, 1000), (2, 1000), (3, 100), (4, 1000), (5, 1000)]),
        (1, [(0, 1000), (0, 6000)]),
        (1, [(0, 17_000)]),
        (2, [(1, 2539), (0, 6917), (0, 6207)]),
        (6, [(2, 227), (4, 202), (5, 709)]),
        (6, [(2, 6754), (3, 10_570), (3, 11_475)]),
    ],
    ids=[
        "left and centre",
        "line-up",
        "low and high",
        "17 kHz",
        "low beside peaks",
        "three low",
        "three high",
    ],
)
def test_tones_return_at_their_level(codec, channels, tones):
    assert np.abs(tone_errors(codec, channels, tones)).max() < 3


@pytest.mark.parametrize("channels", [1, 2, 6])
def test_any_few_tones_return_at_their_level(codec, channels):
    rng = np.random.default_rng(0)
    for _ in range(20):
        tones = [(rng.integers(channels), 100 * 190 ** rng.random()) for _ in range(rng.integers(1, 4))]
        assert np.abs(tone_errors(codec, channels, tones)).max() < 3, tones


@pytest.mark.parametrize("pitches", [(300, 400, 500, 60, 700, 800), (440, 880, 660, 55, 1320, 1760)])
def test_a_tone_in_each_speaker_keeps_its_level_and_the_whole_s(codec, pitches):
    audio = 0.2 * np.sin(2 * np.pi * np.outer(pitches, TIME))
    decoded = round_trip(codec, audio)
    assert decibels(decoded) == pytest.approx(decibels(audio), abs=1)
    assert decibels(decoded, 1) == pytest.approx(decibels(audio, 1), abs=2)


@pytest.mark.parametrize("hertz", [700, 10_000, 17_000])
def test_a_tone_out_of_silence_is_there_from_its_start(codec, hertz):
    audio = (TIME > 0.205) * np.sin(2 * np.pi * hertz * TIME)[None] / 4
    start = slice(round(0.205 * RATE), round(0.235 * RATE))
    assert decibels(round_trip(codec, audio)[:, start]) == pytest.approx(decibels(audio[:, start]), abs=3)


@pytest.mark.parametrize("codebooks", [26, 80, 160])
def test_a_tone_that_stops_dead_does_not_burst(codec, codebooks):
    audio = eventful(2)[:, 117_120:145_920]
    decoded = codec.decode(codec.encode(audio, RATE, codebooks=codebooks)).numpy()
    assert np.abs(decoded).max() < 1.5 * np.abs(audio).max()


@pytest.mark.parametrize("codebooks", [8, 26])
def test_noise_returns_without_a_comb(codec, codebooks):
    """The networks work on patches of 200 Hz, and could shape each one alike."""
    audio = np.random.default_rng(0).standard_normal((1, 3 * RATE)) / 20
    decoded = codec.decode(codec.encode(audio, RATE, codebooks=codebooks)).numpy()
    _, power = signal.welch(decoded[0], RATE, nperseg=RATE // 10)
    assert np.ptp(10 * np.log10(power[200:460].reshape(-1, 20).mean(0))) < 1.5


def test_a_tone_over_the_top_level_is_not_turned_down(codec):
    audio = np.tile(15 * np.sin(2 * np.pi * 440 * TIME), (2, 1))
    assert decibels(round_trip(codec, audio)) == pytest.approx(decibels(audio), abs=1.5)


def test_an_offset_under_quiet_speech_costs_little(codec):
    def mean_pesq(offset):
        """Over a few levels, since one encoding's score varies by about 0.1."""
        voices = [speech(4) * 10 ** (level / 20) / speech(4).std() for level in (-43, -42.5, -42, -41.5, -41)]
        pairs = [(voice, round_trip(codec, voice + offset)) for voice in voices]
        return np.mean([pesq(16_000, *(soxr.resample(x[0], RATE, 16_000) for x in pair)) for pair in pairs])

    assert mean_pesq(0.05) > mean_pesq(0) - 0.15


def test_a_speaker_s_room_tone_stays_under_another_s_voice(codec):
    """In each fifth of a second, and more closely in pauses and soft words."""
    audio = np.zeros((6, 2 * RATE))
    audio[2], audio[4] = speech()[0], np.random.default_rng(0).normal(0, 1e-3, 2 * RATE)
    levels = decibels(round_trip(codec, audio)[4].reshape(10, -1), 1)
    errors, is_soft = np.abs(levels + 60), decibels(audio[2].reshape(10, -1), 1) < -22.5
    assert errors.max() < 6
    assert errors[is_soft].max() < 3
