"""The processor time of two-way mono streams that step together on one core. Prints a table of docs/live.md.

python benchmarks/many_streams.py [MODEL ...]

It needs the extra `onnx`.
"""

import sys
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch

import vcnac
from vcnac.audio import read_audio
from vcnac.dsp.rates import FRAME_SAMPLES, SAMPLE_RATE
from vcnac.model.shipped import SHIPPED
from vcnac.packets import pack, unpack
from vcnac.realtime import traced

STREAMS, GATHERS = (1, 4, 8, 16, 32), (1, 2)
WARM_UP, STEPS = 3, 15


def loads(codec: vcnac.Codec, speech: np.ndarray, streams: int, gather: int) -> Iterator[float]:
    """Each step's processor time, over the time that its audio lasts."""
    encoders = [codec.encoder(SAMPLE_RATE, "mono", gather=gather) for _ in range(streams)]
    decoders = [codec.decoder(SAMPLE_RATE, "mono", gather=gather) for _ in range(streams)]
    samples = gather * FRAME_SAMPLES
    places = np.linspace(0, len(speech), streams, endpoint=False, dtype=int)[:, None] + np.arange(samples)
    for step in count():
        blocks, start = speech.take(places + step * samples, mode="wrap"), time.process_time()
        for encoder, block in zip(encoders, blocks, strict=True):
            encoder.feed(block)
        for decoder, tokens in zip(decoders, vcnac.step(encoders), strict=True):
            decoder.feed(unpack(pack(tokens)))
        vcnac.step(decoders)
        yield (time.process_time() - start) * SAMPLE_RATE / samples


def main(*models: str) -> None:
    torch.set_num_threads(1)
    (speech,), _, _ = read_audio(Path(__file__).parents[1] / "examples/speech.flac")
    columns = ["Model", "`gather`", "Codec", *map(str, STREAMS)]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for model in models or SHIPPED:
        codec = vcnac.load(model, "cpu")
        for gather in GATHERS:
            codecs = {"plain": codec, "traced": traced(codec, "mono", gather=gather)}
            # The cases take turns, so that a machine whose speed drifts treats them alike.
            cases = [
                [loads(each, speech, streams, gather) for streams in STREAMS] for each in codecs.values()
            ]
            steps = [[list(map(next, row)) for row in cases] for _ in range(WARM_UP + STEPS)]
            for name, row in zip(codecs, np.median(steps[WARM_UP:], 0), strict=True):
                print(f"| `{model}` | {gather} | {name} |", " | ".join(f"{load:.0%}" for load in row), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
