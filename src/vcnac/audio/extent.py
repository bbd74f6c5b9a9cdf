"""What is wrong with an input, and its bytes against those that its header states and that FFmpeg used."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BufferedReader
from itertools import chain, repeat

from vcnac.errors import DamagedFileError

ASF = b"0&\xb2u\x8ef"
# A program that writes WAV to a pipe cannot know the size, and claims 0 or one of these.
_UNKNOWN_WAV_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000))
_TAG_OR_CHUNK = re.compile(rb"ID3|TAG|RIFF|RF64|APETAGEX|LYRICSBEGIN|[\w ]{4}...[\0-\3]|.{0,8}\Z", re.DOTALL)
# How files begin, in the formats where FFmpeg stops at the end of the first one. Cover art can be HEIF.
_OPENINGS = [b"WAVE(fmt |ds64|JUNK|bext)", b"FORM....AIF", b"AVI LIST", b"riff\\.\x91\xcf", b"caff\0\1", ASF]
_OPENINGS += [b"FLV\1", b"NIST_1A", b"TTA1", b"wvpk", b"ftyp(?<=\0\0\0.ftyp)(?!avi[fs]|hei|mif1)"]
BLOCK = 2**16
_SLOPPY_BYTES = 1024  # Some writers leave their own header out of the size.


@dataclass
class Findings:
    """Every stage of reading reports here."""

    recover: bool
    warnings: list[str] = field(default_factory=list)
    wav_header: bytes = b""
    packets_end: int = 0  # In bytes.

    def note_damage(self, problem: str) -> None:
        if not self.recover:
            raise DamagedFileError(problem)  # PyAV passes it up, also from where FFmpeg is calling.
        self.warnings.append(problem)


class Extent:
    """Of a file that begins with `start`. `end` is where it says that its audio ends, if it does."""

    def __init__(self, start: bytes, findings: Findings) -> None:
        self._start, self._findings, self._last_opening = start, findings, 0
        self._opening = next((each for each in _OPENINGS if re.search(each, start[:16], re.DOTALL)), None)
        self.is_wav = start[:4] in (b"RIFF", b"RF64", b"BW64") and start[8:12] == b"WAVE"
        self.end = _stated_size(start)

    def read_header(self, file: BufferedReader) -> bytes:
        """What has to be read beyond `start` to know `end`, from the first byte on."""
        if self.is_wav:
            self._findings.wav_header, self.end = _wav_header(file)
        return self._findings.wav_header

    @property
    def used(self) -> int:
        """Where FFmpeg's audio ended."""
        return min(self._findings.packets_end, self.end or self._findings.packets_end)

    def watch(self, pieces: Iterator[bytes], position: int = 0) -> Iterator[bytes]:
        """Looks out for a second recording, as in files joined by `cat`. FFmpeg may stop short of it."""
        seen = b""
        for piece in pieces:
            seen, position = seen[-16:] + piece, position + len(piece)
            for found in re.finditer(self._opening, seen, re.DOTALL) if self._opening else ():
                self._last_opening = position - len(seen) + found.start()
            yield piece

    def check_leftovers(self, unseen: Iterator[bytes]) -> None:
        """`unseen` draws the rest of `watch`."""
        deque(unseen, 0)  # Also, a pipe's writer would fail if its closing tags were not taken.
        if self._last_opening >= self.used > 0:
            self._findings.note_damage(f"a second recording follows the first, after byte {self.used}")

    def audio_beyond(self, file: BufferedReader, missing: int) -> Iterator[bytes]:
        """Judges a file that stands at `end`, or `missing` bytes short. Gives any more audio that it has."""
        start, findings, blanks = self._start, self._findings, 0
        if missing > 0 and not start.startswith(b"FORM"):  # AIFF states its samples too, and more exactly.
            findings.note_damage(f"the file is cut off, at least {missing} bytes short")
        while (rest := file.read(BLOCK)) == bytes(BLOCK):
            blanks += 1
        if not _TAG_OR_CHUNK.match(rest.lstrip(b"\0")):
            if self.is_wav:
                findings.warnings.append("it holds more audio than its header states, and all of it was read")
            elif start.startswith((b"FORM", b"riff")) and (blanks or len(rest) > _SLOPPY_BYTES):
                findings.note_damage("the file holds more than its header states, as after a crash")
            yield from chain(repeat(bytes(BLOCK), blanks), [rest], iter(file.read1, b""))
        elif not file.seekable() and re.search(b"smpl|cue ", rest):
            findings.warnings.append(
                "its loop and cue points come too late in a pipe; name the file to keep them"
            )


def _stated_size(start: bytes) -> int | None:
    if start.startswith(b"FORM"):  # AIFF
        return 8 + int.from_bytes(start[4:8])
    if start[8:12] == b"AVI " and start[7] < 0x20:  # One of over 512 MiB may go on in further chunks.
        return 8 + int.from_bytes(start[4:8], "little")
    if start.startswith(b"riff") and start[23:24] == b"\0":  # W64. On a pipe it claims -1 or the largest.
        return int.from_bytes(start[16:24], "little")
    # Matroska's duration will not do: written to a pipe, it can be that of the writer's own input.
    if segment := re.match(rb"\x1a\x45\xdf\xa3.+?\x18\x53\x80\x67(?=(.{8}))", start, re.DOTALL):
        width = 9 - segment[1][0].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(segment[1][:width]) & unknown
        return None if size == unknown else segment.end() + width + size
    return None


def _wav_header(file: BufferedReader) -> tuple[bytes, int | None]:
    header, long_size = bytearray(file.read(12)), 0
    while len(chunk := file.read(8)) == 8:
        header += chunk
        name, size = chunk[:4], int.from_bytes(chunk[4:], "little")
        if name == b"data":
            size = long_size if any(size in sizes for sizes in _UNKNOWN_WAV_SIZES) else size
            return bytes(header), len(header) + size if size else None
        header += (body := file.read(size + size % 2))
        if name == b"ds64":
            long_size = int.from_bytes(body[8:16], "little")
    raise ValueError("the WAV file is cut off or damaged before its samples start")
