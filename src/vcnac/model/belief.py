"""What the decoder knows of the spectrum so far. Each round of detail tokens improves it."""

from dataclasses import dataclass

from torch import Tensor

from vcnac.model.focus import Focus


def bounded(log_variance: Tensor) -> Tensor:
    """Keeps a log variance, relative to the frame's level, where its exponential is harmless."""
    return log_variance.clamp(-20, 9)


@dataclass
class Belief:
    """A Gaussian for each coefficient, [batch, channels, frames, subframes, bins]."""

    mean: Tensor
    log_variance: Tensor
    spent: Tensor
    """Nats of detail that each coefficient has had."""

    def within(self, focus: Focus) -> "Belief":
        return Belief(focus.take(self.mean), focus.take(self.log_variance), focus.take(self.spent))

    def updated(self, focus: Focus, part: "Belief") -> "Belief":
        return Belief(
            focus.put(self.mean, part.mean),
            focus.put(self.log_variance, part.log_variance),
            focus.put(self.spent, part.spent),
        )
