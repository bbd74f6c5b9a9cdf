"""Reads a .vcn file as a stream of verified tokens."""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from vcnac.container import records
from vcnac.container.records import END_BYTES, HEADER_BYTES, Block, End
from vcnac.dsp.rates import FRAME_RATE, bitrate_of, frame_count
from vcnac.errors import DamagedFileError
from vcnac.storage.pipes import can_seek


class Reader:
    """Reads a file or a pipe once, and raises DamagedFileError at the first fault that it meets.

    `samples` is known at once in a whole file that can seek, and otherwise after the last block.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header_bytes = records.read_up_to(file, HEADER_BYTES)
        self.header, tag_bytes = records.parse_header(header_bytes)
        self._seed = records.seed_of(header_bytes)
        self.position = HEADER_BYTES + tag_bytes
        tags = records.parse_tags(records.read_up_to(file, tag_bytes), self._seed) if tag_bytes else {}
        if tags is None:
            raise DamagedFileError(
                f"damaged or cut off in the tags, bytes {HEADER_BYTES} to {self.position - 1}"
            )
        self.header.tags.update(tags)
        self.samples = self._look_at_end() if can_seek(file) else None

    def tokens(self, first_frame: int = 0) -> Iterator[np.ndarray]:
        """Tokens [codebooks, frames] from `first_frame` on, a block at a time."""
        for block in self.blocks(first_frame):
            tokens = records.unpack(block.payload, self.header.codebooks, block.frames)
            yield tokens[:, max(0, first_frame - block.first_frame) :]

    def blocks(self, first_frame: int = 0) -> Iterator[Block]:
        """Verified blocks, starting with the one that holds `first_frame`."""
        frame = self._seek_towards(first_frame)
        while isinstance(record := self._next_record(frame), Block):
            if record.first_frame != frame:
                raise self._damage("a block is missing or out of order", frame)
            self.position += self.header.block_bytes(record.frames)
            frame += record.frames
            if frame > first_frame:
                yield record
        if frame_count(record.samples, self.header.sample_rate) != frame:
            raise self._damage("the blocks do not add up to the stated length", frame)
        self.samples = record.samples
        self.position += END_BYTES
        if more := records.read_up_to(self._file, len(records.MAGIC)):
            what = "another .vcn file" if more == records.MAGIC else "data"
            raise self._damage(f"there is {what} after the end", frame)

    def _next_record(self, frame: int) -> Block | End:
        try:
            record = records.read_record(self._file, self.header, self._seed)
        except EOFError:
            raise self._damage("cut off in the block", frame) from None
        if record is None:
            raise self._damage("damaged in the block", frame)
        return record

    def _seek_towards(self, frame: int) -> int:
        if self.samples is None:
            return 0
        frame = min(frame, frame_count(self.samples, self.header.sample_rate))
        blocks = frame // self.header.block_frames
        distance = blocks * self.header.block_bytes(self.header.block_frames)
        self._file.seek(distance, io.SEEK_CUR)
        self.position += distance
        return blocks * self.header.block_frames

    def _look_at_end(self) -> int | None:
        """The stated length, if the end record is intact and the file has the size that goes with it."""
        start = self._file.tell()
        end = self._file.seek(0, io.SEEK_END) - END_BYTES
        self._file.seek(max(start, end))
        data = records.read_up_to(self._file, END_BYTES)
        self._file.seek(start)
        if end < start or not (record := records.parse_end(data, self._seed)):
            return None
        header, samples = self.header, record.samples
        blocks, rest = divmod(frame_count(samples, header.sample_rate), header.block_frames)
        size = blocks * header.block_bytes(header.block_frames) + (header.block_bytes(rest) if rest else 0)
        return samples if size == end - start else None

    def _damage(self, problem: str, frame: int) -> DamagedFileError:
        return DamagedFileError(f"{problem} at byte {self.position} ({frame / FRAME_RATE:.2f} s)")


def describe(file: BinaryIO) -> dict[str, Any]:
    """Verify a whole file, and say what it holds."""
    reader = Reader(file)
    frames = sum(block.frames for block in reader.blocks())
    header, samples = reader.header, reader.samples or 0
    seconds = samples / header.sample_rate
    return {
        "version": records.VERSION,
        "model": header.model_id,
        "layout": header.layout.name,
        "channels": header.layout.channels,
        "sample_rate": header.sample_rate,
        "samples": samples,
        "duration": seconds,
        "frames": frames,
        "codebooks": header.codebooks,
        "bitrate": bitrate_of(header.codebooks),
        "file_bitrate": 8 * reader.position / seconds / 1000 if seconds else 0.0,
        "bytes": reader.position,
        "tags": header.tags,
    }
