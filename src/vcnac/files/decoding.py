"""A .vcn file in, an audio file out."""

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from vcnac import container
from vcnac.audio import FileFormat
from vcnac.dsp.rates import FRAME_RATE, check_sample_rate, sample_count
from vcnac.dsp.samples import excerpt, regroup
from vcnac.files.edges import edit_edges, restored
from vcnac.files.headroom import OutputLevel
from vcnac.files.job import Progress, Report, as_path, check_not_input, file_steps, is_stored, open_output
from vcnac.files.stems import stem_paths
from vcnac.layouts import MONO, SURROUND, ChannelCountError, Kind, Layout, mix_matrix, output_layout
from vcnac.metadata.comments import with_positions_from_tags
from vcnac.metadata.contents import Metadata
from vcnac.metadata.writing import TaggedWriter
from vcnac.runtime.prefetch import one_behind

if TYPE_CHECKING:
    from vcnac.codec import Codec
    from vcnac.codes import Codes

_MAX_SECONDS = 1e9
"""Longer than any recording, and short enough to count in samples."""


@dataclass(frozen=True)
class DecodeOptions:
    file_format: FileFormat | None = None  # None goes by the target's extension.
    layout: Layout | str | None = None  # None keeps the source's, here and for `sample_rate`.
    sample_rate: int | None = None
    start: float = 0  # In seconds, as is `duration`.
    duration: float | None = None
    film_order: bool = False
    stems: bool = False  # Write `stem_paths(target)` in place of `target`.
    keep_level: bool = False  # Never turn the audio down, even if integer samples then clip.
    recover: bool = False

    def __post_init__(self) -> None:
        if self.sample_rate is not None:
            check_sample_rate(self.sample_rate)
        if not 0 <= self.start <= _MAX_SECONDS:
            raise ValueError(f"the start must be from 0 to {_MAX_SECONDS:g} seconds, not {self.start}")
        if self.duration is not None and not 0 < self.duration <= _MAX_SECONDS:
            raise ValueError(
                f"the duration must be above 0 and at most {_MAX_SECONDS:g} seconds, not {self.duration}"
            )


def decode_file(
    codec: "Codec",
    source: str | Path | BinaryIO,
    target: str | Path | BinaryIO,
    options: DecodeOptions | None = None,
    progress: Progress = lambda done, total: None,
    replace: bool = True,
) -> Report:
    """Decode a .vcn file or pipe, with the model that it names: see `Codec.for_model`."""
    source, target, options = as_path(source), as_path(target), options or DecodeOptions()
    file_format = options.file_format or FileFormat.named(getattr(target, "suffix", "") or "wav")
    targets = _targets(target, options.stems)
    check_not_input(targets, [source])
    with ExitStack() as resources:
        file = resources.enter_context(source.open("rb")) if isinstance(source, Path) else source
        readers, warnings = _open_recordings(file, options.recover)
        headers = [reader.header for reader in readers]
        codecs = [codec.for_model(header.model_id) for header in headers]
        asked = _asked_layout(options.layout, target)
        layout = _common("layout", [output_layout(header.layout, asked) for header in headers])
        rate = options.sample_rate or file_format.rate_for(
            _common("sample rate", [header.sample_rate for header in headers])
        )
        start, wanted = _span(options, rate)
        source_rate = headers[0].sample_rate
        # Version 1 has its timecode and loop among the tags.
        metadata = with_positions_from_tags(Metadata.of(headers[0], warnings), source_rate)
        metadata = metadata.resampled(source_rate, rate).excerpt(start, wanted)
        metadata = metadata if layout.channels == headers[0].layout.channels else metadata.remixed()
        length = wanted
        if readers[0].samples is not None:
            left = sum(_length(reader, rate) for reader in readers) - start
            length = min(left, wanted or left)

        # All files are opened first, so that none takes its name until every writer has finished.
        files = [resources.enter_context(open_output(place, replace)) for place in targets]
        outputs = _open_writers(files, rate, layout, metadata, length, file_format, options, resources)
        warnings += outputs[0][0].warnings + outputs[0][0].tag_warnings()
        blocks = _decoded_blocks(codecs, readers, layout, rate, options, progress)
        worst_gain = max(
            float(np.abs(mix_matrix(header.layout, layout)).sum(axis=1).max()) for header in headers
        )
        level = OutputLevel(readers, worst_gain, file_format.clips)
        if not options.keep_level:
            blocks = level.fitted(blocks, target, resources)
        samples = 0

        def write(block: np.ndarray) -> None:
            nonlocal samples
            samples += block.shape[1]
            for writer, channels in outputs:
                writer.write(block[channels])

        if is_stored(target):
            one_behind(write, blocks)
        else:
            for block in blocks:
                write(block)

    warnings += level.warnings(sum(writer.clipped_samples for writer, _ in outputs))
    if options.start or options.duration:
        bitrate = next((reader.bitrate for reader in readers if reader.bitrate), 0)
    else:
        bitrate = 8 * sum(reader.position for reader in readers) * rate / samples / 1000
    return Report(layout, samples / rate, bitrate, warnings)


def read_codes(source: str | Path | BinaryIO) -> "Codes":
    """All the tokens of a .vcn file or pipe."""
    from vcnac.codes import Codes  # Not at the top, where a bad command would wait for PyTorch.

    source = as_path(source)
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        reader = container.Reader(file)
        header = reader.header
        tokens = np.concatenate([np.zeros(header.shape(0), np.int64), *reader.tokens()], axis=-1)
    return Codes(tokens, header.layout, header.sample_rate, reader.samples, header.model_id)


def _asked_layout(layout: Layout | str | None, target: Path | BinaryIO) -> Layout | str | None:
    if not (isinstance(target, Path) and target.suffix.lower() == ".amb"):
        return layout
    if layout and not (layout.name if isinstance(layout, Layout) else layout).startswith(Kind.B_FORMAT):
        raise ValueError("an .amb file holds b-format; write any other layout as .wav")
    return layout or Kind.B_FORMAT


def _targets(target: Path | BinaryIO, stems: bool) -> list[Path | BinaryIO]:
    if not stems:
        return [target]
    if not isinstance(target, Path):
        raise ValueError("six stems cannot go to one pipe")
    return [*stem_paths(target)]


def _open_recordings(file: BinaryIO, recover: bool) -> tuple[list[container.Reader], list[str]]:
    """A reader for each recording, and what was wrong. Only files that were joined hold several."""
    if not recover:
        return [container.Reader(file)], []
    data, problems = container.recover(file.read())
    return [container.Reader(io.BytesIO(part)) for part in container.split_joined(data)], problems


def _common[Setting](name: str, values: list[Setting]) -> Setting:
    if len(set(values)) > 1:
        raise ValueError(f"the joined recordings differ in {name}; choose one for the output")
    return values[0]


def _span(options: DecodeOptions, rate: int) -> tuple[int, int | None]:
    """The first sample to write, and how many if not all."""
    return round(options.start * rate), max(1, round(options.duration * rate)) if options.duration else None


def _open_writers(
    files: list[BinaryIO],
    rate: int,
    layout: Layout,
    metadata: Metadata,
    length: int | None,
    file_format: FileFormat,
    options: DecodeOptions,
    resources: ExitStack,
) -> list[tuple[TaggedWriter, list[int]]]:
    """Each file's writer, with the channels that it takes."""
    in_order = list(range(layout.channels))
    channels = [layout.film_order if options.film_order else in_order]
    if options.stems:
        if not layout.name.startswith(SURROUND.name) or layout.channels != SURROUND.channels:
            error = ValueError if layout.kind == Kind.DISCRETE else ChannelCountError  # It has no mix.
            raise error(f"stems are for 5.1 and this is {layout.name}")
        channels, layout = [[channel] for channel in in_order], MONO
    labelled = options.stems or channels == [in_order]
    writers = [
        resources.enter_context(TaggedWriter(file, rate, layout, file_format, metadata, length, labelled))
        for file in files
    ]
    return list(zip(writers, channels, strict=True))


def _decoded_blocks(
    codecs: list["Codec"],
    readers: list[container.Reader],
    layout: Layout,
    rate: int,
    options: DecodeOptions,
    progress: Progress,
) -> Iterator[np.ndarray]:
    """The recordings in turn, from `options.start` on, for `options.duration` or to the exact end."""
    (start, wanted), done, total = _span(options, rate), 0, options.duration
    if readers[0].samples is not None:
        total = min(total or math.inf, _seconds(readers) - options.start)
    for codec, reader in zip(codecs, readers, strict=True):
        if reader.samples is None or start < _length(reader, rate):
            for block in _excerpt(codec, reader, layout, rate, start, wanted and wanted - done):
                yield block
                done += block.shape[1]
                progress(done / rate, total)
        if done == wanted:
            return
        start = max(0, start - _length(reader, rate))
    if not done:
        raise ValueError(f"there is no audio from {options.start:g} s on: it lasts {_seconds(readers):.2f} s")


def _seconds(readers: list[container.Reader]) -> float:
    return sum((reader.samples or 0) / reader.header.sample_rate for reader in readers)


def _length(reader: container.Reader, rate: int) -> int:
    """The recording's samples at the output's `rate`."""
    assert reader.samples is not None
    return reader.samples and max(1, reader.samples * rate // reader.header.sample_rate)


def _excerpt(
    codec: "Codec", reader: container.Reader, layout: Layout, rate: int, start: int, count: int | None
) -> Iterator[np.ndarray]:
    """`count` samples from sample `start`, or all that are left."""
    # The decoder needs a run-up, and a whole second is where the grids of all sample rates meet.
    first_second = max(0, math.floor(start / rate - codec.context_frames / FRAME_RATE))
    skip = start - first_second * rate
    stop = count and skip + count
    header = reader.header
    restore = partial(restored, gains=mix_matrix(header.layout, layout), step=header.sample_rate / rate)
    blocks = edit_edges(
        _audio_from(first_second, stop, codec, reader, layout, rate),
        rate,
        lambda span: span if first_second else restore(span, bytes(header.first_samples)),
        lambda span: restore(span, reader.last_samples),
    )
    return excerpt(blocks, skip, stop)


def _audio_from(
    second: int, wanted: int | None, codec: "Codec", reader: container.Reader, layout: Layout, rate: int
) -> Iterator[np.ndarray]:
    """The audio from `second` to the end. The caller will read only `wanted` samples, if that is given."""
    header, first_frame = reader.header, second * FRAME_RATE
    blocks, gather = reader.tokens(first_frame), 1
    if reader.samples is not None:  # A whole file, so waiting for more blocks costs nothing.
        step, gather = file_steps(codec, header.layout)
        if wanted is not None:  # A short excerpt need not pay for a whole step.
            step, gather = min(step, wanted // rate + 2), 1
        blocks = regroup(blocks, step * FRAME_RATE)
    decoder = codec.decoder(rate, header.layout, layout, first_frame, gather=gather)
    # Any frame may prove to be the last, and partly empty, so that much is always held back.
    doubtful = sample_count(1, rate) + 2
    held = np.zeros((layout.channels, 0), np.float32)
    position = second * rate
    for tokens in blocks:
        audio = np.concatenate([held, decoder.push(tokens).numpy()], axis=1)
        ready, held = audio[:, :-doubtful], audio[:, -doubtful:]
        position += ready.shape[1]
        yield ready
    if (length := _length(reader, rate)) > position:
        yield np.concatenate([held, decoder.flush().numpy()], axis=1)[:, : length - position]
