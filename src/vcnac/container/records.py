"""The parts of a .vcn file, to and from bytes: header, tags, blocks and end record. See docs/format.md."""

import json
import struct
import zlib
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from vcnac.dsp.rates import FRAME_RATE, check_codebooks, check_sample_rate, token_bits
from vcnac.errors import DamagedFileError
from vcnac.layouts import Layout, layout_named

MAGIC = b"\x89VCN"
VERSION = 1
MAX_CODEBOOKS = 80
MAX_TAG_BYTES = 1 << 20

BLOCK_MARK, END_MARK = b"\xb7B", b"\xb7E"
_HEADER = struct.Struct("<4sBBI10s16sI")  # magic, version, codebooks, rate, layout, model, tag bytes
_BLOCK = struct.Struct("<2sIH")  # mark, first frame, frames
_END = struct.Struct("<2sQ")  # mark, samples
_CHECKSUM_BYTES = 4
HEADER_BYTES = _HEADER.size + _CHECKSUM_BYTES
END_BYTES = _END.size + _CHECKSUM_BYTES

# At least this much in a block keeps its mark, position and checksum to 1.25%.
_LEAST_PAYLOAD_BYTES = 960


class TagsTooLargeError(ValueError):
    """The audio could be stored without its tags."""


@dataclass(frozen=True)
class Header:
    model_id: str
    layout: Layout
    sample_rate: int
    codebooks: int
    tags: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_sample_rate(self.sample_rate)
        check_codebooks(self.codebooks, MAX_CODEBOOKS)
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


def format_header(header: Header) -> bytes:
    """The header, and its tags if it has any."""
    tags = json.dumps(header.tags, ensure_ascii=False, separators=(",", ":")).encode()
    tag_bytes = len(tags) + _CHECKSUM_BYTES if header.tags else 0
    if tag_bytes > MAX_TAG_BYTES:
        raise TagsTooLargeError(f"the tags take {tag_bytes} bytes; the limit is {MAX_TAG_BYTES}")
    layout, model = header.layout.name.encode(), bytes.fromhex(header.model_id)
    fields = _HEADER.pack(MAGIC, VERSION, header.codebooks, header.sample_rate, layout, model, tag_bytes)
    return _sealed(fields) + (_sealed(tags, seed_of(fields)) if tag_bytes else b"")


def format_block(first_frame: int, tokens: np.ndarray, seed: int) -> bytes:
    return _sealed(_BLOCK.pack(BLOCK_MARK, first_frame, tokens.shape[1]) + pack(tokens), seed)


def format_end(samples: int, seed: int) -> bytes:
    return _sealed(_END.pack(END_MARK, samples), seed)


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


def parse_end(data: bytes, seed: int) -> End | None:
    """None if it is damaged."""
    return End(_END.unpack_from(data)[1]) if data.startswith(END_MARK) and is_intact(data, seed) else None


def read_record(file: BinaryIO, header: Header, seed: int) -> Block | End | None:
    """The next block or end record; None if it is damaged. Raises EOFError if the file ends first."""
    start = _read_exactly(file, _BLOCK.size)
    mark, first_frame, frames = _BLOCK.unpack(start)
    if mark == END_MARK:
        return parse_end(start + _read_exactly(file, END_BYTES - len(start)), seed)
    if mark != BLOCK_MARK or not 1 <= frames <= header.block_frames or first_frame % header.block_frames:
        return None
    data = start + _read_exactly(file, header.block_bytes(frames) - len(start))
    return Block(first_frame, frames, data[len(start) : -_CHECKSUM_BYTES]) if is_intact(data, seed) else None


def read_up_to(file: BinaryIO, count: int) -> bytes:
    data = b""
    while len(data) < count and (more := file.read(count - len(data))):  # Pipes give short reads.
        data += more
    return data


def _read_exactly(file: BinaryIO, count: int) -> bytes:
    data = read_up_to(file, count)
    if len(data) < count:
        raise EOFError
    return data
