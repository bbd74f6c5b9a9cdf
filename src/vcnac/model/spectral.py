"""The `default` model, from audio to tokens and back.

    audio -> MDCT -> level ------------------------------------------------> first token, upper 5 bits
                  -> streams -> fuse -> RVQ -------------------------------> guide tokens
                     forecast <- streams <- split <-'
                  -> the forecast's error in each band --------------------> envelope tokens
                  -> a few rounds of: share out bits, code, refine --------> detail tokens
    audio <- shape <- inverse MDCT <- fill with noise <- refine

The encoder holds the decoder's belief about the spectrum and codes what that belief still gets wrong, so
the two run the same rounds. Every layer is causal and keeps its history in a `Past`.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.allocation import Audibility, water_fill
from vcnac.model.base import Model
from vcnac.model.belief import CODED_BINS, Belief, bounded
from vcnac.model.config import ModelConfig
from vcnac.model.detail import MAX_STAGE_NATS, DetailCodebooks
from vcnac.model.encoding import Encoding, Round
from vcnac.model.envelope import Envelope
from vcnac.model.guide import Forecast, StreamDecoder, StreamEncoder
from vcnac.model.layers import CausalBlock, exp
from vcnac.model.level import CONTEXT_FRAMES, LEVELS, Level, measure_level
from vcnac.model.link import Link
from vcnac.model.panning import turn
from vcnac.model.past import Past
from vcnac.model.refiner import Refiner
from vcnac.model.skeleton import ConcatenatingSkeleton, Skeleton
from vcnac.model.texture import Noise, Shaper
from vcnac.model.transforms import BINS, CELL_HOP, MDCT, power_of
from vcnac.rates import FIRST_TOKEN_BITS, MAX_CODEBOOKS, TOKEN_BITS

SHAPES = 2**FIRST_TOKEN_BITS // LEVELS
"""The first codebook is every level times this many entries of the first RVQ stage."""
NOISE_FILL = 0.7
"""Of the deviation that is left. Noise at full strength would double the error."""


class SpectralModel(Model):
    margin = MDCT.MARGIN
    latency = MDCT.MARGIN + CELL_HOP
    max_codebooks = MAX_CODEBOOKS
    renders_layouts = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.mdct = MDCT()
        self.stream_encoder = StreamEncoder(config)
        skeleton = ConcatenatingSkeleton if config.concatenate else Skeleton
        self.skeleton = skeleton(config, [SHAPES] + [2**TOKEN_BITS] * (config.guide_tokens - 1))
        self.stream_decoder = StreamDecoder(config)
        self.envelope = Envelope(config.width)
        self.audibility = Audibility()
        self.codebooks = DetailCodebooks(MAX_CODEBOOKS - config.guide_tokens)
        self.refiners = nn.ModuleList(Refiner(config) for _ in config.plans[0][1:])
        self.finisher = Refiner(config)
        self.noise = Noise()
        self.shaper = Shaper(config)

    @property
    def context_frames(self) -> int:
        refinements = len(self.config.rounds)
        blocks = self.config.stream_blocks + refinements + 1
        guide = max(CONTEXT_FRAMES, self.skeleton.context_frames)
        return guide + blocks * CausalBlock.LAGS + refinements + 2

    def encode(self, audio: Tensor, codebooks: int, past: Past, beam: int = 1) -> Tensor:
        return self.analyse(audio, codebooks, past, beam).tokens

    def analyse(self, audio: Tensor, codebooks: int, past: Past, beam: int = 1) -> Encoding:
        """Encodes, and keeps every step on the way."""
        spectrum = self.mdct(audio)
        level_index = measure_level(power_of(spectrum) / 2)
        level = Level.from_index(level_index, past)
        spectrum = spectrum * (1 / level.amplitude)
        ripple = self.stream_encoder.ripple(audio, level)

        latent = self.skeleton.fuse(self.stream_encoder(spectrum, ripple, level, past), past)
        guide, latent, misfits = self.skeleton.quantiser(latent, codebooks)
        guide = guide + F.pad(level_index[..., None] * SHAPES, (0, guide.shape[-1] - 1))

        forecast = self._forecast(latent, audio.shape[1], level, past)
        target = turn(spectrum, forecast.angle.detach())
        link = Link(self.codebooks, guide.new_zeros(*guide.shape[:2], codebooks - guide.shape[-1]), beam)
        envelope_error = self.envelope.error(forecast, power_of(target) / 2)
        corrected = self._correct_envelope(forecast, link, envelope_error)
        belief, rounds = self._detail(corrected, level, link, past, target.real[..., :CODED_BINS])
        tokens = torch.cat([guide, link.tokens], -1)
        return Encoding(
            tokens,
            level,
            spectrum,
            target,
            ripple,
            misfits,
            forecast,
            envelope_error,
            corrected,
            belief,
            rounds,
        )

    def decode(self, tokens: Tensor, channels: int, past: Past) -> Tensor:
        guide, detail = tokens.tensor_split([self.config.guide_tokens], -1)
        level = Level.from_index(guide[..., 0] // SHAPES, past)
        latent = self.skeleton.quantiser.decode(torch.cat([guide[..., :1] % SHAPES, guide[..., 1:]], -1))
        link = Link(self.codebooks, detail)
        forecast = self._correct_envelope(self._forecast(latent, channels, level, past), link)
        belief, _ = self._detail(forecast, level, link, past)
        return self.synthesise(self.finisher(belief, level, past), forecast, level, past)[0]

    def synthesise(
        self, belief: Belief, forecast: Forecast, level: Level, past: Past
    ) -> tuple[Tensor, Tensor]:
        """Audio, and the shaper's log odds that each speaker is unused."""
        _, channels, frames, _ = belief.state.shape
        log_variance = torch.cat([belief.log_variance, bounded(forecast.log_variance[..., CODED_BINS:])], -1)
        noise = NOISE_FILL * self.noise(channels, past.first_frame, frames)
        streams = torch.addcmul(F.pad(belief.mean, (0, BINS - CODED_BINS)), exp(log_variance, 0.5), noise)
        gain = level.amplitude * level.audible[..., None, None]
        audio = self.mdct.inverse(turn(streams, forecast.angle, back=True) * gain, level.audible, past)
        return self.shaper(audio, belief.state, forecast.ripple, level, past)

    @torch.no_grad()
    def plan(self, belief: Belief, stages: int) -> Round:
        """Shares out the bits of this many stages."""
        log_weight = self.audibility(belief)
        rate, water = self._share_out(belief.log_variance + log_weight, stages)
        return Round(belief, rate, water - log_weight)

    def _forecast(self, latent: Tensor, channels: int, level: Level, past: Past) -> Forecast:
        return self.stream_decoder(self.skeleton.split(latent, channels, past), level, past)

    def _correct_envelope(self, forecast: Forecast, link: Link, error: Tensor | None = None) -> Forecast:
        if not link.left:
            return forecast
        stages, log_variance = self.config.envelope_tokens, self.envelope.log_variance(forecast).detach()
        rate, _ = self._share_out(log_variance, stages)
        return self.envelope.corrected(forecast, link.carry(error, log_variance, rate, stages))

    def _detail(
        self, forecast: Forecast, level: Level, link: Link, past: Past, target: Tensor | None = None
    ) -> tuple[Belief, list[Round]]:
        log_variance = bounded(forecast.log_variance[..., :CODED_BINS])
        nothing = torch.zeros_like(log_variance)
        belief = Belief(nothing, log_variance, nothing, forecast.state)
        rounds: list[Round] = []
        # A round's rates follow from the plan, not from the tokens at hand, so any prefix decodes.
        for stages, planned in self.config.rounds:
            if not link.left:
                break
            if rounds:
                belief = self.refiners[min(len(rounds), len(self.refiners)) - 1](belief, level, past)
            rounds.append(self.plan(belief, planned))
            rate, error = rounds[-1].rate, None if target is None else target - belief.mean
            spent = rate * min(stages, link.left)
            # The stages make up for whatever the mean lacks, which its gradient would not know.
            belief = replace(
                belief,
                mean=belief.mean.detach() + link.carry(error, belief.log_variance, rate, stages),
                log_variance=belief.log_variance.sub(spent, alpha=2),
                spent=belief.spent + spent,
            )
        return belief, rounds

    def _share_out(self, importance: Tensor, stages: int) -> tuple[Tensor, Tensor]:
        nats, water = water_fill(importance, stages * self.config.stage_nats)
        return nats.div_(stages).clamp_(max=MAX_STAGE_NATS), water
