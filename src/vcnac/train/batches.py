"""What each training step sees. It depends only on the seed and the step, so a run resumes exactly."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vcnac.layouts import MONO, STEREO, SURROUND, Layout
from vcnac.model.base import Model
from vcnac.model.transforms import MDCT
from vcnac.rates import DEFAULT_CODEBOOKS, FRAME_SAMPLES
from vcnac.train.config import TrainConfig
from vcnac.train.corpus import Corpus
from vcnac.train.mixer import Mixer

LAYOUTS = (MONO, STEREO, SURROUND)
GOLDEN = (5**0.5 - 1) / 2


@dataclass
class Batch:
    audio: Tensor
    """[clips, channels, whole frames plus the MDCT's margin]"""
    codebooks: int = DEFAULT_CODEBOOKS
    other_layout: Layout = MONO
    """What the BS.775 loss asks for."""
    guide_only: bool = False

    @property
    def few(self) -> int:
        """A quarter of the clips."""
        return -(-len(self.audio) // 4)


def draw_batch(corpus: Corpus, config: TrainConfig, model: Model, step: int, rank: int = 0) -> Batch:
    """Every rank has its own clips, but the same layout and codebooks, so all use the same weights."""
    # Golden-ratio steps spread the layouts evenly; chance would leave long gaps.
    shares = np.cumsum(config.layout_shares)
    choice = int(shares.searchsorted(step * GOLDEN % 1 * shares[-1], "right"))
    mixer = Mixer(corpus, config.frames * FRAME_SAMPLES + MDCT.MARGIN, [config.seed, step, rank + 1])
    audio = np.stack([mixer.clip(LAYOUTS[choice]) for _ in range(config.batch_clips[choice])])

    rng = np.random.default_rng([config.seed, step])
    codebooks, most = DEFAULT_CODEBOOKS, model.max_codebooks
    if rng.random() < config.other_rates:
        # Short prefixes differ most from each other, so they are drawn most often.
        codebooks = min(most, 1 + int(rng.random() ** 2 * most * 1.1))
    others = LAYOUTS[:choice] if choice and rng.random() < 0.8 else LAYOUTS[:choice] + LAYOUTS[choice + 1 :]
    other = others[-1] if rng.random() < 0.5 else others[0]
    return Batch(torch.from_numpy(audio).float().to(model.device), codebooks, other)
