"""A folder of graphs, with the weights and the manifests of the streaming ones."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

from vcnac.codec import Codec
from vcnac.dsp.rates import DEFAULT_CODEBOOKS
from vcnac.errors import naming
from vcnac.export.builder import LARGE_BYTES
from vcnac.export.graphs import KINDS, DecoderStep, EncoderStep, Graph, StreamGraph
from vcnac.layouts import Layout
from vcnac.runtime.rate_control import PEAK_TO_MEAN
from vcnac.storage.atomic import atomic_write

MANIFEST_VERSION = 1
_ALIGNMENT = 64


def planned_graphs(
    codec: Codec, kinds: Iterable[str], layouts: Sequence[Layout], codebooks: int
) -> list[Graph]:
    """A streaming graph always does the work of its most tokens, so smaller ones join the largest."""
    most = codec.model.max_codebooks
    sizes = sorted({codebooks, min(PEAK_TO_MEAN * DEFAULT_CODEBOOKS, most), most})
    return [
        kind(codec, layout, size)
        for kind in (KINDS[name] for name in kinds)
        for layout in layouts
        for size in (sizes if issubclass(kind, StreamGraph) else [codebooks])
    ]


def file_names(graphs: Sequence[Graph]) -> list[str]:
    """Of all but the weights, which are named by their content."""
    return [graph.file_name for graph in graphs] + list(_by_manifest(graphs))


def write_graphs(
    graphs: Sequence[Graph],
    folder: Path,
    replace: bool = True,
    report: Callable[[str], None] = lambda _: None,
) -> None:
    """Writes nothing unless every graph has passed its check."""
    with tempfile.TemporaryDirectory() as scratch_name:
        scratch, exported = Path(scratch_name), {}
        for number, graph in enumerate(graphs, 1):
            report(f"tracing {graph.file_name} ({number} of {len(graphs)})")
            with naming(graph.file_name):
                exported[graph] = graph.exported()
        weights = _share_weights(exported, scratch)
        for number, graph in enumerate(graphs, 1):
            report(f"checking {graph.file_name} ({number} of {len(graphs)})")
            onnx.save(exported[graph], scratch / graph.file_name)
            with naming(graph.file_name):
                graph.check(scratch / graph.file_name)
        for name, sizes in _by_manifest(graphs).items():
            (scratch / name).write_text(json.dumps(_manifest(sizes, exported, scratch), indent=2))

        folder.mkdir(parents=True, exist_ok=True)
        for name in weights + file_names(graphs):
            with atomic_write(folder / name, replace or name in weights) as file:
                file.write((scratch / name).read_bytes())


def _share_weights(exported: dict[Graph, onnx.ModelProto], folder: Path) -> list[str]:
    """Moves the decoders' weights to one file, and what the encoders add to another. Returns their names.

    A name follows from the content, so a graph of an earlier export never meets other weights than its own.
    """
    places: dict[bytes, tuple[str, int]] = {}
    for kind, title in ((DecoderStep, "decoder"), (EncoderStep, "encoder")):
        tensors = [
            tensor
            for graph, model in exported.items()
            for tensor in model.graph.initializer
            if isinstance(graph, kind) and _is_weights(tensor)
        ]
        data, offsets = bytearray(), {}
        for content in sorted({tensor.raw_data for tensor in tensors} - places.keys()):
            offsets[content] = len(data)
            data += content + bytes(-len(content) % _ALIGNMENT)
        if data:
            file_name = f"{title}-{hashlib.sha256(data).hexdigest()[:12]}.weights"
            (folder / file_name).write_bytes(data)
            places |= {content: (file_name, offset) for content, offset in offsets.items()}
        for tensor in tensors:
            set_external_data(tensor, *places[tensor.raw_data], len(tensor.raw_data))
            tensor.ClearField("raw_data")
    return sorted({file_name for file_name, _ in places.values()})


def _is_weights(tensor: onnx.TensorProto) -> bool:
    """Not int64, which may be sizes: ONNX Runtime needs those in the graph."""
    return len(tensor.raw_data) >= LARGE_BYTES and tensor.data_type != onnx.TensorProto.INT64


def _by_manifest(graphs: Sequence[Graph]) -> dict[str, list[Graph]]:
    manifests: dict[str, list[Graph]] = {}
    for graph in graphs:
        if isinstance(graph, StreamGraph):
            manifests.setdefault(f"{graph.stem}.json", []).append(graph)
    return manifests


def _manifest(sizes: list[Graph], exported: dict[Graph, onnx.ModelProto], folder: Path) -> dict[str, object]:
    def described(name: str) -> dict[str, object]:
        data = (folder / name).read_bytes()
        return {"file": name, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}

    model = sizes[0].model
    weights = {
        entry.value
        for graph in sizes
        for tensor in exported[graph].graph.initializer
        for entry in tensor.external_data
        if entry.key == "location"
    }
    return {
        "version": MANIFEST_VERSION,
        "model": sizes[0].description["model"],
        "margin": model.margin,
        "latency": model.latency,
        "context_frames": model.context_frames,
        "varies_counts": model.varies_counts,
        "weights": [described(name) for name in sorted(weights)],
        "graphs": [{"codebooks": graph.codebooks} | described(graph.file_name) for graph in sizes],
    }
