"""What both spectral models share: audio to the guide's tokens and prior, and a posterior back to audio."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.model.base import Model
from vcnac.model.config import ModelConfig
from vcnac.model.layers import CausalBlock, exp
from vcnac.model.skeleton import ConcatenatingSkeleton, Skeleton
from vcnac.model.spectral.envelope import Envelope
from vcnac.model.spectral.guide import GuideDecoder, GuideEncoder, Prior
from vcnac.model.spectral.header import LEVEL_CONTEXT, Focus, Level, choose_focus, held, measure_level
from vcnac.model.spectral.refiners import Posterior, Round
from vcnac.model.spectral.transforms import CELL_HOP, MDCT, bounded, power_of, rotate
from vcnac.model.state import StreamingState


@dataclass
class Guide:
    """What the guide tokens tell both ends."""

    level: Level
    focus: Focus
    latent: Tensor
    """Quantised."""
    prior: Prior
    lost_for: Tensor
    """[batch, frames]: 0 for a frame that has tokens, else how far it lies into its gap."""


@dataclass
class Analysis:
    """What only the encoder knows of a chunk, before any envelope or detail."""

    tokens: Tensor
    """The guide's."""
    latent: Tensor
    """Before it is quantised."""
    guide: Guide
    spectrum: Tensor
    """MDCT and MDST of the speakers, divided by the level."""
    speaker_power: Tensor
    """[batch, channels, frames, subframes], divided by the level."""
    ripple: Tensor
    """What the prior's `ripple` should be."""
    vq_losses: Tensor
    """The RVQ's commitment and codebook losses."""


@dataclass
class Encoding:
    """The steps that led to a chunk's tokens, kept for the training losses."""

    tokens: Tensor
    analysis: Analysis
    target: Tensor
    """The spectrum, rotated by the prior's angle. Detail stages code its MDCT."""
    envelope_error: Tensor
    rounds: list[Round]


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
        self.envelope = Envelope(config, config.envelope_tokens)

    def context_with(self, refiners: int) -> int:
        """The frames that the guide, this many refiners and the shaper look back."""
        blocks = self.config.stream_blocks + refiners + 1
        return max(LEVEL_CONTEXT, self.skeleton.context_frames) + blocks * CausalBlock.LAGS + refiners + 2

    def encode_latent(self, audio: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        analysis = self.encode_guide(audio, self.config.guide_tokens, state)
        return analysis.tokens, analysis.latent

    def encode_guide(
        self, audio: Tensor, codebooks: int, state: StreamingState, counts: Tensor | None = None
    ) -> Analysis:
        config, spectrum = self.config, self.mdct(audio)
        power = power_of(spectrum)
        together = power.sum(1).mean(-2)
        level_index, place = measure_level(together, config), choose_focus(together, config)
        (level, lost_for), focus = self._level(level_index, counts, state), Focus(place[:, None], config)
        spectrum = spectrum * (1 / level.amplitude[..., None])
        speaker_power = power.mean(-1) / level.amplitude[..., 0].square()
        ripple = self.stream_encoder.ripple(audio, level)

        branches = self.stream_encoder(spectrum, speaker_power, ripple, level, state.of("stream_encoder"))
        latent = self.skeleton.fuse(branches, state)
        tokens, quantised, vq_losses = self.skeleton.quantiser(latent, codebooks, counts)
        first = (level_index * config.focus_places + place) * config.first_stage_entries + tokens[..., 0]
        tokens = torch.cat([first[..., None], tokens[..., 1:]], -1)
        prior = self.prior(quantised, audio.shape[1], level, focus, state)
        guide = Guide(level, focus, quantised, prior, lost_for)
        return Analysis(tokens, latent, guide, spectrum, speaker_power, ripple, vq_losses)

    def decode_guide(
        self,
        tokens: Tensor,
        channels: int,
        state: StreamingState,
        counts: Tensor | None = None,
        latent: Tensor | None = None,
    ) -> Guide:
        config = self.config
        places, entries = config.focus_places, config.first_stage_entries
        header = tokens[..., 0] // entries
        level, lost_for = self._level(header // places, counts, state)
        focus = Focus(header[:, None] % places, config)
        entry_numbers = torch.cat([tokens[..., :1] % entries, tokens[..., 1 : config.guide_tokens]], -1)
        latent = self.skeleton.quantiser.decode(entry_numbers, counts) if latent is None else latent
        return Guide(level, focus, latent, self.prior(latent, channels, level, focus, state), lost_for)

    def _level(self, index: Tensor, counts: Tensor | None, state: StreamingState) -> tuple[Level, Tensor]:
        """A lost frame keeps the level before it, and a gap fades ever faster."""
        lost_for = torch.zeros_like(index)
        if self.varies_counts:
            index, lost_for = held(
                index, torch.ones_like(index) if counts is None else counts, state.of("held")
            )
            index = (index - (lost_for - 1).square() // 4).clamp(min=0)
        return Level.from_index(index, self.config, state), lost_for

    def prior(
        self, latent: Tensor, channels: int, level: Level, focus: Focus, state: StreamingState
    ) -> Prior:
        branches = self.skeleton.split(latent, channels, state)
        return self.stream_decoder(branches, level, focus, state.of("stream_decoder"))

    def sample(
        self,
        posterior: Posterior,
        prior: Prior,
        noise: Tensor,
        level: Level,
        audible: Tensor,
        state: StreamingState,
    ) -> Tensor:
        """The speakers' audio: the posterior's mean, and noise for what it leaves open."""
        uncoded = bounded(prior.log_variance[..., self.config.coded_bins :])
        deviation = exp(torch.cat([posterior.log_variance, uncoded], -1), 0.5)
        mean = F.pad(posterior.mean, (0, uncoded.shape[-1]))
        rotated = torch.addcmul(mean, deviation, noise, value=self.config.noise_fill)
        speakers = rotate(rotated, prior.angle, inverse=True) * (level.amplitude * audible[..., None, None])
        return self.mdct.inverse(speakers, audible, state.of("mdct"))
