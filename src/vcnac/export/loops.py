"""Rolls each run of repeated nodes into a loop.

A trace unrolls a quantiser's hundreds of stages, and the time to load a graph grows with its nodes.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import count

import numpy as np
from onnx import NodeProto, TensorProto, helper

LONGEST_BODY = 64
"""In nodes."""
MOST_BYTES = 2**16
"""Of a constant that changes from turn to turn. Layers stay apart, since fixed weights are quicker."""


def rolled(
    nodes: list[NodeProto],
    constants: Mapping[str, np.ndarray],
    store: Callable[[np.ndarray], str],
    fewest_saved: int,
) -> Iterator[NodeProto]:
    """`store` names a new constant. Each loop saves at least so many nodes."""
    roller, start = _Roller(_picking_late(nodes), constants, store), 0
    while start < len(nodes):
        turns = roller.turns_from(start, fewest_saved)
        yield roller.loop(turns) if turns else roller.nodes[start]
        start += sum(map(len, turns)) or 1


def _picking_late(nodes: list[NodeProto]) -> list[NodeProto]:
    """With each Gather just before its first reader. A tensor's parts may be unbound ahead of their turns."""
    ordered: list[NodeProto] = []
    waiting = {node.output[0]: node for node in nodes if node.op_type == "Gather"}

    def place(node: NodeProto) -> None:
        for name in node.input:
            if name in waiting:
                place(waiting.pop(name))
        ordered.append(node)

    for node in nodes:
        if node.op_type != "Gather":
            place(node)
    return ordered


class _Roller:
    """A turn is a range of places among the nodes."""

    def __init__(
        self, nodes: list[NodeProto], constants: Mapping[str, np.ndarray], store: Callable[[np.ndarray], str]
    ) -> None:
        self.nodes, self._constants, self._store = nodes, constants, store
        self._kinds = [(node.op_type, *(x.SerializeToString() for x in node.attribute)) for node in nodes]
        self._made = {name: (at, i) for at, node in enumerate(nodes) for i, name in enumerate(node.output)}
        self._last_read = {name: at for at, node in enumerate(nodes) for name in node.input}

    def turns_from(self, start: int, fewest_saved: int) -> list[range]:
        """Of a loop that begins there, if one is worth it."""
        kinds = self._kinds
        for size in range(1, LONGEST_BODY + 1):
            if kinds[start : start + size] != kinds[start + size : start + 2 * size]:
                continue
            turns = [range(start, start + size)]
            pattern = self._pattern(turns[0])
            for at in count(start + size, size):
                if at + size > len(kinds) or self._pattern(range(at, at + size)) != pattern:
                    break
                turns.append(range(at, at + size))
            if size * (len(turns) - 1) >= fewest_saved and self._is_closed(turns):
                return turns
        return []

    def loop(self, turns: list[range]) -> NodeProto:
        first, carried = turns[0], self._carried(turns[0])
        number, going, going_on = (f"loop{first.start}.{name}" for name in ("number", "going", "going_on"))
        body = [helper.make_node("Identity", [going], [going_on])]
        for alike in zip(*([self.nodes[at] for at in turn] for turn in turns), strict=True):
            body.append(node := NodeProto())
            node.CopyFrom(alike[0])
            for slot, names in enumerate(zip(*(each.input for each in alike), strict=True)):
                if names[0] in carried:
                    node.input[slot] = f"{number}.{names[0]}"
                elif names[0] in self._constants and len(set(names)) > 1:
                    node.input[slot] = f"{node.output[0]}.{slot}"
                    table = self._store(np.stack([self._constants[name] for name in names]))
                    body.insert(-1, helper.make_node("Gather", [table, number], [node.input[slot]]))
        untyped = helper.make_empty_tensor_value_info
        inputs = [
            helper.make_tensor_value_info(number, TensorProto.INT64, []),
            helper.make_tensor_value_info(going, TensorProto.BOOL, []),
            *(untyped(f"{number}.{name}") for name in carried),
        ]
        outputs = [untyped(name) for name in (going_on, *self._later(carried, len(first)))]
        return helper.make_node(
            "Loop",
            [self._store(np.array(len(turns))), self._store(np.array(True)), *carried],
            self._later(carried, len(first) * len(turns)),
            body=helper.make_graph(body, number, inputs, outputs),
        )

    def _pattern(self, turn: range) -> list[tuple]:
        """Equal for turns that differ only in their constants, and in what the turn before gives them."""

        def source(name: str) -> object:
            if name in self._constants and self._constants[name].nbytes <= MOST_BYTES:
                return self._constants[name].dtype.name, self._constants[name].shape
            if name in self._made and self._made[name][0] >= turn.start - len(turn):
                return self._made[name][0] - turn.start, self._made[name][1]
            return name

        return [(self._kinds[at], *map(source, self.nodes[at].input)) for at in turn]

    def _carried(self, turn: range) -> list[str]:
        """What it takes from the turn before."""
        read = {name for at in turn for name in self.nodes[at].input if name in self._made}
        return sorted(name for name in read if 0 < turn.start - self._made[name][0] <= len(turn))

    def _later(self, names: list[str], places: int) -> list[str]:
        """The results of the nodes so many places after those that made `names`."""
        return [self.nodes[at + places].output[index] for at, index in map(self._made.__getitem__, names)]

    def _is_closed(self, turns: list[range]) -> bool:
        """Whether the nodes after them read only what the last turn carries on."""
        whole = range(turns[0].start, turns[-1].stop)
        made = (name for at in whole for name in self.nodes[at].output)
        needed = {name for name in made if self._last_read.get(name, 0) >= whole.stop}
        return needed <= set(self._later(self._carried(turns[0]), len(whole)))
