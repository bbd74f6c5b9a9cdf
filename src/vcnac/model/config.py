"""The kind and sizes of a model, and the rules that give its tokens their meaning. Its file stores them."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from vcnac.dsp.rates import CODEBOOK_CEILING, DEFAULT_CODEBOOKS, FIRST_TOKEN_BITS, TOKEN_BITS
from vcnac.storage.settings import updated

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
    "widest_panning_degrees": 67.5,
    "envelope_bands": 32,
    "coded_bins": 672,
    "max_stage_nats": 0.35,
    "masking_exponent": 0.35,
    "masking_tilt": 0.4,
    "masking_bands_per_neper": 7.8,
    "masking_across_channels": 0.5,
    "masking_across_pairs": 1.0,
    "speaker_emphasis": (0.0,) * 6,
    "branching": False,
    "noise_fill": 0.7,
    "waveform_tokens": 26,
    "closed_loop": None,
}
"""Each setting that the first release did not store, with the value that its code had. None ever changes."""


Count = Annotated[int, Meta(ge=0, le=CODEBOOK_CEILING)]
Emphasis = Annotated[float, Meta(ge=-8, le=8)]
Trim = Annotated[float, Meta(ge=-20, le=20)]


@dataclass(frozen=True)
class ClosedLoopConfig:
    """How a closed-loop model divides a frame's tokens. `closed_loop/plans.py` applies this."""

    # fmt: off
    plan_tokens: tuple[Count, ...] = (
        8, 9, 10, 11, 13, 15, 17, 19, 21, 23, 26, 29, 33, 37, 42, 47,
        53, 60, 69, 80, 92, 106, 122, 140, 160, 184, 212, 244, 280, 320, 370, 427,
    )
    """Each plan's tokens. A frame with a few more or fewer has that many more or fewer for the gains."""
    plan_codewords: tuple[Count, ...] = (
        256, 80, 80, 80, 192, 64, 56, 56, 48, 48, 0, 32, 24, 20, 16, 12,
        12, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8,
    )
    """How many of a token's 2048 name each plan; the one with 0 has the rest. Low rates miss bits most."""
    mono_gain_tokens: tuple[Count, ...] = (
        0, 0, 0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5, 6, 7,
        9, 10, 12, 14, 17, 19, 22, 25, 29, 33, 38, 44, 50, 57, 65, 74,
    )
    gain_tokens: tuple[Count, ...] = (
        0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 5, 6, 7, 9, 11,
        13, 16, 19, 23, 26, 28, 31, 35, 39, 44, 49, 55, 62, 70, 79, 89,
    )
    """For stereo and 5.1."""
    # fmt: on
    envelope_percent: tuple[Count, Count, Count] = (8, 10, 20)
    """The envelope's share of a plan in mono, stereo and 5.1. A second round adds what the first lacks."""
    max_second_envelope: tuple[Count, Count, Count] = (5, 8, 24)
    whole_rounds: tuple[Annotated[int, Meta(ge=1, le=32)], ...] = (6, 6, 8)
    """Tokens in each of the first rounds, when the rate allows. Each token moves every coefficient."""
    grouped_rounds: tuple[Annotated[int, Meta(ge=1, le=256)], ...] = (4, 8, 12, 16, 20, 25)
    """The most tokens for each group in the later rounds."""
    folds: Annotated[int, Meta(ge=1, le=8)] = 4
    """Bins that share a lane of the search in the first rounds."""
    fold_sharpness: Annotated[float, Meta(ge=0.5, le=2.5)] = 1.5
    """Within a lane, a bin's weight follows its importance to this power."""
    saturating_step: Annotated[float, Meta(ge=0.5, le=8)] = 1.5
    """In deviations. A round that moves a coefficient further may not have reached it."""
    groups: Annotated[int, Meta(ge=1, le=8)] = 4
    """Interleaved groups of bins. Each has its own tokens, which keeps the search cheap at high rates."""
    horizon: Annotated[int, Meta(ge=1, le=100)] = 3
    """A round allocates the bits of up to this many times its tokens, and spends its share of them."""
    max_peaks: Annotated[int, Meta(ge=1, le=8)] = 6
    peak_levels: Annotated[int, Meta(ge=1, le=16)] = 6
    loudest_peak: Annotated[float, Meta(ge=-8, le=0)] = -0.5
    peak_step: Annotated[float, Meta(ge=0.1, le=4)] = 1.6
    """A peak's log share of the frame's power falls from `loudest_peak` in so many steps of this size."""
    attack_places: Literal[32, 64, 128] = 128
    """Where in a frame an attack can begin. The rest of its token is a ceiling for the sound before it."""
    ceiling_step_db: Annotated[float, Meta(ge=0.25, le=6)] = 2.6
    ceiling_ms: Annotated[int, Meta(ge=15, le=40)] = 25
    ceiling_fall_db: Annotated[float, Meta(ge=0, le=60)] = 10.0
    """The ceiling begins so long before the attack, and so much higher than it ends."""
    full_reach: Annotated[float, Meta(ge=0.01, le=1)] = 0.15
    """Gains and the post-filter hold back in a band where less than this share of the power is uncoded."""
    peak_reach: Annotated[float, Meta(ge=0.01, le=1)] = 0.5
    """The same for the gains in a frame that has peaks."""
    gain_bands: Annotated[int, Meta(ge=12, le=72, multiple_of=12)] = 48
    """With more, some would hold no bin."""
    gain_nats: Annotated[float, Meta(ge=1, le=9)] = 4.8
    """What one gain token is assumed to deliver."""
    gain_loudness: Annotated[float, Meta(ge=0, le=1)] = 0.1
    """A gain's error counts by its band's power to this."""
    balance_db: tuple[Trim, Trim, Trim] = (-2.5, 2.5, 6.0)
    """What the balance token can do to a speaker of 5.1, besides nothing."""
    balance_share: Annotated[float, Meta(ge=0, le=1)] = 0.01
    """A band with this share of the frame's power gets half of that. Trimming fainter ones scores worse."""
    post_filter_width: Annotated[int, Meta(ge=4, le=512)] = 96
    post_filter_frames: tuple[Annotated[int, Meta(ge=1, le=4)], ...] = (2, 1, 2, 1, 1)
    """The frames that each of its convolutions spans."""
    pulse_tokens: tuple[Count, Count] = (28, 48)
    """Pulses may fully replace noise up to the first count for each channel, and not from the second."""

    def __post_init__(self) -> None:
        if self.pulse_tokens[0] >= self.pulse_tokens[1] or len(self.post_filter_frames) > 16:
            raise ValueError("setting 'pulse_tokens' must rise, and there can be 16 'post_filter_frames'")
        tokens = self.plan_tokens
        if (
            not 2 <= len(tokens) <= 32
            or list(tokens) != sorted(set(tokens))
            or tokens[-1] < DEFAULT_CODEBOOKS
        ):
            raise ValueError(
                f"setting 'plan_tokens' must rise to {DEFAULT_CODEBOOKS} or more in 2 to 32 steps"
            )
        if not len(tokens) == len(self.gain_tokens) == len(self.mono_gain_tokens) == len(self.plan_codewords):
            raise ValueError(
                "'gain_tokens', 'mono_gain_tokens' and 'plan_codewords' need a number for each plan"
            )
        if self.plan_codewords.count(0) != 1 or sum(self.plan_codewords) > 2000:
            raise ValueError("setting 'plan_codewords' must have one 0, and come to at most 2000")
        if not 3 <= len(self.whole_rounds) <= 8 or len(self.grouped_rounds) > 16:
            raise ValueError("there can be 3 to 8 'whole_rounds' and up to 16 'grouped_rounds'")


@dataclass(frozen=True)
class ModelConfig:
    streams: str = "spectral"
    """What each channel's branch works on. Or "waveform", as in the paper."""

    # The frame.
    first_token_bits: Annotated[int, Meta(ge=8, le=FIRST_TOKEN_BITS)] = 14
    token_bits: Annotated[int, Meta(ge=8, le=TOKEN_BITS)] = 12
    max_channels: Annotated[int, Meta(ge=6, le=24)] = 6
    """Sizes the tables that have a row for each channel."""

    # The skeleton.
    width: Annotated[int, Meta(ge=8, le=1024)] = 256
    attention_heads: Annotated[int, Meta(ge=1, le=32)] = 4
    attention_frames: Annotated[int, Meta(ge=1, le=64)] = 4
    """Each frame attends to all channels of this many frames, its own included."""
    attention_expansion: Annotated[int, Meta(ge=1, le=4)] = 1
    fused_blocks: Annotated[int, Meta(ge=0, le=8)] = 2
    """On each side of the quantiser. They run once a frame, whatever the layout."""
    lookup: Annotated[int, Meta(ge=2, le=64)] = 8
    """Dimension in which the RVQ's codebooks are searched."""

    # The paper's ablations.
    attention: bool = True
    """False also cuts every other path by which one channel's networks see another's."""
    embeddings: bool = True
    concatenate: bool = False

    # The spectral model's header. Bins are the MDCT's, of 25 Hz.
    levels: Annotated[int, Meta(ge=2, le=256)] = 32
    """Level 0 is digital silence. The others are in dB of full scale, for all channels together."""
    lowest_level_db: Annotated[float, Meta(ge=-160, le=0)] = -104.0
    level_step_db: Annotated[float, Meta(ge=0.25, le=12)] = 4.0
    focus_bins: Annotated[int, Meta(ge=32, le=960)] = 192
    focus_stride: Annotated[int, Meta(ge=1, le=960)] = 160
    """Bins from one place of the focus to the next."""
    focus_preferences: tuple[Annotated[float, Meta(ge=0, le=100)], ...] = (1.0, 0.8, 0.3, 0.3)
    """What the power in each place counts for. The lowest holds the pitch, so a higher one must be louder."""

    # Its guide and envelope.
    stream_blocks: Annotated[int, Meta(ge=0, le=8)] = 1
    guide_tokens: Annotated[int, Meta(ge=1, le=20)] = 5
    widest_panning_degrees: Annotated[float, Meta(ge=45, le=90)] = 67.5
    """From the centre. Beyond this, a pair's two rotated channels swap."""
    envelope_tokens: Annotated[int, Meta(ge=1, le=20)] = 2
    envelope_bands: Annotated[int, Meta(ge=2, le=96)] = 32

    # Its detail.
    coded_bins: Annotated[int, Meta(ge=32, le=960)] = 672
    """Above these, only the envelope is sent."""
    plans: tuple[tuple[int, ...], ...] = ((6, 6, 7), (13, 13), (14, 14))
    """Detail stages in each round. The rounds of one plan allocate their bits together."""
    focused_rounds: Annotated[int, Meta(ge=0, le=MAX_ROUNDS)] = 2
    """The first rounds spend their bits within the focus; the others anywhere."""
    patch_width: Annotated[int, Meta(ge=4, le=512)] = 48
    stage_nats: Annotated[float, Meta(ge=1, le=9)] = 6.0
    """What one detail stage is assumed to deliver; a perfect 12-bit code would give 8.3."""
    max_stage_nats: Annotated[float, Meta(ge=0.01, le=2)] = 0.35
    """A sign cannot tell more than this about one coefficient without losing track of it."""
    branching: bool = False
    """Whether a stage's codebook depends on the tokens before it, which helps a beam search."""
    noise_fill: Annotated[float, Meta(ge=0, le=2)] = 0.7
    """Of the deviation that is left. Noise at full strength would double the error."""

    # Its masking rule.
    masking_exponent: Annotated[float, Meta(ge=0, le=1)] = 0.35
    """0 would make the error white; 1 would shape it like the signal."""
    masking_tilt: Annotated[float, Meta(ge=-4, le=4)] = 0.4
    """How much low frequencies are favoured."""
    masking_bands_per_neper: Annotated[float, Meta(ge=1, le=32)] = 7.8
    masking_across_channels: Annotated[float, Meta(ge=0, le=1)] = 0.5
    """The share of a channel's masker that is the mean of other channels, its own included."""
    masking_across_pairs: Annotated[float, Meta(ge=0, le=1)] = 1.0
    """In 5.1, how far that is the mean of all six, and not of its own pair."""
    speaker_emphasis: tuple[Emphasis, Emphasis, Emphasis, Emphasis, Emphasis, Emphasis] = (0.0,) * 6
    """The log weight of an error in each channel of 5.1."""

    closed_loop: ClosedLoopConfig | None = None
    """With this table, it replaces `plans` and `focused_rounds`, and a frame ends in coded gains."""

    # The waveform model.
    waveform_tokens: Annotated[int, Meta(ge=DEFAULT_CODEBOOKS, le=128)] = 26
    encoder_width: Annotated[int, Meta(ge=1, le=96)] = 64
    decoder_width: Annotated[int, Meta(ge=32, le=2048)] = 1536

    def __post_init__(self) -> None:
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
        if self.closed_loop:
            self._check_closed_loop(self.closed_loop)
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

    def _check_closed_loop(self, loop: ClosedLoopConfig) -> None:
        if (self.streams, self.token_bits, self.focus_places) != ("spectral", TOKEN_BITS, 1):
            raise ValueError(
                f"setting 'closed_loop' needs spectral 'streams', {TOKEN_BITS} 'token_bits' "
                "and one of 'focus_preferences'"
            )
        if self.envelope_tokens != 2 or self.coded_bins % (16 * math.lcm(loop.groups, loop.folds)):
            raise ValueError(
                "setting 'closed_loop' needs 2 'envelope_tokens', and 16 'coded_bins' to each group and fold"
            )
        if 2**TOKEN_BITS // loop.attack_places * loop.ceiling_step_db > 160:
            raise ValueError("setting 'ceiling_step_db' takes an attack's lowest ceiling over 160 dB down")
        most = sum(loop.whole_rounds) + loop.groups * sum(loop.grouped_rounds)
        for layout in range(3):
            if not all(1 <= detail <= most for _, detail, _ in self.plan_sections(layout)):
                raise ValueError(f"each of the 'plan_tokens' must leave 1 to {most} tokens for detail")

    def first_envelope(self, layout: int) -> int:
        """A closed loop's envelope tokens before the plan. 5.1, layout 2, has one to name its speakers."""
        return self.envelope_tokens - (layout < 2)

    def plan_sections(self, layout: int) -> list[tuple[int, int, int]]:
        """Each plan's tokens for the second envelope, the detail and the gains. Layouts count from mono."""
        loop, sections = self.closed_loop, []
        assert loop
        for total, gains in zip(
            loop.plan_tokens, loop.gain_tokens if layout else loop.mono_gain_tokens, strict=True
        ):
            first = self.first_envelope(layout)
            more = max(total * loop.envelope_percent[layout] // 100 - first, 0)
            envelope = min(more, loop.max_second_envelope[layout])
            sections.append((envelope, total - self.guide_tokens - first - envelope - gains, gains))
        return sections

    @property
    def max_codebooks(self) -> int:
        if self.closed_loop:
            return self.closed_loop.plan_tokens[-1]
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
