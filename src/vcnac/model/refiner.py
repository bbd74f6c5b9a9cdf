"""The network that looks at what has been decoded so far, cleans it up and revises the variances."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.bands import as_feature
from vcnac.model.belief import CODED_BINS, Belief, bounded
from vcnac.model.config import ModelConfig
from vcnac.model.layers import CausalBlock, Dense, Head, exp, normalised
from vcnac.model.level import Level
from vcnac.model.past import Past
from vcnac.model.transforms import SUBFRAMES

LOW_BINS = 224
ZONES = ((LOW_BINS, 8), (CODED_BINS - LOW_BINS, 32))
"""Bins in each zone and in each of its patches. Few bits land above 5.6 kHz, so patches there are wide."""
PATCHES = [bins // size for bins, size in ZONES]
FEATURES, CONTEXT = 4, 16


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
    """A dense path sees a whole frame, and so its pitch; a local one works on patches of bins."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, local = config.width, config.patch_width
        self.sees_all = config.attention
        self.read_spectrum = Dense(SUBFRAMES * LOW_BINS, width)
        self.read_channels = Dense(width, width)
        self.block = CausalBlock(width, expansion=1)
        self.context = Dense(width, sum(PATCHES) * CONTEXT)
        self.embeds = nn.ModuleList(Dense(FEATURES * SUBFRAMES * size + CONTEXT, local) for _, size in ZONES)
        self.convs = nn.ModuleList([PatchConv(local, frames=2), PatchConv(local, frames=1)])
        self.heads = nn.ModuleList(Head(local, 2 * SUBFRAMES * (size + 1)) for _, size in ZONES)

    def forward(self, belief: Belief, level: Level, past: Past) -> Belief:
        with torch.no_grad():
            certainty = exp(belief.log_variance, -1).mul_(belief.mean).mul_(belief.mean).log1p_()
            variance = as_feature(belief.log_variance + level.below_peak)
            features = [variance, certainty, self._others(certainty), belief.spent.sqrt().mul_(2)]
            spectrum = torch.add(variance[..., :LOW_BINS], certainty[..., :LOW_BINS], alpha=0.5)

        state = belief.state + self.read_spectrum(spectrum.flatten(-2))
        state = self.block(state + self.read_channels(normalised(self._others(state))), past)
        patches = self._embed(features, self.context(normalised(state))).flatten(0, 1)
        for conv in self.convs:
            patches = conv(patches, past)
        mask, change = self._outputs(patches.unflatten(0, state.shape[:2]), certainty).unbind(3)
        return replace(
            belief,
            mean=belief.mean * (2 * mask.sigmoid()),
            log_variance=bounded(belief.log_variance + change),
            state=state,
        )

    def _others(self, x: Tensor) -> Tensor:
        return x.mean(1, keepdim=True) if self.sees_all else x

    def _embed(self, features: list[Tensor], context: Tensor) -> Tensor:
        """Features [..., subframes, bins] to [..., patches, patch_width]."""
        embedded, start = [], 0
        contexts = context.unflatten(-1, (-1, CONTEXT)).split(PATCHES, -2)
        for embed, (bins, size), near in zip(self.embeds, ZONES, contexts, strict=True):
            # Filled in place: stacking and then transposing would copy everything three times.
            patches = near.new_empty(*near.shape[:-1], FEATURES * SUBFRAMES * size + CONTEXT)
            slots = patches[..., :-CONTEXT].unflatten(-1, (FEATURES, SUBFRAMES, size))
            for slot, feature in zip(slots.unbind(-3), features, strict=True):
                slot.copy_(feature[..., start : start + bins].unflatten(-1, (-1, size)).transpose(-2, -3))
            patches[..., -CONTEXT:] = near
            embedded.append(embed(patches))
            start += bins
        return torch.cat(embedded, -2)

    def _outputs(self, patches: Tensor, certainty: Tensor) -> Tensor:
        """[..., patches, patch_width] to [..., 2, subframes, bins]."""
        outputs = []
        certainties = certainty[:, :, :, None].split([bins for bins, _ in ZONES], -1)
        for head, zone, own in zip(self.heads, patches.split(PATCHES, -2), certainties, strict=True):
            out = head(zone).unflatten(-1, (2, SUBFRAMES, -1)).movedim(3, 5)
            offset, slope = out.split([out.shape[-1] - 1, 1], -1)
            # The slope lets one bin stand out from a patch too wide to describe bin by bin.
            outputs.append(torch.addcmul(offset, slope, own.unflatten(-1, offset.shape[-2:])).flatten(-2))
        return torch.cat(outputs, -1)
