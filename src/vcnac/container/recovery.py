"""Rebuilds a valid .vcn file from whatever is intact in a damaged one."""

import io
from contextlib import suppress
from itertools import groupby, product

import numpy as np

from vcnac.container import records
from vcnac.container.records import HEADER_BYTES, Block, End, Header
from vcnac.container.writer import Writer
from vcnac.dsp.rates import FRAME_RATE, frame_count, sample_count

# Without a limit, a few bytes claiming a far-off position would decode to years of silence.
MAX_MISSING_SECONDS = 3600


def recover(data: bytes) -> tuple[bytes, list[str]]:
    """A file with each intact block at its own time and silence between, and a list of what was wrong."""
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

    blocks, end = _intact_records(data, header, seed)
    if not blocks:
        raise ValueError("no block of audio is intact")
    if end:
        samples = end.samples
    else:
        samples = sample_count(max(blocks) + blocks[max(blocks)].frames, header.sample_rate)
        problems.append(f"the end is lost, so the audio stops at {samples / header.sample_rate:.2f} s")
    frames = frame_count(samples, header.sample_rate)
    room = len(data) // header.block_bytes(header.block_frames) * header.block_frames
    if frames - room > MAX_MISSING_SECONDS * FRAME_RATE:
        raise ValueError(f"the file claims over {MAX_MISSING_SECONDS} s more audio than it has room for")

    rebuilt = io.BytesIO()
    writer = Writer(rebuilt, header)
    starts = range(0, frames, header.block_frames)
    for start in starts:
        tokens = np.zeros((header.codebooks, header.block_frames), np.int64)  # These decode to silence.
        if block := blocks.get(start):
            tokens[:, : block.frames] = records.unpack(block.payload, header.codebooks, block.frames)
        writer.write(tokens[:, : frames - start])
    writer.finish(samples)

    for is_intact, run in groupby(starts, key=blocks.__contains__):
        if not is_intact:
            lost = list(run)
            first, last = lost[0], min(lost[-1] + header.block_frames, frames)
            problems.append(
                f"{first / FRAME_RATE:.2f} s to {last / FRAME_RATE:.2f} s is lost, and left silent"
            )
    if not problems and rebuilt.getvalue() != data:
        problems.append("there were stray bytes or misplaced blocks, but no audio is lost")
    return rebuilt.getvalue(), problems


def _mended(header_bytes: bytes) -> bytes:
    """Nothing decodes without the header, and it is short enough to try every change of one byte."""
    for position, value in product(range(len(header_bytes)), range(256)):
        candidate = header_bytes[:position] + bytes([value]) + header_bytes[position + 1 :]
        if records.is_intact(candidate):
            return candidate
    return header_bytes


def _intact_records(data: bytes, header: Header, seed: int) -> tuple[dict[int, Block], End | None]:
    """Blocks by their first frame, wherever in the file they lie, and the end record."""
    blocks: dict[int, Block] = {}
    end = None
    file = io.BytesIO(data)
    position = HEADER_BYTES
    while (position := data.find(records.BLOCK_MARK[:1], position)) >= 0:
        file.seek(position)
        record = None
        with suppress(EOFError):
            record = records.read_record(file, header, seed)
        if isinstance(record, Block):
            blocks.setdefault(record.first_frame, record)
        elif record:
            end = end or record
        position = file.tell() if record else position + 1
    return blocks, end
