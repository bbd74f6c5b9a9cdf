"""Rebuilds valid .vcn files from whatever is intact in a damaged one, or in several that were joined."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise, product

import numpy as np

from vcnac.container import records
from vcnac.container.extras import parse_extras
from vcnac.container.header import HEADER_BYTES, MAGIC, Header, header_length, is_intact, parse_header
from vcnac.container.reader import describe
from vcnac.container.records import Block, End
from vcnac.container.writer import Writer
from vcnac.dsp.rates import FRAME_RATE, PAD, sample_count

# Without a limit, a few bytes claiming a far-off position would decode to years of silence.
MAX_MISSING_SECONDS = 3600
MAX_MISSING_BYTES = 1 << 27
_LONGEST_HEADER = max(HEADER_BYTES.values())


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
        return self.header.frames_for(self.samples)

    def contradicts(self, record: Block | End) -> bool:
        """Files with equal headers have interchangeable checksums, so only this tells them apart."""
        if isinstance(record, Block):
            is_past_the_end = self.end is not None and record.first_frame >= self.frames
            return is_past_the_end or self.blocks.get(record.first_frame, record) != record
        if self.end:
            return self.end != record
        return self.header.frames_for(record.samples) <= max(self.blocks, default=-1)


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
    if not problems and not _is_valid(data):
        problems.append("there were stray bytes or misplaced blocks, but every block is intact")
    return rebuilt, problems


def _is_valid(data: bytes) -> bool:
    try:
        describe(io.BytesIO(data))
    except ValueError:
        return False
    return True


def split_joined(data: bytes) -> list[bytes]:
    """`data`, cut before each intact header."""
    marks = (found.start() for found in re.finditer(re.escape(MAGIC), data))
    starts = [start for start in marks if start and _is_header(data[start : start + _LONGEST_HEADER])]
    return [data[start:stop] for start, stop in pairwise([0, *starts, len(data)])]


def _recordings_in(data: bytes) -> list[_Recording]:
    """There are several if the later ones' headers are damaged."""
    found: list[_Recording] = []
    while True:
        recordings, used = _under_first_header(data)
        found += recordings
        data = data[used:]
        if not recordings[-1].end or not _is_header(_mended(data)):
            break
    if data and found[-1].end:
        found[-1].problems.append(f"the {len(data)} bytes after its end cannot be read, and are left out")
    if not (found := [recording for recording in found if recording.blocks]):
        raise ValueError("no block of audio is intact")
    return found


def _is_header(start: bytes) -> bool:
    return start.startswith(MAGIC) and is_intact(start[: header_length(start)])


def _under_first_header(data: bytes) -> tuple[list[_Recording], int]:
    """The recordings whose checksums go with the first header, and where their last record ends."""
    problems = []
    mended = _mended(data)
    preamble = parse_header(mended)
    header, start = preamble.header, preamble.header_bytes
    if not data.startswith(mended):
        problems.append("a damaged byte in the header was mended")
    if not parse_extras(data[start : start + preamble.extra_bytes], preamble):
        is_any_left = header.tags or header.details or header.pictures
        problems.append(f"{'some of ' if is_any_left else ''}the tags are lost")

    recordings, used = [_Recording(header, problems)], 0
    for record, used in records.intact_records(data, preamble):  # noqa: B007
        if recordings[-1].contradicts(record):
            bare = replace(header, tags={}, details={}, pictures=[], first_samples=bytearray())
            recordings.append(_Recording(bare, ["the header is damaged or lost"]))
        if isinstance(record, Block):
            recordings[-1].blocks[record.first_frame] = record
        else:
            recordings[-1].end = record
    return recordings, used


def _mended(data: bytes) -> bytes:
    """Nothing decodes without the header, and it is short enough to try every change of one byte."""
    start = data[:_LONGEST_HEADER]
    for position, value in product(range(len(start)), range(256)):
        if _is_header(candidate := start[:position] + bytes([value]) + start[position + 1 :]):
            return candidate
    return start


def _check_room(recordings: list[_Recording], size: int) -> None:
    headers = [recording.header for recording in recordings]
    room = max(size // records.least_block_bytes(header) * header.block_frames for header in headers)
    if sum(recording.frames for recording in recordings) - room > MAX_MISSING_SECONDS * FRAME_RATE:
        raise ValueError(f"the file claims over {MAX_MISSING_SECONDS} s more audio than it has room for")
    sizes = (r.frames // r.header.block_frames * records.least_block_bytes(r.header) for r in recordings)
    if sum(sizes) - size > MAX_MISSING_BYTES:
        raise ValueError(
            f"the file claims over {MAX_MISSING_BYTES >> 20} MiB more audio than it has room for"
        )


def _rebuilt(recording: _Recording) -> bytes:
    header, frames, file = recording.header, recording.frames, io.BytesIO()
    writer = Writer(file, header)
    for start in range(0, frames, header.block_frames):
        tokens = np.full(header.shape(header.block_frames), PAD if header.varies else 0)  # Silence.
        if block := recording.blocks.get(start):
            tokens[..., : block.frames] = block.tokens(header)
        writer.write(tokens[..., : frames - start])
    end = recording.end or End(recording.samples)
    writer.finish(end.samples, end.bounded, end.last_samples)
    return file.getvalue()


def _losses(recording: _Recording) -> Iterator[str]:
    header, frames = recording.header, recording.frames
    if not recording.end:
        yield f"the end is lost, so the audio stops at {recording.samples / header.sample_rate:.2f} s"
    for is_kept, run in groupby(range(0, frames, header.block_frames), key=recording.blocks.__contains__):
        if not is_kept:
            lost = list(run)
            first, last = lost[0], min(lost[-1] + header.block_frames, frames)
            yield f"{first / FRAME_RATE:.2f} s to {last / FRAME_RATE:.2f} s is lost, and left silent"
