"""An audio file in, a .vcn file out."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from vcnac import container
from vcnac.audio import AudioReader, ReadOptions
from vcnac.audio.stems import StemReader
from vcnac.dsp.rates import DEFAULT_CODEBOOKS, DEFAULT_EFFORT
from vcnac.files.job import PIPE_STEP_SECONDS, Progress, Report, as_path, file_steps, is_stored, open_output
from vcnac.runtime.prefetch import one_ahead

if TYPE_CHECKING:
    from vcnac.codec import Codec


def encode_file(
    codec: "Codec",
    source: str | Path | BufferedReader,
    target: str | Path | BinaryIO,
    codebooks: int = DEFAULT_CODEBOOKS,
    options: ReadOptions | None = None,
    keep_tags: bool = True,
    progress: Progress = lambda done, total: None,
    effort: int = DEFAULT_EFFORT,
) -> Report:
    """Encode an audio file, a pipe, or a folder of six stems."""
    # Not at the top, where a bad command would wait for PyTorch.
    from vcnac.dsp.samples import MAX_PEAK, TooLoudError

    source, target = as_path(source), as_path(target)
    reader: AudioReader | StemReader
    if isinstance(source, Path) and source.is_dir():
        reader = StemReader(source)
    else:
        reader = AudioReader(source, options)
    with reader, open_output(target) as file, ExitStack() as reading:
        rate, tags = reader.sample_rate, reader.tags if keep_tags else {}
        header = container.Header(codec.model_id, reader.layout, rate, codebooks, tags)
        writer = container.Writer(file, header)
        if is_stored(source):
            step, gather = file_steps(codec)
            blocks: Iterator[np.ndarray] = reading.enter_context(closing(one_ahead(reader.blocks(step))))
        else:
            blocks, gather = reader.blocks(PIPE_STEP_SECONDS), 1
        encoder = codec.encoder(rate, reader.layout, codebooks, effort, gather=gather)
        samples, peak = 0, 0.0
        for block in blocks:
            try:
                tokens = encoder.push(block)
            except TooLoudError as error:  # The stream is as it was, and has done the scan for us.
                peak = max(peak, error.peak)
                tokens = encoder.push(block.clip(-MAX_PEAK, MAX_PEAK))
            writer.write(tokens.numpy())
            samples += block.shape[1]
            progress(samples / rate, reader.seconds)
        writer.write(encoder.flush().numpy())
        writer.finish(samples)
    if peak:
        reader.warnings.append(f"it peaks at {peak:g} times full scale, and was clipped at {MAX_PEAK:g}")
    seconds = samples / rate
    return Report(reader.layout, seconds, 8 * writer.size / seconds / 1000, reader.warnings)
