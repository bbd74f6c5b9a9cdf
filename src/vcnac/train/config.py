"""The settings of a training run. The defaults are those of the `default` preset."""

from dataclasses import asdict, dataclass, field

from vcnac.model.config import ModelConfig
from vcnac.storage.settings import check_ranges


@dataclass(frozen=True)
class LossWeights:
    """docs/training.md says what each loss is. A weight of 0 switches it off."""

    # The distance between two signals.
    mel: float = 1.0
    loudness: float = 1.0
    waveform: float = 2.0
    structure: float = 5.0
    balance: float = 0.7
    dac_mel: float = 0.0

    # The same distance on other views of the channels.
    mid_side: float = 0.25
    downmix: float = 0.25

    noise: float = 0.8
    adversarial: float = 0.0
    feature_matching: float = 0.0
    commitment: float = 0.05
    codebook: float = 0.05

    # Spectral streams only.
    code_length: float = 0.007
    envelope: float = 0.25
    doubt: float = 0.2
    ripple: float = 0.8
    panning: float = 3.0
    other_layout: float = 0.04
    unused: float = 0.1

    def __post_init__(self) -> None:
        check_ranges(self, **dict.fromkeys(asdict(self), (0, 1000)))


@dataclass(frozen=True)
class TrainConfig:
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossWeights = field(default_factory=LossWeights)
    steps: int = 20_000
    guide_share: float = 0.2
    """The first share of the steps, which train only the guide, at a third of the cost."""
    seed: int = 0
    checkpoint_steps: int = 250
    mixed_precision: bool = True
    """Run the networks in bfloat16 if the device has instructions for it."""

    frames: int = 20
    """Length of a clip."""
    layout_shares: tuple[float, ...] = (0.46, 0.29, 0.25)
    """How often a batch is mono, stereo and 5.1."""
    batch_clips: tuple[int, ...] = (24, 12, 5)
    """Clips in a batch of each, in each process."""
    other_rates: float = 0.2
    """How often a batch uses a random number of codebooks instead of 26."""

    muon: bool = True
    """For the hidden matrices; AdamW then takes the other weights at half the learning rate."""
    learning_rate: float = 2e-3
    betas: tuple[float, ...] = (0.9, 0.99)
    weight_decay: float = 0.05
    max_gradient_norm: float = 2.0
    warmup_steps: int = 30
    decay_share: float = 0.6
    """The last share of the steps, over which the learning rate falls linearly to zero."""
    step_decay: float = 1.0
    """The learning rate is also multiplied by this at every step."""

    discriminator_width: int = 8
    discriminator_rate: float = 2e-4

    def __post_init__(self) -> None:
        check_ranges(
            self,
            steps=(1, 1e9),
            guide_share=(0, 1),
            seed=(0, 2**32),
            checkpoint_steps=(1, 1e9),
            frames=(3, 1000),
            layout_shares=(0, 1),
            batch_clips=(1, 4096),
            other_rates=(0, 1),
            learning_rate=(0, 1),
            betas=(0, 0.99999),
            weight_decay=(0, 1),
            max_gradient_norm=(1e-3, 1e9),
            warmup_steps=(1, 1e9),
            decay_share=(0, 1),
            step_decay=(0.5, 1),
            discriminator_width=(1, 64),
            discriminator_rate=(0, 1),
        )
        if len(self.layout_shares) != 3 or len(self.batch_clips) != 3 or not any(self.layout_shares):
            raise ValueError(
                "settings 'layout_shares' and 'batch_clips' take three numbers: mono, stereo and 5.1"
            )
        if len(self.betas) != 2:
            raise ValueError("setting 'betas' takes two numbers")
