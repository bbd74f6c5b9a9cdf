"""Positions as text tags, by the conventions of Vorbis comments, FFmpeg and game engines."""

import re

from msgspec.structs import replace

from vcnac.metadata.contents import Chapter, Loop, Metadata

_COUNT = re.compile(r"[0-9]{1,14}")
_SECONDS = re.compile(r"-?[0-9]{1,8}(\.[0-9]+)?")


def positions_as_tags(metadata: Metadata, rate: int) -> dict[str, str]:
    """All but the chapters. Of the loops, only the first one's place fits."""
    tags: dict[str, str] = {}
    for loop in metadata.loops[:1]:
        tags |= {"LOOPSTART": str(loop.start), "LOOPLENGTH": str(loop.end - loop.start)}
    if metadata.time_reference is not None:
        tags["time_reference"] = str(metadata.time_reference)
    if metadata.start_offset:
        tags["start_offset"] = f"{metadata.start_offset / rate:.6f}"
    return tags


def with_positions_from_tags(metadata: Metadata, rate: int) -> Metadata:
    """As text they would be wrong in an excerpt, or at another sample rate."""
    tags = dict(metadata.tags)

    def take(name: str, pattern: re.Pattern[str] = _COUNT) -> str:
        return tags.pop(name) if pattern.fullmatch(tags.get(name, "")) else ""

    if reference := take("time_reference"):
        metadata = replace(metadata, time_reference=int(reference))
    if offset := take("start_offset", _SECONDS):
        metadata = replace(metadata, start_offset=round(float(offset) * rate))
    if any(_COUNT.fullmatch(tags.get(name, "")) for name in ("looplength", "loopend")) and (
        start := take("loopstart")
    ):
        length, end = take("looplength"), take("loopend")
        loop = Loop(int(start), int(start) + int(length) if length else int(end))
        metadata = replace(metadata, loops=metadata.loops or [loop])
    return replace(metadata, tags=tags)


def chapters_as_tags(chapters: list[Chapter], rate: int) -> dict[str, str]:
    tags = {}
    for number, chapter in enumerate(chapters, 1):
        minutes, milliseconds = divmod(round(1000 * chapter.start / rate), 60_000)
        tags[f"CHAPTER{number:03}"] = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
        tags[f"CHAPTER{number:03}NAME"] = chapter.title
    return {name: value for name, value in tags.items() if value}
