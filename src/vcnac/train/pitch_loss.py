"""Teaches the decoder the source's pitch, as found by an estimator after Camacho's SWIPE'."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.model.spectral.closed_loop.post_filter import HOP
from vcnac.model.spectral.closed_loop.pulses import Pitch
from vcnac.model.spectral.guide import pitch_grid

DECIMATION, WINDOW, SIZE, BINS = 4, 600, 1200, 300
"""Windows of 50 ms, in bins of 10 Hz up to 3 kHz."""
HARMONICS = (1, 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41)
"""With only the primes, half the true pitch fits badly."""
SHARPNESS, VOICED = 110, 0.22


@cache
def _templates(device: torch.device) -> Tensor:
    """[PITCHES, BINS]: a lobe at each of the harmonics, between two valleys."""
    hertz = torch.arange(BINS) * (SAMPLE_RATE / DECIMATION / SIZE)
    distance = (hertz / pitch_grid() - torch.tensor(HARMONICS)[:, None, None]).abs()
    lobes = (2 * math.pi * distance).cos() * torch.where(distance < 0.25, 1, 0.5) * (distance < 0.75)
    templates = lobes.sum(0) * (hertz + 1).rsqrt()
    return (templates / templates.relu().norm(dim=-1, keepdim=True)).to(device)


def pitch_strengths(audio: Tensor) -> tuple[Tensor, Tensor]:
    """How well each pitch fits [batch, channels, steps, PITCHES], and the power, at every `HOP`."""
    low = F.avg_pool1d(audio, 2 * DECIMATION, DECIMATION, DECIMATION)
    windows = F.pad(low, (WINDOW // 2, WINDOW // 2)).unfold(-1, WINDOW, HOP // DECIMATION)
    magnitude = torch.fft.rfft(windows * torch.hann_window(WINDOW, device=audio.device), SIZE)[
        ..., :BINS
    ].abs()
    return F.normalize(magnitude.sqrt(), dim=-1) @ _templates(audio.device).T, magnitude.square().sum(-1)


def pitch_error(pitch: Pitch, source: Tensor, latency: int) -> Tensor:
    """The steps of `pitch` end `latency` samples late."""
    logits, voicing = pitch.logits.flatten(2, 3), pitch.voicing.flatten(2)
    with torch.no_grad(), torch.autocast(source.device.type, enabled=False):
        strengths, power = (
            x[:, :, : logits.shape[2]] for x in pitch_strengths(F.pad(source, (latency - HOP, 0)))
        )
        voiced = ((strengths.amax(-1) - VOICED) * 30).sigmoid()
        weight = (power / (power.amax((1, 2), keepdim=True) + 1e-12)) ** 0.2
    missed = -((SHARPNESS * strengths).softmax(-1) * logits.log_softmax(-1)).sum(-1)
    error = voiced * missed + F.binary_cross_entropy_with_logits(voicing, voiced, reduction="none")
    return (error * weight).sum() / (weight.sum() + 1e-6)
