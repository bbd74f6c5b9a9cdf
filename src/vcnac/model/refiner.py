"""The network that looks at what has been decoded so far, cleans it up and revises the variances."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.bands import as_feature
from vcnac.model.belief import Belief, bounded
from vcnac.model.config import ModelConfig
from vcnac.model.focus import FOCUS_BINS
from vcnac.model.layers import CausalBlock, Dense, Head, exp, linear, normalised, root
from vcnac.model.level import Level
from vcnac.model.past import Past
from vcnac.model.transforms import SUBFRAMES, mdst_from_mdct

PATCH_BINS = 8
PATCHES = FOCUS_BINS // PATCH_BINS
FEATURES, CONTEXT, OUTPUTS = 5, 16, 3


class PatchConv(nn.Linear):
    """A residual convolution over [batch, frames, patches, width] that looks sideways and back."""

    def __init__(self, width: int, frames: int) -> None:
        super().__init__(frames * 3 * width, width)
        self.frames = frames

    def forward(self, x: Tensor, past: Past) -> Tensor:  # type: ignore[override]
        kernel = self.weight.view(self.out_features, self.frames, 3, -1).permute(0, 3, 1, 2)
        history = F.silu(x) if self.frames == 1 else past.prepend(F.silu(x), self.frames - 1, 1)
        return x + F.conv2d(history.permute(0, 3, 1, 2), kernel, self.bias, padding=(0, 1)).permute(
            0, 2, 3, 1
        )


class Refiner(nn.Module):
    """A dense path sees the whole focus, and so its pitch; a local one works on patches of bins."""

    to_sine: Tensor
    from_sine: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, local = config.width, config.patch_width
        self.sees_all = config.attention
        self.read_spectrum = Dense(SUBFRAMES * FOCUS_BINS, width)
        self.read_channels = Dense(width, width)
        self.block = CausalBlock(width, expansion=1)
        self.context = Dense(width, PATCHES * CONTEXT)
        self.embed = Dense(FEATURES * SUBFRAMES * PATCH_BINS + CONTEXT, local)
        self.convs = nn.ModuleList([PatchConv(local, frames=2), PatchConv(local, frames=1)])
        self.head = Head(local, OUTPUTS * SUBFRAMES * (PATCH_BINS + 1))
        self.register_buffer("to_sine", mdst_from_mdct(FOCUS_BINS), persistent=False)
        self.register_buffer("from_sine", self.to_sine[:, FOCUS_BINS:].T.contiguous(), persistent=False)

    def forward(self, belief: Belief, state: Tensor, level: Level, past: Past) -> tuple[Belief, Tensor]:
        """`state` [batch, channels, frames, width] is handed from one network to the next."""
        mean = belief.mean
        with torch.no_grad():
            # With the MDST it sees a partial's steady power, where the MDCT alone flickers with the phase.
            # If the focus has just moved, `before` is of other bins; the network learned to live with that.
            before = past.delay(mean[..., -1:, :], 2) * level.fall
            sine = linear(torch.cat([before, mean], -2).flatten(-2), self.to_sine).float().view_as(mean)
            precision = exp(belief.log_variance, -1)
            certainty, sine_certainty = ((precision * x).mul_(x).log1p_() for x in (mean, sine))
            variance = as_feature(belief.log_variance + level.below_peak)
            effort = root(belief.spent).mul_(2)
            features = [variance, certainty, self._others(certainty), effort, sine_certainty]
            spectrum = torch.add(variance, certainty, alpha=0.5)

        state = state + self.read_spectrum(spectrum.flatten(-2))
        state = self.block(state + self.read_channels(normalised(self._others(state))), past)
        patches = self.embed(_to_patches(features, self.context(normalised(state)))).flatten(0, 1)
        for conv in self.convs:
            patches = conv(patches, past)
        mask, change, sine_mask = _to_bins(
            self.head(patches).unflatten(0, state.shape[:2]), certainty
        ).unbind(3)

        through_sine = linear(((sine_mask.sigmoid() - 0.5) * sine).flatten(-2), self.from_sine).view_as(mean)
        mean = torch.addcmul(through_sine, mean, mask.sigmoid(), value=2)
        return Belief(mean, bounded(belief.log_variance + change), belief.spent), state

    def _others(self, x: Tensor) -> Tensor:
        return x.mean(1, keepdim=True) if self.sees_all else x


def _to_patches(features: list[Tensor], context: Tensor) -> Tensor:
    """Features [..., subframes, bins] and a frame's context to [..., patches, inputs]."""
    shape = features[0].shape
    rows = [
        row.unflatten(-1, (PATCHES, -1))
        for x in features
        for row in x.expand(shape).to(context.dtype).unbind(-2)
    ]
    return torch.cat([*rows, context.unflatten(-1, (PATCHES, -1))], -1)


def _to_bins(outputs: Tensor, certainty: Tensor) -> Tensor:
    """[..., patches, outputs] to [..., OUTPUTS, subframes, bins]."""
    offset, slope = outputs.unflatten(-1, (OUTPUTS, SUBFRAMES, -1)).movedim(3, 5).split([PATCH_BINS, 1], -1)
    # The slope lets one bin stand out from its patch.
    return torch.addcmul(offset, slope, certainty[:, :, :, None].unflatten(-1, (PATCHES, -1))).flatten(-2)
