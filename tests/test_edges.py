"""Files that start or end in mid-sound."""

import io

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import butter, sosfilt
from sounds import RATE, decibels, music

from vcnac.audio import AudioReader, AudioWriter, FileFormat
from vcnac.files import DecodeOptions, decode_file, encode_file
from vcnac.files.edges import EdgeFader, restored
from vcnac.layouts import layout_of


def through_a_file(codec, audio, rate, **options):
    source, coded, decoded = io.BytesIO(), io.BytesIO(), io.BytesIO()
    with AudioWriter(source, rate, layout_of(len(audio)), FileFormat()) as writer:
        writer.write(audio)
    encode_file(codec, io.BufferedReader(io.BytesIO(source.getvalue())), coded)
    decode_file(codec, io.BytesIO(coded.getvalue()), decoded, DecodeOptions(**options))
    with AudioReader(io.BufferedReader(io.BytesIO(decoded.getvalue()))) as reader:
        return np.concatenate(list(reader.blocks()), 1)


def chord(seed, channels, rate):
    """It repeats every 0.4 s."""
    rng = np.random.default_rng(seed)
    hertz = 2.5 * np.round(np.array([88, 111, 132]) * 2 ** rng.uniform(-1.5, 1))[:, None]
    phases = 2 * np.pi * (hertz * np.arange(2 * rate // 5) / rate + rng.random((channels, 3, 1)))
    return 0.15 * np.sin(phases).sum(1)


def assert_no_click(before, after, rate):
    treble = sosfilt(
        butter(6, [3000, 16_000], "band", fs=rate, output="sos"), np.concatenate([before, after], 1)
    )
    near = treble[:, before.shape[1] - rate // 100 : before.shape[1] + rate // 100]
    assert np.abs(near).max() < 0.004  # Without the easing it is about 0.04.


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 999),
    channels=st.sampled_from([1, 2]),
    rate=st.sampled_from([44_100, 48_000]),
    cut=st.just(0.2) | st.floats(0.1, 0.3),
    is_loop=st.booleans(),
)
def test_a_held_chord_joins_without_a_click(codec, seed, channels, rate, cut, is_loop):
    audio, at = chord(seed, channels, rate), round(cut * rate)
    parts = [np.roll(audio, -at, 1)] if is_loop else np.split(audio, [at], 1)
    decoded = [through_a_file(codec, part, rate) for part in parts]
    before, after = decoded[0], decoded[-1]
    np.testing.assert_allclose(after[:, 0] - before[:, -1], audio[:, at] - audio[:, at - 1], atol=5e-4)
    assert_no_click(before, after, rate)


def test_a_loop_joins_in_another_layout_and_at_another_rate(codec):
    loop = through_a_file(codec, chord(0, 2, 44_100), 44_100, layout="mono", sample_rate=RATE)
    assert_no_click(loop, loop, RATE)


@pytest.mark.parametrize("pieces", [1, 70])
def test_easing_changes_only_the_edges_and_is_nearly_undone(pieces):
    audio, fader = music(1.2)[:, RATE:], EdgeFader(RATE)
    faded = np.concatenate(list(fader.faded(np.array_split(audio, pieces, 1))), 1)
    np.testing.assert_array_equal(faded[:, 241:-241], audio[:, 241:-241])
    assert np.abs(faded[:, [0, 1, -2, -1]]).max() < 1e-6
    back = restored(faded[:, :960], fader.first, np.eye(2), 1)
    assert decibels(back - audio[:, :960]) < decibels(audio[:, :960]) - 30


def test_an_attack_at_the_start_and_a_silent_end_are_left_alone():
    kick = 0.5 * np.sin(np.arange(4800) / 100)[None] * (np.arange(4800) < 3000)
    kick[0, 1] = 0.1
    fader = EdgeFader(RATE)
    np.testing.assert_array_equal(np.concatenate(list(fader.faded([kick])), 1), kick)
    assert fader.first == fader.last == b""


@pytest.mark.parametrize("kind", ["impulse", "impulse response", "click", "blip"])
def test_a_short_sound_at_an_edge_is_not_eased_away(kind):
    time, room = np.arange(4800), 0.05 * np.random.default_rng(0).standard_normal(4800)
    sound = {
        "impulse": 0.9 * (time == 0),
        "impulse response": 0.9 * (time == 0) + room * (time < 3000),
        "click": 0.8 * np.cos(0.4 * time) * np.exp(-time / 20),
        "blip": 0.8 * np.sin(0.13 * time) * np.exp(-time / 100),
    }[kind][None]
    for audio in (sound, sound[:, ::-1]):
        np.testing.assert_array_equal(np.concatenate(list(EdgeFader(RATE).faded([audio])), 1), audio)


@pytest.mark.parametrize(("rate", "band_rate", "output_rate"), [(RATE, 8000, 8000), (192_000, RATE, 192_000)])
def test_treble_that_the_output_lacks_makes_no_thump(rate, band_rate, output_rate):
    rng, time = np.random.default_rng(0), np.arange(rate // 20) / rate
    audio = 0.4 * np.sin(1000 * time + rng.uniform(0, 7, (16, 1))) + rng.normal(0, 0.04, (16, len(time)))
    fader = EdgeFader(rate)
    faded = np.concatenate(list(fader.faded([audio])), 1)
    heard = soxr.resample(soxr.resample(faded.T, rate, band_rate), band_rate, output_rate).T
    back = restored(heard[:, : output_rate // 50], fader.first, np.eye(16), rate / output_rate)
    np.testing.assert_allclose(back[:, 0], audio[:, 0], atol=1e-3)
    assert np.abs(back).max() < 1.25 * np.abs(audio).max()


def test_a_lost_edge_stays_silent():
    assert not restored(np.zeros((1, 960)), np.float16([0.5, 0.4]).tobytes(), np.eye(1), 1).any()
