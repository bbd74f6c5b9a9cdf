"""The whole path of the spectral model, from audio to tokens and back."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.model.base import Model
from vcnac.model.config import ModelConfig
from vcnac.model.layers import CausalBlock, exp
from vcnac.model.skeleton import ConcatenatingSkeleton, Skeleton
from vcnac.model.spectral.codebooks import ResidualCoder, SearchingCoder
from vcnac.model.spectral.detail import Detail, Refiner, Rounds
from vcnac.model.spectral.envelope import Envelope
from vcnac.model.spectral.guide import GuideDecoder, GuideEncoder, Prior
from vcnac.model.spectral.header import LEVEL_CONTEXT, Focus, Level, choose_focus, measure_level
from vcnac.model.spectral.panning import rotate
from vcnac.model.spectral.texture import Noise, Shaper
from vcnac.model.spectral.transforms import CELL_HOP, MDCT, bounded, power_of
from vcnac.model.state import StreamingState


@dataclass
class Encoding:
    """The steps that led to a chunk's tokens, kept for the training losses."""

    tokens: Tensor
    level: Level
    focus: Focus
    spectrum: Tensor
    """MDCT and MDST of the speakers, divided by the level."""
    target: Tensor
    """The same, rotated by the prior's angle. Detail stages code its MDCT."""
    ripple: Tensor
    """What the prior's `ripple` should be."""
    latent: Tensor
    """Quantised."""
    vq_losses: Tensor
    """The RVQ's commitment and codebook losses."""
    prior: Prior
    envelope_error: Tensor
    corrected: Prior
    """After the envelope tokens."""
    detail: Detail


class SpectralModel(Model):
    margin = MDCT.MARGIN
    latency = MDCT.MARGIN + CELL_HOP
    renders_layouts = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.mdct = MDCT()
        self.stream_encoder = GuideEncoder(config)
        skeleton = ConcatenatingSkeleton if config.concatenate else Skeleton
        entries = [config.first_stage_entries, *config.codebook_sizes[1 : config.guide_tokens]]
        self.skeleton = skeleton(config, entries)
        self.stream_decoder = GuideDecoder(config)
        self.envelope = Envelope(config)
        self.rounds = Rounds(config)
        self.finisher = Refiner(config)
        self.noise = Noise(config)
        self.shaper = Shaper(config)

    @property
    def context_frames(self) -> int:
        refinements = len(self.config.rounds)
        blocks = self.config.stream_blocks + refinements + 1
        guide = max(LEVEL_CONTEXT, self.skeleton.context_frames)
        return guide + blocks * CausalBlock.LAGS + refinements + 2

    def encode(self, audio: Tensor, codebooks: int, state: StreamingState, beam: int = 1) -> Tensor:
        return self.analyse(audio, codebooks, state, beam, tokens_only=True).tokens

    def analyse(
        self, audio: Tensor, codebooks: int, state: StreamingState, beam: int = 1, tokens_only: bool = False
    ) -> Encoding:
        """Encodes, and keeps every step on the way. With `tokens_only`, the last tokens are not decoded."""
        config, spectrum = self.config, self.mdct(audio)
        power = power_of(spectrum)
        together = power.sum(1).mean(-2)
        level_index, place = measure_level(together, config), choose_focus(together, config)
        level, focus = Level.from_index(level_index, config, state), Focus(place[:, None], config)
        spectrum = spectrum * (1 / level.amplitude[..., None])
        speaker_power = power.mean(-1) / level.amplitude[..., 0].square()
        ripple = self.stream_encoder.ripple(audio, level)

        branches = self.stream_encoder(spectrum, speaker_power, ripple, level, state.of("stream_encoder"))
        guide, latent, vq_losses = self.skeleton.quantiser(self.skeleton.fuse(branches, state), codebooks)
        first = (level_index * config.focus_places + place) * config.first_stage_entries + guide[..., 0]

        prior = self.prior(latent, audio.shape[1], level, focus, state)
        target = prior.rotated(spectrum)
        coder = SearchingCoder(guide, codebooks - guide.shape[-1], beam, tokens_only)
        error = self.envelope.error(prior, power_of(target))
        corrected = self.envelope(prior, coder, error)
        detail = self.rounds(
            corrected, level, focus, coder, state.of("rounds"), target[..., 0, :, : config.coded_bins]
        )
        tokens = torch.cat([first[..., None], guide[..., 1:], coder.tokens], -1)
        return Encoding(
            tokens,
            level,
            focus,
            spectrum,
            target,
            ripple,
            latent,
            vq_losses,
            prior,
            error,
            corrected,
            detail,
        )

    def decode(self, tokens: Tensor, channels: int, state: StreamingState) -> Tensor:
        config = self.config
        places, entries = config.focus_places, config.first_stage_entries
        guide, rest = tokens.tensor_split([config.guide_tokens], -1)
        header = guide[..., 0] // entries
        level = Level.from_index(header // places, config, state)
        focus = Focus(header[:, None] % places, config)
        latent = self.skeleton.quantiser.decode(torch.cat([guide[..., :1] % entries, guide[..., 1:]], -1))

        coder = ResidualCoder(rest)
        prior = self.envelope(self.prior(latent, channels, level, focus, state), coder)
        detail = self.rounds(prior, level, focus, coder, state.of("rounds"))
        return self.synthesise(detail, prior, level, focus, state)[0]

    def prior(
        self, latent: Tensor, channels: int, level: Level, focus: Focus, state: StreamingState
    ) -> Prior:
        branches = self.skeleton.split(latent, channels, state)
        return self.stream_decoder(branches, level, focus, state.of("stream_decoder"))

    def synthesise(
        self, detail: Detail, prior: Prior, level: Level, focus: Focus, state: StreamingState
    ) -> tuple[Tensor, Tensor]:
        """Audio, and the shaper's log odds that each speaker is unused."""
        finished, hidden = self.finisher(detail.focused, detail.hidden, level, state.of("finisher"))
        uncoded = bounded(prior.log_variance[..., self.config.coded_bins :])
        log_variance = torch.cat([focus.put(detail.whole.log_variance, finished.log_variance), uncoded], -1)
        mean = F.pad(focus.put(detail.whole.mean, finished.mean), (0, uncoded.shape[-1]))
        batch, channels, frames, _ = hidden.shape
        noise = self.noise(channels, state.positions(batch, frames, hidden.device))
        rotated = torch.addcmul(mean, exp(log_variance, 0.5), noise, value=self.config.noise_fill)

        gain = level.amplitude * level.audible[..., None, None]
        speakers = rotate(rotated, prior.angle, inverse=True) * gain
        audio = self.mdct.inverse(speakers, level.audible, state.of("mdct"))
        return self.shaper(audio, hidden, prior.ripple, level, state.of("shaper"))
