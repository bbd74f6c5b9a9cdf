"""What each training step sees. It depends only on the seed and the step, so a run resumes exactly."""

import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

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

# A closed-loop model's batches come in a few widths, so that a GPU can replay each kind.
USUAL_WIDTH = 33
HIGH_WIDTHS, HIGH_SHARES = (80, 184, 427), (0.55, 0.3, 0.15)
BARE_SHARE = 10 / 44
"""Of the clips at a low rate, those with under 8 tokens, which carry little or no waveform.

That is a tenth of all clips at the default `low_rates`.
"""


@dataclass
class TrainingBatch:
    audio: Tensor
    """[clips, channels, whole frames plus the MDCT's margin]"""
    codebooks: int = DEFAULT_CODEBOOKS
    other_layout: Layout = MONO
    """What the BS.775 loss asks for."""
    guide_only: bool = False
    speech_model_listens: bool = True
    counts: Tensor | None = None
    """[clips, frames]: each frame's tokens, if they differ."""
    planned: Tensor | None = None
    """The same before any were cut off."""
    received: Tensor | None = None
    """What a bad network left of each frame, unknown to the encoder."""

    @property
    def few(self) -> int:
        """A quarter of the clips."""
        return -(-len(self.audio) // 4)

    def in_other_layout(self, x: Tensor) -> Tensor:
        """[clips, channels, ...] mixed by BS.775."""
        return (_gains(x.shape[1], self.other_layout, x.device) @ x.flatten(2)).unflatten(2, x.shape[2:])

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: x for name, x in vars(self).items() if isinstance(x, Tensor)}

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "TrainingBatch":
        changed: dict[str, Any] = {name: change(x) for name, x in self.tensors.items()}
        return replace(self, **changed)

    def pin_memory(self) -> "TrainingBatch":
        """The data loader calls this."""
        return self.mapped(Tensor.pin_memory)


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
        # The default, a fork server, would die of a signal to the whole job and take the mixers with it.
        multiprocessing_context="fork" if sys.platform == "linux" and not on_cpu else None,
    )
    return (batch.mapped(lambda x: x.to(group.device, non_blocking=True)) for batch in loader)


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
    batch = TrainingBatch(
        torch.from_numpy(audio).float(), speech_model_listens=step >= config.speech_model_start
    )
    other_rate = rng.random() < config.other_rates
    others = LAYOUTS[:choice] + LAYOUTS[choice + 1 :]
    if config.model.closed_loop:
        if not other_rate and rng.random() < config.lossy_share:
            batch.received = torch.from_numpy(_received(rng, (len(audio), config.frames)))
        else:
            batch = _with_counts(batch, rng, config, most_codebooks if other_rate else None)
        # The other layout follows from the width, which would otherwise double the kinds of batch.
        return replace(batch, other_layout=others[(batch.codebooks == USUAL_WIDTH) == (choice == 2)])
    if other_rate:  # Short prefixes differ most from each other, so they are drawn most often.
        batch.codebooks = min(most_codebooks, 1 + int(rng.random() ** 2 * most_codebooks * 1.1))
    if choice and rng.random() < 0.8:
        others = LAYOUTS[:choice]
    return replace(batch, other_layout=others[-1] if rng.random() < 0.5 else others[0])


def _with_counts(
    batch: TrainingBatch, rng: np.random.Generator, config: TrainConfig, most: int | None
) -> TrainingBatch:
    """Each clip gets its own rate: a high one if there is a `most`, else the default or a lower one."""
    clips, usual = len(batch.audio), DEFAULT_CODEBOOKS
    kind = rng.random((clips, 1))
    if most is None:
        width = USUAL_WIDTH
        bare, low = rng.binomial(6, 0.7, (clips, 1)) + 1, _log_uniform(rng, 7, usual, clips).clip(8)
        low = np.where(kind < BARE_SHARE * config.low_rates, bare, low)
        rates, cut = np.where(kind < config.low_rates, low, usual), rng.random((clips, 1)) < 0.25
    else:
        place = rng.choice(len(HIGH_WIDTHS), p=HIGH_SHARES)
        width = min(HIGH_WIDTHS[place], most)
        rates, cut = _log_uniform(rng, width / 2.6, width * 1.1, clips), np.zeros((clips, 1), bool)
    swing = 0.35 * (rng.random((clips, 1)) < 0.25)  # as at a variable rate
    counts = (rates * rng.lognormal(0, swing, (clips, config.frames))).round().clip(1, width).astype(np.int64)
    planned = np.where(cut, counts.clip(usual), counts)
    return replace(batch, codebooks=width, counts=torch.from_numpy(counts), planned=torch.from_numpy(planned))


def _log_uniform(rng: np.random.Generator, low: float, high: float, clips: int) -> np.ndarray:
    return (low * (high / low) ** rng.random((clips, 1))).astype(int)


def _received(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Frames are lost alone or in short bursts. In some clips, a later packet brings their first tokens."""
    starts = rng.random(shape) < 0.1
    lost = starts | np.roll(starts & (rng.random(shape) < 0.3), 1, 1)
    lost |= np.roll(lost & (rng.random(shape) < 0.1), 1, 1)
    lost[:, :2] = False
    repeated = rng.integers(5, 16, (shape[0], 1)) * (rng.random((shape[0], 1)) < 0.3)
    return np.where(lost, repeated, DEFAULT_CODEBOOKS)
