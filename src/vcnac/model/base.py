"""What the codec needs of a model, of whichever kind."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from vcnac.model.config import ModelConfig
from vcnac.model.state import StreamingState


class Model(nn.Module, ABC):
    """Works on consecutive chunks of whole frames. A frame whose tokens are all 0 is silence."""

    margin: int
    """Samples that `encode` needs on each side of its frames."""
    latency: int
    """Samples by which `decode` runs late."""
    renders_layouts: bool
    """Whether `decode` can make another number of channels than was encoded."""
    varies_counts = False
    """Whether each frame may have its own number of tokens."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.max_codebooks = config, config.max_codebooks

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def initialise(self) -> None:
        """Improves on the layers' random start. Loading a model skips this."""

    @property
    @abstractmethod
    def context_frames(self) -> int:
        """How many earlier frames of tokens a frame of audio can depend on."""

    @abstractmethod
    def encode(
        self,
        audio: Tensor,
        codebooks: int,
        state: StreamingState,
        beam: int = 1,
        counts: Tensor | None = None,
    ) -> Tensor:
        """Audio [batch, channels, whole frames plus two margins] to tokens [batch, frames, codebooks].

        Detail stages, if the model has them, keep `beam` candidates while they search. With `counts`
        [batch, frames], which needs `varies_counts`, each frame gets that many tokens and then zeros.
        """

    @abstractmethod
    def encode_latent(self, audio: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        """As `encode`, as far as the RVQ: its tokens, and the latent [batch, frames, width] that it got."""

    @abstractmethod
    def decode(
        self,
        tokens: Tensor,
        channels: int,
        state: StreamingState,
        counts: Tensor | None = None,
        latent: Tensor | None = None,
    ) -> Tensor:
        """Tokens [batch, frames, codebooks] to audio [batch, channels, whole frames], `latency` late.

        A `latent` [batch, frames, width] stands in for the sum of the RVQ's vectors, and receives gradients.
        """
