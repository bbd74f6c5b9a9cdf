"""The models that come with the package, and where any model's file is. This needs no PyTorch."""

from pathlib import Path

SHIPPED = {
    "v1": "bae4295ee5a6ced397c50924ef362167",
}
"""Each name's id. Its file is weights/NAME.safetensors, and none of the three ever changes."""
DEFAULT = "v1"

FILE_NAME = "model.safetensors"
"""In a training run's folder."""


def shipped_path(name: str) -> Path:
    return Path(__file__).parents[1] / "weights" / f"{name}.safetensors"


def shipped_name(model_id: str) -> str | None:
    return next((name for name, known in SHIPPED.items() if known == model_id), None)


def described(model_id: str) -> str:
    """For messages: the id, and its name if it has one."""
    name = shipped_name(model_id)
    return f"{model_id} ({name})" if name else model_id


def model_path(model: str | Path | None) -> Path:
    """The weights file for a shipped model's name, a file or a run's folder. A `Path` is never a name."""
    if model is None:
        return shipped_path(DEFAULT)
    path = Path(model, FILE_NAME) if Path(model).is_dir() else Path(model)
    if not isinstance(model, str) or model not in SHIPPED:
        return path
    if path.is_file():
        raise ValueError(
            f"{model} names both a shipped model and a path here; write ./{model} or {shipped_path(model)}"
        )
    return shipped_path(model)
