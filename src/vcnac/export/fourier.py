"""Complex tensors as pairs of real ones, and Fourier transforms as matrix products.

ONNX has no complex arithmetic. ONNX Runtime's DFT is slow and coarse at these sizes, and has no CUDA kernel.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary


class Pair(NamedTuple):
    real: Tensor
    imag: Tensor


class ComplexAsPairs(TorchDispatchMode):
    """In this mode a complex result is an empty stand-in for a `Pair`, on which the arithmetic is done."""

    def __init__(self) -> None:
        super().__init__()
        self._pairs = WeakIdKeyDictionary()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        if name not in _FROM_REAL and not any(map(_is_complex, args)):
            return operator(*args, **kwargs)
        if name not in _FROM_REAL | _FROM_COMPLEX:
            raise ValueError(f"{operator} of complex numbers cannot be exported")
        result = (_FROM_REAL | _FROM_COMPLEX)[name](*map(self._paired, args), **kwargs)
        if not isinstance(result, Pair):
            return result
        stand_in = torch.empty(result.real.shape, dtype=torch.cfloat)
        self._pairs[stand_in] = result
        return stand_in

    def _paired(self, x: Any) -> Any:
        if not _is_complex(x):
            return x
        return self._pairs[x] if x in self._pairs else Pair(x.real, x.imag)


def _is_complex(x: Any) -> bool:
    return any(map(_is_complex, x)) if isinstance(x, list) else isinstance(x, Tensor) and x.is_complex()


def _product(x: Pair | Tensor, y: Pair | Tensor | float) -> Pair:
    if not isinstance(x, Pair):
        assert isinstance(y, Pair)
        return _product(y, x)
    if not isinstance(y, Pair):
        return Pair(x.real * y, x.imag * y)
    return Pair(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


@cache
def _factors(size: int, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """The two steps of Cooley and Tukey, as real matrices: down a grid's columns, and then along each row.

    Each row yields every so many of the first `bins`, with their real and imaginary parts in turn.
    """
    rows = max(factor for factor in range(1, math.isqrt(size) + 1) if size % factor == 0)
    row, column = np.arange(rows), np.arange(size // rows)

    def as_real(turns: np.ndarray) -> np.ndarray:
        cos, sin = np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)
        outputs = np.stack([np.concatenate([cos, sin], -2), np.concatenate([-sin, cos], -2)], -1)
        return outputs.reshape(*outputs.shape[:-2], -1).astype(np.float32)

    along = as_real(column[:, None] * (row[:, None, None] + np.arange(0, bins, rows)) / size)
    return as_real(np.outer(row, row) / rows).T, along


def _check_plain(x: Tensor, size: int, n: int | None = None, dim: int = -1, norm: None = None) -> None:
    if n not in (None, size) or dim not in (-1, x.ndim - 1) or norm:
        raise ValueError("only a plain Fourier transform of the last dimension can be exported")


def _fft(x: Pair | Tensor, *options: Any, one_sided: bool = False) -> Pair:
    parts = x if isinstance(x, Pair) else (x,)
    *batch, size = parts[0].shape
    _check_plain(parts[0], size, *options)
    bins = size // 2 + 1 if one_sided else size
    down, along = map(torch.from_numpy, _factors(size, bins))
    rows, columns = len(along), size // len(along)
    grid = down[:, : len(parts) * rows] @ torch.cat(parts, -1).reshape(-1, len(parts) * rows, columns)
    grid = grid.reshape(-1, rows, 2 * columns).transpose(0, 1) @ along
    spectrum = grid.reshape(rows, -1, 2).transpose(0, 1).reshape(*batch, -1)[..., : 2 * bins]
    return Pair(*spectrum.unflatten(-1, (bins, 2)).unbind(-1))


def _ifft(x: Pair, *options: Any) -> Pair:
    """Swapping the two parts on the way in and out reverses the transform."""
    imag, real = _fft(Pair(x.imag, x.real), *options)
    return _product(Pair(real, imag), 1 / real.shape[-1])


def _irfft(x: Pair, n: int | None = None, *options: Any) -> Tensor:
    """The steps of the one-sided transform, transposed. Each bin that has a mirror image counts twice."""
    *batch, bins = x.real.shape
    size = n or 2 * bins - 2
    _check_plain(x.real, size, n, *options)
    down, along = map(torch.from_numpy, _factors(size, bins))
    rows, _, outputs = along.shape
    index = torch.arange(rows)[:, None, None] + rows * (torch.arange(outputs) // 2)
    along = along * ((1 + ((index > 0) & (2 * index < size))) / size)
    spectrum = F.pad(torch.stack(x, -1).flatten(-2), (0, rows * outputs - 2 * bins))
    grid = spectrum.reshape(-1, rows, 2).transpose(0, 1).reshape(rows, -1, outputs) @ along.mT
    return (down[:, :rows].T @ grid.transpose(0, 1).reshape(-1, 2 * rows, size // rows)).reshape(*batch, size)


_FROM_REAL: dict[str, Callable[..., Any]] = {
    "complex": Pair,
    "view_as_complex": lambda x: Pair(*x.unbind(-1)),
    "fft_fft": _fft,
    "fft_rfft": partial(_fft, one_sided=True),
}
_FROM_COMPLEX: dict[str, Callable[..., Any]] = {
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "view_as_real": lambda x: torch.stack(x, -1),
    "mul": _product,
    "fft_ifft": _ifft,
    "fft_irfft": _irfft,
}
