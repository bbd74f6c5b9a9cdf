"""Reads a .vcn file as a stream of verified tokens."""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from vcnac.container import records
from vcnac.container.extras import parse_extras
from vcnac.container.header import MAGIC, header_length, parse_header
from vcnac.container.records import Block, End, read_up_to
from vcnac.dsp.rates import FRAME_RATE, frame_bits
from vcnac.errors import DamagedFileError
from vcnac.storage.paths import can_seek


class Reader:
    """Reads a file or a pipe once, and raises DamagedFileError at the first fault that it meets.

    What the end record states is known at once in a whole file that can seek, or else after the last block.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        start = read_up_to(file, len(MAGIC) + 1)
        self._preamble = preamble = parse_header(start + read_up_to(file, header_length(start) - len(start)))
        self.header, self.version = preamble.header, preamble.version
        self.position = preamble.header_bytes + preamble.extra_bytes
        if not parse_extras(read_up_to(file, preamble.extra_bytes), preamble):
            raise DamagedFileError(
                f"damaged or cut off in the tags, bytes {preamble.header_bytes} to {self.position - 1}"
            )
        self._frames_read = self._bits_read = 0
        self._end = self._look_at_end() if can_seek(file) else None

    @property
    def samples(self) -> int | None:
        return self._end.samples if self._end else None

    @property
    def bounded(self) -> bool:
        """Whether the source is known to stay within full scale."""
        return self._end is not None and self._end.bounded

    @property
    def last_samples(self) -> bytes:
        return self._end.last_samples if self._end else b""

    @property
    def bitrate(self) -> float:
        """Of the tokens read so far, in kbit/s."""
        return self._bits_read * FRAME_RATE / (1000 * self._frames_read) if self._frames_read else 0.0

    def tokens(self, first_frame: int = 0) -> Iterator[np.ndarray]:
        """Tokens of `header.shape` from `first_frame` on, a block at a time."""
        for block in self.blocks(first_frame):
            yield block.tokens(self.header)[..., max(0, first_frame - block.first_frame) :]

    def blocks(self, first_frame: int = 0) -> Iterator[Block]:
        """Verified blocks, starting with the one that holds `first_frame`."""
        frame = self._seek_towards(first_frame)
        while isinstance(record := self._next_record(frame), Block):
            if record.first_frame != frame:
                raise self._damage("a block is missing or out of order", frame)
            self.position += len(record.data)
            frame += record.frames
            if frame > first_frame:
                self._frames_read += record.frames
                self._bits_read += int(frame_bits(record.counts).sum())
                yield record
        if self.header.frames_for(record.samples) != frame or record.position not in (None, self.position):
            raise self._damage("the blocks do not add up to the stated length", frame)
        self._end = record
        self.position += records.end_bytes(self._preamble)
        if more := read_up_to(self._file, len(MAGIC)):
            what = "another .vcn file" if more == MAGIC else "data"
            raise self._damage(f"there is {what} after the end", frame)

    def _next_record(self, frame: int) -> Block | End:
        try:
            record = records.read_record(self._file, self._preamble)
        except EOFError:
            raise self._damage("cut off in the block", frame) from None
        if record is None:
            raise self._damage("damaged in the block", frame)
        return record

    def _seek_towards(self, frame: int) -> int:
        """Moves to a block that starts no later than `frame`, and returns its first frame."""
        if self._end is None:
            return 0
        header, start = self.header, self._file.tell()
        blocks = min(frame, header.frames_for(self._end.samples)) // header.block_frames
        frame, distance = blocks * header.block_frames, blocks * records.least_block_bytes(header)
        if header.varies and frame:
            frame, distance = self._bisect(frame)
        self._file.seek(start + distance)
        self.position += distance
        return frame

    def _bisect(self, frame: int) -> tuple[int, int]:
        """The last intact block that starts by `frame`: its first frame, and how far ahead it lies."""
        start, found = self._file.tell(), (0, 0)
        low, high = 0, self._file.seek(0, io.SEEK_END) - start
        window = 4 * records.block_bytes(self.header, self.header.block_frames)  # Two blocks, with counts.
        while low < high and found[0] < frame:
            middle = self._file.seek(start + (low + high) // 2) - start
            nearby = records.intact_records(read_up_to(self._file, window), self._preamble)
            record, stop = next(nearby, (None, 0))
            if isinstance(record, Block) and record.first_frame <= frame:
                found, low = (record.first_frame, middle + stop - len(record.data)), middle + stop
            else:
                high = middle
        return found

    def _look_at_end(self) -> End | None:
        """The end record, if it is intact and the file has the size that goes with it."""
        start, header = self._file.tell(), self.header
        size = self._file.seek(0, io.SEEK_END) - records.end_bytes(self._preamble) - start
        self._file.seek(start + max(0, size))
        data = read_up_to(self._file, records.end_bytes(self._preamble))
        self._file.seek(start)
        if size < 0 or not (end := records.parse_end(data, self._preamble)):
            return None
        blocks, rest = divmod(header.frames_for(end.samples), header.block_frames)
        left = size - blocks * records.least_block_bytes(header)
        if header.varies:
            return end if left >= 0 and end.position == self.position + size else None
        return end if left == (rest and records.block_bytes(header, rest)) else None

    def _damage(self, problem: str, frame: int) -> DamagedFileError:
        return DamagedFileError(f"{problem} at byte {self.position} ({frame / FRAME_RATE:.2f} s)")


def describe(file: BinaryIO | Reader) -> dict[str, Any]:
    """Verify a whole file, and say what it holds."""
    reader = file if isinstance(file, Reader) else Reader(file)
    frames = sum(block.frames for block in reader.blocks())
    header, samples = reader.header, reader.samples or 0
    seconds = samples / header.sample_rate
    return {
        "version": reader.version,
        "model": header.model_id,
        "layout": header.layout.name,
        "channels": header.layout.channels,
        "groups": header.groups,
        "sample_rate": header.sample_rate,
        "samples": samples,
        "duration": seconds,
        "frames": frames,
        "codebooks": header.codebooks,
        "varies": header.varies,
        "bitrate": reader.bitrate,
        "file_bitrate": 8 * reader.position / seconds / 1000 if seconds else 0.0,
        "bytes": reader.position,
        "tags": header.tags,
    }
