"""Checks that a preset can learn at all: trains on three one-second clips, then codes them.

python benchmarks/overfit.py [PRESET] [STEPS]
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import vcnac
from vcnac.audio import read_audio
from vcnac.dsp.distances import si_sdr
from vcnac.dsp.rates import FRAME_SAMPLES, SAMPLE_RATE
from vcnac.model.spectral.transforms import MDCT
from vcnac.model.weights import build_model
from vcnac.train.batches import TrainingBatch
from vcnac.train.config import preset_named
from vcnac.train.objective import Objective
from vcnac.train.optimiser import Optimiser


def main(preset: str = "paper-small", steps: str = "1500") -> None:
    config = replace(preset_named(preset), steps=int(steps))
    speech = read_audio(Path(__file__).parents[1] / "examples/speech.flac")[0][0]
    clips = speech[SAMPLE_RATE : 4 * SAMPLE_RATE].reshape(3, 1, -1)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model = build_model(config.model)
    objective = Objective(model, replace(config, loss=replace(config.loss, downmix=0)))
    optimiser, codec = Optimiser(model, config), vcnac.Codec(model, "")
    rng, length = np.random.default_rng(0), config.frames * FRAME_SAMPLES + MDCT.MARGIN
    padded, frames = F.pad(torch.from_numpy(clips), (0, MDCT.MARGIN)), SAMPLE_RATE // FRAME_SAMPLES
    for step in range(1, config.steps + 1):
        # Excerpts that would overhang are moved inside, so that the ends are trained as much as the middle.
        start = np.clip(rng.integers(1 - config.frames, frames), 0, frames - config.frames) * FRAME_SAMPLES
        loss = sum(objective(TrainingBatch(padded[..., start : start + length])).terms.values())
        loss.backward()
        optimiser.update(step - 1, loss)
        if step % 50 == 0:
            decoded = codec.decode(codec.encode(list(clips), SAMPLE_RATE))
            scores = " ".join(f"{si_sdr(x, y.numpy()):.1f}" for x, y in zip(clips, decoded, strict=True))
            print(
                f"step {step}, {time.process_time():.0f} s: loss {loss:.2f}, SI-SDR {scores} dB", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
