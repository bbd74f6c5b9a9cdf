"""Lets a file join the next, or its own start, without a click. See docs/format.md.

To the model, a sound that is cut off is a click, which it codes as a burst of noise. So the encoder eases
each such edge to zero and stores its two outermost samples, and the decoder eases its output back to those.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from vcnac.dsp.samples import MAX_PEAK, peak_of

SPAN_SECONDS = 0.02
"""Of audio beside an edge, whose spectrum shapes the easing. It changes the outermost quarter."""
QUIETEST_PEAK = 1e-3
LEAST_ENERGY_GAIN, MOST_ENERGY_GAIN = 0.5, 1.25
"""Easing a steady sound out takes a little energy. Outside these, the edge is an attack and is left alone."""
MOST_SLOPE_RISE = 0.25
"""Of the peak. The stored slope may be that of treble which the output lacks, and would then make a thump."""
MOST_OVERSHOOT = 4
"""Of the decoder's easing over its audio. Beyond it, the edge's sound was lost to damage or a lower rate."""

_STORED = "<f2"
_NOISE_FLOOR = 1e-6

type Edit = Callable[[np.ndarray], np.ndarray]
"""It takes and gives a span [channels, samples] that runs from the edge inwards."""


class EdgeFader:
    """The encoder's half. It sets `first` by the first block and `last` by the last, if it eases them."""

    def __init__(self, rate: int) -> None:
        self._rate, self.first, self.last = rate, b"", b""

    def faded(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        def start(span: np.ndarray) -> np.ndarray:
            span, self.first = _faded(span)
            return span

        def end(span: np.ndarray) -> np.ndarray:
            span, self.last = _faded(span)
            return span

        return edit_edges(blocks, self._rate, start, end)


def _faded(span: np.ndarray) -> tuple[np.ndarray, bytes]:
    if QUIETEST_PEAK <= peak_of(span) <= MAX_PEAK / 2:
        faded = span + (easing := _easing(span, np.zeros((len(span), 2))))
        before, after = np.square(span).sum(1), np.square(faded).sum(1)
        is_steady = (LEAST_ENERGY_GAIN * before <= after) & (after <= MOST_ENERGY_GAIN * before)
        # The decoder would not put back a lone spike, such as an impulse response's direct sound.
        if (is_steady & (_peaks(easing) <= MOST_OVERSHOOT / 2 * _peaks(faded))).all():
            return faded, span[:, :2].astype(_STORED).tobytes()
    return span, b""


def restored(span: np.ndarray, stored: bytes, gains: np.ndarray, step: float) -> np.ndarray:
    """The decoder's half. `gains` mix the source to the span, whose samples lie `step` of its own apart."""
    if not stored:
        return span
    outer, inner = (gains @ np.nan_to_num(np.frombuffer(stored, _STORED)).reshape(-1, 2)).T
    wanted = np.stack([outer, outer + step * (inner - outer)], 1)
    level, sloped = _easing(span, wanted[:, :1]), _easing(span, wanted)
    peak = _peaks(span + level)
    room = MOST_SLOPE_RISE * peak + 1e-30
    share = room / np.maximum(room, _peaks(span + sloped) - peak)
    easing = level + share[:, None] * (sloped - level)
    fits = _peaks(easing) <= MOST_OVERSHOOT * _peaks(span)
    return span + easing * fits[:, None]


def _peaks(span: np.ndarray) -> np.ndarray:
    return np.abs(span).max(1)


def _easing(span: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """What brings the first samples to `wanted`, and has the span's own spectrum, which so masks it.

    It is the mean of a Gaussian process with that autocorrelation, given those values.
    """
    length, known = span.shape[1], wanted.shape[1]
    spectrum = np.fft.rfft(span * np.hanning(length), 2 * length)
    lags = np.arange(length)
    taper = np.cos(np.pi / 2 * (4 * lags / length).clip(max=1)) ** 2
    correlation = np.fft.irfft(np.abs(spectrum) ** 2)[:, :length] * taper
    correlation[:, 0] += _NOISE_FLOOR * correlation[:, 0] + 1e-30
    covariance = correlation[:, np.abs(lags[:, None] - lags[:known])]
    weights = np.linalg.solve(covariance[:, :known], (wanted - span[:, :known])[..., None])
    return (covariance @ weights)[..., 0].astype(np.float32)


def edit_edges(blocks: Iterable[np.ndarray], rate: int, start: Edit, end: Edit) -> Iterator[np.ndarray]:
    """The stream, one span late, with its first and last spans edited. A shorter one stays as it is."""
    length, held, has_begun = round(SPAN_SECONDS * rate), None, False
    for block in blocks:
        held = np.concatenate([block] if held is None else [held, block], 1)
        if held.shape[1] >= length:
            if not has_begun:
                held[:, :length], has_begun = start(held[:, :length]), True
            ready, held = held[:, :-length], held[:, -length:]
            yield ready
    if held is not None:
        yield end(held[:, ::-1])[:, ::-1].copy() if has_begun else held
