"""The .vcn file: a header, tags, checksummed blocks of tokens and an end record. See docs/format.md."""

import io
import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from vcnac.layouts import Layout, layout_named
from vcnac.rates import FRAME_RATE, bitrate_of, check_codebooks, check_sample_rate, frame_count, token_bits

MAGIC = b"\x89VCN"
VERSION = 1
MAX_TAG_BYTES = 1 << 20

BLOCK_MARK, END_MARK = b"\xb7B", b"\xb7E"
_HEADER = struct.Struct("<4sBBI10s16sI")  # magic, version, codebooks, rate, layout, model, tag bytes
_BLOCK = struct.Struct("<2sIH")  # mark, first frame, frames
_END = struct.Struct("<2sQ")  # mark, samples
_CHECKSUM_BYTES = 4
HEADER_BYTES = _HEADER.size + _CHECKSUM_BYTES
_END_BYTES = _END.size + _CHECKSUM_BYTES

# At least this much in a block keeps its mark, position and checksum to 1.25%.
_LEAST_PAYLOAD_BYTES = 960


class DamagedFileError(ValueError):
    """A .vcn file that is cut off or altered."""


@dataclass(frozen=True)
class Header:
    model_id: str
    layout: Layout
    sample_rate: int
    codebooks: int
    tags: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_sample_rate(self.sample_rate)
        check_codebooks(self.codebooks)
        if len(bytes.fromhex(self.model_id)) != 16:
            raise ValueError(f"a model's id is 32 hex digits, not {self.model_id!r}")

    @property
    def block_frames(self) -> int:
        """Frames in every block but the last: a whole number of seconds."""
        bits_a_second = FRAME_RATE * sum(token_bits(self.codebooks))
        return FRAME_RATE * -(-8 * _LEAST_PAYLOAD_BYTES // bits_a_second)

    def block_bytes(self, frames: int) -> int:
        return _BLOCK.size + -(-frames * sum(token_bits(self.codebooks)) // 8) + _CHECKSUM_BYTES


@dataclass(frozen=True)
class Block:
    first_frame: int
    frames: int
    payload: bytes


@dataclass(frozen=True)
class End:
    samples: int


def pack(tokens: np.ndarray) -> bytes:
    """Tokens [codebooks, frames] as bits: frame after frame, most significant bit first."""
    if ((tokens >> np.array(token_bits(len(tokens)))[:, None]) != 0).any():
        raise ValueError("a token lies outside its codebook")
    bits = np.unpackbits(tokens.T.astype(">u2", order="C")[..., None].view(np.uint8), axis=-1)
    return np.packbits(bits[:, _bits_in_use(len(tokens))]).tobytes()


def unpack(payload: bytes, codebooks: int, frames: int) -> np.ndarray:
    """The inverse of `pack`, as int64."""
    in_use = _bits_in_use(codebooks)
    bits = np.zeros((frames, codebooks, 16), np.uint8)
    stored = np.unpackbits(np.frombuffer(payload, np.uint8), count=frames * in_use.sum())
    bits[:, in_use] = stored.reshape(frames, -1)
    return np.packbits(bits, axis=-1).view(">u2")[..., 0].T.astype(np.int64, order="C")


def _bits_in_use(codebooks: int) -> np.ndarray:
    """Which bits of each token's 16 are stored."""
    return np.arange(16) >= 16 - np.array(token_bits(codebooks))[:, None]


def _sealed(data: bytes, seed: int = 0) -> bytes:
    return data + zlib.crc32(data, seed).to_bytes(_CHECKSUM_BYTES, "little")


def is_intact(sealed: bytes, seed: int = 0) -> bool:
    return sealed == _sealed(sealed[:-_CHECKSUM_BYTES], seed)


def seed_of(header_bytes: bytes) -> int:
    """Later checksums continue from the header's, which ties the rest of the file to its header."""
    return zlib.crc32(header_bytes[: _HEADER.size])


def parse_header(data: bytes) -> tuple[Header, int]:
    """The header without its tags, and the number of bytes that the tags take after it."""
    if not data or not MAGIC.startswith(data[: len(MAGIC)]):
        raise ValueError("not a .vcn file: byte 0 does not start its signature")
    if len(data) < HEADER_BYTES:
        raise DamagedFileError(f"cut off at byte {len(data)}, in the header")
    _, version, codebooks, sample_rate, layout, model, tag_bytes = _HEADER.unpack_from(data)
    if version != VERSION:
        raise ValueError(f"byte 4 gives format version {version}, and this vcnac reads version {VERSION}")
    if not is_intact(data):
        raise DamagedFileError(f"damaged in the header, bytes 0 to {HEADER_BYTES - 1}")
    if tag_bytes > MAX_TAG_BYTES:
        raise ValueError(f"the header claims {tag_bytes} bytes of tags; the limit is {MAX_TAG_BYTES}")
    layout_name = layout.rstrip(b"\0").decode("latin-1")
    return Header(model.hex(), layout_named(layout_name), sample_rate, codebooks), tag_bytes


def parse_tags(data: bytes, seed: int) -> dict[str, str] | None:
    """None if they are damaged."""
    if not is_intact(data, seed):
        return None
    try:
        tags = json.loads(data[:-_CHECKSUM_BYTES].decode())
        "".join([*tags, *tags.values()]).encode()  # Fails on anything but an object of valid text.
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
    return tags


def read_record(file: BinaryIO, header: Header, seed: int) -> Block | End | None:
    """The next block or end record; None if it is damaged. Raises EOFError if the file ends first."""
    start = _read_exactly(file, _BLOCK.size)
    mark, first_frame, frames = _BLOCK.unpack(start)
    if mark == END_MARK:
        data = start + _read_exactly(file, _END_BYTES - len(start))
        return End(_END.unpack_from(data)[1]) if is_intact(data, seed) else None
    if mark != BLOCK_MARK or not 1 <= frames <= header.block_frames or first_frame % header.block_frames:
        return None
    data = start + _read_exactly(file, header.block_bytes(frames) - len(start))
    return Block(first_frame, frames, data[len(start) : -_CHECKSUM_BYTES]) if is_intact(data, seed) else None


def _read_up_to(file: BinaryIO, count: int) -> bytes:
    data = b""
    while len(data) < count and (more := file.read(count - len(data))):  # Pipes give short reads.
        data += more
    return data


def _read_exactly(file: BinaryIO, count: int) -> bytes:
    data = _read_up_to(file, count)
    if len(data) < count:
        raise EOFError
    return data


class Writer:
    """Writes each block as soon as it is full, and never seeks."""

    def __init__(self, file: BinaryIO, header: Header) -> None:
        self.header, self.size = header, 0
        self._file = file
        self._frames_written = 0
        self._waiting = np.zeros((header.codebooks, 0), np.int64)
        tags = json.dumps(header.tags, ensure_ascii=False, separators=(",", ":")).encode()
        tag_bytes = len(tags) + _CHECKSUM_BYTES if header.tags else 0
        if tag_bytes > MAX_TAG_BYTES:
            raise ValueError(f"the tags take {tag_bytes} bytes; the limit is {MAX_TAG_BYTES} (see --no-tags)")
        layout, model = header.layout.name.encode(), bytes.fromhex(header.model_id)
        fields = _HEADER.pack(MAGIC, VERSION, header.codebooks, header.sample_rate, layout, model, tag_bytes)
        self._seed = seed_of(fields)
        self._emit(_sealed(fields) + (_sealed(tags, self._seed) if tag_bytes else b""))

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
        self._emit(_sealed(_END.pack(END_MARK, samples), self._seed))

    def _write_block(self) -> None:
        tokens, self._waiting = np.split(self._waiting, [self.header.block_frames], axis=1)
        start = _BLOCK.pack(BLOCK_MARK, self._frames_written, tokens.shape[1])
        self._emit(_sealed(start + pack(tokens), self._seed))
        self._frames_written += tokens.shape[1]

    def _emit(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
        self.size += len(data)


class Reader:
    """Reads a file or a pipe once, and raises DamagedFileError at the first fault that it meets.

    `samples` is known at once in a whole file that can seek, and otherwise after the last block.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header_bytes = _read_up_to(file, HEADER_BYTES)
        self.header, tag_bytes = parse_header(header_bytes)
        self._seed = seed_of(header_bytes)
        self.position = HEADER_BYTES + tag_bytes
        tags = parse_tags(_read_up_to(file, tag_bytes), self._seed) if tag_bytes else {}
        if tags is None:
            raise DamagedFileError(
                f"damaged or cut off in the tags, bytes {HEADER_BYTES} to {self.position - 1}"
            )
        self.header.tags.update(tags)
        self.samples = self._look_at_end() if file.seekable() else None

    def tokens(self, first_frame: int = 0) -> Iterator[np.ndarray]:
        """Tokens [codebooks, frames] from `first_frame` on, a block at a time."""
        for block in self.blocks(first_frame):
            tokens = unpack(block.payload, self.header.codebooks, block.frames)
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
        self.position += _END_BYTES
        if self._file.read(1):
            raise self._damage("there is data after the end", frame)

    def _next_record(self, frame: int) -> Block | End:
        try:
            record = read_record(self._file, self.header, self._seed)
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
        end = self._file.seek(0, io.SEEK_END) - _END_BYTES
        self._file.seek(max(start, end))
        data = _read_up_to(self._file, _END_BYTES)
        self._file.seek(start)
        if end < start or not data.startswith(END_MARK) or not is_intact(data, self._seed):
            return None
        header, (_, samples) = self.header, _END.unpack_from(data)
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
        "version": VERSION,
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
