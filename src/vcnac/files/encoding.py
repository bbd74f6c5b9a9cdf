"""An audio file in, a .vcn file out."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import asdict
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from vcnac import container
from vcnac.audio import AudioReader, ReadOptions
from vcnac.dsp.rates import DEFAULT_EFFORT, Rate
from vcnac.dsp.samples import MAX_PEAK, TooLoudError
from vcnac.files.edges import EdgeFader
from vcnac.files.headroom import is_bounded
from vcnac.files.job import (
    PIPE_STEP_SECONDS,
    Progress,
    Report,
    as_path,
    check_not_input,
    file_steps,
    is_stored,
    open_output,
)
from vcnac.files.origin import KEY, SourceDigests
from vcnac.files.stems import StemReader, find_stems
from vcnac.metadata.contents import Metadata
from vcnac.metadata.reading import read_metadata
from vcnac.runtime.prefetch import one_ahead

if TYPE_CHECKING:
    from vcnac.codec import Codec
    from vcnac.streaming import StreamEncoder


def encode_file(
    codec: "Codec",
    source: str | Path | BufferedReader,
    target: str | Path | BinaryIO,
    codebooks: int | None = None,
    options: ReadOptions | None = None,
    keep_tags: bool = True,
    progress: Progress = lambda done, total: None,
    effort: int = DEFAULT_EFFORT,
    replace: bool = True,
    *,
    bitrate: float | None = None,
    vbr: bool = False,
    origin: SourceDigests | None = None,
) -> Report:
    """Encode an audio file, a pipe, or a folder of six stems. The rate is as for `Codec.encode`."""
    source, target = as_path(source), as_path(target)
    live, stems = not is_stored(source), source if isinstance(source, Path) and source.is_dir() else None
    check_not_input([target], find_stems(stems) if stems else [source])

    def open_reader() -> AudioReader | StemReader:
        return StemReader(stems) if stems else AudioReader(source, options)

    with open_reader() as reader:
        encoder, step = open_encoder(codec, reader, Rate(bitrate, codebooks, vbr), effort, live)
        rate, track = reader.sample_rate, reader.first if isinstance(reader, StemReader) else reader
        kept = read_metadata(track) if keep_tags else Metadata()
        extras = kept.tags, kept.details | ({KEY: origin} if origin else {}), kept.pictures
        edges = EdgeFader(rate)
        with (
            open_output(target, replace) as file,
            closing(encode_in_steps(encoder, reader, step, live, edit=edges.faded)) as steps,
        ):
            if vbr and not live:
                with open_reader() as first_pass:
                    encoder.survey(EdgeFader(rate).faded(first_pass.blocks(step)))
            first_step = next(steps)
            coding = codec.model_id, reader.layout, rate, encoder.codebooks
            writer = container.Writer(
                file, container.Header(*coding, *extras, encoder.varies, bytearray(edges.first))
            )
            for tokens, samples in chain([first_step], steps):
                writer.write(tokens)
                progress(samples / rate, reader.seconds)
            bounded = is_bounded(reader.peak, track, bool(options and options.downmix))
            writer.finish(samples, bounded, edges.last)
    seconds = samples / rate
    sizes = writer.size, sum(len(picture.data) for picture in kept.pictures)
    whole, pictures = (8 * size / seconds / 1000 for size in sizes)
    return Report(reader.layout, seconds, whole, reader.warnings, pictures)


def open_encoder(
    codec: "Codec", reader: AudioReader | StemReader, rate: Rate, effort: int, live: bool = False
) -> tuple["StreamEncoder", float]:
    """An encoder for the reader's audio, and the seconds to give it at a time."""
    step, gather = (PIPE_STEP_SECONDS, 1) if live else file_steps(codec, reader.layout)
    encoder = codec.encoder(reader.sample_rate, reader.layout, effort=effort, gather=gather, **asdict(rate))
    return encoder, step


def encode_in_steps(
    encoder: "StreamEncoder",
    reader: AudioReader | StemReader,
    step: float,
    live: bool = False,
    clip: bool = True,
    edit: Callable[[Iterator[np.ndarray]], Iterator[np.ndarray]] = iter,
) -> Generator[tuple[np.ndarray, int], None, None]:
    """Each step's tokens, with the samples read so far. Close this before `reader`.

    With `clip`, audio too loud for the model adds to the reader's warnings instead of raising an error.
    """
    samples, peak = 0, 0.0
    with nullcontext(reader.blocks(step)) if live else closing(one_ahead(reader.blocks(step))) as blocks:
        for block in edit(blocks):
            try:
                tokens = encoder.push(block)
            except TooLoudError as error:  # The stream is as it was, and has done the scan for us.
                if not clip:
                    raise
                peak = max(peak, error.peak)
                tokens = encoder.push(block.clip(-MAX_PEAK, MAX_PEAK))
            samples += block.shape[1]
            yield tokens.numpy(), samples
    yield encoder.flush().numpy(), samples
    if peak:
        reader.warnings.append(f"it peaks at {peak:g} times full scale, and was clipped at {MAX_PEAK:g}")
