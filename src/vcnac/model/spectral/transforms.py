"""The fixed transforms: of time into frequency, of bins into bands, and of speakers into rotated pairs.

A long lapped transform is coded, and a short one follows fast changes. Left-right pairs are rotated, so that
most of their sound lies in the first channel. Channels pair up in order; in 5.1 the middle two, centre and
LFE, are not left and right and never rotate.
"""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.dsp.rates import FRAME_SAMPLES, SAMPLE_RATE
from vcnac.model.layers import linear, root
from vcnac.model.state import StreamingState

SUBFRAMES = 2
BINS = FRAME_SAMPLES // SUBFRAMES
"""MDCT coefficients in a subframe."""
BIN_HERTZ = SAMPLE_RATE / 2 / BINS
CELLS = 8
CELL_HOP = FRAME_SAMPLES // CELLS

POWER_FLOOR = 1e-7
"""Relative to a frame's level. Networks cannot tell weaker sound from none."""
COSTLY_OFFSET = 0.05
"""Relative to the sound's power. A weaker DC offset takes few bits, and is coded with the rest."""
MID_SIDE = math.pi / 4
"""The rotation that an angle of zero stands for."""


def lapped_window(hop: int) -> Tensor:
    """Kaiser-Bessel-derived: the squares of its two halves sum to one."""
    kaiser = torch.kaiser_window(hop + 1, periodic=False, beta=2.5 * math.pi, dtype=torch.float64)
    rise = (kaiser.cumsum(0)[:-1] / kaiser.sum()).sqrt()
    return torch.cat([rise, rise.flip(0)])


def overlap_add(windows: Tensor, state: StreamingState) -> Tensor:
    """[..., steps, 2 * hop] to [..., steps, hop]: each first half plus the second half before it."""
    first, second = windows.chunk(2, -1)
    return first + state.of("overlap").delay(second, -2)


def without_offset(audio: Tensor, state: StreamingState, block: int = BINS // 2, blocks: int = 32) -> Tensor:
    """Whole frames with a block of margin at each end, less a large DC offset. That would take the bits.

    The offset is a smooth mean of the last `blocks`. It counts only once it stands out from what bass
    could make of so few, and digital silence stays as it is.
    """
    pieces = audio.unflatten(-1, (-1, block))
    power = pieces.square().mean(-1)
    moments = torch.stack([pieces.mean(-1), power, (power > 0).float()], -2)
    moments = torch.cat([state.prepend(moments[..., :-2], blocks, -1), moments[..., -2:]], -1)
    weights = (torch.arange(1, blocks + 1, device=audio.device) * (math.pi / (blocks + 1))).sin().square()
    windows = moments.unfold(-1, blocks, 1)
    total, energy, weight = (windows * weights).sum(-1).unbind(-2)
    weight = weight.clamp(min=1e-9)  # not a sum: the ONNX optimiser takes so small a term for zero
    offset = total / weight
    spread = (energy / weight - offset.square()).clamp(min=1e-20)
    trust = ((windows[..., 2, :, :].sum(-1) / 2) ** 3).clamp(max=1 / COSTLY_OFFSET)
    offset = offset * (offset.square() * trust / spread - 1).clamp(0, 1)
    # A ramp from one block's offset to the next keeps any error below hearing.
    now, sounds = offset[..., 1:], moments[..., 2, blocks - 1 :]
    before = torch.lerp(now, offset[..., :-1], sounds[..., :-1])
    ramp = torch.arange(block, device=audio.device) / block
    return (pieces - torch.lerp(before[..., None], now[..., None], ramp) * sounds[..., 1:, None]).flatten(-2)


class MDCT(nn.Module):
    """An orthonormal MDCT whose windows reach half a subframe past each end of their subframe."""

    MARGIN = BINS // 2
    window: Tensor
    before: Tensor
    after: Tensor
    bins: Tensor
    slots: Tensor
    edge_gain: Tensor

    def __init__(self) -> None:
        super().__init__()
        window, n = lapped_window(BINS), torch.arange(BINS)
        # With a window's halves as real and imaginary part, one FFT between two twiddles yields the even
        # bins and then the odd ones backwards: the MDCT as real part, and the MDST, up to sign, as imaginary.
        bins = torch.cat([n[::2], n[1::2].flip(0)])
        phase = -math.pi / BINS * (0.5 + BINS / 2) * (bins.double() + 0.5) * (1 - 2 * (bins % 2))
        slots = (
            2 * (bins.argsort() + BINS * torch.arange(SUBFRAMES)[:, None]) + torch.arange(2)[:, None, None]
        )
        tables = {
            "window": (window * (2 / BINS) ** 0.5).float(),
            "before": torch.exp(-0.5j * math.pi / BINS * n.double()).to(torch.cfloat),
            "after": torch.exp(1j * phase).to(torch.cfloat),
            "bins": bins,
            "slots": slots.flatten(),
            "edge_gain": ((n >= self.MARGIN) / window[:BINS] ** 2).float(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """Whole frames with a margin at each end to MDCT and MDST, [..., frames, 2, SUBFRAMES, BINS]."""
        hops = audio.unflatten(-1, (-1, BINS))
        packed = torch.complex(hops[..., :-1, :] * self.window[:BINS], hops[..., 1:, :] * -self.window[BINS:])
        spectrum = torch.view_as_real(torch.fft.fft(packed * self.before) * self.after)
        frames = spectrum.unflatten(-3, (-1, SUBFRAMES)).flatten(-3)
        return frames.gather(-1, self.slots.expand_as(frames)).unflatten(-1, (2, SUBFRAMES, BINS))

    def inverse(self, coefficients: Tensor, audible: Tensor, state: StreamingState) -> Tensor:
        """Real [..., frames, SUBFRAMES, BINS] to audio, `MARGIN` samples late.

        `audible` is 1 for each frame that is not silence. Next to silence, and so at both ends of a
        stream, a window has no neighbour to overlap and nothing to alias with: dividing by its square
        restores the signal exactly, with no extra frame.
        """
        shuffled = coefficients.gather(-1, self.bins.expand_as(coefficients)).flatten(-3, -2)
        packed = torch.fft.fft(shuffled * self.after) * self.before
        windows = torch.cat([packed.real, packed.imag], -1) * self.window
        now = audible.repeat_interleave(SUBFRAMES, -1)[..., None]
        change = now - state.of("audible").delay(now, -2)
        gain = 1 + change.relu() * (self.edge_gain - 1) + (-change).relu() * (self.edge_gain.flip(0) - 1)
        return (overlap_add(windows, state) * gain).flatten(-2)


@cache
def mdst_from_mdct(bins: int) -> Tensor:
    """The matrix from the MDCT of a frame and the subframe before it to the frame's MDST.

    It lacks only the next frame's share. Each bin depends on its near neighbours alone, and in the same
    way everywhere, so it also serves for `bins` cut from a longer spectrum.
    """
    phase = (
        math.pi
        / bins
        * (torch.arange(2 * bins) + 0.5 + bins / 2).double()
        * (torch.arange(bins)[:, None] + 0.5)
    )
    window = lapped_window(bins) * (2 / bins) ** 0.5

    def shifted(basis: Tensor) -> Tensor:
        return torch.cat(
            [
                F.pad((basis * window).float(), (i * bins, (SUBFRAMES - i) * bins))
                for i in range(SUBFRAMES + 1)
            ]
        )

    return shifted(phase.sin())[bins:] @ shifted(phase.cos()).T


class ShortTime(nn.Module):
    """A short-time Fourier transform with `CELLS` cells of 5 ms in a frame."""

    BINS = CELL_HOP + 1
    window: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("window", lapped_window(CELL_HOP).float(), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """Whole frames plus `CELL_HOP` samples to [..., cells, 2 * BINS], at the audio's own power.

        Real and imaginary parts alternate.
        """
        windows = audio.unfold(-1, 2 * CELL_HOP, CELL_HOP) * (self.window / CELL_HOP**0.5)
        return torch.view_as_real(torch.fft.rfft(windows)).flatten(-2)

    def inverse(self, spectrum: Tensor, state: StreamingState) -> Tensor:
        windows = torch.fft.irfft(torch.view_as_complex(spectrum.unflatten(-1, (-1, 2))))
        return overlap_add(windows * (self.window * CELL_HOP**0.5), state).flatten(-2)


def power_of(spectrum: Tensor) -> Tensor:
    """The mean of the MDCT's and the MDST's squares, which does not flicker with the phase."""
    cosine, sine = spectrum.unbind(-3)
    return torch.addcmul(cosine.square(), sine, sine).mul_(0.5)


def log_power(power: Tensor) -> Tensor:
    return torch.log(power + POWER_FLOOR)


def bounded(log_variance: Tensor) -> Tensor:
    """Keeps a log variance, relative to the frame's level, where its exponential is harmless."""
    return log_variance.clamp(-20, 9)


def as_feature(log_power: Tensor) -> Tensor:
    """Brings a log power, relative to the frame's level, to about unit size."""
    return (log_power * 0.25).add_(1)


def ripple_of(power: Tensor) -> Tensor:
    """The log of power [..., steps, bands] over its mean in time."""
    return (log_power(power) - log_power(power.mean(-2, keepdim=True))).clamp(min=-4)


class Bands(nn.Module):
    """Overlapping triangles, evenly spaced below `knee_hz` and logarithmically above it."""

    triangles: Tensor
    averages: Tensor

    def __init__(
        self, bins: int, bands: int, top_hz: float = 24_000, knee_hz: float = 700, parts: int = 1
    ) -> None:
        """Each bin may have several `parts` side by side, such as a real and an imaginary one."""
        super().__init__()
        position = torch.log1p(torch.linspace(0, top_hz / knee_hz, bins))
        position = position / position[-1] * (bands - 1)
        triangles = (1 - (position[:, None] - torch.arange(bands)).abs()).relu()
        triangles = triangles.repeat_interleave(parts, 0)
        self.register_buffer("triangles", triangles, persistent=False)
        self.register_buffer("averages", F.normalize(triangles.T.contiguous(), p=1), persistent=False)

    def mean(self, per_bin: Tensor) -> Tensor:
        with torch.autocast(per_bin.device.type, enabled=False):
            return linear(per_bin, self.averages)

    def spread(self, per_band: Tensor) -> Tensor:
        """Interpolates between the bands' centres."""
        with torch.autocast(per_band.device.type, enabled=False):
            return linear(per_band, self.triangles)


def pairs_of(x: Tensor) -> tuple[Tensor, Tensor]:
    return x[:, 0::2], x[:, 1::2]


def pair_mean(x: Tensor) -> Tensor:
    """Each channel's mean with its partner."""
    return x if x.shape[1] == 1 else torch.add(*pairs_of(x)).repeat_interleave(2, 1) / 2


def is_left_right(first: Tensor) -> Tensor:
    """1 for each pair that rotates, shaped to multiply `first`."""
    rotates = torch.arange(first.shape[1], device=first.device) != 1
    return rotates.float().view(-1, *[1] * (first.ndim - 2))


def left_right_mean(x: Tensor) -> Tensor:
    """As `pair_mean`, but the centre and the LFE stay themselves."""
    if x.shape[1] == 1:
        return x
    return torch.lerp(x, pair_mean(x), is_left_right(pairs_of(x)[0]).repeat_interleave(2, 0))


def interleaved(first: Tensor, second: Tensor) -> Tensor:
    """Undoes `pairs_of`."""
    return torch.stack([first, second], 2).flatten(1, 2)


def rotate(x: Tensor, angle: Tensor | float = 0.0, inverse: bool = False) -> Tensor:
    """Rotates each pair of speakers along dimension 1. `angle` has one entry for each pair."""
    if x.shape[1] == 1:
        return x
    first, second = pairs_of(x)
    total = (MID_SIDE + angle) * is_left_right(first)
    cos, sin, sign = total.cos(), total.sin(), -1 if inverse else 1
    return interleaved(
        (cos * first).addcmul_(sin, second, value=sign),
        (cos * second).addcmul_(sin, first, value=-sign),
    )


def rotated_power(power: Tensor, angle: Tensor) -> Tensor:
    """The power of independent channels after they are rotated by `angle`, in either direction."""
    if power.shape[1] == 1:
        return power
    first, second = pairs_of(power)
    moved = ((MID_SIDE + angle) * is_left_right(first)).sin().square()
    return interleaved(torch.lerp(first, second, moved), torch.lerp(second, first, moved))


def measure_panning(
    mid_side: Tensor, power: Tensor, bands: Bands, widest_degrees: float
) -> tuple[Tensor, Tensor, Tensor]:
    """For each pair and band: the best angle, how one-directional the sound is (0 to 1), and its power."""
    mid, side = pairs_of(mid_side)
    mid_power, side_power = pairs_of(bands.mean(power))
    cross = bands.mean(torch.add(*(mid * side).unbind(-3)))
    difference, total = mid_power - side_power, mid_power + side_power + POWER_FLOOR
    axis = torch.atan2(cross, difference) / 2
    # A quarter turn only swaps the channels. Allowing that keeps the angle's jump away from common
    # positions: centre and out of phase are 0, hard left and right -45 and +45, and ambisonic beams reach 72.
    angle = axis - math.pi / 2 * axis.sign() * (axis.abs() > math.radians(widest_degrees))
    return angle, root(cross.square() + difference.square()) / total * is_left_right(total), total
