"""What the tokens leave open is filled with noise, and then shaped in time."""

import torch
from torch import Tensor, nn

from vcnac.model.config import ModelConfig
from vcnac.model.layers import CausalStack, Dense, Head, normalised
from vcnac.model.spectral.guide import CELL_BANDS
from vcnac.model.spectral.header import Level
from vcnac.model.spectral.transforms import (
    BINS,
    CELL_HOP,
    CELLS,
    SUBFRAMES,
    Bands,
    ShortTime,
    as_feature,
    log_power,
    ripple_of,
    rotate,
)
from vcnac.model.state import StreamingState

KNEE_HERTZ = 1200


class Noise(nn.Module):
    """Random signs that depend only on a number for each frame, so decoding repeats and seeks."""

    PERIOD, STRIDE = 65_521, 40_493  # a prime, and its golden section to keep neighbours far apart
    signs: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.max_channels = config.max_channels
        self.register_buffer("signs", torch.randint(2, (self.PERIOD + SUBFRAMES * BINS,)).char() * 2 - 1)

    def forward(self, channels: int, seeds: Tensor) -> Tensor:
        """Seeds [batch, frames] to [batch, channels, frames, subframes, bins]."""
        draw = seeds[:, None] * self.max_channels + torch.arange(channels, device=seeds.device)[:, None]
        rows = self.signs.unfold(0, SUBFRAMES * BINS, 1)[draw * self.STRIDE % self.PERIOD]
        return rows.float().unflatten(-1, (SUBFRAMES, BINS))


class SparseNoise(Noise):
    """Noise in three bins of ten, each subframe's between those of the other.

    Neighbouring bins beat against each other, so its power is steadier than that of noise in all of them.
    """

    SHARE, JITTER = 287.5 / BINS, 0.29

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        places = torch.arange(len(self.signs) + 1)
        phase = places.double() * self.SHARE + self.JITTER * torch.rand(BINS)[places % BINS]
        self.signs *= phase.floor().diff().char()

    def forward(self, channels: int, seeds: Tensor) -> Tensor:
        return super().forward(channels, seeds).mul_(self.SHARE**-0.5)


class Shaper(nn.Module):
    """Predicts a gain for each speaker, band and 5 ms cell. Delays the audio by `CELL_HOP` samples.

    The MDCT smears its error over 40 ms. This puts it back under the sound that masks it, and evens out
    the noise.
    """

    def __init__(self, config: ModelConfig, bands: int, extra_outputs: int = 0) -> None:
        super().__init__()
        self.short_time, self.bands = ShortTime(), Bands(ShortTime.BINS, bands, knee_hz=KNEE_HERTZ, parts=2)
        self.embed = Dense(CELLS * bands, config.width)
        self.blocks = CausalStack(config.width, 1)
        self.outputs = [extra_outputs, 3 * CELLS * bands]
        self.head = Head(config.width, sum(self.outputs))
        self.from_guide = Bands(bands, CELL_BANDS, top_hz=1)

    def cells(self, audio: Tensor, level: Level, state: StreamingState) -> tuple[Tensor, Tensor]:
        """The short-time spectrum, and its power [batch, channels, frames, CELLS, bands] over the level."""
        spectrum = self.short_time(state.prepend(audio, CELL_HOP, -1))
        power = self.bands.mean(spectrum.detach().square()).unflatten(2, (-1, CELLS))
        return spectrum, power * (2 / level.amplitude.square())

    def predict(
        self, power: Tensor, hidden: Tensor, prior_ripple: Tensor, state: StreamingState
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each cell's log gain, the last hidden layer, and the extra outputs."""
        ripple = ripple_of(power)
        hidden = rotate(hidden, inverse=True) + self.embed(as_feature(log_power(power) + ripple).flatten(-2))
        hidden = normalised(self.blocks(hidden, state.of("blocks")))
        extra, outputs = self.head(hidden).split(self.outputs, -1)
        offset, own, guided = outputs.unflatten(-1, (3, CELLS, -1)).unbind(-3)
        log_gain = 0.3 * offset + 0.1 * (
            own * ripple + guided * (self.from_guide.spread(prior_ripple) - ripple)
        )
        return log_gain.clamp(-5, 2), hidden, extra

    def shaped(self, spectrum: Tensor, gain: Tensor, state: StreamingState) -> Tensor:
        return self.short_time.inverse(spectrum * self.bands.spread(gain).flatten(2, 3), state)
