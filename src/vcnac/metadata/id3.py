"""An ID3v2.4 tag, as MP3 starts with and WAV may end with."""

import io
import re
from fractions import Fraction

import av
from av.container import InputContainer, OutputContainer

from vcnac.audio.demuxing import open_media
from vcnac.container import Picture
from vcnac.metadata.contents import Chapter
from vcnac.metadata.pictures import attach

_HEADER_BYTES = 10
_SILENT_MP3_FRAME = b"\xff\xfb\x90".ljust(417, b"\0")


def set_chapters(container: OutputContainer, chapters: list[Chapter], rate: int) -> None:
    container.set_chapters(
        [
            {
                "id": number,
                "start": each.start,
                "end": each.end or each.start,
                "time_base": Fraction(1, rate),
                "metadata": {"title": each.title},
            }
            for number, each in enumerate(chapters)
        ]
    )


def format_tag(tags: dict[str, str], pictures: list[Picture], chapters: list[Chapter], rate: int) -> bytes:
    """What FFmpeg writes for an MP3 without audio, but with comment and lyrics where players look."""
    tags, file, frames = dict(tags), io.BytesIO(), b""
    for name, frame in (("comment", b"COMM"), ("lyrics", b"USLT")):
        if name in tags:
            body = b"\3XXX\0" + tags.pop(name).encode()  # UTF-8, in an unknown language, with no description.
            frames += frame + _size(len(body)) + bytes(2) + body
    with av.open(
        file, "w", format="mp3", container_options={"fflags": "+bitexact", "write_xing": "0"}
    ) as muxer:
        # FFmpeg knows a text frame's own name, such as TBPM, only in capitals.
        muxer.metadata.update(
            {name.upper() if re.fullmatch(r"t\w{3}", name) else name: text for name, text in tags.items()}
        )
        muxer.add_mux_stream("mp3", 44_100)
        packets = [attach(muxer, picture) for picture in pictures]
        set_chapters(muxer, chapters, rate)
        muxer.start_encoding()
        muxer.mux(packets)
    frames += file.getvalue()[_HEADER_BYTES:]
    return b"ID3\4\0\0" + _size(len(frames)) + frames


def open_tag(tag: bytes) -> InputContainer:
    """FFmpeg ignores the text in a WAV's ID3 tag if the file has other tags too, but not in an MP3's."""
    return open_media(io.BytesIO(tag + 8 * _SILENT_MP3_FRAME), format="mp3")


def _size(size: int) -> bytes:
    return bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0))
