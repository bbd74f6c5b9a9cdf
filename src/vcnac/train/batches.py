"""What each training step sees. It depends only on the seed and the step, so a run resumes exactly."""

import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from vcnac.dsp.rates import DEFAULT_CODEBOOKS, FRAME_SAMPLES
from vcnac.layouts import MONO, STEREO, SURROUND, Layout, layout_of, mix_matrix
from vcnac.model.base import Model
from vcnac.model.spectral.transforms import MDCT
from vcnac.runtime.processes import ProcessGroup
from vcnac.train.config import TrainConfig
from vcnac.train.corpus import Corpus
from vcnac.train.mixer import Mixer

LAYOUTS = (MONO, STEREO, SURROUND)
MAX_MIXERS = 16
MIXER_GRACE_SECONDS = 120
GOLDEN = (5**0.5 - 1) / 2


@dataclass
class TrainingBatch:
    audio: Tensor
    """[clips, channels, whole frames plus the MDCT's margin]"""
    codebooks: int = DEFAULT_CODEBOOKS
    other_layout: Layout = MONO
    """What the BS.775 loss asks for."""
    guide_only: bool = False
    counts: Tensor | None = None
    """[clips, frames]: each frame's tokens, if they differ."""
    planned: Tensor | None = None
    """The same before any were cut off."""

    @property
    def few(self) -> int:
        """A quarter of the clips."""
        return -(-len(self.audio) // 4)

    def in_other_layout(self, x: Tensor) -> Tensor:
        """[clips, channels, ...] mixed by BS.775."""
        return (_gains(x.shape[1], self.other_layout, x.device) @ x.flatten(2)).unflatten(2, x.shape[2:])

    def pin_memory(self) -> "TrainingBatch":
        """The data loader calls this."""
        return replace(self, audio=self.audio.pin_memory())


@cache
def _gains(channels: int, target: Layout, device: torch.device) -> Tensor:
    return torch.tensor(mix_matrix(layout_of(channels), target), device=device)


def batches_from(
    first_step: int, corpus: Corpus, config: TrainConfig, model: Model, group: ProcessGroup
) -> Iterator[TrainingBatch]:
    """The batch of each step to the end, on the group's device. For a GPU, the CPU's cores mix ahead."""
    on_cpu = group.device.type == "cpu"
    loader: DataLoader[int] = DataLoader(
        range(first_step, config.steps),  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=partial(draw_batch, corpus, config, model.max_codebooks, rank=group.rank),
        num_workers=0 if on_cpu else min(group.spare_cores, MAX_MIXERS),
        pin_memory=not on_cpu,
        worker_init_fn=_outlast_the_last_step,
    )
    return (replace(batch, audio=batch.audio.to(group.device, non_blocking=True)) for batch in loader)


def _outlast_the_last_step(worker: int) -> None:
    """A signal to the whole job reaches the mixers too, and their death would end the trainer unsaved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(MIXER_GRACE_SECONDS))


def draw_batch(
    corpus: Corpus, config: TrainConfig, most_codebooks: int, step: int, rank: int = 0
) -> TrainingBatch:
    """Every rank has its own clips, but the same layout and codebooks, so all use the same weights."""
    # Golden-ratio steps spread the layouts evenly; chance would leave long gaps.
    shares = np.cumsum(config.layout_shares)
    choice = int(shares.searchsorted(step * GOLDEN % 1 * shares[-1], "right"))
    # A seed that ended in 0 would equal the shorter one below.
    mixer = Mixer(corpus, config.frames * FRAME_SAMPLES + MDCT.MARGIN, [config.seed, step, rank + 1])
    audio = np.stack([mixer.clip(LAYOUTS[choice]) for _ in range(config.batch_clips[choice])])

    rng = np.random.default_rng([config.seed, step])
    codebooks, counts, planned = DEFAULT_CODEBOOKS, None, None
    if rng.random() < config.other_rates:
        if config.model.closed_loop:
            codebooks, counts, planned = _draw_counts(rng, (len(audio), config.frames), most_codebooks)
        else:  # Short prefixes differ most from each other, so they are drawn most often.
            codebooks = min(most_codebooks, 1 + int(rng.random() ** 2 * most_codebooks * 1.1))
    others = LAYOUTS[:choice] if choice and rng.random() < 0.8 else LAYOUTS[:choice] + LAYOUTS[choice + 1 :]
    other = others[-1] if rng.random() < 0.5 else others[0]
    return TrainingBatch(torch.from_numpy(audio).float(), codebooks, other, counts=counts, planned=planned)


def _draw_counts(
    rng: np.random.Generator, shape: tuple[int, int], most: int
) -> tuple[int, Tensor | None, Tensor | None]:
    """A high rate, a variable one, or a low one for each clip, some of them cut from the default."""
    kind, usual = rng.random(), DEFAULT_CODEBOOKS
    if kind < 0.5:
        return round(usual * (most / usual) ** rng.random() ** 1.1), None, None
    if kind < 0.7:
        counts = planned = (usual * rng.lognormal(-0.1, 0.4, shape)).clip(1, min(2 * usual, most)).astype(int)
    else:
        counts = rng.integers(1, usual, (shape[0], 1)).repeat(shape[1], 1)
        planned = np.where(rng.random((shape[0], 1)) < 0.3, usual, counts)
    return int(planned.max()), torch.from_numpy(counts), torch.from_numpy(planned)
