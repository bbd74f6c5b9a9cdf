"""Writes what travels with the audio wherever a format has a place for it, and says what has none."""

import io
import re
from base64 import b64encode
from itertools import pairwise
from typing import BinaryIO

import numpy as np
from msgspec.structs import replace

from vcnac.audio import AudioReader, AudioWriter, FileFormat
from vcnac.layouts import MONO, Layout
from vcnac.metadata import id3, riff
from vcnac.metadata.comments import chapters_as_tags, positions_as_tags
from vcnac.metadata.contents import Chapter, Metadata
from vcnac.metadata.pictures import attach, fits, flac_block
from vcnac.metadata.reading import read_metadata
from vcnac.storage.paths import can_seek

MAX_TAGS_WRITTEN = 2000
"""FFmpeg's time grows with the square of their number."""
MAX_CHAPTERS_WRITTEN = 999
"""Vorbis comments number them with three digits. WAV takes any number."""

_USUAL_TAGS = {"album", "artist", "comment", "copyright", "date", "genre", "language", "title", "track"}
_WAV_TAGS = _USUAL_TAGS | {"encoded_by", "timecode"}
_M4A_TAGS = _USUAL_TAGS | {"album_artist", "compilation", "composer", "creation_time", "description", "disc"}
_M4A_TAGS |= {"episode_id", "gapless_playback", "grouping", "keywords", "lyrics", "media_type", "network"}
_M4A_TAGS |= {"episode_sort", "hd_video", "season_number", "show", "synopsis"}
# FFmpeg reads Broadcast WAV's fields under one set of names, and writes them from another.
_BROADCAST = {"comment": "description", "encoded_by": "originator", "date": "origination_date"}
_BROADCAST |= {"creation_time": "origination_time"}
_BROADCAST |= {name: name for name in ("originator_reference", "umid", "coding_history")}
_MOST_NAMES_SHOWN = 5
_TRIAL_SAMPLES = 4096


class TaggedWriter(AudioWriter):
    """`metadata` counts samples at `sample_rate`, and so does `length`, if it is known."""

    def __init__(
        self,
        file: BinaryIO,
        sample_rate: int,
        layout: Layout,
        file_format: FileFormat,
        metadata: Metadata,
        length: int | None = None,
        labelled: bool = True,
    ) -> None:
        self.warnings: list[str] = []
        self._target, self._rate, self._length, self._name = file, sample_rate, length, file_format.name
        self._homeless: list[str] = []
        self._homeless_tags: list[str] = []
        self._metadata, self._chunks = self._within_limits(metadata), b""
        if self._name == "mp3" and self._metadata != Metadata():
            tags = self._metadata.tags | self._positions_as_tags()
            file.write(id3.format_tag(tags, self._metadata.pictures, self._spans(), sample_rate))
        self._origin = file.tell() if can_seek(file) else None
        super().__init__(file, sample_rate, layout, file_format, labelled)
        self._describe()
        if self._homeless:
            place = "a piped WAV" if self._name == "wav" and self._origin is None else self._name
            self.warnings.append(f"{place} has no place for its {', '.join(self._homeless)}")

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        super().__exit__(failure, *details)
        if self._chunks and self._origin is not None and not failure:
            riff.append_chunks(self._target, self._origin, self._chunks)
            self._target.flush()

    def tag_warnings(self) -> list[str]:
        """FFmpeg bends a tag to fit its field without a word, so this tries them in a tiny file."""
        tags = {name: text for name, text in self._metadata.tags.items() if name not in self._homeless_tags}
        if not tags:
            return []
        file, trial = io.BytesIO(), Metadata(tags, time_reference=self._metadata.time_reference)
        with TaggedWriter(file, self._rate, MONO, self._format, trial) as writer:
            writer.write(np.zeros((1, _TRIAL_SAMPLES)))
        with AudioReader(io.BufferedReader(io.BytesIO(file.getvalue()))) as reader:
            back = read_metadata(reader).tags
        renamed = {text for name, text in back.items() if name not in tags}
        altered = [
            name
            for name, text in tags.items()
            if _unpadded(back.get(name, "")) != _unpadded(text) and text not in renamed
        ]
        return [f"{self._name} alters or drops its tags {_listed(altered)}"] if altered else []

    def _describe(self) -> None:
        pictures, packets = self._metadata.pictures, []
        if self._name in ("flac", "m4a"):
            packets = [attach(self._container, picture) for picture in pictures]
        if self._name != "mp3":
            describe = {"wav": self._describe_wav, "m4a": self._describe_m4a}.get(self._name, self._comments)
            self._container.metadata.update(describe())
        self._container.mux(packets)

    def _within_limits(self, metadata: Metadata) -> Metadata:
        tags, chapters = metadata.tags, sorted(metadata.chapters, key=lambda chapter: chapter.start)
        if len(tags) > MAX_TAGS_WRITTEN:
            self.warnings.append(f"only {MAX_TAGS_WRITTEN} of its {len(tags)} tags were written")
            tags = dict(sorted(tags.items(), key=lambda tag: tag[0] not in _USUAL_TAGS)[:MAX_TAGS_WRITTEN])
        if len(chapters) > MAX_CHAPTERS_WRITTEN and self._name != "wav":
            self.warnings.append(f"only {MAX_CHAPTERS_WRITTEN} of its {len(chapters)} chapters were written")
            del chapters[MAX_CHAPTERS_WRITTEN:]
        pictures = [picture for picture in metadata.pictures if fits(picture, self._name)]
        self._lacks("kind or size of picture", pictures != metadata.pictures)
        if self._name in ("ogg", "opus"):  # FFmpeg writes a comment's name only once.
            self._lacks("further pictures", pictures[1:])
            del pictures[1:]
        offset = metadata.start_offset or None  # 0 needs no place.
        return replace(metadata, tags=tags, chapters=chapters, pictures=pictures, start_offset=offset)

    def _comments(self) -> dict[str, str]:
        metadata = self._metadata
        tags = metadata.tags | self._positions_as_tags() | chapters_as_tags(metadata.chapters, self._rate)
        if metadata.pictures and self._name != "flac":
            tags["METADATA_BLOCK_PICTURE"] = b64encode(flac_block(metadata.pictures[0])).decode()
        return tags

    def _positions_as_tags(self) -> dict[str, str]:
        loops = self._metadata.loops
        self._lacks("further loops", loops[1:])
        self._lacks("loop's direction or count", loops and (loops[0].kind or loops[0].repeats))
        self._lacks("root note", self._metadata.root_note is not None)
        return positions_as_tags(self._metadata, self._rate)

    def _describe_wav(self) -> dict[str, str]:
        metadata, fields, placed = self._metadata, {}, _WAV_TAGS
        if metadata.time_reference is None and (metadata.start_offset or 0) > 0:  # An editor then syncs it.
            metadata = replace(metadata, time_reference=metadata.start_offset, start_offset=None)
        if metadata.time_reference is not None:
            self._container.container_options["write_bext"] = "1"
            fields = {
                field: metadata.tags[name] for name, field in _BROADCAST.items() if name in metadata.tags
            }
            fields["time_reference"], placed = str(metadata.time_reference), placed | set(_BROADCAST)
        others = [name for name in metadata.tags if name not in placed]
        if self._origin is None:  # The other chunks follow the audio, where a pipe's reader would play them.
            self._lacks_all(replace(metadata, time_reference=None), others)
            return metadata.tags | fields
        chapters = [each for each in metadata.chapters if max(each.start, each.end or 0) <= riff.LARGEST]
        loops = [each for each in metadata.loops if max(each.start, each.end) <= riff.LARGEST]
        self._lacks("latest positions", (chapters, loops) != (metadata.chapters, metadata.loops))
        offset, tag = positions_as_tags(Metadata(start_offset=metadata.start_offset), self._rate), b""
        if others or offset or metadata.pictures:
            tag = id3.format_tag(metadata.tags | offset, metadata.pictures, [], self._rate)
        self._chunks = riff.format_chunks(replace(metadata, chapters=chapters, loops=loops), self._rate, tag)
        return metadata.tags | fields

    def _describe_m4a(self) -> dict[str, str]:
        """An edit list could hold the start offset, but listeners would then wait through it."""
        metadata, chapters = self._metadata, self._spans()
        others = [name for name in metadata.tags if name not in _M4A_TAGS]
        if len(language := metadata.tags.get("language", "und").lower()) == 3:
            self._stream.metadata["language"] = language
        else:
            others.append("language")
        self._lacks_all(replace(metadata, chapters=[], pictures=[]), others)
        # Its chapters are a track of text, with no gap or overlap.
        if chapters and chapters[0].start:
            chapters.insert(0, Chapter(0))
        chapters[:-1] = [replace(each, end=later.start) for each, later in pairwise(chapters)]
        id3.set_chapters(self._container, chapters, self._rate)
        return metadata.tags

    def _spans(self) -> list[Chapter]:
        """The chapters, with each cue point lasting until the next."""
        chapters = self._metadata.chapters
        ends = [*(each.start for each in chapters[1:]), self._length or 0]
        return [
            replace(each, end=max(each.start, each.end or end))
            for each, end in zip(chapters, ends, strict=False)
        ]

    def _lacks_all(self, metadata: Metadata, tag_names: list[str]) -> None:
        self._lacks("pictures", metadata.pictures)
        self._homeless += [
            name.replace("_", " ").replace("time reference", "timecode") for name in metadata.details
        ]
        self._lacks(f"tags {_listed(tag_names)}", tag_names)
        self._homeless_tags = tag_names

    def _lacks(self, what: str, is_there: object) -> None:
        if is_there:
            self._homeless.append(what)


def _listed(names: list[str]) -> str:
    return ", ".join(map(ascii, names[:_MOST_NAMES_SHOWN])) + ", ..." * (len(names) > _MOST_NAMES_SHOWN)


def _unpadded(text: str) -> str:
    """Track 03 is track 3."""
    return re.sub(r"\b0+(?=\d)", "", text)
