"""Operators as simpler ones, so that few need a translation."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor


def rewritten(operator: Any, has_translation: bool, args: Any, kwargs: Any) -> Any:
    """The operator's result by way of others, or NotImplemented if it stays as it is."""
    if rewrite := _REWRITES.get(operator.overloadpacket):
        return rewrite(*args, **kwargs)
    if has_translation:
        return NotImplemented
    result = operator.decompose(*args, **kwargs)
    if result is NotImplemented and operator in _pytorch_rewrites():
        return _pytorch_rewrites()[operator](*args, **kwargs)
    return result


@cache
def _pytorch_rewrites() -> dict[Any, Callable[..., Any]]:
    return torch.export.default_decompositions().materialize()


def _index(x: Tensor, indices: list[Tensor | None]) -> Any:
    """Several indices become one, into their dimensions flattened. They must not be negative."""
    used = {dim: index for dim, index in enumerate(indices) if index is not None}
    dims = list(used)
    if len(dims) == 1:
        return NotImplemented
    flat = used[dims[0]]
    for dim in dims[1:]:
        flat = flat * x.shape[dim] + used[dim]
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    places = list(range(first, first + len(dims)))
    return x.movedim(dims, places).flatten(first, places[-1])[(slice(None),) * first + (flat,)]


def _vector_norm(x: Tensor, order: float, *over: Any, dtype: torch.dtype | None = None) -> Tensor:
    x = x.to(dtype or x.dtype)
    return (x.square() if order == 2 else x.abs() ** order).sum(*over) ** (1 / order)


def _repeat_interleave(x: Tensor, repeats: int, dim: int) -> Tensor:
    dim %= x.ndim
    return (
        x.unsqueeze(dim + 1).expand(*x.shape[: dim + 1], repeats, *x.shape[dim + 1 :]).flatten(dim, dim + 1)
    )


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """ONNX Runtime's own is not vectorised."""
    scaled = x * beta
    small = scaled.clamp(max=threshold).exp()
    rounded = 1 + small
    # The second term gives back what the sum lost of a tiny number.
    return (rounded.log() + (small - (rounded - 1)) / rounded).maximum(scaled) * (1 / beta)


aten = torch.ops.aten
_REWRITES: dict[Any, Callable[..., Any]] = {
    aten.index: _index,
    aten.repeat_interleave: _repeat_interleave,
    aten.softplus: _softplus,
    aten.add: lambda x, y, alpha=1: NotImplemented if alpha == 1 else x + y * alpha,
    aten.sub: lambda x, y, alpha=1: NotImplemented if alpha == 1 else x - y * alpha,
    aten.addcmul: lambda x, y, z, value=1: x.sub(y * z) if value == -1 else x.add(y * z, alpha=value),
    aten.addmm: lambda x, y, z: x + y @ z,
    aten.any: lambda x, dim, keepdim=False: x.bool().float().amax(dim, keepdim) > 0,
    aten.embedding: lambda table, index, *_: table[index],
    aten.exp2: lambda x: (x * math.log(2)).exp(),
    aten.index_select: lambda x, dim, index: x[(slice(None),) * (dim % x.ndim) + (index,)],
    aten.lerp: lambda x, y, weight: x * (1 - weight) + y * weight,
    aten.linalg_vector_norm: _vector_norm,
    aten.linear: lambda x, weight, bias=None: x @ weight.T if bias is None else x @ weight.T + bias,
    aten.log1p: lambda x: (x + 1).log(),
    aten.rsqrt: lambda x: x.sqrt().reciprocal(),
    aten.silu: lambda x: x * x.sigmoid(),
    aten.square: lambda x: x * x,
}
