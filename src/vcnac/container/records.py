"""The blocks and the end record of a .vcn file, to and from bytes. See docs/format.md."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from vcnac.container import packing
from vcnac.container.header import CHECKSUM_BYTES, VERSION, Header, Preamble, is_intact, sealed

_BLOCK_MARK, _END_MARK = b"\xb7B", b"\xb7E"
_BLOCK = struct.Struct("<2sIH")  # mark, first frame, frames
_END = {1: struct.Struct("<2sQ"), 2: struct.Struct("<2sQQB")}  # mark, samples, its own position, flags
_BOUNDED, _EASED = 1, 2


@dataclass(frozen=True)
class Block:
    first_frame: int
    counts: np.ndarray = field(compare=False)
    """[frames, groups]"""
    data: bytes
    """From its mark to its checksum."""

    @property
    def frames(self) -> int:
        return len(self.counts)

    def tokens(self, header: Header) -> np.ndarray:
        payload = self.data[-CHECKSUM_BYTES - packing.token_bytes(self.counts) : -CHECKSUM_BYTES]
        return packing.unpack(payload, self.counts, header.codebooks).reshape(header.shape(len(self.counts)))


@dataclass(frozen=True)
class End:
    samples: int
    position: int | None = None
    """The byte at which it stands, which version 1 does not say."""
    bounded: bool = False
    last_samples: bytes = b""
    """As a header's `first_samples`, with each channel's last one first."""


def format_block(first_frame: int, tokens: np.ndarray, preamble: Preamble) -> bytes:
    start = _BLOCK.pack(_BLOCK_MARK, first_frame, tokens.shape[-1])
    return sealed(start + packing.pack(tokens, preamble.header), preamble.seed)


def format_end(end: End, preamble: Preamble) -> bytes:
    flags = _BOUNDED * end.bounded + _EASED * bool(end.last_samples)
    fields = _END[VERSION].pack(_END_MARK, end.samples, end.position, flags)
    return sealed(fields + (end.last_samples or bytes(preamble.header.edge_bytes)), preamble.seed)


def end_bytes(preamble: Preamble) -> int:
    return _END[preamble.version].size + preamble.header.edge_bytes * (preamble.version > 1) + CHECKSUM_BYTES


def block_bytes(header: Header, frames: int) -> int:
    """The size of a block of full frames, without any counts."""
    return (
        _BLOCK.size + packing.token_bytes(np.full(frames * header.groups, header.codebooks)) + CHECKSUM_BYTES
    )


def least_block_bytes(header: Header) -> int:
    """Of any block but the last."""
    if header.varies:
        return block_bytes(header, 0) + -(-header.block_frames * header.groups // 8)
    return block_bytes(header, header.block_frames)


def read_record(file: BinaryIO, preamble: Preamble) -> Block | End | None:
    """The next block or end record; None if it is damaged. Raises EOFError if the file ends first."""
    header, parts = preamble.header, []

    def read(count: int) -> bytes:
        parts.append(read_up_to(file, count))
        if len(parts[-1]) < count:
            raise EOFError
        return parts[-1]

    mark, first_frame, frames = _BLOCK.unpack(read(_BLOCK.size))
    if mark == _END_MARK:
        read(end_bytes(preamble) - _BLOCK.size)
        return parse_end(b"".join(parts), preamble)
    if mark != _BLOCK_MARK or not 1 <= frames <= header.block_frames or first_frame % header.block_frames:
        return None
    counts = packing.read_counts(read, header, frames)
    if counts.max() > header.codebooks:
        return None
    read(packing.token_bytes(counts) + CHECKSUM_BYTES)
    data = b"".join(parts)
    return Block(first_frame, counts, data) if is_intact(data, preamble.seed) else None


def parse_end(data: bytes, preamble: Preamble) -> End | None:
    """None if it is damaged."""
    if not (data.startswith(_END_MARK) and is_intact(data, preamble.seed)):
        return None
    _, samples, *rest = _END[preamble.version].unpack_from(data)
    if not rest:
        return End(samples)
    (position, flags), edge = rest, data[_END[preamble.version].size : -CHECKSUM_BYTES]
    return End(samples, position, bool(flags & _BOUNDED), edge if flags & _EASED else b"")


def intact_records(data: bytes, preamble: Preamble) -> Iterator[tuple[Block | End, int]]:
    """Each record in `data` whose checksum holds, and where it ends."""
    file, position = io.BytesIO(data), 0
    while (position := data.find(_BLOCK_MARK[:1], position)) >= 0:
        file.seek(position)
        record = None
        with suppress(EOFError):
            record = read_record(file, preamble)
        position = file.tell() if record else position + 1
        if record:
            yield record, position


def read_up_to(file: BinaryIO, count: int) -> bytes:
    data = bytearray()
    while len(data) < count and (more := file.read(count - len(data))):  # Pipes give short reads.
        data += more
    return bytes(data)
