"""Faults that FFmpeg passes over in silence, giving noise or half a recording."""

import io
import struct
from pathlib import Path
from typing import BinaryIO

from vcnac.audio import ogg

# A program that writes WAV to a pipe cannot know the size, and claims one of these.
_UNKNOWN_WAV_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000))
_WAV_LINEAR_FORMATS = (1, 3)
_UNKNOWN_SIZE = b"\xff" * 4
_W64_SIGNATURE = b"riff\x2e\x91\xcf\x11"
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def check_signature(start: bytes) -> None:
    """Refuse an input by its first bytes."""
    if not start:
        raise ValueError("the input is empty")
    if start.startswith(b"RIFX"):
        raise ValueError("big-endian WAV (RIFX) is not supported; convert it with `sox in.wav -L out.wav`")


def is_wav(start: bytes) -> bool:
    return start[:4] in (b"RIFF", b"RF64", b"BW64") and start[8:12] == b"WAVE"


def is_endless_wav(start: bytes) -> bool:
    """Whether these first bytes are WAV's and state no size. FFmpeg would stop at what stands in for one."""
    try:
        return is_wav(start) and _wav_size(io.BytesIO(start)) is None
    except ValueError:  # The samples start later.
        return False


def fault_in(path: Path) -> str | None:
    """What the structure of a file shows to be wrong with it."""
    stated = None
    with path.open("rb") as file:
        start = file.peek(256)[:256]
        if is_wav(start):
            stated = _wav_size(file)
        elif start.startswith(b"\x1a\x45\xdf\xa3"):
            stated = _matroska_size(start)
        elif start.startswith(b"RIFF") and start[8:12] == b"AVI ":
            stated = _avi_size(file)
        elif start.startswith(b"caff"):
            stated = _caf_size(file)
        elif start.startswith(_W64_SIGNATURE):  # Written to a pipe, it claims -1 or the largest size.
            stated = int.from_bytes(start[16:24], "little") if start[23:24] == b"\0" else None
        elif start.startswith(b".snd") and start[8:12] != _UNKNOWN_SIZE:  # AU
            stated = int.from_bytes(start[4:8]) + int.from_bytes(start[8:12])
        elif start.startswith(ogg.SIGNATURE) and (position := ogg.first_damage(file)) is not None:
            return f"the file is damaged or cut off in the page at byte {position}"
    missing = (stated or 0) - path.stat().st_size
    return f"the file is cut off, at least {missing} bytes short" if missing > 0 else None


def _wav_size(file: BinaryIO) -> int | None:
    """Where the samples end, if the header knows."""
    position, long_size = 12, 0
    while True:
        file.seek(position)
        chunk = file.read(24)
        if len(chunk) < 8:
            raise ValueError("the WAV file is cut off or damaged before its samples start")
        name, size = struct.unpack_from("<4sI", chunk)
        if name == b"data":
            if any(size in sizes for sizes in _UNKNOWN_WAV_SIZES):
                return position + 8 + long_size if long_size else None
            return position + 8 + size
        if name == b"ds64" and len(chunk) == 24:
            (long_size,) = struct.unpack_from("<Q", chunk, 16)
        if name == b"fmt " and len(chunk) == 24:
            kind, channels, _, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", chunk, 8)
            if kind in _WAV_LINEAR_FORMATS and 8 * frame_bytes < channels * bits:
                raise ValueError(
                    f"the WAV header is inconsistent: {channels} channels of {bits} bits"
                    f" do not fit in {frame_bytes} bytes"
                )
        position += 8 + size + size % 2


def _avi_size(file: BinaryIO) -> int:
    """A large file is several RIFF chunks."""
    end = 0
    while (header := file.read(8)).startswith(b"RIFF") and header[4:] != _UNKNOWN_SIZE:
        end = file.seek(end + 8 + int.from_bytes(header[4:], "little"))
    return end


def _caf_size(file: BinaryIO) -> int:
    """Where the samples end. A negative size means "unknown"."""
    end, length = 8, file.seek(0, io.SEEK_END)
    while end < length:
        file.seek(end)
        header = file.read(12)
        if (size := int.from_bytes(header[4:], signed=True)) < 0:
            break
        end += 12 + size
        if header.startswith(b"data"):
            break
    return end


def _matroska_size(start: bytes) -> int:
    before, _, rest = start.partition(_MATROSKA_SEGMENT)
    if not rest:
        return 0
    # The size takes one byte more than it has leading zero bits. All ones means "unknown".
    width = 9 - rest[0].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(rest[:width]) & unknown
    return 0 if size == unknown else len(before) + len(_MATROSKA_SEGMENT) + width + size
