"""Runs live streams in ONNX Runtime. A frame takes thousands of operators, each slow to start in PyTorch."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.codec import Codec
from vcnac.dsp import rates
from vcnac.errors import needs_extra
from vcnac.layouts import Layout, groups_of, layout_named
from vcnac.model.base import Model
from vcnac.model.state import StreamingState

with needs_extra("onnx"):
    from onnx import ModelProto
    from onnxruntime import ExecutionOrder, GraphOptimizationLevel, InferenceSession

    from vcnac.export.sessions import optimised, session_of
    from vcnac.export.tracing import Tensors
    from vcnac.export.translation import translated

__all__ = ["traced"]

type Step = Callable[[Tensor, StreamingState, Tensor], Tensor]
"""Takes audio or tokens, the state, and counts [batch, frames]."""


def traced(
    codec: Codec,
    layout: str | Layout,
    codebooks: int = rates.DEFAULT_CODEBOOKS,
    *,
    gather: int = 1,
) -> Codec:
    """The same codec, but faster for any number of streams of this kind, with up to `codebooks` tokens."""
    rates.check_codebooks(codebooks, codec.model.max_codebooks)
    rates.check_count("gather", gather)
    if codec.model.device.type != "cpu":
        raise ValueError('only a codec on the CPU can be traced; load it with device="cpu"')
    channels = {group.coded.channels for group in groups_of(layout_named(layout))}
    return Codec(
        _TracedModel(codec.model, channels, int(codebooks), int(gather)),
        codec.model_id,
        codec._path,
    )


class _TracedModel(Model):
    """Graphs take the calls that they were traced for, and the plain model the rest, with the same state."""

    def __init__(self, plain: Model, channels: set[int], codebooks: int, frames: int) -> None:
        super().__init__(plain.config)
        self.plain, self.skeleton = plain, plain.skeleton
        self.margin, self.latency = plain.margin, plain.latency
        self.renders_layouts, self.varies_counts = plain.renders_layouts, plain.varies_counts
        self._widths = range(1 if plain.varies_counts else codebooks, codebooks + 1)

        def encode(audio: Tensor, state: StreamingState, counts: Tensor) -> Tensor:
            return plain.encode(audio, codebooks, state, counts=counts if plain.varies_counts else None)

        def decode(channels: int, tokens: Tensor, state: StreamingState, counts: Tensor) -> Tensor:
            return plain.decode(tokens, channels, state, counts if plain.varies_counts else None)

        samples = frames * rates.FRAME_SAMPLES + 2 * plain.margin
        tokens = torch.zeros(1, frames, codebooks, dtype=torch.long)
        self._frames = frames
        self._encoders = {
            (each, samples): _graph(encode, torch.zeros(1, each, samples, dtype=torch.float32), frames)
            for each in channels
        }
        self._decoders = {(each, frames): _graph(partial(decode, each), tokens, frames) for each in channels}

    @property
    def context_frames(self) -> int:
        return self.plain.context_frames

    def encode(
        self,
        audio: Tensor,
        codebooks: int,
        state: StreamingState,
        beam: int = 1,
        counts: Tensor | None = None,
    ) -> Tensor:
        graph = self._encoders.get((audio.shape[1], audio.shape[2]))
        if not graph or codebooks not in self._widths or beam > 1:
            return self.plain.encode(audio, codebooks, state, beam, counts)
        counts = torch.full((len(audio), self._frames), codebooks) if counts is None else counts
        return graph(audio, state, counts)[..., :codebooks]

    def encode_latent(self, audio: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        return self.plain.encode_latent(audio, state)

    def decode(
        self,
        tokens: Tensor,
        channels: int,
        state: StreamingState,
        counts: Tensor | None = None,
        latent: Tensor | None = None,
    ) -> Tensor:
        batch, frames, codebooks = tokens.shape
        graph = self._decoders.get((channels, frames))
        if not graph or codebooks not in self._widths or latent is not None:
            return self.plain.decode(tokens, channels, state, counts, latent)
        counts = torch.full((batch, frames), codebooks) if counts is None else counts
        return graph(F.pad(tokens, (0, self._widths[-1] - codebooks)), state, counts)


def _graph(step: Step, silence: Tensor, frames: int) -> Step:
    """`step` for a batch of any size. `silence` is its input for a batch of one."""
    with torch.inference_mode():
        step(silence, first := StreamingState(), torch.ones(1, frames, dtype=torch.long))
    kept = first.after

    def shape(like: Tensor, batch: int) -> list[int]:
        rows, *rest = like.shape
        return [batch * rows, *rest]

    def example(batch: int) -> Tensors:
        # The tracer leaves one size open, the last of the first input. Here that is the batch.
        counts = torch.ones(frames, batch, dtype=torch.long)
        return {"counts": counts} | {
            name: like.new_zeros(shape(like, batch)) for name, like in ({"given": silence} | kept).items()
        }

    def compute(inputs: Tensors) -> Tensors:
        state = StreamingState(inputs)
        result = step(inputs["given"], state, inputs["counts"].T)
        return {"result": result} | {f"next.{name}": state.after[name] for name in kept}

    session = _session(translated(compute, example, fewest_saved=600))

    def run(given: Tensor, state: StreamingState, counts: Tensor) -> Tensor:
        batch = len(given)
        inputs = {name: state._read(name, like, shape(like, batch)) for name, like in kept.items()}
        inputs |= {"counts": counts.T, "given": given}
        result, *after = map(
            torch.from_numpy, session.run(None, {name: x.numpy() for name, x in inputs.items()})
        )
        state.after.update(zip(kept, after, strict=True))
        return result

    return run


def _session(graph: ModelProto) -> InferenceSession:
    """Set up for few cache misses, on which most of a small operator's time goes.

    Loaded when already optimised, the operators lie in memory in the order in which they run. With no buffers
    kept for reuse, a tensor takes whatever memory has just been freed.
    """
    order = ExecutionOrder.PRIORITY_BASED
    return session_of(
        optimised(graph, execution_order=order, log_severity_level=3),  # It would warn: for this CPU alone.
        execution_order=order,
        graph_optimization_level=GraphOptimizationLevel.ORT_DISABLE_ALL,
        enable_mem_reuse=False,
    )
