"""5.1 as six mono files, named like "mix.L.wav" and "mix.Ls.wav"."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from itertools import zip_longest
from pathlib import Path

import numpy as np

from vcnac.audio import AudioReader, find_audio
from vcnac.errors import naming
from vcnac.layouts import MONO, STEM_NAMES, SURROUND, stem_channel


def stem_paths(path: Path) -> list[Path]:
    """The six files that stand for `path`, in WAV order."""
    return [path.with_suffix(f".{name}{path.suffix}") for name in STEM_NAMES]


def find_stems(folder: Path) -> list[Path]:
    """The folder's six stems in WAV order, known by the last word of their names."""
    files = [path for path in find_audio(folder) if path.parent == folder]
    stems = []
    for channel, name in enumerate(STEM_NAMES):
        matches = [path for path in files if stem_channel(re.split(r"[-._ ]", path.stem)[-1]) == channel]
        if len(matches) != 1:
            found = ", ".join(path.name for path in matches) or "none"
            raise ValueError(f"expected one stem named like mix.{name}.wav, and found {found}")
        stems += matches
    return stems


class StemReader(AbstractContextManager["StemReader"]):
    """Reads a folder of stems the way `AudioReader` reads one 5.1 file."""

    def __init__(self, folder: Path) -> None:
        self._readers: dict[Path, AudioReader] = {}
        with ExitStack() as resources:
            for path in find_stems(folder):
                with naming(path.name):
                    self._readers[path] = reader = resources.enter_context(AudioReader(path))
                    if reader.layout != MONO:
                        raise ValueError(f"a stem must be mono, not {reader.layout.name}")
            if len({reader.sample_rate for reader in self._readers.values()}) > 1:
                raise ValueError("the stems differ in sample rate")
            self._resources = resources.pop_all()
        self.first = first = next(iter(self._readers.values()))
        self.layout, self.sample_rate = SURROUND, first.sample_rate
        self.seconds, self.warnings = first.seconds, list[str]()

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    @property
    def peak(self) -> float:
        return max(reader.peak for reader in self._readers.values())

    def blocks(self, seconds: float = 10) -> Iterator[np.ndarray]:
        stems = [self._stem_blocks(path, seconds) for path in self._readers]
        for blocks in zip_longest(*stems, fillvalue=np.zeros((1, 0))):
            lengths = [block.shape[1] for block in blocks]
            if min(lengths) != max(lengths):
                shortest = list(self._readers)[lengths.index(min(lengths))]
                raise ValueError(f"the stems differ in length: {shortest.name} ends first")
            yield np.concatenate(blocks)

    def _stem_blocks(self, path: Path, seconds: float) -> Iterator[np.ndarray]:
        with naming(path.name):
            yield from self._readers[path].blocks(seconds)
        self.warnings += [f"{path.name}: {warning}" for warning in self._readers[path].warnings]
