"""The kind and sizes of a model. They are stored with its weights."""

from dataclasses import dataclass

from vcnac.dsp.rates import CODEBOOK_CEILING, DEFAULT_CODEBOOKS
from vcnac.storage.settings import check_ranges

MAX_ROUNDS = 64


@dataclass(frozen=True)
class ModelConfig:
    streams: str = "spectral"
    """What each channel's branch works on. Or "waveform", as in the paper."""

    # The skeleton.
    width: int = 256
    attention_heads: int = 4
    attention_frames: int = 4
    """Each frame attends to all channels of this many frames, its own included."""
    attention_expansion: int = 1
    fused_blocks: int = 2
    """On each side of the quantiser. They run once a frame, whatever the layout."""
    lookup: int = 8
    """Dimension in which the RVQ's codebooks are searched."""

    # The paper's ablations.
    attention: bool = True
    """False also cuts every other path by which one channel's networks see another's."""
    embeddings: bool = True
    concatenate: bool = False

    # The spectral model.
    stream_blocks: int = 1
    guide_tokens: int = 5
    envelope_tokens: int = 2
    plans: tuple[tuple[int, ...], ...] = ((6, 6, 7), (13, 13), (14, 14))
    """Detail stages in each round. The rounds of one plan allocate their bits together."""
    focused_rounds: int = 2
    """The first rounds spend their bits within the focus; the others anywhere."""
    patch_width: int = 48
    stage_nats: float = 6.0
    """What one detail stage is assumed to deliver; a perfect 12-bit code would give 8.3."""

    # The waveform model.
    encoder_width: int = 64
    decoder_width: int = 1536

    def __post_init__(self) -> None:
        check_ranges(
            self,
            width=(8, 1024),
            attention_heads=(1, 32),
            attention_frames=(1, 64),
            attention_expansion=(1, 4),
            fused_blocks=(0, 8),
            lookup=(2, 64),
            stream_blocks=(0, 8),
            guide_tokens=(1, 20),
            envelope_tokens=(1, 20),
            focused_rounds=(0, MAX_ROUNDS),
            patch_width=(4, 512),
            stage_nats=(1, 9),
            encoder_width=(1, 96),
            decoder_width=(32, 2048),
        )
        if self.streams not in ("spectral", "waveform"):
            raise ValueError(f"setting 'streams' must be spectral or waveform, not {self.streams!r}")
        if self.width % (4 * self.attention_heads):
            raise ValueError("setting 'width' must be a multiple of four times 'attention_heads'")
        stages = [count for plan in self.plans for count in plan]
        if not 2 <= len(stages) <= MAX_ROUNDS or min(stages) < 1 or len(self.plans[0]) < 2:
            raise ValueError(
                f"setting 'plans' must have up to {MAX_ROUNDS} rounds of 1 or more stages, "
                "and 2 or more rounds in the first plan"
            )
        if not DEFAULT_CODEBOOKS <= self.max_codebooks <= CODEBOOK_CEILING:
            raise ValueError(
                f"setting 'plans' must bring the tokens of a frame to "
                f"between {DEFAULT_CODEBOOKS} and {CODEBOOK_CEILING}, not {self.max_codebooks}"
            )

    @property
    def max_codebooks(self) -> int:
        if self.streams == "waveform":
            return DEFAULT_CODEBOOKS
        return self.guide_tokens + self.envelope_tokens + sum(map(sum, self.plans))

    @property
    def rounds(self) -> list[tuple[int, int]]:
        """Each round's stages, and the stages left in its plan when it begins."""
        return [(stages, sum(plan[index:])) for plan in self.plans for index, stages in enumerate(plan)]
