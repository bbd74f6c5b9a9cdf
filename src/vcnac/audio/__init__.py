"""Audio files, whole or block by block. Audio is float32 [channels, samples] in WAV channel order."""

from pathlib import Path

import numpy as np

from vcnac.audio.demuxing import find_audio
from vcnac.audio.formats import FileFormat
from vcnac.audio.reader import AudioReader, ReadOptions
from vcnac.audio.writer import AudioWriter
from vcnac.errors import naming
from vcnac.layouts import Layout
from vcnac.storage.atomic import atomic_write

__all__ = [
    "AudioReader",
    "AudioWriter",
    "FileFormat",
    "ReadOptions",
    "find_audio",
    "read_audio",
    "write_audio",
]


def read_audio(path: str | Path) -> tuple[np.ndarray, int, Layout]:
    """The samples, sample rate and layout of a whole file."""
    with naming(path), AudioReader(Path(path)) as reader:
        return np.concatenate(list(reader.blocks()), axis=1), reader.sample_rate, reader.layout


def write_audio(
    path: str | Path, audio: np.ndarray, sample_rate: int, layout: Layout, replace: bool = True
) -> None:
    """Write float WAV, 24-bit FLAC or a lossy format, by extension. All but WAV clip at full scale."""
    file_format = FileFormat.named(Path(path).suffix)
    with atomic_write(path, replace) as file, AudioWriter(file, sample_rate, layout, file_format) as writer:
        writer.write(audio)
