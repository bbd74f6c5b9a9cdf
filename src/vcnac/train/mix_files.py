"""The mixer's 5.1 clips as WAV files."""

from collections.abc import Generator
from pathlib import Path
from tempfile import TemporaryDirectory

from vcnac.audio import write_audio
from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.layouts import SURROUND
from vcnac.storage.paths import check_replaceable
from vcnac.train.corpus import Corpus
from vcnac.train.mixer import Mixer
from vcnac.train.sources import DataSource


def write_mixes(
    sources: list[DataSource], folder: Path, count: int, seconds: float, seed: int, force: bool
) -> Generator[Path, None, None]:
    """Yields each file once it is written."""
    paths = [folder / f"mix-{index:04}.wav" for index in range(count)]
    check_replaceable(paths, force)
    folder.mkdir(parents=True, exist_ok=True)
    # Beside the output, since the system's temporary folder may be too small for a decoded corpus.
    with TemporaryDirectory(prefix=".vcnac-", dir=folder) as cache:
        corpus = Corpus(sources, Path(cache))
        for index, path in enumerate(paths):
            mixer = Mixer(corpus, round(seconds * SAMPLE_RATE), [seed, index])
            write_audio(path, mixer.clip(SURROUND), SAMPLE_RATE, SURROUND, replace=force)
            yield path
