"""The audio that is timed."""

from dataclasses import dataclass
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

type Plan = list[tuple[Layout, float]]
"""Each clip's layout and seconds."""


@cache
def _example(name: str, rate: int) -> np.ndarray:
    if not HAS_PYAV:  # The neural codecs take about the same time whatever they are given.
        return np.random.default_rng(0).normal(0, 0.1, (2, 6 * rate)).astype(np.float32)
    from vcnac.audio import read_audio

    audio, own_rate, _ = read_audio(Path(__file__).parents[2] / f"examples/{name}.flac")
    return soxr.resample(audio.T, own_rate, rate).T


def recording(layout: Layout, seconds: float, rate: int = SAMPLE_RATE, name: str = "music") -> np.ndarray:
    """[channels, samples] of an example, repeated; each further pair of channels is a second later."""
    audio = np.empty((layout.channels, round(seconds * rate)), np.float32)
    for channel, row in enumerate(audio):
        row[:] = np.resize(np.roll(_example(name, rate)[channel % 2], channel // 2 * rate), len(row))
    return audio


@dataclass(frozen=True)
class Case:
    """One clip to time."""

    layout: Layout
    seconds: float
    example: str = "music"
    rate: int | None = None
    """None is the codec's own."""
    channels_in_use: int | None = None

    def audio(self, rate: int) -> np.ndarray:
        audio = recording(self.layout, self.seconds, rate, self.example)
        audio[self.channels_in_use or len(audio) :] = 0
        return audio

    def __str__(self) -> str:
        length = f"{self.seconds / 60:g} min" if self.seconds % 60 == 0 else f"{self.seconds:.3g} s"
        return f"{length} of {self.layout.name}"


def clip_plan(count: int, shortest: float, longest: float) -> Plan:
    lengths = np.random.default_rng(0).uniform(shortest, longest, count)
    return [(CLIP_LAYOUTS[index % len(CLIP_LAYOUTS)], float(length)) for index, length in enumerate(lengths)]


def clips_of(plan: Plan, rate: int = SAMPLE_RATE) -> list[np.ndarray]:
    longest = max(seconds for _, seconds in plan)
    whole = {layout: recording(layout, longest, rate) for layout in LAYOUTS}
    return [whole[layout][:, : round(seconds * rate)].copy() for layout, seconds in plan]
