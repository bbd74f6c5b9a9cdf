"""SI-SDR and DAC's seven-scale mel distance, which training and evaluation both use."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from vcnac.dsp.rates import SAMPLE_RATE

SI_SDR_LIMIT_DB = 100
MAGNITUDE_FLOOR = 1e-5
SCALES = ((32, 5), (64, 10), (128, 20), (256, 40), (512, 80), (1024, 160), (2048, 320))
"""Window length and bands."""


def si_sdr(reference: np.ndarray, decoded: np.ndarray) -> float:
    """In dB. One gain serves all channels, so that a wrong balance between them counts."""
    x, y = reference.ravel().astype(float), decoded.ravel().astype(float)
    if not x @ y:  # Leaving out a codec's worst result would raise its mean.
        return -SI_SDR_LIMIT_DB
    target = x * (x @ y) / (x @ x)
    with np.errstate(divide="ignore"):
        ratio = 10 * np.log10(target @ target / np.square(y - target).sum())
    return float(ratio.clip(-SI_SDR_LIMIT_DB, SI_SDR_LIMIT_DB))


def mel_distance(reference: Tensor, decoded: Tensor) -> Tensor:
    """The mean difference in log10 magnitude, summed over the scales, for audio [clips, samples]."""
    total = reference.new_zeros(())
    for window, bands in SCALES:
        filters = mel_filters(window, bands, reference.device)
        x, y = (log_magnitude(filters @ stft(audio, window).abs()) for audio in (reference, decoded))
        total = total + (x - y).abs().mean()
    return total


def stft(audio: Tensor, window: int) -> Tensor:
    """Complex [clips, bins, steps]."""
    padding = "reflect" if audio.shape[1] > window // 2 else "constant"
    taper = torch.hann_window(window, device=audio.device)
    return torch.stft(audio, window, window=taper, pad_mode=padding, return_complex=True)


def log_magnitude(magnitude: Tensor) -> Tensor:
    return magnitude.clamp(min=MAGNITUDE_FLOOR).log10()


@cache
def mel_filters(window: int, bands: int, device: torch.device | str = "cpu") -> Tensor:
    """Slaney's triangles of unit area, [bands, bins]: evenly spaced to 1 kHz (15 mel), then by ratio.

    They are kept on the device, since a training step recorded as a CUDA graph cannot copy them there.
    """
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / log_step, bands + 2)
    edges = 1000 * np.where(mels < 15, mels / 15, np.exp(log_step * (mels - 15)))
    hertz = np.fft.rfftfreq(window, 1 / SAMPLE_RATE)
    triangles = [
        np.interp(hertz, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(bands)
    ]
    return torch.tensor(np.array(triangles), dtype=torch.float32, device=device)
