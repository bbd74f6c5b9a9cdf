"""What encoding and decoding a file have in common."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar

from vcnac.atomic import atomic_write
from vcnac.layouts import Layout

# Long steps are faster; short ones keep a live pipe moving.
FILE_STEP_SECONDS = 16
PIPE_STEP_SECONDS = 0.4

Place = TypeVar("Place")

# Called with the seconds of audio done, and the total if it is known.
Progress = Callable[[float, float | None], None]


@dataclass(frozen=True)
class Report:
    layout: Layout
    seconds: float
    bitrate: float  # In kbit/s, counting every byte of the .vcn file; for an excerpt, the tokens alone.
    warnings: list[str]


def as_path(place: str | Place) -> Path | Place:
    return Path(place) if isinstance(place, str) else place


def open_output(target: Path | BinaryIO) -> AbstractContextManager[BinaryIO]:
    if not isinstance(target, Path):
        return nullcontext(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    return atomic_write(target)
