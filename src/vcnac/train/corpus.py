"""Training audio, decoded once to disk and read from there in random excerpts."""

import hashlib
import logging
from pathlib import Path

import numpy as np
import soxr

from vcnac.atomic import atomic_write
from vcnac.audio import read_audio
from vcnac.layouts import mix_matrix
from vcnac.rates import SAMPLE_RATE
from vcnac.train.sources import UNSORTED, Source

log = logging.getLogger(__name__)

RECORDING = np.dtype([("start", "i8"), ("samples", "i8"), ("channels", "i8"), ("rate", "i8"), ("rms", "f8")])
QUIET = 0.1
"""An excerpt this far below its recording's RMS is drawn again."""


class Pack:
    """One source's recordings, end to end at their own rates, as 16-bit samples in a mapped file."""

    def __init__(self, source: Source, cache: Path) -> None:
        stamps = [
            (str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in source.files
        ]
        name = hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
        samples, index = cache / f"{name}.pcm", cache / f"{name}.npy"
        if not (index.exists() and samples.exists()):
            cache.mkdir(parents=True, exist_ok=True)
            _decode(source, samples, index)
        self.source = source
        self.recordings = np.load(index)
        self.samples = np.memmap(samples, np.int16, "r")
        self.ends = np.cumsum(self.recordings["samples"] / self.recordings["rate"])

    def excerpt(self, rng: np.random.Generator, samples: int, speed: float) -> np.ndarray:
        """[channels, up to `samples`] at 48 kHz, scaled so that the whole recording has an RMS of 1."""
        for _ in range(6):
            start, length, channels, rate, rms = self.recordings[
                self.ends.searchsorted(rng.uniform(0, self.ends[-1]))
            ]
            wanted = min(length, int(samples * rate * speed / SAMPLE_RATE) + 2)
            first = start + rng.integers(length - wanted + 1) * channels
            piece = self.samples[first : first + wanted * channels].reshape(-1, channels) / np.float32(rms)
            if np.square(piece).mean() > QUIET**2:
                break
        return soxr.resample(piece, rate * speed, SAMPLE_RATE).T[:, :samples]


def _decode(source: Source, samples_path: Path, index_path: Path) -> None:
    log.info("decoding %d files in %s", len(source.files), source.folder)
    recordings, start = [], 0
    with atomic_write(samples_path) as pack:
        for file in source.files:
            try:
                audio, rate, layout = read_audio(file)
            except (ValueError, OSError) as error:
                log.warning("skipped %s", error)
                continue
            peak = np.abs(audio).max(initial=0)
            if not 0 < peak < np.inf:
                log.warning("skipped %s: it is silent or not finite", file)
                continue
            audio = mix_matrix(layout, layout.coded) * (32767 / peak) @ audio
            pack.write(audio.T.round().astype(np.int16).tobytes())
            recordings.append((start, audio.shape[1], len(audio), rate, np.sqrt(np.square(audio).mean())))
            start += audio.size
        if not recordings:
            raise ValueError(f"none of the audio files in {source.folder} could be used")
    with atomic_write(index_path) as index:
        np.save(index, np.array(recordings, RECORDING))


class Corpus:
    def __init__(self, sources: list[Source], cache: Path) -> None:
        self.packs = [Pack(source, cache) for source in sources]

    def pack(self, rng: np.random.Generator, kind: str) -> Pack:
        """A pack of that kind, drawn by weight. If there is none, any will do."""
        packs = [pack for pack in self.packs if pack.source.kind in (kind, UNSORTED)] or self.packs
        weights = np.array([pack.source.weight for pack in packs])
        return packs[rng.choice(len(packs), p=weights / weights.sum())]
