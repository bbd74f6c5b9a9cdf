"""Training audio, read from the cache in random excerpts."""

import os
from pathlib import Path

import numpy as np
import soxr

from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.layouts import SURROUND
from vcnac.train.cache import Recording, cached_recordings
from vcnac.train.sources import UNSORTED, DataSource

REAL_SURROUND = "surround"
QUIET = 0.1
"""An excerpt this far below its recording's RMS is drawn again."""


class Pack:
    """One source's recordings, drawn by their length."""

    def __init__(self, source: DataSource, recordings: list[Recording], cache: Path) -> None:
        if not recordings:
            raise ValueError(
                f"the audio files in {os.path.commonpath(source.files)} are silent or unreadable"
            )
        self.source, self.recordings, self._cache = source, recordings, cache
        seconds = np.array([recording.samples / recording.rate for recording in recordings])
        surround = [recording.channels == SURROUND.channels for recording in recordings]
        self.ends, self.surround_ends = np.cumsum(seconds), np.cumsum(seconds * surround)

    def excerpt(
        self, rng: np.random.Generator, samples: int, speed: float, surround: bool = False
    ) -> np.ndarray:
        """[channels, up to `samples`] at 48 kHz, scaled so that the whole recording has an RMS of 1."""
        ends = self.surround_ends if surround else self.ends
        for _ in range(6):
            recording = self.recordings[ends.searchsorted(rng.uniform(0, ends[-1]), "right")]
            wanted = min(recording.samples, int(samples * recording.rate * speed / SAMPLE_RATE) + 2)
            piece = recording.read(self._cache, int(rng.integers(recording.samples - wanted + 1)), wanted)
            if np.square(piece).mean() > QUIET**2:
                break
        return soxr.resample(piece, recording.rate * speed, SAMPLE_RATE).T[:, :samples]


class Corpus:
    def __init__(self, sources: list[DataSource], cache: Path) -> None:
        by_file = cached_recordings(cache, [file for source in sources for file in source.files])
        self.packs = [
            Pack(source, [recording for file in source.files for recording in by_file[file]], cache)
            for source in sources
        ]
        self.surround_packs = [pack for pack in self.packs if pack.surround_ends[-1]]

    def pack(self, rng: np.random.Generator, kind: str) -> Pack:
        """A pack of that kind, or with real 5.1, drawn by weight. If there is none, any will do."""
        packs = [pack for pack in self.packs if pack.source.kind in (kind, UNSORTED)] or self.packs
        packs = self.surround_packs if kind == REAL_SURROUND else packs
        weights = np.array([pack.source.weight for pack in packs])
        return packs[rng.choice(len(packs), p=weights / weights.sum())]
