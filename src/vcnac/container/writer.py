"""Writes tokens as a .vcn file."""

from typing import BinaryIO

import numpy as np

from vcnac.container import records
from vcnac.container.extras import format_extras
from vcnac.container.header import CHECKSUM_BYTES, Header, format_header, parse_header, sealed


class Writer:
    """Writes each block as soon as it is full, and never seeks."""

    def __init__(self, file: BinaryIO, header: Header) -> None:
        self.header, self.size = header, 0
        self._file = file
        self._frames_written = 0
        self._waiting = np.zeros(header.shape(0), np.int64)
        extras = format_extras(header)
        start = format_header(header, sum(len(part) + CHECKSUM_BYTES for part in extras))
        self._preamble = parse_header(start)
        self._emit(b"".join([start, *(sealed(part, self._preamble.seed) for part in extras)]))

    def write(self, tokens: np.ndarray) -> None:
        """Append integer tokens of `header.shape`, with PAD after a frame's last if the header `varies`."""
        self._waiting = np.concatenate([self._waiting, tokens], axis=-1)
        while self._waiting.shape[-1] >= self.header.block_frames:
            self._write_block()

    def finish(self, samples: int, bounded: bool = False, last_samples: bytes = b"") -> None:
        """End the file with the audio's exact length, and the other fields of `records.End`."""
        frames = self._frames_written + self._waiting.shape[-1]
        if frames != self.header.frames_for(samples):
            raise ValueError(f"{samples} samples at {self.header.sample_rate} Hz are not {frames} frames")
        if self._waiting.size:
            self._write_block()
        self._emit(records.format_end(records.End(samples, self.size, bounded, last_samples), self._preamble))

    def _write_block(self) -> None:
        tokens, self._waiting = np.split(self._waiting, [self.header.block_frames], axis=-1)
        self._emit(records.format_block(self._frames_written, tokens, self._preamble))
        self._frames_written += tokens.shape[-1]

    def _emit(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
        self.size += len(data)
