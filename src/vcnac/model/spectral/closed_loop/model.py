"""The path of `v2`, from audio to tokens and back. The encoder runs the whole decoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.dsp.rates import DEFAULT_CODEBOOKS
from vcnac.dsp.samples import MAX_PEAK
from vcnac.model.config import ModelConfig
from vcnac.model.spectral.closed_loop.attacks import Attacks
from vcnac.model.spectral.closed_loop.balance import SPEAKERS, Balance
from vcnac.model.spectral.closed_loop.gains import CodedShaper, Shaping, Unshaped
from vcnac.model.spectral.closed_loop.limiter import Limiter
from vcnac.model.spectral.closed_loop.peaks import Peaks
from vcnac.model.spectral.closed_loop.plans import LAYOUT_NUMBERS, FrameTokens, Labels, Plans, per_frame
from vcnac.model.spectral.closed_loop.post_filter import PostFilter, Unfiltered
from vcnac.model.spectral.closed_loop.pulses import Pitch
from vcnac.model.spectral.closed_loop.rounds import Budget, GroupedRounds, WholeRounds
from vcnac.model.spectral.detail import MaskingRule
from vcnac.model.spectral.envelope import Envelope
from vcnac.model.spectral.guide import Prior
from vcnac.model.spectral.header import HOLD_FRAMES, held
from vcnac.model.spectral.model import Analysis, Encoding, Guide, SpectralModel
from vcnac.model.spectral.refiners import Posterior, Refiner, Round, Tracker
from vcnac.model.spectral.texture import SparseNoise
from vcnac.model.spectral.transforms import power_of, without_offset
from vcnac.model.state import StreamingState

SILENT_SPEAKER = 1e-8
"""Power relative to the frame's level."""
TOKENS_TO_SPARE = 10
"""With no more than this after the guide's, an attack token costs more than it mends."""


@dataclass
class Source:
    """What only the encoder has."""

    audio: Tensor
    analysis: Analysis
    plan: Tensor
    """[batch, frames]: the one that it chose."""


@dataclass
class Envelopes:
    """What both ends know before the plan."""

    prior: Prior
    active: Tensor
    """[batch, channels, frames]: 0 for a speaker that is silent."""
    live: Tensor
    """[batch, channels, frames, 1, 1]: the same for the rotated channels."""
    extra_tokens: Tensor
    """[batch, frames]: how many peak and attack tokens there are."""
    attacks: Tensor
    """[batch, frames]: the attack token, or -1."""
    has_peaks: Tensor
    """[batch, frames]"""
    peak_floor: Tensor
    at_peaks: Tensor
    """The least log variance that the peaks call for, and 1 for their coefficients."""
    target: Tensor | None
    error: Tensor | None
    """These two are the encoder's alone."""


@dataclass
class Pass:
    """One pass over a chunk's tokens. What each stage left, up to the post-filter."""

    guide: Guide
    envelopes: Envelopes
    second_envelope_error: Tensor | None
    rounds: list[Round]
    shaping: Shaping
    unfiltered: Unfiltered


class ClosedLoopModel(SpectralModel):
    varies_counts = True
    latency = SpectralModel.latency + PostFilter.LATENCY

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        assert config.closed_loop
        loop = self.loop = config.closed_loop
        self.plans, self.peaks, self.attacks = Plans(config, loop), Peaks(config, loop), Attacks(loop)
        self.extra_labels = Labels([0] + [56] * (loop.max_peaks + 1) + [12] * loop.max_peaks)
        """How many peak tokens there are, counted from `max_peaks + 1` if an attack token leads them."""
        stereo, surround = Labels([48] * 3 + [0], beside=self.extra_labels), Labels([20] * 63 + [0])
        self.speaker_labels = nn.ModuleDict({"2": stereo, "6": surround})
        """A bit for each speaker that sounds, in the last envelope token."""
        self.masking = MaskingRule(config, config.coded_bins)
        self.embed_plan = nn.Parameter(torch.zeros(config.width))

        most = [
            self.plans.most_tokens(self.max_codebooks, channels, self.plans.up_to())
            for channels in LAYOUT_NUMBERS
        ]
        envelope, *rounds, gains = map(max, *most)
        self.second_envelope = Envelope(config, envelope)
        whole = len(loop.whole_rounds)
        self.whole_rounds = WholeRounds(config, loop, rounds[:whole])
        self.grouped_rounds = GroupedRounds(config, loop)
        # One of each follows every whole round; the last two finish the spectrum after all the rounds.
        self.trackers = nn.ModuleList(Tracker(config.focus_bins) for _ in range(whole))
        self.refiners = nn.ModuleList(Refiner(config) for _ in range(whole))
        self.noise = SparseNoise(config)
        self.shaper = CodedShaper(config, loop, gains)
        self.balance = Balance(loop, self.shaper.bands)
        self.post_filter, self.limiter = PostFilter(config, loop), Limiter(config)

    @property
    def context_frames(self) -> int:
        own = HOLD_FRAMES + len(self.trackers) * Tracker.FRAMES + self.post_filter.context_frames
        return self.context_with(len(self.refiners)) + own

    def encode(
        self,
        audio: Tensor,
        codebooks: int,
        state: StreamingState,
        beam: int = 1,
        counts: Tensor | None = None,
    ) -> Tensor:
        return self.analyse(audio, codebooks, state, beam, counts)[0].tokens

    def encode_latent(self, audio: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        return super().encode_latent(without_offset(audio, state.of("offset")), state)

    def analyse(
        self,
        audio: Tensor,
        codebooks: int,
        state: StreamingState,
        beam: int = 1,
        counts: Tensor | None = None,
        planned: Tensor | None = None,
    ) -> tuple[Encoding, Pass]:
        """Encodes, and keeps every step on the way. Training cuts frames short of the tokens `planned`."""
        audio = without_offset(audio, state.of("offset"))
        analysis = self.encode_guide(audio, codebooks, state, counts)
        plans = self.plans.up_to(codebooks)[-1 if counts is None and planned is None else 0 :]
        coder = self._coder(F.pad(analysis.tokens, (0, codebooks - analysis.tokens.shape[-1])), counts, beam)
        plan = self.plans.chosen(coder.counts if planned is None else planned)
        result = self._code(analysis.guide, coder, plans, state, Source(audio, analysis, plan))
        target, error = result.envelopes.target, result.envelopes.error
        assert target is not None and error is not None
        return Encoding(coder.tokens, analysis, target, error, result.rounds), result

    def decode(
        self,
        tokens: Tensor,
        channels: int,
        state: StreamingState,
        counts: Tensor | None = None,
        latent: Tensor | None = None,
    ) -> Tensor:
        return self.synthesise(self.read(tokens, channels, state, counts, latent), state)[0]

    def read(
        self,
        tokens: Tensor,
        channels: int,
        state: StreamingState,
        counts: Tensor | None = None,
        latent: Tensor | None = None,
        plans: Sequence[int] | None = None,
    ) -> Pass:
        """The decoder's pass. Knowing which `plans` the frames can have saves work."""
        coder = self._coder(tokens, counts)
        return self._code(
            self.decode_guide(coder.tokens, channels, state, counts, latent), coder, plans, state
        )

    def synthesise(self, result: Pass, state: StreamingState) -> tuple[Tensor, Pitch]:
        audio = self.shaper.settled(result.shaping.spectrum, result.shaping.log_gain, state.of("shaper"))
        attacks, level = result.envelopes.attacks, result.guide.level
        limit = self.limiter(audio, level, result.unfiltered.counts, state.of("limiter"))
        audio, pitch = self.post_filter(audio, result.unfiltered, state.of("post_filter"))
        audio = audio * limit
        audio = audio * self.attacks.gain(audio, attacks, level, self.latency, state.of("attacks"))
        return audio.clamp(-MAX_PEAK, MAX_PEAK), pitch

    def _coder(self, tokens: Tensor, counts: Tensor | None, beam: int = 1) -> FrameTokens:
        counts = torch.full_like(tokens[..., 0], tokens.shape[-1]) if counts is None else counts
        return FrameTokens(tokens, counts, self.config.guide_tokens, beam)

    def _code(
        self,
        guide: Guide,
        coder: FrameTokens,
        plans: Sequence[int] | None,
        state: StreamingState,
        source: Source | None = None,
    ) -> Pass:
        """Every token after the guide's. The encoder finds them from the `source`; the decoder reads them."""
        envelopes = self._code_envelopes(guide.prior, coder, state, source)
        level, channels = guide.level, envelopes.active.shape[1]
        plan, most = self._settle_plan(coder, channels, plans, source)
        tokens, allowed = self.plans.parts(plan, channels), self.plans.labels.allowed(plan)
        prior, second_error = envelopes.prior, None
        if most[0]:
            prior, second_error = self._code_second_envelope(
                envelopes, coder, tokens[..., 0], most[0], allowed
            )
            allowed = allowed | (tokens[..., 0] > 0).flatten()[:, None]  # Its first token has named the plan.

        rate = (self.plans.totals[plan] / DEFAULT_CODEBOOKS).log()[:, None, :, None]
        # The envelope's bands are far wider than a peak, and may have pulled it down.
        prior = replace(prior.at_least(envelopes.peak_floor), hidden=prior.hidden + rate * self.embed_plan)
        posterior, hidden, rounds, openness = self._code_detail(
            guide, envelopes, prior, coder, tokens[..., 1:-1], most[1:-1], [allowed], state
        )

        # Seeded by the tokens, the noise is what the encoder measured wherever decoding begins.
        seeds, audible = coder.digest() + guide.lost_for, level.audible * envelopes.active
        decoded = self.sample(posterior, prior, self.noise(channels, seeds), level, audible, state)
        has_peaks = envelopes.has_peaks
        unshaped = Unshaped(hidden, prior.ripple, openness, has_peaks, envelopes.at_peaks, level, audible)
        wanted = source.audio[..., : -2 * self.margin] if source else None
        shaping = self._code_gains(decoded, unshaped, coder, tokens[..., -1], most[-1], state, wanted)
        unfiltered = Unfiltered(shaping.hidden, openness, level, audible, coder.counts, seeds, has_peaks)
        return Pass(guide, envelopes, second_error, rounds, shaping, unfiltered)

    def _settle_plan(
        self, coder: FrameTokens, channels: int, plans: Sequence[int] | None, source: Source | None
    ) -> tuple[Tensor, list[int]]:
        """Each frame's plan, and the most tokens that any frame has for each part of it."""
        # The next token names the plan. Without that token, both ends take the usual one.
        named = self.plans.labels.read(coder.peek())
        plan = source.plan.where(coder.left > 0, named) if source else named
        # Generated tokens may name a plan that has no use for so many.
        coder.counts = coder.counts.minimum(self.plans.most[plan])
        if plans is None:  # A GPU would have to wait for the values, and a graph must serve any.
            can_look = plan.is_cpu and not torch.compiler.is_exporting()
            plans = plan.unique().tolist() if can_look else self.plans.up_to()
        return plan, self.plans.most_tokens(coder.tokens.shape[-1], channels, plans)

    def _code_envelopes(
        self, prior: Prior, coder: FrameTokens, state: StreamingState, source: Source | None
    ) -> Envelopes:
        """The envelope tokens, which also name the speakers and announce an attack and peaks; then those."""
        channels = prior.hidden.shape[1]
        stages = self.plans.first(channels) - self.config.guide_tokens
        bits = 2 ** torch.arange(channels, device=coder.counts.device)[:, None]
        speakers = torch.ones_like(coder.counts)
        allowed = [speakers.new_ones((), dtype=torch.bool)] * stages
        if channels > 1:
            labels = cast(Labels, self.speaker_labels[str(channels)])
            speakers = labels.read(coder.peek(stages - 1))
            if source:
                sounding = (bits * (source.analysis.speaker_power.mean(-1) > SILENT_SPEAKER)).sum(1)
                speakers = sounding.where(coder.left >= stages, speakers)
                allowed[-1] = labels.allowed(speakers)
            speakers, _ = held(speakers, coder.counts, state.of("speakers"))
        active = (speakers[:, None] // bits % 2).float()
        prior, live = prior.given(active[..., None, None])

        label, with_attack = self.extra_labels.read(coder.peek()), self.peaks.most + 1
        found_attacks = found_peaks = None
        if source:
            analysis = source.analysis
            found_peaks, label = self.peaks.find(power_of(analysis.spectrum), prior)
            found_attacks, sharp = self.attacks.find(source.audio, analysis.guide.level, state.of("onsets"))
            label = (label + with_attack * (sharp & (coder.left > TOKENS_TO_SPARE))) * (coder.left > 0)
            allowed[0] = allowed[0] & self.extra_labels.allowed(label)
        # The envelope's error is what the peaks leave, so they are read first.
        has_attack, peaks = label // with_attack, label % with_attack
        coder.skip(stages)
        sent = coder.sent(has_attack, 1)
        attacks = coder.exchange(sent, found_attacks).where(sent, -1)[..., 0]
        coder.skip(has_attack)
        sent = coder.sent(peaks, self.peaks.most)
        floor, at_peaks = self.peaks(prior, coder.exchange(sent, found_peaks), sent)
        prior = prior.at_least(floor)
        coder.skip(-stages - has_attack)

        count = has_attack + peaks
        target = prior.rotated(source.analysis.spectrum) if source else None
        error = None if target is None else self.envelope.error(prior, power_of(target))
        wanted = torch.full_like(count, stages)
        code = partial(coder.code, wanted=wanted, stages=range(stages), allowed=allowed)
        prior = self.envelope(prior, code, error, live, stages)
        coder.skip(count)
        return Envelopes(prior, active, live, count, attacks, sent[..., 0], floor, at_peaks, target, error)

    def _code_second_envelope(
        self, envelopes: Envelopes, coder: FrameTokens, tokens: Tensor, most: int, allowed: Tensor
    ) -> tuple[Prior, Tensor | None]:
        """The corrected prior and, in the encoder, the error that the first envelope had left."""
        prior, target = envelopes.prior, envelopes.target
        error = None if target is None else self.second_envelope.error(prior, power_of(target))
        code = partial(coder.code, wanted=tokens, stages=range(most), allowed=[allowed])
        return self.second_envelope(prior, code, error, envelopes.live, per_frame(tokens.clamp(min=1))), error

    def _code_detail(
        self,
        guide: Guide,
        envelopes: Envelopes,
        prior: Prior,
        coder: FrameTokens,
        tokens: Tensor,
        most: list[int],
        allowed: list[Tensor],
        state: StreamingState,
    ) -> tuple[Posterior, Tensor, list[Round], Tensor]:
        """The rounds, of `tokens` [batch, frames, rounds] each. Also how open they left each band."""
        whole, bins = len(self.refiners), self.config.coded_bins
        # Peaks take their tokens from the whole rounds, the last first. The first keeps one for the plan.
        index = torch.arange(tokens.shape[-1], device=tokens.device)
        taken = (envelopes.extra_tokens[..., None] + index) // whole * (index < whole)
        tokens = (tokens - taken).maximum((index == 0).long())
        to_come = tokens.sum(-1, keepdim=True) - tokens.cumsum(-1) + tokens
        planned = to_come.minimum(self.loop.horizon * tokens).clamp(min=1)

        posterior, hidden = Posterior.before_detail(prior, bins), prior.hidden
        target = None if envelopes.target is None else envelopes.target[..., 0, :, :bins]
        # A peak is heard wherever it lies.
        emphasis = -envelopes.at_peaks * self.masking.bands.spread(self.masking.bias(hidden.shape[1]))
        rounds: list[Round] = []
        for number, limit in enumerate(most):
            if number >= whole and not limit:
                coder.skip(tokens[..., number:].sum(-1))
                break
            if 0 < number < whole:
                posterior, hidden = self._refined(number - 1, posterior, hidden, guide, state)
            kind, place = (
                (self.whole_rounds, number) if number < whole else (self.grouped_rounds, number - whole)
            )
            with torch.no_grad():
                log_weight = self.masking(posterior.mean, posterior.log_variance) + emphasis
                error = None if target is None else target - posterior.mean
                budget = Budget(
                    place, tokens[..., number], planned[..., number], limit, [] if number else allowed
                )
                step, spent, water = kind(coder, error, posterior.log_variance, log_weight, budget)
            rounds.append(Round(posterior, water, log_weight))
            posterior = posterior.after(step, spent)

        openness = self.shaper.openness(posterior, prior.angle)
        finished, hidden = self._refined(whole - 1, posterior, hidden, guide, state)
        return finished, hidden, rounds, openness

    def _code_gains(
        self,
        audio: Tensor,
        given: Unshaped,
        coder: FrameTokens,
        planned: Tensor,
        most: int,
        state: StreamingState,
        source: Tensor | None,
    ) -> Shaping:
        """A balance token comes before the gains, to outlast a cut, but is found after them."""
        if audio.shape[1] != SPEAKERS:
            return self.shaper(audio, given, coder, planned, most, state.of("shaper"), source)
        sent, left = coder.sent((given.has_peaks & (planned > 1)).long(), 1), coder.left
        taken = sent[..., 0].long()
        coder.skip(taken)
        shaping = self.shaper(audio, given, coder, planned - taken, most, state.of("shaper"), source)
        coder.skip(-left)
        trim = self.balance(shaping, coder, sent) * given.audible[..., None, None]
        return replace(shaping, log_gain=shaping.log_gain + trim)

    def _refined(
        self, number: int, posterior: Posterior, hidden: Tensor, guide: Guide, state: StreamingState
    ) -> tuple[Posterior, Tensor]:
        focused = posterior.within(guide.focus)
        tracked = self.trackers[number](focused, state.of("trackers").of(number))
        refined, hidden = self.refiners[number](tracked, hidden, guide.level, state.of("refiners").of(number))
        if number + 1 == len(self.refiners):
            refined = refined.without_comb(tracked)
        return posterior.updated(guide.focus, refined.near(focused)), hidden
