"""The attack token, which says when a sharp sound begins and how quiet it was just before.

The MDCT spreads an attack's error ahead of it, where it is heard as a pre-echo, and the gains' cells are too
long to cut that off. So the decoder holds the last 10 ms under a ceiling. Most frames have no such token.
"""

import math

import torch
from torch import Tensor

from vcnac.dsp.rates import FRAME_SAMPLES, TOKEN_BITS
from vcnac.model.layers import exp
from vcnac.model.spectral.header import Level
from vcnac.model.spectral.transforms import MDCT
from vcnac.model.state import StreamingState

PLACES = 128
BLOCK = FRAME_SAMPLES // PLACES
BEFORE, SMOOTHING = MDCT.MARGIN // BLOCK, 8
"""In blocks."""
CEILINGS, CEILING_STEP = 2**TOKEN_BITS // PLACES, 0.2 * math.log(10)
"""Steps of 2 dB, down from the frame's level."""

LEAST_RISE = 100
"""Only the encoder reads this: a power ratio."""


@torch.no_grad()
def find_attacks(audio: Tensor, level: Level) -> tuple[Tensor, Tensor]:
    """Whole frames with a margin at each end to a token for each frame, and whether it is worth sending."""
    power = _block_power(audio).unfold(-1, SMOOTHING, 1).mean(-1)
    places = power.shape[-1] + SMOOTHING - 1 - 2 * BEFORE
    before = power.unfold(-1, BEFORE - SMOOTHING + 1, 1).amax(-1)[..., :places].unflatten(-1, (-1, PLACES))
    after = power[..., BEFORE : BEFORE + places].unflatten(-1, (-1, PLACES))
    scale = level.amplitude[..., 0].square()
    before = before / scale + math.exp(-CEILING_STEP * CEILINGS)
    # Of the places with quiet before them, the last has the most after it.
    rise, place = (after / scale * (after > scale) / before).topk(1)
    ceiling = -before.gather(-1, place).log() / CEILING_STEP - 1
    tokens = place * CEILINGS + ceiling.clamp(0, CEILINGS - 1).long()
    return tokens[:, 0, :, 0], rise[:, 0, :, 0] > LEAST_RISE


def without_pre_echo(
    audio: Tensor, attacks: Tensor, level: Level, latency: int, state: StreamingState
) -> Tensor:
    """`attacks` [batch, frames] is each frame's token, or -1. The audio is `latency` samples late."""
    with torch.no_grad():
        over_ceiling = (
            exp((attacks % CEILINGS).float(), CEILING_STEP) / level.amplitude[:, 0, :, 0, 0].square()
        )
        begins = attacks[..., None] // CEILINGS == torch.arange(PLACES, device=audio.device)
        begins = begins & (attacks >= 0)[..., None]
        marks = state.of("marks").prepend(
            (begins * over_ceiling[..., None]).flatten(1)[:, None], latency // BLOCK - 1, -1
        )
        power = _block_power(audio)
        smooth = state.of("power").prepend(power, SMOOTHING - 1, -1).unfold(-1, SMOOTHING, 1).mean(-1)
        excess = smooth * marks.unfold(-1, BEFORE - 1, 1).amax(-1)[..., : power.shape[-1]]
        cut = 1 - excess.clamp(min=1).rsqrt()
        # The gain returns during the block in which the attack begins.
        ramp = torch.arange(BLOCK, device=audio.device) / BLOCK
        gain = 1 - torch.lerp(state.of("cut").delay(cut, -1)[..., None], cut[..., None], ramp).flatten(-2)
    return audio * gain


def _block_power(audio: Tensor) -> Tensor:
    """[batch, 1, blocks], of all channels together."""
    return audio.square().sum(1, keepdim=True).unflatten(-1, (-1, BLOCK)).mean(-1)
