"""The paper's model, from audio to tokens and back.

    audio -> convolutions -> fuse -> RVQ -> tokens -> split into any layout -> convolutions -> audio

The convolutions see both ways, so each chunk is run with enough of its neighbours to be exact.
"""

import torch.nn.functional as F
from torch import Tensor

from vcnac.dsp.rates import FRAME_SAMPLES
from vcnac.model.base import Model
from vcnac.model.config import ModelConfig
from vcnac.model.skeleton import Skeleton
from vcnac.model.state import StreamingState
from vcnac.model.waveform.snake import REACH_FRAMES, mirror, snake_decoder, snake_encoder

INPUT_GAIN = 10
"""Brings ordinary audio to about unit size."""


class WaveformModel(Model):
    margin = latency = REACH_FRAMES * FRAME_SAMPLES
    renders_layouts = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.branch_channels = config.max_channels if config.concatenate else 1
        self.stream_encoder = snake_encoder(self.branch_channels, config.encoder_width, config.width)
        self.skeleton = Skeleton(config, config.codebook_sizes, self.renders_layouts)
        self.stream_decoder = snake_decoder(config.width, config.decoder_width, self.branch_channels)

    def initialise(self) -> None:
        mirror(self.stream_encoder, self.stream_decoder)
        self.skeleton.quantiser.start_as_identity()

    @property
    def context_frames(self) -> int:
        return REACH_FRAMES + self.skeleton.context_frames

    def encode(
        self,
        audio: Tensor,
        codebooks: int,
        state: StreamingState,
        beam: int = 1,
        counts: Tensor | None = None,
    ) -> Tensor:
        return self.encode_latent(audio, state)[0][..., :codebooks]

    def encode_latent(self, audio: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        latent = self.skeleton.fuse(self.analyse(audio)[:, :, REACH_FRAMES:-REACH_FRAMES], state)
        tokens = self.skeleton.quantiser(latent, self.max_codebooks)[0]
        frames = audio[..., self.margin : -self.margin].unflatten(-1, (-1, FRAME_SAMPLES))
        return tokens * frames.any(-1).any(1)[..., None], latent

    def decode(
        self,
        tokens: Tensor,
        channels: int,
        state: StreamingState,
        counts: Tensor | None = None,
        latent: Tensor | None = None,
    ) -> Tensor:
        audible = tokens.any(-1).float()[:, None, :, None]
        latent = self.skeleton.quantiser.decode(tokens) if latent is None else latent
        branches = self.split(latent, channels, state) * audible
        audio = self.synthesise(state.of("branches").prepend(branches, 2 * REACH_FRAMES, 2), channels)
        frames = audio[..., self.latency : -self.latency].unflatten(-1, (-1, FRAME_SAMPLES))
        audible = state.of("audible").prepend(audible, REACH_FRAMES, 2)[:, :, :-REACH_FRAMES]
        return (frames * audible).flatten(-2)

    def analyse(self, audio: Tensor) -> Tensor:
        """[batch, channels, samples] to branches. Only the channels present cost anything."""
        grouped = F.pad(audio, (0, 0, 0, -audio.shape[1] % self.branch_channels))
        features = self.stream_encoder(
            INPUT_GAIN * grouped.reshape(-1, self.branch_channels, audio.shape[-1])
        )
        return features.float().mT.unflatten(0, (len(audio), -1))

    def split(self, latent: Tensor, channels: int, state: StreamingState) -> Tensor:
        return self.skeleton.split(latent, -(-channels // self.branch_channels), state)

    def synthesise(self, branches: Tensor, channels: int) -> Tensor:
        audio = self.stream_decoder(branches.flatten(0, 1).mT).float()
        return audio.reshape(len(branches), -1, audio.shape[-1])[:, :channels]
