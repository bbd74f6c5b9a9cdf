"""The scale-invariant signal-to-distortion ratio, which training and evaluation both report."""

import numpy as np

LIMIT_DB = 100


def si_sdr(reference: np.ndarray, decoded: np.ndarray) -> float:
    """In dB. One gain serves all channels, so that a wrong balance between them counts."""
    x, y = reference.ravel().astype(float), decoded.ravel().astype(float)
    if not x @ y:  # Leaving out a codec's worst result would raise its mean.
        return -LIMIT_DB
    target = x * (x @ y) / (x @ x)
    with np.errstate(divide="ignore"):
        ratio = 10 * np.log10(target @ target / np.square(y - target).sum())
    return float(ratio.clip(-LIMIT_DB, LIMIT_DB))
