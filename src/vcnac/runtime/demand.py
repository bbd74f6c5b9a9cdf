"""How many tokens each frame could use: a cheap likeness of the model's own sharing of bits."""

import numpy as np

from vcnac.dsp.rates import DEFAULT_CODEBOOKS, FRAME_SAMPLES, SAMPLE_RATE
from vcnac.model.base import Model
from vcnac.runtime.batches import Route
from vcnac.runtime.resampling import Stretch, convert

WATER_STEP = 0.25
WATER_LEVELS = np.arange(12, -28, -WATER_STEP)
"""In nats, from too high for any sound to too low."""

LOUDNESS_EXPONENT = 0.3
"""A frame's importance follows its power to this."""
EVENNESS = 0.4
"""Tokens follow the bits needed to this power. At 1 the squared error is least, but quiet parts suffer."""
PAUSE_NATS = (1.5, 3.5)
"""A frame that rises less than the first above the water is a pause; from the second on, it is none."""
PAUSE_TOKENS = 3
SILENT_POWER = 1e-13

_POOLED_BINS = 3
_PIECE_FRAMES = 100


def demand_of(model: Model, audio: Stretch, routes: list[Route], frames: range, mean: int) -> np.ndarray:
    """Tokens [frames, groups, water levels] that each frame wants at each level, where `mean` is usual.

    A frame of digital silence wants none at any level.
    """
    demand = np.empty((len(frames), len(routes), len(WATER_LEVELS)), np.float32)
    for start in range(0, len(frames), _PIECE_FRAMES):
        piece = frames[start : start + _PIECE_FRAMES]
        for group, route in enumerate(routes):
            samples = np.empty((route.channels, len(piece) * FRAME_SAMPLES + 2 * model.margin), np.float32)
            seen = Stretch(samples, SAMPLE_RATE, piece.start * FRAME_SAMPLES - model.margin)
            convert(audio, seen, route.gains)
            wanted = _tokens_wanted(model, _spectra(samples, model.margin), mean)
            demand[start : start + len(piece), group] = wanted
    return demand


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
    # A higher rate lowers the water, and should not spend all of that on the pauses.
    height = importance.max((1, 2))[:, None] - WATER_LEVELS - np.log(mean / DEFAULT_CODEBOOKS)
    sound = np.interp(height, PAUSE_NATS, (0, 1))
    pause = np.interp(height, (-PAUSE_NATS[1], 0), (1, PAUSE_TOKENS))
    wanted = (1 - sound) * pause + sound * (max(outline, PAUSE_TOKENS) + detail)
    return np.where(total[:, 0] > SILENT_POWER, wanted, 0)
