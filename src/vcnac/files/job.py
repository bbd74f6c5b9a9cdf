"""What encoding and decoding a file have in common."""

import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from vcnac.dsp.rates import FRAME_RATE
from vcnac.layouts import Layout
from vcnac.storage.atomic import atomic_write

if TYPE_CHECKING:
    from vcnac.codec import Codec

# Long steps are faster; short ones keep a live pipe moving.
FILE_STEP_SECONDS = 30
"""In mono, stereo and 5.1 this makes an even number of nearly full chunks, as a whole clip has."""
GPU_FILE_STEP_SECONDS = 120
PIPE_STEP_SECONDS = 0.4


# Called with the seconds of audio done, and the total if it is known.
type Progress = Callable[[float, float | None], None]


@dataclass(frozen=True)
class Report:
    layout: Layout
    seconds: float
    bitrate: float  # In kbit/s, counting every byte of the .vcn file; for an excerpt, the tokens alone.
    warnings: list[str]
    picture_bitrate: float = 0  # The part of an encoded file's `bitrate` that is cover art.


def as_path[Place](place: str | Place) -> Path | Place:
    return Path(place) if isinstance(place, str) else place


def is_stored(place: object) -> bool:
    """Whether it is a file or folder, or will be one, rather than a pipe or a device."""
    return isinstance(place, Path) and (place.is_file() or place.is_dir() or not place.exists())


def file_steps(codec: "Codec", layout: Layout) -> tuple[int, int]:
    """The seconds of a stored file to take at a time, and the frames that its stream should gather.

    Any whole step then runs at once, and a short file takes a single call of the model, when it is flushed.
    """
    seconds = FILE_STEP_SECONDS if codec.model.device.type == "cpu" else GPU_FILE_STEP_SECONDS
    seconds = max(2, seconds // -(-layout.channels // 4))  # Memory stays the same for many channels.
    return seconds, (seconds - 1) * FRAME_RATE


def check_not_input(targets: Iterable[Path | BinaryIO], sources: Iterable[Path | BinaryIO]) -> None:
    """An output must not be an input under any name, or as an open file."""
    inputs = set(map(_identity, sources)) - {None}
    for target in targets:
        if _identity(target) in inputs:
            name = f" {target}" if isinstance(target, Path) else ""
            raise ValueError(f"the output{name} is the input")


def _identity(place: Path | BinaryIO) -> tuple[int, int] | None:
    """None for anything but a file on disk. One socket or terminal may well serve both ways."""
    try:
        status = place.resolve().stat() if isinstance(place, Path) else os.fstat(place.fileno())
    except (OSError, AttributeError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) and status.st_ino else None


def open_output(target: Path | BinaryIO, replace: bool = True) -> AbstractContextManager[BinaryIO]:
    if not isinstance(target, Path):
        return _buffered(target) if isinstance(target, io.RawIOBase) else nullcontext(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    return atomic_write(target, replace)


@contextmanager
def _buffered(raw: io.RawIOBase) -> Iterator[BinaryIO]:
    """A raw file, as stdout is under PYTHONUNBUFFERED, may take part of a write and raise nothing."""
    file = io.BufferedWriter(raw)
    try:
        yield file
    finally:
        file.detach()  # The caller's file stays open.
