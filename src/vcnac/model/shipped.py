"""The models that come with the package, and where any model's file is. This needs no PyTorch."""

import hashlib
from pathlib import Path

SHIPPED = {
    "v1": "bae4295ee5a6ced397c50924ef362167",
    "v2": "08d3dd71a29f7fab3394f0c8015c6f8e",
}
"""Each name's id. Its file is weights/NAME.safetensors, and none of the three changes once it is released."""
DEFAULT = "v2"

FILE_NAME = "model.safetensors"
"""In a training run's folder."""
EARLIER = "earlier"
"""The folder beside it in which a run keeps the models that it has replaced, each named by its id."""


def file_id(path: Path) -> str:
    """A model's id is half of its file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def earlier_path(path: Path, model_id: str) -> Path | None:
    """Where the run that wrote the model at `path` keeps an earlier one, if it has it."""
    return next(
        (kept for kept in (path.parent / EARLIER).glob("*.safetensors") if kept.stem == model_id), None
    )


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
