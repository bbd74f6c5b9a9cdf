"""What the shipped weights do with real and awkward sound."""

from itertools import pairwise

import numpy as np
import pytest
from sounds import RATE, clip, decibels, music, round_trip, si_sdr, speech

import vcnac


@pytest.mark.parametrize(("channels", "least"), [(1, 11), (2, 8), (6, 6)])
def test_recordings_return_close_and_at_their_level(codec, channels, least):
    audio = clip(channels)
    decoded = round_trip(codec, audio)
    assert si_sdr(audio, decoded) > least
    assert decibels(decoded) == pytest.approx(decibels(audio), abs=1)


def test_more_codebooks_sound_better(codec):
    audio = speech(1)
    decoded = [round_trip(codec, audio, codebooks=n) for n in (6, 9, 13, 20, 26, 39, 80, 160, 427)]
    assert all(worse < better for worse, better in pairwise(si_sdr(audio, y) for y in decoded))


def test_a_longer_prefix_sounds_better(codec):
    audio = speech()
    tokens = codec.encode(audio, RATE, codebooks=80).tokens
    decoded = [codec.decode(vcnac.Codes(tokens[:n], "mono")) for n in (6, 13, 15, 20, 26, 39, 52, 80)]
    assert all(worse < better for worse, better in pairwise(si_sdr(audio, y) for y in decoded))


@pytest.mark.parametrize("speaker", range(6))
@pytest.mark.parametrize("source", [speech, music])
def test_a_lone_sound_stays_in_its_speaker(codec, source, speaker):
    audio = np.zeros((6, RATE), np.float32)
    audio[speaker] = source(1)[0]
    levels = decibels(round_trip(codec, audio), 1)
    assert levels[speaker] == pytest.approx(decibels(audio[speaker]), abs=3)
    assert levels[speaker] > np.delete(levels, speaker).max() + 15


@pytest.mark.parametrize("channels", [1, 2, 6])
def test_digital_silence_stays_digital_silence(codec, channels):
    assert not round_trip(codec, np.zeros((channels, 9000), np.float32)).any()


def test_silence_between_sounds_stays_silent(codec):
    audio = np.concatenate([music(0.5), np.zeros((2, RATE), np.float32), music(0.5)], 1)
    assert not round_trip(codec, audio)[:, int(0.6 * RATE) : int(1.4 * RATE)].any()


@pytest.mark.parametrize("gain_db", [-60, -30, 12])
def test_quality_does_not_depend_on_gain(codec, gain_db):
    audio = speech()
    scaled = audio * 10 ** (gain_db / 20)
    assert si_sdr(scaled, round_trip(codec, scaled)) == pytest.approx(
        si_sdr(audio, round_trip(codec, audio)), abs=1
    )


def test_the_first_and_last_samples_are_coded(codec):
    audio = np.cos(2 * np.pi * 440 * np.arange(10 * 1920) / RATE)[None] / 2
    decoded = round_trip(codec, audio)
    for edge in (slice(0, 240), slice(-240, None)):
        assert decibels(audio[:, edge]) - decibels((decoded - audio)[:, edge]) > 8


@pytest.mark.parametrize("hertz", [60, 1000, 10_000, 15_500])
def test_a_tone_returns_as_a_tone(codec, hertz):
    audio = np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE)[None] / 4
    assert si_sdr(audio, round_trip(codec, audio)) > 14


@pytest.mark.parametrize("gains", [(1, 0), (0, 1), (1, -1), (1, 0.4)])
def test_a_panned_voice_keeps_its_place(codec, gains):
    audio = np.array(gains)[:, None] * speech()
    assert si_sdr(audio, round_trip(codec, audio)) > si_sdr(speech(), round_trip(codec, speech())) - 3


def test_more_effort_comes_closer(codec):
    audio = music()
    assert (
        si_sdr(audio, round_trip(codec, audio, effort=8))
        > si_sdr(audio, round_trip(codec, audio, effort=1)) + 0.1
    )


def test_a_rumble_returns_in_the_lfe_alone(codec):
    audio = np.zeros((6, RATE), np.float32)
    audio[3] = np.sin(2 * np.pi * np.array([[38], [61]]) * np.arange(RATE) / RATE).sum(0) / 5
    levels = decibels(round_trip(codec, audio), 1)
    assert levels[3] == pytest.approx(decibels(audio[3]), abs=2)
    assert np.delete(levels, 3).max() < -70
