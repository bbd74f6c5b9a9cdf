"""The four kinds of graph: what each computes, and how it is checked against PyTorch."""

from abc import ABC, abstractmethod
from itertools import pairwise
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnxruntime import GraphOptimizationLevel, InferenceSession
from torch import Tensor

from vcnac.codec import Codec
from vcnac.dsp.distances import si_sdr
from vcnac.dsp.rates import FRAME_SAMPLES, PAD, SAMPLE_RATE, check_codebooks, counts_of
from vcnac.export.sessions import optimised, session_of
from vcnac.export.tracing import Tensors
from vcnac.export.translation import translated
from vcnac.layouts import Layout
from vcnac.model.state import StreamingState
from vcnac.model.waveform import WaveformModel
from vcnac.runtime.batches import DecodingBatch

STATE, NEXT = "state.", "next."
"""Begin the names of a streaming graph's other inputs and outputs."""
CHECKED_FRAMES = 23
CHECKED_CHUNKS = list(pairwise([0, 1, 6, CHECKED_FRAMES]))
"""None of these lengths is traced, so a graph that is tied to those fails its check."""


class Graph(ABC):
    """One direction of a codec, for one layout, at 48 kHz. Tokens are [codebooks, frames], as in `Codes`."""

    kind: ClassVar[str]

    def __init__(self, codec: Codec, layout: Layout, codebooks: int) -> None:
        check_codebooks(codebooks, codec.model.max_codebooks)
        self.model, self.channels, self.codebooks = codec.model, layout.channels, codebooks
        self.description = {"model": codec.model_id, "layout": layout.name, "codebooks": str(codebooks)}
        self.stem = f"{self.kind}-{layout.name}"

    @property
    def file_name(self) -> str:
        return f"{self.stem}.onnx"

    @abstractmethod
    def example(self, frames: int) -> Tensors:
        """Inputs to trace with."""

    @abstractmethod
    def compute(self, given: Tensors) -> Tensors: ...

    @abstractmethod
    def agrees(self, session: InferenceSession, audio: Tensor) -> bool:
        """Whether the exported graph does what PyTorch does, with this audio or its tokens."""

    def exported(self) -> onnx.ModelProto:
        graph = translated(self.compute, self.example)
        onnx.helper.set_model_props(graph, self.description)
        return graph

    def check(self, path: Path) -> None:
        """Runs the file in ONNX Runtime, and raises ValueError unless it matches PyTorch."""
        try:
            session = session_of(path)
            with torch.inference_mode():
                agrees = self.agrees(session, _tones_in_noise(self.channels))
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise ValueError(f"ONNX Runtime cannot run the exported graph: {error}") from error
        if not agrees:
            raise ValueError("the exported graph gives wrong results")

    def _encoded(self, audio: Tensor, counts: Tensor | None = None) -> Tensor:
        """Whole frames of a clip to tokens."""
        padded = F.pad(audio, (self.model.margin, self.model.margin))
        return self._encoded_chunk(padded, StreamingState(), counts)

    def _encoded_chunk(self, audio: Tensor, state: StreamingState, counts: Tensor | None) -> Tensor:
        # Any other model's tokens at a lower rate are the first of those at a higher one.
        given = counts[None] if counts is not None and self.model.varies_counts else None
        tokens = self.model.encode(audio[None], self.codebooks, state, counts=given)[0].T
        return tokens if counts is None else tokens.where(torch.arange(self.codebooks)[:, None] < counts, PAD)

    def _decoded(self, tokens: Tensor, counts: Tensor | None = None) -> Tensor:
        """Tokens to a clip's audio, on time."""
        latency, closing = self.model.latency, DecodingBatch.closing_frames(self.model, SAMPLE_RATE)
        then_silence = F.pad(tokens, (0, closing)).T[None]
        counts = None if counts is None else F.pad(counts, (0, closing), value=1)[None]
        audio = self.model.decode(then_silence, self.channels, StreamingState(), counts)[0]
        return audio[:, latency : latency + tokens.shape[1] * FRAME_SAMPLES]

    def _heard(self, tokens: Tensor) -> np.ndarray:
        """What PyTorch makes of tokens that may end in PAD."""
        counts = counts_of(tokens)
        if self.model.varies_counts:
            return self._decoded(tokens.clamp(min=0), counts).numpy()
        return self._decoded(tokens[: counts[0]]).numpy()

    def _codes_as_well(self, got: Tensor, wanted: Tensor, audio: Tensor) -> bool:
        if not torch.equal(got == PAD, wanted == PAD) or (got[0] == wanted[0]).float().mean() < 0.5:
            return False
        # A tie changes the tokens of every later stage, so those are judged by what they decode to.
        return si_sdr(audio.numpy(), self._heard(got)) > si_sdr(audio.numpy(), self._heard(wanted)) - 1


class Encoder(Graph):
    kind = "encoder"

    def example(self, frames: int) -> Tensors:
        return {"audio": torch.zeros(self.channels, frames * FRAME_SAMPLES)}

    def compute(self, given: Tensors) -> Tensors:
        return {"tokens": self._encoded(given["audio"])}

    def agrees(self, session: InferenceSession, audio: Tensor) -> bool:
        (tokens,) = session.run(["tokens"], {"audio": audio.numpy()})
        return self._codes_as_well(torch.from_numpy(tokens), self._encoded(audio), audio)


class Decoder(Graph):
    kind = "decoder"

    def example(self, frames: int) -> Tensors:
        return {"tokens": torch.zeros(self.codebooks, frames, dtype=torch.long)}

    def compute(self, given: Tensors) -> Tensors:
        return {"audio": self._decoded(given["tokens"])}

    def agrees(self, session: InferenceSession, audio: Tensor) -> bool:
        tokens = self._encoded(audio)
        return _sounds_the_same(session.run(["audio"], {"tokens": tokens.numpy()})[0], self._heard(tokens))


class StreamGraph(Graph):
    """Takes a chunk and the state, with up to `codebooks` tokens in a frame."""

    gives: ClassVar[str]

    @property
    def file_name(self) -> str:
        return f"{self.stem}-{self.codebooks}.onnx"

    @abstractmethod
    def chunk(self, frames: int) -> Tensors:
        """The inputs besides the state."""

    @abstractmethod
    def step(self, given: Tensors, state: StreamingState) -> Tensor: ...

    def exported(self) -> onnx.ModelProto:
        """Already optimised: each change that ONNX Runtime makes as it loads costs a pass over all nodes."""
        return _optimised(_optimised(super().exported()))  # Its later steps leave work for its first.

    def example(self, frames: int) -> Tensors:
        with torch.inference_mode():
            self.step(self.chunk(1), state := StreamingState())
        return self.chunk(frames) | {STATE + name: torch.zeros_like(x) for name, x in state.after.items()}

    def compute(self, given: Tensors) -> Tensors:
        state = StreamingState({name.removeprefix(STATE): x for name, x in given.items() if STATE in name})
        return {self.gives: self.step(given, state)} | {NEXT + name: x for name, x in state.after.items()}

    def _streamed(self, session: InferenceSession, chunks: list[Tensors]) -> np.ndarray:
        state = {name: x.numpy() for name, x in self.example(1).items() if name.startswith(STATE)}
        names, pieces = [self.gives, *(NEXT + name.removeprefix(STATE) for name in state)], []
        for chunk in chunks:
            piece, *after = session.run(names, state | {name: x.numpy() for name, x in chunk.items()})
            state = dict(zip(state, after, strict=True))
            pieces.append(piece)
        return np.concatenate(pieces, 1)

    def _checked_counts(self) -> Tensor:
        if self.model.varies_counts:
            return torch.linspace(self.codebooks, 0, CHECKED_FRAMES).round().long().roll(CHECKED_FRAMES // 2)
        return torch.full((CHECKED_FRAMES,), self.codebooks - self.codebooks // 4)


class EncoderStep(StreamGraph):
    kind, gives = "stream-encoder", "tokens"

    def chunk(self, frames: int) -> Tensors:
        audio = torch.zeros(self.channels, frames * FRAME_SAMPLES + 2 * self.model.margin)
        return {"audio": audio, "counts": torch.full((frames,), self.codebooks)}

    def step(self, given: Tensors, state: StreamingState) -> Tensor:
        return self._encoded_chunk(given["audio"], state, given["counts"])

    def agrees(self, session: InferenceSession, audio: Tensor) -> bool:
        margin, counts = self.model.margin, self._checked_counts()
        padded = F.pad(audio, (margin, margin))
        chunks = [
            {
                "audio": padded[:, start * FRAME_SAMPLES : stop * FRAME_SAMPLES + 2 * margin],
                "counts": counts[start:stop],
            }
            for start, stop in CHECKED_CHUNKS
        ]
        tokens = torch.from_numpy(self._streamed(session, chunks))
        return self._codes_as_well(tokens, self._encoded(audio, counts), audio)


class DecoderStep(StreamGraph):
    kind, gives = "stream-decoder", "audio"

    def chunk(self, frames: int) -> Tensors:
        return {"tokens": torch.zeros(self.codebooks, frames, dtype=torch.long)}

    def step(self, given: Tensors, state: StreamingState) -> Tensor:
        model, tokens = self.model, given["tokens"].clamp(min=0).T[None]
        counts = counts_of(given["tokens"])[None]
        # The paper's model takes no notice of counts.
        latent = model.skeleton.quantiser.decode(tokens, counts) if isinstance(model, WaveformModel) else None
        return model.decode(tokens, self.channels, state, counts, latent)[0]

    def agrees(self, session: InferenceSession, audio: Tensor) -> bool:
        tokens = self._encoded(audio, self._checked_counts())
        chunks = [{"tokens": tokens[:, start:stop]} for start, stop in CHECKED_CHUNKS]
        got = self._streamed(session, chunks)[:, self.model.latency :]
        return _sounds_the_same(got, self._heard(tokens)[:, : -self.model.latency])


KINDS: dict[str, type[Graph]] = {kind.kind: kind for kind in (Encoder, Decoder, EncoderStep, DecoderStep)}


def _optimised(graph: onnx.ModelProto) -> onnx.ModelProto:
    """In the ways that suit any processor, except that folding constants would widen the weights."""
    level = GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    return optimised(graph, ["ConstantFolding"], graph_optimization_level=level)


def _sounds_the_same(got: np.ndarray, wanted: np.ndarray) -> bool:
    return got.shape == wanted.shape and np.allclose(got, wanted, rtol=1e-3, atol=1e-3)


def _tones_in_noise(channels: int) -> Tensor:
    rng, time = np.random.default_rng(0), np.arange(CHECKED_FRAMES * FRAME_SAMPLES) / SAMPLE_RATE
    tones = np.sin(2 * np.pi * rng.uniform(100, 2_000, (channels, 1)) * time * (1 + time / 4))
    return torch.from_numpy(0.3 * tones + rng.normal(0, 0.03, tones.shape)).float()
