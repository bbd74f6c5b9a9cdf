"""The `default` model, from audio to tokens and back.

    audio -> MDCT -> level and focus --------------------------------------> first token, upper 7 bits
                  -> streams -> fuse -> RVQ -------------------------------> guide tokens
                     forecast <- streams <- split <-'
                  -> the forecast's error in each band --------------------> envelope tokens
                  -> a few rounds of: share out bits, code, refine --------> detail tokens
    audio <- shape <- inverse MDCT <- fill with noise <- refine

The encoder holds the decoder's belief about the spectrum and codes what that belief still gets wrong, so
the two run the same rounds. Every layer is causal and keeps its history in a `Past`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.dsp.rates import FIRST_TOKEN_BITS, TOKEN_BITS
from vcnac.model.base import Model
from vcnac.model.belief import bounded
from vcnac.model.config import ModelConfig
from vcnac.model.encoding import Encoding
from vcnac.model.envelope import Envelope
from vcnac.model.focus import CODED_BINS, PLACES, Focus, choose_focus
from vcnac.model.guide import Forecast, GuideDecoder, GuideEncoder
from vcnac.model.layers import CausalBlock, exp
from vcnac.model.level import CONTEXT_FRAMES, LEVELS, Level, measure_level
from vcnac.model.link import Link, SearchingLink
from vcnac.model.panning import turn
from vcnac.model.past import Past
from vcnac.model.refiner import Refiner
from vcnac.model.rounds import Detail, Rounds
from vcnac.model.skeleton import ConcatenatingSkeleton, Skeleton
from vcnac.model.texture import Noise, Shaper
from vcnac.model.transforms import BINS, CELL_HOP, MDCT, power_of

SHAPES = 2**FIRST_TOKEN_BITS // (LEVELS * PLACES)
"""The first codebook is every level and focus times this many entries of the first RVQ stage."""
NOISE_FILL = 0.7
"""Of the deviation that is left. Noise at full strength would double the error."""


class SpectralModel(Model):
    margin = MDCT.MARGIN
    latency = MDCT.MARGIN + CELL_HOP
    renders_layouts = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.mdct = MDCT()
        self.stream_encoder = GuideEncoder(config)
        skeleton = ConcatenatingSkeleton if config.concatenate else Skeleton
        self.skeleton = skeleton(config, [SHAPES] + [2**TOKEN_BITS] * (config.guide_tokens - 1))
        self.stream_decoder = GuideDecoder(config)
        self.envelope = Envelope(config)
        self.rounds = Rounds(config)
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
        return self.analyse(audio, codebooks, past, beam, tokens_only=True).tokens

    def analyse(
        self, audio: Tensor, codebooks: int, past: Past, beam: int = 1, tokens_only: bool = False
    ) -> Encoding:
        """Encodes, and keeps every step on the way. With `tokens_only`, the last tokens are not decoded."""
        spectrum = self.mdct(audio)
        power = power_of(spectrum)
        together = power.sum(1).mean(-2)
        level_index, place = measure_level(together), choose_focus(together)
        level, focus = Level.from_index(level_index, past), Focus(place[:, None])
        spectrum = spectrum * (1 / level.amplitude[..., None])
        speaker_power = power.mean(-1) / level.amplitude[..., 0].square()
        ripple = self.stream_encoder.ripple(audio, level)

        streams = self.stream_encoder(spectrum, speaker_power, ripple, level, past)
        guide, latent, misfits = self.skeleton.quantiser(self.skeleton.fuse(streams, past), codebooks)
        first = (level_index * PLACES + place) * SHAPES + guide[..., 0]

        forecast = self.forecast(latent, audio.shape[1], level, focus, past)
        target = forecast.turned(spectrum)
        link = SearchingLink(guide, codebooks - guide.shape[-1], beam, tokens_only)
        error = self.envelope.error(forecast, power_of(target))
        corrected = self.envelope(forecast, link, error)
        detail = self.rounds(corrected, level, focus, link, past, target[..., 0, :, :CODED_BINS])
        tokens = torch.cat([first[..., None], guide[..., 1:], link.tokens], -1)
        return Encoding(
            tokens,
            level,
            focus,
            spectrum,
            target,
            ripple,
            latent,
            misfits,
            forecast,
            error,
            corrected,
            detail,
        )

    def decode(self, tokens: Tensor, channels: int, past: Past) -> Tensor:
        guide, rest = tokens.tensor_split([self.config.guide_tokens], -1)
        header = guide[..., 0] // SHAPES
        level, focus = Level.from_index(header // PLACES, past), Focus(header[:, None] % PLACES)
        latent = self.skeleton.quantiser.decode(torch.cat([guide[..., :1] % SHAPES, guide[..., 1:]], -1))

        link = Link(rest)
        forecast = self.envelope(self.forecast(latent, channels, level, focus, past), link)
        detail = self.rounds(forecast, level, focus, link, past)
        return self.synthesise(detail, forecast, level, focus, past)[0]

    def forecast(self, latent: Tensor, channels: int, level: Level, focus: Focus, past: Past) -> Forecast:
        return self.stream_decoder(self.skeleton.split(latent, channels, past), level, focus, past)

    def synthesise(
        self, detail: Detail, forecast: Forecast, level: Level, focus: Focus, past: Past
    ) -> tuple[Tensor, Tensor]:
        """Audio, and the shaper's log odds that each speaker is unused."""
        finished, state = self.finisher(detail.focused, detail.state, level, past)
        uncoded = bounded(forecast.log_variance[..., CODED_BINS:])
        log_variance = torch.cat([focus.put(detail.whole.log_variance, finished.log_variance), uncoded], -1)
        mean = F.pad(focus.put(detail.whole.mean, finished.mean), (0, BINS - CODED_BINS))
        _, channels, frames, _ = state.shape
        noise = self.noise(channels, past.first_frame, frames)
        streams = torch.addcmul(mean, exp(log_variance, 0.5), noise, value=NOISE_FILL)

        gain = level.amplitude * level.audible[..., None, None]
        audio = self.mdct.inverse(turn(streams, forecast.angle, back=True) * gain, level.audible, past)
        return self.shaper(audio, state, forecast.ripple, level, past)
