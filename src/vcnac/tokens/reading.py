"""Reads a corpus ahead of the codec, in batches of bounded size."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from vcnac.audio import AudioReader, ReadOptions
from vcnac.dsp import rates
from vcnac.dsp.samples import check_peak
from vcnac.layouts import Layout
from vcnac.runtime.prefetch import bounded_map, one_ahead
from vcnac.tokens.shards import FileVersion

# Sizes are samples times channels, as they will be held: at 48 kHz or more.
LONG_SIZE = 2**23
BATCH_SIZE = 2**25
BATCH_FILES = 256
MAX_READERS = 8


class LoadedFile(NamedTuple):
    source: FileVersion
    audio: np.ndarray
    sample_rate: int
    layout: Layout
    warnings: list[str]


class Failure(NamedTuple):
    path: str
    reason: str

    @classmethod
    def of(cls, source: FileVersion, error: ValueError | OSError) -> "Failure":
        reason = getattr(error, "strerror", None) or str(error)
        return cls(source.path.encode(errors="backslashreplace").decode(), reason)


@dataclass
class FileBatch:
    """What became of some consecutive files."""

    clips: list[LoadedFile] = field(default_factory=list)
    long: list[FileVersion] = field(default_factory=list)
    """Too long to hold, and left to be streamed."""
    failures: list[Failure] = field(default_factory=list)


def read_batches(corpus: Path, sources: Iterable[FileVersion], options: ReadOptions) -> Iterator[FileBatch]:
    return one_ahead(_batches(_read_in_parallel(corpus, sources, options)))


def _batches(results: Iterator[LoadedFile | FileVersion | Failure]) -> Iterator[FileBatch]:
    batch, size = FileBatch(), 0
    for count, result in enumerate(results, 1):
        if isinstance(result, LoadedFile):
            batch.clips.append(result)
            size += _size(result.audio, result.sample_rate)
        elif isinstance(result, FileVersion):
            batch.long.append(result)
        else:
            batch.failures.append(result)
        if size >= BATCH_SIZE or count % BATCH_FILES == 0:
            yield batch
            batch, size = FileBatch(), 0
    yield batch


def _read_in_parallel(
    corpus: Path, sources: Iterable[FileVersion], options: ReadOptions
) -> Iterator[LoadedFile | FileVersion | Failure]:
    readers = min(torch.get_num_threads(), MAX_READERS)
    with ThreadPoolExecutor(readers) as pool:
        yield from bounded_map(pool, partial(_read, corpus, options), sources, readers)


def _read(corpus: Path, options: ReadOptions, source: FileVersion) -> LoadedFile | FileVersion | Failure:
    """Checks all that the codec would, since one bad clip would fail its whole batch."""
    try:
        source.path.encode()
    except UnicodeEncodeError:
        return Failure.of(source, ValueError("its name is not UTF-8, which Parquet requires"))
    try:
        with AudioReader(corpus / source.path, options) as reader:
            rate = rates.check_sample_rate(reader.sample_rate)
            blocks, size = [], 0
            for block in reader.blocks():
                check_peak(reader.peak)
                blocks.append(block)
                size += _size(block, rate)
                if size > LONG_SIZE:  # Not by the stated length, which may be missing or wrong.
                    return source
            return LoadedFile(source, np.concatenate(blocks, 1), rate, reader.layout, reader.warnings)
    except (ValueError, OSError) as error:
        return Failure.of(source, error)


def _size(audio: np.ndarray, sample_rate: int) -> int:
    return audio.size * max(sample_rate, rates.SAMPLE_RATE) // sample_rate
