"""Filters and test signals that widen a corpus. Audio is [..., samples] at 48 kHz."""

import numpy as np

from vcnac.dsp.rates import SAMPLE_RATE


def decibels(rng: np.random.Generator, low: float, high: float) -> np.float32:
    """A random gain."""
    return np.float32(10 ** (rng.uniform(low, high) / 20))


def rms(audio: np.ndarray) -> np.float32:
    return np.sqrt(np.square(audio).mean())


def filtered(
    audio: np.ndarray, hertz: list[float] | np.ndarray, gains_db: list[float] | np.ndarray
) -> np.ndarray:
    """Through a zero-phase filter that joins the given points."""
    samples = audio.shape[-1]
    gains = np.interp(np.fft.rfftfreq(samples, 1 / SAMPLE_RATE), hertz, gains_db).astype(np.float32)
    return np.fft.irfft(np.fft.rfft(audio) * np.exp(gains * np.float32(np.log(10) / 20)), samples)


def low_passed(audio: np.ndarray, hertz: float) -> np.ndarray:
    return filtered(audio, [0.92 * hertz, hertz, 1.05 * hertz], [0, -40, -120])


def coloured(rng: np.random.Generator, audio: np.ndarray, spread_db: float, tilt_db: float = 0) -> np.ndarray:
    """Through a random equaliser, with `tilt_db` an octave."""
    octaves = np.arange(10)
    gains = np.cumsum(rng.normal(tilt_db, spread_db, len(octaves)))
    return filtered(audio, 47 * 2.0**octaves, gains - gains[3])


def room_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    noise = coloured(rng, rng.standard_normal(shape, np.float32), spread_db=3, tilt_db=-4)
    return noise / rms(noise)


def tones(rng: np.random.Generator, samples: int) -> np.ndarray:
    """A few steady or sweeping sines."""
    time = np.linspace(0, 1, samples)
    total = np.zeros(samples, np.float32)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.uniform(2_000, 19_500) if rng.random() < 0.4 else 30 * 2 ** rng.uniform(0, 7)
        hertz = np.minimum(start * 2 ** (rng.normal(0, 0.7) * (rng.random() < 0.4) * time), 20_000)
        total += np.sin(2 * np.pi * (np.cumsum(hertz) / SAMPLE_RATE + rng.random())) * decibels(rng, -15, 0)
    return total / rms(total)


def clicks(rng: np.random.Generator, samples: int) -> np.ndarray:
    """Short decaying bursts, from a clock's few to the patter of rain."""
    total = np.zeros(samples, np.float32)
    decay = 2 ** rng.uniform(1, 9)
    for start in rng.integers(samples, size=int(2 ** rng.uniform(1, 7.5))):
        burst = total[start : start + int(8 * decay)]
        burst += (
            rng.standard_normal(len(burst)) * np.exp(-np.arange(len(burst)) / decay) * decibels(rng, -12, 0)
        )
    if rng.random() < 0.6:
        total = coloured(rng, total, spread_db=8)
    return total / rms(total)
