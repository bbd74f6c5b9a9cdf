"""PyTorch's operators in ONNX's.

Each takes the builder, the result's shape and type, and the operator's own arguments. It gives the result's
name. Where an operator has several results, both are lists.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from vcnac.export.builder import Builder, Value
from vcnac.export.tracing import Size, Variable

TRANSLATIONS: dict[str, Callable[..., Any]] = {}
END = 2**63 - 1
SHORT_ROW = 32


def translates(names: str) -> Callable:
    def register(translation: Callable) -> Callable:
        TRANSLATIONS.update(dict.fromkeys(names.split(), translation))
        return translation

    return register


def _made_by(x: Any, *operators: str) -> bool:
    return isinstance(x, Value) and x.operator in operators


# Arithmetic. ONNX Runtime broadcasts a row at a time, which for short rows is several times as slow as a
# matrix product.


def _elementwise(kind: str, g: Builder, out: Variable, *operands: Any) -> str:
    return g.node(kind, *(g.cast(_in_whole_rows(g, x, out), out.dtype) for x in operands))


def _in_whole_rows(g: Builder, x: Any, out: Variable) -> Any:
    row = out.shape[-1] if out.shape else 1
    if not isinstance(row, int) or not 1 < row < SHORT_ROW:
        return x
    if isinstance(x, Tensor) and x.numel() > 1:
        return x.expand(*x.shape[:-1], row)
    is_column = isinstance(x, Value) and x.shape[-1:] == (1,) and x.dtype.is_floating_point
    if is_column and sum(size != 1 for size in x.shape) > 2:  # A smaller one is not worth another node.
        wide = replace(out, shape=(*x.shape[:-1], row), dtype=x.dtype)
        return Value(_expanded(g, wide, x), wide.shape, x.dtype)
    return x


def _is_outer(column: Any, row: Any) -> bool:
    """Whether their product is also their matrix product, and larger than either."""
    tall, wide = (getattr(x, "shape", ())[-2:] for x in (column, row))
    return [size == 1 for size in (*tall, *wide)] == [False, True, True, False]


def _comparison(kind: str, g: Builder, out: Variable, *operands: Any) -> str:
    types = (getattr(x, "dtype", torch.float if isinstance(x, float) else torch.long) for x in operands)
    dtype = reduce(torch.promote_types, types)
    return g.node(kind, *(g.cast(x, dtype) for x in operands))


def _add_alike(translation: Callable, same_name: str = "", **renamed: str) -> None:
    """For operators that differ only in their kind in ONNX."""
    for name, kind in ({kind.lower(): kind for kind in same_name.split()} | renamed).items():
        TRANSLATIONS[name] = partial(translation, kind)


_add_alike(
    _elementwise, "Abs Add Ceil Cos Erf Exp Floor Log Neg Pow Relu Round Sigmoid Sign Sin Sqrt Sub Tanh"
)
_add_alike(_elementwise, "Div", maximum="Max", minimum="Min")
_add_alike(_elementwise, bitwise_and="And", bitwise_or="Or", bitwise_not="Not")
_add_alike(_comparison, eq="Equal", lt="Less", le="LessOrEqual", gt="Greater", ge="GreaterOrEqual")


@translates("ne")
def _differs(g: Builder, out: Variable, x: Value, y: Any) -> str:
    return g.node("Not", _comparison("Equal", g, out, x, y))


@translates("rsub")
def _subtracted_from(g: Builder, out: Variable, x: Value, y: Any) -> str:
    return _elementwise("Sub", g, out, y, x)


@translates("mul")
def _product(g: Builder, out: Variable, x: Any, y: Any) -> str:
    while isinstance(y, int | float) and _made_by(x, "mul") and isinstance(x.args[1], int | float):
        x, y = x.args[0], x.args[1] * y
    if isinstance(y, int | float) and math.isclose(y, 1):
        return _converted(g, out, x)
    if _made_by(x, "mul") and _is_outer(x.args[0], y) and out.dtype.is_floating_point:
        return g.node("Mul", _matrix_product(g, out, x.args[0], y), g.cast(x.args[1], out.dtype))
    return _elementwise("And" if out.dtype == torch.bool else "Mul", g, out, x, y)


@translates("matmul mm bmm")
def _matrix_product(g: Builder, out: Variable, x: Any, y: Any) -> str:
    return g.node("MatMul", g.cast(x, out.dtype), g.cast(y, out.dtype))


@translates("reciprocal")
def _reciprocal(g: Builder, out: Variable, x: Value) -> str:
    return x.args[0].name if _made_by(x, "reciprocal") else _elementwise("Reciprocal", g, out, x)


@translates("floor_divide")
def _floored_quotient(g: Builder, out: Variable, x: Any, y: Any) -> str:
    if out.dtype.is_floating_point:
        return g.node("Floor", _elementwise("Div", g, out, x, y))
    whole = g.node("Sub", g.cast(x, out.dtype), _remainder(g, out, x, y))  # Div rounds towards zero.
    return g.node("Div", whole, g.cast(y, out.dtype))


@translates("remainder")
def _remainder(g: Builder, out: Variable, x: Any, y: Any) -> str:
    if not out.dtype.is_floating_point:
        return _elementwise("Mod", g, out, x, y)
    whole = g.node("Mul", _floored_quotient(g, out, x, y), g.cast(y, out.dtype))
    return g.node("Sub", g.cast(x, out.dtype), whole)


@translates("atan2")
def _angle(g: Builder, out: Variable, y: Value, x: Value) -> str:
    zero, half_turn = torch.tensor(0.0), torch.tensor(math.pi)
    slope = g.node("Div", y, x)
    within = g.node("Atan", g.node("Where", g.node("IsNaN", slope), zero, slope))
    behind = g.node("Where", g.node("Less", y, zero), -half_turn, half_turn)
    return g.node("Add", within, g.node("Where", g.node("Less", x, zero), behind, zero))


@translates("clamp clamp_min")
def _clamped(g: Builder, out: Variable, x: Value, min: Any = None, max: Any = None) -> str:
    result = g.cast(x, out.dtype)
    if out.dtype.is_floating_point and not any(isinstance(bound, Value | Tensor) for bound in (min, max)):
        return g.node("Clip", result, *(None if at is None else g.cast(at, out.dtype) for at in (min, max)))
    for kind, bound in (("Max", min), ("Min", max)):
        if bound is not None:
            result = g.node(kind, result, g.cast(bound, out.dtype))
    return str(result)


@translates("where")
def _chosen(g: Builder, out: Variable, condition: Value, x: Any, y: Any) -> str:
    return g.node("Where", condition, g.cast(x, out.dtype), g.cast(y, out.dtype))


@translates("nan_to_num")
def _without_nan(g: Builder, out: Variable, x: Value) -> str:
    return g.node("Where", g.node("IsNaN", x), g.cast(0, out.dtype), x)


@translates("to _to_copy type_as alias clone contiguous detach lift_fresh")
def _converted(g: Builder, out: Variable, x: Value, *_: Any, **__: Any) -> str:
    result = g.cast(x, out.dtype)
    return result.name if isinstance(result, Value) else str(result)


# Reductions.


def _reduced(
    kind: str, g: Builder, out: Variable, x: Value, dim: Sequence[int] | None = None, keepdim: bool = False
) -> str:
    axes = [axis % x.ndim for axis in dim or range(x.ndim)]
    if x.dtype == out.dtype and all(x.shape[axis] == 1 for axis in axes):
        return _reshaped(g, out, x)
    return g.node(kind, g.cast(x, out.dtype), axes, keepdims=keepdim)


_add_alike(_reduced, sum="ReduceSum", mean="ReduceMean", amax="ReduceMax", amin="ReduceMin")


@translates("argmax")
def _place_of_most(g: Builder, out: Variable, x: Value, dim: int, keepdim: bool = False) -> str:
    return g.node("ArgMax", x, axis=dim, keepdims=keepdim)


@translates("topk")
def _most(g: Builder, outs: list[Variable], x: Value, k: int, dim: int = -1) -> list[str]:
    return g.nodes("TopK", 2, x, [k], axis=dim)


@translates("cumsum")
def _running_sum(g: Builder, out: Variable, x: Value, dim: int) -> str:
    return g.node("CumSum", g.cast(x, out.dtype), torch.tensor(dim))


# Layers.


@translates("softmax _softmax")
def _softmax(g: Builder, out: Variable, x: Value, dim: int, *_: Any) -> str:
    return g.node("Softmax", x, axis=dim)


@translates("layer_norm")
def _normalised(
    g: Builder,
    out: Variable,
    x: Value,
    shape: list[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *_: Any,
) -> str:
    weight = torch.ones(shape) if weight is None else weight
    return g.node("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=eps)


@translates("convolution")
def _convolved(
    g: Builder,
    out: Variable,
    x: Value,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> str:
    def each(sizes: list[int]) -> list[int]:
        return sizes * ((x.ndim - 2) // len(sizes))

    shared = {
        "strides": each(stride),
        "pads": each(padding) * 2,
        "dilations": each(dilation),
        "group": groups,
    }
    if transposed:
        return g.node("ConvTranspose", x, weight, bias, output_padding=each(output_padding), **shared)
    return g.node("Conv", x, weight, bias, **shared)


@translates("max_pool1d")
def _pooled(g: Builder, out: Variable, x: Value, kernel: list[int], stride: list[int], pad: list[int]) -> str:
    return g.node("MaxPool", x, kernel_shape=kernel, strides=stride, pads=pad * 2)


# New tensors.


@translates("arange")
def _range(g: Builder, out: Variable, *bounds: Any) -> str:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return g.node("Range", *(g.cast(bound, out.dtype) for bound in (start, stop, step)))


@translates("full full_like")
def _filled(g: Builder, out: Variable, _: Any, value: float) -> str:
    return g.node("Expand", g.cast(value, out.dtype), out.shape)


translates("zeros zeros_like new_zeros")(lambda g, out, *_: _filled(g, out, None, 0))
translates("ones ones_like new_ones")(lambda g, out, *_: _filled(g, out, None, 1))


# Shapes.


@translates("view view_as _unsafe_view reshape reshape_as flatten unflatten squeeze unsqueeze")
def _reshaped(g: Builder, out: Variable, x: Value, *_: Any) -> str:
    return g.view(g.value(x), out.shape).name


@translates("expand expand_as")
def _expanded(g: Builder, out: Variable, x: Value, *_: Any) -> str:
    if x.shape == out.shape:
        return x.name
    row = out.shape[-1]
    if isinstance(row, int) and x.shape == (*out.shape[:-1], 1) and x.dtype.is_floating_point:
        return _matrix_product(g, out, x, torch.ones(1, row))
    return g.node("Expand", x, out.shape)


@translates("repeat")
def _repeated(g: Builder, out: Variable, x: Value, repeats: list[int]) -> str:
    return g.node("Tile", x, repeats)


@translates("permute")
def _permuted(g: Builder, out: Variable, x: Value, dims: list[int]) -> str:
    dims = [dim % x.ndim for dim in dims]
    if (moved := [dim for dim in dims if x.shape[dim] != 1]) == sorted(moved):
        return _reshaped(g, out, x)
    return g.node("Transpose", x, perm=dims)


@translates("transpose")
def _transposed(g: Builder, out: Variable, x: Value, first: int, second: int) -> str:
    dims = list(range(x.ndim))
    dims[first], dims[second] = dims[second], dims[first]
    return _permuted(g, out, x, dims)


@translates("cat")
def _joined(g: Builder, out: Variable, parts: list[Value], dim: int = 0) -> str:
    filled = [part for part in parts if 0 not in part.shape] or parts
    if len(filled) == 1:
        return _converted(g, out, g.value(filled[0]))
    return g.node("Concat", *(g.cast(part, out.dtype) for part in filled), axis=dim)


@translates("stack")
def _stacked(g: Builder, out: Variable, parts: list[Value], dim: int = 0) -> str:
    dim %= len(out.shape)
    whole = parts[0].args[0] if all(_made_by(x, "unbind") for x in parts) else None
    if whole and whole.shape == out.shape and _unbound(g, parts, whole, dim) == [x.name for x in parts]:
        return whole.name
    if dim == parts[0].ndim:
        return g.node("Concat", *(g.node("Unsqueeze", g.cast(x, out.dtype), [dim]) for x in parts), axis=dim)
    return g.reshaped(_joined(g, out, parts, dim), out.shape)  # End to end, they lie in the same order.


@translates("constant_pad_nd")
def _padded(g: Builder, out: Variable, x: Value, pad: list[int], value: float = 0) -> str:
    axes = [-1 - index for index in range(len(pad) // 2)]
    return g.node("Pad", x, pad[::2] + pad[1::2], g.cast(value, out.dtype), axes)


@translates("slice")
def _sliced(
    g: Builder, out: Variable | None, x: Value, dim: int = 0, start: Any = 0, end: Any = END, step: int = 1
) -> str:
    if out and out.shape == x.shape:
        return x.name
    length = x.shape[dim]

    def from_end(place: int | Size) -> int | Size:
        if isinstance(place, Size) and isinstance(length, Size) and place.per_frame == length.per_frame:
            return place.offset - length.offset if place.offset < length.offset else END
        return place

    return g.node("Slice", x, [from_end(start or 0)], [from_end(END if end is None else end)], [dim], [step])


@translates("flip")
def _flipped(g: Builder, out: Variable, x: Value, dims: list[int]) -> str:
    return g.node("Slice", x, [-1] * len(dims), [-END] * len(dims), dims, [-1] * len(dims))


@translates("split split_with_sizes")
def _split(g: Builder, outs: list[Variable], x: Value, _: Any, dim: int = 0) -> list[str]:
    return g.nodes("Split", len(outs), x, [out.shape[dim] for out in outs], axis=dim)


@translates("unbind")
def _unbound(g: Builder, outs: list[Any], x: Value, dim: int = 0) -> list[str]:
    if _made_by(x, "unfold") and dim == -1:  # Shifted copies of the source, with no need for its windows.
        source, along, size, step = x.args
        return [_sliced(g, None, source, along, at, at + 1 - size or END, step) for at in range(size)]
    return [_selected(g, out, x, dim, index) for index, out in enumerate(outs)]


@translates("unfold")
def _windows(g: Builder, out: Variable, x: Value, dim: int, size: int, step: int) -> str:
    dim %= x.ndim
    numbers = g.node("Range", *(g.cast(bound, torch.long) for bound in (0, out.shape[dim], 1)))
    length = x.shape[dim]
    # ONNX Runtime gathers a piece in about the time that it takes for one number.
    piece = math.gcd(size, step, *(astuple(length) if isinstance(length, Size) else [length]))
    if piece == 1 or dim < x.ndim - 1:
        return _windows_numbered(g, numbers, x, dim, size, step)
    pieces = replace(x, name=g.node("Reshape", x, [0] * dim + [-1, piece]))
    return g.reshaped(_windows_numbered(g, numbers, pieces, dim, size // piece, step // piece), out.shape)


def _windows_numbered(g: Builder, numbers: Any, x: Value, dim: int, size: int, step: int) -> str:
    starts = g.node("Unsqueeze", g.node("Mul", numbers, torch.tensor(step)), [-1])
    windows = g.node("Gather", x, g.node("Add", starts, torch.arange(size)), axis=dim)
    if dim == x.ndim - 1:
        return windows
    return g.node("Transpose", windows, perm=[*range(dim + 1), *range(dim + 2, x.ndim + 1), dim + 1])


# Indexing.


@translates("select")
def _selected(g: Builder, out: Variable, x: Value, dim: int, index: int | Size) -> str:
    if x.shape[dim] == 1:
        return _reshaped(g, out, x)
    return g.node("Gather", x, g.cast(index, torch.long), axis=dim % x.ndim)


@translates("index")
def _indexed(g: Builder, out: Variable, x: Value, indices: list[Value | None]) -> str:
    ((dim, index),) = ((dim, index) for dim, index in enumerate(indices) if index is not None)
    if _made_by(x, "unfold") and x.ndim == 2 and dim == 0:  # Only the chosen windows are made.
        return _windows_numbered(g, index, *x.args)
    return g.node("Gather", x, index, axis=dim)


@translates("gather")
def _gathered(g: Builder, out: Variable, x: Value, dim: int, index: Value) -> str:
    return g.node("GatherElements", x, index, axis=dim)


@translates("scatter")
def _scattered(g: Builder, out: Variable, x: Value, dim: int, index: Value, source: Value) -> str:
    return g.node("ScatterElements", x, index, source, axis=dim)


@translates("scatter_add")
def _scattered_sum(g: Builder, out: Variable, x: Value, dim: int, index: Value, source: Value) -> str:
    return g.node("ScatterElements", x, index, source, axis=dim, reduction="add")
