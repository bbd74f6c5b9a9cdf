"""What each training step sees. It depends only on the seed and the step, so a run resumes exactly."""

import numpy as np
import torch
from torch import Tensor

from vcnac.layouts import MONO, STEREO, SURROUND
from vcnac.rates import DEFAULT_CODEBOOKS, FRAME_SAMPLES, MAX_CODEBOOKS
from vcnac.train.config import TrainConfig
from vcnac.train.corpus import Corpus
from vcnac.train.mixer import Mixer

GOLDEN = (5**0.5 - 1) / 2


def draw_batch(corpus: Corpus, config: TrainConfig, step: int, margin: int) -> tuple[Tensor, int]:
    """Audio [clips, channels, whole frames plus `margin`] of one layout, and how many codebooks to use."""
    mixer = Mixer(corpus, config.frames * FRAME_SAMPLES + margin, [config.seed, step])
    # Golden-ratio steps spread the layouts evenly; chance would leave long gaps.
    shares = np.cumsum(config.layout_shares)
    choice = shares.searchsorted(step * GOLDEN % 1 * shares[-1], "right")
    layout = (MONO, STEREO, SURROUND)[choice]
    audio = np.stack([mixer.clip(layout) for _ in range(config.batch_clips[choice])])
    codebooks = DEFAULT_CODEBOOKS
    if mixer.rng.random() < config.other_rates:
        codebooks = min(MAX_CODEBOOKS, 1 + int(mixer.rng.random() ** 2 * MAX_CODEBOOKS * 1.1))
    return torch.from_numpy(audio).float(), codebooks
