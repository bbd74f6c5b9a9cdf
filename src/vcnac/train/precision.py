"""The floating-point type that training multiplies in."""

import torch


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the device has instructions for it. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
