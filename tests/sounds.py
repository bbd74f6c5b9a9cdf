"""Audio and measures that the model's tests share."""

from functools import cache
from pathlib import Path

import av
import numpy as np
import soxr

from vcnac.audio import read_audio

EXAMPLES = Path(__file__).parents[1] / "examples"
RATE = 48_000


@cache
def _example(name):
    audio, rate, _ = read_audio(EXAMPLES / f"{name}.flac")
    return soxr.resample(audio.T, rate, RATE).T


def speech(seconds=2.0):
    return _example("speech")[:, RATE : RATE + int(seconds * RATE)].copy()


def music(seconds=2.0):
    return _example("music")[:, : int(seconds * RATE)].copy()


def film(seconds=2.0):
    front = music(seconds)
    return np.concatenate([front / 2, speech(seconds), np.zeros_like(front[:1]), front[::-1, ::-1] / 10])


def clip(channels, seconds=2.0):
    return {1: speech, 2: music, 6: film}[channels](seconds)


def eventful(channels):
    """4.3 s with a silence, a quiet stretch and a loud tone in each higher focus. Frozen files hold it."""
    audio, time = clip(channels, 4.3), np.arange(RATE // 5) / RATE
    audio[:, 30_000:42_000] = 0
    audio[:, 60_000:80_000] /= 30
    for start, hertz in ((100_000, 6_500), (130_000, 10_500), (160_000, 14_500)):
        audio[0, start : start + len(time)] += 0.4 * np.sin(2 * np.pi * hertz * time)
    return audio


def decibels(audio, axis=None):
    return 10 * np.log10(np.square(np.asarray(audio, float)).mean(axis) + 1e-30)


def si_sdr(source, decoded):
    x, y = (np.asarray(audio, float).ravel() for audio in (source, decoded))
    target = x * (x @ y) / (x @ x)
    return decibels(target) - decibels(y - target)


def round_trip(codec, audio, rate=RATE, **options):
    return codec.decode(codec.encode(audio, rate, **options)).numpy()


def write_two_tracks(path):
    """Each lasts 0.8 s, with a gap from 0.1 to 0.4 s."""
    with av.open(path, "w") as output:
        for track in [output.add_stream("pcm_s16le", rate=8000, layout="mono") for _ in range(2)]:
            for start in (0, 3200, 4000, 4800, 5600):
                frame = av.AudioFrame.from_ndarray(np.full((1, 800), 999, np.int16), "s16", "mono")
                frame.sample_rate, frame.pts = 8000, start
                output.mux(track.encode(frame))
