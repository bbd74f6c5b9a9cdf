"""Keeps a first-order sound field pointing where it did. See docs/format.md.

Each of its three groups holds one of X, Y and Z as its side, and a copy of W as its mid. Where a group is
filled with noise, its side agrees with its own copy alone. The plain sum of the copies would then be too
quiet, and would pull a source towards a group that came back loud, or towards two that drew the same noise.
The copies were equal, so whatever differs between them is the codec's error, which weighing them can undo.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

MEMORY_SECONDS = 0.1
TRUST = 0.5
"""How far a loud copy is taken to mean a loud side. The rest is put down to the panning within its group."""
MOST_WEIGHT = 3
_FAINTEST = 1e-15


def steered(beams: Tensor, rate: int) -> Tensor:
    """[..., 6, samples], with each pair's mid weighed by the audio so far. Equal mids stay as they are."""
    mids = beams[..., 0::2, :] + beams[..., 1::2, :]
    totals = (mids[..., None, :, :] * mids[..., None, :]).detach().cumsum(-1, dtype=torch.float64)
    covariance = (totals - F.pad(totals, (memory(rate), 0))[..., : totals.shape[-1]]).float() + _FAINTEST
    power = covariance.diagonal(0, -3, -2).mT.clamp(min=_FAINTEST)  # A GPU's running sum can round downwards.
    # Each copy then agrees with the weighed sum as much as the others do.
    weights = power ** ((1 - TRUST) / 2) / covariance.sum(-2).maximum(power / MOST_WEIGHT)
    weights = (weights / weights.median(-2, keepdim=True).values).clamp(1 / MOST_WEIGHT, MOST_WEIGHT)
    summed = ((covariance * weights[..., None, :, :]).sum(-2) * weights).sum(-2, keepdim=True)
    wanted = 3 * power.sum(-2, keepdim=True)
    weights = weights * (wanted / summed.maximum(wanted / MOST_WEIGHT**2)).sqrt()
    return beams + ((weights - 1) * mids / 2).repeat_interleave(2, -2)


def memory(rate: int) -> int:
    """The earlier samples that one depends on."""
    return round(MEMORY_SECONDS * rate)
