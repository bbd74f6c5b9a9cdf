"""Training steps as CUDA graphs: launching a step's thousands of kernels takes longer than running them."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor, nn

from vcnac.dsp.rates import DEFAULT_CODEBOOKS
from vcnac.train.batches import TrainingBatch

type Pass = Callable[[TrainingBatch], dict[str, Tensor]]
"""A forward and a backward pass. It leaves gradients on networks that have none, and returns the losses."""


class Replay:
    """Does what `run` does, from one recording for each common kind of batch."""

    def __init__(self, run: Pass, networks: nn.Module) -> None:
        self._run, self._networks = run, networks
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._recordings: dict[Hashable, Pass] = {}

    def __call__(self, batch: TrainingBatch) -> dict[str, Tensor]:
        if batch.codebooks != DEFAULT_CODEBOOKS and batch.counts is None:  # too many kinds, each too rare
            return self._run(batch)
        kind = (
            batch.audio.shape,
            *(x for x in vars(batch).values() if not isinstance(x, Tensor)),
            *batch.tensors,
        )
        if kind not in self._recordings:
            self._recordings[kind] = self._record(batch.mapped(Tensor.clone))
        return self._recordings[kind](batch)

    def _record(self, example: TrainingBatch) -> Pass:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._run(example)  # libraries set themselves up on first use, which cannot be recorded
        torch.cuda.synchronize()
        self._networks.zero_grad()
        graph = torch.cuda.CUDAGraph()
        # The loader's thread pins memory meanwhile, which would spoil a recording of all threads.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            losses = self._run(example)
        gradients = {weight: weight.grad for weight in self._networks.parameters()}

        def play(batch: TrainingBatch) -> dict[str, Tensor]:
            for name, tensor in batch.tensors.items():
                example.tensors[name].copy_(tensor)
            graph.replay()
            for weight, gradient in gradients.items():
                weight.grad = gradient
            return losses

        return play
