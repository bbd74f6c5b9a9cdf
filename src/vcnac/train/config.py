"""The settings of a training run. The defaults are those of the `default` preset."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from vcnac.model.config import ModelConfig
from vcnac.storage.settings import read_toml, updated

Weight = Annotated[float, Meta(ge=0, le=1000)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Beta = Annotated[float, Meta(ge=0, le=0.99999)]
Steps = Annotated[int, Meta(ge=1, le=10**9)]
Clips = Annotated[int, Meta(ge=1, le=4096)]


@dataclass(frozen=True)
class LossWeights:
    """docs/training.md says what each loss is. A weight of 0 switches it off."""

    # The distance between two signals.
    mel: Weight = 1.0
    loudness: Weight = 1.0
    waveform: Weight = 2.0
    structure: Weight = 5.0
    balance: Weight = 0.7
    level: Weight = 0.0
    disturbance: Weight = 0.0
    dac_mel: Weight = 0.0

    # The same distance on other views of the channels.
    mid_side: Weight = 0.25
    downmix: Weight = 0.25

    noise: Weight = 0.8
    adversarial: Weight = 0.0
    feature_matching: Weight = 0.0
    speech_features: Weight = 0.0
    commitment: Weight = 0.05
    codebook: Weight = 0.05

    # Spectral streams only.
    code_length: Weight = 0.007
    envelope: Weight = 0.25
    doubt: Weight = 0.2
    ripple: Weight = 0.8
    panning: Weight = 3.0
    other_layout: Weight = 0.04
    unused: Weight = 0.1
    gain_doubt: Weight = 0.5
    pitch: Weight = 0.15
    agreement: Weight = 1.0


@dataclass(frozen=True)
class TrainConfig:
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossWeights = field(default_factory=LossWeights)
    steps: Steps = 20_000
    guide_share: Fraction = 0.2
    """The first share of the steps, which train only the guide, at a third of the cost."""
    seed: Annotated[int, Meta(ge=0, le=2**32)] = 0
    checkpoint_steps: Steps = 250
    mixed_precision: bool = True
    """Run the networks in bfloat16 if the device has instructions for it."""

    frames: Annotated[int, Meta(ge=3, le=1000)] = 20
    """Length of a clip."""
    layout_shares: tuple[Fraction, Fraction, Fraction] = (0.46, 0.29, 0.25)
    """How often a batch is mono, stereo and 5.1."""
    batch_clips: tuple[Clips, Clips, Clips] = (24, 12, 5)
    """Clips in a batch of each, in each process."""
    other_rates: Fraction = 0.2
    """How often a batch uses a random number of codebooks instead of 26."""
    low_rates: Fraction = 0.44
    """In a closed-loop model's other batches, the share of the clips that have fewer than 26."""
    lossy_share: Fraction = 0.14
    """How often one of those batches loses frames on its way to a closed-loop model's decoder."""

    muon: bool = True
    """For the hidden matrices; AdamW then takes the other weights at half the learning rate."""
    learning_rate: Fraction = 2e-3
    guide_rate: Fraction = 1.0
    """The share of that rate for a spectral model's guide. Small batches unsettle a trained one."""
    post_filter_only: bool = False
    """Freezes the rest of a closed-loop model, so that its tokens stay as they are."""
    betas: tuple[Beta, Beta] = (0.9, 0.99)
    weight_decay: Fraction = 0.05
    max_gradient_norm: Annotated[float, Meta(ge=1e-3, le=1e9)] = 2.0
    warmup_steps: Steps = 30
    decay_share: Fraction = 0.6
    """The last share of the steps, over which the learning rate falls linearly to zero."""
    step_decay: Annotated[float, Meta(ge=0.5, le=1)] = 1.0
    """The learning rate is also multiplied by this at every step."""

    speech_model: str = "facebook/wav2vec2-base-960h"
    """A folder or a name on the Hugging Face hub, for the loss `speech_features`."""
    speech_model_start: Annotated[int, Meta(ge=0, le=10**9)] = 0
    """The step at which that loss begins. On a CPU it about doubles the time of a mono batch."""
    speech_model_shares: tuple[Fraction, Fraction, Fraction] = (0.25, 0, 0)
    """How many of a mono, stereo and 5.1 batch's clips it hears, each by its loudest speaker."""
    discriminators: Literal["dac", "spectrogram"] = "dac"
    adversarial_share: Weight = 0.0
    """Above 0, the discriminators' pull on a clip of 8 tokens is held at this times the other losses'."""
    discriminator_width: Annotated[int, Meta(ge=1, le=64)] = 8
    discriminator_rate: Fraction = 2e-4

    def __post_init__(self) -> None:
        if not any(self.layout_shares):
            raise ValueError("setting 'layout_shares' needs a share above 0")
        if self.post_filter_only and not self.model.closed_loop:
            raise ValueError("setting 'post_filter_only' needs a model with a post-filter, such as v2")


def preset_named(name: str) -> TrainConfig:
    presets = {path.stem: path for path in Path(__file__).with_name("presets").glob("*.toml")}
    if name not in presets:
        raise ValueError(f"there is no preset {name!r}; the presets are {', '.join(sorted(presets))}")
    return updated(TrainConfig(), read_toml(presets[name]))
