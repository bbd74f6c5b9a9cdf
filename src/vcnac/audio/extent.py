"""A file's bytes against the size that its header states, and against what FFmpeg made use of."""

import re
import struct
from collections import deque
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain, repeat

from vcnac.audio.findings import Findings

ASF = b"0&\xb2u\x8ef"
# A program that writes WAV to a pipe cannot know the size, and claims 0 or one of these.
_UNKNOWN_WAV_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000))
_TAG_OR_CHUNK = re.compile(rb"ID3|TAG|RIFF|RF64|APETAGEX|LYRICSBEGIN|[\w ]{4}...[\0-\3]|.{0,8}\Z", re.DOTALL)
# How files begin, in the formats where FFmpeg stops at the end of the first one. Cover art can be HEIF.
_OPENINGS = [b"WAVE(fmt |ds64|JUNK|bext)", b"FORM....AIF", b"AVI LIST", b"riff\\.\x91\xcf", b"caff\0\1", ASF]
_OPENINGS += [b"FLV\1", b"NIST_1A", b"TTA1", b"wvpk", b"ftyp(?<=\0\0\0.ftyp)(?!avi[fs]|hei|mif1)"]
_BLOCK = 2**16
_SLOPPY_BYTES = 1024  # Some writers leave their own header out of the size.


class Leftovers:
    """Notices when FFmpeg stops short of a second recording, as in files joined by `cat`."""

    def __init__(self, start: bytes) -> None:
        patterns = (re.compile(opening, re.DOTALL) for opening in _OPENINGS)
        self._opening, self._last = next((each for each in patterns if each.search(start[:16])), None), 0

    def watch(self, pieces: Iterator[bytes], position: int = 0) -> Iterator[bytes]:
        seen = b""
        for piece in pieces:
            seen, position = seen[-16:] + piece, position + len(piece)
            for found in self._opening.finditer(seen) if self._opening else ():
                self._last = position - len(seen) + found.start()
            yield piece

    def check(self, unseen: Iterator[bytes], used: int, findings: Findings) -> None:
        """`unseen` is the rest of `watch`, and `used` is where FFmpeg's audio ended."""
        deque(unseen, 0)  # Also, a pipe's writer would fail if its closing tags were not taken.
        if self._last >= used > 0:
            findings.note_damage(f"a second recording follows the first, after byte {used}")


def is_wav(start: bytes) -> bool:
    return start[:4] in (b"RIFF", b"RF64", b"BW64") and start[8:12] == b"WAVE"


def read_header(file: BufferedReader, start: bytes) -> tuple[bytes, int | None]:
    """What had to be read of a file that begins with `start`, and where it should end, if it says."""
    if is_wav(start):
        return _wav_header(file)
    if start.startswith(b"FORM"):  # AIFF
        return b"", 8 + int.from_bytes(start[4:8])
    if start[8:12] == b"AVI " and start[7] < 0x20:  # One of over 512 MiB may go on in further chunks.
        return b"", 8 + int.from_bytes(start[4:8], "little")
    if start.startswith(b"riff") and start[23:24] == b"\0":  # W64. On a pipe it claims -1 or the largest.
        return b"", int.from_bytes(start[16:24], "little")
    # Matroska's duration will not do: written to a pipe, it can be that of the writer's own input.
    if segment := re.match(rb"\x1a\x45\xdf\xa3.+?\x18\x53\x80\x67(?=(.{8}))", start, re.DOTALL):
        width = 9 - segment[1][0].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(segment[1][:width]) & unknown
        return b"", None if size == unknown else segment.end() + width + size
    return b"", None


def audio_beyond(file: BufferedReader, start: bytes, missing: int, findings: Findings) -> Iterator[bytes]:
    """Judge a file that stands at its stated end, or `missing` bytes short. Gives any more audio it has."""
    if missing > 0 and not start.startswith(b"FORM"):  # AIFF states its samples too, and more exactly.
        findings.note_damage(f"the file is cut off, at least {missing} bytes short")
    blanks = 0
    while (rest := file.read(_BLOCK)) == bytes(_BLOCK):
        blanks += 1
    if not _TAG_OR_CHUNK.match(rest.lstrip(b"\0")):
        if is_wav(start):
            findings.warnings.append("it holds more audio than its header states, and all of it was read")
        elif start.startswith((b"FORM", b"riff")) and (blanks or len(rest) > _SLOPPY_BYTES):  # FFmpeg stops.
            findings.note_damage("the file holds more than its header states, as after a crash")
        yield from chain(repeat(bytes(_BLOCK), blanks), [rest], iter(file.read1, b""))
    elif not file.seekable() and re.search(b"smpl|cue ", rest):
        findings.warnings.append(
            "its loop and cue points come too late in a pipe; name the file to keep them"
        )


def _wav_header(file: BufferedReader) -> tuple[bytes, int | None]:
    header, long_size = bytearray(file.read(12)), 0
    while len(chunk := file.read(8)) == 8:
        header += chunk
        name, size = struct.unpack("<4sI", chunk)
        if name == b"data":
            size = long_size if any(size in sizes for sizes in _UNKNOWN_WAV_SIZES) else size
            return bytes(header), len(header) + size if size else None
        header += (body := file.read(size + size % 2))
        if name == b"ds64":
            long_size = int.from_bytes(body[8:16], "little")
        if name == b"fmt " and len(body) >= 16:
            kind, channels, _, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", body)
            if kind in (1, 3) and 8 * frame_bytes < channels * bits:  # Integer or float samples
                raise ValueError(f"the WAV header is inconsistent: {channels} channels of {bits} bits")
    raise ValueError("the WAV file is cut off or damaged before its samples start")
