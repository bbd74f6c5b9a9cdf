"""The path of `v1`. Its rounds are the same at every rate, and nothing checks the audio that they lead to."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from vcnac.model.config import ModelConfig
from vcnac.model.layers import exp
from vcnac.model.spectral.detail import DetailCodebooks, MaskingRule, Steps, allocate_bits
from vcnac.model.spectral.guide import Prior
from vcnac.model.spectral.header import Focus, Level
from vcnac.model.spectral.model import Encoding, Guide, SpectralModel
from vcnac.model.spectral.refiners import Posterior, Refiner, Round
from vcnac.model.spectral.texture import Noise, Shaper
from vcnac.model.spectral.transforms import power_of
from vcnac.model.state import StreamingState

SHAPER_BANDS = 28


class ResidualCoder:
    """Decodes errors a few stages at a time, until its tokens run out.

    This is all that differs between the two ends: the decoder has the tokens, and the encoder searches.
    """

    def __init__(self, tokens: Tensor, counts: Tensor | None = None) -> None:
        """`counts` [batch, frames] is how many of the tokens are sent, if not all."""
        self.tokens, self._counts = tokens, counts
        """[batch, frames, stages]"""
        self._next, self._end = 0, tokens.shape[-1]

    @property
    def left(self) -> int:
        return max(self._end - self._next, 0)

    def received(self, stages: int) -> Tensor | int:
        """How many of the next `stages` are sent, shaped to multiply coefficients."""
        if self._counts is None:
            return min(stages, self.left)
        return (self._counts - self._next).clamp(0, stages)[:, None, :, None, None]

    @torch.no_grad()
    def code(
        self,
        codebooks: DetailCodebooks,
        error: Tensor | None,
        log_variance: Tensor,
        rate: Tensor,
        stages: int,
    ) -> Tensor:
        """What the next `stages` tokens say of `error`, which only the encoder knows.

        All are [batch, channels, frames, subframes, bins].
        """
        planned = range(self._next, self._next + stages)
        self._next += stages
        deviation = exp(log_variance, 0.5)
        target = None if error is None else error / deviation
        return self._exchange(codebooks, target, codebooks.steps(rate), planned) * deviation

    def _exchange(
        self, codebooks: DetailCodebooks, target: Tensor | None, steps: Steps, planned: range
    ) -> Tensor:
        held, sent = range(planned.start, min(planned.stop, self._end)), None
        if self._counts is not None:
            sent = torch.arange(held.start, held.stop, device=self.tokens.device) < self._counts[..., None]
        return codebooks.decode(self.tokens[..., held.start : held.stop], steps, held, sent)


class SearchingCoder(ResidualCoder):
    """The encoder's end. It finds the tokens of `stages` stages, and decodes them as the decoder will."""

    def __init__(self, guide: Tensor, stages: int, beam: int, tokens_only: bool) -> None:
        super().__init__(guide[..., :0])
        self._end, self._beam, self._tokens_only = stages, beam, tokens_only

    def _exchange(
        self, codebooks: DetailCodebooks, target: Tensor | None, steps: Steps, planned: range
    ) -> Tensor:
        assert target is not None
        # The search always covers all the planned stages, so that fewer tokens are exactly a prefix of more.
        found = codebooks.encode(target, steps, planned, self._beam)
        self.tokens = torch.cat([self.tokens, found[..., : self._end - planned.start]], -1)
        if self._tokens_only and not self.left:
            return target  # nothing will read it
        return super()._exchange(codebooks, target, steps, planned)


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
    def plan(self, posterior: Posterior, stages: int) -> tuple[Round, Tensor]:
        """Allocates the bits of this many stages. Also returns the nats that each spends on a coefficient."""
        log_weight = self.masking(posterior.mean, posterior.log_variance)
        rate, water = allocate_bits(posterior.log_variance + log_weight, stages, self.config)
        return Round(posterior, water, log_weight, self.focused), rate

    def code(
        self, posterior: Posterior, rate: Tensor, stages: int, coder: ResidualCoder, target: Tensor | None
    ) -> Posterior:
        spent = rate * coder.received(stages)
        error = None if target is None else target - posterior.mean
        step = coder.code(self.codebooks, error, posterior.log_variance, rate, stages)
        return posterior.after(step, spent)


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
        whole = Posterior.before_detail(prior, self.config.coded_bins)
        posterior, hidden = whole.within(focus), prior.hidden
        focused_target = None if target is None else focus.take(target)
        rounds: list[Round] = []
        # A round's rates follow from the plan, not from the tokens at hand, so any prefix decodes.
        for index, (stages, planned) in enumerate(self.config.rounds):
            if not coder.left:
                break
            if index:
                refiner = self.refiners[min(index, len(self.refiners)) - 1]
                refined, seen = refiner(posterior, hidden, level, state.of(index))
                # A graph cannot stop where its tokens do, so it undoes the later refiners.
                if isinstance(has_round := coder.received(stages) > 0, Tensor):
                    refined.mean = refined.mean.where(has_round, posterior.mean)
                    refined.log_variance = refined.log_variance.where(has_round, posterior.log_variance)
                    seen = seen.where(has_round[..., 0], hidden)
                posterior, hidden = refined, seen
            if index < self.config.focused_rounds:
                round_, rate = self.narrow.plan(posterior, planned)
                posterior = self.narrow.code(posterior, rate, stages, coder, focused_target)
            else:
                round_, rate = self.wide.plan(whole.updated(focus, posterior), planned)
                whole = self.wide.code(round_.before, rate, stages, coder, target)
                posterior = whole.within(focus)
            rounds.append(round_)
        return Detail(whole, posterior, hidden, rounds)


class OpenLoopModel(SpectralModel):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.rounds = Rounds(config)
        self.finisher = Refiner(config)
        self.noise = Noise(config)
        self.shaper = Shaper(config, SHAPER_BANDS, extra_outputs=1)

    @property
    def context_frames(self) -> int:
        return self.context_with(len(self.config.rounds))

    def encode(
        self,
        audio: Tensor,
        codebooks: int,
        state: StreamingState,
        beam: int = 1,
        counts: Tensor | None = None,
    ) -> Tensor:
        return self.analyse(audio, codebooks, state, beam, tokens_only=True)[0].tokens

    def analyse(
        self, audio: Tensor, codebooks: int, state: StreamingState, beam: int = 1, tokens_only: bool = False
    ) -> tuple[Encoding, Prior, Detail]:
        """Encodes, and keeps every step on the way. With `tokens_only`, the last tokens are not decoded."""
        analysis = self.encode_guide(audio, codebooks, state)
        guide = analysis.guide
        target = guide.prior.rotated(analysis.spectrum)
        coder = SearchingCoder(analysis.tokens, codebooks - analysis.tokens.shape[-1], beam, tokens_only)
        error = self.envelope.error(guide.prior, power_of(target))
        prior, detail = self._code(guide, coder, state, error, target[..., 0, :, : self.config.coded_bins])
        tokens = torch.cat([analysis.tokens, coder.tokens], -1)
        return Encoding(tokens, analysis, target, error, detail.rounds), prior, detail

    def decode(
        self,
        tokens: Tensor,
        channels: int,
        state: StreamingState,
        counts: Tensor | None = None,
        latent: Tensor | None = None,
    ) -> Tensor:
        """All of a stream's `counts` must be equal."""
        guide, first = self.decode_guide(tokens, channels, state, counts, latent), self.config.guide_tokens
        coder = ResidualCoder(tokens[..., first:], None if counts is None else counts - first)
        prior, detail = self._code(guide, coder, state)
        return self.synthesise(guide, prior, detail, state)[0]

    def _code(
        self,
        guide: Guide,
        coder: ResidualCoder,
        state: StreamingState,
        envelope_error: Tensor | None = None,
        target: Tensor | None = None,
    ) -> tuple[Prior, Detail]:
        prior = guide.prior
        if coder.left:
            prior = self.envelope(prior, partial(coder.code, stages=self.envelope.stages), envelope_error)
        return prior, self.rounds(prior, guide.level, guide.focus, coder, state.of("rounds"), target)

    def synthesise(
        self, guide: Guide, prior: Prior, detail: Detail, state: StreamingState
    ) -> tuple[Tensor, Tensor]:
        """Audio, and the shaper's log odds [batch, channels, frames] that each speaker is unused."""
        level = guide.level
        finished, hidden = self.finisher(detail.focused, detail.hidden, level, state.of("finisher"))
        batch, channels, frames, _ = hidden.shape
        noise = self.noise(channels, state.positions(batch, frames, hidden.device))
        audio = self.sample(
            detail.whole.updated(guide.focus, finished), prior, noise, level, level.audible, state
        )

        state = state.of("shaper")
        spectrum, power = self.shaper.cells(audio, level, state.of("input"))
        log_gain, _, extra = self.shaper.predict(power, hidden, prior.ripple, state)
        unused = 2 * extra[..., 0] - 4
        # A silent frame's first cells hold the end of the sound before it, which must pass as it is.
        gain = (log_gain * level.audible[..., None, None]).exp()
        if not self.training:
            gate = (2 - unused).clamp(0, 1)
            gain = gain * torch.lerp(state.of("gate").delay(gate, -1), gate, level.audible)[..., None, None]
        return self.shaper.shaped(spectrum, gain, state), unused
