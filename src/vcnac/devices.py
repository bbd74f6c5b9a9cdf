"""Where the model runs."""

import torch


def usable_device(name: str | torch.device | None) -> torch.device:
    """The named device, or without a name a CUDA GPU if there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
        raise ValueError(f"cannot use the device {str(name)!r}: {str(error).splitlines()[0]}") from error
