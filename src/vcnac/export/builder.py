"""Puts an ONNX graph together, node by node."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from vcnac.export.loops import rolled
from vcnac.export.tracing import Shape, Size

OPSET = 20
LARGE_BYTES = 1024
"""Of a constant that counts as weights."""


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that the graph computes, and the call that made it."""

    name: str
    shape: Shape
    dtype: torch.dtype
    operator: str = ""
    args: Sequence[Any] = ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def source(self) -> "Value":
        """Itself, before it was reshaped."""
        return self.args[0] if self.operator == "view" else self


class Builder:
    """Equal nodes and equal constants are made once."""

    def __init__(self) -> None:
        self.frames = ""
        """Names their number, as a vector of one."""
        self._nodes: dict[tuple, onnx.NodeProto] = {}
        self._constants: dict[str, np.ndarray] = {}
        self._values: dict[str, Value] = {}

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.nodes(kind, 1, *inputs, **attributes)[0]

    def nodes(self, kind: str, outputs: int, *inputs: Any, **attributes: Any) -> list[str]:
        """An input is a `Value`, a name, a constant tensor, a list of integers, or None if left out."""
        names = [self._name(each) for each in inputs]
        while not names[-1]:  # ONNX Runtime's optimiser crashes on a last input that is blank.
            names.pop()
        key = kind, *names, repr(attributes)
        if key not in self._nodes:
            results = [f"{len(self._nodes)}.{index}" for index in range(outputs)]
            self._nodes[key] = helper.make_node(kind, names, results, **attributes)
        return list(self._nodes[key].output)

    def value(self, x: Value | Tensor) -> Value:
        return x if isinstance(x, Value) else Value(self._name(x), tuple(x.shape), x.dtype)

    def first_made(self, x: Value) -> Value:
        """So a call that changes nothing does not hide the one before it."""
        return self._values.setdefault(x.name, x)

    def view(self, x: Value, shape: Shape) -> Value:
        if x.source.shape == shape:
            return x.source
        return self.first_made(Value(self.reshaped(x.source, shape), shape, x.dtype, "view", [x.source]))

    def cast(self, x: Value | Tensor | Size | float, dtype: torch.dtype) -> Value | Tensor | str:
        if isinstance(x, Size):
            x = Value(self.node("Squeeze", [x]), (), torch.long)
        if not isinstance(x, Value):
            return torch.as_tensor(x, dtype=dtype)
        return x if x.dtype == dtype else self.node("Cast", x, to=element_type(dtype))

    def reshaped(self, x: Any, shape: Shape) -> str:
        if sum(isinstance(size, Size) for size in shape) == 1:
            shape = tuple(-1 if isinstance(size, Size) else size for size in shape)
        return self.node("Reshape", x, shape, allowzero=int(0 in shape))

    def model(
        self, inputs: dict[str, Value], outputs: dict[str, Value], fewest_saved: int
    ) -> onnx.ModelProto:
        """Without the shapes of the inner values, ONNX Runtime takes seconds to plan its memory."""
        nodes = [helper.make_node("Identity", [value.name], [name]) for name, value in outputs.items()]
        needed = {value.name for value in outputs.values()}
        for node in reversed(self._nodes.values()):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed.update(node.input)
        nodes = list(rolled(nodes[::-1], self._constants, self._constant, fewest_saved))
        constants, widening = self._stored(nodes)
        graph = helper.make_graph(
            widening + nodes, "vcnac", _described(inputs), _described(outputs), constants
        )
        made = {name for node in nodes for name in node.output}
        graph.value_info.extend(_described({name: x for name, x in self._values.items() if name in made}))
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])

    def _name(self, x: Any) -> str:
        match x:
            case None:
                return ""
            case str():
                return x
            case Value():
                return x.name
            case Tensor():
                return self._constant(x.detach().contiguous().numpy())
        per_frame = [size.per_frame if isinstance(size, Size) else 0 for size in x]
        offsets = self._constant(np.array([getattr(size, "offset", size) for size in x], np.int64))
        if not any(per_frame):
            return offsets
        return self.node("Add", self.node("Mul", self.frames, per_frame), offsets)

    def _constant(self, x: np.ndarray) -> str:
        """Named by its content."""
        name = hashlib.sha256(f"{x.dtype}{x.shape}".encode() + x.tobytes()).hexdigest()[:12]
        self._constants[name] = x
        return name

    def _stored(self, nodes: list[onnx.NodeProto]) -> tuple[list[onnx.TensorProto], list[onnx.NodeProto]]:
        """The constants that they read, and the casts that restore those that are stored in fewer bits."""
        in_loops = [inner for node in nodes for attribute in node.attribute for inner in attribute.g.node]
        read = {name for node in nodes + in_loops for name in node.input}
        constants, casts = [], []
        for name in sorted(read & self._constants.keys()):
            x = self._constants[name]
            stored = _narrowed(x)
            constants.append(numpy_helper.from_array(stored, name if stored is x else f"{name}.stored"))
            if stored is not x:
                wide = helper.np_dtype_to_tensor_dtype(x.dtype)
                casts.append(helper.make_node("Cast", [constants[-1].name], [name], to=wide))
        return constants, casts


def _narrowed(x: np.ndarray) -> np.ndarray:
    """Weights in fewer bits, if that loses nothing."""
    for narrow in (np.int8, np.int16, np.float16) if x.nbytes >= LARGE_BYTES else ():
        with np.errstate(all="ignore"):
            stored = x.astype(narrow)
        if stored.nbytes < x.nbytes and np.array_equal(stored, x):
            return stored
    return x


@cache
def element_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


def _described(values: dict[str, Value]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name, element_type(x.dtype), [str(size) if isinstance(size, Size) else size for size in x.shape]
        )
        for name, x in values.items()
    ]
