"""Rebuilds valid .vcn files from whatever is intact in a damaged one, or in several that were joined."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise, product

import numpy as np

from vcnac.container import records
from vcnac.container.records import HEADER_BYTES, Block, End, Header
from vcnac.container.writer import Writer
from vcnac.dsp.rates import FRAME_RATE, frame_count, sample_count

# Without a limit, a few bytes claiming a far-off position would decode to years of silence.
MAX_MISSING_SECONDS = 3600


@dataclass
class _Recording:
    """What is intact of one file."""

    header: Header
    problems: list[str]
    blocks: dict[int, Block] = field(default_factory=dict)
    """By their first frame, wherever in the file they lay."""
    end: End | None = None

    @property
    def samples(self) -> int:
        if self.end:
            return self.end.samples
        last = max(self.blocks)
        return sample_count(last + self.blocks[last].frames, self.header.sample_rate)

    @property
    def frames(self) -> int:
        return frame_count(self.samples, self.header.sample_rate)

    def contradicts(self, record: Block | End) -> bool:
        """Files with equal headers have interchangeable checksums, so only this tells them apart."""
        if isinstance(record, Block):
            is_past_the_end = self.end is not None and record.first_frame >= self.frames
            return is_past_the_end or self.blocks.get(record.first_frame, record) != record
        if self.end:
            return self.end != record
        return frame_count(record.samples, self.header.sample_rate) <= max(self.blocks, default=-1)


def recover(data: bytes) -> tuple[bytes, list[str]]:
    """A file with each intact block at its own time and silence between, and a list of what was wrong.

    Files that were joined are each rebuilt, and stay joined: see `split_joined`.
    """
    recordings: list[_Recording] = []
    unread: list[str] = []
    start = 0
    for part in split_joined(data):
        try:
            recordings += _recordings_in(part)
        except ValueError as error:
            if len(part) == len(data):
                raise
            unread.append(f"bytes {start} to {start + len(part) - 1} are left out: {error}")
        start += len(part)
    if not recordings:
        raise ValueError("no block of audio is intact")
    _check_room(recordings, len(data))

    rebuilt = b"".join(map(_rebuilt, recordings))
    is_joined = len(recordings) > 1
    problems = [f"{len(recordings)} recordings were joined, and follow one another"] if is_joined else []
    for number, recording in enumerate(recordings, 1):
        label = f"recording {number}: " if is_joined else ""
        problems += [label + problem for problem in [*recording.problems, *_losses(recording)]]
    problems += unread
    if not problems and rebuilt != data:
        problems.append("there were stray bytes or misplaced blocks, but every block is intact")
    return rebuilt, problems


def split_joined(data: bytes) -> list[bytes]:
    """`data`, cut before each intact header."""
    marks = (found.start() for found in re.finditer(re.escape(records.MAGIC), data))
    starts = [start for start in marks if start and records.is_intact(data[start : start + HEADER_BYTES])]
    return [data[start:stop] for start, stop in pairwise([0, *starts, len(data)])]


def _recordings_in(data: bytes) -> list[_Recording]:
    """There are several if the later ones' headers are damaged."""
    found: list[_Recording] = []
    while True:
        recordings, used = _under_first_header(data)
        found += recordings
        data = data[used:]
        if not recordings[-1].end or not _has_header(data):
            break
    if data and found[-1].end:
        found[-1].problems.append(f"the {len(data)} bytes after its end cannot be read, and are left out")
    if not (found := [recording for recording in found if recording.blocks]):
        raise ValueError("no block of audio is intact")
    return found


def _has_header(data: bytes) -> bool:
    return len(data) > HEADER_BYTES and records.is_intact(_mended(data[:HEADER_BYTES]))


def _under_first_header(data: bytes) -> tuple[list[_Recording], int]:
    """The recordings whose checksums go with the first header, and where their last record ends."""
    problems = []
    header_bytes = _mended(data[:HEADER_BYTES])
    header, tag_bytes = records.parse_header(header_bytes)
    seed = records.seed_of(header_bytes)
    if not data.startswith(header_bytes):
        problems.append("a damaged byte in the header was mended")
    tags = records.parse_tags(data[HEADER_BYTES : HEADER_BYTES + tag_bytes], seed) if tag_bytes else {}
    if tags is None:
        problems.append("the tags are lost")
    header.tags.update(tags or {})

    recordings, used = [_Recording(header, problems)], 0
    for record, used in _intact_records(data, header, seed):  # noqa: B007
        if recordings[-1].contradicts(record):
            recordings.append(_Recording(replace(header, tags={}), ["the header is damaged or lost"]))
        if isinstance(record, Block):
            recordings[-1].blocks[record.first_frame] = record
        else:
            recordings[-1].end = record
    return recordings, used


def _mended(header_bytes: bytes) -> bytes:
    """Nothing decodes without the header, and it is short enough to try every change of one byte."""
    for position, value in product(range(len(header_bytes)), range(256)):
        candidate = header_bytes[:position] + bytes([value]) + header_bytes[position + 1 :]
        if records.is_intact(candidate):
            return candidate
    return header_bytes


def _intact_records(data: bytes, header: Header, seed: int) -> Iterator[tuple[Block | End, int]]:
    """Each record whose checksum holds, and where it ends."""
    file = io.BytesIO(data)
    position = HEADER_BYTES
    while (position := data.find(records.BLOCK_MARK[:1], position)) >= 0:
        file.seek(position)
        record = None
        with suppress(EOFError):
            record = records.read_record(file, header, seed)
        position = file.tell() if record else position + 1
        if record:
            yield record, position


def _check_room(recordings: list[_Recording], size: int) -> None:
    room = max(
        size // header.block_bytes(header.block_frames) * header.block_frames
        for header in (recording.header for recording in recordings)
    )
    if sum(recording.frames for recording in recordings) - room > MAX_MISSING_SECONDS * FRAME_RATE:
        raise ValueError(f"the file claims over {MAX_MISSING_SECONDS} s more audio than it has room for")


def _rebuilt(recording: _Recording) -> bytes:
    header, frames, file = recording.header, recording.frames, io.BytesIO()
    writer = Writer(file, header)
    for start in range(0, frames, header.block_frames):
        tokens = np.zeros((header.codebooks, header.block_frames), np.int64)  # These decode to silence.
        if block := recording.blocks.get(start):
            tokens[:, : block.frames] = records.unpack(block.payload, header.codebooks, block.frames)
        writer.write(tokens[:, : frames - start])
    writer.finish(recording.samples)
    return file.getvalue()


def _losses(recording: _Recording) -> Iterator[str]:
    header, frames = recording.header, recording.frames
    if not recording.end:
        yield f"the end is lost, so the audio stops at {recording.samples / header.sample_rate:.2f} s"
    for is_intact, run in groupby(range(0, frames, header.block_frames), key=recording.blocks.__contains__):
        if not is_intact:
            lost = list(run)
            first, last = lost[0], min(lost[-1] + header.block_frames, frames)
            yield f"{first / FRAME_RATE:.2f} s to {last / FRAME_RATE:.2f} s is lost, and left silent"
