"""Writes tokens as a .vcn file."""

from typing import BinaryIO

import numpy as np

from vcnac.container import records
from vcnac.container.records import Header
from vcnac.dsp.rates import frame_count


class Writer:
    """Writes each block as soon as it is full, and never seeks."""

    def __init__(self, file: BinaryIO, header: Header) -> None:
        self.header, self.size = header, 0
        self._file = file
        self._frames_written = 0
        self._waiting = np.zeros((header.codebooks, 0), np.int64)
        start = records.format_header(header)
        self._seed = records.seed_of(start)
        self._emit(start)

    def write(self, tokens: np.ndarray) -> None:
        """Append integer tokens [codebooks, frames]."""
        self._waiting = np.concatenate([self._waiting, tokens], axis=1)
        while self._waiting.shape[1] >= self.header.block_frames:
            self._write_block()

    def finish(self, samples: int) -> None:
        """End the file with the audio's exact length."""
        frames = self._frames_written + self._waiting.shape[1]
        if frames != frame_count(samples, self.header.sample_rate):
            raise ValueError(f"{samples} samples at {self.header.sample_rate} Hz are not {frames} frames")
        if self._waiting.size:
            self._write_block()
        self._emit(records.format_end(samples, self._seed))

    def _write_block(self) -> None:
        tokens, self._waiting = np.split(self._waiting, [self.header.block_frames], axis=1)
        self._emit(records.format_block(self._frames_written, tokens, self._seed))
        self._frames_written += tokens.shape[1]

    def _emit(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
        self.size += len(data)
