"""A function of tensors as an ONNX graph that takes any number of frames."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import onnx
import torch
from torch import Tensor

from vcnac.export.builder import Builder, Value
from vcnac.export.operators import TRANSLATIONS
from vcnac.export.tracing import Call, Size, Tensors, Variable, leaves, mapped, name_of, trace

_PLACEMENT = {"dtype", "layout", "device", "pin_memory", "memory_format"}
"""Arguments that the result's type makes needless."""


def translated(
    function: Callable[[Tensors], Tensors], example: Callable[[int], Tensors], fewest_saved: int = 24
) -> onnx.ModelProto:
    """`example` makes inputs of so many frames. The first must grow with them along its last dimension.

    Repeated nodes become a loop where that saves `fewest_saved` of them. It loads sooner, but runs slower.
    """
    traced, g = trace(function, example, TRANSLATIONS), Builder()
    inputs = {name: Value(name, x.shape, x.dtype) for name, x in traced.inputs.items()}
    first, *others = inputs.values()
    known: dict[Variable, Value | Tensor] = dict(
        zip(traced.inputs.values(), [_in_whole_frames(g, first), *others], strict=True)
    )
    with torch.inference_mode():
        for call in traced.calls:
            args, kwargs = mapped(
                lambda x: known[x] if isinstance(x, Variable) else x, (call.args, call.kwargs)
            )
            known.update(zip(call.results, _results(g, call, args, kwargs), strict=True))
    outputs = {name: g.value(known[x]) for name, x in traced.outputs.items()}
    return g.model(inputs, outputs, fewest_saved)


def _in_whole_frames(g: Builder, x: Value) -> Value:
    """Counts the frames, and fills up the last with zeros."""
    size, length = x.shape[-1], g.node("Shape", x, start=-1)
    assert isinstance(size, Size)
    g.frames = g.node("Div", g.node("Add", length, [size.per_frame - 1 - size.offset]), [size.per_frame])
    pads = g.node("Concat", [0], g.node("Sub", [size], length), axis=0)
    return replace(x, name=g.node("Pad", x, pads, None, [-1]))


def _results(g: Builder, call: Call, args: list[Any], kwargs: dict[str, Any]) -> list[Value] | list[Tensor]:
    name = name_of(call.operator)
    # A constant's windows would take far more room than it does.
    if name != "unfold" and not any(isinstance(x, Value | Size) for x in leaves((args, kwargs))):
        return leaves(call.operator(*args, **kwargs))
    if name not in TRANSLATIONS:
        raise ValueError(f"the model uses {call.operator}, which cannot be exported")
    is_single = str(call.operator._schema.returns[0].type) == "Tensor" and len(call.results) == 1
    options = {key: value for key, value in kwargs.items() if key not in _PLACEMENT}
    names = TRANSLATIONS[name](g, call.results[0] if is_single else call.results, *args, **options)
    return [
        g.first_made(Value(made, result.shape, result.dtype, name, args))
        for made, result in zip(leaves(names), call.results, strict=True)
    ]
