"""Overlapping frequency bands that widen with frequency, as hearing's do."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.layers import linear

POWER_FLOOR = 1e-7
"""Relative to a frame's level. Networks cannot tell weaker sound from none."""


def log_power(power: Tensor) -> Tensor:
    return torch.log(power + POWER_FLOOR)


def as_feature(log_power: Tensor) -> Tensor:
    """Brings a log power, relative to the frame's level, to about unit size."""
    return (log_power * 0.25).add_(1)


def ripple_of(power: Tensor) -> Tensor:
    """The log of power [..., steps, bands] over its mean in time."""
    return (log_power(power) - log_power(power.mean(-2, keepdim=True))).clamp(min=-4)


class Bands(nn.Module):
    """Triangles, evenly spaced below `knee_hz` and logarithmically above it."""

    triangles: Tensor
    averages: Tensor

    def __init__(
        self, bins: int, bands: int, top_hz: float = 24_000, knee_hz: float = 700, parts: int = 1
    ) -> None:
        """Each bin may have several `parts` side by side, such as a real and an imaginary one."""
        super().__init__()
        position = torch.log1p(torch.linspace(0, top_hz / knee_hz, bins))
        position = position / position[-1] * (bands - 1)
        triangles = (1 - (position[:, None] - torch.arange(bands)).abs()).relu()
        triangles = triangles.repeat_interleave(parts, 0)
        self.register_buffer("triangles", triangles, persistent=False)
        self.register_buffer("averages", F.normalize(triangles.T.contiguous(), p=1), persistent=False)

    def mean(self, per_bin: Tensor) -> Tensor:
        with torch.autocast(per_bin.device.type, enabled=False):
            return linear(per_bin, self.averages)

    def spread(self, per_band: Tensor) -> Tensor:
        """Interpolates between the bands' centres."""
        with torch.autocast(per_band.device.type, enabled=False):
            return linear(per_band, self.triangles)
