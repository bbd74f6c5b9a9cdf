"""Signal measures. Each takes a reference and its decoded copy, both [channels, samples] at 48 kHz."""

import numpy as np
import torch
from torch import Tensor

from vcnac.dsp import distances
from vcnac.dsp.distances import si_sdr

STFT_WINDOWS = (2048, 512)
SPATIAL_WINDOW = 2048
SPATIAL_RANGE_DB = 40


def si_snr(reference: np.ndarray, decoded: np.ndarray) -> float:
    """SI-SDR with each channel's mean removed."""
    return si_sdr(*(x - x.mean(axis=1, keepdims=True) for x in (reference, decoded)))


def mel_distance(reference: np.ndarray, decoded: np.ndarray) -> float:
    """DAC's mel loss: the mean difference in log10 magnitude, summed over seven scales."""
    return float(distances.mel_distance(_tensor(reference), _tensor(decoded)))


def stft_distance(reference: np.ndarray, decoded: np.ndarray) -> float:
    """As in DAC: the mean differences in log10 power and in magnitude, summed over two scales."""
    total = 0.0
    for window in STFT_WINDOWS:
        x, y = (stft(audio, window).abs() for audio in (reference, decoded))
        total += float(
            2 * (distances.log_magnitude(x) - distances.log_magnitude(y)).abs().mean() + (x - y).abs().mean()
        )
    return total


def ild_error(reference: np.ndarray, decoded: np.ndarray) -> float:
    """How far the level difference between a pair's channels moves, in dB."""
    x, y = (distances.log_magnitude(bins.abs()) for bins in _audible_bins(reference, decoded))
    return float(20 * ((x[0] - x[1]) - (y[0] - y[1])).abs().mean())


def ipd_error(reference: np.ndarray, decoded: np.ndarray) -> float:
    """How far the phase difference between a pair's channels turns, in radians. Chance is pi / 2."""
    x, y = (bins.angle() for bins in _audible_bins(reference, decoded))
    turn = (x[0] - x[1]) - (y[0] - y[1])
    return float(((turn + torch.pi) % (2 * torch.pi) - torch.pi).abs().mean())


def stft(audio: np.ndarray, window: int) -> Tensor:
    """Complex [channels, bins, steps]."""
    return distances.stft(_tensor(audio), window)


def _audible_bins(reference: np.ndarray, decoded: np.ndarray) -> tuple[Tensor, Tensor]:
    """Both spectra, [2, bins kept], where the reference is loud enough to have a direction."""
    x, y = stft(reference, SPATIAL_WINDOW), stft(decoded, SPATIAL_WINDOW)
    power = x.abs().square().sum(0)
    kept = power >= power.max() * 10 ** (-SPATIAL_RANGE_DB / 10)
    return x[:, kept], y[:, kept]


def _tensor(audio: np.ndarray) -> Tensor:
    return torch.as_tensor(audio, dtype=torch.float32)
