"""Audio and measures that the model's tests share."""

from functools import cache
from pathlib import Path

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


def decibels(audio, axis=None):
    return 10 * np.log10(np.square(np.asarray(audio, float)).mean(axis) + 1e-30)


def si_sdr(source, decoded):
    x, y = (np.asarray(audio, float).ravel() for audio in (source, decoded))
    target = x * (x @ y) / (x @ x)
    return decibels(target) - decibels(y - target)


def round_trip(codec, audio, rate=RATE, **options):
    return codec.decode(codec.encode(audio, rate, **options)).numpy()
