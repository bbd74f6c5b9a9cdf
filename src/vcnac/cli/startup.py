"""Gets a command its codec quickly."""

import gc
from pathlib import Path

import vcnac


def load_codec(model: Path | None, device: str | None) -> "vcnac.Codec":
    """Keeps the garbage collector off PyTorch's objects, which it would walk on import and again at exit."""
    gc.disable()
    try:
        return vcnac.load(model, device=device)
    finally:
        gc.freeze()
        gc.enable()
