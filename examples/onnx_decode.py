"""Decodes tokens with ONNX Runtime and NumPy alone. See docs/onnx.md.

python examples/onnx_decode.py onnx/decoder-stereo.onnx tokens.npy audio.npy
"""

import sys

import numpy as np
import onnxruntime


def main(decoder: str, tokens: str, output: str) -> None:
    session = onnxruntime.InferenceSession(decoder)
    (audio,) = session.run(["audio"], {"tokens": np.load(tokens).astype(np.int64)})
    np.save(output, audio)


if __name__ == "__main__":
    main(*sys.argv[1:])
