"""The guide, a hyperprior: each channel's spectrum into the skeleton, and a prior for it back out."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.config import ModelConfig
from vcnac.model.layers import CausalStack, Dense, Head
from vcnac.model.spectral.header import LEVEL_FEATURES, Focus, Level
from vcnac.model.spectral.transforms import (
    BIN_HERTZ,
    BINS,
    CELL_HOP,
    CELLS,
    MDCT,
    MID_SIDE,
    SUBFRAMES,
    Bands,
    ShortTime,
    as_feature,
    bounded,
    interleaved,
    is_left_right,
    log_power,
    measure_panning,
    pairs_of,
    power_of,
    ripple_of,
    rotate,
)
from vcnac.model.state import StreamingState

PITCHES = 160
LOWEST_HERTZ, HIGHEST_HERTZ = 70, 500

FINE_BINS = 192
"""Up to 4.8 kHz the guide sees and predicts single bins, which resolve harmonics."""
BANDS, PAN_BANDS, HARMONIC_BANDS, CELL_BANDS = 64, 10, 8, 12
FINE_HERTZ = [(index + 0.5) * BIN_HERTZ for index in range(FINE_BINS)]


def pitch_grid() -> Tensor:
    """[PITCHES, 1], in hertz."""
    return LOWEST_HERTZ * (HIGHEST_HERTZ / LOWEST_HERTZ) ** torch.linspace(0, 1, PITCHES)[:, None]


def combs(hertz: Tensor) -> Tensor:
    """[PITCHES, bins]: the log power of each pitch's harmonics, about its local mean.

    Given these, the guide need only name a pitch, not learn every pitch's pattern.
    """
    pitch = pitch_grid()
    distance = hertz - (hertz / pitch).round().clamp(min=1) * pitch
    width = 20 + 0.008 * hertz  # a pitch that moves blurs its high harmonics
    comb = torch.log(torch.exp(-0.5 * (distance / width) ** 2) + 0.03)
    smooth = Bands(len(hertz), 6, FINE_BINS * BIN_HERTZ, knee_hz=3000)
    return comb - smooth.spread(smooth.mean(comb))


def pitch_filters(hertz: Tensor) -> Tensor:
    """Times a log spectrum, they give each pitch's salience. Low harmonics count most."""
    return F.normalize(combs(hertz) * torch.linspace(1, 0, len(hertz)) ** 2)


@dataclass
class Prior:
    """What the guide tokens say about a frame, before any detail."""

    hidden: Tensor
    """[batch, channels, frames, width]"""
    log_variance: Tensor
    """[batch, channels, frames, subframes, bins], of the rotated channels, relative to the frame's level."""
    band_angle: Tensor
    """[batch, pairs, frames, subframes, PAN_BANDS]"""
    angle: Tensor
    """The same for each bin."""
    ripple: Tensor
    """[batch, channels, frames, CELLS, CELL_BANDS]: each speaker's log power about its frame's mean."""

    def rotated(self, spectrum: Tensor) -> Tensor:
        """The speakers' MDCT and MDST as the channels that this prior describes."""
        return rotate(spectrum, self.angle.detach()[:, :, :, None])

    def at_least(self, log_variance: Tensor) -> "Prior":
        return replace(self, log_variance=self.log_variance.maximum(log_variance))

    def given(self, active: Tensor) -> tuple["Prior", Tensor]:
        """Knowing that only the `active` speakers [batch, channels, frames, 1, 1] sound.

        A pair with one silent speaker rotates to the other. Also returns 1 for each rotated channel in use.
        """
        if active.shape[1] == 1:
            return self, active
        left, right = pairs_of(active)
        rotates = is_left_right(left)
        alone, moved = rotates * (left - right).abs(), rotates * right * (1 - left)
        live = interleaved(left + moved, right - moved)
        first, second = pairs_of(self.log_variance)
        log_variance = interleaved(torch.lerp(first, first.maximum(second), alone), second)
        angle = torch.lerp(self.angle, (right - left) * MID_SIDE, alone)
        return replace(self, angle=angle, log_variance=log_variance * live - 20 * (1 - live)), live


class GuideEncoder(nn.Module):
    combs: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.bands, self.pan_bands = Bands(BINS, BANDS), Bands(BINS, PAN_BANDS)
        self.widest_panning = config.widest_panning_degrees
        self.short_time, self.cell_bands = (
            ShortTime(),
            Bands(ShortTime.BINS, CELL_BANDS, knee_hz=1200, parts=2),
        )
        features = (
            SUBFRAMES * (FINE_BINS + BANDS + PITCHES + PAN_BANDS + 1) + CELLS * CELL_BANDS + LEVEL_FEATURES
        )
        self.register_buffer("combs", pitch_filters(torch.tensor(FINE_HERTZ)), persistent=False)
        self.embed = Dense(features, config.width)
        self.blocks = CausalStack(config.width, config.stream_blocks)

    def ripple(self, audio: Tensor, level: Level) -> Tensor:
        """How each speaker's power moves within a frame, in the cells that the decoder will shape."""
        cells = self.short_time(audio[..., : CELL_HOP - 2 * MDCT.MARGIN])
        return ripple_of(
            self.cell_bands.mean(cells.square()).unflatten(2, (-1, CELLS)) / level.amplitude.square()
        )

    def forward(
        self, spectrum: Tensor, speaker_power: Tensor, ripple: Tensor, level: Level, state: StreamingState
    ) -> Tensor:
        """The spectrum and each subframe's power, both divided by the level, to branches."""
        mid_side = rotate(spectrum)
        power = power_of(mid_side)
        envelope = as_feature(log_power(torch.cat([power[..., :FINE_BINS], self.bands.mean(power)], -1)))
        salience = (envelope[..., :FINE_BINS] @ self.combs.T).float().relu()
        speaker_gain = log_power(speaker_power) / 3
        features = [
            envelope.flatten(-2),
            speaker_gain,
            (salience / 2).square().flatten(-2),
            rotate(ripple).flatten(-2),
            self._panning(mid_side, power).flatten(-2),
            level.features.expand(-1, spectrum.shape[1], -1, -1),
        ]
        return self.blocks(self.embed(torch.cat(features, -1)).float(), state)

    def _panning(self, mid_side: Tensor, power: Tensor) -> Tensor:
        if mid_side.shape[1] == 1:
            return power.new_zeros(*power.shape[:-1], PAN_BANDS)
        angle, directness, _ = measure_panning(mid_side, power, self.pan_bands, self.widest_panning)
        return 4 * interleaved(angle * directness, angle)


class GuideDecoder(nn.Module):
    combs: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.bands, self.pan_bands = Bands(BINS, BANDS), Bands(BINS, PAN_BANDS)
        self.embed_level = Dense(LEVEL_FEATURES, config.width)
        self.embed_focus = nn.Parameter(torch.zeros(config.focus_places, config.width))
        self.blocks = CausalStack(config.width, config.stream_blocks)
        self.harmonic_bands = Bands(FINE_BINS, HARMONIC_BANDS, FINE_BINS * BIN_HERTZ)
        self.register_buffer("combs", combs(torch.tensor(FINE_HERTZ)), persistent=False)
        self.outputs = [FINE_BINS, BANDS, 1, PITCHES, HARMONIC_BANDS, PAN_BANDS]
        self.head = Head(config.width, SUBFRAMES * sum(self.outputs))
        self.ripple_head = Head(config.width, CELLS * CELL_BANDS)

    def forward(self, branches: Tensor, level: Level, focus: Focus, state: StreamingState) -> Prior:
        header = 0.3 * self.embed_level(level.features) + 4 * F.embedding(focus.place, self.embed_focus)
        hidden = self.blocks(branches + header, state)
        outputs = self.head(hidden).unflatten(-1, (SUBFRAMES, -1))
        fine, coarse, gain, pitch, depth, angle = outputs.split(self.outputs, -1)
        fine = fine + ((4 * pitch).clamp(-20, 20).softmax(-1) @ self.combs) * self.harmonic_bands.spread(
            depth / 2 + 0.3
        )
        low, high = self.bands.spread(2 * (coarse + gain) - 4).tensor_split([FINE_BINS], -1)
        log_variance = bounded(torch.cat([low.add(fine, alpha=2), high], -1))
        band_angle = pairs_of(angle)[1] / 4
        ripple = self.ripple_head(rotate(hidden, inverse=True)).unflatten(-1, (CELLS, -1)) / 2
        return Prior(hidden, log_variance, band_angle, self.pan_bands.spread(band_angle), ripple)
