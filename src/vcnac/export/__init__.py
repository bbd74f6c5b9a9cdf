"""The encoder and the decoder as ONNX graphs, traced from the model's own code. See docs/onnx.md."""
