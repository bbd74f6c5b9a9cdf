"""Left-right pairs are rotated, so that most of their sound lies in the first channel.

Channels pair up in order. In 5.1 the middle two, centre and LFE, are not left and right and never rotate.
An angle of zero gives mid and side.
"""

import math

import torch
from torch import Tensor

from vcnac.model.layers import root
from vcnac.model.spectral.transforms import POWER_FLOOR, Bands

MID_SIDE = math.pi / 4


def pairs_of(x: Tensor) -> tuple[Tensor, Tensor]:
    return x[:, 0::2], x[:, 1::2]


def pair_mean(x: Tensor) -> Tensor:
    """Each channel's mean with its partner."""
    return x if x.shape[1] == 1 else torch.add(*pairs_of(x)).repeat_interleave(2, 1) / 2


def is_left_right(first: Tensor) -> Tensor:
    """1 for each pair that rotates, shaped to multiply `first`."""
    rotates = torch.arange(first.shape[1], device=first.device) != 1
    return rotates.float().view(-1, *[1] * (first.ndim - 2))


def left_right_mean(x: Tensor) -> Tensor:
    """As `pair_mean`, but the centre and the LFE stay themselves."""
    if x.shape[1] == 1:
        return x
    return torch.lerp(x, pair_mean(x), is_left_right(pairs_of(x)[0]).repeat_interleave(2, 0))


def interleaved(first: Tensor, second: Tensor) -> Tensor:
    """Undoes `pairs_of`."""
    return torch.stack([first, second], 2).flatten(1, 2)


def rotate(x: Tensor, angle: Tensor | float = 0.0, inverse: bool = False) -> Tensor:
    """Rotates each pair of speakers along dimension 1. `angle` has one entry for each pair."""
    if x.shape[1] == 1:
        return x
    first, second = pairs_of(x)
    total = (MID_SIDE + angle) * is_left_right(first)
    cos, sin, sign = total.cos(), total.sin(), -1 if inverse else 1
    return interleaved(
        (cos * first).addcmul_(sin, second, value=sign),
        (cos * second).addcmul_(sin, first, value=-sign),
    )


def rotated_power(power: Tensor, angle: Tensor) -> Tensor:
    """The power of independent channels after they are rotated by `angle`, in either direction."""
    if power.shape[1] == 1:
        return power
    first, second = pairs_of(power)
    moved = ((MID_SIDE + angle) * is_left_right(first)).sin().square()
    return interleaved(torch.lerp(first, second, moved), torch.lerp(second, first, moved))


def measure_panning(mid_side: Tensor, power: Tensor, bands: Bands) -> tuple[Tensor, Tensor, Tensor]:
    """For each pair and band: the best angle, how one-directional the sound is (0 to 1), and its power."""
    mid, side = pairs_of(mid_side)
    mid_power, side_power = pairs_of(bands.mean(power))
    cross = bands.mean(torch.add(*(mid * side).unbind(-3)))
    difference, total = mid_power - side_power, mid_power + side_power + POWER_FLOOR
    axis = torch.atan2(cross, difference) / 2
    # A quarter turn only swaps the channels. Allowing that keeps the angle's jump away from common
    # positions: centre and out of phase are 0, hard left and right are -45 and +45 degrees.
    angle = axis - math.pi / 2 * axis.sign() * (axis.abs() > 3 * math.pi / 8)
    return angle, root(cross.square() + difference.square()) / total * is_left_right(total), total
