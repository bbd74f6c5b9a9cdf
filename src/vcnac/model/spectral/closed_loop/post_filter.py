"""The decoder's last network, which reworks the audio below 7.5 kHz with a frame of look-ahead.

It evens out what quantising left rough, and trades the noise that stands in for a voice's uncoded harmonics
for pulses at its pitch. No token depends on it, so the encoder never runs it.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.dsp.rates import FRAME_SAMPLES, SAMPLE_RATE
from vcnac.model.config import ClosedLoopConfig, ModelConfig
from vcnac.model.layers import QUICK, CausalBlock, CausalStack, Dense, Head, exp, normalised
from vcnac.model.spectral.closed_loop.gains import reach_of
from vcnac.model.spectral.closed_loop.plans import per_frame
from vcnac.model.spectral.closed_loop.pulses import (
    PHASE_FRAMES,
    PULSE_HOP,
    STEPS,
    Pitch,
    PitchHead,
    pulse_train,
)
from vcnac.model.spectral.guide import PITCHES, pitch_filters
from vcnac.model.spectral.header import Level
from vcnac.model.spectral.refiners import CONTEXT, PATCH_BINS, PatchConv, to_patches
from vcnac.model.spectral.texture import KNEE_HERTZ
from vcnac.model.spectral.transforms import POWER_FLOOR, SUBFRAMES, Bands, as_feature, log_power
from vcnac.model.state import StreamingState

HOP, OVERLAP, BINS = FRAME_SAMPLES // STEPS, 3, 224
BIN_HERTZ = SAMPLE_RATE / (OVERLAP * HOP)
PULSE_LAG = STEPS // 2 * HOP
"""Samples by which the pulses, and the steps that are put out, trail the audio."""
BEFORE, OWN, AFTER = (slice(start, start + STEPS) for start in range(STEPS // 2 - 1, STEPS // 2 + 2))
"""Of two frames' steps: those that are put out, and their neighbours."""
PITCH_BINS = 144
BLOCKS = 2
FEATURE_ROWS, OUTPUTS, SLOPES = 9 * STEPS, 3, 6


@dataclass
class Unfiltered:
    """What the stages before the post-filter know of a chunk's frames."""

    hidden: Tensor
    openness: Tensor
    """[batch, channels, frames, SUBFRAMES, bands]"""
    level: Level
    audible: Tensor
    """[batch, channels, frames]"""
    counts: Tensor
    seeds: Tensor
    has_peaks: Tensor
    """These three are [batch, frames]."""


@dataclass
class Cells:
    """What stands out about each of [batch, channels, frames, STEPS, BINS]."""

    fine: Tensor
    """Log power over the envelope."""
    dip: Tensor
    """How far that lies under the steps before and after."""
    steady: Tensor
    bend: Tensor
    """The cosine and sine of the change in the phase's turn, which for a steady partial is none."""
    comb: Tensor
    """The pulses' log power."""
    crossed: tuple[Tensor, ...]
    """How their phase lies against the audio's."""


class Spectrogram(nn.Module):
    """The lowest `BINS` of Hann windows that span `OVERLAP` hops, at the audio's own power."""

    window: Tensor

    def __init__(self, hop: int) -> None:
        super().__init__()
        self.hop, window = hop, torch.hann_window(OVERLAP * hop)
        self.register_buffer("window", window / window.norm(), persistent=False)

    def forward(self, audio: Tensor, state: StreamingState) -> Tensor:
        """[..., samples] to [..., frames, STEPS, 2, BINS]: the windows that end with each hop."""
        windows = state.prepend(audio, (OVERLAP - 1) * self.hop, -1).unfold(-1, len(self.window), self.hop)
        return (
            torch.view_as_real(torch.fft.rfft(windows * self.window))[..., :BINS, :]
            .mT.contiguous()
            .unflatten(-3, (-1, STEPS))
        )

    def inverse(self, spectrum: Tensor, state: StreamingState) -> Tensor:
        whole = torch.view_as_complex(
            F.pad(spectrum.flatten(-4, -3).mT.contiguous(), (0, 0, 0, len(self.window) // 2 + 1 - BINS))
        )
        windows = state.prepend(torch.fft.irfft(whole) * (self.window * self.hop), OVERLAP - 1, -2)
        steps = whole.shape[-2]
        parts = [x.narrow(-2, OVERLAP - 1 - age, steps) for age, x in enumerate(windows.split(self.hop, -1))]
        return sum(parts[1:], parts[0]).flatten(-2)


class PostFilter(nn.Module):
    """With each frame, it puts out the steps of the frame before, having seen two more steps to each side."""

    LATENCY = FRAME_SAMPLES
    pitch_filters: Tensor
    to_bins: Tensor

    def __init__(self, config: ModelConfig, loop: ClosedLoopConfig) -> None:
        super().__init__()
        self.loop, width, local, patches = loop, config.width, loop.post_filter_width, BINS // PATCH_BINS
        self.spectrogram, self.pulse_spectrogram = Spectrogram(HOP), Spectrogram(PULSE_HOP)
        self.bands = Bands(BINS, 20, BINS * BIN_HERTZ, knee_hz=3000)
        self.halves = Bands(BINS, 2, BINS * BIN_HERTZ, knee_hz=1000)
        self.read_spectrum = Dense(STEPS * BINS + PITCHES + 2, width)
        self.blocks = CausalStack(width, BLOCKS)
        self.pitch = PitchHead(width)
        self.context = Dense(width, patches * CONTEXT)
        self.embed = Dense(FEATURE_ROWS * PATCH_BINS + CONTEXT, local)
        self.place = nn.Parameter(torch.zeros(patches, local))
        self.convs = nn.ModuleList(PatchConv(local, frames) for frames in loop.post_filter_frames)
        self.head = Head(local, STEPS * (OUTPUTS * PATCH_BINS + SLOPES))
        hertz = torch.arange(PITCH_BINS) * BIN_HERTZ
        self.register_buffer("pitch_filters", pitch_filters(hertz), persistent=False)
        gain_bands = Bands(OVERLAP * HOP // 2 + 1, loop.gain_bands, knee_hz=KNEE_HERTZ)
        self.register_buffer("to_bins", gain_bands.triangles[:BINS].T.contiguous(), persistent=False)

    @property
    def context_frames(self) -> int:
        convs = sum(frames - 1 for frames in self.loop.post_filter_frames)
        return BLOCKS * CausalBlock.LAGS + PHASE_FRAMES + convs + 4

    def forward(self, audio: Tensor, given: Unfiltered, state: StreamingState) -> tuple[Tensor, Pitch]:
        steps = self.spectrogram(audio, state.of("audio"))
        amplitude = given.level.amplitude.maximum(state.of("amplitude").delay(given.level.amplitude, 2))
        around = torch.cat([state.of("steps").delay(steps, 2), steps], 3) / amplitude[..., None]
        power, (need, near_loss) = _power(around), self._need(given, state)
        heard, envelope = log_power(power.detach()), log_power(self.bands.mean(power[:, :, :, OWN]))
        envelope = self.bands.spread(envelope)
        hidden, pitch = self._listen(heard, need, given, state)
        with torch.no_grad():
            train = pulse_train(pitch.hertz, given.seeds, state.of("pulses"))
            pulses = self.pulse_spectrogram(train, state.of("pulse_audio"))
            voiced = need * pitch.voicing.mean(-2, keepdim=True).sigmoid()
            phase = around * (power + 10 * POWER_FLOOR).rsqrt()[..., None, :]
            cells, reach = _describe(heard, phase, envelope, pulses, voiced), self._reach(given, state)
        rows = [*as_feature(heard).chunk(2, -2), cells.fine, cells.steady, cells.bend, cells.comb, reach]
        (gain, share, delay), (*slopes, unbend, louder) = self._masks([*rows, *cells.crossed], hidden, state)

        kept = gain = gain / 4
        for slope, feature in zip(slopes, (cells.fine, cells.dip, cells.steady, cells.comb), strict=True):
            kept = torch.addcmul(kept, slope, feature)
        share = voiced * (2 * share).sigmoid()
        kept = _polar(exp(kept.clamp(-5, 2)) * (1 - share), unbend * cells.bend)
        added = _polar(exp((gain + louder).clamp(-5, 2) + envelope / 2) * share, delay)
        decoded = around[:, :, :, OWN]
        filtered = torch.lerp(decoded, _product(decoded, kept) + _product(pulses, added), reach[..., None, :])
        has_peaks = state.of("has_peaks").delay(per_frame(given.has_peaks.float()), 2)
        makeup = self._makeup(power[:, :, :, OWN], _power(filtered), near_loss, has_peaks)
        change = (filtered * makeup[..., None, :] - decoded) * amplitude[..., None, :]
        late = state.of("late").prepend(audio, self.LATENCY, -1)[..., : -self.LATENCY]
        return late + self.spectrogram.inverse(change, state.of("change")), pitch

    def _listen(
        self, heard: Tensor, need: Tensor, given: Unfiltered, state: StreamingState
    ) -> tuple[Tensor, Pitch]:
        """A dense path sees the whole band, and so its pitch."""
        salience = (as_feature(heard[..., STEPS - 1 :, :PITCH_BINS]) @ self.pitch_filters.T).float()
        salience = (salience[..., 1:, :] + salience[..., :-1, :]) / 2
        overview = [
            as_feature(heard[..., STEPS:, :]).flatten(-2),
            (salience.mean(-2).relu() / 2).square(),
            4 * need[..., 0],
            4 * (given.counts[:, None, :, None] == 0) * given.audible[..., None],
        ]
        # A silent frame's tokens are arbitrary, and must not reach the sound before it.
        hidden = given.hidden * given.audible[..., None] + self.read_spectrum(torch.cat(overview, -1))
        hidden = normalised(self.blocks(hidden, state.of("blocks")))
        return hidden, self.pitch(hidden, salience)

    def _masks(self, rows: list[Tensor], hidden: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        """A local path gives `OUTPUTS` values for each cell, and `SLOPES` that a patch's bins share."""
        patches = self.embed(to_patches(rows, self.context(hidden)))
        patches = (patches + QUICK * self.place.to(patches.dtype)).flatten(0, 1)
        for index, conv in enumerate(self.convs):
            patches = conv(patches, state.of("convs").of(index))
        outputs = self.head(normalised(patches)).unflatten(0, hidden.shape[:2]).unflatten(-1, (STEPS, -1))
        by_bin, by_patch = outputs.transpose(3, 4).split([OUTPUTS * PATCH_BINS, SLOPES], -1)
        return (
            by_bin.unflatten(-1, (OUTPUTS, -1)).movedim(-2, 0).flatten(-2),
            (by_patch / 4).movedim(-1, 0).repeat_interleave(PATCH_BINS, -1),
        )

    def _need(self, given: Unfiltered, state: StreamingState) -> tuple[Tensor, Tensor]:
        """How far pulses may stand in: not at all at a high rate, unless it is 1 for a lost frame nearby."""
        full, none = self.loop.pulse_tokens
        each_channel = given.counts[:, None] / given.audible.shape[1]
        few = ((none - each_channel) / (none - full)).clamp(0, 1) * given.audible
        lost = state.of("lost").prepend((given.counts == 0)[:, None] * given.audible, 2, -1)
        near_loss = lost.unfold(-1, 3, 1).amax(-1)[..., None, None]
        return state.of("few").delay(few, -1)[..., None, None].maximum(near_loss), near_loss

    def _makeup(self, before: Tensor, after: Tensor, near_loss: Tensor, has_peaks: Tensor) -> Tensor:
        """The gain that gives a frame back the power that the filter took. The gain tokens had set that.

        With peaks, which the filter does not know, it also takes back what the filter added.
        """
        before, after = (log_power(self.halves.mean(x.mean(-2, keepdim=True))) for x in (before, after))
        lost = (before - after).clamp(max=2).maximum(-2 * has_peaks)
        return exp(self.halves.spread(lost * (1 - near_loss)), 0.5)

    def _reach(self, given: Unfiltered, state: StreamingState) -> Tensor:
        reach = reach_of(given.openness, self.loop.full_reach) * given.audible[..., None, None]
        by_bin = (state.of("reach").delay(reach, 2) @ self.to_bins).float()
        return by_bin.repeat_interleave(STEPS // SUBFRAMES, -2)


def _describe(heard: Tensor, phase: Tensor, envelope: Tensor, pulses: Tensor, voiced: Tensor) -> Cells:
    """`heard` is log power and `phase` of unit size, both for the steps around those put out."""
    own = heard[:, :, :, OWN]
    turn = _product(
        phase[:, :, :, OWN.start : AFTER.stop], phase[:, :, :, BEFORE.start : OWN.stop], conjugate=True
    )
    steady, bend = _product(turn[:, :, :, 1:], turn[:, :, :, :-1], conjugate=True).unbind(-2)
    return Cells(
        fine=(own - envelope).clamp(min=-6) / 2,
        dip=(heard[:, :, :, BEFORE] + heard[:, :, :, AFTER] - 2 * own).clamp(-6, 6) / 3,
        steady=steady,
        bend=bend,
        comb=voiced * (_power(pulses) + 0.03).log() / 2,
        crossed=_product(phase[:, :, :, OWN], pulses * voiced[..., None], conjugate=True).unbind(-2),
    )


def _power(spectrum: Tensor) -> Tensor:
    real, imaginary = spectrum.unbind(-2)
    return torch.addcmul(real.square(), imaginary, imaginary)


def _polar(magnitude: Tensor, angle: Tensor) -> Tensor:
    return torch.stack([magnitude * angle.cos(), magnitude * angle.sin()], -2)


def _product(x: Tensor, y: Tensor, conjugate: bool = False) -> Tensor:
    """Of complex numbers [..., 2, bins]; with `conjugate`, of `x` and the conjugate of `y`."""
    (a, b), (c, d), sign = x.unbind(-2), y.unbind(-2), -1 if conjugate else 1
    return torch.stack([torch.addcmul(a * c, b, d, value=-sign), torch.addcmul(b * c, a, d, value=sign)], -2)
