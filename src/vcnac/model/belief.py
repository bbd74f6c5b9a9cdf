"""What the decoder knows of the spectrum so far. Each round of detail tokens improves it."""

from dataclasses import dataclass

from torch import Tensor

CODED_BINS = 672
"""Detail tokens reach 16.8 kHz. Above that only the guide's envelope is sent."""


def bounded(log_variance: Tensor) -> Tensor:
    """Keeps a log variance, relative to the frame's level, where its exponential is harmless."""
    return log_variance.clamp(-20, 9)


@dataclass
class Belief:
    """A Gaussian for each coefficient, [batch, channels, frames, subframes, CODED_BINS]."""

    mean: Tensor
    log_variance: Tensor
    spent: Tensor
    """Nats of detail that each coefficient has had."""
    state: Tensor
    """[batch, channels, frames, width], handed from one network to the next."""
