"""How many tokens each frame could use: a cheap likeness of the model's own sharing of bits."""

import numpy as np

from vcnac.dsp.rates import DEFAULT_CODEBOOKS, FRAME_SAMPLES, SAMPLE_RATE
from vcnac.model.base import Model
from vcnac.runtime.batches import Route
from vcnac.runtime.resampling import Stretch, convert, first_needed, reach

WATER_STEP = 0.25
WATER_LEVELS = np.arange(12, -28, -WATER_STEP)
"""In nats, from too high for any sound to too low."""

LOUDNESS_EXPONENT = 0.3
"""A frame's importance follows its power to this."""
EVENNESS = 0.42
"""Tokens follow the bits needed to this power. At 1 the squared error is least, but quiet parts suffer."""
PAUSE_DB = (42, 52)
"""A frame turns into a pause between these depths below the recent peak, at the default rate."""
PEAK_DECAY_DB = 0.04
"""A frame."""
FIRST_PEAK_DB = -35.0
PAUSE_TOKENS = 3
_LEAST_POWER = 1e-13

_POOLED_BINS = 3
_PIECE_FRAMES = 100


class DemandMeter:
    """Measures one stream's frames, in order. `mean` is the tokens that a group usually gets."""

    def __init__(self, model: Model, routes: list[Route], mean: int) -> None:
        self._model, self._routes, self._mean = model, routes, mean
        self._peaks_db = [FIRST_PEAK_DB] * len(routes)

    def measure(self, audio: Stretch, frames: range) -> np.ndarray:
        """The tokens [frames, groups, water levels] wanted at each level. Digital silence wants none."""
        demand = np.empty((len(frames), len(self._routes), len(WATER_LEVELS)), np.float32)
        margin = self._model.margin
        for start in range(0, len(frames), _PIECE_FRAMES):
            piece = frames[start : start + _PIECE_FRAMES]
            for group, route in enumerate(self._routes):
                samples = np.empty((route.channels, len(piece) * FRAME_SAMPLES + 2 * margin), np.float32)
                convert(
                    audio, Stretch(samples, SAMPLE_RATE, piece.start * FRAME_SAMPLES - margin), route.gains
                )
                wanted = self._wanted(_spectra(samples, margin), group)
                demand[start : start + len(piece), group] = (
                    wanted * _sounds(audio, route, piece, margin)[:, None]
                )
        return demand

    def _wanted(self, power: np.ndarray, group: int) -> np.ndarray:
        total = power.sum((1, 2), float)
        level, decay = 10 * np.log10(total + _LEAST_POWER), PEAK_DECAY_DB * np.arange(1, len(total) + 1)
        peak = np.maximum.accumulate(np.maximum(level + decay, self._peaks_db[group])) - decay
        self._peaks_db[group] = peak[-1]
        depth = 20 * np.log10(max(1, self._mean / DEFAULT_CODEBOOKS))  # A higher rate keeps fainter sounds.
        pause = np.interp(peak - level - depth, PAUSE_DB, (0, 1))[:, None]
        wanted = _tokens_wanted(self._model, power, self._mean)
        return (1 - pause) * wanted + pause * wanted.clip(max=PAUSE_TOKENS)


def _sounds(audio: Stretch, route: Route, frames: range, margin: int) -> np.ndarray:
    """Whether the model sees anything but zeros of each frame. It asks the source, which has no rounding."""
    used = slice(None) if route.gains is None else route.gains.any(0)
    beyond = reach(audio.rate, SAMPLE_RATE)
    spans = (
        (
            first_needed(frame * FRAME_SAMPLES - margin, audio.rate, SAMPLE_RATE),
            ((frame + 1) * FRAME_SAMPLES + margin) * audio.rate // SAMPLE_RATE + beyond,
        )
        for frame in frames
    )
    return np.array([audio.part(*span).samples[used].any() for span in spans])


def _spectra(samples: np.ndarray, margin: int) -> np.ndarray:
    """Powers [frames, channels, bins] of all the audio that the model sees of each frame."""
    length = FRAME_SAMPLES + 2 * margin
    frames = np.lib.stride_tricks.sliding_window_view(samples, length, 1)[:, ::FRAME_SAMPLES].swapaxes(0, 1)
    window = np.sin(np.linspace(0, np.pi, length, dtype=np.float32))
    power = np.abs(np.fft.rfft((frames - frames.mean(-1, keepdims=True)) * window * (2 / length))) ** 2
    bins = power.shape[-1] // _POOLED_BINS
    return power[..., : bins * _POOLED_BINS].reshape(*power.shape[:2], bins, _POOLED_BINS).sum(-1)


def _tokens_wanted(model: Model, power: np.ndarray, mean: int) -> np.ndarray:
    """Reverse water-filling at every level, from a histogram of the bins' importance."""
    config, (frames, _, bins), levels = model.config, power.shape, len(WATER_LEVELS)
    total = power.sum((1, 2), keepdims=True)
    tilt = -config.masking_tilt * np.log1p(np.linspace(0, SAMPLE_RATE / 2, bins) / 700)
    log_power, log_total = np.log(power + 1e-30), np.log(total + 1e-30)
    importance = (
        (1 - config.masking_exponent) * (log_power - log_total) + LOUDNESS_EXPONENT * log_total + tilt
    )
    depth = np.ceil((WATER_LEVELS[0] - importance) / WATER_STEP).clip(0, levels - 1).astype(np.int64)
    places = depth + levels * np.arange(frames)[:, None, None]
    above = np.bincount(places.ravel(), minlength=frames * levels).reshape(frames, levels).cumsum(1)
    nats = (above.cumsum(1) - above / 2) * WATER_STEP / 2 * FRAME_SAMPLES / bins
    outline = config.guide_tokens + config.envelope_tokens
    usual_detail = max(1, mean - outline)
    detail = usual_detail * (nats / config.stage_nats / usual_detail) ** EVENNESS
    height = importance.max((1, 2))[:, None] - WATER_LEVELS
    return np.interp(height, (-outline, 0), (1, outline)) + detail
