"""The audio that is timed."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import soxr

from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.layouts import MONO, STEREO, SURROUND, Layout

LAYOUTS = (MONO, STEREO, SURROUND)
CLIP_LAYOUTS = (MONO, STEREO) * 7 + (SURROUND,) + (MONO,) * 5
HAS_PYAV = find_spec("av") is not None


@cache
def _stereo(rate: int) -> np.ndarray:
    if not HAS_PYAV:  # The neural codecs take the same time whatever they are given.
        return np.random.default_rng(0).normal(0, 0.1, (2, 6 * rate)).astype(np.float32)
    from vcnac.audio import read_audio

    music, music_rate, _ = read_audio(Path(__file__).parents[2] / "examples/music.flac")
    return soxr.resample(music.T, music_rate, rate).T


def recording(layout: Layout, seconds: float, rate: int = SAMPLE_RATE) -> np.ndarray:
    """[channels, samples] of the example music, repeated; each further pair of channels is a second later."""
    audio = np.empty((layout.channels, round(seconds * rate)), np.float32)
    for channel, row in enumerate(audio):
        row[:] = np.resize(np.roll(_stereo(rate)[channel % 2], channel // 2 * rate), len(row))
    return audio


def clip_plan(count: int, shortest: float, longest: float) -> list[tuple[Layout, float]]:
    """Each clip's layout and seconds."""
    lengths = np.random.default_rng(0).uniform(shortest, longest, count)
    return [(CLIP_LAYOUTS[index % len(CLIP_LAYOUTS)], float(length)) for index, length in enumerate(lengths)]


def clips_of(plan: list[tuple[Layout, float]], rate: int = SAMPLE_RATE) -> list[np.ndarray]:
    longest = max(seconds for _, seconds in plan)
    whole = {layout: recording(layout, longest, rate) for layout in LAYOUTS}
    return [whole[layout][:, : round(seconds * rate)].copy() for layout, seconds in plan]
