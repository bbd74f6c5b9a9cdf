"""The kind and sizes of a model, and the rules that give its tokens their meaning. Its file stores them."""

from dataclasses import dataclass

from vcnac.dsp.rates import CODEBOOK_CEILING, DEFAULT_CODEBOOKS, FIRST_TOKEN_BITS, TOKEN_BITS
from vcnac.storage.settings import check_ranges, updated

MAX_ROUNDS = 64

FIRST_RELEASE = {
    "first_token_bits": 14,
    "token_bits": 12,
    "max_channels": 6,
    "levels": 32,
    "lowest_level_db": -104.0,
    "level_step_db": 4.0,
    "focus_bins": 192,
    "focus_stride": 160,
    "focus_preferences": (1.0, 0.8, 0.3, 0.3),
    "envelope_bands": 32,
    "coded_bins": 672,
    "max_stage_nats": 0.35,
    "masking_exponent": 0.35,
    "masking_tilt": 0.4,
    "masking_bands_per_neper": 7.8,
    "masking_across_channels": 0.5,
    "noise_fill": 0.7,
    "waveform_tokens": 26,
}
"""Each setting that the first release did not store, with the value that its code had. None ever changes."""


@dataclass(frozen=True)
class ModelConfig:
    streams: str = "spectral"
    """What each channel's branch works on. Or "waveform", as in the paper."""

    # The frame.
    first_token_bits: int = 14
    token_bits: int = 12
    max_channels: int = 6
    """Sizes the tables that have a row for each channel."""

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

    # The spectral model's header. Bins are the MDCT's, of 25 Hz.
    levels: int = 32
    """Level 0 is digital silence. The others are in dB of full scale, for all channels together."""
    lowest_level_db: float = -104.0
    level_step_db: float = 4.0
    focus_bins: int = 192
    focus_stride: int = 160
    """Bins from one place of the focus to the next."""
    focus_preferences: tuple[float, ...] = (1.0, 0.8, 0.3, 0.3)
    """What the power in each place counts for. The lowest holds the pitch, so a higher one must be louder."""

    # Its guide and envelope.
    stream_blocks: int = 1
    guide_tokens: int = 5
    envelope_tokens: int = 2
    envelope_bands: int = 32

    # Its detail.
    coded_bins: int = 672
    """Above these, only the envelope is sent."""
    plans: tuple[tuple[int, ...], ...] = ((6, 6, 7), (13, 13), (14, 14))
    """Detail stages in each round. The rounds of one plan allocate their bits together."""
    focused_rounds: int = 2
    """The first rounds spend their bits within the focus; the others anywhere."""
    patch_width: int = 48
    stage_nats: float = 6.0
    """What one detail stage is assumed to deliver; a perfect 12-bit code would give 8.3."""
    max_stage_nats: float = 0.35
    """A sign cannot tell more than this about one coefficient without losing track of it."""
    noise_fill: float = 0.7
    """Of the deviation that is left. Noise at full strength would double the error."""

    # Its masking rule.
    masking_exponent: float = 0.35
    """0 would make the error white; 1 would shape it like the signal."""
    masking_tilt: float = 0.4
    """How much low frequencies are favoured."""
    masking_bands_per_neper: float = 7.8
    masking_across_channels: float = 0.5
    """The share of a channel's masker that is the mean of all channels."""

    # The waveform model.
    waveform_tokens: int = 26
    encoder_width: int = 64
    decoder_width: int = 1536

    def __post_init__(self) -> None:
        check_ranges(
            self,
            first_token_bits=(8, FIRST_TOKEN_BITS),
            token_bits=(8, TOKEN_BITS),
            max_channels=(6, 24),
            width=(8, 1024),
            attention_heads=(1, 32),
            attention_frames=(1, 64),
            attention_expansion=(1, 4),
            fused_blocks=(0, 8),
            lookup=(2, 64),
            levels=(2, 256),
            lowest_level_db=(-160, 0),
            level_step_db=(0.25, 12),
            focus_bins=(32, 960),
            focus_stride=(1, 960),
            focus_preferences=(0, 100),
            stream_blocks=(0, 8),
            guide_tokens=(1, 20),
            envelope_tokens=(1, 20),
            envelope_bands=(2, 96),
            coded_bins=(32, 960),
            focused_rounds=(0, MAX_ROUNDS),
            patch_width=(4, 512),
            stage_nats=(1, 9),
            max_stage_nats=(0.01, 2),
            noise_fill=(0, 2),
            masking_exponent=(0, 1),
            masking_tilt=(-4, 4),
            masking_bands_per_neper=(1, 32),
            masking_across_channels=(0, 1),
            waveform_tokens=(DEFAULT_CODEBOOKS, 128),
            encoder_width=(1, 96),
            decoder_width=(32, 2048),
        )
        if self.streams not in ("spectral", "waveform"):
            raise ValueError(f"setting 'streams' must be spectral or waveform, not {self.streams!r}")
        if self.width % (4 * self.attention_heads):
            raise ValueError("setting 'width' must be a multiple of four times 'attention_heads'")
        if self.focus_bins % 16 or self.coded_bins % 16:
            raise ValueError("settings 'focus_bins' and 'coded_bins' must be multiples of 16")
        if (
            not self.focus_places
            or self.focus_bins + (self.focus_places - 1) * self.focus_stride > self.coded_bins
        ):
            raise ValueError("setting 'focus_preferences' must give the focus places within 'coded_bins'")
        if self.streams == "spectral" and self.first_stage_entries < 2:
            raise ValueError(
                "setting 'first_token_bits' is too small for the 'levels' and the focus's places"
            )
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
            return self.waveform_tokens
        return self.guide_tokens + self.envelope_tokens + sum(map(sum, self.plans))

    @property
    def codebook_sizes(self) -> list[int]:
        first = 2**self.first_token_bits
        if self.streams == "spectral":
            first = self.levels * self.focus_places * self.first_stage_entries
        return [first] + [2**self.token_bits] * (self.max_codebooks - 1)

    @property
    def focus_places(self) -> int:
        return len(self.focus_preferences)

    @property
    def first_stage_entries(self) -> int:
        """A spectral model's first codebook is every level and focus times this many entries of the RVQ."""
        return 2**self.first_token_bits // (self.levels * self.focus_places)

    @property
    def rounds(self) -> list[tuple[int, int]]:
        """Each round's stages, and the stages left in its plan when it begins."""
        return [(stages, sum(plan[index:])) for plan in self.plans for index, stages in enumerate(plan)]


def stored_config(table: object) -> ModelConfig:
    """The settings in a model's file or a checkpoint. What those lack never comes from today's defaults."""
    return updated(ModelConfig(), FIRST_RELEASE | table if isinstance(table, dict) else table)
