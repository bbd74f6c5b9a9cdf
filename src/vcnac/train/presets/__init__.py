"""Each TOML file here is a preset."""

from pathlib import Path

from vcnac.storage.settings import read_toml, updated
from vcnac.train.config import TrainConfig


def preset_named(name: str) -> TrainConfig:
    presets = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
    if name not in presets:
        raise ValueError(f"there is no preset {name!r}; the presets are {', '.join(sorted(presets))}")
    return updated(TrainConfig(), read_toml(presets[name]))
