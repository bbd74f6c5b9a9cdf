"""Decodes tokens of any rate a second at a time, with ONNX Runtime and NumPy alone. See docs/onnx.md.

python examples/onnx_stream.py onnx/stream-decoder-stereo.json tokens.npy audio.npy
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

FRAME_SAMPLES, CHUNK_FRAMES, PAD = 1920, 25, -100
TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


def main(manifest_path: str, tokens_path: str, output: str) -> None:
    manifest, tokens = json.loads(Path(manifest_path).read_bytes()), np.load(tokens_path).astype(np.int64)
    graph = next(graph for graph in manifest["graphs"] if graph["codebooks"] >= len(tokens))
    session = onnxruntime.InferenceSession(Path(manifest_path).with_name(graph["file"]))
    state = {x.name: np.zeros(x.shape, TYPES[x.type]) for x in session.get_inputs() if x.name != "tokens"}
    wanted = ["audio", *(name.replace("state.", "next.", 1) for name in state)]

    # The audio runs late, so silent frames bring out the last of it.
    latency, samples = manifest["latency"], tokens.shape[1] * FRAME_SAMPLES
    tokens = np.pad(tokens, [(0, 0), (0, -(-latency // FRAME_SAMPLES))])
    tokens = np.pad(tokens, [(0, graph["codebooks"] - len(tokens)), (0, 0)], constant_values=PAD)
    pieces = []
    for start in range(0, tokens.shape[1], CHUNK_FRAMES):
        audio, *after = session.run(wanted, {"tokens": tokens[:, start : start + CHUNK_FRAMES], **state})
        state = dict(zip(state, after, strict=True))
        pieces.append(audio)
    np.save(output, np.concatenate(pieces, 1)[:, latency : latency + samples])


if __name__ == "__main__":
    main(*sys.argv[1:])
