"""Audio files decoded once, to 16-bit samples at their own rates.

A shard is NAME.pcm, with many files' recordings end to end, and the index NAME.json. Shards never change:
files that the cache lacks go into new ones.
"""

import logging
import os
from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from vcnac.audio import AudioReader
from vcnac.dsp.rates import check_sample_rate
from vcnac.errors import naming
from vcnac.layouts import mix_matrix
from vcnac.storage.atomic import atomic_write, locked_folder, remove_unfinished

log = logging.getLogger(__name__)

SHARD_BYTES = 2**29
"""A shard ends with the file that passes this, so little is lost if decoding is stopped."""
SHARD_NAME = "[0-9a-f]" * 16
PIECE_SECONDS = 300
"""So that a whole film is never in memory."""


class Stamp(NamedTuple):
    """Names a file as it is now."""

    path: bytes
    size: int
    modified: int

    @classmethod
    def of(cls, file: Path) -> "Stamp | None":
        try:
            status = file.stat()
        except OSError:
            return None
        return cls(os.fsencode(file.resolve()), status.st_size, status.st_mtime_ns)


class Recording(NamedTuple):
    """A file, or a piece of a long one."""

    shard: str
    offset: int
    """In bytes."""
    samples: int
    channels: int
    rate: int
    rms: float

    def read(self, cache: Path, start: int, samples: int) -> np.ndarray:
        """[samples, channels], scaled so that the whole recording has an RMS of 1."""
        offset = self.offset + 2 * start * self.channels
        stored = np.fromfile(cache / f"{self.shard}.pcm", np.int16, samples * self.channels, offset=offset)
        return stored.reshape(-1, self.channels) / np.float32(self.rms)


type Index = dict[Stamp, list[Recording]]


def cached_recordings(cache: Path, files: list[Path]) -> dict[Path, list[Recording]]:
    """Each file's recordings, decoding only what the cache lacks. A silent or unreadable file has none."""
    stamps = {file: Stamp.of(file) for file in files}
    for file in (file for file, stamp in stamps.items() if stamp is None):
        log.warning("skipped %s: it cannot be found", file)
    wanted = {stamp: file for file, stamp in stamps.items() if stamp}
    index = _whole_index(cache)
    if not wanted.keys() <= index.keys():
        log.debug("waiting for another run to finish decoding into %s", cache)
        with locked_folder(cache, wait=True):
            remove_unfinished(cache)
            index = _whole_index(cache)
            index |= _decode(cache, {stamp: file for stamp, file in wanted.items() if stamp not in index})
    return {file: index.get(stamp, []) if stamp else [] for file, stamp in stamps.items()}


def remove_stale_shards(cache: Path) -> None:
    """Those whose files have all changed or gone, and those without an index."""
    with locked_folder(cache, wait=True):
        for shard in cache.glob(f"{SHARD_NAME}.pcm"):
            if not any(Stamp.of(Path(os.fsdecode(stamp.path))) == stamp for stamp in _index_of(shard)):
                for suffix in (".json", ".npy", ".pcm"):  # 0.1.0 kept its index in the second
                    shard.with_suffix(suffix).unlink(missing_ok=True)


def _whole_index(cache: Path) -> Index:
    shards = cache.glob(f"{SHARD_NAME}.pcm")
    return {stamp: recordings for shard in shards for stamp, recordings in _index_of(shard).items()}


def _index_of(shard: Path) -> Index:
    path = shard.with_suffix(".json")
    if not path.exists():
        return {}
    with naming(path):
        return dict(msgspec.json.decode(path.read_bytes(), type=list[tuple[Stamp, list[Recording]]]))


def _decode(cache: Path, files: dict[Stamp, Path]) -> Index:
    if files:
        log.info("decoding %d files into %s", len(files), cache)
    index: Index = {}
    by_file = groupby(_pieces(files), key=lambda piece: piece[0])
    for first in by_file:
        name = os.urandom(8).hex()
        added: Index = {}
        with atomic_write(cache / f"{name}.pcm") as shard:
            for stamp, pieces in chain([first], by_file):
                for _, audio, rate in pieces:
                    audio = audio / np.abs(audio).max() * 32767
                    rms = float(np.sqrt(np.square(audio).mean()))
                    recording = Recording(name, shard.tell(), audio.shape[1], len(audio), rate, rms)
                    added.setdefault(stamp, []).append(recording)
                    shard.write(audio.T.round().astype(np.int16).tobytes())
                if shard.tell() >= SHARD_BYTES:
                    break
        with atomic_write(cache / f"{name}.json") as file:
            file.write(msgspec.json.encode(list(added.items())))
        index |= added
    return index


def _pieces(files: dict[Stamp, Path]) -> Iterator[tuple[Stamp, np.ndarray, int]]:
    """The files' audio [channels, samples] and its rate, without the pieces that are silent."""
    for number, (stamp, file) in enumerate(files.items(), 1):
        log.debug("decoding file %d of %d", number, len(files))
        try:
            with AudioReader(file) as reader:
                check_sample_rate(reader.sample_rate)
                placement = mix_matrix(reader.layout, reader.layout.coded)
                for block in filter(np.any, reader.blocks(PIECE_SECONDS)):
                    yield stamp, placement @ block, reader.sample_rate
            for warning in reader.warnings:
                log.warning("%s: %s", file, warning)
        except (ValueError, OSError) as error:
            log.warning("skipped %s: %s", file, error)
