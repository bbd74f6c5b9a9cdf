"""Collects what travels with a source's audio."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Stream
from msgspec.structs import replace

from vcnac.audio import AudioReader
from vcnac.audio.gaps import SHORTEST_SECONDS
from vcnac.metadata import id3, riff
from vcnac.metadata.comments import with_positions_from_tags
from vcnac.metadata.contents import MAX_POSITION, Chapter, Metadata
from vcnac.metadata.pictures import is_picture, read_picture
from vcnac.metadata.tags import read_tags, text_of

_COUNTING_FROM_ZERO = ("matroska", "mov")


def read_metadata(reader: AudioReader) -> Metadata:
    """Call it before taking any audio. What cannot be kept adds to the reader's warnings."""
    container, stream, rate = reader.container, reader.stream, reader.sample_rate
    found = _from_ffmpeg(
        container, read_tags(container, stream), reader.peek(_picture_count(container)), rate
    )
    if re.search("[\udc80-\udcff]", "".join([*container.metadata.values(), *stream.metadata.values()])):
        reader.warnings.append("some of its tags are not UTF-8, and were read as Windows-1252")
    if container.format.name == "wav" and not reader.is_pipe:
        found = _with_wav_chunks(found, reader)
    if (language := text_of(stream.metadata).get("language", "und")) != "und":
        found = replace(found, tags=found.tags | {"language": language})
    if container.format.name != "ogg" and (title := text_of(stream.metadata).get("title")):
        found = replace(found, tags=found.tags | {"track_title": title})
    if (offset := _start_offset(container, stream)) is not None:
        if offset or _start(stream) > SHORTEST_SECONDS:  # A film's chapters go by its clock, not the track's.
            found = found.excerpt(round(_start(stream) * rate))
        found = replace(found, start_offset=round(offset * rate))
    return with_positions_from_tags(found, rate)


def _picture_count(container: InputContainer) -> int:
    """FFmpeg gives their packets before any other."""
    return sum(map(is_picture, container.streams))


def _from_ffmpeg(
    container: InputContainer, tags: dict[str, str], packets: Iterable[av.Packet], rate: int
) -> Metadata:
    pictures = [
        read_picture(each, each.stream)
        for each in packets
        if each.size and each.stream and is_picture(each.stream)
    ]
    chapters = []
    for each in container.chapters():
        start, end = (
            min(max(round(time * (each["time_base"] or 0) * rate), 0), MAX_POSITION)
            for time in (each["start"], each["end"])
        )
        # Where a file states no end, FFmpeg takes the next start. A WAV's cue point has no length.
        has_end = end > start and container.format.name != "wav"
        chapters.append(Chapter(start, end if has_end else None, text_of(each["metadata"]).get("title", "")))
    return Metadata(tags, pictures, chapters)


def _with_wav_chunks(found: Metadata, reader: AudioReader) -> Metadata:
    with _borrowed(reader.source) as file:
        chunks, tag = riff.read_chunks(file, reader.warnings)
    tags = found.tags
    if tag:
        with suppress(av.FFmpegError), id3.open_tag(tag) as mp3:
            in_id3 = _from_ffmpeg(mp3, read_tags(mp3, mp3.streams[0]), [], reader.sample_rate).tags
            # FFmpeg takes ID3's description for Broadcast WAV's, and puts it in place of the comment.
            if tags.get("comment") == in_id3.get("description"):
                tags = {name: text for name, text in tags.items() if name != "comment"}
            tags = in_id3 | tags
    return replace(chunks, tags=tags, pictures=found.pictures, chapters=chunks.chapters or found.chapters)


@contextmanager
def _borrowed(source: Path | BufferedReader) -> Iterator[BinaryIO]:
    """FFmpeg shares an open file, and must find it where it was."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            yield file
    else:
        position = source.tell()
        yield source
        source.seek(position)


def _start_offset(container: InputContainer, track: Stream) -> float | None:
    """Seconds from the start of the picture to the track's first sample. None if it is not of a film."""
    if film := [stream for stream in container.streams.video if not is_picture(stream)]:
        offset = _start(track) - _start(film[0])
        return 0 if -SHORTEST_SECONDS < offset < 0 else offset  # That much is the encoder's run-up.
    is_late = container.format.name.startswith(_COUNTING_FROM_ZERO) and _start(track) > SHORTEST_SECONDS
    return _start(track) if is_late else None


def _start(stream: Stream) -> float:
    return float((stream.start_time or 0) * (stream.time_base or 0))
