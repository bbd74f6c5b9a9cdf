"""Prints the table in docs/onnx.md: a layout's graphs against PyTorch, in CPU time on one core.

vcnac export -o onnx/ --layout stereo && python benchmarks/onnx_speed.py onnx/ stereo
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime
import torch
from tabulate import tabulate

import vcnac
from vcnac.audio import read_audio
from vcnac.dsp.rates import DEFAULT_CODEBOOKS, FRAME_RATE, FRAME_SAMPLES
from vcnac.export.folder import planned_graphs
from vcnac.export.graphs import KINDS
from vcnac.layouts import layout_named
from vcnac.model.state import StreamingState

FRAMES, TRIES = 50, 7


def least_seconds(*jobs: Callable[[], object], tries: int = TRIES) -> list[float]:
    """The jobs take turns, so that a busy spell costs them alike."""

    def seconds(job: Callable[[], object]) -> float:
        start = time.process_time()
        job()
        return time.process_time() - start

    return [min(each) for each in zip(*(map(seconds, jobs) for _ in range(tries)), strict=True)]


@torch.inference_mode()
def main(folder: str, layout: str = "stereo") -> None:
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    codec, rows = vcnac.load(device="cpu"), []
    music = torch.from_numpy(read_audio(Path(__file__).parents[1] / "examples" / "music.flac")[0])
    for graph in planned_graphs(codec, KINDS, [layout_named(layout)], DEFAULT_CODEBOOKS):
        load = partial(onnxruntime.InferenceSession, Path(folder, graph.file_name), options)
        given, model = graph.example(FRAMES), codec.model
        # Each channel is another stretch of the music.
        audio = music.flatten().unfold(0, FRAMES * FRAME_SAMPLES + 2 * model.margin, 50_000)
        audio = audio[None, : graph.channels].contiguous()
        if "audio" in given:
            given["audio"] = audio[0, :, : given["audio"].shape[1]]
            own = partial(model.encode, audio, graph.codebooks)
        else:
            tokens = model.encode(audio, graph.codebooks, StreamingState())
            given["tokens"], own = tokens[0].T, partial(model.decode, tokens, graph.channels)
        run = partial(load().run, None, {name: x.numpy() for name, x in given.items()})
        exported, pytorch = least_seconds(run, lambda own=own: own(StreamingState()))
        (loading,) = least_seconds(load, tries=3)
        rows.append([f"`{graph.file_name}`", loading, FRAMES / FRAME_RATE / exported, pytorch / exported])
    headers = ["Graph", "Load, s", "Times real time", "Times PyTorch's speed"]
    print(tabulate(rows, headers, "github", floatfmt=("", ".1f", ".0f", ".2f")))


if __name__ == "__main__":
    main(*sys.argv[1:])
