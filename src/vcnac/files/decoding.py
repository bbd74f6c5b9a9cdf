"""A .vcn file in, WAV or FLAC out."""

import io
import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from vcnac import container
from vcnac.audio import AudioWriter, FileFormat
from vcnac.audio.headroom import fit_full_scale
from vcnac.audio.stems import stem_paths
from vcnac.dsp.rates import bitrate_of, check_sample_rate
from vcnac.files.excerpts import decoded_blocks
from vcnac.files.job import Progress, Report, as_path, is_stored, open_output
from vcnac.layouts import MONO, SURROUND, Layout, mix_matrix
from vcnac.runtime.prefetch import one_behind

if TYPE_CHECKING:
    from vcnac.codec import Codec

_MAX_SECONDS = 1e9
"""Longer than any recording, and short enough to count in samples."""


@dataclass(frozen=True)
class DecodeOptions:
    file_format: FileFormat | None = None  # None goes by the target's extension.
    layout: Layout | None = None  # None keeps the source's, here and for `sample_rate`.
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
) -> Report:
    """Decode a .vcn file or pipe."""
    source, target, options = as_path(source), as_path(target), options or DecodeOptions()
    file_format = options.file_format or FileFormat.named(getattr(target, "suffix", "") or "wav")
    warnings: list[str] = []
    with ExitStack() as resources:
        file = resources.enter_context(source.open("rb")) if isinstance(source, Path) else source
        if options.recover:
            data, warnings = container.recover(file.read())
            file = io.BytesIO(data)
        reader = container.Reader(file)
        header = reader.header
        layout, rate = options.layout or header.layout, options.sample_rate or header.sample_rate
        _check_model(codec, header)

        outputs = _open_outputs(target, rate, layout, header.tags, file_format, options, resources)
        blocks = decoded_blocks(codec, reader, layout, rate, options.start, options.duration, progress)
        worst_gain = float(mix_matrix(header.layout, layout).sum(axis=1).max())
        gain, blocks = _with_headroom(blocks, worst_gain, file_format.clips, target, options, resources)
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

    if gain < 1:
        warnings.append(f"turned down {-20 * math.log10(gain):.1f} dB so as not to clip (see --keep-level)")
    if clipped := sum(writer.clipped_samples for writer, _ in outputs):
        warnings.append(f"{clipped} samples were clipped; float WAV would keep them")
    is_whole = not options.start and options.duration is None
    bitrate = 8 * reader.position * rate / samples / 1000 if is_whole else bitrate_of(header.codebooks)
    return Report(layout, samples / rate, bitrate, warnings)


def _check_model(codec: "Codec", header: container.Header) -> None:
    if header.model_id != codec.model_id:
        raise ValueError(
            f"encoded with model {header.model_id}, but this model is {codec.model_id};"
            " choose the right one with --model"
        )


def _open_outputs(
    target: Path | BinaryIO,
    rate: int,
    layout: Layout,
    tags: dict[str, str],
    file_format: FileFormat,
    options: DecodeOptions,
    resources: ExitStack,
) -> list[tuple[AudioWriter, list[int]]]:
    """Each output's writer, with the channels that it takes."""
    in_order = list(range(layout.channels))
    targets, channels = [target], [layout.film_order if options.film_order else in_order]
    if options.stems:
        if not isinstance(target, Path):
            raise ValueError("six stems cannot go to one pipe")
        if layout.channels != SURROUND.channels:
            raise ValueError(f"stems are for 5.1 and this is {layout.name}; add --layout 5.1")
        targets, channels, layout = [*stem_paths(target)], [[channel] for channel in in_order], MONO
    # All files are opened first, so that none takes its name until every writer has finished.
    files = [resources.enter_context(open_output(path)) for path in targets]
    labelled = options.stems or channels == [in_order]
    writers = [
        resources.enter_context(AudioWriter(file, rate, layout, file_format, tags, labelled))
        for file in files
    ]
    return list(zip(writers, channels, strict=True))


def _with_headroom(
    blocks: Iterator[np.ndarray],
    worst_gain: float,
    clips: bool,
    target: Path | BinaryIO,
    options: DecodeOptions,
    resources: ExitStack,
) -> tuple[float, Iterator[np.ndarray]]:
    """The gain that keeps the output from clipping, and the blocks with it applied.

    Float samples hold the codec's slight overshoot unharmed, but a downmix can pass full scale by
    `worst_gain`, and a player would clip that.
    """
    is_downmix = worst_gain > 1
    if options.keep_level or not (clips or is_downmix):
        return 1, blocks
    if isinstance(target, Path):
        # Beside the output, because the system's temporary folder may live in memory.
        folder = target.parent if is_stored(target) else None
        return fit_full_scale(blocks, resources.enter_context(tempfile.TemporaryFile(dir=folder)))
    # A pipe cannot wait for the true peak.
    gain = 1 / worst_gain if clips and is_downmix else 1
    return gain, (block * gain for block in blocks)
