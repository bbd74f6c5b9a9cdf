"""The gain tokens, which close the loop: the encoder decodes the audio, and codes what its levels still lack.

Most of a frame's bands get no waveform, and hearing needs little more there than their level in time. A gain
does that for a fraction of the bits.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.config import ClosedLoopConfig, ModelConfig
from vcnac.model.layers import QUICK, Dense, Head, exp
from vcnac.model.spectral.closed_loop.plans import FrameTokens, per_frame
from vcnac.model.spectral.detail import DetailCodebooks, allocate_bits
from vcnac.model.spectral.envelope import QUIET, dct
from vcnac.model.spectral.header import Level
from vcnac.model.spectral.refiners import Posterior
from vcnac.model.spectral.texture import KNEE_HERTZ, Shaper
from vcnac.model.spectral.transforms import (
    BINS,
    CELLS,
    SUBFRAMES,
    Bands,
    left_right_mean,
    ripple_of,
    rotate,
    rotated_power,
)
from vcnac.model.state import StreamingState

BLOCK_BANDS = 12
FEATURES = 4
TINY = 1e-20
MOST_SETTLING = 1.0
"""How far the second pass may change a log gain."""

# Only the encoder reads these two.
LOUDNESS_WEIGHT = 0.8
"""A cell's error counts by its power to this, against its neighbours'."""
GAP_SHARE = 0.08
"""In a frame with peaks, errors fade under this share of a block's power, divided by the gain tokens. A few
could not mend the gaps between tones without shifting the tones."""


@dataclass
class Unshaped:
    """What the stages before the shaper know of a chunk's frames."""

    hidden: Tensor
    ripple: Tensor
    """The prior's."""
    openness: Tensor
    has_peaks: Tensor
    at_peaks: Tensor
    level: Level
    audible: Tensor
    """[batch, channels, frames]"""


@dataclass
class GainErrors:
    """[batch, channels, frames, CELLS, bands]: the log power that the predicted gains missed, transformed."""

    error: Tensor
    log_variance: Tensor
    """As predicted."""
    live: Tensor
    """0 where a whole pair is silent."""


@dataclass
class Shaping:
    """A short-time spectrum, and the power and log gain of each of its cells."""

    spectrum: Tensor
    power: Tensor
    log_gain: Tensor
    hidden: Tensor
    wanted: Tensor | None
    errors: GainErrors | None
    """Only the encoder has these two: the source's power in each cell, and what the prediction missed."""


class CodedShaper(Shaper):
    """Predicts each cell's gain and how wrong that is likely to be, and then codes the error.

    The errors are transformed across a pair, across time and across bands, so that a few tokens reach
    the broad ones and many the single cells.
    """

    across_time: Tensor
    neighbours: Tensor
    dips: Tensor
    block_mean: Tensor

    def __init__(self, config: ModelConfig, loop: ClosedLoopConfig, stages: int) -> None:
        super().__init__(config, loop.gain_bands)
        self.config, self.loop, width, bands = config, loop, config.width, loop.gain_bands
        self.mdct_bands = Bands(BINS, bands, knee_hz=KNEE_HERTZ)
        self.embed_openness = Head(SUBFRAMES * bands, width)
        self.doubt = nn.Sequential(Dense(width, width), nn.SiLU(), Head(width, CELLS * bands))
        self.doubt_slopes = nn.Parameter(torch.zeros(FEATURES, CELLS, bands))
        self.sharpening = nn.Parameter(torch.zeros(CELLS, bands))
        """Overlapping cells blur the gains, which this undoes."""
        self.smoothing = nn.Parameter(torch.zeros(bands))
        """How far a band is drawn towards its two neighbours, which evens out the noise."""
        blocks = bands // BLOCK_BANDS
        self.across_bands = nn.Parameter(torch.block_diag(*[dct(BLOCK_BANDS)] * blocks))
        self.register_buffer("across_time", dct(CELLS), persistent=False)
        apart = (torch.arange(bands) - torch.arange(bands)[:, None]).abs()
        self.register_buffer("neighbours", F.normalize((apart <= 2).float(), 1, 0), persistent=False)
        dips = F.normalize((apart == 1).float(), 1, 0) - torch.eye(bands)
        self.register_buffer("dips", dips, persistent=False)
        block_mean = torch.block_diag(*[torch.full((BLOCK_BANDS, BLOCK_BANDS), 1 / BLOCK_BANDS)] * blocks)
        self.register_buffer("block_mean", block_mean, persistent=False)
        self.codebooks = DetailCodebooks(config, stages, CELLS * bands // SUBFRAMES)

    @torch.no_grad()
    def openness(self, posterior: Posterior, angle: Tensor) -> Tensor:
        """The share of the power in each speaker's band that the detail has left open."""
        angle = angle[..., : posterior.mean.shape[-1]]
        powers = (
            rotated_power(exp(posterior.log_variance), angle),
            rotate(posterior.mean, angle, True).square(),
        )
        variance, known = map(self._bands_of, powers)
        variance = variance.clamp(min=1e-10)
        return variance / (variance + known)

    def forward(
        self,
        audio: Tensor,
        given: Unshaped,
        coder: FrameTokens,
        planned: Tensor,
        stages: int,
        state: StreamingState,
        source: Tensor | None = None,
    ) -> Shaping:
        """A frame has about `planned` gain tokens, and at most `stages`. The encoder has the `source`."""
        spectrum, power = self.cells(audio, given.level, state.of("input"))
        log_openness = (given.openness + 1e-3).log()
        hidden = given.hidden + self.embed_openness(rotate(log_openness / 2 + 0.5).flatten(-2))
        log_gain, hidden, _ = self.predict(power, hidden, given.ripple, state)
        doubt = self.doubt(rotate(hidden)).unflatten(-1, (CELLS, -1))
        audible, planned = given.audible[..., None, None], per_frame(planned.clamp(min=1))

        with torch.autocast(audio.device.type, enabled=False):
            peaks, tonal, reach = self._reach(given.at_peaks, given.openness)
            dips = ((power + QUIET).log() @ self.dips).clamp(-2, 2)
            # A peak is a sound that the networks do not know, so only the tokens may change its level.
            log_gain = (log_gain + QUICK * self.smoothing * dips) * (reach * (1 - peaks))
            shaped, basis = power * exp(log_gain.detach(), 2), self._basis()
            steady, by_coefficient = shaped.mean(-2, keepdim=True), basis.detach().square().T
            log_variance = self._log_variance(doubt, log_openness, power, steady, by_coefficient)
            live = left_right_mean(audible)
            rate = self._rate(log_variance, steady, by_coefficient, live, planned)

            made_up: Tensor | float = 0.0
            wanted = errors = error = None
            if source is not None:
                if log_gain.requires_grad:
                    made_up = self._made_up(log_gain, shaped, audible, rate * per_frame(coder.left), basis)
                wanted = self.cells(source, given.level, state.of("source"))[1] + QUIET
                missed = self._missed(wanted, shaped, GAP_SHARE * tonal / planned) * audible
                errors = GainErrors(self._transformed(missed, basis) - made_up, log_variance, live)
                uncoded = exp(rate * planned, -2).view_as(log_variance)
                error = _as_subframes(
                    errors.error + self._towards_loud_cells(errors.error, uncoded, wanted, basis)
                )
            sent = coder.code(
                self.codebooks, error, _as_subframes(log_variance), rate, coder.left, range(stages)
            )
            sent = (sent.view_as(log_gain) - made_up) * (1 + QUICK * self.sharpening)
            correction = self._as_cells(sent, basis.detach())
            # A silent frame's first cells hold the end of the sound before it, which must pass as it is.
            log_gain = ((log_gain + correction * reach / 2) * audible).clamp(-8, 6)
        return Shaping(spectrum, power, log_gain, hidden, wanted, errors)

    def settled(self, spectrum: Tensor, log_gain: Tensor, state: StreamingState) -> Tensor:
        """The audio under these gains. Bands overlap, so a second pass mends what each did to the next."""
        log_gain, power = log_gain.flatten(2, 3), spectrum.detach().square().clamp(min=TINY)
        gain = exp(self.bands.spread(log_gain))
        reached = (self.bands.mean(power * gain.square()) / self.bands.mean(power)).log() / 2
        again = self.bands.spread(exp((log_gain - reached).clamp(-MOST_SETTLING, MOST_SETTLING)))
        return self.short_time.inverse(spectrum * (gain * again), state)

    def _reach(self, at_peaks: Tensor, openness: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """1 for each band with a peak, 1 for each frame with any, and how far each band may be changed."""
        peaks = self._bands_of(left_right_mean(at_peaks[..., :1, :])).mul_(32).clamp_(max=1)
        tonal = peaks.amax((1, 4), keepdim=True)
        full = self.loop.full_reach + tonal * (self.loop.peak_reach - self.loop.full_reach)
        return peaks, tonal, reach_of(openness.mean(-2, keepdim=True), full)

    def _log_variance(
        self, doubt: Tensor, log_openness: Tensor, power: Tensor, steady: Tensor, by_coefficient: Tensor
    ) -> Tensor:
        """Of each transformed error: the network's `doubt`, and a few plain signs of a hard band."""
        features = [
            left_right_mean(log_openness).mean(-2, keepdim=True) / 2,
            (log_openness - left_right_mean(log_openness)).abs().mean(-2, keepdim=True) / 2,
            QUIET / (left_right_mean(steady) + QUIET),
            left_right_mean(ripple_of(power).square().mean(-2, keepdim=True) + 0.05).log(),
        ]
        sloped = (torch.stack(features, -3) @ by_coefficient * self.doubt_slopes).sum(-3)
        return (2 * doubt + 2 * QUICK * sloped - 1).clamp(-10, 7)

    def _rate(
        self, log_variance: Tensor, steady: Tensor, by_coefficient: Tensor, live: Tensor, planned: Tensor
    ) -> Tensor:
        """The nats that each token spends on each transformed error. Loud bands count a little more."""
        loudness = left_right_mean((steady + QUIET).log()) @ by_coefficient
        importance = log_variance.detach() + self.loop.gain_loudness * loudness + 20 * (live.ceil() - 1)
        return allocate_bits(_as_subframes(importance), planned, self.config, self.loop.gain_nats)[0]

    def _made_up(
        self, log_gain: Tensor, shaped: Tensor, audible: Tensor, nats: Tensor, basis: Tensor
    ) -> Tensor:
        """Zero, with the gradient of how far the tokens would make up for a change in the prediction.

        Without that the prediction drifts in training, and the tokens are spent on bringing it back.
        """
        coded = 1 - exp(nats, -2).view_as(log_gain)
        change = 2 * (log_gain - log_gain.detach()) * shaped / (shaped + QUIET) * audible
        return coded * self._transformed(change, basis.detach())

    def _missed(self, wanted: Tensor, shaped: Tensor, gap_share: Tensor) -> Tensor:
        """The log power that each cell lacks, which fades under `gap_share` of its block's power."""
        gaps = left_right_mean(wanted.mean(-2, keepdim=True)) @ self.block_mean * gap_share
        return ((wanted + gaps) / (shaped + QUIET + gaps)).log()

    @torch.no_grad()
    def _towards_loud_cells(self, error: Tensor, uncoded: Tensor, wanted: Tensor, basis: Tensor) -> Tensor:
        """What to add to the error, given the share of it that the tokens will not reach.

        A few tokens can only match a mean of many cells' log powers, which leaves uneven sound too quiet.
        """
        left = self._as_cells(error * uncoded, basis)
        weight = exp((wanted * (1 + exp(left, -1))).log(), LOUDNESS_WEIGHT)
        nearby = weight.mean(-2, keepdim=True) @ self.neighbours
        # Many tokens deliver most of what is added, and more than the cell's error would make it burst.
        coded = 1 - left_right_mean(uncoded.mean(-2, keepdim=True) @ basis.square())
        extra = (weight / nearby - 1).minimum(1 / coded.clamp(min=1e-3))
        return self._transformed(extra * left, basis)

    def _transformed(self, cells: Tensor, basis: Tensor) -> Tensor:
        return self.across_time @ rotate(cells) @ basis.T

    def _as_cells(self, coefficients: Tensor, basis: Tensor) -> Tensor:
        return rotate(self.across_time.T @ coefficients @ basis, inverse=True)

    def _bands_of(self, coded: Tensor) -> Tensor:
        return self.mdct_bands.mean(F.pad(coded, (0, BINS - coded.shape[-1])))

    def _basis(self) -> Tensor:
        """`across_bands`, brought back to orthonormal after what training did to it."""
        basis: Tensor = self.across_bands
        for _ in range(3):
            basis = 1.5 * basis - 0.5 * basis @ basis.T @ basis
        return basis


def reach_of(openness: Tensor, full: Tensor | float) -> Tensor:
    """How far a band may be changed. Where its waveform is nearly exact, a guess could only spoil it."""
    return (openness / full).clamp(max=1).sqrt()


def _as_subframes(x: Tensor) -> Tensor:
    """The shape that the codebooks take."""
    return x.flatten(-2).unflatten(-1, (SUBFRAMES, -1))
