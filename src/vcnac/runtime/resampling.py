"""Changes the rate and layout of any stretch of a signal, with no state.

So chunks can be converted in any order and on any thread, and a stream waits only for the filter's own
reach: soxr's streaming mode holds back whole blocks, which at 8 kHz is a third of a second there and back.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import soxr
import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.dsp.samples import mixed

REACH = 100
"""Samples of the lower rate that soxr's filter looks each way."""
PIECE_SAMPLES = 2**19
"""Of audio that one thread works on at a time."""
# Samples, at the higher of the two rates, after which the filter's phases repeat.
SHORTEST_PERIOD = 128
"""A narrower matrix is slow, so a short period is taken several times."""
LONGEST_PERIOD = 2048


@dataclass(frozen=True)
class Stretch:
    """The samples [channels, samples] of a signal from position `start` on."""

    samples: np.ndarray
    rate: int
    start: int = 0

    @property
    def stop(self) -> int:
        return self.start + self.samples.shape[1]

    def part(self, start: int, stop: int) -> "Stretch":
        """A view of as much of `start` to `stop` as there is."""
        start = min(max(start, self.start), self.stop)
        return Stretch(self.samples[:, start - self.start : max(start, stop) - self.start], self.rate, start)

    def pieces(self) -> Iterator["Stretch"]:
        return (self.part(at, at + PIECE_SAMPLES) for at in range(self.start, self.stop, PIECE_SAMPLES))

    def silence_around(self, inner: "Stretch") -> None:
        self.samples[:, : max(0, inner.start - self.start)] = 0
        self.samples[:, max(0, inner.stop - self.start) :] = 0


def reach(source_rate: int, target_rate: int) -> int:
    """How far a target sample looks each way, in source samples."""
    return 0 if source_rate == target_rate else -(-REACH * source_rate // min(source_rate, target_rate))


def settled(source_samples: int, source_rate: int, target_rate: int) -> int:
    """How many target samples depend on nothing beyond the first `source_samples`."""
    return max(0, (source_samples - reach(source_rate, target_rate)) * target_rate // source_rate)


def first_needed(target_position: int, source_rate: int, target_rate: int) -> int:
    """The earliest source sample that the target depends on from this position."""
    return target_position * source_rate // target_rate - reach(source_rate, target_rate)


def convert(source: Stretch, target: Stretch, gains: np.ndarray | None = None) -> None:
    """Fills `target` from a signal that is silent outside `source`, mixed by `gains` [target, source]."""
    if target.start == target.stop:
        return
    start = first_needed(target.start, source.rate, target.rate)
    stop = -(-target.stop * source.rate // target.rate) + reach(source.rate, target.rate)
    source = source.part(start, stop)
    if gains is not None:
        source = Stretch(mixed(gains, source.samples), source.rate, source.start)
    if source.rate != target.rate:
        start -= start % (source.rate // math.gcd(source.rate, target.rate))  # where the two grids meet
        window = Stretch(np.empty((len(source.samples), stop - start), np.float32), source.rate, start)
        _copy(source, window)
        resampled = soxr.resample(window.samples.T, source.rate, target.rate).T
        source = Stretch(resampled, target.rate, start * target.rate // source.rate)
    _copy(source, target)


def _copy(source: Stretch, target: Stretch) -> None:
    shared = target.part(source.start, source.stop)
    shared.samples[:] = source.part(shared.start, shared.stop).samples
    target.silence_around(shared)


def at_model_rate(audio: Tensor, rate: int) -> Tensor:
    """[..., samples] at 48 kHz, by one matrix product on its device. It runs on to a whole period."""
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
