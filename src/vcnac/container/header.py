"""The header of a .vcn file, and the CRC-32 that ends it and every later part. See docs/format.md."""

import struct
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vcnac.dsp import rates
from vcnac.errors import DamagedFileError
from vcnac.layouts import Kind, Layout, groups_of, layout_named
from vcnac.layouts.names import SPEAKER_BITS, layout_with

MAGIC = b"\x89VCN"
VERSION = 2
CHECKSUM_BYTES = 4
MAX_EXTRA_BYTES = 1 << 26

_FIELDS = {
    # magic, version, codebooks, rate, layout, model, bytes of tags
    1: struct.Struct("<4sBBI10s16sI"),
    # magic, version, flags, codebooks, rate, kind, channels, model, bytes of extras
    2: struct.Struct("<4sBBHIBQ16sI"),
}
HEADER_BYTES = {version: fields.size + CHECKSUM_BYTES for version, fields in _FIELDS.items()}
_KINDS = (Kind.SPEAKERS, Kind.DISCRETE, Kind.AMBISONIC, Kind.B_FORMAT)
_VARIES = 1

# At least this much in a block keeps its mark, position and checksum to 1.25%.
_LEAST_PAYLOAD_BYTES = 960
_LEAST_FULL_BYTES = 7680
"""If the counts vary: a mean frame may be a quarter of a full one, and the counts need room too."""


class Picture(NamedTuple):
    data: bytes
    """An image file's content."""
    facts: dict[str, Any]
    """Any JSON, such as its media type and description."""


@dataclass(frozen=True)
class Header:
    model_id: str
    layout: Layout
    sample_rate: int
    codebooks: int
    """The tokens of each group in each frame or, if that `varies`, the most."""
    tags: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    """Any JSON that travels with the audio, such as its chapters."""
    pictures: list[Picture] = field(default_factory=list)
    varies: bool = False
    first_samples: bytearray = field(default_factory=bytearray)
    """The source's first two in each channel, as `edge_bytes` bytes, if the audio was eased in from them."""

    def __post_init__(self) -> None:
        rates.check_sample_rate(self.sample_rate)
        rates.check_codebooks(self.codebooks, rates.CODEBOOK_CEILING)
        if len(bytes.fromhex(self.model_id)) != 16:
            raise ValueError(f"a model's id is 32 hex digits, not {self.model_id!r}")

    @property
    def groups(self) -> int:
        return len(groups_of(self.layout))

    @property
    def edge_bytes(self) -> int:
        return 4 * self.layout.channels

    @property
    def block_frames(self) -> int:
        """Frames in every block but the last: a whole number of seconds."""
        bits_a_second = rates.FRAME_RATE * self.groups * int(rates.frame_bits(self.codebooks))
        least = 8 * (_LEAST_FULL_BYTES if self.varies else _LEAST_PAYLOAD_BYTES)
        return rates.FRAME_RATE * -(-least // bits_a_second)

    def shape(self, frames: int) -> tuple[int, ...]:
        return rates.token_shape(self.groups, self.codebooks, frames)

    def frames_for(self, samples: int) -> int:
        """The frames in a file of so much audio."""
        return rates.frame_count(samples, self.sample_rate)


@dataclass(frozen=True)
class Preamble:
    """A header as it was stored, and what it says about the bytes after it."""

    header: Header
    """Its extras are still to be read."""
    version: int
    extra_bytes: int
    seed: int
    """Later checksums continue from the header's, which ties the rest of the file to its header."""

    @property
    def header_bytes(self) -> int:
        return HEADER_BYTES[self.version]


def format_header(header: Header, extra_bytes: int) -> bytes:
    layout = header.layout
    is_mask = layout.kind == Kind.SPEAKERS
    channels = sum(1 << SPEAKER_BITS[speaker] for speaker in layout.speakers) if is_mask else layout.channels
    coding = (
        _VARIES * header.varies,
        header.codebooks,
        header.sample_rate,
        _KINDS.index(layout.kind),
        channels,
    )
    return sealed(_FIELDS[VERSION].pack(MAGIC, VERSION, *coding, bytes.fromhex(header.model_id), extra_bytes))


def header_length(start: bytes) -> int:
    """Of the header that starts so, as far as that tells."""
    return HEADER_BYTES.get(int.from_bytes(start[len(MAGIC) : len(MAGIC) + 1]), min(HEADER_BYTES.values()))


def parse_header(data: bytes) -> Preamble:
    """`data` may go on past the header."""
    if not data or not MAGIC.startswith(data[: len(MAGIC)]):
        raise ValueError("not a .vcn file: byte 0 does not start its signature")
    if len(data) < (length := header_length(data)):
        raise DamagedFileError(f"cut off at byte {len(data)}, in the header")
    if (version := data[len(MAGIC)]) not in _FIELDS:
        raise ValueError(f"byte 4 gives format version {version}, and this vcnac reads up to {VERSION}")
    if not is_intact(data[:length]):
        raise DamagedFileError(f"damaged in the header, bytes 0 to {length - 1}")
    _, _, *fields, model, extra_bytes = _FIELDS[version].unpack_from(data)
    if extra_bytes > MAX_EXTRA_BYTES:
        raise ValueError(f"the header claims {extra_bytes} bytes of tags; the limit is {MAX_EXTRA_BYTES}")
    if version == 1:
        codebooks, rate, name = fields
        header = Header(model.hex(), layout_named(name.rstrip(b"\0").decode("latin-1")), rate, codebooks)
    else:
        flags, codebooks, rate, kind, channels = fields
        if flags & ~_VARIES:
            raise ValueError(f"byte 5 has the flags {flags:#04x}, which only a later vcnac reads")
        header = Header(model.hex(), _layout(kind, channels), rate, codebooks, varies=bool(flags))
    return Preamble(header, version, extra_bytes, zlib.crc32(data[: length - CHECKSUM_BYTES]))


def _layout(kind: int, channels: int) -> Layout:
    if 0 < kind < len(_KINDS):
        return layout_named(_KINDS[kind], channels)
    speakers = [speaker for speaker, bit in SPEAKER_BITS.items() if channels >> bit & 1]
    if kind or not 0 < len(speakers) == channels.bit_count():
        raise ValueError(f"the layout of kind {kind} with the channels {channels:#x} is not supported")
    return layout_with(speakers)


def sealed(data: bytes, seed: int = 0) -> bytes:
    return data + zlib.crc32(data, seed).to_bytes(CHECKSUM_BYTES, "little")


def is_intact(part: bytes, seed: int = 0) -> bool:
    return part == sealed(part[:-CHECKSUM_BYTES], seed)
