"""What each part of the benchmark measures, and its tables."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Self, TypeVar

import shell
import timing
from contenders import CONTENDERS
from recordings import HAS_PYAV, LAYOUTS, clip_plan
from timing import Timing

from vcnac.layouts import STEREO, Layout

Result = TypeVar("Result")

SPEEDS = "Times real time: both ways (encoding, decoding)."
CPU_CLIP_SECONDS, GPU_CLIP_SECONDS = (0.25, 1.25), (2, 8)


class Bench:
    """The run's options, its scratch folder, and the processes that measure."""

    def __init__(self, device: str, codecs: list[str], scale: float) -> None:
        self.device, self.scale, on_cpu = device, scale, device == "cpu"
        self.codecs = [name for name in codecs if name != "opus" or (on_cpu and HAS_PYAV)]
        self.memory = "Peak MiB" if on_cpu else "Peak MiB on the GPU"
        # A GPU's peak can be reset, so there one process serves for everything and starts only once.
        self._pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1 if on_cpu else None)

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp())
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown()
        shutil.rmtree(self.folder)

    def measure(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self._pool.submit(function, *arguments).result()

    def machine(self) -> str:
        return self.measure(timing.machine, self.device)

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))


def api(bench: Bench) -> None:
    cases = [(layout, seconds) for seconds in (1, bench.scaled(60)) for layout in LAYOUTS]
    _whole_clips(bench, bench.codecs, cases)


def clips(bench: Bench) -> None:
    shortest, longest = CPU_CLIP_SECONDS if bench.device == "cpu" else GPU_CLIP_SECONDS
    plan, rows = clip_plan(bench.scaled(1000), shortest, longest), []
    for name in bench.codecs:
        count, result, memory = bench.measure(timing.short_clips, name, bench.device, plan, bench.scale)
        timed_on = "all" if count == len(plan) else f"the first {count}"
        rows.append([CONTENDERS[name].title, timed_on, _speeds(result), f"{memory:.0f}"])
        if name == "vcnac":
            joined, memory = bench.measure(timing.joined_clips, bench.device, plan)
            title = "VCNAC, joined into one clip a layout"
            ratio = f"all; the list costs {joined.speed / result.speed:.2f} times this"
            rows.append([title, ratio, _speeds(joined), f"{memory:.0f}"])
    _table(
        f"{len(plan)} clips of {shortest:g} to {longest:g} s, in mixed layouts. {SPEEDS}",
        ["Codec", "Clips timed", "Speed", bench.memory],
        rows,
    )


def stream(bench: Bench) -> None:
    cases = [*((rate, {}) for rate in (48_000, 44_100, 16_000, 8_000)), (48_000, {"gather": 1})]
    results = bench.measure(timing.streams, bench.device, cases, bench.scaled(6))
    _table(
        f"A stereo stream, fed 40 ms at a time, on one core. {SPEEDS}",
        ["Sample rate", "`gather`", "Speed", "Delay, ms"],
        [
            [str(rate), str(options.get("gather", "default")), _speeds(result), f"{delay:.0f}"]
            for (rate, options), (result, delay) in zip(cases, results, strict=True)
        ],
    )


def effort(bench: Bench) -> None:
    values, seconds = [1, 2, 4, 16], bench.scaled(16)
    results = bench.measure(timing.efforts, bench.device, values, seconds)
    _table(
        f"{seconds} s of stereo. {SPEEDS}",
        ["`--effort`", "Speed", "SI-SDR, dB"],
        [
            [str(value), _speeds(result), f"{score:.2f}"]
            for value, (result, score) in zip(values, results, strict=True)
        ],
    )


def commands(bench: Bench) -> None:
    source, runs = shell.write_wav(bench.folder / "short.wav", STEREO, 5), bench.scaled(3)
    coded, long = source.with_suffix(".vcn"), bench.folder / "long.vcn"
    encoding, decoding = shell.round_trip(source, bench.device, runs)
    costs = {
        "`vcnac --help`": shell.cost_of(*shell.VCNAC, "--help", runs=runs),
        "`vcnac info`": shell.cost_of(*shell.VCNAC, "info", coded, runs=runs),
        "`import torch` alone": shell.cost_of(sys.executable, "-c", "import torch", runs=runs),
        "`vcnac encode`, 5 s of stereo": encoding,
        "`vcnac decode`, 5 s of stereo": decoding,
    }
    shell.write_repeated(coded, long, 3660)
    for start in (10, 3600):
        excerpt = f"--start {start} --duration 10"
        costs[f"`vcnac decode {excerpt}`"] = shell.coding(
            "decode", long, source, bench.device, *excerpt.split()
        )
    _table(
        "From a cold start.",
        ["Command", "Seconds"],
        [[name, f"{cost.seconds:.2f}"] for name, cost in costs.items()],
    )

    plan = clip_plan(bench.scaled(200), *CPU_CLIP_SECONDS)
    folder = shell.round_trip(shell.write_folder(bench.folder / "clips", plan), bench.device)
    folder_row = _command_row("VCNAC", f"a folder of {len(plan)} clips", sum(s for _, s in plan), folder)
    _files(bench, [bench.scaled(60)], [folder_row])


def hour(bench: Bench) -> None:
    _files(bench, [bench.scaled(300), bench.scaled(3600)])
    fast_enough = [name for name in bench.codecs if name in ("vcnac", "opus")]
    _whole_clips(bench, fast_enough, [(layout, bench.scaled(3600)) for layout in LAYOUTS])


def _whole_clips(bench: Bench, codecs: list[str], cases: Sequence[tuple[Layout, float]]) -> None:
    rows = []
    for name in codecs:
        results, memory = bench.measure(timing.whole_clips, name, bench.device, cases, bench.scale)
        cells = [
            _speeds(result) + (f", timed on {result.audio:.3g} s" if result.audio < seconds else "")
            for result, (_, seconds) in zip(results, cases, strict=True)
        ]
        rows.append([CONTENDERS[name].title, *cells, f"{memory:.0f}"])
    heads = [_described(layout, seconds) for layout, seconds in cases]
    _table(f"One clip through the API. {SPEEDS}", ["Codec", *heads, bench.memory], rows)


def _files(bench: Bench, lengths: list[int], more_rows: Iterable[list[str]] = ()) -> None:
    rows, path = [], bench.folder / "file.wav"
    for layout in LAYOUTS:
        for seconds in lengths:
            costs = shell.round_trip(shell.write_wav(path, layout, seconds), bench.device)
            rows.append(_command_row("VCNAC", _described(layout, seconds), seconds, costs))
            if "opus" in bench.codecs and shutil.which("ffmpeg"):
                costs = shell.opus_round_trip(shell.write_wav(path, layout, seconds))
                rows.append(_command_row("libopus in `ffmpeg`", _described(layout, seconds), seconds, costs))
    _table(
        f"Files through the commands, start-up included. {SPEEDS}",
        ["Codec", "Input", "Speed", "Cores busy", "Peak MiB (encoding, decoding)"],
        [*rows, *more_rows],
    )


def _command_row(codec: str, name: str, seconds: float, costs: tuple[shell.Cost, shell.Cost]) -> list[str]:
    return [
        codec,
        name,
        _speeds(Timing(seconds, *(cost.seconds for cost in costs))),
        ", ".join(f"{cost.cores:.1f}" for cost in costs),
        ", ".join(f"{cost.mebibytes:.0f}" for cost in costs),
    ]


def _described(layout: Layout, seconds: float) -> str:
    length = f"{seconds / 60:g} min" if seconds % 60 == 0 else f"{seconds:g} s"
    return f"{length} of {layout.name}"


def _speeds(result: Timing) -> str:
    speeds = result.speed, result.audio / result.encoding, result.audio / result.decoding
    return "**{}** ({}, {})".format(
        *(f"{speed:,.0f}" if speed >= 9.95 else f"{speed:.2g}" for speed in speeds)
    )


def _table(caption: str, heads: list[str], rows: list[list[str]]) -> None:
    lines = [f"| {' | '.join(cells)} |" for cells in (heads, ["---"] * len(heads), *rows)]
    print("", caption, "", *lines, sep="\n", flush=True)
