"""Opens inputs with FFmpeg: which files hold audio, and how to get all of it, promptly."""

import io
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from vcnac.audio.chains import find_links, is_last_page, is_ogg_header
from vcnac.audio.extent import ASF, BLOCK, Extent, Findings
from vcnac.storage.paths import can_seek, find_files

type Parts = Generator[InputContainer, None, None]

_START_BYTES = 128
_TO_THE_END = {"ignore_length": "1"}
# Left alone, FFmpeg studies 5 s of a WAV stream before giving any, though the header says it all.
_LIVE_WAV = {"analyzeduration": "100000", "max_probe_packets": "4", **_TO_THE_END}
_FLV = {"flv_full_metadata": "1"}  # It then gives the stated size.

# A file with such a name is reported if it cannot be read. Any other has to show that it is audio.
_SOUND = "aac ac3 aif aifc aiff amb amr ape au awb bwf caf dts eac3 flac m4a m4b mka mp2 mp3 oga ogg opus"
_SOUND += " rf64 sph tta w64 wav wma wv"
_FILM = "3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv"
_AUDIO = f"{_SOUND} {_FILM}".split()
_NOT_WORTH_OPENING = ("csv", "jpeg", "jpg", "json", "npy", "parquet", "png", "tsv", "txt", "vcn")


class _Pipe(io.RawIOBase):
    """Pieces of bytes, as a file that cannot seek."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._unread = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._unread or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(piece))
        buffer[:count], self._unread = piece[:count], piece[count:]
        return count


def open_media(media: Any, format: str | None = None, **options: str) -> InputContainer:
    if isinstance(media, Path):  # FFmpeg would take the start of a relative "take:1.wav" for a protocol.
        media = str(media.absolute())
    else:  # Or FFmpeg would fetch whatever a playlist names.
        options["protocol_whitelist"] = "none"
    return av.open(media, "r", format, container_options=options)


def open_parts(source: Path | BufferedReader, findings: Findings) -> Parts:
    """The input as one container, or as one for each link of a chain."""
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        if not (start := file.read(_START_BYTES)):
            raise ValueError("the input is empty")
        if start.startswith(b"RIFX"):
            raise ValueError("big-endian WAV (RIFX) is not supported; convert it: sox in.wav -L out.wav")
        # FFmpeg hides the stated length of an ASF file whose size it can see to be wrong.
        is_stored = can_seek(file) and not start.startswith(ASF)
        parts = _stored(source, file, start, findings) if is_stored else _piped(file, start, findings)
        for part in parts:
            with part:
                yield part


def _stored(source: Path | BufferedReader, file: BufferedReader, start: bytes, findings: Findings) -> Parts:
    origin, end = file.seek(-len(start), io.SEEK_CUR), file.seek(0, io.SEEK_END)
    file.seek(origin)
    sizes = [sum(map(len, link)) for link in find_links(file, start, findings) or ()]
    extent = Extent(start, findings)
    extent.read_header(file)
    file.seek(min(origin + (extent.end or end), end))
    goes_on = not extent.end or any(extent.audio_beyond(file, origin + extent.end - end))
    options = _TO_THE_END if extent.is_wav and goes_on else _FLV if start.startswith(b"FLV") else {}
    file.seek(origin)
    if len(sizes) > 1:
        yield from (open_media(io.BytesIO(file.read(size))) for size in sizes)
        return
    yield open_media(source, **options)
    file.seek(origin + extent.used)
    extent.check_leftovers(extent.watch(iter(file.read1, b""), extent.used))


def _piped(pipe: BufferedReader, start: bytes, findings: Findings) -> Parts:
    extent = Extent(start, findings)
    # `read1` hands over what a pipe holds, without waiting for a full buffer.
    pieces = extent.watch(chain([start], iter(lambda: pipe.read1(BLOCK), b"")))
    file: BufferedReader = BufferedReader(_Pipe(pieces), BLOCK)
    if links := find_links(file, start, findings):
        yield from (open_media(_seekable_if_short(link)) for link in links)
        return
    header = extent.read_header(file)
    rest = _up_to(extent.end - len(header), file, extent) if extent.end else iter(file.read1, b"")
    options = _LIVE_WAV if extent.is_wav else _FLV if start.startswith(b"FLV") else {}
    yield open_media(_Pipe(chain([header], rest)), **options)
    extent.check_leftovers(chain(rest, pieces))


def _up_to(left: int, file: BufferedReader, extent: Extent) -> Iterator[bytes]:
    while left > 0 and (piece := file.read1(min(left, BLOCK))):
        left -= len(piece)
        yield piece
    yield from extent.audio_beyond(file, left)


def _seekable_if_short(link: Iterator[bytes]) -> _Pipe | io.BytesIO:
    """Vorbis of one page is cut to its length, which FFmpeg finds only if it can seek."""
    head = [next(link)]
    while is_ogg_header(head[-1]):
        head.append(next(link, b""))
    return io.BytesIO(b"".join(chain(head, link))) if is_last_page(head[-1]) else _Pipe(chain(head, link))


def find_audio(folder: str | Path) -> list[Path]:
    """Every audio file and film under `folder`, sorted."""
    return find_files(Path(folder), is_audio)[0]


def is_audio(path: Path) -> bool:
    if (suffix := path.suffix[1:].lower()) in _AUDIO or suffix in _NOT_WORTH_OPENING:
        return suffix in _AUDIO
    try:
        with path.open("rb") as file, open_media(file) as container:
            return bool(container.streams.audio) and next(container.decode(audio=0), None) is not None
    except (av.FFmpegError, OSError, ValueError):
        return False


def count_tracks(path: Path) -> int:
    """0 for a file that cannot be read. Reading it will say why."""
    try:
        with open_media(path) as container:
            return len(container.streams.audio)
    except (av.FFmpegError, ValueError):
        return 0
