"""A copy of a recipe's audio that is small enough to send to another machine.

    python recipes/shrink.py recipes/v2-data.toml small

`small/recipes/v2-data.toml` then names the copy. Every run of this gives the same choice of audio.
"""

import random
import shutil
import sys
from os.path import relpath
from pathlib import Path

import av
import numpy as np

from vcnac.audio import AudioReader
from vcnac.train.sources import find_sources

BYTES_PER_WEIGHT = {"speech": 2.4e6, "music": 1.2e6, "effects": 25e6}
OPUS_BITRATES = {"speech": 64_000, "music": 112_000, "effects": 96_000}
EXCERPT_SECONDS, EXCERPTS = 12, 4
"""What is kept of a long recording."""


def shrink(file: Path, copy: Path, kind: str) -> int:
    """Writes the file as it is, or as Opus if it is dense or long. Returns the bytes written."""
    with AudioReader(file) as reader:
        blocks, rate = list(reader.blocks(EXCERPT_SECONDS)), reader.sample_rate
    audio = np.concatenate(blocks[:: -(-len(blocks) // EXCERPTS)], 1)
    if 8 * file.stat().st_size <= 1.3 * OPUS_BITRATES[kind] * audio.shape[1] / rate:
        return Path(shutil.copy(file, copy)).stat().st_size
    audio = audio.mean(0, keepdims=True) if kind == "speech" else audio[:2]
    layout, copy = "mono" if len(audio) == 1 else "stereo", copy.with_suffix(".opus")
    with av.open(copy, "w") as container:
        stream = container.add_stream("libopus", 48_000, {"compression_level": "4"}, layout=layout)
        stream.bit_rate = OPUS_BITRATES[kind]
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(audio), "fltp", layout)
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return copy.stat().st_size


def main(recipe: Path, out: Path) -> None:
    (out / "recipes").mkdir(parents=True)
    shutil.copy(recipe, out / "recipes")
    for source in find_sources(recipe):
        room = BYTES_PER_WEIGHT[source.kind] * source.weight
        for file in random.Random(0).sample(source.files, len(source.files)):
            copy = out / relpath(file, recipe.parent.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            try:
                room -= shrink(file, copy, source.kind)
            except ValueError as error:
                print(f"skipped {file}: {error}", file=sys.stderr)
            if room < 0:
                break


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
