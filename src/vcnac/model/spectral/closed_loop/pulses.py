"""A voice's pitch, as the decoder estimates it, and a train of pulses at that pitch.

With few tokens the decoder knows a voice's envelope and pitch but not its waveform, and noise in that shape
whispers. Pulses have the steady harmonics that a voice needs.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vcnac.dsp.rates import FRAME_RATE
from vcnac.model.layers import QUICK, Head, exp
from vcnac.model.spectral.guide import HIGHEST_HERTZ, LOWEST_HERTZ, PITCHES
from vcnac.model.spectral.transforms import left_right_mean
from vcnac.model.state import StreamingState

STEPS = 4
"""Of 10 ms, in a frame."""
PULSE_RATE = 16_000
PULSE_HOP = PULSE_RATE // FRAME_RATE // STEPS
BANDWIDTH = 0.95
PHASE_FRAMES = 24
"""How far back the pulses' phase looks. Longer, and it would wander less."""


@dataclass
class Pitch:
    """At the end of each step."""

    logits: Tensor
    """[batch, channels, frames, STEPS, PITCHES]"""
    voicing: Tensor
    """[batch, channels, frames, STEPS, 1]: the log odds that there is a pitch at all."""

    @property
    def hertz(self) -> Tensor:
        """[batch, channels, steps]. Sharpened, the mean stays near the likeliest pitch, yet is smooth."""
        places = torch.linspace(0, 1, PITCHES, device=self.logits.device)
        place = ((3 * self.logits.detach()).softmax(-1) * places).sum(-1).flatten(2)
        return LOWEST_HERTZ * exp(place, math.log(HIGHEST_HERTZ / LOWEST_HERTZ))


class PitchHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = Head(width, STEPS * (PITCHES + 1))
        self.trust = nn.Parameter(torch.full((PITCHES,), 1 / QUICK))

    def forward(self, hidden: Tensor, salience: Tensor) -> Pitch:
        """`salience` is how well each pitch fits what was decoded."""
        logits, voicing = (2 * self.head(hidden)).unflatten(-1, (STEPS, -1)).split([PITCHES, 1], -1)
        # One pitch for a pair keeps a voice between the two speakers in phase.
        return Pitch(left_right_mean(logits + QUICK * self.trust * salience), voicing)


def pulse_train(hertz: Tensor, seeds: Tensor, state: StreamingState) -> Tensor:
    """A pitch for each step to band-limited pulses [batch, channels, samples] of about unit power."""
    end = hertz / PULSE_RATE
    start = state.of("pitch").delay(end, -1).clamp(min=LOWEST_HERTZ / PULSE_RATE)
    turned = ((start + end) * (PULSE_HOP / 2)).unflatten(-1, (-1, STEPS))
    first, drift = _phases(turned.sum(-1), seeds, state)
    turned = turned + drift[..., None] / STEPS
    before = (first[..., None] + turned.cumsum(-1) - turned).flatten(2)
    time = torch.arange(PULSE_HOP, device=hertz.device).float()
    detuning = drift.repeat_interleave(STEPS, -1) / (STEPS * PULSE_HOP)
    start, end = (start + detuning)[..., None], (end + detuning)[..., None]
    pitch = torch.lerp(start, end, time / PULSE_HOP)
    cycles = before[..., None] + time * (start + pitch) / 2
    offset = _wrapped(cycles) * math.pi
    lobes = (BANDWIDTH * offset / pitch).abs().clamp(min=1e-3)
    pulses = BANDWIDTH * lobes.sin() / lobes * offset.cos().square()
    return ((pulses - pitch) * pitch.rsqrt()).flatten(-2)


def _phases(turned: Tensor, seeds: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
    """Each frame's first phase, and the cycles to add to those it `turned` so that it meets the next frame.

    An oscillator that ran free would remember where decoding began. Instead each recent frame starts one,
    at a phase drawn from its `seeds`, and the pulses follow their sum. That wanders by about half a hertz.
    """
    draws = (seeds[:, None] * 633 % 1024).float().expand_as(turned) / 1024
    recent = state.of("turned").prepend(torch.stack([_wrapped(turned), draws], 2), PHASE_FRAMES, -1)
    steps, draws = recent.unfold(-1, PHASE_FRAMES + 1, 1).unbind(2)
    angles = 2 * math.pi * (steps.flip(-1).cumsum(-1).flip(-1) + draws)[..., :-1]
    weights = ((torch.arange(PHASE_FRAMES, device=turned.device) + 0.5) * (math.pi / PHASE_FRAMES)).sin()
    last = torch.atan2((angles.sin() * weights).sum(-1), (angles.cos() * weights).sum(-1)) / (2 * math.pi)
    first = state.of("phase").delay(last, -1)
    return first, _wrapped(last - first - turned)


def _wrapped(cycles: Tensor) -> Tensor:
    return cycles - cycles.round()
