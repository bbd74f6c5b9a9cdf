"""The settings of a training run."""

from dataclasses import dataclass, field

from vcnac.model.config import ModelConfig
from vcnac.settings import check_ranges


@dataclass(frozen=True)
class LossWeights:
    mel: float = 1.0
    loudness: float = 1.0
    waveform: float = 2.0
    structure: float = 5.0
    noise: float = 0.5
    mid_side: float = 0.25
    downmix: float = 0.25
    commitment: float = 0.05
    panning: float = 3.0
    envelope: float = 0.25
    doubt: float = 0.2
    ripple: float = 0.8
    code_length: float = 0.007
    unused: float = 0.1


@dataclass(frozen=True)
class TrainConfig:
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossWeights = field(default_factory=LossWeights)
    steps: int = 20_000
    guide_share: float = 0.2
    """The first share of the steps, which train only the guide, at a third of the cost."""
    seed: int = 0
    frames: int = 20
    """Length of a clip."""
    layout_shares: tuple[float, ...] = (0.5, 0.32, 0.18)
    """How often a batch is mono, stereo and 5.1."""
    batch_clips: tuple[int, ...] = (24, 12, 5)
    """Clips in a batch of each."""
    other_rates: float = 0.2
    """How often a batch uses a random number of codebooks instead of 26."""
    learning_rate: float = 2.5e-3
    warmup_steps: int = 30
    decay_share: float = 0.6
    """The last share of the steps, over which the learning rate falls linearly to zero."""
    weight_decay: float = 0.05
    mixed_precision: bool = True
    checkpoint_steps: int = 250

    def __post_init__(self) -> None:
        check_ranges(
            self,
            steps=(1, 1e9),
            guide_share=(0, 1),
            seed=(0, 2**32),
            frames=(3, 1000),
            layout_shares=(0, 1),
            batch_clips=(1, 4096),
            other_rates=(0, 1),
            learning_rate=(0, 1),
            warmup_steps=(1, 1e9),
            decay_share=(1e-6, 1),
            weight_decay=(0, 1),
            checkpoint_steps=(1, 1e9),
        )
        if len(self.layout_shares) != 3 or len(self.batch_clips) != 3 or not any(self.layout_shares):
            raise ValueError(
                "settings 'layout_shares' and 'batch_clips' take three numbers: mono, stereo and 5.1"
            )


PRESETS = {"default": TrainConfig()}


def preset_named(name: str) -> TrainConfig:
    if name not in PRESETS:
        raise ValueError(f"there is no preset {name!r}; the presets are {', '.join(PRESETS)}")
    return PRESETS[name]
