"""Sounds that codecs often get wrong. Those that we have no recording of are made here."""

import numpy as np
import pyloudnorm
import pytest
import soxr
from scipy import signal
from sounds import RATE, clip, decibels, film, music, round_trip, si_sdr, speech

import vcnac
from vcnac.layouts import LAYOUTS, layout_of, mix_matrix
from vcnac.model.shipped import SHIPPED

TIME = np.arange(2 * RATE) / RATE


def bursts(rng, count, decay_ms, band_hz):
    """Short resonant cracks at random moments."""
    hits = np.zeros(len(TIME))
    hits[rng.integers(RATE // 10, len(TIME) - RATE // 10, count)] = rng.uniform(0.3, 1, count)
    envelope = signal.lfilter([1], [1, -np.exp(-1000 / decay_ms / RATE)], hits)
    resonance = signal.butter(2, band_hz, "bandpass", fs=RATE, output="sos")
    return signal.sosfilt(resonance, envelope * rng.standard_normal(len(TIME)))


def sweep():
    return signal.chirp(TIME, 50, TIME[-1], 16_000, "logarithmic")[None] / 4


def castanets():
    return bursts(np.random.default_rng(0), 10, 3, (1500, 7000))[None] / 2


def applause():
    rng = np.random.default_rng(0)
    return np.stack([bursts(rng, 150, 6, (600, 4000)) for _ in range(2)]) / 5


def singing():
    """An open vowel with vibrato, stepping up a third."""
    pitch = np.where(TIME < 1, 330, 415) * 2 ** (np.sin(2 * np.pi * 5.5 * TIME) / 24)
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    source = sum(np.cos(harmonic * phase) / harmonic for harmonic in range(1, 30))
    formants = (signal.lfilter(*signal.iirpeak(hertz, 5, RATE), source) for hertz in (750, 1200, 2900))
    return sum(formants)[None] / 3


def whisper():
    """The speech's spectral envelope on noise."""
    noise = np.random.default_rng(0).standard_normal(speech().shape)
    envelope, carrier = (signal.stft(x, nperseg=128)[2] for x in (np.diff(speech(), prepend=0), noise))
    return 10 * signal.istft(np.abs(envelope) * carrier)[1]


def speech_over_music():
    return music() / 2 + speech()


def clipped():
    return (10 * speech()).clip(-1, 1)


def very_quiet():
    """A few steps of 16-bit audio."""
    return np.round(speech() * 100) / 2**15


def band_levels(audio):
    """In dB, [channels, octaves from 94 Hz to 12 kHz, steps of 43 ms]."""
    power = np.abs(signal.stft(audio, nperseg=4096)[2]) ** 2
    octaves = np.add.reduceat(power, 2 ** np.arange(3, 11), 1)[:, :-1]
    return 10 * np.log10(octaves + 1e-4 * octaves.mean())


@pytest.mark.parametrize(
    ("make", "least_si_sdr"),
    [
        (sweep, 9),
        (castanets, -1),
        (applause, -5),
        (singing, 11),
        (whisper, -5),
        (speech_over_music, 9),
        (clipped, 10),
        (very_quiet, 12),
    ],
)
@pytest.mark.parametrize(("model", "traded_db"), [("v1", 0), ("v2", 3)])
def test_channel_levels_spectrum_and_waveform_return(codec, model, traded_db, make, least_si_sdr):
    """v2 trades some of the waveform for band levels, and most where the sound is bursts of noise."""
    traded_db += 3 * ((model, make) == ("v2", castanets))
    audio = make()
    decoded = round_trip(codec.for_model(SHIPPED[model]), audio)
    assert decibels(decoded, 1) == pytest.approx(decibels(audio, 1), abs=2)
    assert np.abs(band_levels(decoded) - band_levels(audio)).mean() < 3
    assert si_sdr(audio, decoded) > least_si_sdr - traded_db


KNOWN_MISSES = {("v1", applause)}
"""The model card lists this."""


@pytest.mark.parametrize(
    "make", [sweep, castanets, applause, singing, whisper, speech_over_music, clipped, very_quiet]
)
@pytest.mark.parametrize("model", SHIPPED)
def test_loudness_returns_within_one_unit(codec, model, make, request):
    request.applymarker(pytest.mark.xfail((model, make) in KNOWN_MISSES, reason="a known miss", strict=True))
    codec = codec.for_model(SHIPPED[model])
    audio = make()
    gain, loudness = 0.1 / audio.std(), pyloudnorm.Meter(RATE).integrated_loudness  # above the meter's gate
    assert loudness(gain * round_trip(codec, audio).T) == pytest.approx(loudness(gain * audio.T), abs=1)


def test_each_octave_of_music_keeps_its_level(codec):
    audio = music(5)
    starts = np.fft.rfftfreq(audio.shape[1], 1 / RATE).searchsorted(44.2 * 2 ** np.arange(9))
    source, decoded = (
        np.add.reduceat(np.abs(np.fft.rfft(x)) ** 2, starts, 1).sum(0)
        for x in (audio, round_trip(codec, audio))
    )
    assert np.abs(10 * np.log10(decoded / source)).max() < 1.5


def test_each_audible_channel_of_a_film_keeps_its_level(codec):
    audio, audible = film(), [0, 1, 2, 4, 5]
    assert decibels(round_trip(codec, audio), 1)[audible] == pytest.approx(decibels(audio, 1)[audible], abs=1)


@pytest.mark.parametrize("at", [10_000, 10_480, 10_960, 11_440])
def test_little_is_heard_before_a_click(codec, at):
    audio = np.zeros((1, RATE // 2))
    audio[0, at] = 0.9
    energy = np.square(round_trip(codec, audio)[0])
    assert energy[: at - RATE // 100].sum() < 0.02 * energy.sum()


def test_nothing_is_invented_above_telephone_speech(codec):
    audio = soxr.resample(soxr.resample(speech()[0], RATE, 8000), 8000, RATE)
    hertz, power = signal.welch(round_trip(codec, audio)[0], RATE, nperseg=2048)
    assert power[hertz > 4500].sum() < 1e-5 * power.sum()


@pytest.mark.parametrize("layout", ["mono", "stereo", "5.1"])
@pytest.mark.parametrize("channels", [1, 2, 6])
def test_guide_tokens_decode_as_any_layout(codec, channels, layout):
    audio = clip(channels)
    tokens = codec.encode(audio, RATE, codebooks=codec.model.config.guide_tokens).tokens
    decoded = codec.decode(vcnac.Codes(tokens, layout)).numpy()
    wanted = mix_matrix(layout_of(channels), LAYOUTS[layout]) @ audio
    got, meant = (band_levels(x.sum(0, keepdims=True)) for x in (decoded, wanted))
    assert np.corrcoef(got.ravel(), meant.ravel())[0, 1] > 0.8
    assert decibels(decoded) == pytest.approx(decibels(wanted), abs=6)
