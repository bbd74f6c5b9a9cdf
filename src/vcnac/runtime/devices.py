"""Where the model runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_GPU_TURN = threading.Lock()


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def usable_device(name: str | torch.device | None) -> torch.device:
    """The named device, or without a name a CUDA GPU if there is one."""
    name = name or default_device()
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()  # "meta" makes tensors, but they hold no values
    except (RuntimeError, AssertionError, ImportError) as error:  # a build without CUDA asserts
        raise ValueError(f"cannot use the device {str(name)!r}: {str(error).splitlines()[0]}") from error
    return probe.device


@contextmanager
def exact_turn_on_gpu() -> Iterator[None]:
    """Keeps float32 whole, for one thread at a time, since the settings are the whole process's.

    cuDNN rounds to TF32 unless told not to, and a decoder elsewhere would not follow such an encoder.
    """
    with _GPU_TURN:
        operations = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
        rounding = [operation for operation in operations if operation.fp32_precision == "tf32"]
        try:
            for operation in rounding:
                operation.fp32_precision = "ieee"
            yield
        finally:
            for operation in rounding:
                operation.fp32_precision = "tf32"
