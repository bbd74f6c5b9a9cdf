"""Records the operators that a function calls, with each size as a function of the number of frames.

`torch.export` does this with symbolic sizes, and takes minutes for each graph. Here every size is a straight
line in the frames, so two plain runs, one frame apart, tell them all.
"""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from vcnac.export.fourier import ComplexAsPairs
from vcnac.export.rewrites import rewritten

TRACED_FRAMES = 2
"""And one more. A size of 1 would take other paths through PyTorch."""


@dataclass(frozen=True)
class Size:
    """An integer that depends on the number of frames."""

    per_frame: int
    offset: int

    def __str__(self) -> str:
        return f"{self.per_frame}*frames{self.offset:+}".removeprefix("1*").removesuffix("+0")


type Shape = tuple[int | Size, ...]


@dataclass(frozen=True)
class Variable:
    """An input, or the result of a call. Any other tensor is a constant."""

    number: int
    shape: Shape
    dtype: torch.dtype


@dataclass(frozen=True)
class Call:
    operator: Any
    args: tuple
    kwargs: dict[str, Any]
    results: list[Variable]


@dataclass(frozen=True)
class Trace:
    inputs: dict[str, Variable]
    calls: list[Call]
    """Only those that the outputs need."""
    outputs: dict[str, Variable]


type Tensors = dict[str, Tensor]


def trace(
    function: Callable[[Tensors], Tensors], example: Callable[[int], Tensors], kept: Container[str]
) -> Trace:
    """`example` makes inputs of so many frames. Operators not named in `kept` are broken up."""
    return _merged(*(_run(function, example(TRACED_FRAMES + more), kept) for more in (0, 1)))


def name_of(operator: Any) -> str:
    return operator.overloadpacket.__name__


def mapped(function: Callable[[Any], Any], arguments: Any) -> Any:
    if isinstance(arguments, list | tuple):
        return [mapped(function, each) for each in arguments]
    if isinstance(arguments, dict):
        return {name: mapped(function, each) for name, each in arguments.items()}
    return function(arguments)


def leaves(arguments: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, arguments)
    return found


def _run(function: Callable[[Tensors], Tensors], given: Tensors, kept: Container[str]) -> Trace:
    recorder = _Recorder(kept)
    inputs = {name: recorder.new_variable(tensor) for name, tensor in given.items()}
    exporting = mock.patch.object(torch.compiler, "is_exporting", lambda: True)
    # Without autograd, operators such as `linear` arrive whole.
    with torch.inference_mode(), exporting, recorder, ComplexAsPairs():
        results = function(given)
    outputs = mapped(recorder.looked_up, results)
    return Trace(inputs, _needed(recorder.calls, list(outputs.values())), outputs)


class _Recorder(TorchDispatchMode):
    def __init__(self, kept: Container[str]) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._kept, self._count = kept, 0
        self._variables = WeakIdKeyDictionary()
        self._writes: Counter[int] = Counter()
        """To each piece of memory, which tells a view that is out of date."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(operator), kwargs or {}
        if name == "_local_scalar_dense" and args[0] in self._variables:
            raise ValueError("the model's path depends on a tensor's values, which a graph cannot follow")
        if name.endswith("_") and operator._schema.is_mutable:
            return self._in_place(operator, args, kwargs)
        with self:
            result = rewritten(operator, name in self._kept, args, kwargs)
        if result is NotImplemented:
            result = operator(*args, **kwargs)
            args, kwargs = mapped(self.looked_up, (args, kwargs))
            results = [self.new_variable(each) for each in leaves(result) if isinstance(each, Tensor)]
            self.calls.append(Call(operator, args, kwargs, results))
        return result

    def new_variable(self, tensor: Tensor) -> Variable:
        self._count += 1
        return self._bound(tensor, Variable(self._count, tuple(tensor.shape), tensor.dtype))

    def looked_up(self, argument: Any) -> Any:
        if not isinstance(argument, Tensor) or argument not in self._variables:
            return argument
        variable, writes = self._variables[argument]
        if writes != self._writes[_memory(argument)]:
            raise ValueError("the model changes a tensor through a view of it, which a graph cannot follow")
        return variable

    def _in_place(self, operator: Any, args: Any, kwargs: Any) -> Tensor:
        with self:
            result = getattr(torch.ops.aten, name_of(operator).removesuffix("_"))(*args, **kwargs)
        variable, changed = self.looked_up(result), operator(*args, **kwargs)
        self._writes[_memory(changed)] += 1
        self._bound(changed, variable)
        return changed

    def _bound(self, tensor: Tensor, variable: Variable) -> Variable:
        self._variables[tensor] = variable, self._writes[_memory(tensor)]
        return variable


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _needed(calls: list[Call], outputs: Sequence[Variable]) -> list[Call]:
    wanted, kept = set(outputs), []
    for call in reversed(calls):
        if not wanted.isdisjoint(call.results):
            kept.append(call)
            wanted.update(each for each in leaves((call.args, call.kwargs)) if isinstance(each, Variable))
    return kept[::-1]


def _merged(short: Any, long: Any) -> Any:
    """Part of a trace, with a `Size` for each integer that differs in the trace of one more frame."""
    match short:
        case Trace() | Call() | Variable():
            return type(short)(**_merged(vars(short), vars(long)))
        case list() | tuple() if len(short) == len(long):
            return type(short)(map(_merged, short, long))
        case dict() if short.keys() == long.keys():
            return {name: _merged(short[name], long[name]) for name in short}
        case Tensor():
            if short is long or short.equal(long):
                return short
        case int() if short != long:
            return Size(long - short, short - (long - short) * TRACED_FRAMES)
        case _ if short == long:
            return short
    raise ValueError("the model's path depends on the number of frames, which a graph cannot follow")
