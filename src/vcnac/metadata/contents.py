"""A recording's tags, pictures and positions. Positions count samples, and an end is exclusive."""

from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from vcnac.container import Header, Picture

MAX_POSITION = 2**48
Position = Annotated[int, Meta(ge=0, le=MAX_POSITION)]
Offset = Annotated[int, Meta(ge=-MAX_POSITION, le=MAX_POSITION)]
Word = Annotated[int, Meta(ge=0, lt=2**32)]
_LOUDNESS_TAGS = ("replaygain_", "r128_", "itunnorm", "comment-itunnorm")


class Chapter(Struct, frozen=True, omit_defaults=True):
    """A chapter or region or, with no end, a cue point."""

    start: Position
    end: Position | None = None
    title: str = ""


class Loop(Struct, frozen=True, omit_defaults=True):
    start: Position
    end: Position
    kind: Word = 0  # Forward, to and fro, or backward.
    repeats: Word = 0  # 0 is for ever.


class Metadata(Struct, frozen=True, omit_defaults=True):
    tags: dict[str, str] = msgspec.field(default_factory=dict)
    pictures: list[Picture] = msgspec.field(default_factory=list)
    chapters: list[Chapter] = msgspec.field(default_factory=list)
    loops: list[Loop] = msgspec.field(default_factory=list)
    root_note: Annotated[float, Meta(ge=0, lt=128)] | None = None  # A sampler's, as a MIDI note.
    time_reference: Position | None = None  # Broadcast WAV's timecode: of the first sample, since midnight.
    start_offset: Offset | None = None  # After the film's start. Even 0 places an excerpt.

    @classmethod
    def of(cls, header: Header, warnings: list[str]) -> Self:
        try:
            return replace(msgspec.convert(header.details, cls), tags=header.tags, pictures=header.pictures)
        except msgspec.ValidationError as error:
            warnings.append(f"its chapters and other positions are left out ({error})")
            return cls(header.tags, header.pictures)

    @property
    def details(self) -> dict[str, Any]:
        """All but the tags and pictures, as JSON."""
        return msgspec.to_builtins(replace(self, tags={}, pictures=[]))

    def resampled(self, old_rate: int, rate: int) -> Self:
        def scaled(position: Any) -> Any:
            return position and (2 * position * rate + old_rate) // (2 * old_rate)

        return replace(
            self,
            chapters=[
                replace(each, start=scaled(each.start), end=scaled(each.end)) for each in self.chapters
            ],
            loops=[replace(each, start=scaled(each.start), end=scaled(each.end)) for each in self.loops],
            time_reference=scaled(self.time_reference),
            start_offset=scaled(self.start_offset),
        )

    def remixed(self) -> Self:
        """A mix for other speakers has another loudness."""
        tags = {name: text for name, text in self.tags.items() if not name.startswith(_LOUDNESS_TAGS)}
        return replace(self, tags=tags)

    def excerpt(self, start: int, length: int | None = None) -> Self:
        """Chapters are cut to fit. A loop would not be one if cut, so it stays only if whole."""
        stop = start + (length or MAX_POSITION)
        chapters = [
            Chapter(max(each.start - start, 0), each.end and min(each.end, stop) - start, each.title)
            for each in self.chapters
            if (start <= each.start <= stop if each.end is None else each.start < stop and start < each.end)
        ]
        loops = [
            replace(each, start=each.start - start, end=each.end - start)
            for each in self.loops
            if start <= each.start and each.end <= stop
        ]
        return replace(
            self,
            chapters=chapters,
            loops=loops,
            time_reference=None if self.time_reference is None else self.time_reference + start,
            start_offset=None if self.start_offset is None else self.start_offset + start,
        )
