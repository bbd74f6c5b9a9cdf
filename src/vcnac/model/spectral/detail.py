"""The rounds of detail: allocate the bits, code the error, refine. Encoder and decoder run them alike."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.config import ModelConfig
from vcnac.model.layers import CausalBlock, Dense, Head, exp, linear, normalised, root
from vcnac.model.spectral.allocation import MaskingRule, allocate_bits
from vcnac.model.spectral.codebooks import DetailCodebooks, ResidualCoder
from vcnac.model.spectral.guide import Prior
from vcnac.model.spectral.header import Focus, Level
from vcnac.model.spectral.transforms import SUBFRAMES, as_feature, bounded, mdst_from_mdct
from vcnac.model.state import StreamingState

PATCH_BINS = 8
FEATURES, CONTEXT, OUTPUTS = 5, 16, 3


@dataclass
class Posterior:
    """What the decoder knows so far: a Gaussian for each of [batch, channels, frames, subframes, bins]."""

    mean: Tensor
    log_variance: Tensor
    spent: Tensor
    """Nats of detail that each coefficient has had."""

    def within(self, focus: Focus) -> "Posterior":
        return Posterior(focus.take(self.mean), focus.take(self.log_variance), focus.take(self.spent))

    def updated(self, focus: Focus, part: "Posterior") -> "Posterior":
        return Posterior(
            focus.put(self.mean, part.mean),
            focus.put(self.log_variance, part.log_variance),
            focus.put(self.spent, part.spent),
        )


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
        patches = self.embed(_to_patches(features, self.context(normalised(hidden)))).flatten(0, 1)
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


def _to_patches(features: list[Tensor], context: Tensor) -> Tensor:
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


@dataclass
class Round:
    before: Posterior
    rate: Tensor
    """Nats that each stage spends on each coefficient."""
    log_distortion: Tensor
    """The error variance that the water level aims at, for each coefficient."""
    focused: bool


@dataclass
class Detail:
    """What the rounds have found out."""

    whole: Posterior
    """Of all coded bins. Within the focus it may be out of date."""
    focused: Posterior
    hidden: Tensor
    rounds: list[Round]


class RoundCoder(nn.Module):
    """Plans and codes a round, within the focus or over all coded bins."""

    def __init__(self, config: ModelConfig, focused: bool) -> None:
        super().__init__()
        self.config, self.focused = config, focused
        bins = config.focus_bins if focused else config.coded_bins
        self.masking = MaskingRule(config, bins)
        self.codebooks = DetailCodebooks(config, config.max_codebooks - config.guide_tokens, bins)

    @torch.no_grad()
    def plan(self, posterior: Posterior, stages: int) -> Round:
        """Allocates the bits of this many stages."""
        log_weight = self.masking(posterior.mean, posterior.log_variance)
        rate, water = allocate_bits(posterior.log_variance + log_weight, stages, self.config)
        return Round(posterior, rate, water - log_weight, self.focused)

    def code(self, round_: Round, stages: int, coder: ResidualCoder, target: Tensor | None) -> Posterior:
        posterior, spent = round_.before, round_.rate * min(stages, coder.left)
        error = None if target is None else target - posterior.mean
        step = coder.code(self.codebooks, error, posterior.log_variance, round_.rate, stages)
        # The stages make up for whatever the mean lacks, which its gradient would not know.
        return Posterior(
            posterior.mean.detach() + step,
            posterior.log_variance.sub(spent, alpha=2),
            posterior.spent + spent,
        )


class Rounds(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.narrow, self.wide = RoundCoder(config, focused=True), RoundCoder(config, focused=False)
        self.refiners = nn.ModuleList(Refiner(config) for _ in config.plans[0][1:])

    def forward(
        self,
        prior: Prior,
        level: Level,
        focus: Focus,
        coder: ResidualCoder,
        state: StreamingState,
        target: Tensor | None = None,
    ) -> Detail:
        """Only the encoder has the `target`."""
        log_variance = bounded(prior.log_variance[..., : self.config.coded_bins])
        nothing = log_variance.new_zeros(()).expand_as(log_variance)
        whole = Posterior(nothing, log_variance, nothing)
        posterior, hidden = whole.within(focus), prior.hidden
        focused_target = None if target is None else focus.take(target)
        rounds: list[Round] = []
        # A round's rates follow from the plan, not from the tokens at hand, so any prefix decodes.
        for index, (stages, planned) in enumerate(self.config.rounds):
            if not coder.left:
                break
            if index:
                refiner = self.refiners[min(index, len(self.refiners)) - 1]
                posterior, hidden = refiner(posterior, hidden, level, state.of(index))
            if index < self.config.focused_rounds:
                rounds.append(self.narrow.plan(posterior, planned))
                posterior = self.narrow.code(rounds[-1], stages, coder, focused_target)
            else:
                rounds.append(self.wide.plan(whole.updated(focus, posterior), planned))
                whole = self.wide.code(rounds[-1], stages, coder, target)
                posterior = whole.within(focus)
        return Detail(whole, posterior, hidden, rounds)
