"""Signal measures. Each takes a reference and its decoded copy, both [channels, samples] at 48 kHz."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from vcnac.rates import SAMPLE_RATE

LIMIT_DB = 100
MAGNITUDE_FLOOR = 1e-5
MEL_SCALES = ((32, 5), (64, 10), (128, 20), (256, 40), (512, 80), (1024, 160), (2048, 320))  # Window, bands.
STFT_WINDOWS = (2048, 512)
SPATIAL_WINDOW = 2048
SPATIAL_RANGE_DB = 40


def si_sdr(reference: np.ndarray, decoded: np.ndarray) -> float:
    """In dB. One gain serves all channels, so that a wrong balance between them counts."""
    x, y = reference.ravel().astype(float), decoded.ravel().astype(float)
    if not x @ y:  # Leaving out a codec's worst result would raise its mean.
        return -LIMIT_DB
    target = x * (x @ y) / (x @ x)
    with np.errstate(divide="ignore"):
        ratio = 10 * np.log10(target @ target / np.square(y - target).sum())
    return float(ratio.clip(-LIMIT_DB, LIMIT_DB))


def si_snr(reference: np.ndarray, decoded: np.ndarray) -> float:
    """SI-SDR with each channel's mean removed."""
    return si_sdr(*(x - x.mean(axis=1, keepdims=True) for x in (reference, decoded)))


def mel_distance(reference: np.ndarray, decoded: np.ndarray) -> float:
    """DAC's mel loss: the mean difference in log10 magnitude, summed over seven scales."""
    total = 0.0
    for window, bands in MEL_SCALES:
        x, y = (mel_filters(window, bands) @ stft(audio, window).abs() for audio in (reference, decoded))
        total += float((_log(x) - _log(y)).abs().mean())
    return total


def stft_distance(reference: np.ndarray, decoded: np.ndarray) -> float:
    """As in DAC: the mean differences in log10 power and in magnitude, summed over two scales."""
    total = 0.0
    for window in STFT_WINDOWS:
        x, y = (stft(audio, window).abs() for audio in (reference, decoded))
        total += float(2 * (_log(x) - _log(y)).abs().mean() + (x - y).abs().mean())
    return total


def ild_error(reference: np.ndarray, decoded: np.ndarray) -> float:
    """How far the level difference between a pair's channels moves, in dB."""
    x, y = (_log(bins.abs()) for bins in _audible_bins(reference, decoded))
    return float(20 * ((x[0] - x[1]) - (y[0] - y[1])).abs().mean())


def ipd_error(reference: np.ndarray, decoded: np.ndarray) -> float:
    """How far the phase difference between a pair's channels turns, in radians. Chance is pi / 2."""
    x, y = (bins.angle() for bins in _audible_bins(reference, decoded))
    turn = (x[0] - x[1]) - (y[0] - y[1])
    return float(((turn + torch.pi) % (2 * torch.pi) - torch.pi).abs().mean())


def stft(audio: np.ndarray, window: int) -> Tensor:
    """Complex [channels, bins, steps]."""
    samples = torch.as_tensor(audio, dtype=torch.float32)
    padding = "reflect" if audio.shape[1] > window // 2 else "constant"
    return torch.stft(
        samples, window, window=torch.hann_window(window), pad_mode=padding, return_complex=True
    )


@cache
def mel_filters(window: int, bands: int) -> Tensor:
    """Slaney's triangles of unit area, [bands, bins]: evenly spaced to 1 kHz (15 mel), then by ratio."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / log_step, bands + 2)
    edges = 1000 * np.where(mels < 15, mels / 15, np.exp(log_step * (mels - 15)))
    hertz = np.fft.rfftfreq(window, 1 / SAMPLE_RATE)
    triangles = [
        np.interp(hertz, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(bands)
    ]
    return torch.tensor(np.array(triangles), dtype=torch.float32)


def _audible_bins(reference: np.ndarray, decoded: np.ndarray) -> tuple[Tensor, Tensor]:
    """Both spectra, [2, bins kept], where the reference is loud enough to have a direction."""
    x, y = stft(reference, SPATIAL_WINDOW), stft(decoded, SPATIAL_WINDOW)
    power = x.abs().square().sum(0)
    kept = power >= power.max() * 10 ** (-SPATIAL_RANGE_DB / 10)
    return x[:, kept], y[:, kept]


def _log(magnitude: Tensor) -> Tensor:
    return magnitude.clamp(min=MAGNITUDE_FLOOR).log10()
