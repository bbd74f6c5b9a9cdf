"""Everything a run needs to carry on, in one safetensors file."""

from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from vcnac.model.config import stored_config
from vcnac.storage.settings import updated
from vcnac.storage.tensors import read_described, write_described
from vcnac.train.config import TrainConfig

FILE_NAME = "checkpoint.safetensors"


@dataclass
class Checkpoint:
    config: TrainConfig
    origin: dict[str, str | None]
    """The preset's name, and the id of the model that the run began from."""
    guide_steps: int
    """Fixed when the run begins, so that extending it does not return to training the guide alone."""
    step: int
    """Steps taken."""
    parts: dict[str, dict[str, Tensor]]
    """The state of the model, the discriminators and their optimisers."""

    def save(self, run: Path) -> None:
        tensors = {f"{part}/{name}": t for part, state in self.parts.items() for name, t in state.items()}
        description = {
            "config": asdict(self.config),
            "origin": self.origin,
            "guide_steps": self.guide_steps,
            "step": self.step,
        }
        write_described(run / FILE_NAME, "checkpoint", description, tensors)

    @classmethod
    def load(cls, run: Path) -> "Checkpoint":
        description, tensors = read_described(run / FILE_NAME, "checkpoint")
        parts: dict[str, dict[str, Tensor]] = {}
        for path, tensor in tensors.items():
            part, name = path.split("/", 1)
            parts.setdefault(part, {})[name] = tensor
        settings = description["config"]
        config = updated(TrainConfig(model=stored_config(settings.pop("model"))), settings)
        return cls(config, description["origin"], description["guide_steps"], description["step"], parts)
