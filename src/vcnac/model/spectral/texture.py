"""What the tokens leave open is filled with noise, and then shaped in time."""

import torch
from torch import Tensor, nn

from vcnac.model.config import ModelConfig
from vcnac.model.layers import CausalStack, Dense, Head, normalised
from vcnac.model.spectral.guide import CELL_BANDS
from vcnac.model.spectral.header import Level
from vcnac.model.spectral.panning import rotate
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
)
from vcnac.model.state import StreamingState

SHAPER_BANDS = 28


class Noise(nn.Module):
    """Random signs that depend only on the position in the stream, so decoding repeats and seeks."""

    PERIOD, STRIDE = 65_521, 40_493  # a prime, and its golden section to keep neighbours far apart
    signs: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.max_channels = config.max_channels
        self.register_buffer("signs", torch.randint(2, (self.PERIOD + SUBFRAMES * BINS,)).char() * 2 - 1)

    def forward(self, channels: int, positions: Tensor) -> Tensor:
        """The frames' positions [batch, frames] to [batch, channels, frames, subframes, bins]."""
        draw = (
            positions[:, None] * self.max_channels + torch.arange(channels, device=positions.device)[:, None]
        )
        rows = self.signs.unfold(0, SUBFRAMES * BINS, 1)[draw * self.STRIDE % self.PERIOD]
        return rows.float().unflatten(-1, (SUBFRAMES, BINS))


class Shaper(nn.Module):
    """Sets a gain for each speaker, band and 5 ms cell. Delays the audio by `CELL_HOP` samples.

    The MDCT smears its error over 40 ms. This puts it back under the sound that masks it, evens out
    the noise, and closes speakers that are unused.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.short_time, self.bands = ShortTime(), Bands(ShortTime.BINS, SHAPER_BANDS, knee_hz=1200, parts=2)
        self.embed = Dense(CELLS * SHAPER_BANDS, config.width)
        self.blocks = CausalStack(config.width, 1)
        self.head = Head(config.width, 3 * CELLS * SHAPER_BANDS + 1)
        self.from_guide = Bands(SHAPER_BANDS, CELL_BANDS, top_hz=1)

    def forward(
        self, audio: Tensor, hidden: Tensor, prior_ripple: Tensor, level: Level, state: StreamingState
    ) -> tuple[Tensor, Tensor]:
        """The shaped audio, and the log odds [batch, channels, frames] that a speaker is unused."""
        spectrum = self.short_time(state.of("input").prepend(audio, CELL_HOP, -1))
        with torch.no_grad():
            power = self.bands.mean(spectrum.square()).unflatten(2, (-1, CELLS)) * (
                2 / level.amplitude.square()
            )
            envelope, ripple = log_power(power), ripple_of(power)
        hidden = rotate(hidden, inverse=True) + self.embed(as_feature(envelope + ripple).flatten(-2))
        out = self.head(normalised(self.blocks(hidden, state.of("blocks"))))
        offset, own, guided = out[..., 1:].unflatten(-1, (3, CELLS, -1)).unbind(-3)
        gain = (
            (0.3 * offset + 0.1 * (own * ripple + guided * (self.from_guide.spread(prior_ripple) - ripple)))
            .clamp(-5, 2)
            .exp()
        )
        unused = 2 * out[..., 0] - 4
        # A silent frame's first cells hold the end of the sound before it, which must pass as it is.
        gain = torch.lerp(torch.ones_like(gain), gain, level.audible[..., None, None])
        if not self.training:
            gate = (2 - unused).clamp(0, 1)
            gain = gain * torch.lerp(state.of("gate").delay(gate, -1), gate, level.audible)[..., None, None]
        return self.short_time.inverse(spectrum * self.bands.spread(gain).flatten(2, 3), state), unused
