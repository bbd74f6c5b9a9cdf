"""Training audio, decoded once to disk and read from there in random excerpts."""

import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soxr

from vcnac.audio import AudioReader
from vcnac.dsp.rates import SAMPLE_RATE, check_sample_rate
from vcnac.layouts import SURROUND, mix_matrix
from vcnac.storage.atomic import atomic_write
from vcnac.train.sources import UNSORTED, DataSource

log = logging.getLogger(__name__)

RECORDING = np.dtype([("start", "i8"), ("samples", "i8"), ("channels", "i8"), ("rate", "i8"), ("rms", "f8")])
REAL_SURROUND = "surround"
QUIET = 0.1
"""An excerpt this far below its recording's RMS is drawn again."""


class Pack:
    """One source's recordings, end to end at their own rates, as 16-bit samples in one file."""

    def __init__(self, source: DataSource, cache: Path) -> None:
        present = filter(Path.exists, source.files)  # a broken link is named and skipped when it is read
        stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in present]
        name = hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
        samples, index = cache / f"{name}.pcm", cache / f"{name}.npy"
        if not (index.exists() and samples.exists()):
            cache.mkdir(parents=True, exist_ok=True)
            _decode(source, samples, index)
        self.source = source
        self.recordings = np.load(index)
        self._path = samples
        seconds = self.recordings["samples"] / self.recordings["rate"]
        self.ends = np.cumsum(seconds)
        self.surround_ends = np.cumsum(seconds * (self.recordings["channels"] == SURROUND.channels))

    def excerpt(
        self, rng: np.random.Generator, samples: int, speed: float, surround: bool = False
    ) -> np.ndarray:
        """[channels, up to `samples`] at 48 kHz, scaled so that the whole recording has an RMS of 1."""
        ends = self.surround_ends if surround else self.ends
        for _ in range(6):
            start, length, channels, rate, rms = self.recordings[
                ends.searchsorted(rng.uniform(0, ends[-1]), "right")
            ]
            wanted = min(length, int(samples * rate * speed / SAMPLE_RATE) + 2)
            first = start + rng.integers(length - wanted + 1) * channels
            stored = np.fromfile(self._path, np.int16, wanted * channels, offset=2 * first)
            piece = stored.reshape(-1, channels) / np.float32(rms)
            if np.square(piece).mean() > QUIET**2:
                break
        return soxr.resample(piece, rate * speed, SAMPLE_RATE).T[:, :samples]


def _decode(source: DataSource, samples_path: Path, index_path: Path) -> None:
    log.info("decoding %d files in %s", len(source.files), source.folder)
    recordings, start = [], 0
    with atomic_write(samples_path) as pack:
        for audio, rate in (piece for file in source.files for piece in _pieces(file)):
            audio = audio / np.abs(audio).max() * 32767
            pack.write(audio.T.round().astype(np.int16).tobytes())
            recordings.append((start, audio.shape[1], len(audio), rate, np.sqrt(np.square(audio).mean())))
            start += audio.size
        if not recordings:
            raise ValueError(
                f"the audio files in {os.path.commonpath(source.files)} are silent or unreadable"
            )
    with atomic_write(index_path) as index:
        np.save(index, np.array(recordings, RECORDING))


def _pieces(file: Path) -> Iterator[tuple[np.ndarray, int]]:
    """A file's audio and rate, a few minutes at a time, so that a whole film is never in memory."""
    try:
        with AudioReader(file) as reader:
            check_sample_rate(reader.sample_rate)
            placement = mix_matrix(reader.layout, reader.layout.coded)
            yield from (
                (placement @ block, reader.sample_rate) for block in reader.blocks(300) if block.any()
            )
    except (ValueError, OSError) as error:
        log.warning("skipped %s: %s", file, error)


class Corpus:
    def __init__(self, sources: list[DataSource], cache: Path) -> None:
        self.packs = [Pack(source, cache) for source in sources]
        self.surround_packs = [pack for pack in self.packs if pack.surround_ends[-1]]

    def pack(self, rng: np.random.Generator, kind: str) -> Pack:
        """A pack of that kind, or with real 5.1, drawn by weight. If there is none, any will do."""
        packs = [pack for pack in self.packs if pack.source.kind in (kind, UNSORTED)] or self.packs
        packs = self.surround_packs if kind == REAL_SURROUND else packs
        weights = np.array([pack.source.weight for pack in packs])
        return packs[rng.choice(len(packs), p=weights / weights.sum())]
