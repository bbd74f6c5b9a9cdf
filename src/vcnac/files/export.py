"""The encoder and the decoder as ONNX graphs, traced from the model's own code. See docs/onnx.md."""

import contextlib
import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
import onnxscript  # noqa: F401  The exporter needs it, and would only say so after the tracing.
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.codec import Codec
from vcnac.codes import Codes
from vcnac.dsp.distances import si_sdr
from vcnac.dsp.rates import FRAME_SAMPLES, SAMPLE_RATE, check_codebooks
from vcnac.layouts import Layout
from vcnac.model.state import StreamingState
from vcnac.runtime.batches import DecodingBatch
from vcnac.storage.atomic import atomic_write

EXAMPLE_FRAMES = 17
"""Unlike any size in the model, so that the tracer does not take the two for one."""
CHECKED_FRAMES = 23
"""Another length, so that a graph tied to the example's fails its check."""
LOWEST_TORCH = "2.11"
"""Earlier exporters leave complex constants in the graph, which ONNX Runtime cannot load."""

Run = Callable[[np.ndarray], np.ndarray]


class Graph(nn.Module, ABC):
    """One direction of a codec, for one layout and bitrate, on whole clips at 48 kHz."""

    takes: str
    gives: str

    def __init__(self, codec: Codec, layout: Layout, codebooks: int) -> None:
        super().__init__()
        if torch.__version__ < LOWEST_TORCH:  # It compares as a version, not as text.
            raise ValueError(f"export needs PyTorch {LOWEST_TORCH} or later, and this is {torch.__version__}")
        check_codebooks(codebooks, codec.model.max_codebooks)
        self.model, self.channels, self.codebooks = codec.model, layout.channels, codebooks
        self.codec = codec
        self.description = {"model": codec.model_id, "layout": layout.name, "codebooks": str(codebooks)}

    @abstractmethod
    def example(self) -> Tensor:
        """An input to trace with."""

    @abstractmethod
    def agrees(self, run: Run, audio: np.ndarray, codes: Codes) -> bool:
        """Whether the exported graph does what PyTorch does, which made `codes` of `audio`."""

    def save(self, path: Path, replace: bool = True) -> None:
        """Writes only a graph that has passed `check`."""
        graph = self._exported()
        self.check(graph)
        with atomic_write(path, replace) as file:
            file.write(graph)

    def check(self, graph: bytes) -> None:
        """Runs the serialised graph in ONNX Runtime, and raises ValueError unless it matches PyTorch."""

        def run(given: np.ndarray) -> np.ndarray:
            try:
                session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
                return session.run([self.gives], {self.takes: given})[0]
            except Exception as error:  # ONNX Runtime's errors share no other base.
                raise ValueError(f"ONNX Runtime cannot run the exported graph: {error}") from error

        audio = _tones_in_noise(self.channels)
        if not self.agrees(run, audio, self.codec.encode(audio, SAMPLE_RATE, codebooks=self.codebooks)):
            raise ValueError(f"the graph that PyTorch {torch.__version__} exported gives wrong results")

    def _exported(self) -> bytes:
        with torch.no_grad(), _quietly():
            program = torch.onnx.export(
                self.eval(),
                (self.example(),),
                input_names=[self.takes],
                output_names=[self.gives],
                dynamic_shapes=({1: torch.export.Dim.DYNAMIC},),
                verbose=False,
            )
        assert program is not None
        program.model.metadata_props.update(self.description)
        for node in list(program.model.graph):
            node.metadata_props.clear()  # stack traces, with this machine's paths
            if node.op_type == "DFT":
                _in_double_precision(node)
        return program.model_proto.SerializeToString()


class Encoder(Graph):
    takes, gives = "audio", "tokens"

    def example(self) -> Tensor:
        return torch.zeros(self.channels, EXAMPLE_FRAMES * FRAME_SAMPLES - 1)

    def forward(self, audio: Tensor) -> Tensor:
        """[channels, samples] to [codebooks, frames]."""
        margin, frames = self.model.margin, (audio.shape[1] + FRAME_SAMPLES - 1) // FRAME_SAMPLES
        padded = F.pad(audio, (margin, frames * FRAME_SAMPLES - audio.shape[1] + margin))
        return self.model.encode(padded[None], self.codebooks, StreamingState())[0].T

    def agrees(self, run: Run, audio: np.ndarray, codes: Codes) -> bool:
        tokens = torch.from_numpy(run(audio))
        if tokens.shape != codes.tokens.shape or (tokens[0] == codes.tokens[0]).float().mean() < 0.8:
            return False
        # A tie changes the tokens of every later stage, so those are judged by what they decode to.
        got, wanted = self.codec.decode([Codes(tokens, codes.layout), codes])
        return si_sdr(audio, got.numpy()) > si_sdr(audio, wanted.numpy()) - 1


class Decoder(Graph):
    takes, gives = "tokens", "audio"

    def example(self) -> Tensor:
        return torch.zeros(self.codebooks, EXAMPLE_FRAMES, dtype=torch.long)

    def forward(self, tokens: Tensor) -> Tensor:
        """[codebooks, frames] to [channels, whole frames]."""
        latency = self.model.latency
        then_silence = F.pad(tokens, (0, DecodingBatch.closing_frames(self.model, SAMPLE_RATE)))
        audio = self.model.decode(then_silence.T[None], self.channels, StreamingState())[0]
        return audio[:, latency : latency + tokens.shape[1] * FRAME_SAMPLES]

    def agrees(self, run: Run, audio: np.ndarray, codes: Codes) -> bool:
        got, wanted = run(codes.tokens.numpy()), self.codec.decode(codes).numpy()
        return got.shape == wanted.shape and np.allclose(got, wanted, rtol=1e-3, atol=1e-3)


def _tones_in_noise(channels: int) -> np.ndarray:
    rng, time = np.random.default_rng(0), np.arange(CHECKED_FRAMES * FRAME_SAMPLES) / SAMPLE_RATE
    tones = np.sin(2 * np.pi * rng.uniform(100, 2_000, (channels, 1)) * time * (1 + time / 4))
    return (0.3 * tones + rng.normal(0, 0.03, tones.shape)).astype(np.float32)


def _in_double_precision(dft: ir.Node) -> None:
    """In single precision, ONNX Runtime's DFT of 960 points is wrong by up to 0.07%."""
    given, (result,) = dft.inputs[0], dft.outputs
    readers = list(result.uses())
    widen = ir.node("Cast", [given], {"to": ir.DataType.DOUBLE})
    narrow = ir.node("Cast", [result], {"to": ir.DataType.FLOAT})
    dft.prepend(widen)
    dft.append(narrow)
    dft.replace_input_with(0, widen.outputs[0])
    result.dtype = ir.DataType.DOUBLE
    for reader, index in readers:
        reader.replace_input_with(index, narrow.outputs[0])


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of operators and packages that these graphs do not use."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
