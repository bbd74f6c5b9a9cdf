"""An audio file in, a .vcn file out."""

from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from vcnac import container
from vcnac.audio import AudioReader, ReadOptions
from vcnac.audio.stems import StemReader
from vcnac.files.job import FILE_STEP_SECONDS, PIPE_STEP_SECONDS, Progress, Report, as_path, open_output
from vcnac.rates import DEFAULT_CODEBOOKS, DEFAULT_EFFORT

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
    from vcnac.samples import MAX_PEAK  # Not at the top, where a bad command would wait for PyTorch.

    source, target = as_path(source), as_path(target)
    reader: AudioReader | StemReader
    if isinstance(source, Path) and source.is_dir():
        reader = StemReader(source)
    else:
        reader = AudioReader(source, options)
    with reader, open_output(target) as file:
        rate, tags = reader.sample_rate, reader.tags if keep_tags else {}
        header = container.Header(codec.model_id, reader.layout, rate, codebooks, tags)
        writer = container.Writer(file, header)
        encoder = codec.encoder(rate, reader.layout.name, codebooks, effort)
        samples, peak = 0, 0.0
        for block in reader.blocks(FILE_STEP_SECONDS if isinstance(source, Path) else PIPE_STEP_SECONDS):
            peak = max(peak, float(abs(block).max()))
            writer.write(encoder.push(block.clip(-MAX_PEAK, MAX_PEAK)).cpu().numpy())
            samples += block.shape[1]
            progress(samples / rate, reader.seconds)
        writer.write(encoder.flush().cpu().numpy())
        writer.finish(samples)
    if peak > MAX_PEAK:
        reader.warnings.append(f"it peaks at {peak:g} times full scale, and was clipped at {MAX_PEAK:g}")
    seconds = samples / rate
    return Report(reader.layout, seconds, 8 * writer.size / seconds / 1000, reader.warnings)
