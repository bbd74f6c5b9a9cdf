"""A WAV file's markers and sampler loops, which FFmpeg reads only in part and does not write."""

import io
import struct
from typing import BinaryIO

from vcnac.metadata.contents import Chapter, Loop, Metadata
from vcnac.metadata.tags import repaired

LARGEST = 2**32 - 1
_MIDDLE_C = 60
_NOT_KEPT = {
    b"iXML": "iXML",
    b"axml": "ADM",
    b"dbmd": "Dolby",
    b"cart": "cart",
    b"acid": "ACID",
    b"inst": "instrument",
}
_LATIN = "latin_1"  # It leaves the bytes as they are.


def read_chunks(file: BinaryIO, warnings: list[str]) -> tuple[Metadata, bytes]:
    """The positions in a WAV file, and its ID3 tag."""
    from wavinfo import WavInfoReader  # Not at the top, where other formats would wait for its XML library.

    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    is_finished = int.from_bytes(file.read(8)[4:], "little") == size - 8
    file.seek(0)
    try:
        wav = WavInfoReader(file, _LATIN, _LATIN)
    except Exception:  # It raises whatever its first failed step does.
        if is_finished:  # One from a pipe or a crash has nothing after its audio.
            warnings.append("its chunks are malformed, so any loop points are not kept")
        return Metadata(), b""
    chunks = {getattr(chunk, "ident", b""): chunk for chunk in wav.main_list}
    if names := [name for kind, name in _NOT_KEPT.items() if kind in chunks]:
        warnings.append(f"its {' and '.join(names)} metadata is not kept")
    tag = chunks.get(b"id3 ") or chunks.get(b"ID3 ")
    titles = {each.name: each.text for each in [*wav.cues.notes, *wav.cues.labels]}
    lengths = {each.name: each.length for each in wav.cues.ranges if each.length}
    chapters = [
        Chapter(
            start,
            start + lengths[cue] if cue in lengths else None,
            repaired(titles.get(cue, "").encode(_LATIN)),
        )
        for cue, start in wav.cues.each_cue()
    ]
    loops, note = [], None
    if sampler := wav.smpl:
        loops = [
            Loop(each.start, each.end + 1, each.loop_type, each.repetition_count)
            for each in sampler.sample_loops
        ]
        note = min(sampler.midi_note, 127) + sampler.midi_pitch_detune_cents % 2**32 / 2**32
    return Metadata(chapters=chapters, loops=loops, root_note=note), tag.read_data(file) if tag else b""


def format_chunks(metadata: Metadata, rate: int, id3_tag: bytes) -> bytes:
    """Positions must not pass LARGEST."""
    cues, labels, regions, chunks = [], [], [], b""
    for number, each in enumerate(metadata.chapters, 1):
        cues.append(struct.pack("<II4s3I", number, each.start, b"data", 0, 0, each.start))
        if each.title:
            labels.append(_chunk(b"labl", struct.pack("<I", number) + each.title.encode() + b"\0"))
        if each.end is not None and each.end > each.start:
            regions.append(_chunk(b"ltxt", struct.pack("<II4s8x", number, each.end - each.start, b"rgn ")))
    if cues:
        chunks += _chunk(b"cue ", struct.pack("<I", len(cues)) + b"".join(cues))
    if labels or regions:  # FFmpeg reads no label that follows a region.
        chunks += _chunk(b"LIST", b"adtl" + b"".join(labels + regions))
    if metadata.loops or metadata.root_note is not None:
        note, fraction = divmod(
            int(2**32 * (_MIDDLE_C if metadata.root_note is None else metadata.root_note)), 2**32
        )
        sampler = struct.pack("<8x3I8xI4x", 10**9 // rate, note, fraction, len(metadata.loops))
        loops = (
            struct.pack("<6I", number, each.kind, each.start, max(each.end - 1, 0), 0, each.repeats)
            for number, each in enumerate(metadata.loops, len(cues) + 1)
        )
        chunks += _chunk(b"smpl", sampler + b"".join(loops))
    return chunks + (_chunk(b"id3 ", id3_tag) if id3_tag else b"")


def append_chunks(file: BinaryIO, origin: int, chunks: bytes) -> None:
    """To the finished WAV that starts at `origin`."""
    size = file.seek(0, io.SEEK_END) - origin - 8
    file.write(chunks)
    is_rf64 = size > LARGEST
    file.seek(origin + (20 if is_rf64 else 4))
    size += len(chunks)
    file.write(struct.pack("<Q", size) if is_rf64 else struct.pack("<I", min(size, LARGEST)))
    file.seek(0, io.SEEK_END)


def _chunk(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)
