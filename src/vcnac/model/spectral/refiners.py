"""What the decoder knows of the spectrum, and the networks that improve on it between rounds of detail."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.config import ModelConfig
from vcnac.model.layers import QUICK, CausalBlock, Dense, Head, exp, linear, normalised, root
from vcnac.model.spectral.guide import Prior
from vcnac.model.spectral.header import Focus, Level
from vcnac.model.spectral.transforms import SUBFRAMES, as_feature, bounded, mdst_from_mdct
from vcnac.model.state import StreamingState

PATCH_BINS = 8
FEATURES, CONTEXT, OUTPUTS = 5, 16, 3
TRUSTED_NATS = 2


@dataclass
class Posterior:
    """What the decoder knows so far: a Gaussian for each of [batch, channels, frames, subframes, bins]."""

    mean: Tensor
    log_variance: Tensor
    spent: Tensor
    """Nats of detail that each coefficient has had."""

    @classmethod
    def before_detail(cls, prior: Prior, bins: int) -> "Posterior":
        log_variance = bounded(prior.log_variance[..., :bins])
        nothing = log_variance.new_zeros(()).expand_as(log_variance)
        return cls(nothing, log_variance, nothing)

    def after(self, step: Tensor, spent: Tensor) -> "Posterior":
        """After a round that moved the mean by `step`, for `spent` nats."""
        # The stages make up for whatever the mean lacks, which its gradient would not know.
        return Posterior(self.mean.detach() + step, self.log_variance.sub(spent, alpha=2), self.spent + spent)

    def near(self, other: "Posterior") -> "Posterior":
        """With a mean that stays close to `other`'s, the more so the more bits that has had.

        Otherwise the networks, which learn mostly at low rates, would spoil fine detail.
        """
        reach = exp(other.log_variance.detach(), 0.5).mul_(4)
        share = exp((other.spent - TRUSTED_NATS).relu_(), -1)
        change = (self.mean - other.mean).clamp(-reach, reach)
        return replace(self, mean=torch.addcmul(other.mean, share, change))

    def without_comb(self, before: "Posterior") -> "Posterior":
        """Less whatever change in the variances repeats in every patch.

        The last variances set only the noise, which training would otherwise gather into a steady buzz.
        """
        change = (self.log_variance - before.log_variance).unflatten(-1, (-1, PATCH_BINS))
        comb = change.mean(-2, keepdim=True)
        change = change - (comb - comb.mean((-3, -1), keepdim=True))
        return replace(self, log_variance=before.log_variance + change.flatten(-2))

    def within(self, focus: Focus) -> "Posterior":
        return Posterior(focus.take(self.mean), focus.take(self.log_variance), focus.take(self.spent))

    def updated(self, focus: Focus, part: "Posterior") -> "Posterior":
        return Posterior(
            focus.put(self.mean, part.mean),
            focus.put(self.log_variance, part.log_variance),
            focus.put(self.spent, part.spent),
        )


@dataclass
class Round:
    """One round of detail tokens, as it was planned."""

    before: Posterior
    water: Tensor
    log_weight: Tensor
    focused: bool = False

    @property
    def log_distortion(self) -> Tensor:
        """The error variance that the water level aims at, for each coefficient."""
        return self.water - self.log_weight


class PatchConv(nn.Linear):
    """A residual convolution over [batch, frames, patches, width] that looks sideways and back."""

    def __init__(self, width: int, frames: int) -> None:
        super().__init__(frames * 3 * width, width)
        self.frames = frames

    def forward(self, x: Tensor, state: StreamingState) -> Tensor:  # type: ignore[override]
        kernel = self.weight.view(self.out_features, self.frames, 3, -1).permute(0, 3, 1, 2)
        history = F.silu(x) if self.frames == 1 else state.prepend(F.silu(x), self.frames - 1, 1)
        return x + F.conv2d(history.permute(0, 3, 1, 2), kernel, self.bias, padding=(0, 1)).permute(
            0, 2, 3, 1
        )


class Refiner(nn.Module):
    """Looks at what has been decoded so far, cleans it up and revises the variances.

    A dense path sees the whole focus, and so its pitch; a local one works on patches of bins.
    """

    to_sine: Tensor
    from_sine: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, local, bins = config.width, config.patch_width, config.focus_bins
        self.sees_all = config.attention
        self.read_spectrum = Dense(SUBFRAMES * bins, width)
        self.read_channels = Dense(width, width)
        self.block = CausalBlock(width, expansion=1)
        self.context = Dense(width, bins // PATCH_BINS * CONTEXT)
        self.embed = Dense(FEATURES * SUBFRAMES * PATCH_BINS + CONTEXT, local)
        self.convs = nn.ModuleList([PatchConv(local, frames=2), PatchConv(local, frames=1)])
        self.head = Head(local, OUTPUTS * SUBFRAMES * (PATCH_BINS + 1))
        self.register_buffer("to_sine", mdst_from_mdct(bins), persistent=False)
        self.register_buffer("from_sine", self.to_sine[:, bins:].T.contiguous(), persistent=False)

    def forward(
        self, posterior: Posterior, hidden: Tensor, level: Level, state: StreamingState
    ) -> tuple[Posterior, Tensor]:
        """`hidden` [batch, channels, frames, width] is handed from one network to the next."""
        mean = posterior.mean
        with torch.no_grad():
            # With the MDST it sees a partial's steady power, where the MDCT alone flickers with the phase.
            # If the focus has just moved, `before` is of other bins; the network learned to live with that.
            before = state.of("mean").delay(mean[..., -1:, :], 2) * level.fall
            sine = linear(torch.cat([before, mean], -2).flatten(-2), self.to_sine).float().view_as(mean)
            precision = exp(posterior.log_variance, -1)
            certainty, sine_certainty = ((precision * x).mul_(x).log1p_() for x in (mean, sine))
            variance = as_feature(posterior.log_variance + level.below_peak)
            effort = root(posterior.spent).mul_(2)
            features = [variance, certainty, self._others(certainty), effort, sine_certainty]
            spectrum = torch.add(variance, certainty, alpha=0.5)

        hidden = hidden + self.read_spectrum(spectrum.flatten(-2))
        hidden = self.block(hidden + self.read_channels(normalised(self._others(hidden))), state.of("block"))
        patches = self.embed(to_patches(features, self.context(normalised(hidden)))).flatten(0, 1)
        for index, conv in enumerate(self.convs):
            patches = conv(patches, state.of("convs").of(index))
        mask, change, sine_mask = _to_bins(
            self.head(patches).unflatten(0, hidden.shape[:2]), certainty
        ).unbind(3)

        through_sine = linear(((sine_mask.sigmoid() - 0.5) * sine).flatten(-2), self.from_sine).view_as(mean)
        mean = torch.addcmul(through_sine, mean, mask.sigmoid(), value=2)
        return Posterior(mean, bounded(posterior.log_variance + change), posterior.spent), hidden

    def _others(self, x: Tensor) -> Tensor:
        return x.mean(1, keepdim=True) if self.sees_all else x


def to_patches(features: list[Tensor], context: Tensor) -> Tensor:
    """Features [..., subframes, bins] and a frame's context to [..., patches, inputs]."""
    shape = features[0].shape
    rows = [
        row.unflatten(-1, (-1, PATCH_BINS))
        for x in features
        for row in x.expand(shape).to(context.dtype).unbind(-2)
    ]
    return torch.cat([*rows, context.unflatten(-1, (-1, CONTEXT))], -1)


def _to_bins(outputs: Tensor, certainty: Tensor) -> Tensor:
    """[..., patches, outputs] to [..., OUTPUTS, subframes, bins]."""
    offset, slope = outputs.unflatten(-1, (OUTPUTS, SUBFRAMES, -1)).movedim(3, 5).split([PATCH_BINS, 1], -1)
    # The slope lets one bin stand out from its patch.
    return torch.addcmul(offset, slope, certainty[:, :, :, None].unflatten(-1, (-1, PATCH_BINS))).flatten(-2)


class Tracker(nn.Module):
    """Revises each of its `bins` from what was decoded there, beside it and in the last few frames.

    A partial that stood out of its variance is likely to be there still. One tiny network serves all bins.
    """

    FRAMES, PATCH_BINS, FEATURES, HIDDEN = 6, 16, 12, 16

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.embed = nn.Parameter(torch.randn(self.HIDDEN, self.FEATURES) * 0.4 / QUICK)
        self.place = nn.Parameter(torch.zeros(self.HIDDEN, 1, bins // self.PATCH_BINS, 1))
        self.head = nn.Parameter(torch.zeros(2 * SUBFRAMES, 1 + self.HIDDEN + self.FEATURES))

    def forward(self, posterior: Posterior, state: StreamingState) -> Posterior:
        mean, log_variance = posterior.mean, posterior.log_variance
        with torch.no_grad():
            certainty = (exp(log_variance, -1) * mean).mul_(mean).log1p_().unbind(-2)
            both = F.pad(torch.add(*certainty), (1, 1))
            near = torch.add(both[..., 2:] + both[..., :-2], both[..., 1:-1], alpha=2).mul_(0.25)
            spent, variance = (torch.add(*x.unbind(-2)).mul_(0.5) for x in (posterior.spent, log_variance))
            signal = variance.add(spent, alpha=2)
            features = [
                *certainty,
                near,
                self._patch_mean(near),
                near.mean(1, keepdim=True).mul_(0.5).expand_as(near),
                root(spent).mul_(2),
                spent,
                (signal - self._patch_mean(signal)).mul_(0.5),
                as_feature(variance).mul_(0.5),
                *self._recall(near, state),
            ]
            inputs = torch.stack(features, 1).flatten(2)
        # A product for each clip: as one, its gradient would be a sum too long for a GPU to share out.
        embed, head = ((QUICK * x).expand(len(inputs), -1, -1) for x in (self.embed, self.head))
        hidden = torch.bmm(embed, inputs).unflatten(-1, (-1, self.place.shape[2], self.PATCH_BINS))
        # In place: new memory of this size would cost twice as much as the arithmetic.
        hidden = F.silu(hidden.add_(QUICK * self.place.to(hidden.dtype)), inplace=True).flatten(2)
        bias, weight, direct = head.split([1, self.HIDDEN, self.FEATURES], -1)
        outputs = torch.baddbmm(torch.baddbmm(bias, weight, hidden), direct, inputs).float()
        mask, change = outputs.view(-1, 2, SUBFRAMES, *near.shape[1:]).movedim(2, -2).unbind(1)
        mean = torch.addcmul(mean, mean, mask, value=0.3)
        return Posterior(mean, bounded(log_variance + change), posterior.spent)

    def _recall(self, near: Tensor, state: StreamingState) -> list[Tensor]:
        *older, last, _ = state.prepend(near, self.FRAMES, 2).unfold(2, self.FRAMES + 1, 1).unbind(-1)
        steady = sum(older[1:], older[0]) / len(older)
        return [last, steady, self._patch_mean(steady)]

    def _patch_mean(self, x: Tensor) -> Tensor:
        patches = x.unflatten(-1, (-1, self.PATCH_BINS))
        return patches.mean(-1, keepdim=True).expand_as(patches).flatten(-2)
