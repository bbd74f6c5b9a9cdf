"""soxr's resampling as one matrix product, for audio that must stay on its device."""

import math
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.runtime.resampling import Stretch, convert, reach

# Samples, at the higher of the two rates, after which the filter's phases repeat.
SHORTEST_PERIOD = 128
"""A narrower matrix is slow, so a short period is taken several times."""
LONGEST_PERIOD = 2048


def at_model_rate(audio: Tensor, rate: int) -> Tensor:
    """[..., samples] at 48 kHz. It ends with a whole period, so it may be a little longer."""
    if rate == SAMPLE_RATE:
        return audio
    phases, margin = _phases(rate, audio.device), reach(rate, SAMPLE_RATE)
    step = len(phases) - 2 * margin
    padded = F.pad(audio, (margin, margin + -audio.shape[-1] % step))
    return (padded.unfold(-1, len(phases), step).contiguous() @ phases).flatten(-2)


@lru_cache(16)
def _phases(rate: int, device: torch.device) -> Tensor:
    """[a period's source samples and two margins, its samples at 48 kHz]: soxr's impulse responses."""
    source, target = (each // math.gcd(rate, SAMPLE_RATE) for each in (rate, SAMPLE_RATE))
    if max(source, target) > LONGEST_PERIOD:
        raise ValueError(
            f"a batch cannot be resampled from {rate} Hz, which is no simple fraction of {SAMPLE_RATE} Hz; "
            "resample it first, or give `encode` a list of clips"
        )
    periods, margin = -(-SHORTEST_PERIOD // max(source, target)), reach(rate, SAMPLE_RATE)
    impulses = np.eye(periods * source + 2 * margin, dtype=np.float32)
    responses = np.empty((len(impulses), periods * target), np.float32)
    convert(Stretch(impulses, rate, -margin), Stretch(responses, SAMPLE_RATE))
    return torch.from_numpy(responses).to(device)
