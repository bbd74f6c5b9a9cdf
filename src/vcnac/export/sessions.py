"""Graphs in ONNX Runtime, on one thread. Settings are those of its `SessionOptions`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import InferenceSession, SessionOptions


def session_of(
    graph: Path | onnx.ModelProto, disabled: Sequence[str] = (), **settings: Any
) -> InferenceSession:
    options = SessionOptions()
    for name, value in (settings | {"intra_op_num_threads": 1}).items():
        setattr(options, name, value)
    source = graph if isinstance(graph, Path) else graph.SerializeToString()
    return InferenceSession(source, options, ["CPUExecutionProvider"], disabled_optimizers=disabled)


def optimised(graph: onnx.ModelProto, disabled: Sequence[str] = (), **settings: Any) -> onnx.ModelProto:
    """As ONNX Runtime would run it."""
    with tempfile.TemporaryDirectory() as scratch:
        path = str(Path(scratch, "graph.onnx"))
        session_of(graph, disabled, optimized_model_filepath=path, **settings)
        return onnx.load(path)
